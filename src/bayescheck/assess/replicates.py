"""Outcomes that the model would give at the table's rows, under its prior or its posterior."""

from dataclasses import dataclass, replace

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.model import DeclaredTarget
from bayescheck.core.predictive import Latent
from bayescheck.core.result import Result


@dataclass(frozen=True, eq=False)
class Replicates:
    observed: Array
    """(rows,), at a random sample of the rows if the table has many. Against the posterior, a
    censored outcome is a draw of what it would have been."""
    simulated: Array
    """(replicates, rows)."""
    latent: Latent
    """The point from which each replicate was drawn."""


def some_rows(target: DeclaredTarget, most: int, rng: np.random.Generator) -> Array:
    """Of those that have an outcome. With weights, they are sampled as if written out."""
    count = len(target.table.frame)
    if (weights := target.frequencies) is not None:
        size = int(np.clip(round(weights.sum()), 1, most))
        marks = (np.arange(size) + rng.uniform()) * weights.sum() / size
        order = rng.permutation(count)
        return np.sort(order[weights[order].cumsum().searchsorted(marks).clip(max=count - 1)])
    rows = np.flatnonzero(~np.isnan(target.y))
    return rows if len(rows) <= most else np.sort(rng.choice(rows, most, replace=False))


def some_draws(result: Result, most: int) -> Array:
    """Evenly spaced, so that every chain has its share."""
    draws = result.posterior.draws
    return draws[:: -(-len(draws) // most)]


def posterior_replicates(result: Result, count: int, most_rows: int) -> Replicates:
    target, rng = result.declared, np.random.default_rng([result.seed, count])
    positions = some_rows(target, most_rows, rng)
    rows = target.table.frame.iloc[positions]
    if result.posterior.kind == "point":
        at_mode = result.predictive(rows)
        latent = replace(at_mode, mean=np.repeat(at_mode.mean[:1], count, axis=0))
    else:
        latent = target.latent(some_draws(result, count), rows)
    observed, latent = target.family.completed(target.y[positions], latent, rng)
    return _simulate(target, observed, latent, rng)


def prior_replicates(target: DeclaredTarget, seed: int, count: int, most_rows: int) -> Replicates:
    """The priors must be proper."""
    rng = np.random.default_rng([seed, count])
    positions = some_rows(target, most_rows, rng)
    with np.errstate(all="ignore"):
        values = target.prior_draws(count, rng)
        # A very vague prior, such as InverseGamma(0.001, 0.001), overflows now and then.
        values = values[(np.abs(values) < 1e100).all(axis=1)]
        latent = target.latent_draws(values, target.table.frame.iloc[positions], rng)
        return _simulate(target, target.y[positions], latent, rng)


def _simulate(
    target: DeclaredTarget, observed: Array, latent: Latent, rng: np.random.Generator
) -> Replicates:
    eta = target.family.simulable(latent.drawn(rng).mean)
    simulated = target.family.sample(eta, rng, **latent.given).astype(float)
    return Replicates(observed, simulated, Latent(eta, given=latent.given))
