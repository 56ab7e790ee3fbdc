"""Progress on standard error, for work that turns out to be long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

QUIET_SECONDS = 1.5

_hidden = ContextVar("hidden", default=False)


@contextmanager
def without_progress() -> Iterator[None]:
    """For one step of a larger job, which shows its own progress."""
    token = _hidden.set(True)
    try:
        yield
    finally:
        _hidden.reset(token)


@contextmanager
def progress(
    description: str, total: int | None = None, *, quiet_seconds: float = QUIET_SECONDS
) -> Iterator[Callable[..., None]]:
    """Yield `advance(steps=1)`. Nothing is shown until the work has taken `quiet_seconds`."""
    started = time.monotonic()
    done = 0
    show: Callable[[int], None] | None = None
    with ExitStack() as stack:

        def advance(steps: int = 1) -> None:
            nonlocal done, show
            done += steps
            if show is None and not _hidden.get() and time.monotonic() - started >= quiet_seconds:
                show = _open_display(description, total, stack)
            if show is not None:
                show(done)

        advance(0)
        yield advance


def _open_display(description: str, total: int | None, stack: ExitStack) -> Callable[[int], None]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    if not console.is_terminal:
        # A log file or a notebook gets one line rather than a bar that is redrawn.
        print(f"{description} ...", file=sys.stderr, flush=True)
        return lambda _: None
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    task = stack.enter_context(bar).add_task(description, total=total)
    return lambda done: bar.update(task, completed=done)
