"""Opening a file by its ending. Parquet and spreadsheet libraries load only when needed."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from bayescheck.data.delimited import TextSource
from bayescheck.data.labels import spell
from bayescheck.data.layout import HEAD_ROWS, header_row, refuse_totals
from bayescheck.data.sources import LARGE_CELLS, FrameSource, Source, from_arrow, reading
from bayescheck.errors import InputError, listing

SPREADSHEETS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
PARQUET = {".parquet", ".pq"}


def open_file(path: Path, encoding: str | None) -> Source:
    with reading(path, "a file"):
        is_folder = path.is_dir()
    if is_folder:
        raise InputError(f"{path} is a folder. Name a CSV, TSV, Parquet or xlsx file in it.")
    if not path.exists():
        nearby = [p.name for p in sorted(path.parent.glob("*" + glob.escape(path.suffix)))]
        hint = f" That folder has {listing(nearby)}." if nearby and path.suffix else ""
        raise InputError(f"The data file {path} does not exist.{hint}")
    if not path.is_file():
        raise InputError(f"{path} is a pipe or a device. Save the table to a file, and name that.")
    suffix = path.suffix.lower()
    if suffix in PARQUET:
        return ParquetSource(path)
    if suffix in SPREADSHEETS:
        return _open_spreadsheet(path)
    return TextSource(path, encoding)


class ParquetSource(Source):
    path: Path

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open() as file:
            self._names = file.schema_arrow.names
            self.row_count = rows = file.metadata.num_rows
        super().__init__("" if name.startswith("__index_level_") else name for name in self._names)
        self.is_large = rows * len(self._names) > LARGE_CELLS

    @contextmanager
    def _open(self) -> Iterator[Any]:
        from pyarrow.parquet import ParquetFile

        with (
            reading(self.path, "Parquet", pa.ArrowException),
            # Without a buffer, a whole row group is held at once, however large it is.
            ParquetFile(self.path, pre_buffer=False, buffer_size=1 << 20) as file,
        ):
            yield file

    def _pieces(self, places: list[int], rows: int | None) -> Iterator[pd.DataFrame]:
        names = [self._names[place] for place in places]
        with self._open() as file:
            batches = file.iter_batches(rows, columns=names) if rows else [file.read(names)]
            for batch in batches:
                yield from_arrow(batch.select(names))


def _open_spreadsheet(path: Path) -> Source:
    """The first visible sheet with several rows and columns, or else the first with anything."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    rows: list[list[str]] = []
    with (
        reading(path, "a spreadsheet", CalamineError),
        CalamineWorkbook.from_path(path) as book,
    ):
        for about in book.sheets_metadata:
            if about.visible != SheetVisibleEnum.Visible:
                continue
            sheet = book.get_sheet_by_name(about.name, load_merged_cells=False)
            if sheet.height > 1 and sheet.width > 1:
                rows = _cells(sheet)
                break
            rows = rows or _cells(sheet)
    top = header_row(rows[:HEAD_ROWS])
    if top == len(rows):
        raise InputError(f"{path} is empty.")
    frame = pd.DataFrame(rows[top + 1 :], columns=rows[top], dtype="str")
    refuse_totals(frame.iloc[:, 0])
    return FrameSource(frame, path)


def _cells(sheet: Any) -> list[list[str]]:
    """Every cell as text, as in a CSV. A failed formula is its code, such as #DIV/0!."""
    rows = sheet.to_python(preserve_errors=True)
    return [
        [spell(c) if isinstance(c, float) else str(getattr(c, "value", c)) for c in row]
        for row in rows
    ]
