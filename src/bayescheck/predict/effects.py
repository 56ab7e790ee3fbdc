"""What changing one predictor does to the outcome, on the outcome's own scale."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array
from bayescheck.core.capabilities import Transformed
from bayescheck.core.model import DeclaredTarget
from bayescheck.core.posterior import ExactPosterior
from bayescheck.core.result import Result, interval_ends
from bayescheck.data.algebra import Inverse
from bayescheck.errors import InputError
from bayescheck.predict.arms import contest, independent_arms, quantile_table
from bayescheck.predict.averaging import Averages, averaged
from bayescheck.predict.draws import generator
from bayescheck.predict.extrapolation import Extrapolation
from bayescheck.predict.prediction import LOCATIONS, cautions, without_moments
from bayescheck.predict.scales import Scale
from bayescheck.predict.settings import (
    counts_trials,
    evenly,
    has_levels,
    input_column,
    levels_of,
    typed,
    with_each,
)

MOST_VALUES = 1_000
# A numeric predictor with more distinct values than this gets a grid of about as many.
GRID_VALUES = 11
MOST_CHECKED_ROWS = 20_000


@dataclass(frozen=True, eq=False, repr=False)
class EffectEstimates:
    of: str
    outcome: str
    """What was averaged, such as "P(cured = yes)"."""
    baseline: object
    best: str
    """"highest" or "lowest"."""
    level: float
    frame: pd.DataFrame
    """Indexed by the predictor's values; for a categorical outcome, by class and then value."""
    notes: tuple[str, ...]


def estimate_effects(
    result: Result,
    of: str,
    *,
    at: Sequence[object] | None = None,
    baseline: object = None,
    best: str = "highest",
    level: float | None = None,
    seed: int | None = None,
) -> EffectEstimates:
    """Set `of` to each value in every row of the table, predict, and average over the rows."""
    target, level = result.declared, result.level if level is None else level
    ends = interval_ends(level)
    if best not in ("highest", "lowest"):
        raise InputError(f'best must be "highest" or "lowest", but is {best!r}.')
    sign = 1 if best == "highest" else -1
    values, base = _values(target, of, at, baseline)
    averages = averaged(result, values, Scale.of_mean(target.family), generator(result, seed))
    is_chance = target.family.is_chance
    outcomes = averages if is_chance else _of_the_outcome(result, values, averages, seed)
    by_class = []
    for place, draws in enumerate(np.moveaxis(averages.draws, 2, 0)):
        ratios = _ratios(outcomes.draws[..., place], base, ends, is_chance) if outcomes else {}
        columns = _differences(draws, base, ends) | ratios | _contest(draws, base, sign)
        by_class.append(pd.DataFrame(columns, pd.Index(values)))
    frame = by_class[0]
    if target.family.predicts_classes:
        frame = pd.concat(by_class, keys=target.classes, names=["class"])
    if (arms := independent_arms(result)) is not None:
        frame = frame.assign(**_integrated(arms, values.cat.codes.to_numpy(), base, ends, sign))
    if target.family.noise and without_moments(result)[0].intersection(LOCATIONS):
        frame[["mean", "difference", "expected_loss"]] = np.nan
    if result.posterior.kind == "point":
        frame = frame.filter(["mean", "difference", "ratio", "lift", "odds_ratio"])
    notes = (*cautions(result), *averages.notes, *_extrapolation(target, values))
    if outcomes is not averages and "ratio" in frame:
        notes += (
            f"ratio and lift are of the outcome itself; the rest are of {target.outcome_name}.",
        )
    return EffectEstimates(of, target.mean_label, values.iloc[base], best, level, frame, notes)


def _of_the_outcome(
    result: Result, values: pd.Series, averages: Averages, seed: int | None
) -> Averages | None:
    """The averages with the left side's transform undone, or None if their ratio means nothing."""
    target = result.declared
    inverse = target.outcome_inverse() if isinstance(target, Transformed) else Inverse()
    if inverse is None:
        return None
    if not inverse.steps:
        return averages
    with np.errstate(all="ignore"):
        probe = target.latent(result.posterior.draws[:1], target.table.frame.iloc[[0, -1]])
        scale = Scale.of_outcome(target.family, inverse, probe)
        return averaged(result, values, scale, generator(result, seed))


def _extrapolation(target: DeclaredTarget, values: pd.Series) -> list[str]:
    frame, counter = target.table.frame[list(target.inputs)], Extrapolation(target)
    step = len(frame) * len(values) // MOST_CHECKED_ROWS + 1
    counter.count(rows := with_each(frame.iloc[::step], values))
    return counter.notes(f"{len(rows):,} averaged rows")


def _values(
    target: DeclaredTarget, of: str, at: Sequence[object] | None, baseline: object
) -> tuple[pd.Series, int]:
    """The values to compare, and the baseline's place among them."""
    column = input_column(target, of)
    if counts_trials(target, of):
        role = "counts the trials" if target.family.has_trials else "says how rows were measured"
        raise InputError(f"{of!r} only {role}, so it has no effect to estimate.")
    usual = 0
    if at is not None:
        values = typed(target, of, at if pd.api.types.is_list_like(at) else [at])
    elif has_levels(column):
        values = levels_of(column)
    elif column.nunique() <= GRID_VALUES:
        values = column.drop_duplicates().sort_values()
    else:
        values = _grid(column)
        # The ends of a range are the least known, which would blur every difference.
        usual = int((values - column.median()).abs().argmin())
    first = values.iloc[[usual]] if baseline is None else typed(target, of, [baseline])
    values = pd.concat([first[~first.isin(values)], values]).drop_duplicates(ignore_index=True)
    if len(values) > MOST_VALUES:
        raise InputError(
            f"{of!r} has {len(values):,} values to compare, and the limit is {MOST_VALUES:,}. "
            "Choose some with `at`."
        )
    return values, int(np.flatnonzero(values == first.iloc[0])[0])


def _grid(column: pd.Series) -> pd.Series:
    """Equal steps within the column's range, at round numbers or whole days where it can."""
    if column.dtype.kind == "M":
        dates = evenly(column, GRID_VALUES)
        return dates.dt.round("D") if dates.diff().min() >= pd.Timedelta(days=2) else dates
    low, high = column.min(), column.max()
    rough = (high - low) / GRID_VALUES
    exponent = int(np.floor(np.log10(rough)))
    step = min(s for s in np.array([1, 2, 5, 10]) * 10.0**exponent if s >= rough * 0.8)
    multiples = np.arange(np.ceil(low / step), np.floor(high / step) + 1)
    return pd.Series((multiples * step).round(-exponent) + 0.0, name=column.name)


def _summary(name: str, centre: Array, draws: Array, ends: Array) -> dict[str, Array]:
    lower, upper = np.quantile(draws, ends, axis=0)
    return {name: centre, f"{name}_lower": lower, f"{name}_upper": upper}


def _differences(draws: Array, base: int, ends: Array) -> dict[str, Array]:
    lower, upper = np.quantile(draws, ends, axis=0)
    differences = draws - draws[:, [base]]
    columns = {"mean": draws.mean(axis=0), "lower": lower, "upper": upper}
    return columns | _summary("difference", differences.mean(axis=0), differences, ends)


@np.errstate(all="ignore")
def _ratios(draws: Array, base: int, ends: Array, is_chance: bool) -> dict[str, Array]:
    """Medians, since a ratio often has no mean. They need averages above zero."""
    if not (is_chance or (np.quantile(draws, ends[0], axis=0) > 0).all()):
        return {}
    ratios = draws / draws[:, [base]]
    columns = _summary("ratio", np.median(ratios, axis=0), ratios, ends)
    columns |= {f"lift{end}": columns[f"ratio{end}"] - 1 for end in ("", "_lower", "_upper")}
    if is_chance:
        odds = ratios * (1 - draws[:, [base]]) / (1 - draws)
        columns |= _summary("odds_ratio", np.median(odds, axis=0), odds, ends)
    return columns


def _contest(draws: Array, base: int, sign: int) -> dict[str, Array]:
    shortfalls = (sign * draws).max(axis=1, keepdims=True) - sign * draws
    winners = shortfalls == 0
    beats = (sign * (draws - draws[:, [base]]) > 0).mean(axis=0)
    beats[base] = np.nan
    return {
        "p_beats_baseline": beats,
        "p_best": (winners / winners.sum(axis=1, keepdims=True)).mean(axis=0),
        "expected_loss": shortfalls.mean(axis=0),
    }


def _integrated(
    arms: ExactPosterior, chosen: Array, base: int, ends: Array, sign: int
) -> dict[str, Array]:
    """The columns that independent arms give without sampling."""
    means = arms.moments()[0][chosen]
    lower, upper = arms.quantiles(ends)[:, chosen]
    quantiles = sign * quantile_table(arms)[::sign, chosen]
    best, loss = contest(quantiles)
    beats = np.array([contest(quantiles[:, [arm, base]])[0][0] for arm in range(len(chosen))])
    beats[base] = np.nan
    return {
        "mean": means,
        "lower": lower,
        "upper": upper,
        "difference": means - means[base],
        "p_beats_baseline": beats,
        "p_best": best,
        "expected_loss": loss,
    }
