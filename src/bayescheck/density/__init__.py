"""A blueprint compiled to machine code, once for every method, data set and process."""

from bayescheck.cache_location import ensure_writable_cache

ensure_writable_cache()

from bayescheck.density.density import Density  # noqa: E402
from bayescheck.density.faults import guard_compiling  # noqa: E402

guard_compiling()

__all__ = ["Density"]
