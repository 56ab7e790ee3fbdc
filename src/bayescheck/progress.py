"""Progress on standard error, for work that turns out to be long."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

QUIET_SECONDS = 1.5

_hidden = ContextVar("hidden", default=False)
_drawing = threading.RLock()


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
    description: str, total: int | None = None, *, quiet_seconds: float | None = None
) -> Iterator[Callable[..., None]]:
    """Yield `advance(steps=1)`. The work is shown once it is long, even if it never advances."""
    task = _Task(description, total)
    delay = QUIET_SECONDS if quiet_seconds is None else quiet_seconds
    timer = threading.Timer(delay, task.show)
    timer.daemon = True
    try:
        if not _hidden.get():
            timer.start() if delay else task.show()
        yield task.advance
    finally:
        timer.cancel()
        task.end()


class _Task:
    def __init__(self, description: str, total: int | None) -> None:
        self.description, self.total = description, total
        self._done, self._is_over, self._cleanup = 0, False, ExitStack()
        self._update: Callable[[], None] = lambda: None

    def advance(self, steps: int = 1) -> None:
        self._done += steps
        self._update()

    def show(self) -> None:
        with _drawing:
            if self._is_over or sys.stderr is None:
                return
            if not sys.stderr.isatty():
                # A log file or a notebook gets one line rather than a bar that is redrawn.
                print(f"{self.description} ...", file=sys.stderr, flush=True)
                return
            bars = _bars()
            bar = bars.add_task(self.description, total=self.total, completed=self._done)
            self._update = lambda: bars.update(bar, completed=self._done)
            self._cleanup.callback(lambda: None if bars.tasks else bars.stop())
            self._cleanup.callback(bars.remove_task, bar)
            bars.start()

    def end(self) -> None:
        with _drawing:
            self._is_over = True
            self._cleanup.close()


@cache
def _bars() -> "Progress":
    """One display for all the work in progress, since two would draw over each other."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    return Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
