"""Opening a file by its ending. Each format's library loads only when it is needed."""

import glob
from pathlib import Path

from bayescheck.data.delimited import TextSource
from bayescheck.data.parquet import PARQUET, ParquetSource
from bayescheck.data.sources import Source, reading
from bayescheck.data.spreadsheets import SPREADSHEETS, open_spreadsheet
from bayescheck.data.statistical import STATISTICAL, open_statistical
from bayescheck.errors import InputError, listing

TABLE_ENDINGS = {".csv", ".tsv", ".gz", *PARQUET, *SPREADSHEETS, *STATISTICAL}


def open_file(path: Path, encoding: str | None, otherwise: str | None) -> Source:
    with reading(path, "a file"):
        is_folder = path.is_dir()
    if not path.exists():
        nearby = [p.name for p in sorted(path.parent.glob("*" + glob.escape(path.suffix)))]
        hint = f" That folder has {listing(nearby)}." if nearby and path.suffix else ""
        raise InputError(f"The data file {path} does not exist.{hint}")
    if not (is_folder or path.is_file()):
        raise InputError(f"{path} is a pipe or a device. Save the table to a file, and name that.")
    suffix = path.suffix.lower()
    if is_folder or suffix in PARQUET:
        return ParquetSource(path)
    if suffix in SPREADSHEETS:
        return open_spreadsheet(path)
    if suffix in STATISTICAL:
        return open_statistical(path, encoding)
    return TextSource(path, encoding, otherwise)
