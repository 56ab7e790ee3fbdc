"""Each row as the posterior without it would have predicted it, by Pareto-smoothed weights."""

from dataclasses import dataclass

import numpy as np

from bayescheck.assess.pointwise import pieces, smooth
from bayescheck.assess.replicates import some_draws, some_rows
from bayescheck.core.arrays import Array
from bayescheck.core.result import Result

MOST_ROWS, MOST_DRAWS = 500, 500


@dataclass(frozen=True, eq=False)
class LeftOut:
    """At a random sample of the rows, if the table has many."""

    observed: Array
    mean: Array
    """The family's mean: a binomial's rate, and for classes (rows, classes) probabilities."""
    pit: Array
    """P(Y < y) + u P(Y = y) with u uniform, which is uniform if the model is right. NaN for
    classes, which have no order."""
    reliable: Array


def left_out(result: Result) -> LeftOut:
    target, rng = result.declared, np.random.default_rng([result.seed, MOST_ROWS])
    family, parts = target.family, []
    for piece in pieces(result, some_rows(target, MOST_ROWS, rng), some_draws(result, MOST_DRAWS)):
        smoothed, latent = smooth(piece.log_likelihood), piece.latent.drawn(rng)
        weights = np.exp(smoothed.log_weights)
        mean = np.einsum("dr,dr...->r...", weights, family.mean(latent.mean, **latent.given))
        pit = (weights * family.pit(piece.y, latent, rng)).sum(axis=0).clip(0, 1)
        parts.append((piece.y, mean, pit, smoothed.reliable))
    return LeftOut(*map(np.concatenate, zip(*parts, strict=True)))
