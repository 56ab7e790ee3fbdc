"""A declared model, and the target that it becomes once it meets a table."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from bayescheck.core.arrays import Json
from bayescheck.core.capabilities import (
    KnownPriors,
    Refitting,
    Simulating,
    Simulation,
    with_outcomes,
)
from bayescheck.core.options import Options
from bayescheck.core.priors import Prior, as_prior
from bayescheck.core.target import Target
from bayescheck.data import Source, Table, TableLike, TableOptions, open_table
from bayescheck.data.encoding import known_encoding
from bayescheck.errors import InputError

if TYPE_CHECKING:
    import pymc as pm


class Model(Options, ABC):
    """A declaration. Its keywords are the keys of a model file."""

    kind: ClassVar[str]
    """What a model file writes after `model =`."""

    data: Path | None = None
    priors: dict[str, Prior] = Field(default_factory=dict)
    categories: tuple[str, ...] = ()
    baseline: dict[str, str] = Field(default_factory=dict)
    missing: tuple[str, ...] = ()
    encoding: str | None = None
    settings: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Options by the name of their method. `nuts={"draws": 2000}` lands here."""

    @abstractmethod
    def bind(self, data: TableLike | None = None) -> "DeclaredTarget":
        """Read the table, and settle the default priors and the formula's transforms."""

    @abstractmethod
    def restore(self, state: Json, table: Table) -> "DeclaredTarget":
        """The target whose `state()` and table these were. Nothing is settled anew."""

    @property
    def has_own_code(self) -> bool:
        """Whether it holds a class or a function of the user's, which no file can."""
        return not type(self).__module__.startswith("bayescheck.")

    def to_pymc(self, data: TableLike | None = None) -> "pm.Model":
        """The plain PyMC model."""
        return self.bind(data).to_pymc()

    def declaration(self) -> Json:
        """Plain data from which an equal model is made, less the table's path."""
        plain = {key: _plain(value) for key, value in self.stated().items() if key != "data"}
        return {"model": self.kind} | plain

    def but(self, **changes: Any) -> Self:
        """A copy with some keywords changed."""
        return type(self)(**(self.stated() | changes))

    def source(self, data: TableLike | None) -> Source:
        if data is None and self.data is None:
            raise InputError("The model needs a table. Pass one, or name a file with `data`.")
        return open_table(self.data if data is None else data, self.encoding)

    def table_options(self, *categorical: str) -> TableOptions:
        categories = tuple(dict.fromkeys((*self.categories, *categorical)))
        return TableOptions(categories, self.baseline, self.missing)

    @model_validator(mode="before")
    @classmethod
    def _gather_settings(cls, keywords: dict[str, Any]) -> dict[str, Any]:
        # Models do not know the methods, so those names are checked when a method is chosen.
        settings = {
            key: value
            for key, value in keywords.items()
            if isinstance(value, dict) and not get_close_matches(key, cls.model_fields, cutoff=0.75)
        }
        rest = {key: value for key, value in keywords.items() if key not in settings}
        return rest | {"settings": rest.get("settings", {}) | settings} if settings else rest

    @field_validator("data", mode="before")
    @classmethod
    def _require_a_path(cls, stated: object) -> object:
        if stated is not None and not isinstance(stated, str | PathLike):
            raise InputError(
                "A model's `data` names a file. Pass a table to fit or compare instead."
            )
        return stated

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str | None) -> str | None:
        return name and known_encoding(name)

    @field_validator("priors", mode="before")
    @classmethod
    def _read_priors(cls, stated: object) -> object:
        if not isinstance(stated, Mapping):
            return stated
        priors = {}
        for key, prior in stated.items():
            try:
                priors[key] = as_prior(prior)
            except InputError as error:
                raise InputError(f"In the prior for {key}: {error}") from None
        return priors

    @field_validator("categories", "missing", mode="before")
    @classmethod
    def _read_labels(cls, stated: object) -> object:
        listed = [stated] if isinstance(stated, str | int | float) else stated
        return tuple(map(as_label, listed)) if isinstance(listed, list | tuple) else listed

    @field_validator("baseline", mode="before")
    @classmethod
    def _read_baselines(cls, stated: object) -> object:
        if not isinstance(stated, Mapping):
            return stated
        return {column: as_label(level) for column, level in stated.items()}


def as_label(value: object) -> str:
    """The label meant by a number or a boolean that was typed without quotes."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _plain(value: object) -> object:
    if isinstance(value, Prior):
        return value.text()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    is_plain = value is None or isinstance(value, str | int | float | list)
    return value if is_plain else getattr(value, "__name__", type(value).__name__)


class Declared(Target):
    """A target made from a declaration and a table, and so one that can be saved whole."""

    model: Model
    table: Table

    @abstractmethod
    def state(self) -> Json:
        """Everything that `bind` settled, as plain data for `Model.restore`."""


class DeclaredTarget(Declared, Refitting, KnownPriors, Simulating):
    """The capabilities that a declared model usually has. Other code asks for one of them."""

    def simulate(self, rng: np.random.Generator) -> Simulation:
        return with_outcomes(self, self.prior_draws(1, rng), rng)
