"""How many cores a computation may use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_confined = ContextVar("confined", default=False)


def available_cores() -> int:
    if _confined.get():
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def one_core() -> Iterator[None]:
    """For a task that runs beside others, which already fill the cores."""
    token = _confined.set(True)
    try:
        yield
    finally:
        _confined.reset(token)
