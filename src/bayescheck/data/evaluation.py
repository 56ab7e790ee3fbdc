"""Working out a parsed expression on the rows of a clean frame."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayescheck.data.cells import name_rows
from bayescheck.data.labels import TRUTH, as_number, find_level
from bayescheck.data.transforms import LEARNED, State
from bayescheck.errors import InputError, listing, unknown

EPOCH = np.datetime64("1970-01-01", "us")

# A string is a column, and a float is itself.
type Node = str | float | Apply | Match | Learn


@dataclass(frozen=True)
class Apply:
    function: Callable[..., Any]
    inputs: tuple[Node, ...]


@dataclass(frozen=True)
class Match:
    """A column compared with a label or a date."""

    function: Callable[..., Any]
    column: str
    text: str


@dataclass(frozen=True)
class Learn:
    """A call whose state is kept at `slot` in its expression's list of states."""

    name: str
    input: Node
    options: tuple[tuple[str, Any], ...]
    slot: int


def level_numbers(levels: Sequence[str]) -> list[float] | None:
    """The numbers that these levels spell, with yes as 1 and no as 0, if they all do."""
    numbers = [float(TRUTH[level]) if level in TRUTH else as_number(level) for level in levels]
    return None if None in numbers else [number or 0.0 for number in numbers]


def as_numbers(column: pd.Series) -> np.ndarray:
    """A clean column as floats. Dates count days from 1970-01-01."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = column.cat.categories.tolist()
        numbers = level_numbers(levels)
        if numbers is None:
            raise InputError(
                f"Column {column.name!r} holds labels ({listing(levels)}) where numbers are "
                "needed. Use a numeric column there."
            )
        return np.array([*numbers, np.nan])[column.array.codes]
    if column.dtype.kind == "M":
        return (column.to_numpy() - EPOCH) / np.timedelta64(1, "D")
    return column.to_numpy(dtype=float)


def evaluate(root: Node, frame: pd.DataFrame, states: Sequence[State], label: str) -> np.ndarray:
    def walk(node: Node) -> Any:
        match node:
            case str():
                return as_numbers(frame[node])
            case Apply():
                inputs = [walk(part) for part in node.inputs]
                result = node.function(*inputs).astype(float)
                # A comparison, or a power of 0, would turn an undefined value into a number.
                for values in inputs:
                    result = np.where(np.isnan(values), np.nan, result)
                return result
            case Match():
                return _match(node, frame[node.column])
            case Learn():
                x = np.broadcast_to(walk(node.input), len(frame))
                return _learned(node, x, states[node.slot], frame, label)
        return np.float64(node)

    with np.errstate(all="ignore"):
        return walk(root)


def _match(node: Match, column: pd.Series) -> np.ndarray:
    if column.dtype.kind == "M":
        date = pd.to_datetime(node.text, format="ISO8601", errors="coerce", utc=True)
        if pd.isna(date):
            raise InputError(f"{node.text!r} in the formula is not a date like '2024-01-31'.")
        holds = node.function(column.to_numpy(), date.to_datetime64())
    elif isinstance(column.dtype, pd.CategoricalDtype) and node.function in (
        np.equal,
        np.not_equal,
    ):
        levels = column.cat.categories.tolist()
        level = find_level(node.text, levels)
        if level is None:
            raise unknown(f"label of column {node.column!r}:", node.text, levels)
        holds = node.function(column.array.codes, levels.index(level))
    else:
        raise InputError(
            f"Cannot compare column {node.column!r} with the text {node.text!r}. Compare labels "
            "by == or !=, and write numbers without quotes."
        )
    return np.where(column.isna(), np.nan, holds)


def _learned(
    node: Learn, x: np.ndarray, state: State, frame: pd.DataFrame, label: str
) -> np.ndarray:
    finite = np.isfinite(x)
    if not state and not finite.all():
        raise _not_finite(label, frame.index[~finite], "")
    try:
        values = LEARNED[node.name].apply(np.where(finite, x, 0.0), state, **dict(node.options))
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"Cannot compute {label}: {str(error).rstrip('.')}.") from error
    values[~finite] = np.nan
    return values


def require_finite(
    values: np.ndarray, frame: pd.DataFrame, columns: Sequence[str], label: str
) -> np.ndarray:
    """Raise if a row whose inputs are all there has no finite result."""
    finite = np.isfinite(values)
    if not finite.all():
        inputs = frame[list(columns)]
        bad = ~finite.reshape(len(frame), -1).all(axis=1) & inputs.notna().all(axis=1).to_numpy()
        if bad.any():
            first = ", ".join(f"{name} = {cell}" for name, cell in inputs[bad].iloc[0].items())
            raise _not_finite(label, frame.index[bad], f", where {first}")
    return values


def _not_finite(label: str, rows: pd.Index, inputs: str) -> InputError:
    others = f" ({len(rows):,} such rows)" if len(rows) > 1 else ""
    return InputError(
        f"{label} is not a finite number in {name_rows(rows[:1])}{inputs}{others}. Correct the "
        "value, or use a transform that allows it, as log1p allows 0."
    )
