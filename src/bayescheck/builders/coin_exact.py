"""Choosing the coin's exact posterior."""

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.posterior import ExactPosterior
from bayescheck.core.priors import Prior, make_prior
from bayescheck.exact.chances import BetaChances, Locate, QuadratureChances


def exact_coin(
    prior: Prior, arm: Array, heads: Array, flips: Array, arms: int, locate: Locate
) -> ExactPosterior:
    if prior == make_prior("Uniform", 0, 1):
        prior = make_prior("Beta", 1, 1)
    posterior = BetaChances if prior.name == "Beta" else QuadratureChances
    return posterior(prior, arm, np.column_stack([heads, flips - heads]), arms, locate)
