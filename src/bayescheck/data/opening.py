"""Choosing the reader for whatever the user passed as data."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from bayescheck.data.containers import is_too_long
from bayescheck.data.encoding import known_encoding
from bayescheck.data.readers import open_file
from bayescheck.data.sources import DaskSource, FrameSource, PolarsSource, Source
from bayescheck.errors import InputError


class ForeignFrame(Protocol):
    """A Polars or Dask DataFrame. Neither library is imported to recognise one."""

    @property
    def columns(self) -> Any: ...


type Records = Sequence[Mapping[str, Any]]
type Frame = pd.DataFrame | ForeignFrame
type TableLike = str | os.PathLike[str] | Frame | Mapping[str, Any] | Records | Source


def open_table(
    data: TableLike, encoding: str | None = None, *, otherwise: str | None = None
) -> Source:
    """Find a table's columns, without reading more of it than that takes.

    A text file is in `encoding`, or else in UTF-8 if it can be, and `otherwise` if that is given.
    A table that is already open is returned as it is.
    """
    if isinstance(data, Source):
        return data
    if isinstance(data, pd.DataFrame):
        return FrameSource(data)
    if isinstance(data, str | os.PathLike):
        return open_file(Path(data).expanduser(), encoding and known_encoding(encoding), otherwise)
    if isinstance(data, Mapping):
        return FrameSource(_frame_of(data))
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        return FrameSource(_frame_of(pd.DataFrame(list(data), dtype=object).to_dict("list")))
    library = type(data).__module__.partition(".")[0]
    if library == "polars" and hasattr(data, "lazy"):
        return PolarsSource(data)
    if library == "dask" and hasattr(data, "assign"):
        return DaskSource(data)
    raise InputError(
        f"Cannot use a {type(data).__name__} as a table. Pass a file's path, a pandas, Polars or "
        "Dask DataFrame, a dict of columns, or a list of dicts."
    )


def _frame_of(columns: Mapping[str, Any]) -> pd.DataFrame:
    """Columns side by side, by position. A single value is repeated down its column."""
    arrays = {}
    for name, values in columns.items():
        if not pd.api.types.is_list_like(values):
            continue
        if getattr(values, "ndim", 1) != 1:
            raise InputError(
                f"Column {name!r} has shape {np.shape(values)}. Give each column as a flat array."
            )
        arrays[name] = _series(values)
    lengths = {len(values): name for name, values in arrays.items()}
    if len(lengths) > 1:
        found = ", ".join(f"{name!r} has {length}" for length, name in lengths.items())
        raise InputError(f"The columns differ in length: {found}. Give each one value per row.")
    return pd.DataFrame({**columns, **arrays}, index=pd.RangeIndex(max(lengths, default=1)))


def _series(values: Any) -> pd.Series:
    series = pd.Series(values).reset_index(drop=True)
    # Beside a None, integers become floats, in which long identifiers merge.
    if isinstance(values, list | tuple) and series.dtype == float and is_too_long(series):
        return pd.Series(values, dtype=object)
    return series
