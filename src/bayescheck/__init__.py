"""Exact, NUTS and ADVI posteriors side by side, with a verdict on which to trust."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bayescheck.cache_location import ensure_writable_cache

if TYPE_CHECKING:
    from bayescheck.api import *  # noqa: F403

# PyTensor fixes its cache's place when it is first imported, which a user's script may do next.
ensure_writable_cache()


def __getattr__(name: str) -> Any:
    """Public names load on first use, so that `bayescheck --help` imports no numerical library."""
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name == "__all__" or name[0].isupper() or not _is_submodule(name):
        api = import_module("bayescheck.api")
        if name == "__all__" or name in api.__all__:
            return getattr(api, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__getattr__("__all__"))


def _is_submodule(name: str) -> bool:
    return (
        name.startswith("_")
        or import_module("importlib.util").find_spec(f"{__name__}.{name}") is not None
    )
