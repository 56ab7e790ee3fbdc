"""Extra zeros. Above zero the density is the base's times a factor c.

With p₀ the base's own chance of a zero, inflation has c = 1 − zero, and a hurdle has
c = (1 − zero) / (1 − p₀). All else follows from c.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array, Tensor
from bayescheck.core.family import LOGIT, Family, FamilyParameter
from bayescheck.core.predictive import Latent, average
from bayescheck.core.symbolic import TINY, log_rest
from bayescheck.data import name_rows
from bayescheck.errors import InputError
from bayescheck.families.numeric import Numeric
from bayescheck.families.quantiles import continuous_ends
from bayescheck.families.wrapper import Wrapper

ZERO = FamilyParameter("zero", "Beta(1, 1)", LOGIT, (0, 1), guess=0.3, limit=1e-6)
NOTHING = np.zeros(())


class ExtraZeros(Wrapper, Numeric):
    keywords = ("zero",)

    def __init__(self, base: Family, *, is_hurdle: bool) -> None:
        super().__init__(base)
        self.is_hurdle, self.parameters = is_hurdle, (*base.parameters, ZERO)
        self.name = f"{'hurdle' if is_hurdle else 'zero_inflated'}_{base.name}"
        self.log_concave = base.log_concave and not base.is_discrete
        self.has_tails, self.other_links = False, ()
        self.checks = tuple(name for name in base.checks if name not in ("pile_up", "excess_zeros"))
        self.wider = base.wider and base.wider.replace(
            '= "', f'= "{self.name.removesuffix(base.name)}'
        )

    def _logs(self, xp: Any, eta: Tensor, given: dict[str, Any]) -> tuple[Tensor, Tensor]:
        """The log chance of a zero, and log c."""
        zero, rest = given["zero"], self.rest(given)
        if not self.is_discrete:
            return xp.log(zero), xp.log1p(-zero)
        if xp is np:
            own = self.base.log_density(NOTHING, eta, **rest)
        else:
            own = self.base.log_terms(xp.constant(0.0, dtype="float64"), eta, **rest)
        if self.is_hurdle:
            return xp.log(zero), xp.log1p(-zero) - log_rest(xp.minimum(own, -TINY), xp)
        return xp.log(zero + (1 - zero) * xp.exp(own)), xp.log1p(-zero)

    def _mixed(self, xp: Any, density: Any, y: Tensor, eta: Tensor, given: Any) -> Tensor:
        at_zero, log_factor = self._logs(xp, eta, given)
        above = density(xp.where(y > 0, y, 1.0), eta, **self.rest(given))
        return xp.where(y > 0, log_factor + above, at_zero)

    def pymc(self, eta: Tensor, **given: Any) -> Tensor:
        import pymc as pm
        import pytensor.tensor as pt

        def named(values: Any) -> dict[str, Any]:
            return dict(zip(given, values, strict=True))

        def density(y: Tensor, eta: Tensor, **rest: Any) -> Tensor:
            return pm.logp(self.base.pymc(eta, **rest), y)

        def random(eta: Array, *values: Array, rng: Any, size: Any) -> Array:
            eta = np.broadcast_to(self.simulable(eta), np.shape(eta) if size is None else size)
            return self.sample(eta, rng, **named(values))

        return pm.CustomDist.dist(
            eta,
            *given.values(),
            logp=lambda y, eta, *values: self._mixed(pt, density, y, eta, named(values)),
            random=random,
            class_name=self.name,
            dtype="int64" if self.is_discrete else "float64",
        )

    def log_terms(self, y: Tensor, eta: Tensor, **given: Any) -> Tensor:
        import pytensor.tensor as pt

        return self._mixed(pt, self.base.log_terms, y, eta, given)

    def base_measure(self, y: Array) -> Array:
        return np.where(y > 0, self.base.base_measure(_above(y)), 0.0)

    @np.errstate(all="ignore")
    def log_density(self, y: Array, eta: Array, **given: Any) -> Array:
        return self._mixed(np, self.base.log_density, y, eta, given)

    def is_mass(self, y: Array) -> Array:
        return self.base.is_mass(y) | (y == 0)

    @np.errstate(all="ignore")
    def cdf(self, y: Array, eta: Array, **given: Any) -> Array:
        above = self.base.log_tail(np, y, eta, True, **self.rest(given))
        return np.where(y < 0, 0.0, -np.expm1(self._logs(np, eta, given)[1] + above))

    @np.errstate(all="ignore")
    def quantile(self, level: Any, eta: Array, **given: Any) -> Array:
        at_zero, log_factor = self._logs(np, eta, given)
        # SciPy finds a count from 1 − chance, which must not round to 1.
        chance = np.clip((1 - level) * np.exp(-log_factor), 1e-15 * (level < 1), 1)
        above = self.base.tail_quantile(chance, eta, **self.rest(given))
        return np.where(level > np.exp(at_zero), np.fmax(above, self.is_discrete), 0.0)

    @np.errstate(all="ignore")
    def moments(self, eta: Array, **given: Any) -> tuple[Array, Array]:
        factor = np.exp(self._logs(np, eta, given)[1])
        mean, variance = self.base.moments(eta, **self.rest(given))
        return factor * mean, (factor * (variance + (1 - factor) * mean**2)).clip(0)

    def sample(self, eta: Array, rng: np.random.Generator, **given: Any) -> Array:
        y = self.base.sample(eta, rng, **self.rest(given)).astype(float)
        if self.is_hurdle and (short := y == 0).any():
            own = {key: np.broadcast_to(at, y.shape)[short] for key, at in given.items()}
            y[short] = self.quantile(rng.uniform(size=short.sum()), eta[short], **own | {"zero": 0})
        return np.where(rng.uniform(size=y.shape) < given["zero"], 0.0, y)

    def _at_zero(self, eta: Array, given: dict[str, Any]) -> tuple[Any, Any, Any]:
        """The base's chance of a zero, its chance of more, and its score at zero."""
        if not self.is_discrete:
            return 0.0, 1.0, 0.0
        height = self.base.log_density(NOTHING, eta, **self.rest(given))
        score = self.base.score(NOTHING, eta, **self.rest(given))
        return np.exp(height), np.maximum(-np.expm1(height), TINY), score

    def score(self, y: Array, eta: Array, **given: Any) -> Array:
        (own, more, pull), zero = self._at_zero(eta, given), given["zero"]
        above = self.base.score(_above(y), eta, **self.rest(given))
        if self.is_hurdle:
            return np.where(y > 0, above + own * pull / more, 0.0)
        return np.where(y > 0, above, pull * (1 - zero) * own / (zero + (1 - zero) * own))

    def information(self, eta: Array, **given: Any) -> Array:
        (own, more, pull), zero = self._at_zero(eta, given), given["zero"]
        whole = self.base.information(eta, **self.rest(given))
        if self.is_hurdle:
            return (1 - zero) * np.maximum((whole - own * pull**2 / more) / more, TINY)
        return (1 - zero) * (whole - own * pull**2 * zero / (zero + (1 - zero) * own))

    def curvature(self, y: Array, eta: Array, **given: Any) -> Array:
        """Behind a hurdle, a zero says nothing of η."""
        whole = self.information(eta, **given)
        return whole * ((y > 0) + 1e-9) / (1 - given["zero"] + TINY) if self.is_hurdle else whole

    def information_for(self, name: str, eta: Array, **given: Any) -> Array:
        zero = given["zero"]
        if name != "zero":
            return (1 - zero) * super().information_for(name, eta, **given)
        own, more, _ = (0.0, 1.0, 0.0) if self.is_hurdle else self._at_zero(eta, given)
        return zero**2 * (1 - zero) * more / (zero + (1 - zero) * own + TINY)

    def encode(self, outcome: pd.Series, name: str, classes: tuple[str, ...]) -> Array:
        if not pd.api.types.is_float_dtype(outcome):
            return super().encode(outcome, name, classes)
        if len(below := outcome[outcome < 0]):
            raise InputError(
                f"{name!r} has {below.iloc[0]:g} in {name_rows(below.index[:1])}, which the "
                f'{self.name} family cannot give. For values of either sign, use "normal".'
            )
        super().encode(outcome[outcome > 0], name, classes)
        return outcome.to_numpy()

    def linearised(self, y: Array) -> Array:
        typical = np.median(y[y > 0]) if y.any() else 1.0
        return self.base.linearised(np.where(y > 0, y, typical))

    def centres(self, y: Array, offsets: Array, classes: tuple[str, ...]) -> Array:
        return self.base.centres(*_without_zeros(y, offsets), classes)

    def spread(self, y: Array, offsets: Array) -> float:
        return self.base.spread(*_without_zeros(y, offsets))

    def settled(self, y: Array, offsets: Array) -> tuple[FamilyParameter, ...]:
        share = (np.sum(y == 0) + 1) / (len(y) + 2) / (1 if self.is_hurdle else 2)
        return *self.base.settled(*_without_zeros(y, offsets)), replace(ZERO, guess=float(share))

    def recessions(self, y: Array) -> tuple[Array, Array]:
        return y > (self.is_hurdle and self.is_discrete), y > 0

    def _solve(self, latent: Latent, ends: Array) -> Array:
        if self.is_discrete:
            return super()._solve(replace(latent, mean=self.simulable(latent.mean)), ends)
        # The base's components, each weighed by its chance of being above zero.
        above = np.broadcast_to(1 - latent.given["zero"], latent.mean.shape)
        total = average(above, latent.weights)
        weights = above / total * (1 / len(above) if latent.weights is None else latent.weights)
        levels = 1 - (1 - ends[:, None]) / total
        positive = Latent(latent.mean, None, self.rest(dict(latent.given)), weights)
        return np.where(levels > 0, continuous_ends(self.base, positive, levels.clip(1e-9)), 0.0)


def _above(y: Array) -> Array:
    return np.where(y > 0, y, 1.0)


def _without_zeros(y: Array, offsets: Array) -> tuple[Array, Array]:
    return (y[y > 0], offsets[y > 0]) if y.any() else (_above(y), offsets)
