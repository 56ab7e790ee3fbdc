"""Rows to predict for, and their linear predictor in pieces of bounded size."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array
from bayescheck.core.model import DeclaredTarget
from bayescheck.core.predictive import Latent
from bayescheck.core.result import Result
from bayescheck.data import TableLike, new_rows

# Components × rows × classes held at once: 64 MB of floats.
PIECE_CELLS = 8_000_000
MOST_PIECE_ROWS = 10_000
CHUNK_ROWS = 50_000
ROWS_PROBED_FOR_REPEATS = 500


def read_rows(target: DeclaredTarget, new: TableLike | None) -> Iterator[pd.DataFrame]:
    """The inputs of `new`, or of the training rows, in order and a chunk at a time."""
    if new is None:
        frame = target.table.frame[list(target.inputs)]
        return (frame.iloc[at : at + CHUNK_ROWS] for at in range(0, len(frame), CHUNK_ROWS))
    return new_rows(
        new,
        target.table.schema,
        target.inputs,
        optional=target.optional_inputs,
        open_levels=target.open_inputs,
        chunk_rows=CHUNK_ROWS,
    )


def is_complete(target: DeclaredTarget, rows: pd.DataFrame) -> Array:
    needed = [name for name in target.inputs if name not in target.optional_inputs]
    return rows[needed].notna().all(axis=1).to_numpy(bool)


def distinct(rows: pd.DataFrame) -> tuple[pd.DataFrame, Array]:
    """Rows without most repeats, and each original row's place among them."""
    if not len(rows.columns):
        return rows.iloc[:1], np.zeros(len(rows), dtype=int)
    if rows.iloc[:ROWS_PROBED_FOR_REPEATS].duplicated().mean() < 0.1:
        return rows, np.arange(len(rows))
    keys = [pd.factorize(column)[0] for _, column in rows.items()]
    place = rows.groupby(keys, sort=False).ngroup().to_numpy()
    return rows.iloc[np.unique(place, return_index=True)[1]], place


def piece_rows(target: DeclaredTarget, components: int) -> int:
    """How many rows fit in a piece. A wide design takes room, as many components do."""
    width = max(components * predictors_a_row(target), target.layout.size)
    return min(MOST_PIECE_ROWS, max(1, PIECE_CELLS // width))


def predictors_a_row(target: DeclaredTarget) -> int:
    return target.members * (len(target.classes) - 1 if target.family.has_classes else 1)


def latents(result: Result, rows: pd.DataFrame) -> Iterator[Latent]:
    """The posterior of η at complete rows, in consecutive pieces."""
    # An exact posterior shows how many components it has only once it is asked.
    start, components = 0, len(result.posterior.draws)
    while start < len(rows):
        stop = start + piece_rows(result.declared, components)
        latent = result.predictive(rows.iloc[start:stop])
        yield latent
        start, components = stop, len(latent.mean)
