"""How many cores a computation may use."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from threadpoolctl import ThreadpoolController

_confined = ContextVar("confined", default=False)
_stated_at_import = os.environ.get("OMP_NUM_THREADS", "")


def available_cores() -> int:
    """Those that this process may run on, and no more than `OMP_NUM_THREADS`."""
    if _confined.get():
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # Dask sets it to 1 in this process, for the workers that it starts, and leaves it so.
    has_dask = "distributed" in sys.modules
    stated = _stated_at_import if has_dask else os.environ.get("OMP_NUM_THREADS", "")
    # OpenMP takes a list, with one number for each level of nesting.
    outermost = stated.partition(",")[0].strip()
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


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Chains and batches already fill the cores, and small products are slower on several."""
    with _shared_limit, _libraries()[1].limit(limits=1):
        yield


@cache
def _libraries() -> tuple[ThreadpoolController, ThreadpoolController]:
    """The BLAS libraries that have one setting for the process, and those with one a thread."""
    # A controller sees only the libraries that are loaded, and SciPy has a BLAS of its own.
    import scipy.linalg  # noqa: F401

    blas = ThreadpoolController().select(user_api="blas")
    shared = blas.select(threading_layer="pthreads")
    others = [lib.filepath for lib in blas.lib_controllers if lib not in shared.lib_controllers]
    return shared, blas.select(filepath=others)


class _SharedLimit:
    """Of fits that overlap, the first in sets the limit and the last out lifts it."""

    def __init__(self) -> None:
        self._lock, self._holders = threading.Lock(), 0
        self._earlier: list[int] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._earlier = [lib.num_threads for lib in _libraries()[0].lib_controllers]
                _set_shared([1] * len(self._earlier))
            self._holders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                _set_shared(self._earlier)


def _set_shared(counts: list[int]) -> None:
    shared = _libraries()[0]
    for library, count in zip(shared.lib_controllers, counts, strict=True):
        library.set_num_threads(count)
    # threadpoolctl ignores every other thread until the one that set a limit has left a block.
    with shared.limit(limits=None):
        pass


_shared_limit = _SharedLimit()
