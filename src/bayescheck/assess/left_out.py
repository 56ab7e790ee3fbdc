"""Each row as the posterior without it would have predicted it, by Pareto-smoothed weights."""

from dataclasses import dataclass, replace

import numpy as np

from bayescheck.assess.pointwise import Piece, pieces, smooth
from bayescheck.assess.replicates import some_draws, some_rows
from bayescheck.core.arrays import Array
from bayescheck.core.families import Family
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
    thinned = replace(result.posterior, values=some_draws(result, MOST_DRAWS)[None])
    parts = []
    for piece in pieces(replace(result, estimate=thinned), some_rows(target, MOST_ROWS, rng)):
        smoothed = smooth(piece.log_likelihood)
        weights = np.exp(smoothed.log_weights)
        mean = np.einsum("dr,dr...->r...", weights, target.family.mean(piece.latent.mean))
        pit = (weights * _pit(target.family, piece, rng)).sum(axis=0).clip(0, 1)
        parts.append((piece.y, mean, pit, smoothed.reliable))
    return LeftOut(*map(np.concatenate, zip(*parts, strict=True)))


def _pit(family: Family, piece: Piece, rng: np.random.Generator) -> Array:
    if family.support == "classes":
        return np.full(piece.log_likelihood.shape, np.nan)
    below = family.call("cdf", piece.latent.mean, dict(piece.latent.given), piece.y)
    if family.support == "real":
        return below
    return below - rng.uniform(size=len(piece.y)) * np.exp(piece.log_likelihood)
