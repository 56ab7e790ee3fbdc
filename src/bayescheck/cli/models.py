"""The model that a command's arguments name."""

import re
import runpy
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bayescheck.errors import InputError, unknown
from bayescheck.files import expanded

_PYTHON = re.compile(r"(?P<file>.+\.py)(?::(?P<name>\w+))?")


@dataclass(frozen=True)
class Named:
    model: Any
    """A declared model, or a PyMC model."""
    data: Path | None
    """The table to pass along with it."""
    stem: str
    inputs: tuple[Path | None, ...]
    """The files that it reads, which no output may replace."""


def name_model(
    argument: str | None,
    data: Path | None,
    formula: str | None,
    family: str | None,
    encoding: str | None,
) -> Named:
    """`--formula`, `--family` and `--encoding` take the place of the model's own."""
    import bayescheck as bc
    from bayescheck.core.model import Model

    given = {"formula": formula, "family": family, "encoding": encoding}
    changes: dict[str, Any] = {key: text for key, text in given.items() if text is not None}
    # A shell leaves the `~` in `--data=~/table.csv` as it is, and the user's function may too.
    data = None if data is None else expanded(data)
    if argument is None:
        if formula is None or data is None:
            raise InputError('Name a model file, or give both --formula "y ~ x" and --data FILE.')
        return Named(bc.Regression(**changes), data, data.stem, (data,))
    passed = data
    if python := _PYTHON.fullmatch(argument):
        file = expanded(python["file"])
        model, passed = _run_python(file, python["name"], data)
    else:
        file = Path(argument)
        model = bc.read_model(file)
    if not isinstance(model, Model):
        if changes:
            raise InputError(f"--{next(iter(changes))} is for a declared model, not a PyMC model.")
        return Named(model, passed, file.stem, (file, data))
    model = model.but(**changes) if changes else model
    return Named(model, data, file.stem, (file, data, model.data))


def _run_python(file: Path, name: str | None, data: Path | None) -> tuple[Any, Path | None]:
    """The model, and the table unless the function took it. No model file leads here."""
    import inspect

    if name is None:
        raise InputError(f"Name the function that returns the model, as in {file}:build.")
    if not file.is_file():
        raise InputError(f"There is no file {file}.")
    # As `python model.py` would, let it import the modules beside it.
    sys.path.insert(0, str(file.resolve().parent))
    try:
        namespace = runpy.run_path(str(file), run_name=file.stem)
        if name not in namespace:
            public = [key for key in namespace if not key.startswith("_")]
            raise unknown(f"name in {file}:", name, public)
        found = namespace[name]
        if not inspect.isroutine(found):
            return found, data
        if data is not None and inspect.signature(found).parameters:
            return found(data), None
        return found(), data
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(file)]
        where = f", line {frames[-1].lineno}" if frames else ""
        raise InputError(f"{file}{where}: {type(error).__name__}: {error}") from error
