"""Each curve of a model by itself, with its interval and the partial residuals."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array
from bayescheck.core.capabilities import Curved
from bayescheck.core.layout import evenly as evenly_placed
from bayescheck.core.result import Result, interval_ends
from bayescheck.predict.band import typical_row
from bayescheck.predict.draws import generator, parameter_draws
from bayescheck.predict.settings import evenly, has_levels, spelled, with_each

DRAWS, POINTS, MOST_ROWS = 400, 150, 1500
MOST_SLICES, SLICED_AT = 4, (0.15, 0.5, 0.85)


@dataclass(frozen=True, eq=False)
class Slice:
    """A curve at one value of its other inputs. Both tables are indexed by its first."""

    label: str
    table: pd.DataFrame
    """The mean, lower and upper."""
    residuals: pd.Series
    """The curve's mean at each of the nearest rows, plus that row's working residual."""


@dataclass(frozen=True, eq=False)
class CurveBand:
    """On the scale of its predictor, and measured from its average over the rows."""

    label: str
    slices: list[Slice]
    left_out: int
    """How many of its labels have no slice."""


def curve_names(result: Result) -> list[str]:
    target = result.target
    return list(target.curves) if isinstance(target, Curved) else []


def curve_band(result: Result, label: str) -> CurveBand:
    target, rng = result.declared, generator(result, None)
    assert isinstance(target, Curved)
    values, frame = parameter_draws(result, DRAWS, rng), target.table.frame
    (along, *others), typical = target.curves[label], typical_row(target)
    residuals = target.working_residuals(label, values)
    some = frame.iloc[evenly_placed(len(frame), MOST_ROWS)]
    centre = target.curve_draws(label, values, some, rng).mean(axis=1, keepdims=True)

    def drawn(rows: pd.DataFrame) -> Array:
        """(draws, rows, classes)."""
        return target.curve_draws(label, values, rows, rng) - centre

    settings, nearest, left_out = _settings(frame, others)
    classes, slices = target.classes[1:] if residuals.shape[1] > 1 else ("",), []
    for at, setting in enumerate(settings):
        own = np.flatnonzero(nearest == at)
        own = own[evenly_placed(len(own), MOST_ROWS // len(settings))]
        row = typical.assign(**{name: value.array for name, value in setting.items()})
        seen = frame[along].iloc[own]
        grid = _grid(seen if len(own) and any(map(has_levels, setting.values())) else frame[along])
        draws = drawn(with_each(row, pd.concat([grid, seen])))
        for which, name in enumerate(classes):
            curve, at_rows = np.split(draws[..., which], [len(grid)], axis=1)
            lower, upper = np.quantile(curve, interval_ends(result.level), axis=0)
            table = pd.DataFrame({"mean": curve.mean(axis=0), "lower": lower, "upper": upper})
            held = [f"{key} = {spelled(value.iloc[0], 3)}" for key, value in setting.items()]
            slices.append(
                Slice(
                    ", ".join(filter(None, [*held, name])),
                    table.set_axis(pd.Index(grid)),
                    pd.Series(at_rows.mean(axis=0) + residuals[own, which], pd.Index(seen)),
                )
            )
    return CurveBand(label, slices, left_out)


def _grid(column: pd.Series) -> pd.Series:
    """Values that occur, which a series has weights at; and even ones where those are sparse."""
    distinct = column.drop_duplicates().sort_values()
    distinct = distinct.iloc[evenly_placed(len(distinct), 3 * POINTS)]
    if has_levels(column):
        return distinct
    even = evenly(column, POINTS)
    gaps = distinct.diff().to_numpy()[distinct.searchsorted(even).clip(1, len(distinct) - 1)]
    is_sparse = gaps > (distinct.iloc[-1] - distinct.iloc[0]) / 30
    return pd.concat([distinct, even[is_sparse]]).drop_duplicates().sort_values()


def _settings(
    frame: pd.DataFrame, others: list[str]
) -> tuple[list[dict[str, pd.Series]], Array, int]:
    """Values of one other input, each row's nearest or -1, and how many labels are left out."""
    if not others:
        return [{}], np.zeros(len(frame), int), 0
    column = frame[name := max(others, key=lambda name: has_levels(frame[name]))]
    if has_levels(column):
        commonest = column.value_counts().index[:MOST_SLICES]
        values = column[column.isin(commonest)].drop_duplicates().sort_values()
        nearest = pd.Index(values.astype(str)).get_indexer(column.astype(str))
    else:
        values = column.quantile(SLICED_AT, "lower").drop_duplicates()
        nearest = np.abs(column.to_numpy()[:, None] - values.to_numpy()).argmin(axis=1)
    left_out = (column.nunique() - len(values)) * has_levels(column)
    return [{name: values.iloc[[at]]} for at in range(len(values))], nearest, left_out
