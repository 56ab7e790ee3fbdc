"""Reading a model from a TOML file."""

import os
import re
import tomllib
from pathlib import Path

from bayescheck.builders import model_from
from bayescheck.core.arrays import Json
from bayescheck.core.model import Model
from bayescheck.errors import InputError
from bayescheck.workflow.choosing import check_settings

LARGEST_MODEL_FILE = 1_000_000


def read_model(path: str | os.PathLike[str]) -> Model:
    """The model that a file declares. Its `data` is taken as relative to the file."""
    file = Path(path).expanduser()
    try:
        with file.open("rb") as stream:
            content = stream.read(LARGEST_MODEL_FILE + 1)
        if len(content) > LARGEST_MODEL_FILE:
            raise InputError(f"It is over {LARGEST_MODEL_FILE:,} bytes. Is it the table instead?")
        declaration = _parse(content.decode("utf-8-sig"))
        if isinstance(declaration.get("data"), str):
            declaration["data"] = file.parent / Path(declaration["data"]).expanduser()
        model = model_from(declaration)
        check_settings(model)
    except OSError as error:
        raise InputError(f"Cannot read the model file {file}: {error.strerror}.") from None
    except (UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"The model file {file} is not valid TOML in UTF-8: {error}.") from None
    except InputError as error:
        raise InputError(f"In {file}: {error}") from None
    return model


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
