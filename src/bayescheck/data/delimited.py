"""CSV and its relatives. Arrow splits the cells, which all stay text."""

import codecs
import csv
import io
from collections import Counter
from collections.abc import Iterator
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from bayescheck.data.cells import decimal_mark, is_number
from bayescheck.data.layout import HEAD_ROWS, header_row, is_remark, refuse_totals
from bayescheck.data.sources import LARGE_CELLS, Source, from_arrow, reading
from bayescheck.errors import InputError

SEPARATORS = "\t;,|"
# Splits nothing, for a table of one column.
NO_SEPARATOR = "\x1f"
# A short file fits several encodings, so the likeliest comes first.
ENCODINGS = ["utf_16", "cp1252", "cp1251", "cp932", "gb18030", "cp949"]
BLOCK_BYTES = 1 << 20
BYTES_PER_CELL = 10


class TextSource(Source):
    path: Path

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path = path
        with reading(path, "a table", csv.Error, UnicodeError):
            self._encoding = encoding or _encoding(path)
            with io.TextIOWrapper(pa.input_stream(path), self._encoding, newline="") as file:
                lines = list(islice(file, HEAD_ROWS))
            lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
            self._separator = _separator(lines)
            reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True)
            ends, rows = [], []
            for row in reader:
                ends.append(reader.line_num)
                rows.append(row)
        top = header_row(rows)
        if top == len(rows):
            raise InputError(f"{path} is empty.")
        header, body = rows[top], rows[top + 1 :]
        if not body and len(lines) < HEAD_ROWS:
            raise InputError(f"{path} has column names but no rows.")
        self._header_lines = ends[top]
        self._spaced_quotes = any(f'{self._separator} "' in line for line in lines)
        self._width = len(header)
        # Some programs end the header, or only the other rows, with one more separator.
        width = _usual_width(body)[0]
        if width and not any(header[width:]) and not any(any(r[len(header) :]) for r in body):
            self._width = width
        super().__init__(header)
        mark = decimal_mark(cell for row in body[:100] for cell in row)
        self.decimal = None if mark == self._separator else mark
        self.is_large = path.stat().st_size > LARGE_CELLS * BYTES_PER_CELL

    def _pieces(self, places: list[int], rows: int | None) -> Iterator[pd.DataFrame]:
        ends = [f"{place}" for place in (0, self._width - 1)]
        wanted = [f"{place}" for place in places]
        held: list[pa.RecordBatch] = []
        start = waiting = 0
        for batch in self._batches(list(dict.fromkeys([*wanted, *ends]))):
            held.append(batch)
            waiting += len(batch)
            while rows and waiting > rows:
                table = pa.Table.from_batches(held)
                yield self._frame(table.slice(0, rows).select(wanted))
                held, start, waiting = table.slice(rows).to_batches(), start + rows, waiting - rows
        if waiting:
            table = pa.Table.from_batches(held)
            if (table[ends[1]][-1].as_py() or "").endswith(("\n", "\r")):
                raise InputError(
                    f'A quotation mark (") in {self.path} is never closed, and takes in the rest '
                    f"of the file: {table[ends[1]][-1].as_py()[:60]!r}. Close or remove it."
                )
            first = table[ends[0]].to_pandas()
            refuse_totals(first.set_axis(first.index + start))
            yield self._frame(table.select(wanted))

    def _frame(self, table: pa.Table) -> pd.DataFrame:
        frame = from_arrow(table)
        # Arrow keeps the quotation marks of a cell that starts with a space.
        if self._spaced_quotes:
            return frame.apply(lambda cells: cells.str.replace(r'^ +"(.*)" *$', r"\1", regex=True))
        return frame

    def _batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        ragged = []

        def on_ragged(row: Any) -> str:
            if not row.text.strip(self._separator + " \t`\x1a"):
                return "skip"
            ragged.append(row)
            return "error"

        with reading(self.path, "a table", pa.ArrowException):
            try:
                yield from pyarrow.csv.open_csv(
                    self.path,
                    pyarrow.csv.ReadOptions(
                        column_names=[f"{place}" for place in range(self._width)],
                        skip_rows=self._header_lines,
                        encoding=self._encoding,
                        block_size=max(BLOCK_BYTES, 200 * self._width),
                        use_threads=False,
                    ),
                    pyarrow.csv.ParseOptions(
                        delimiter=self._separator,
                        newlines_in_values=True,
                        invalid_row_handler=on_ragged,
                    ),
                    pyarrow.csv.ConvertOptions(
                        include_columns=names,
                        column_types=dict.fromkeys(names, pa.large_string()),
                        null_values=[""],
                        strings_can_be_null=True,
                    ),
                )
            except pa.ArrowInvalid:
                if not ragged:
                    raise
                row = ragged[0]
                raise InputError(
                    f"Line {row.number} of {self.path} has {row.actual_columns} cells where the "
                    f"header has {row.expected_columns}: {row.text[:80]!r}. Correct or delete "
                    f"it. A cell that contains {self._separator!r} needs quotation marks."
                ) from None


def _encoding(path: Path) -> str:
    """Valid UTF-8 is never put to the detector, which takes "€,µg,°C" for Japanese."""
    try:
        with pa.input_stream(path) as file:
            for _ in codecs.iterdecode(iter(lambda: file.read(BLOCK_BYTES), b""), "utf-8"):
                pass
    except UnicodeDecodeError as error:
        from charset_normalizer import from_bytes

        fitting = {match.encoding for match in from_bytes(error.object, cp_isolation=ENCODINGS)}
        if not fitting:
            raise InputError(
                f"{path} is not text in a known encoding. Save it as CSV in UTF-8, or name it "
                "with the ending of its format, such as .xlsx or .parquet."
            ) from None
        return min(fitting, key=ENCODINGS.index)
    return "utf8"


def _usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """The commonest number of cells in a row, and how many rows have it."""
    counts = Counter(len(row) for row in rows if row)
    return max(counts.items(), key=lambda item: item[::-1], default=(0, 0))


def _separator(lines: list[str]) -> str:
    """The separator that gives the most rows one width.

    The sniffers of Python and DuckDB give up, or drop rows, over one comment or ragged line.
    """
    lines = [line for line in dropwhile(lambda line: is_remark([line]), lines) if line.strip()]
    agreeing = {}
    for separator in SEPARATORS:
        if any(separator in line for line in lines):
            width, count = _usual_width(list(csv.reader(lines, delimiter=separator)))
            if width > 1 or (separator in lines[0] and 2 * count <= len(lines)):
                agreeing[separator] = count
    best = max(agreeing, key=agreeing.__getitem__, default=NO_SEPARATOR)
    # One column with decimal commas, rather than a title above two columns.
    is_decimal = best == "," and "," not in lines[0] and _are_numbers(lines[1:3])
    return NO_SEPARATOR if is_decimal else best


def _are_numbers(lines: list[str]) -> bool:
    return bool(is_number(pd.Series(lines, dtype="str").str.strip()).all())
