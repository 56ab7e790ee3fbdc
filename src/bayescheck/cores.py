"""How many cores a computation may use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from threadpoolctl import ThreadpoolController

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


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Chains and batches already fill the cores, and small products are slower on several."""
    with _thread_pools().limit(limits=1, user_api="blas"):
        yield
