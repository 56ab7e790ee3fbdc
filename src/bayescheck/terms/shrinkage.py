"""What multiplies the widths of the coefficients' priors: the noise, a learned scale, or many."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import sqrt
from typing import Any, ClassVar

from bayescheck.core.arrays import Json
from bayescheck.core.priors import Parameter, Prior, make_prior, require_support
from bayescheck.errors import InputError
from bayescheck.terms.base import Scales
from bayescheck.terms.setting import Setting


@dataclass(frozen=True)
class Shrinkage:
    """The noise scale to a power. With the power 0, the priors are as they stand."""

    noise: str | None = None
    power: int = 0
    scalars: tuple[Parameter, ...] = ()
    is_learned: ClassVar[bool] = False
    is_local: ClassVar[bool] = False
    """Whether each weight has a scale of its own, and so is sampled non-centred."""

    def stretch(self, scales: Scales) -> Any:
        return scales["noise"] ** self.power

    def text(self, prior: Prior) -> str:
        return f"{str(prior)[:-1]} × {self.noise}{'^2' * (self.power == 2)})"

    @property
    def parents(self) -> tuple[str, ...]:
        return (self.noise,) if self.noise and self.power else ()

    def state(self) -> Json:
        scalars = [scalar.to_json() for scalar in self.scalars]
        return {
            "kind": type(self).__name__,
            "noise": self.noise,
            "power": self.power,
            "scalars": scalars,
        }

    @staticmethod
    def restore(state: Json) -> "Shrinkage":
        kinds: Mapping[str, type[Shrinkage]] = {
            k.__name__: k for k in (Shrinkage, Learned, Horseshoe)
        }
        scalars = tuple(map(Parameter.from_json, state["scalars"]))
        return kinds[state["kind"]](state["noise"], int(state["power"]), scalars)


class Learned(Shrinkage):
    is_learned = True

    def stretch(self, scales: Scales) -> Any:
        return scales["scale"] * scales["noise"] if self.power else scales["scale"]

    def text(self, prior: Prior) -> str:
        return f"{prior.name}(mu=0, {prior.row.width}=scale), per sd of each column"

    @property
    def parents(self) -> tuple[str, ...]:
        return ("scale",)


class Horseshoe(Learned):
    """Regularised: τλc / √(c² + τ²λ²), for scale τ, local scale λ and slab c.

    With the power 1, the scalar that is sampled is τ / σ, on which the default prior is stated.
    """

    is_local = True

    @classmethod
    def settle(cls, prior: Prior, setting: Setting) -> "Horseshoe":
        """τ is half-Cauchy with width (nonzero / zero coefficients) · σ / √rows.

        That is the choice of Piironen and Vehtari (2017), under which `nonzero` holds at any R².
        """
        (nonzero, slab, slab_nu), count = prior.values, len(setting.design.labels)
        share = nonzero if nonzero < 1 else nonzero / max(count, 1)
        if share >= 1:
            raise InputError(
                f"The horseshoe's nonzero is a share below 1, or a count below the {count} "
                f"coefficients, but is {nonzero:g}."
            )
        width, stated = (
            share / (1 - share) / sqrt(setting.table.rows.used),
            setting.stated.first("scale"),
        )
        is_relative = stated is None and setting.noise is not None
        scale = stated or make_prior(
            "HalfCauchy", width * (1 if is_relative else setting.row_noise)
        )
        slab_prior = make_prior(
            "InverseGamma", slab_nu / 2, slab_nu / 2 * (slab * setting.spread) ** 2
        )
        scalars = (
            Parameter("scale", require_support("scale", scale, 0)),
            Parameter("slab", slab_prior, squared=True),
        )
        return cls(setting.noise, int(is_relative), scalars)

    def stretch(self, scales: Scales) -> Any:
        return (
            (super().stretch(scales) * scales["local_scale"]) ** -2 + scales["slab"] ** -2
        ) ** -0.5

    def text(self, prior: Prior) -> str:
        return "regularised horseshoe(scale, slab), per sd of each column"

    @property
    def parents(self) -> tuple[str, ...]:
        return "scale", "slab", "local_scale"
