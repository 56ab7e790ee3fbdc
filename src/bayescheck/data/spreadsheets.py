"""Excel and OpenDocument workbooks."""

from pathlib import Path
from typing import Any

import pandas as pd

from bayescheck.data.labels import spell
from bayescheck.data.layout import HEAD_ROWS, header_row
from bayescheck.data.sources import FrameSource, Source, reading
from bayescheck.errors import InputError

SPREADSHEETS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}


def open_spreadsheet(path: Path) -> Source:
    """The first visible sheet with several rows and columns, or else the first with anything."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    rows: list[list[Any]] = []
    with (
        reading(path, "a spreadsheet", CalamineError),
        CalamineWorkbook.from_path(path) as book,
    ):
        for about in book.sheets_metadata:
            if about.visible != SheetVisibleEnum.Visible:
                continue
            sheet = book.get_sheet_by_name(about.name, load_merged_cells=True)
            if sheet.height > 1 and sheet.width > 1:
                rows = _cells(sheet)
                break
            rows = rows or _cells(sheet)
    head = [["" if cell is None else spell(cell) for cell in row] for row in rows[:HEAD_ROWS]]
    top = header_row(head)
    if top == len(rows):
        raise InputError(f"{path} is empty.")
    frame = pd.DataFrame(rows[top + 1 :], columns=head[top], dtype=object)
    return FrameSource(frame.infer_objects(), path)


def _cells(sheet: Any) -> list[list[Any]]:
    """A failed formula is its code, such as #REF!. A merged cell counts for each of its rows."""
    from python_calamine import MergedCellsNotSupported

    rows = sheet.to_python(preserve_errors=True, empty_as_none=True)
    rows = [[getattr(cell, "value", cell) for cell in row] for row in rows]
    try:
        merged = sheet.merged_cell_ranges if rows else []
    except MergedCellsNotSupported:
        return rows
    for (first, column), (last, _) in merged:
        top, left = sheet.start
        if 0 <= first - top < len(rows) and 0 <= column - left < sheet.width:
            for row in rows[first - top + 1 : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    return rows
