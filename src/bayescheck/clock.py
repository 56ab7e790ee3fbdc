"""The time limit of the call in progress, which any long loop can ask about."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from bayescheck.errors import Failed

_deadline: ContextVar[float | None] = ContextVar("deadline", default=None)


@contextmanager
def until(deadline: float | None) -> Iterator[None]:
    """Have `check_time` stop the block at `deadline`, a reading of `time.monotonic`."""
    token = _deadline.set(deadline)
    try:
        yield
    finally:
        _deadline.reset(token)


def check_time() -> None:
    if (deadline := _deadline.get()) is not None and time.monotonic() > deadline:
        raise Failed("It reached the time limit before it had a result; raise the limit.")
