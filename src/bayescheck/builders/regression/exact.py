"""Choosing the exact posterior that a regression allows."""

from bayescheck.builders.regression.linear import Linear
from bayescheck.core.posterior import ExactPosterior
from bayescheck.errors import Unavailable


def exact_posterior(linear: Linear) -> ExactPosterior:
    raise Unavailable("No closed form applies to this regression.")
