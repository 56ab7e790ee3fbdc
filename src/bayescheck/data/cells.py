"""Pointing at rows and cells in a message."""

from collections.abc import Iterable

import pandas as pd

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
