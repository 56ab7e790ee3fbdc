"""A family under another link, and one whose rows have known standard errors."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array, Tensor
from bayescheck.core.family import IDENTITY, LOG, Family, FamilyParameter, Link, NormalForm
from bayescheck.core.predictive import Latent
from bayescheck.errors import InputError
from bayescheck.families.compress import spread_out
from bayescheck.families.wrapper import Restated

# On the base's own scale, where the mean is as good as at the end of its range.
EDGE = 300.0
RESIDUAL_CHECKS = ("skew", "changing_noise", "heavy_tails")


class Linked(Restated):
    """Where the link gives a mean that the family cannot have, the density is zero.

    A prediction there is taken at the end of the mean's range.
    """

    def __init__(self, base: Family, link: Link) -> None:
        super().__init__(base)
        self.link, self.is_scaled = link, link == IDENTITY
        self.log_concave = base.log_concave and base.is_chance and link != LOG
        self.checks = tuple(name for name in base.checks if name not in RESIDUAL_CHECKS)

    @np.errstate(all="ignore")
    def inner(self, xp: Any, eta: Tensor, given: dict[str, Any]) -> tuple[Tensor, dict[str, Any]]:
        own = self.base.link.of(self.link, eta, xp)
        if xp is np and self.base.link != IDENTITY:
            own = np.clip(np.where(np.isnan(own), np.copysign(EDGE, eta), own), -EDGE, EDGE)
        return own, given

    @np.errstate(all="ignore")
    def _slope(self, eta: Array) -> Array:
        own = self.inner(np, eta, {})[0]
        return np.exp(self.link.log_slope(eta) - self.base.link.log_slope(own))

    @np.errstate(all="ignore")
    def log_density(self, y: Array, eta: Array, **given: Any) -> Array:
        impossible = np.isnan(self.base.link.of(self.link, eta))
        return np.where(impossible, -np.inf, super().log_density(y, eta, **given))

    def score(self, y: Array, eta: Array, **given: Any) -> Array:
        return super().score(y, eta, **given) * self._slope(eta)

    def information(self, eta: Array, **given: Any) -> Array:
        return super().information(eta, **given) * self._slope(eta) ** 2

    def curvature(self, y: Array, eta: Array, **given: Any) -> Array:
        return super().curvature(y, eta, **given) * self._slope(eta) ** 2

    def unit(self, eta: Array, **given: Any) -> Array | float:
        return np.abs(eta) / 4 if self.is_scaled else 1.0

    @np.errstate(all="ignore")
    def allows(self, eta: Array) -> bool:
        return not np.isnan(self.base.link.of(self.link, eta)).any()

    def simulable(self, eta: Array) -> Array:
        return eta if self.is_scaled else eta.clip(-EDGE, 30.0)

    def sample(self, eta: Array, rng: np.random.Generator, **given: Any) -> Array:
        return self.base.sample(self.base.simulable(self.inner(np, eta, {})[0]), rng, **given)

    def columns(self, latent: Latent, ends: Array) -> Array:
        return super().columns(spread_out(latent), ends)

    def encode(
        self, outcome: pd.Series, name: str, classes: tuple[str, ...], **table: Any
    ) -> Array:
        y = super().encode(outcome, name, classes, **table)
        if self.base.link == IDENTITY and not y.mean() > 0:
            raise InputError(
                f"Under the {self.link.name} link the mean is positive, but {name!r} averages "
                f"{y.mean():g}. Leave out `link`."
            )
        return y

    @np.errstate(all="ignore")
    def _outer(self, own: Array) -> Array:
        eta = self.link.forward(self.base.link.inverse(own))
        return np.where(np.isfinite(eta), eta, eta[np.isfinite(eta)].min())

    def linearised(self, y: Array, **table: Any) -> Array:
        return self._outer(super().linearised(y, **table))

    def centres(self, y: Array, offsets: Array, classes: tuple[str, ...], **table: Any) -> Array:
        return self._outer(super().centres(y, 0 * offsets, classes, **table)) - offsets.mean()

    def spread(self, y: Array, offsets: Array, **table: Any) -> float:
        return float(np.std(self.linearised(y, **table) - offsets)) if self.is_scaled else 1.0

    def settled(self, y: Array, offsets: Array, **table: Any) -> tuple[FamilyParameter, ...]:
        return super().settled(y, 0 * offsets, **table)


class KnownErrors(Restated):
    """Each row's noise is √(se² + sigma²), where sigma is 0 unless it has a prior or a formula.

    A new row with no `se` has none, so its prediction is of the true value.
    """

    keywords = ("se",)

    def __init__(self, base: Family) -> None:
        super().__init__(base)
        self.scale = str(base.noise)
        self.checks = tuple(name for name in base.checks if name != "changing_noise")
        self.wider = f"give {self.scale} a prior, or add a group term with a level for each row"

    def inner(self, xp: Any, eta: Tensor, given: dict[str, Any]) -> tuple[Tensor, dict[str, Any]]:
        noise = xp.sqrt(given.get("se", 0.0) ** 2 + given[self.scale] ** 2)
        return eta, self.rest(given) | {self.scale: noise}

    def log_likelihoods(self, y: Array, latent: Latent) -> Array:
        return self.base.log_likelihoods(y, self._inner_latent(latent))

    def information_for(self, name: str, eta: Array, **given: Any) -> Array:
        share = given[self.scale] / self.inner(np, eta, given)[1][self.scale]
        return super().information_for(name, eta, **given) * share ** (4 * (name == self.scale))

    def spread(self, y: Array, offsets: Array, se: Array) -> float:
        """Estimates that happen to agree are still as uncertain as their errors say."""
        return max(super().spread(y, offsets), float(np.median(se)))

    def settled(self, y: Array, offsets: Array, se: Array) -> tuple[FamilyParameter, ...]:
        return tuple(
            replace(own, prior="0", guess=self.spread(y, offsets, se) / 2)
            if own.name == self.scale
            else own
            for own in super().settled(y, offsets)
        )

    def as_normal(self, y: Array, se: Array) -> NormalForm | None:
        return NormalForm(y, np.zeros(len(y)), se) if self.base.is_gaussian else None
