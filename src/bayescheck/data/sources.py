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

from bayescheck.errors import InputError, unknown

LARGE_CELLS = 20_000_000
PARTITIONS_AT_ONCE = 64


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
    row_count: int | None = None
    # The decimal mark that the file as a whole is seen to use, if any.
    decimal: str | None = None

    def __init__(self, header: Iterable[object]) -> None:
        names = [tidy(str(name)) for name in header]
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
            if len(piece):
                yield _labelled(piece, columns, start)
                start += len(piece)
        if not start:
            raise InputError(f"{self.path or 'The table'} has column names but no rows.")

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
    return table.to_pandas(
        split_blocks=True, ignore_metadata=True, date_as_object=False, use_threads=False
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


class PolarsSource(Source):
    def __init__(self, frame: Any) -> None:
        self._frame = frame.lazy().collect()
        super().__init__(self._frame.columns)
        self.row_count = self._frame.height

    def _pieces(self, places: list[int], rows: int | None) -> Iterator[pd.DataFrame]:
        for piece in self._frame[:, places].iter_slices(rows or self.row_count or 1):
            yield from_arrow(piece.to_arrow())


class DaskSource(Source):
    is_large = True

    def __init__(self, frame: Any) -> None:
        super().__init__(frame.columns)
        self._frame = frame

    def _select(self, places: list[int]) -> Any:
        return self._frame[[self._frame.columns[place] for place in places]]

    def _pieces(self, places: list[int], rows: int | None) -> Iterator[pd.DataFrame]:
        selected = self._select(places)
        for part in [selected] if rows is None else selected.partitions:
            yield from _slices(part.compute(), rows)

    def map[T](
        self, work: Callable[[pd.DataFrame], T], columns: Sequence[str], rows: int
    ) -> Iterator[T]:
        import dask

        places = self._locate(columns)
        # Messages and the sample identify rows by position, which a partition does not know.
        lengths = self._select(places[:1]).map_partitions(len).compute().tolist()
        starts = accumulate(lengths, initial=0)
        tasks = [
            dask.delayed(_map_partition)(work, part, tuple(columns), start, rows)
            for part, start in zip(self._select(places).to_delayed(), starts, strict=False)
        ]
        for batch in batched(tasks, PARTITIONS_AT_ONCE):
            for results in dask.compute(*batch):
                yield from results


def _map_partition[T](
    work: Callable[[pd.DataFrame], T],
    part: pd.DataFrame,
    columns: Sequence[str],
    start: int,
    rows: int,
) -> list[T]:
    return [work(piece) for piece in _slices(_labelled(part, columns, start), rows)]
