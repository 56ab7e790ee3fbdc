"""How many cores a computation may use."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache

from threadpoolctl import ThreadpoolController

_confined = ContextVar("confined", default=False)


def available_cores() -> int:
    """Those that this process may run on, and no more than `OMP_NUM_THREADS`."""
    if _confined.get():
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # OpenMP takes a list, with one number for each level of nesting.
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    allowed = int(outermost) if outermost.isdecimal() else 0
    return min(cores or 1, allowed or cores or 1)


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
    # A controller sees only the libraries that are loaded, and SciPy has a BLAS of its own.
    import scipy.linalg  # noqa: F401

    return ThreadpoolController()


class _SharedLimit:
    """BLAS has one setting a process, so the first in sets it and the last out restores it."""

    def __init__(self) -> None:
        self._lock, self._holders, self._restore = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._restore.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
            self._holders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._restore.close()


_one_blas_thread = _SharedLimit()


def single_threaded_blas() -> _SharedLimit:
    """Chains and batches already fill the cores, and small products are slower on several."""
    return _one_blas_thread
