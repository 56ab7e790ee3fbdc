"""What a command prints, and how it ends."""

import _thread
import json
import math
import os
import shlex
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TextIO

import typer

from bayescheck.errors import InputError

NOT_TRUSTED, BAD_INPUT, INTERRUPTED = 1, 2, 130
# A file or a pipe has no edge, and a name folded over two lines cannot be searched for.
PIPED_WIDTH = 120


@contextmanager
def working(time_limit: float | None = None) -> Iterator[None]:
    """Run a command's work, before it writes anything.

    Whatever the work prints goes to standard error. Samplers swallow Ctrl-C and return what they
    have, so it is remembered here and raised again. `time_limit` is for work that keeps no clock.
    """
    interrupted, late = threading.Event(), threading.Event()

    def interrupt(*_: object) -> None:
        interrupted.set()
        raise KeyboardInterrupt

    def expire() -> None:
        late.set()
        _thread.interrupt_main()

    timer = threading.Timer(min(time_limit or math.inf, threading.TIMEOUT_MAX), expire)
    earlier = signal.signal(signal.SIGINT, interrupt)
    try:
        if time_limit is not None:
            timer.start()
        with redirect_stdout(sys.stderr):
            yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, earlier)
        if late.is_set():
            raise InputError(f"Stopped at the limit of {time_limit:g} s. Raise --time-limit.")
        if interrupted.is_set():
            tell("Interrupted.")
            raise typer.Exit(INTERRUPTED)


@contextmanager
def standard_output() -> Iterator[TextIO]:
    """Standard output, whose reader may leave early, as `head` does."""
    try:
        yield sys.stdout
        sys.stdout.flush()
    except OSError as error:
        # Python flushes once more as it exits, and would report the same failure.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise InputError(f"Cannot write to standard output: {error.strerror}.") from error


def show(result: object) -> None:
    """Print anything that rich can render."""
    from rich.console import Console

    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal and "COLUMNS" not in os.environ:
        console.width = PIPED_WIDTH
    with console.capture() as captured:
        console.print(result)
    with standard_output() as stream:
        stream.write(captured.get().encode(console.encoding, "replace").decode(console.encoding))


def command_line(context: typer.Context, given_seed: int | None, seed: int) -> str:
    """The command that gives this run's numbers again."""
    seeded = ["--seed", str(seed)] if given_seed is None else []
    return shlex.join(["bayescheck", *context.obj["words"], *seeded])


def as_json(data: object, indent: int | None = None) -> str:
    """Strict JSON, in which a number that does not exist is null."""
    from bayescheck.report.summary import plain_data

    return json.dumps(plain_data(data), indent=indent, allow_nan=False)


def show_json(data: object) -> None:
    with standard_output() as stream:
        print(as_json(data, indent=2), file=stream)


def tell(*lines: str) -> None:
    """Write to standard error, with no control character that a table's text may hold."""
    for line in lines:
        safe = "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in line)
        print(safe, file=sys.stderr)


def tell_notes(notes: Iterable[str]) -> None:
    tell(*(f"Note: {note}" for note in notes))


def exit_if_strict(strict: bool, verdicts: Iterable[str]) -> None:
    """A method that does not apply is no fault, so long as another gave a result."""
    given = set(verdicts) - {"unavailable"}
    if strict and (not given or given - {"trusted", "point"}):
        raise typer.Exit(NOT_TRUSTED)
