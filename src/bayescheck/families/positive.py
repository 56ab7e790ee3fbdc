"""Outcomes above zero, such as costs and times. η is on the log scale, so they have no unit."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special, stats

from bayescheck.core.arrays import Array, Tensor
from bayescheck.core.family import IDENTITY, LOG, FamilyParameter, NormalForm
from bayescheck.core.predictive import Latent
from bayescheck.core.symbolic import TINY, log_gamma, log_rest
from bayescheck.families.location import SIGMA, Normal, latent_ends
from bayescheck.families.numeric import Bound, Continuous, Written

SHAPE = FamilyParameter("shape", "LogNormal(0, 1.5)")
NORMAL = Normal()


class Positive(Written, Continuous):
    link = LOG
    log_concave = True

    def instead(self, value: float) -> str:
        if value == 0:
            return 'For zeros among positive values, use "hurdle_gamma" or "hurdle_lognormal".'
        return 'For values of either sign, use "normal" or "student_t".'

    def linearised(self, y: Array) -> Array:
        return np.log(y)

    def recessions(self, y: Array) -> None:
        return None

    def centres(self, y: Array, offsets: Array, classes: tuple[str, ...]) -> Array:
        return special.logsumexp(np.log(y) - offsets, b=1 / len(y), keepdims=True)

    def sample(self, eta: Array, rng: np.random.Generator, **given: Any) -> Array:
        return np.maximum(super().sample(eta, rng, **given), TINY)

    def mean(self, eta: Array, **given: Any) -> Array:
        return self.moments(eta, **given)[0]


class Gamma(Positive):
    """η is the log of the mean μ, and the variance is μ² / shape."""

    name = "gamma"
    parameters = (SHAPE,)
    other_links = (IDENTITY,)

    def pymc(self, eta: Tensor, shape: Tensor) -> Tensor:
        import pymc as pm

        return pm.Gamma.dist(alpha=shape, beta=shape * pm.math.exp(-eta))

    def scipy(self, eta: Array, shape: Array) -> Bound:
        return Bound(stats.gamma, a=shape, scale=np.exp(eta) / shape)

    def written(self, xp: Any, y: Tensor, eta: Tensor, shape: Tensor) -> Tensor:
        ratio = xp.log(y) - eta
        height = shape * xp.log(shape) - log_gamma(shape, xp)
        return shape * (ratio - xp.exp(ratio)) + height - xp.log(y)

    def quantile(self, level: Any, eta: Array, shape: Array) -> Array:
        return np.exp(eta) * (special.gammaincinv(shape, level) / shape)

    def moments(self, eta: Array, shape: Array) -> tuple[Array, Array]:
        return np.exp(eta), np.exp(2 * eta) / shape

    def score(self, y: Array, eta: Array, shape: Array) -> Array:
        return shape * (y * np.exp(-eta) - 1)

    def information(self, eta: Array, shape: Array) -> Array:
        return shape * np.ones(np.shape(eta))

    def information_for(self, name: str, eta: Array, shape: Array) -> Array:
        return shape**2 * special.polygamma(1, shape) - shape

    def settled(self, y: Array, offsets: Array) -> tuple[FamilyParameter, ...]:
        # Thom's approximation to the likeliest shape.
        gap = self.centres(y, offsets, ())[0] - np.mean(np.log(y) - offsets)
        return (SHAPE.about((1 + np.sqrt(1 + 4 * gap / 3)) / (4 * gap) if gap > 1e-14 else 1.0),)


class Weibull(Positive):
    """η is the log of the scale, as in R's survreg: P(Y > y) = exp(−(y / scale)^shape)."""

    name = "weibull"
    parameters: tuple[FamilyParameter, ...] = (SHAPE,)
    is_lifetime = True

    def pymc(self, eta: Tensor, shape: Tensor = 1.0) -> Tensor:
        import pymc as pm

        return pm.Weibull.dist(alpha=shape, beta=pm.math.exp(eta))

    def scipy(self, eta: Array, shape: Any = 1.0) -> Bound:
        return Bound(stats.weibull_min, c=shape, scale=np.exp(eta))

    def written(self, xp: Any, y: Tensor, eta: Tensor, shape: Tensor = 1.0) -> Tensor:
        log_hazard = shape * (xp.log(y) - eta)
        return log_hazard - xp.exp(log_hazard) + xp.log(shape) - xp.log(y)

    def log_tail(self, xp: Any, y: Tensor, eta: Tensor, above: bool, shape: Any = 1.0) -> Tensor:
        log_survival = -xp.exp(shape * (xp.log(xp.maximum(y, TINY)) - eta))
        return log_survival if above else log_rest(log_survival, xp)

    def quantile(self, level: Any, eta: Array, shape: Any = 1.0) -> Array:
        with np.errstate(divide="ignore"):
            return np.exp(eta) * (-np.log1p(-np.asarray(level))) ** (1 / shape)

    def moments(self, eta: Array, shape: Any = 1.0) -> tuple[Array, Array]:
        first, second = (special.gammaln(1 + order / shape) for order in (1, 2))
        mean = np.exp(eta + first)
        return mean, mean**2 * np.expm1(second - 2 * first)

    def score(self, y: Array, eta: Array, shape: Any = 1.0) -> Array:
        return shape * np.expm1(shape * (np.log(y) - eta))

    def information(self, eta: Array, shape: Any = 1.0) -> Array:
        return shape**2 * np.ones(np.shape(eta))

    def curvature(self, y: Array, eta: Array, shape: Any = 1.0) -> Array:
        return shape**2 * np.exp(shape * (np.log(y) - eta))

    def information_for(self, name: str, eta: Array, shape: Array) -> Array:
        return np.array(np.pi**2 / 6 + (1 - np.euler_gamma) ** 2)

    def settled(self, y: Array, offsets: Array) -> tuple[FamilyParameter, ...]:
        spread = self.spread(y, offsets)
        return tuple(p.about(np.pi / 6**0.5 / spread if spread else 1.0) for p in self.parameters)

    def centres(self, y: Array, offsets: Array, classes: tuple[str, ...]) -> Array:
        shape = next((own.guess for own in self.settled(y, offsets)), 1.0)
        logs = shape * (np.log(y) - offsets)
        return special.logsumexp(logs, b=1 / len(y), keepdims=True) / shape


class Exponential(Weibull):
    """η is the log of the mean, and the hazard never changes."""

    name = "exponential"
    parameters = ()
    wider = 'use family = "weibull" or "gamma"'


class LogNormal(Positive):
    """log y is normal, with mean η and sd sigma. Its defaults are those of that normal model."""

    name = "lognormal"
    parameters = (SIGMA,)
    is_scaled = True

    def pymc(self, eta: Tensor, sigma: Tensor) -> Tensor:
        import pymc as pm

        return pm.LogNormal.dist(mu=eta, sigma=sigma)

    def scipy(self, eta: Array, sigma: Array) -> Bound:
        return Bound(stats.lognorm, s=sigma, scale=np.exp(eta))

    def written(self, xp: Any, y: Tensor, eta: Tensor, sigma: Tensor) -> Tensor:
        z = (xp.log(y) - eta) / sigma
        return -(z**2) / 2 - xp.log(sigma * np.sqrt(2 * np.pi)) - xp.log(y)

    def log_tail(self, xp: Any, y: Tensor, eta: Tensor, above: bool, sigma: Tensor) -> Tensor:
        return NORMAL.log_tail(xp, xp.log(xp.maximum(y, TINY)), eta, above, sigma)

    def quantile(self, level: Any, eta: Array, sigma: Array) -> Array:
        return np.exp(NORMAL.quantile(level, eta, sigma))

    def moments(self, eta: Array, sigma: Array) -> tuple[Array, Array]:
        mean = np.exp(eta + sigma**2 / 2)
        return mean, mean**2 * np.expm1(sigma**2)

    def unit(self, eta: Array, sigma: Array) -> Array:
        return sigma

    def score(self, y: Array, eta: Array, sigma: Array) -> Array:
        return NORMAL.score(np.log(y), eta, sigma)

    def information(self, eta: Array, sigma: Array) -> Array:
        return NORMAL.information(eta, sigma)

    def information_for(self, name: str, eta: Array, sigma: Array) -> Array:
        return NORMAL.information_for(name, eta, sigma)

    def centres(self, y: Array, offsets: Array, classes: tuple[str, ...]) -> Array:
        return np.mean(np.log(y) - offsets, keepdims=True)

    def settled(self, y: Array, offsets: Array) -> tuple[FamilyParameter, ...]:
        return NORMAL.settled(np.log(y), offsets)

    def as_normal(self, y: Array) -> NormalForm:
        return NormalForm(np.log(y), -np.log(y))

    def log_likelihoods(self, y: Array, latent: Latent) -> Array:
        return NORMAL.log_likelihoods(np.log(y), latent) - np.log(y)

    def outcome_ends(self, latent: Latent, ends: Array, blurred: Array) -> Array:
        return np.exp(NORMAL.outcome_ends(latent, ends, blurred))

    def _mean_ends(self, latent: Latent, ends: Array) -> Array:
        logs = latent.mean + latent.given["sigma"] ** 2 / 2
        return np.exp(latent_ends(replace(latent, mean=logs), ends))
