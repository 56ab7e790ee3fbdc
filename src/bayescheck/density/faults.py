"""Compiling that survives a damaged or unwritable cache, and stops when it is no longer wanted.

PyTensor caches each operation by itself, also while PyMC builds a user's model, and numba has no
hook for a bad entry. So its reader and writer are wrapped, for PyTensor's folder alone.
"""

import pickle
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any
from zlib import crc32

from numba.core import event
from numba.core.caching import Cache, IndexDataCacheFile
from pytensor.link.numba.cache import NUMBA_CACHE_PATH

from bayescheck.clock import stop_if_unwanted

# Damaged machine code can still unpickle, and would then crash or give wrong numbers. Its checksum
# follows the pickle, where numba alone does not look.
SEAL, CHECKSUM_BYTES = b"bayescheck crc32", 4


def guard_compiling() -> None:
    _wrap(IndexDataCacheFile, "_dump", _sealed)
    _wrap(IndexDataCacheFile, "_load_data", _verified)
    _wrap(IndexDataCacheFile, "_load_index", _or_else(dict))
    _wrap(Cache, "load_overload", _or_else(lambda: None))
    _wrap(Cache, "save_overload", _or_else(lambda: None, OSError))
    event.register("numba:run_pass", _BetweenPasses())


def _wrap(owner: type, name: str, replacement: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    @wraps(original)
    def method(cache: Any, *arguments: Any) -> Any:
        if cache._cache_path == NUMBA_CACHE_PATH:
            return replacement(original, cache, *arguments)
        return original(cache, *arguments)

    setattr(owner, name, method)


def _or_else(default: Callable[[], Any], fault: type[Exception] = Exception) -> Callable[..., Any]:
    """An entry that cannot be read is a miss, which numba compiles and writes again."""

    def forgiving(original: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return original(*arguments)
        except fault:
            return default()

    return forgiving


def _sealed(dump: Callable[..., bytes], *arguments: Any) -> bytes:
    content = dump(*arguments)
    return content + SEAL + crc32(content).to_bytes(CHECKSUM_BYTES)


def _verified(_: object, cache: Any, name: str) -> Any:
    stored = Path(cache._data_path(name)).read_bytes()
    content, checksum = stored[: -len(SEAL) - CHECKSUM_BYTES], stored[-CHECKSUM_BYTES:]
    # What PyMC compiled without us has no seal.
    if stored[len(content) :].startswith(SEAL) and crc32(content) != int.from_bytes(checksum):
        return None
    return pickle.loads(stored)


class _BetweenPasses(event.Listener):
    def on_start(self, _: object) -> None:
        stop_if_unwanted()

    def on_end(self, _: object) -> None:
        pass
