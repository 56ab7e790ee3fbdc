"""A blueprint compiled to machine code, once for every method, data set and process."""

from bayescheck.density.density import Density

__all__ = ["Density"]
