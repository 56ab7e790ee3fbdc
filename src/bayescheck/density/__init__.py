"""A blueprint compiled to machine code, once for every method, data set and process."""

from bayescheck.density.location import ensure_writable_cache

# PyTensor fixes its cache's place when it is first imported, which the next line does.
ensure_writable_cache()

from bayescheck.density.density import Density  # noqa: E402

__all__ = ["Density"]
