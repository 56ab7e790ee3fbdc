"""Joint draws of new observations, or of the mean function."""

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array
from bayescheck.core.capabilities import OpenAtMode
from bayescheck.core.predictive import Latent
from bayescheck.core.result import Result
from bayescheck.data import TableLike
from bayescheck.errors import InputError
from bayescheck.families.compress import resample
from bayescheck.predict.pieces import PIECE_CELLS, is_complete, predictors_a_row, read_rows

MOST_CELLS = 25_000_000


def generator(result: Result, seed: int | None) -> np.random.Generator:
    """Seeded by the fit unless told otherwise, and apart from the stream that made the fit."""
    if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
        raise InputError(f"The seed must be a whole number from 0 up, but is {seed!r}.")
    return np.random.default_rng([result.seed if seed is None else seed, *b"predict"])


def parameter_draws(result: Result, count: int, rng: np.random.Generator) -> Array:
    """Fresh draws of an exact posterior; else the fit's own, each used as evenly as can be."""
    estimate = result.posterior
    if estimate.exact is not None:
        return estimate.exact.draws(count, rng)
    return estimate.draws[np.resize(rng.permutation(len(estimate.draws)), count)]


def _latent_draws(
    result: Result, rows: pd.DataFrame, count: int, rng: np.random.Generator
) -> Latent:
    """Draws of η, jointly over the rows, that follow `result.predictive`."""
    target = result.declared
    if result.posterior.kind == "point" and isinstance(target, OpenAtMode):
        return target.draws_at_mode(result.posterior.draws[0], rows, count, rng)
    return target.latent_draws(parameter_draws(result, count, rng), rows, rng)


def predict_draws(
    result: Result,
    new: TableLike | None = None,
    *,
    draws: int = 1000,
    seed: int | None = None,
    noise: bool = True,
) -> Array:
    """(draws, rows), jointly over the rows; NaN where a row misses an input.

    A class is its position among the labels, and a binomial outcome is its rate. Without
    `noise` the draws are of the mean function, which for classes has a last axis of chances.
    """
    target, rng = result.declared, generator(result, seed)
    if not isinstance(draws, int | np.integer) or draws < 1:
        raise InputError(f"draws must be a whole number from 1 up, but is {draws!r}.")
    rows = _all_rows(result, new, draws)
    complete = is_complete(target, rows)
    by_class = target.family.predicts_classes and not noise
    classes = (len(target.classes),) if by_class else ()
    drawn = np.full((draws, len(rows), *classes), np.nan)
    if not complete.any():
        return drawn
    rows = rows[complete]
    step = max(1, PIECE_CELLS // max(len(rows) * predictors_a_row(target), target.layout.size))
    for start in range(0, draws, step):
        latent = _one_point_each(_latent_draws(result, rows, min(step, draws - start), rng), rng)
        if noise:
            outcome = target.family.sample(latent.mean, rng, **latent.given) / latent.trials
        else:
            outcome = target.family.mean(latent.mean, **latent.given)
        drawn[start : start + step, complete] = outcome
    return drawn


def _all_rows(result: Result, new: TableLike | None, draws: int) -> pd.DataFrame:
    most = MOST_CELLS // (draws * predictors_a_row(result.declared))
    chunks, count = [], 0
    for chunk in read_rows(result.declared, new):
        chunks.append(chunk)
        if (count := count + len(chunk)) > most:
            raise InputError(
                f"{draws:,} draws allow {most:,} rows at most, since draws × rows is limited to "
                f"{MOST_CELLS:,}. Ask for fewer, or use predict, which takes any number of rows."
            )
    # The last chunk knows every new group that the earlier ones met.
    return pd.concat([chunk.astype(chunks[-1].dtypes) for chunk in chunks])


def _one_point_each(latent: Latent, rng: np.random.Generator) -> Latent:
    """One η for each component. Where weights differ by row, components are drawn by them."""
    count = len(latent.mean)
    return resample(latent, (rng.permutation(count) + rng.uniform()) / count).drawn(rng)
