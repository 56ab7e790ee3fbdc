"""Telling a table from what people put around it: titles above, and totals below."""

from collections.abc import Sequence
from itertools import dropwhile
from statistics import multimode

import pandas as pd

from bayescheck.data.cells import name_rows
from bayescheck.data.labels import as_number
from bayescheck.errors import InputError

HEAD_ROWS = 500
_TOTAL = r"(?i)\s*(?:(?:grand )?totals?|sum):?\s*"


def is_remark(row: Sequence[str]) -> bool:
    """Whether a row above the header is blank, a comment, or Excel's note of the separator."""
    return not "".join(row).strip() or row[0].startswith(("# ", "##", "```", "sep="))


def header_row(rows: Sequence[Sequence[str]]) -> int:
    """The place of the first row that is about as full as the table's body."""
    body = list(dropwhile(is_remark, rows))
    remarks = len(rows) - len(body)
    filled = [sum(bool(cell.strip()) for cell in row) for row in body]
    usual = max(multimode(filter(None, filled)), default=1)
    if usual == 1 and not any(filled[1:2]) and any(filled[2:]) and _is_title(body):
        filled[0] = 0
    # A saved row index has no name, so the header may be one cell short.
    enough = usual if usual <= 2 else usual - 1
    top = remarks + next((place for place, count in enumerate(filled) if count >= enough), 0)
    # That row is data if it starts with a number. The header is then the row above, with
    # a name for its second column only, or written as a comment.
    if 0 < top < len(rows) and as_number(rows[top][0].strip()) is not None and any(rows[top - 1]):
        return top - 1
    return top


def _is_title(rows: Sequence[Sequence[str]]) -> bool:
    """Above a single column, a title is a phrase with a gap and then a name below it."""
    below = next("".join(row).strip() for row in rows[1:] if "".join(row).strip())
    return " " in "".join(rows[0]).strip() and as_number(below) is None


def refuse_totals(first_column: pd.Series) -> None:
    """A last row of totals would pass for one huge observation if its label went unread."""
    cells = first_column.dropna().astype("str")
    cells = cells[cells != ""]
    is_total = cells.tail(1).str.fullmatch(_TOTAL).any()
    if is_total and cells.str.fullmatch(_TOTAL).sum() == 1:
        raise InputError(
            f"The table ends with {cells.iloc[-1]!r} in {name_rows(cells.index[-1:])}, which "
            "looks like a row of totals. Delete that row, or rename it if it is an observation."
        )
