"""Finding how a table's cells are separated, and its header below any titles and comments."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from itertools import dropwhile
from statistics import multimode

import pandas as pd

from bayescheck.data.amounts import is_number
from bayescheck.data.dates import is_date
from bayescheck.data.labels import MISSING_VALUES, as_number

HEAD_ROWS = 500
SEPARATORS = "\t;,|"
# Splits nothing, for a table of one column.
NO_SEPARATOR = "\x1f"

type Rows = Sequence[Sequence[str]]

_DIGITS = re.compile(r"[-+$€£(]?[0-9][0-9.,:/ eE+-]*[%)]?")
_YEAR = re.compile("(?:19|20)[0-9]{2}")
_QUOTED_THEN_SPACE = re.compile(r'"[^"]*" +[^\s,;|]')


def is_remark(row: Sequence[str]) -> bool:
    """Whether a row above the header is blank, a comment, or Excel's note of the separator."""
    return not "".join(row).strip() or row[0].startswith(("# ", "##", "```", "sep="))


def has_values(row: Sequence[str]) -> bool:
    """Whether some cell is a number or a date. A year does not count, as it may name a column."""
    return any(_DIGITS.fullmatch(cell) and not _YEAR.fullmatch(cell) for cell in _cells(row))


def header_row(rows: Rows) -> int:
    """The place of the first row that is about as full as the table's body."""
    body = list(dropwhile(is_remark, rows))
    remarks = len(rows) - len(body)
    filled = [_filled(row) for row in body]
    usual = max(multimode(filter(None, filled)), default=1)
    if usual == 1 and not any(filled[1:2]) and any(filled[2:]) and _is_title(body):
        filled[0] = 0
    # A saved row index has no name, so the header may be one cell short.
    enough = usual if usual <= 2 else usual - 1
    top = remarks + next((place for place, count in enumerate(filled) if count >= enough), 0)
    if top == len(rows):
        return top
    row, above = rows[top], rows[top - 1] if top else ()
    # That row may be data. The header is then the row above, with a name for its second column
    # only, or written as a comment.
    is_commented = top == remarks and _filled(above) == len(row) and has_values(row)
    if any(above) and (is_commented or as_number(row[0].strip()) is not None):
        return top - 1
    # Or it may be a detail of the export, or name groups of columns, above a full row of names.
    full = remarks + next((place for place, count in enumerate(filled) if count >= usual), 0)
    is_names = not any(
        _DIGITS.fullmatch(c) or c.lower() in MISSING_VALUES for c in _cells(rows[full])
    )
    return full if is_names and any(map(has_values, rows[full + 1 : full + 2])) else top


def _cells(row: Sequence[str]) -> list[str]:
    return [cell for cell in map(str.strip, row) if cell]


def _filled(row: Sequence[str]) -> int:
    return len(_cells(row))


def _is_title(rows: Rows) -> bool:
    """Above a single column, a title is a phrase with a gap and then a name below it."""
    below = next("".join(row).strip() for row in rows[1:] if "".join(row).strip())
    return " " in "".join(rows[0]).strip() and as_number(below) is None


def usual_width(rows: Rows) -> tuple[int, int]:
    """The commonest number of cells in a row, and how many rows have it."""
    counts = Counter(len(row) for row in rows if row)
    return max(counts.items(), key=lambda item: item[::-1], default=(0, 0))


def find_separator(lines: list[str]) -> str:
    """The separator that gives the most rows one width.

    The sniffers of Python and DuckDB give up, or drop rows, over one comment or ragged line.
    """
    lines = [line for line in dropwhile(lambda line: is_remark([line]), lines) if line.strip()]
    # As R's write.table leaves it, where the cells may hold decimal commas.
    if lines[1:] and all(map(_QUOTED_THEN_SPACE.match, lines[1:4])):
        return " "
    agreeing = {}
    for separator in SEPARATORS:
        if any(separator in line for line in lines):
            width, count = usual_width(list(csv.reader(lines, delimiter=separator)))
            if width > 1 or (separator in lines[0] and 2 * count <= len(lines)):
                agreeing[separator] = count
    best = max(agreeing, key=agreeing.__getitem__, default=NO_SEPARATOR)
    if best != NO_SEPARATOR and (best != "," or "," in lines[0]):
        return best
    # One column of values may have commas or spaces in its cells.
    if _are_values(lines[1:3]):
        return NO_SEPARATOR
    return " " if _are_spaced(lines) else best


def _are_values(lines: list[str]) -> bool:
    cells = pd.Series(lines, dtype="str").str.strip()
    return bool((is_number(cells) | is_date(cells)).all())


def _are_spaced(lines: list[str]) -> bool:
    header, *body = csv.reader(map(str.strip, lines), delimiter=" ", skipinitialspace=True)
    width, count = usual_width(body)
    is_even = len(header) > 1 and width - len(header) in (0, 1) and 2 * count > len(body)
    return is_even and any(map(has_values, body))
