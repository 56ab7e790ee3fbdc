"""A Parquet file, or a folder of them as Spark, Dask and Arrow write one."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from bayescheck.clock import check_time
from bayescheck.data.sources import LARGE_CELLS, Source, from_arrow, reading
from bayescheck.errors import InputError, listing

PARQUET = {".parquet", ".parq", ".pq"}
ROW_INDEXES = ("__index_level_", "__null_dask_index__")
PLAIN = ("string", "large_string", "dictionary", "int", "uint", "float", "double")
NULL_KEY = "__HIVE_DEFAULT_PARTITION__"


class ParquetSource(Source):
    path: Path

    def __init__(self, path: Path) -> None:
        self.path, self.row_count = path, 0
        self._files = _files_in(path) if path.is_dir() else {path: {}}
        self._names: list[str] = []
        types: dict[str, set[pa.DataType]] = defaultdict(set)
        for part, keys in self._files.items():
            with _open(part) as file:
                stored = file.schema_arrow
                self.row_count += file.metadata.num_rows
            for column in stored:
                types[column.name].add(column.type)
            names = [name for name in stored.names if not name.startswith(ROW_INDEXES)]
            names += [key for key in keys if key not in names]
            self._names = self._names or names
            if differing := sorted(set(names) ^ set(self._names)):
                raise InputError(
                    f"{part} and {next(iter(self._files))} are not parts of one table: only one "
                    f"has {listing(differing)}. Name one file, or a folder of like files."
                )
        super().__init__(self._names)
        self._everywhere = [
            place
            for place, name in enumerate(self._names)
            if len(types[name]) < 2 and all(str(kind).startswith(PLAIN) for kind in types[name])
        ]
        self.is_large = self.row_count * len(self._names) > LARGE_CELLS

    def _pieces(self, places: list[int], rows: int | None) -> Iterator[pd.DataFrame]:
        tables = self._tables([self._names[place] for place in places], rows)
        if rows:
            yield from map(from_arrow, tables)
            return
        with reading(self.path, "one table", pa.ArrowException):
            yield from_arrow(pa.concat_tables(tables, promote_options="permissive"))

    def _tables(self, names: list[str], rows: int | None) -> Iterator[pa.Table]:
        for part, keys in self._files.items():
            with _open(part) as file:
                stored = set(file.schema_arrow.names)
                wanted = [name for name in dict.fromkeys(names) if name in stored]
                for batch in (
                    file.iter_batches(rows, columns=wanted) if rows else [file.read(wanted)]
                ):
                    check_time()
                    # By place, since two columns may have one name.
                    columns = [
                        batch.column(batch.schema.get_all_field_indices(name)[0])
                        if name in stored
                        else pa.repeat(pa.scalar(keys[name], pa.string()), batch.num_rows)
                        for name in names
                    ]
                    yield pa.table(columns, [f"{place}" for place in range(len(names))])


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile

    with (
        reading(path, "Parquet", pa.ArrowException),
        # Without a buffer, a whole row group is held at once, however large it is.
        ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file,
    ):
        yield file


def _files_in(folder: Path) -> dict[Path, dict[str, str | None]]:
    """Each file, with the values that folders such as `year=2024` give its rows."""
    if (folder / "_delta_log").exists():
        raise InputError(
            f"{folder} is a Delta table, whose files include deleted rows. Read it with a Delta "
            "library, and pass the frame."
        )
    files = {}
    with reading(folder, "a folder"):
        for path in sorted(folder.rglob("*"), key=_counting_order):
            parts = path.relative_to(folder).parts
            is_hidden = any(part.startswith((".", "_")) and "=" not in part for part in parts)
            if not is_hidden and path.is_file() and _is_parquet(path):
                pairs = (map(unquote, part.split("=", 1)) for part in parts[:-1] if "=" in part)
                files[path] = {key: None if text == NULL_KEY else text for key, text in pairs}
    if not files:
        raise InputError(f"{folder} is a folder with no Parquet files. Name a table's file in it.")
    return files


def _is_parquet(path: Path) -> bool:
    """Hive gives its files no ending."""
    with path.open("rb") as file:
        return path.suffix.lower() in PARQUET or file.read(4) == b"PAR1"


def _counting_order(path: Path) -> str:
    """So that part.2 comes before part.10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), str(path))
