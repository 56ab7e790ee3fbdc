"""Writing a file so that a failure or Ctrl-C leaves the earlier one whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from bayescheck.errors import InputError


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
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` only if the block finishes."""
    destination = Path(path).expanduser()
    if destination.is_dir():
        raise InputError(f"{destination} is a folder. Give the name of a file to write.")
    with staging(destination.parent) as scratch:
        yield scratch / destination.name
        (scratch / destination.name).replace(destination)
