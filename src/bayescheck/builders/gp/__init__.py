"""Gaussian processes."""

from bayescheck.builders.gp.model import GP

__all__ = ["GP"]
