"""How well a result accounts for each row: log likelihoods, PSIS weights and held-out scores."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.core.capabilities import OwnEffects, WholeRows
from bayescheck.core.family import Family
from bayescheck.core.frequencies import are_whole
from bayescheck.core.predictive import Latent, at_rows
from bayescheck.core.result import Result
from bayescheck.errors import InputError
from bayescheck.predict.pieces import latents, piece_rows

if TYPE_CHECKING:
    import xarray as xr

# SciPy's densities make several copies of their input, so pieces are smaller than prediction's.
COPIES = 4
MOST_KEPT_CELLS = 250_000_000
# Of the draws, for held-out rows at which each needs an integral of its own.
MOST_INTEGRATED = 1000
HIGHEST_RELIABLE_K = 0.7
# Weights this even are reliable whatever their Pareto k, which only describes the tail's shape.
EVEN_WEIGHTS = 0.9


@dataclass(frozen=True, eq=False)
class Piece:
    """Some training rows at every posterior draw."""

    positions: Array
    """In the target's table."""
    y: Array
    latent: Latent
    """One component a draw, with no weights. An effect that only its own row informs is left as
    a variance: given a draw of it, the row would seem far too well predicted, and reweighting
    can seldom undo that or even show it."""
    log_likelihood: Array
    """(draws, rows)."""


@dataclass(frozen=True, eq=False)
class Smoothed:
    """Weights that turn the posterior into the one without each row."""

    log_weights: Array
    """(draws, rows); the weights of a row sum to one."""
    pareto_k: Array
    """NaN where the largest weights are all equal."""

    @property
    def reliable(self) -> Array:
        draws = len(self.log_weights)
        limit = min(HIGHEST_RELIABLE_K, 1 - 1 / np.log10(draws))
        efficiency = 1 / (draws * np.exp(2 * self.log_weights).sum(axis=0))
        return (self.pareto_k < limit) | (efficiency > EVEN_WEIGHTS)


def pieces(
    result: Result, positions: Array | None = None, values: Array | None = None
) -> Iterator[Piece]:
    """The training rows at `positions`, or all of them, in consecutive pieces of bounded size.

    `values` takes the place of the result's own draws.
    """
    target, draws = result.declared, result.posterior.draws if values is None else values
    frame = target.table.frame
    positions = np.arange(len(frame)) if positions is None else np.asarray(positions)
    step = max(1, piece_rows(target, len(draws)) // COPIES)
    for start in range(0, len(positions), step):
        chosen = positions[start : start + step]
        if isinstance(target, OwnEffects):
            latent = target.without_own_effects(draws, chosen)
        else:
            latent = replace(target.latent(draws, frame.iloc[chosen]), weights=None)
        y = target.y[chosen]
        yield Piece(chosen, y, latent, target.family.log_likelihoods(y, latent))


def given_every_effect(result: Result, piece: Piece) -> Piece:
    """The same rows with their own effects as drawn, which is how they fit in sample."""
    if piece.latent.variance is None:
        return piece
    target = result.declared
    latent = target.latent(result.posterior.draws, target.table.frame.iloc[piece.positions])
    heights = target.family.log_likelihoods(piece.y, latent)
    return replace(piece, latent=latent, log_likelihood=heights)


def at_mean(family: Family, piece: Piece) -> Array:
    """Each row's log likelihood at the posterior mean of η and of the family's parameters."""
    given = piece.latent.given_with(lambda draws: draws.mean(axis=0, keepdims=True))
    mean = Latent(piece.latent.mean.mean(axis=0, keepdims=True), given=given)
    return family.log_likelihoods(piece.y, mean)[0]


def smooth(log_likelihood: Array) -> Smoothed:
    """ArviZ's Pareto-smoothed weights, proportional to 1 / p(yᵢ | draw), from (draws, rows)."""
    from arviz_stats.base import array_stats

    by_row = np.ascontiguousarray(np.nan_to_num(log_likelihood.T, nan=-1e300, neginf=-1e300))
    log_weights, pareto_k = np.empty_like(by_row), np.full(len(by_row), np.nan)
    with np.errstate(all="ignore"):
        for at, row in enumerate(by_row):
            try:
                log_weights[at], pareto_k[at] = array_stats.psislw(row)
            except ValueError:
                log_weights[at] = np.nan
            if np.isnan(log_weights[at]).any():
                # ArviZ fits no tail to equal weights, and they need no smoothing.
                log_weights[at] = special.log_softmax(-row)
    return Smoothed(log_weights.T, pareto_k)


def log_predictive(result: Result, rows: pd.DataFrame, y: Array) -> Array:
    """log p(y | the result's own rows) at other complete rows, whose outcomes are `y`."""
    target, scores, done = result.declared, np.empty(len(rows)), 0
    for whole in latents(result, rows):
        count, components = whole.mean.shape[1], len(whole.mean)
        step = max(1, piece_rows(target, components) // COPIES)
        for start in range(0, count, step):
            stop = min(start + step, count)
            here = slice(done + start, done + stop)
            scores[here] = _log_mixture(target.family, y[here], at_rows(whole, slice(start, stop)))
        done += count
    return scores


def log_likelihood(result: Result) -> "xr.Dataset":
    """ArviZ's `log_likelihood` group: log p(yᵢ | draw) by chain, draw and the table's row.

    A row is repeated as often as its weight, or multiplied by it if the weights are not whole.
    """
    import xarray as xr

    target, (chains, draws, _) = result.declared, result.posterior.values.shape
    index = target.table.frame.index
    weights = target.frequencies
    is_repeated = weights is not None and are_whole(weights)
    count = round(weights.sum()) if weights is not None and is_repeated else len(index)
    if chains * draws * count > MOST_KEPT_CELLS:
        raise InputError(
            f"{chains * draws:,} draws at {count:,} rows are over {MOST_KEPT_CELLS:,} "
            "numbers. Fit with fewer draws, or use bc.rank, which works in pieces."
        )
    if isinstance(target, WholeRows):
        whole = target.row_log_likelihoods(result.posterior.draws)
    else:
        whole = np.empty((chains * draws, len(index)))
        for piece in pieces(result):
            whole[:, piece.positions] = piece.log_likelihood
    if weights is not None and is_repeated:
        whole, index = np.repeat(whole, weights.astype(int), 1), index.repeat(weights.astype(int))
    elif weights is not None:
        whole *= weights
    return xr.Dataset(
        {"y": (("chain", "draw", "row"), whole.reshape(chains, draws, -1))},
        {"chain": np.arange(chains), "draw": np.arange(draws), "row": index.to_numpy()},
    )


def _log_mixture(family: Family, y: Array, latent: Latent) -> Array:
    if latent.variance is not None and latent.weights is None and not family.is_gaussian:
        latent = latent.components(slice(None, None, -(-len(latent.mean) // MOST_INTEGRATED)))
    weights = 1 / len(latent.mean) if latent.weights is None else latent.weights
    return special.logsumexp(family.log_likelihoods(y, latent), axis=0, b=weights)
