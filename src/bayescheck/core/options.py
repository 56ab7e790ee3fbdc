"""The base of models and methods: immutable values whose keywords are checked on entry."""

from textwrap import shorten
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from bayescheck.errors import InputError, unknown


class Options(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        arbitrary_types_allowed=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    def __init__(self, **keywords: Any) -> None:
        try:
            super().__init__(**keywords)
        except ValidationError as invalid:
            raise _explain(type(self), invalid) from None

    def stated(self) -> dict[str, Any]:
        """The keywords that differ from their defaults."""
        return {
            key: getattr(self, key)
            for key, field in type(self).model_fields.items()
            if getattr(self, key) != field.get_default(call_default_factory=True)
        }

    def __repr__(self) -> str:
        fields = type(self).model_fields
        required_first = sorted(
            self.stated().items(), key=lambda item: not fields[item[0]].is_required()
        )
        keywords = ", ".join(f"{key}={value!r}" for key, value in required_first)
        return f"{type(self).__name__}({keywords})"

    __str__ = __repr__

    def __hash__(self) -> int:
        return hash((type(self), frozenset(self.stated())))


def _explain(options: type[Options], invalid: ValidationError) -> InputError:
    # A misspelt key also leaves the right one missing, and the misspelling is the cause.
    error = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
    key = str(error["loc"][0]) if error["loc"] else ""
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        return cause
    if error["type"] == "extra_forbidden":
        return unknown(f"{options.__name__} key", key, options.model_fields)
    if error["type"] == "missing":
        return InputError(f"{options.__name__} needs {key!r}.")
    problem = error["msg"].removeprefix("Input ")
    given = shorten(repr(error["input"]), 60, placeholder=" ...")
    return InputError(f"{options.__name__}'s {key} {problem}, but is {given}.")
