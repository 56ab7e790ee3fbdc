"""The chance that the outcome is above each of some times."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array
from bayescheck.core.predictive import Latent, average
from bayescheck.core.result import Result, interval_ends
from bayescheck.data import TableLike
from bayescheck.errors import InputError
from bayescheck.families.compress import spread_out
from bayescheck.families.quantiles import point_ends
from bayescheck.predict.pieces import is_complete, latents, read_rows
from bayescheck.progress import progress

MOST_TIMES = 10_000


def survival(
    result: Result, new: TableLike | None, times: Sequence[float], level: float | None = None
) -> pd.DataFrame:
    """`mean`, `lower` and `upper`, indexed by row and time; blank where a row misses an input."""
    target, ends = result.declared, interval_ends(result.level if level is None else level)
    family, at = target.family, pd.to_numeric(pd.Series(np.ravel(times)), errors="coerce")
    if target.classes:
        raise InputError(
            f"Survival is of a number, such as a time, but {target.outcome_name!r} holds labels."
        )
    if not 0 < len(at) <= MOST_TIMES or not np.isfinite(at).all():
        raise InputError(f"`times` takes 1 to {MOST_TIMES:,} numbers, such as [30, 90, 365].")

    def summary(latent: Latent) -> Array:
        points, found = spread_out(latent), []
        for time in at:
            chances = 1 - family.cdf(np.array(float(time)), points.mean, **points.given)
            mean = average(chances, points.weights)
            found.append([mean, *point_ends(chances, points.weights, ends)])
        return np.transpose(found, (2, 0, 1))

    tables, labels = [], []
    with progress("Predicting survival") as advance, np.errstate(all="ignore"):
        for rows in read_rows(target, new):
            table, complete = np.full((len(rows), len(at), 3), np.nan), is_complete(target, rows)
            if complete.any():
                table[complete] = np.concatenate([*map(summary, latents(result, rows[complete]))])
            tables.append(table.reshape(-1, 3))
            labels.extend(rows.index)
            advance(len(rows))
    index = [list(new.index) if isinstance(new, pd.DataFrame) else labels, at]
    return pd.DataFrame(
        np.concatenate(tables),
        pd.MultiIndex.from_product(index, names=["row", "time"]),
        ["mean", "lower", "upper"],
    )
