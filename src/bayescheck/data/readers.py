"""Delimited text, Parquet and spreadsheets. Each library is imported when a file needs it."""

import codecs
import glob
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import multimode
from typing import Any

import pandas as pd

from bayescheck.data.cells import decimal_mark
from bayescheck.data.sources import LARGE_CELLS, FrameSource, Source, from_arrow
from bayescheck.errors import InputError, listing

SPREADSHEETS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
PARQUET = {".parquet", ".pq"}
HEAD_ROWS = 200
BYTES_PER_CELL = 10


def open_file(path: Path) -> Source:
    if not path.is_file():
        nearby = [p.name for p in sorted(path.parent.glob("*" + glob.escape(path.suffix)))]
        hint = f" That folder has {listing(nearby)}." if nearby and path.suffix else ""
        problem = "is not a file" if path.exists() else "does not exist"
        raise InputError(f"The data file {path} {problem}.{hint}")
    suffix = path.suffix.lower()
    if suffix in PARQUET:
        return ParquetSource(path)
    if suffix in SPREADSHEETS:
        return _open_spreadsheet(path)
    return TextSource(path)


@contextmanager
def _reading(path: Path, form: str, *errors: type[Exception]) -> Iterator[None]:
    try:
        yield
    except (OSError, *errors) as error:
        # DuckDB follows the cause with a page of advice on its own options.
        cause = " ".join(str(error).split("Possible")[0].split())[:300]
        raise InputError(f"Cannot read {path} as {form}: {cause}") from error


def _header_row(rows: Sequence[Sequence[Any]]) -> int:
    """The first row about as full as the table's body. Rows above it are titles."""
    filled = [sum(cell is not None and bool(str(cell).strip()) for cell in row) for row in rows]
    usual = max(multimode(count for count in filled if count), default=1)
    # A saved row index has no name, so the header may be one cell short.
    enough = usual if usual <= 2 else usual - 1
    return next((place for place, count in enumerate(filled) if count >= enough), 0)


class ParquetSource(Source):
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open() as file:
            self._names = file.schema_arrow.names
            self.row_count = rows = file.metadata.num_rows
        super().__init__("" if name.startswith("__index_level_") else name for name in self._names)
        self.is_large = rows * len(self._names) > LARGE_CELLS

    @contextmanager
    def _open(self) -> Iterator[Any]:
        import pyarrow
        from pyarrow.parquet import ParquetFile

        assert self.path
        with (
            _reading(self.path, "Parquet", pyarrow.ArrowException),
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
    """The first sheet that holds a table."""
    from python_calamine import CalamineError, CalamineWorkbook

    with _reading(path, "a spreadsheet", CalamineError), CalamineWorkbook.from_path(path) as book:
        rows: list[list[Any]] = []
        for name in book.sheet_names:
            sheet = book.get_sheet_by_name(name)
            if sheet.height > 1 and sheet.width > 1:
                rows = sheet.to_python()
                break
            rows = rows or sheet.to_python()
    if not rows:
        raise InputError(f"{path} is empty.")
    top = _header_row(rows[:HEAD_ROWS])
    header = [f"{cell:g}" if isinstance(cell, float) else cell for cell in rows[top]]
    return FrameSource(pd.DataFrame(rows[top + 1 :], columns=header, dtype=object), path)


class TextSource(Source):
    """DuckDB finds the dialect and splits the cells, which all stay text."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with _reading(path, "text"):
            self._file = self._as_utf8(path)
        with self._query() as relation:
            head = relation.limit(HEAD_ROWS).fetchall()
        if not head:
            raise InputError(f"{path} is empty.")
        self._top = _header_row(head)
        super().__init__(cell or "" for cell in head[self._top])
        self.decimal = decimal_mark(cell for row in head[self._top + 1 :] for cell in row if cell)
        self.is_large = self._file.stat().st_size > LARGE_CELLS * BYTES_PER_CELL

    def _as_utf8(self, path: Path) -> Path:
        try:
            with path.open("rb") as file:
                for _ in codecs.iterdecode(iter(lambda: file.read(1 << 20), b""), "utf-8"):
                    pass
            return path
        except UnicodeDecodeError:
            from charset_normalizer import from_path

            text = from_path(path).best()
            if text is None:
                raise InputError(f"{path} is not text.") from None
            self._copy = tempfile.NamedTemporaryFile(suffix=".csv")
            self._copy.write(text.output())
            self._copy.flush()
            return Path(self._copy.name)

    @contextmanager
    def _query(self) -> Iterator[Any]:
        import duckdb

        assert self.path
        with _reading(self.path, "a table", duckdb.Error), duckdb.connect() as connection:
            yield connection.read_csv(
                glob.escape(str(self._file.resolve())), header=False, all_varchar=True
            )

    def _pieces(self, places: list[int], rows: int | None) -> Iterator[pd.DataFrame]:
        with self._query() as relation:
            chosen = relation.project(", ".join(f"#{place + 1}" for place in places))
            skip = self._top + 1
            for batch in chosen.to_arrow_reader(rows) if rows else [chosen.to_arrow_table()]:
                yield from_arrow(batch.slice(min(skip, len(batch))))
                skip = max(0, skip - len(batch))
