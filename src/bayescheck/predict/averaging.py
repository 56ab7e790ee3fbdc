"""Draws of the prediction averaged over the table's rows, with one input set to each value."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array
from bayescheck.core.predictive import Predictive, average
from bayescheck.core.result import Result
from bayescheck.predict.draws import parameter_draws
from bayescheck.predict.pieces import (
    PIECE_CELLS,
    distinct,
    piece_rows,
    predictors_a_row,
)
from bayescheck.predict.scales import NODES, Scale
from bayescheck.predict.settings import counts_trials, with_each
from bayescheck.progress import progress

# Rows × values evaluated at every draw. A GP draws them jointly, at a cubic cost.
MOST_STACKED_ROWS, MOST_JOINT_ROWS = 40_000, 400
MOST_JOINT_DRAWS = 2_000
FEWEST_EXACT_DRAWS, MOST_EXACT_DRAWS = 4_000, 400_000
EXACT_DRAW_CELLS = 100_000_000
KEPT_CELLS = 4_000_000
# The most rows × values at which the mean over all rows is taken.
MOST_ANCHOR_ROWS, MOST_ANALYTIC_ROWS = 20_000_000, 200_000
ANCHOR_DRAWS = 16


@dataclass(frozen=True, eq=False)
class Averages:
    draws: Array
    """(draws, values, classes), with one class unless the outcome is categorical."""
    notes: tuple[str, ...] = ()


def averaged(result: Result, values: pd.Series, scale: Scale, rng: np.random.Generator) -> Averages:
    """On a large table, each draw is averaged over a sample of the rows.

    The sample's error is nearly the same at every draw, so it is measured against all the rows
    at a few draws, or at the exact mean, and taken out.
    """
    target, estimate = result.declared, result.posterior
    rows, shares = _population(result, str(values.name))
    if estimate.kind == "point":
        anchor = _sample(rows, shares, MOST_ANCHOR_ROWS // len(values), rng)
        return Averages(
            _means(result, scale, result.predictive, 1, *anchor, values)[None], _kept(result)
        )
    nodes = NODES if scale.over_noise else 1
    is_joint = target.latent(estimate.draws[:1], with_each(rows[:1], values)).variance is not None
    most_rows = max(1, (MOST_JOINT_ROWS if is_joint else MOST_STACKED_ROWS // nodes) // len(values))
    sample, sample_shares = _sample(rows, shares, most_rows, rng)
    stacked = with_each(sample, values)

    def at_draws(parameters: Array) -> Array:
        means = scale.means(target.latent_draws(parameters, stacked, rng))
        return sample_shares @ means.reshape(len(parameters), len(values), len(sample), -1)

    cells = max(len(stacked) * predictors_a_row(target), target.layout.size)
    count = _draw_count(result, cells * nodes, len(values), is_joint)
    step, own = max(1, PIECE_CELLS // cells), np.linspace(0, len(estimate.draws) - 1, count).round()
    parts = []
    with progress("Averaging over the rows", count) as advance:
        for start in range(0, count, step):
            chosen = own[start : start + step].astype(int)
            fresh = estimate.exact is not None
            parameters = (
                parameter_draws(result, len(chosen), rng) if fresh else estimate.draws[chosen]
            )
            parts.append(at_draws(parameters))
            advance(len(chosen))
    draws = np.concatenate(parts)

    is_linear = estimate.exact is not None and scale.is_linear
    if is_linear and len(rows) * len(values) <= MOST_ANALYTIC_ROWS:
        draws += _means(result, scale, result.predictive, 1000, rows, shares, values) - draws.mean(
            axis=0
        )
    elif len(sample) < len(rows):
        anchor = _sample(rows, shares, MOST_ANCHOR_ROWS // len(values), rng)
        few = estimate.draws[:: max(1, len(estimate.draws) // ANCHOR_DRAWS)][:ANCHOR_DRAWS]
        whole, part = (
            _means(result, scale, partial(target.latent, few), len(few), *at, values)
            for at in (anchor, (sample, sample_shares))
        )
        draws = scale.link.shifted(draws, part, whole)
    if len(sample) == len(rows):
        return Averages(draws, _kept(result))
    sampled = f"The spread of each average is taken at a sample of {len(sample):,} rows."
    return Averages(draws, (sampled, *_kept(result)))


def _kept(result: Result) -> tuple[str, ...]:
    table = result.declared.table
    note = f"The averages are over the {len(table.frame):,} rows kept in the fit."
    return (note,) if table.rows.used > len(table.frame) else ()


def _population(result: Result, of: str) -> tuple[pd.DataFrame, Array]:
    """The distinct rows apart from `of`, and their shares. A binomial row counts by its trials."""
    target = result.declared
    frame, sizes = target.table.frame, target.frequencies
    if target.family.has_trials:
        trials = target.latent(result.posterior.draws[:1], frame).trials
        sizes = trials * (np.ones(len(frame)) if sizes is None else sizes)
    others = [name for name in target.inputs if name != of and not counts_trials(target, name)]
    rows, place = distinct(frame[others])
    totals = np.bincount(place, sizes)
    return rows, totals / totals.sum()


def _sample(
    rows: pd.DataFrame, shares: Array, count: int, rng: np.random.Generator
) -> tuple[pd.DataFrame, Array]:
    if len(rows) <= count:
        return rows, shares
    order = rng.permutation(len(rows))
    marks = (np.arange(count) + 0.5) / count
    chosen, repeats = np.unique(
        order[shares[order].cumsum().searchsorted(marks)], return_counts=True
    )
    return rows.iloc[chosen], repeats / count


def _draw_count(result: Result, cells: int, values: int, is_joint: bool) -> int:
    count = len(result.posterior.draws)
    if result.posterior.exact is not None:
        affordable = min(EXACT_DRAW_CELLS // cells, KEPT_CELLS // values)
        count = int(np.clip(affordable, FEWEST_EXACT_DRAWS, MOST_EXACT_DRAWS))
    return min(count, MOST_JOINT_DRAWS) if is_joint else count


def _means(
    result: Result,
    scale: Scale,
    predictive: Predictive,
    components: int,
    rows: pd.DataFrame,
    shares: Array,
    values: pd.Series,
) -> Array:
    """(values, classes), averaged over the rows and over about so many components."""
    target, total = result.declared, np.zeros((len(values), 1))
    step = max(1, piece_rows(target, components) // len(values))
    with progress("Averaging over all the rows", len(rows)) as advance:
        for start in range(0, len(rows), step):
            piece = rows.iloc[start : start + step]
            latent = predictive(with_each(piece, values))
            means = average(scale.means(latent), latent.weights)
            total = total + shares[start : start + step] @ means.reshape(
                len(values), len(piece), -1
            )
            advance(len(piece))
    return total
