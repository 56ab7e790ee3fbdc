"""Keys for machine code in PyTensor's disk cache."""

import inspect
import re
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS

OWN_IMPORT = re.compile(r"^\s*from (bayescheck[\w.]*) import", re.MULTILINE)


def cache_key(function: Callable[..., Any], *facts: object) -> str:
    """A key that changes with the facts, the libraries, and any source that `function` reaches."""
    whole = repr((function.__qualname__, _source_digest(inspect.getfile(function)), facts))
    return sha256(whole.encode()).hexdigest()


def cached_under[F: Callable[..., Any]](function: F, key: str) -> F:
    """Have numba keep this function beside PyTensor's, rather than beside our source."""
    CACHED_SRC_FUNCTIONS[function] = key
    return function


@cache
def _source_digest(path: str) -> str:
    sources: dict[str, str] = {}
    waiting = [path]
    while waiting:
        if (path := waiting.pop()) not in sources:
            sources[path], imported = _read(path)
            waiting += imported
    return sha256(repr((sorted(sources.values()), _versions())).encode()).hexdigest()


@cache
def _read(path: str) -> tuple[str, list[str]]:
    """A file's digest, and the files of ours that it imports."""
    text = Path(path).read_text(encoding="utf-8")
    specs = map(find_spec, OWN_IMPORT.findall(text))
    return sha256(text.encode()).hexdigest(), [s.origin for s in specs if s and s.origin]


@cache
def _versions() -> list[str]:
    return [version(name) for name in ("pymc", "pytensor", "numba", "scipy")]
