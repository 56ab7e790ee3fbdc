"""CSV in which a user's text stays text when a spreadsheet opens it."""

import re
from collections.abc import Iterable
from typing import TextIO

import pandas as pd

_FORMULA = re.compile(r"\s*[-=+@]|[\t\r]")
_NUMBER = re.compile(r"[-+][0-9]+\.?[0-9]*(?:[eE][-+]?[0-9]+)?")


def write_csv(parts: Iterable[pd.DataFrame], file: TextIO) -> None:
    """Write consecutive parts of one table, without its index."""
    for place, part in enumerate(parts):
        safe = part.apply(
            lambda c: c if c.dtype.kind in "biufM" else c.astype(object).map(_as_text)
        )
        header = [_as_text(name) for name in part.columns] if place == 0 else False
        safe.to_csv(file, index=False, header=header, lineterminator="\n")


def _as_text(cell: object) -> object:
    """An apostrophe before anything that a spreadsheet would run as a formula."""
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
