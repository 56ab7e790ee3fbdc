"""Tables that can be read a few columns and a few rows at a time, cells still untouched."""

import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, batched
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from bayescheck.clock import check_time
from bayescheck.data.totals import END_ROWS, ends_of, refuse_totals
from bayescheck.errors import InputError, unknown

LARGE_CELLS = 20_000_000
PARTITIONS_AT_ONCE = 64
# How much of a table is looked at in one go, when it takes the columns that no model reads.
LOOK_CELLS = 1_000_000

_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}


def tidy(text: str) -> str:
    """Text without outer spaces, and with one encoding of each accented letter."""
    return unicodedata.normalize("NFC", text.strip())


@contextmanager
def reading(path: Path, form: str, *errors: type[Exception]) -> Iterator[None]:
    """Turn a library's failure to read a file into a message that names the file."""
    expected: tuple[type[Exception], ...] = (OSError, *errors)
    try:
        yield
    except expected as error:
        raise InputError(f"Cannot read {path} as {form}: {str(error)[:300]}") from error


class Source(ABC):
    """An open table. Columns with a blank name, such as a saved row index, are left out."""

    path: Path | None = None
    is_large = False
    # How many rows the table says it has. Any reading that finds another number is refused.
    row_count: int | None = None
    # Of a text file: what splits its cells, which is "" for one column, and its stated encoding.
    separator: str | None = None
    encoding: str | None = None
    notes: tuple[str, ...] = ()

    def __init__(self, header: Iterable[object]) -> None:
        self._header = names = [tidy(str(name)) for name in header]
        # The columns that are looked through for totals and conventions: any of text or numbers.
        self._everywhere = list(range(len(names)))
        self._look_rows = max(LOOK_CELLS // max(len(names), 1), 100)
        self._counts = Counter(names)
        self._places = {name: place for place, name in enumerate(names) if name}
        self.columns: tuple[str, ...] = tuple(self._places)
        if not self.columns:
            raise InputError("The table has no named columns. Give it a header row.")

    @abstractmethod
    def _pieces(self, places: list[int], rows: int | None) -> Iterator[pd.DataFrame]:
        """The columns at these places, at most `rows` rows at a time."""

    def require(self, columns: Iterable[str]) -> None:
        """Raise unless each name belongs to exactly one column."""
        for name in columns:
            if name not in self._places:
                raise unknown("column", name, self.columns)
            if self._counts[name] > 1:
                raise InputError(
                    f"The table has {self._counts[name]} columns named {name!r}. Rename one."
                )

    def chunks(self, columns: Sequence[str], rows: int | None = None) -> Iterator[pd.DataFrame]:
        """Raw cells, indexed by position in the table. Without `rows`, in one piece."""
        start = 0
        for piece in self._pieces(self._locate(columns), rows):
            check_time()
            if len(piece):
                yield _labelled(piece, columns, start)
                start += len(piece)
        self.account_for(start)
        if not start:
            raise InputError(f"{self.path or 'The table'} has column names but no rows.")

    def account_for(self, rows: int) -> None:
        if self.row_count not in (None, rows):
            raise InputError(
                f"{self.path or 'The table'} has {self.row_count:,} rows, but {rows:,} were read. "
                "If it changed while it was read, try again; if not, save it as one Parquet file."
            )

    def whole_rows(self) -> Iterator[pd.DataFrame]:
        """Raw cells of every column, named or not, a piece at a time."""
        start, names = 0, [self._header[place] for place in self._everywhere]
        for piece in self._pieces(self._everywhere, self._look_rows) if names else ():
            check_time()
            yield _labelled(piece, names, start)
            start += len(piece)

    def refuse_totals(self) -> None:
        """A large table in a program's own format has no rows that were added by hand."""
        if self._everywhere and self.row_count and self.row_count <= self._look_rows:
            [rows] = self._pieces(self._everywhere, None)
            FrameSource(rows).refuse_totals()

    def map[T](
        self, work: Callable[[pd.DataFrame], T], columns: Sequence[str], rows: int
    ) -> Iterator[T]:
        """`work` on each chunk, in order, wherever the chunks are kept."""
        return map(work, self.chunks(columns, rows))

    def _locate(self, columns: Sequence[str]) -> list[int]:
        self.require(columns)
        # A model with no inputs still needs the rows counted, which takes reading a column.
        return [self._places[name] for name in columns or self.columns[:1]]


def _labelled(piece: pd.DataFrame, columns: Sequence[str], start: int) -> pd.DataFrame:
    piece = piece.copy(deep=False) if columns else piece.iloc[:, :0]
    piece.columns = pd.Index(columns, dtype=object)
    piece.index = pd.RangeIndex(start, start + len(piece))
    return piece


def _slices(frame: pd.DataFrame, rows: int | None) -> Iterator[pd.DataFrame]:
    step = rows or len(frame) or 1
    return (frame.iloc[start : start + step] for start in range(0, len(frame), step))


def from_arrow(table: Any) -> pd.DataFrame:
    """An Arrow table or batch as a frame, without copying plain numbers."""
    # With a null among them, integers would become floats, and long identifiers would merge.
    has_gaps = any(cells.null_count and cells.type in _NULLABLE for cells in table.columns)
    return table.to_pandas(
        split_blocks=True,
        ignore_metadata=True,
        date_as_object=False,
        use_threads=False,
        types_mapper=_NULLABLE.get if has_gaps else None,
    )


class FrameSource(Source):
    def __init__(self, frame: pd.DataFrame, path: Path | None = None) -> None:
        super().__init__(frame.columns.tolist())
        self._frame = frame
        self.path = path
        self.row_count = len(frame)

    def _pieces(self, places: list[int], rows: int | None) -> Iterator[pd.DataFrame]:
        for piece in _slices(self._frame, rows):
            yield piece.iloc[:, places]

    def refuse_totals(self) -> None:
        for end in ends_of(len(self._frame)):
            rows = self._frame.iloc[end]
            labels = rows.index
            rows = _labelled(rows, self._header, end.indices(len(self._frame))[0])
            if labels.dtype.kind == "O":
                rows.insert(0, "", labels.to_numpy(), allow_duplicates=True)
            refuse_totals(rows)


class PolarsSource(Source):
    def __init__(self, frame: Any) -> None:
        self._frame = frame.lazy().collect()
        super().__init__(self._frame.columns)
        self.row_count = self._frame.height
        # Arrow has no integers of 128 bits, and text keeps them exact.
        types = self._frame.schema
        self._frame = self._frame.cast(
            {name: str for name in types if "Int128" in str(types[name])}
        )
        self._everywhere = [
            place
            for place, kind in enumerate(self._frame.dtypes)
            if kind.is_numeric() or str(kind).startswith(("String", "Categorical", "Enum"))
        ]

    def _pieces(self, places: list[int], rows: int | None) -> Iterator[pd.DataFrame]:
        for piece in self._frame[:, places].iter_slices(rows or self.row_count or 1):
            yield from_arrow(piece.to_arrow())


class DaskSource(Source):
    is_large = True

    def __init__(self, frame: Any) -> None:
        super().__init__(frame.columns)
        self._frame = frame

    def _partitions(self, places: list[int]) -> list[Any]:
        import dask

        # Left to itself, Dask merges Parquet files by how many columns are read, so that two
        # readings of one frame have different partitions.
        with dask.config.set({"optimization.tune.active": False}):
            return self._frame[[self._frame.columns[place] for place in places]].to_delayed()

    def _compute(self, tasks: Iterable[Any]) -> Iterator[Any]:
        import dask

        for batch in batched(tasks, PARTITIONS_AT_ONCE):
            check_time()
            yield from dask.compute(*batch)

    def _lengths(self, places: list[int]) -> list[int]:
        """Of each partition, from a reading of one column."""
        import dask

        if self.row_count is None:
            self._counted = list(
                self._compute(map(dask.delayed(len), self._partitions(places[:1])))
            )
            self.row_count = sum(self._counted)
        return self._counted

    def _pieces(self, places: list[int], rows: int | None) -> Iterator[pd.DataFrame]:
        if not any(self._lengths(places)):
            return
        if rows is None:
            yield self._frame[[self._frame.columns[place] for place in places]].compute()
            return
        for part in self._partitions(places):
            yield from _slices(part.compute(), rows)

    def refuse_totals(self) -> None:
        """Only the end of the last partition, since more would take a pass over every column."""
        try:
            rows, count = self._frame.tail(END_ROWS), sum(self._lengths([0]))
        except ValueError:
            # Dask guessed a column's type wrongly, which matters only if the model reads it.
            return
        refuse_totals(_labelled(rows, self._header, count - len(rows)))

    def map[T](
        self, work: Callable[[pd.DataFrame], T], columns: Sequence[str], rows: int
    ) -> Iterator[T]:
        import dask

        places = self._locate(columns)
        # Messages and the sample identify rows by position, which a partition does not know.
        lengths, parts = self._lengths(places), self._partitions(places)
        if len(parts) != len(lengths):
            raise InputError("Dask divides this frame anew on each reading. Call persist() on it.")
        tasks = (
            dask.delayed(_map_partition)(work, part, tuple(columns), start, rows)
            for part, start in zip(parts, accumulate(lengths, initial=0), strict=False)
        )
        count = 0
        for length, results in self._compute(tasks):
            count += length
            yield from results
        self.account_for(count)


def _map_partition[T](
    work: Callable[[pd.DataFrame], T],
    part: pd.DataFrame,
    columns: Sequence[str],
    start: int,
    rows: int,
) -> tuple[int, list[T]]:
    return len(part), [work(piece) for piece in _slices(_labelled(part, columns, start), rows)]
