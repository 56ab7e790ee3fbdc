"""Pointing at cells in a message, and glancing at many cells at once."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from bayescheck.errors import InputError

ROWS_NAMED = 5


def name_rows(positions: Iterable[int]) -> str:
    """Name rows, given by position from 0, as a person would count them in a file."""
    numbers = [str(position + 1) for position in positions]
    hidden = len(numbers) - ROWS_NAMED
    listed = ", ".join(numbers[:ROWS_NAMED]) + (f" and {hidden:,} more" if hidden > 0 else "")
    return f"row{'s' * (len(numbers) > 1)} {listed} (counting from 1, below the header)"


def bad_cell(cells: pd.Series, problem: str) -> InputError:
    """The error for the first of these cells."""
    others = f" ({len(cells):,} such cells)" if len(cells) > 1 else ""
    return InputError(
        f"Column {cells.name!r} has {str(cells.iloc[0])[:60]!r} in "
        f"{name_rows(cells.index[:1])}{others}, {problem}"
    )


def characters(text: pd.Series | pa.Array) -> Iterator[np.ndarray]:
    """The cells' bytes, negative beyond ASCII. Testing these is ten times quicker than cells."""
    for chunk in pa.chunked_array(pa.array(text, pa.large_string())).chunks:
        _, offsets, content = chunk.buffers()
        if len(chunk) and content:
            start, stop = np.frombuffer(offsets, np.int64)[
                [chunk.offset, chunk.offset + len(chunk)]
            ]
            yield np.frombuffer(content, np.int8)[start:stop]


def holds(text: pd.Series | pa.Array, signs: str) -> bool:
    """Whether any cell has one of these ASCII signs."""
    return any((part == ord(sign)).any() for part in characters(text) for sign in signs)
