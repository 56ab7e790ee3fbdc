"""A blueprint compiled to machine code, once for every method, data set and process."""

from bayescheck.density.density import Density
from bayescheck.density.faults import guard_compiling

guard_compiling()

__all__ = ["Density"]
