"""The time limit of the call in progress, and stopping work at that limit or on Ctrl-C."""

import atexit
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any

from bayescheck.errors import OutOfTime

POLL_SECONDS = 0.05
# Time for work to reach its next `check_time`, and so to end tidily.
GRACE_SECONDS = 0.3

_deadline: ContextVar[float | None] = ContextVar("deadline", default=None)
_unwanted: ContextVar[threading.Event | None] = ContextVar("unwanted", default=None)
_left_behind: set[Future[Any]] = set()


class _Unwanted(BaseException):
    """Ends work that nobody waits for. Like Ctrl-C, it passes handlers that would try again."""


@contextmanager
def until(deadline: float | None) -> Iterator[None]:
    """Have `check_time` stop the block at `deadline`, a reading of `time.monotonic`."""
    token = _deadline.set(deadline)
    try:
        yield
    finally:
        _deadline.reset(token)


def stop_if_unwanted() -> None:
    if (unwanted := _unwanted.get()) is not None and unwanted.is_set():
        raise _Unwanted


def check_time() -> None:
    stop_if_unwanted()
    if (deadline := _deadline.get()) is not None and time.monotonic() > deadline:
        raise OutOfTime("It reached the time limit before it had a result; raise the limit.")


def within[T](deadline: float | None, work: Callable[[], T]) -> T:
    """The result of `work`, or `OutOfTime` at the deadline even if it is inside one long call."""
    with until(deadline):
        check_time()
        return work() if deadline is None else interruptible(work)


def interruptible[T](work: Callable[[], T]) -> T:
    """Run `work` in another thread, so that this one can answer Ctrl-C and the time limit.

    Nothing can stop a call into LAPACK or LLVM. Work that is in one is left behind, and ends at
    its next `check_time`.
    """
    outcome: Future[T] = Future()
    unwanted = threading.Event()

    def run() -> None:
        _unwanted.set(unwanted)
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=copy_context().run, args=(run,), daemon=True).start()
        while not wait([outcome], POLL_SECONDS).done:
            check_time()
    except BaseException:
        unwanted.set()
        _left_behind.add(outcome)
        outcome.add_done_callback(_left_behind.discard)
        wait([outcome], GRACE_SECONDS)
        raise
    return outcome.result()


def has_work_left_behind() -> bool:
    return bool(_left_behind)


@atexit.register
def _wait_for_work_left_behind() -> None:
    """BLAS and LLVM free their memory at exit, and would crash a thread that still uses it.

    After Ctrl-C, Python ends by the signal instead, and they free nothing.
    """
    if not isinstance(getattr(sys, "last_exc", None), KeyboardInterrupt):
        wait(_left_behind.copy())
