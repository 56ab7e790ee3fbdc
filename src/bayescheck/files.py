"""Writing a file: only over one of its own kind, and whole or not at all."""

import csv
import mmap
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import BinaryIO

from bayescheck.errors import InputError

HOW_TO_FORCE = "Give another name, or replace it with --force (force=True in Python)."
FIGURE_CREATOR = "Drawn by bayescheck"
LONGEST_HEADER = 2**20

# A header with a column more than these, such as the outcome of a suggested experiment, belongs
# to a table that the user has worked on. Its names are joined by tabs.
_INPUT = r"[^\t]*\t"
_CHANCE = r"p\[[^\t]*\]"
_CONTRAST = r"(difference|ratio|lift|odds_ratio|slope)(_lower|_upper)?"
_RESULT_HEADERS = (
    rf"({_INPUT})?mean\tsd\tsd_epistemic\tsd_aleatoric\tlower\tupper\tmean_lower\tmean_upper"
    rf"(\t{_CHANCE})*",
    rf"({_INPUT})?{_CHANCE}(\t{_CHANCE})+",
    rf"({_INPUT})+mean(\tlower\tupper)?(\t{_CONTRAST})+(\tp_beats_baseline\tp_best\texpected_loss)?",
    rf"({_INPUT})+mean_lower\tmean_upper\texpected_improvement",
)


@dataclass(frozen=True)
class FileKind:
    name: str
    recognises: Callable[[BinaryIO], bool]


def _is_saved_fit(file: BinaryIO) -> bool:
    import h5py

    with h5py.File(file) as content:
        return "bayescheck_format" in content.attrs


def _is_result_table(file: BinaryIO) -> bool:
    lines = file.read(LONGEST_HEADER).decode("utf-8-sig", "replace").splitlines()
    header = "\t".join(next(csv.reader(lines), ()))
    return any(re.fullmatch(pattern, header) for pattern in _RESULT_HEADERS)


def _is_own_figure(file: BinaryIO) -> bool:
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(FIGURE_CREATOR.encode()) >= 0


SAVED_FIT = FileKind("a saved fit", _is_saved_fit)
RESULT_TABLE = FileKind("a table of results as bayescheck writes it", _is_result_table)
FIGURE = FileKind("a figure that bayescheck drew", _is_own_figure)


def expanded(path: str | os.PathLike[str]) -> Path:
    """With `~` as the home folder. A name such as `~draft.csv` stays, where pathlib would raise."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def resolved(path: str | os.PathLike[str]) -> Path:
    """The file that a path leads to, past `~` and every link."""
    return Path(os.path.realpath(expanded(path)))


def destination(path: str | os.PathLike[str], kind: FileKind, *, force: bool = False) -> Path:
    """Where to write `path`, unless that is impossible or would lose a file of another kind."""
    target = resolved(path)
    with _refusing(path):
        if os.path.lexists(target) and not target.is_file():
            raise InputError(f"{path} is not a file. Give the name of a file to write.")
        # An empty file, such as mktemp makes, has nothing to lose.
        if not force and target.exists() and target.stat().st_size:
            if not os.access(target, os.W_OK):
                raise InputError(f"{path} is read-only. {HOW_TO_FORCE}")
            if not _is_of_kind(target, kind):
                raise InputError(
                    f"{path} exists and is not {kind.name}, so it is not overwritten. "
                    + HOW_TO_FORCE
                )
    require_writable_folder(target.parent, path)
    return target


def require_writable_folder(folder: Path, shown: object) -> None:
    """The folder can be written in, or made. This leaves nothing behind."""
    with _refusing(shown):
        nearest = next(place for place in (folder, *folder.parents) if place.exists())
        TemporaryFile(dir=nearest).close()


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A scratch folder inside `folder`, from which a finished file can be renamed into place."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".writing-", dir=folder) as scratch:
            yield Path(scratch)
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror or error}.") from error


@contextmanager
def replacing(target: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of a `destination` if the block finishes."""
    target = resolved(target)
    with staging(target.parent) as scratch:
        yield (written := scratch / target.name)
        inherit_access(target, written)
        written.replace(target)


def inherit_access(earlier: Path, new: Path) -> None:
    """Whoever could not read the earlier file must not be able to read its replacement."""
    if not earlier.exists():
        return
    status = earlier.stat()
    # Only root may give a file away, and some file systems have no owners or modes.
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)) if os.name == "posix" else ():
        with suppress(OSError):
            os.chown(new, owner, group)
    with suppress(OSError):
        shutil.copymode(earlier, new)


def _is_of_kind(path: Path, kind: FileKind) -> bool:
    try:
        with path.open("rb") as file:
            return kind.recognises(file)
    except (OSError, ValueError, RuntimeError, csv.Error):
        return False


@contextmanager
def _refusing(path: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Give another name.") from error
