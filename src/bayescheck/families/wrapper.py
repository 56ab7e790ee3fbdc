"""Bases for a family that is made from another."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array, Tensor
from bayescheck.core.family import Family, FamilyParameter
from bayescheck.core.predictive import Latent
from bayescheck.families.integration import about_the_peak

INHERITED = (
    *("name", "link", "other_links", "parameters", "mean_link", "checks", "wider", "log_concave"),
    *("is_discrete", "is_chance", "is_scaled", "is_lifetime", "has_trials", "has_tails"),
)
# In the family's units of η.
DIFFERENCE = 1e-3


class Wrapper(Family):
    """It reads, names and scales its outcome as its `base` does, and has its own distribution."""

    keywords: ClassVar[tuple[str, ...]] = ()
    """Those that it takes beyond its base's."""

    def __init__(self, base: Family) -> None:
        self.base = base
        vars(self).update({name: getattr(base, name) for name in INHERITED})

    @property
    def parts(self) -> tuple[Family, ...]:
        return self, *self.base.parts

    def rest(self, given: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in given.items() if name not in self.keywords}

    def check_keys(self, **keys: Any) -> None:
        self.base.check_keys(**keys)

    def classes_of(self, outcome: pd.Series, name: str, success: str | None) -> tuple[str, ...]:
        return self.base.classes_of(outcome, name, success)

    def encode(
        self, outcome: pd.Series, name: str, classes: tuple[str, ...], **table: Any
    ) -> Array:
        return self.base.encode(outcome, name, classes, **self.rest(table))

    def notes(self, name: str, classes: tuple[str, ...]) -> tuple[str, ...]:
        return self.base.notes(name, classes)

    def facts(self, classes: tuple[str, ...]) -> dict[str, Any]:
        return self.base.facts(classes)

    def mean_label(self, name: str, classes: tuple[str, ...]) -> str:
        return self.base.mean_label(name, classes)

    def column_names(self, classes: tuple[str, ...]) -> list[str]:
        return self.base.column_names(classes)

    def centres(self, y: Array, offsets: Array, classes: tuple[str, ...], **table: Any) -> Array:
        return self.base.centres(y, offsets, classes, **self.rest(table))

    def spread(self, y: Array, offsets: Array, **table: Any) -> float:
        return self.base.spread(y, offsets, **self.rest(table))

    def settled(self, y: Array, offsets: Array, **table: Any) -> tuple[FamilyParameter, ...]:
        return self.base.settled(y, offsets, **self.rest(table))

    def linearised(self, y: Array, **table: Any) -> Array:
        return self.base.linearised(y, **self.rest(table))

    def recessions(self, y: Array, **table: Any) -> tuple[Array, Array] | None:
        return self.base.recessions(y, **self.rest(table))

    def base_measure(self, y: Array, **table: Any) -> Array:
        return self.base.base_measure(y, **self.rest(table))

    def allows(self, eta: Array) -> bool:
        return self.base.allows(eta)

    def simulable(self, eta: Array) -> Array:
        return self.base.simulable(eta)

    def is_mass(self, y: Array) -> Array:
        return self.base.is_mass(y)

    def unit(self, eta: Array, **given: Any) -> Array | float:
        return self.base.unit(eta, **self.rest(given))

    def information_for(self, name: str, eta: Array, **given: Any) -> Array:
        """The base's, which is near enough to steer a search."""
        return self.base.information_for(name, eta, **self.rest(given))

    def _integrated(self, y: Array, latent: Latent) -> Array:
        return about_the_peak(self, y, latent)

    def _fall(self, height: Any, eta: Array, given: dict[str, Any]) -> Array:
        """Minus the second derivative of a function of η."""
        step = DIFFERENCE * self.unit(eta, **given)
        return (2 * height(eta) - height(eta - step) - height(eta + step)) / step**2


class Restated(Wrapper):
    """Its base's distribution, at arguments that `inner` works out from its own."""

    def inner(self, xp: Any, eta: Tensor, given: dict[str, Any]) -> tuple[Tensor, dict[str, Any]]:
        return eta, self.rest(given)

    def _inner_latent(self, latent: Latent) -> Latent:
        mean, given = self.inner(np, latent.mean, dict(latent.given))
        return replace(latent, mean=mean, given=given)

    def _ask(self, method: str, *first: Any, eta: Array, given: dict[str, Any]) -> Any:
        eta, given = self.inner(np, eta, given)
        return getattr(self.base, method)(*first, eta, **given)

    def pymc(self, eta: Tensor, **given: Any) -> Tensor:
        import pytensor.tensor as pt

        eta, given = self.inner(pt, eta, given)
        return self.base.pymc(eta, **given)

    def log_terms(self, y: Tensor, eta: Tensor, **given: Any) -> Tensor:
        import pytensor.tensor as pt

        eta, given = self.inner(pt, eta, given)
        return self.base.log_terms(y, eta, **given)

    def log_tail(self, xp: Any, y: Tensor, eta: Tensor, above: bool, **given: Any) -> Tensor:
        eta, given = self.inner(xp, eta, given)
        return self.base.log_tail(xp, y, eta, above, **given)

    def tail_quantile(self, chance: Array, eta: Array, **given: Any) -> Array:
        return self._ask("tail_quantile", chance, eta=eta, given=given)

    def log_density(self, y: Array, eta: Array, **given: Any) -> Array:
        return self._ask("log_density", y, eta=eta, given=given)

    def cdf(self, y: Array, eta: Array, **given: Any) -> Array:
        return self._ask("cdf", y, eta=eta, given=given)

    def quantile(self, level: Any, eta: Array, **given: Any) -> Array:
        return self._ask("quantile", level, eta=eta, given=given)

    def moments(self, eta: Array, **given: Any) -> tuple[Array, Array]:
        return self._ask("moments", eta=eta, given=given)

    def mean(self, eta: Array, **given: Any) -> Array:
        return self._ask("mean", eta=eta, given=given)

    def unit(self, eta: Array, **given: Any) -> Array | float:
        return self._ask("unit", eta=eta, given=given)

    def score(self, y: Array, eta: Array, **given: Any) -> Array:
        return self._ask("score", y, eta=eta, given=given)

    def information(self, eta: Array, **given: Any) -> Array:
        return self._ask("information", eta=eta, given=given)

    def curvature(self, y: Array, eta: Array, **given: Any) -> Array:
        return self._ask("curvature", y, eta=eta, given=given)

    def information_for(self, name: str, eta: Array, **given: Any) -> Array:
        return self._ask("information_for", name, eta=eta, given=given)

    def sample(self, eta: Array, rng: np.random.Generator, **given: Any) -> Array:
        eta, given = self.inner(np, eta, given)
        return self.base.sample(eta, rng, **given)

    def columns(self, latent: Latent, ends: Array) -> Array:
        return self.base.columns(self._inner_latent(latent), ends)
