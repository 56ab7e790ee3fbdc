"""CSV and its relatives. Arrow splits the cells, which all stay text."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bayescheck.clock import check_time
from bayescheck.data import encoding as encodings
from bayescheck.data.cells import holds, name_rows
from bayescheck.data.layout import (
    HEAD_ROWS,
    NO_SEPARATOR,
    Rows,
    find_separator,
    has_values,
    header_row,
    usual_width,
)
from bayescheck.data.sources import LARGE_CELLS, Source, from_arrow, reading
from bayescheck.data.totals import WORDS, ends_of, refuse_totals
from bayescheck.errors import InputError

BYTES_PER_CELL = 10

_SPARE_SPACES = re.compile(r'("[^"\n]*")|^ +| +(?=[ \r\n]|\Z)', re.M)
_LINE_END = re.compile(r"\r\n?|\n")


class TextSource(Source):
    path: Path

    def __init__(self, path: Path, encoding: str | None, otherwise: str | None) -> None:
        self.path, self.encoding = path, encoding
        self._encoding = encoding or "UTF-8"
        with self._reading():
            self._encoding = encoding or encodings.detect(path, otherwise)
            with self._open() as file:
                lines = list(islice(file, HEAD_ROWS))
            if "\0" in "".join(lines[:1]):
                raise encodings.not_text(path)
            lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
            self._separator = find_separator(lines)
            squeezed = [_squeeze(line) for line in lines] if self._separator == " " else lines
            self._is_aligned = squeezed != lines
            reader = csv.reader(squeezed, delimiter=self._separator, skipinitialspace=True)
            ends, rows = [], []
            for row in reader:
                ends.append(reader.line_num)
                rows.append(row[1:] if self._separator == " " and row[:1] == ["#"] else row)
        top = header_row(rows)
        if top == len(rows):
            raise InputError(f"{path} is empty.")
        header, body = rows[top], rows[top + 1 :]
        if not body and len(lines) < HEAD_ROWS:
            raise InputError(f"{path} has column names but no rows.")
        self._header_lines = ends[top]
        self._spaced_quotes = any(f'{self._separator} "' in line for line in lines)
        self._has_values = any(map(has_values, body))
        # With commas, an unquoted cell too many is more likely a decimal comma than a row's name.
        may_name_rows = self._separator != "," or '"' in "".join(lines[ends[top] :][:1])[:1]
        super().__init__(_full_header(header, body, may_name_rows))
        self.separator = self._separator.replace(NO_SEPARATOR, "")
        self.notes = encodings.notes_on(self._encoding, stated=bool(encoding))
        self.is_large = path.stat().st_size > LARGE_CELLS * BYTES_PER_CELL

    def _open(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(pa.input_stream(self.path), self._encoding, newline="")

    def _reading(self) -> AbstractContextManager[None]:
        form = f"a table in the encoding {self._encoding}"
        return reading(self.path, form, csv.Error, UnicodeError, pa.ArrowException)

    @cached_property
    def _outline(self) -> tuple[int, bytes]:
        """The number of lines below the header, and the bytes at both ends of the file."""
        breaks, first, last = 0, b"", deque([b""], maxlen=2)
        with self._reading():
            for block in encodings.blocks(self.path):
                breaks += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
                if first:
                    last.append(block)
                first = first or block
        ends = first + b"".join(last)
        # Blank lines at the end are no rows, and the last line need not end in a break.
        return breaks + 1 - ends[len(ends.rstrip()) :].count(b"\n") - self._header_lines, ends

    def refuse_totals(self) -> None:
        text = self._outline[1].decode(self._encoding, "ignore")
        body = _LINE_END.split(text, self._header_lines)[-1]
        if not pc.match_substring_regex(body, rf"(?i)(?:^|\PL|sub)(?:{WORDS})(?:\PL|$)").as_py():
            return
        lines = [line for line in io.StringIO(body, newline=None) if line.strip()]
        for end in ends_of(len(lines)):
            # The last lines may start inside a quoted cell, and so fail to split.
            with suppress(csv.Error):
                split = csv.reader(lines[end], delimiter=self._separator, skipinitialspace=True)
                rows = pd.DataFrame(dict(enumerate(zip_longest(*split))), dtype="str")
                rows.index += self._outline[0] - len(rows) if end.start else 0
                refuse_totals(rows)

    def _pieces(self, places: list[int], rows: int | None) -> Iterator[pd.DataFrame]:
        count = 0
        for piece in self._read(places, rows):
            count += len(piece)
            yield piece
        if self.row_count is None:
            # The lines that are left over are blank, or else lie inside cells.
            if count != self._outline[0]:
                self._refuse_swallowed_rows()
            self.row_count = count

    def _read(self, places: list[int], rows: int | None) -> Iterator[pd.DataFrame]:
        held: list[pa.RecordBatch] = []
        waiting = 0
        for batch in self._batches(places):
            held.append(batch)
            waiting += len(batch)
            while rows and waiting > rows:
                table = pa.Table.from_batches(held)
                yield self._frame(table.slice(0, rows))
                held, waiting = table.slice(rows).to_batches(), waiting - rows
        if waiting:
            yield self._frame(pa.Table.from_batches(held))

    def _frame(self, table: pa.Table) -> pd.DataFrame:
        frame = from_arrow(table)
        # Arrow keeps the quotation marks of a cell that starts with a space.
        if self._spaced_quotes:
            return frame.apply(lambda cells: cells.str.replace(r'^ +"(.*)" *$', r"\1", regex=True))
        return frame

    def _refuse_swallowed_rows(self) -> None:
        start, width = 0, len(self._header)
        for batch in self._batches(self._everywhere):
            for place, cells in enumerate(batch.columns):
                if not holds(cells, "\r\n"):
                    continue
                broken = pc.and_(
                    pc.match_substring_regex(cells, r"[\r\n]\s*\S|^[\r\n]"),
                    pc.greater_equal(pc.count_substring(cells, self._separator), width - 1),
                )
                for row in pc.indices_nonzero(broken).to_pylist():
                    if self._holds_rows([each[row].as_py() or "" for each in batch.columns], place):
                        raise InputError(
                            f'A quotation mark (") in {name_rows([start + row])} of {self.path} is '
                            "never closed on its line, and takes in the rows below: "
                            f'{cells[row].as_py()[:60]!r}. Remove it, or write the cell as """".'
                        )
            start += len(batch)

    def _holds_rows(self, row: list[str], place: int) -> bool:
        """Whether a cell's lines would be rows like any other, were its quotation marks text."""
        cells = [cell.replace(self._separator, "").replace("\n", "") for cell in row]
        text = self._separator.join([*cells[:place], f'"{row[place]}', *cells[place + 1 :]])
        lines = [line.split(self._separator) for line in _LINE_END.split(text) if line.strip()]
        is_ditto = row[place][0] in f"{self._separator}\r\n"
        alike = [
            len(line) == len(row)
            and (is_ditto or not self._has_values or has_values([c.strip('"') for c in line]))
            for line in lines
        ]
        return len(lines) > 1 and 2 * sum(alike) > len(lines)

    def _batches(self, places: list[int]) -> Iterator[pa.RecordBatch]:
        names, ragged = [f"{place}" for place in places], []

        def on_ragged(row: Any) -> str:
            is_blank = not row.text.strip(self._separator + " \t`\x1a")
            is_comment = row.text.startswith("# ") and row.actual_columns == 1
            if is_blank or is_comment:
                return "skip"
            ragged.append(row)
            return "error"

        with self._reading():
            source, encoding = self.path, self._encoding
            if self._is_aligned:
                with self._open() as file:
                    source, encoding = pa.BufferReader(_squeeze(file.read()).encode()), "utf-8"
            try:
                for batch in pyarrow.csv.open_csv(
                    source,
                    pyarrow.csv.ReadOptions(
                        column_names=[f"{place}" for place in self._everywhere],
                        skip_rows=self._header_lines,
                        encoding=encoding,
                        block_size=max(encodings.BLOCK_BYTES, 200 * len(self._header)),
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
                ):
                    check_time()
                    yield batch
            except pa.ArrowInvalid:
                if not ragged:
                    raise
                row = ragged[0]
                advice = f"A cell that contains {self._separator!r} needs quotation marks."
                if _LINE_END.search(row.text) or row.text.count('"') % 2:
                    advice = 'A quotation mark (") in it is never closed on its line.'
                raise InputError(
                    f"Line {row.number} of {self.path} has {row.actual_columns} cells where the "
                    f"header has {row.expected_columns}: {row.text[:80]!r}. Correct or delete "
                    f"it. {advice}"
                ) from None


def _squeeze(text: str) -> str:
    """Columns that were lined up with spaces, with one space between them."""
    return _SPARE_SPACES.sub(r"\1", text)


def _full_header(header: list[str], body: Rows, may_name_rows: bool) -> list[str]:
    """A name, blank if need be, for each cell of a row."""
    width = usual_width(body)[0]
    # Some programs end the header, or only the other rows, with one more separator.
    if width and not any(header[width:]) and not any(any(row[len(header) :]) for row in body):
        return [*header, *[""] * width][:width]
    # R's write.table starts each row with its name, and gives that column none.
    names = [row[0] for row in body if row]
    if may_name_rows and width == len(header) + 1 and len(set(names)) == len(names):
        return ["", *header]
    return list(header)
