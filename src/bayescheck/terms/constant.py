"""Scalars that enter the likelihood as they are: a family's parameter, and a level of η."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from bayescheck.core.arrays import Array, Json
from bayescheck.core.family import FamilyParameter
from bayescheck.core.priors import Parameter, as_prior, make_prior, require_support
from bayescheck.errors import InputError
from bayescheck.terms.base import COEFFICIENTS, FAMILY, Scales, Term
from bayescheck.terms.setting import Setting


@dataclass(frozen=True, eq=False)
class Constant(Term):
    """A parameter of the family that has no formula. It is a vector if it has several scalars."""

    parameters: tuple[Parameter, ...]
    start: Any
    """Where searches start."""
    name: ClassVar[str] = "constant"
    has_weights: ClassVar[bool] = False
    scalar_rank: ClassVar[int] = FAMILY

    @classmethod
    def settle(cls, own: FamilyParameter, setting: Setting) -> "Constant":
        name, is_noise = own.name, own.name == setting.response.family.noise
        is_scale = is_noise or own.is_scale
        prior, squared = setting.stated.first(name), is_scale and setting.stated.first(f"{name}^2")
        if prior and squared:
            raise InputError(f"State a prior for {name} or for {name}^2, not for both.")
        prior = (
            prior
            or squared
            or (as_prior(own.prior) if own.prior else make_prior("Exponential", 1 / setting.spread))
        )
        if prior.is_flat and not is_scale:
            raise InputError(
                f"A flat prior on {name} makes the posterior improper, since the likelihood "
                f"levels off as {name} grows. Use a proper prior, or leave the default."
            )
        if not (own.prior and prior == as_prior(own.prior)):
            require_support(f"{name}^2" if squared else name, prior, *own.support)
        names = [f"{name}[{label}]" for label in own.labels] or [name]
        parameters = tuple(Parameter(each, prior, bool(squared)) for each in names)
        return cls(parameters, (setting.unit or 1.0) if is_noise else own.guess)

    @property
    def stack(self) -> str:
        return self.parameters[0].name.partition("[")[0]

    @property
    def is_vector(self) -> bool:
        return self.stack != self.parameters[0].name

    @property
    def stacks(self) -> Mapping[str, tuple[Parameter, ...]]:
        return {self.stack: self.parameters}

    @cached_property
    def arrays(self) -> dict[str, Array]:
        return {}

    def guess(self, parameter: Parameter) -> float:
        return self.start

    def key_of(self, parameter: Parameter) -> str:
        return self.stack if self.is_vector else parameter.stated_name

    @property
    def log_normaliser(self) -> float:
        """What its scalars' joint prior has beyond the product of their own."""
        return 0.0

    def arrange(self, scales: Scales) -> None:
        """Turn independent draws of its scalars into draws of their joint prior, in place."""

    def value(self, scales: Scales, data: Mapping[str, Any] | None = None) -> Any:
        """As the family takes it. Draws gain an axis for the rows."""
        values = scales[self.stack]
        values = values[:, None] if values.ndim == 2 else values
        return values if self.is_vector else values[..., 0]

    def state(self) -> Json:
        parameters = [parameter.to_json() for parameter in self.parameters]
        return {"kind": self.name, "parameters": parameters, "start": self.start}

    @classmethod
    def restore(cls, state: Json, *_: object) -> "Constant":
        return cls(tuple(map(Parameter.from_json, state["parameters"])), state["start"])


@dataclass(frozen=True, eq=False)
class Level(Constant):
    """An intercept that is searched for and integrated over as a scale is, under any prior."""

    unit: float
    name: ClassVar[str] = "level"
    scalar_rank: ClassVar[int] = COEFFICIENTS
    compresses: ClassVar[bool] = False

    def shift(self, scales: Scales) -> Any:
        return self.value(scales)

    def step(self, parameter: Parameter, value: float) -> float:
        return self.unit if parameter.prior.support == (-float("inf"), float("inf")) else 1.0

    def state(self) -> Json:
        return super().state() | {"unit": self.unit}

    @classmethod
    def restore(cls, state: Json, *_: object) -> "Level":
        return cls(Constant.restore(state).parameters, state["start"], state["unit"])
