"""Reading a model from a TOML file."""

import os
import tomllib
from pathlib import Path

from bayescheck.builders import model_from
from bayescheck.core.model import Model
from bayescheck.errors import InputError
from bayescheck.workflow.choosing import check_settings

LARGEST_MODEL_FILE = 1_000_000


def read_model(path: str | os.PathLike[str]) -> Model:
    """The model that a file declares. Its `data` is taken as relative to the file."""
    file = Path(path)
    try:
        if file.stat().st_size > LARGEST_MODEL_FILE:
            raise InputError(f"It is over {LARGEST_MODEL_FILE:,} bytes. Is it the table instead?")
        declaration = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        if isinstance(declaration.get("data"), str):
            declaration["data"] = file.parent / declaration["data"]
        model = model_from(declaration)
        check_settings(model)
    except OSError as error:
        raise InputError(f"Cannot read the model file {file}: {error.strerror}.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"The model file {file} is not valid TOML in UTF-8: {error}.") from None
    except InputError as error:
        raise InputError(f"In {file}: {error}") from None
    return model
