"""Reading a model from a TOML file."""

import os
import re
import tomllib
from pathlib import Path

from bayescheck.core.arrays import Json
from bayescheck.core.model import Model
from bayescheck.data.readers import TABLE_ENDINGS
from bayescheck.errors import InputError
from bayescheck.methods import METHODS
from bayescheck.models import model_from
from bayescheck.workflow.choosing import check_settings

LARGEST_MODEL_FILE = 1_000_000
RUN_OPTIONS = ("method", "methods", "seed", "level", "time_limit")


def read_model(path: str | os.PathLike[str]) -> Model:
    """The model that a file declares. Its `data` is taken as relative to the file."""
    file = Path(path).expanduser()
    _refuse_other_things(file)
    try:
        with file.open("rb") as stream:
            content = stream.read(LARGEST_MODEL_FILE + 1)
        if len(content) > LARGEST_MODEL_FILE:
            raise InputError(f"It is over {LARGEST_MODEL_FILE:,} bytes. Is it the table instead?")
        declaration = _parse(content.decode("utf-8-sig"))
        if isinstance(declaration.get("data"), str):
            declaration["data"] = file.parent / Path(declaration["data"]).expanduser()
        _refuse_misplaced_keys(declaration)
        model = model_from(declaration)
        check_settings(model)
    except OSError as error:
        raise InputError(f"Cannot read the model file {file}: {error.strerror}.") from None
    except (UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"The model file {file} is not valid TOML in UTF-8: {error}.") from None
    except InputError as error:
        raise InputError(f"In {file}: {error}") from None
    return model


def _refuse_other_things(file: Path) -> None:
    suffix = file.suffix.lower()
    if suffix in TABLE_ENDINGS:
        raise InputError(f"{file} is a table, not a model file. Give it as data: --data {file}.")
    if suffix == ".nc":
        raise InputError(f"{file} is a saved fit, not a model file. Use predict or bc.load on it.")
    if suffix != ".toml" and "~" in file.name and not os.path.lexists(file):
        raise InputError(
            f"{str(file)!r} is a formula, not a model file. Put it in bc.Regression(...), or "
            "after --formula."
        )


def _refuse_misplaced_keys(declaration: Json) -> None:
    for key in declaration:
        if key in RUN_OPTIONS:
            option = key.replace("_", "-")
            raise InputError(f"{key!r} belongs to a run, not to the model. Give it as --{option}.")
        if owners := [f"[{name}]" for name, kind in METHODS.items() if key in kind.model_fields]:
            raise InputError(f"{key!r} is a method's option. Put it under {' or '.join(owners)}.")


def _parse(text: str) -> Json:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # Quoting the line shows what an editor hides, such as a no-break space.
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().split("\n")[-1]
        raise InputError(
            f"The line {line[:120]!r} is not valid TOML: {error}. Text, and a key such as "
            '"coef[x]", goes in straight quotes, and a path takes forward slashes.'
        ) from None
