"""Outcomes that are η plus noise."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from bayescheck.core.arrays import Array, Tensor
from bayescheck.core.family import IDENTITY, LOG, FamilyParameter
from bayescheck.core.predictive import Latent, average, varies
from bayescheck.core.priors import make_prior
from bayescheck.core.symbolic import log_normal_cdf
from bayescheck.errors import InputError
from bayescheck.families.compress import match_moments
from bayescheck.families.integration import from_both_sides
from bayescheck.families.numeric import COARSE, Bound, Continuous, Moments, mean_and_variance
from bayescheck.families.quantiles import point_ends

SIGMA = FamilyParameter("sigma", limit=1.0, power=2, is_scale=True)
ZERO = np.zeros(())


class LocationScale(Continuous):
    """y = η + sigma · z, where z may be skewed and may have parameters of its own.

    Its methods work on z, which also serves a scale of zero, as SciPy does not.
    """

    link = IDENTITY
    parameters: tuple[FamilyParameter, ...] = (SIGMA,)
    noise: str = "sigma"
    checks: tuple[str, ...] = ("pile_up", "skew", "changing_noise", "bend", "wrong_shape")

    def _standard(self, given: dict[str, Any]) -> dict[str, Any]:
        return given | {self.noise: 1.0}

    def check_keys(self, **keys: object) -> None:
        if self.noise not in self.parameter_names:
            raise InputError(
                f"The {self.name} family has no parameter {self.noise!r}. Name the scale of its "
                'noise in the class, with noise = "name".'
            )
        super().check_keys(**keys)

    def quantile(self, level: Any, eta: Array, **given: Any) -> Array:
        return eta + given[self.noise] * super().quantile(level, ZERO, **self._standard(given))

    def moments(self, eta: Array, **given: Any) -> tuple[Array, Array]:
        """Where the noise has no mean, its median stands in."""
        standard, scale = self._standard(given), given[self.noise]
        mean, variance = super().moments(ZERO, **standard)
        if not np.isfinite(mean).all():
            mean = np.where(np.isfinite(mean), mean, self.quantile(0.5, ZERO, **standard))
        return eta + scale * mean, scale**2 * variance

    def unit(self, eta: Array, **given: Any) -> Array | float:
        return given[self.noise]

    def information(self, eta: Array, **given: Any) -> Array:
        standard = super().information(ZERO, **self._standard(given))
        return standard / given[self.noise] ** 2

    def information_for(self, name: str, eta: Array, **given: Any) -> Array:
        return super().information_for(name, ZERO, **self._standard(given))

    def settled(self, y: Array, offsets: Array) -> tuple[FamilyParameter, ...]:
        if not (spread := self.spread(y, offsets)):
            return self.parameters
        prior = make_prior("Exponential", 1 / spread).text()
        return tuple(
            replace(own, prior=own.prior or prior, guess=spread) if own.name == self.noise else own
            for own in self.parameters
        )

    def linearised(self, y: Array, **from_table: Any) -> Array:
        return y

    def recessions(self, y: Array, **from_table: Any) -> None:
        return None

    def _require_support(self, outcome: pd.Series, name: str, **from_table: Any) -> None:
        """Any number is some η plus noise."""

    def _integrated(self, y: Array, latent: Latent) -> Array:
        return from_both_sides(self, y, latent)

    def _mixture_moments(self, latent: Latent) -> Moments:
        mean, epistemic = mean_and_variance(self.mean(latent.mean, **latent.given), latent.weights)
        if latent.variance is not None:
            epistemic = epistemic + average(latent.variance, latent.weights)
        noise = np.atleast_2d(self.moments(ZERO, **latent.given)[1])
        return mean, epistemic, average(noise, latent.weights)

    def _mean_ends(self, latent: Latent, ends: Array) -> Array:
        return latent_ends(replace(latent, mean=self.mean(latent.mean, **latent.given)), ends)

    def mass_and_density(self, y: Array, eta: Array, **given: Any) -> tuple[Array, Array]:
        scale = np.maximum(given[self.noise], 1e-300)
        mass, density = super().mass_and_density((y - eta) / scale, ZERO, **self._standard(given))
        return mass, density / scale


class _Bell(LocationScale):
    """Noise that is symmetric about zero and falls away smoothly."""

    def mean(self, eta: Array, **given: Any) -> Array:
        return eta

    def quantile(self, level: Any, eta: Array, **given: Any) -> Array:
        return eta if np.array_equal(level, 0.5) else super().quantile(level, eta, **given)

    def _blur(self, latent: Latent, aleatoric: Array) -> Array:
        # Heavy tails do little to blur.
        return average(np.atleast_2d(latent.given["sigma"]), latent.weights) ** 2

    def _fewer(self, latent: Latent, strata: int, were_points: bool) -> Latent:
        if strata == COARSE and were_points and (width := self._width(latent)) is not None:
            return match_moments(latent, width, self.parameters)
        return super()._fewer(latent, strata, were_points)


class Normal(_Bell):
    name = "normal"
    is_gaussian = log_concave = True
    other_links = (LOG,)
    checks = (*LocationScale.checks, "heavy_tails")
    wider = 'look for outliers, or use family = "student_t"'

    def pymc(self, eta: Tensor, sigma: Tensor) -> Tensor:
        import pymc as pm

        return pm.Normal.dist(mu=eta, sigma=sigma)

    def scipy(self, eta: Array, sigma: Array) -> Bound:
        return Bound(stats.norm, loc=eta, scale=sigma)

    def quantile(self, level: Any, eta: Array, sigma: Array) -> Array:
        return eta + sigma * special.ndtri(level)

    def score(self, y: Array, eta: Array, sigma: Array) -> Array:
        return (y - eta) / sigma**2

    def information(self, eta: Array, sigma: Array) -> Array:
        return sigma**-2.0

    def score_for(self, name: str, y: Array, eta: Array, sigma: Array) -> Array:
        return np.square((y - eta) / sigma) - 1

    def information_for(self, name: str, eta: Array, sigma: Array) -> Array:
        return np.array(2.0)

    def log_tail(self, xp: Any, y: Tensor, eta: Tensor, above: bool, sigma: Tensor) -> Tensor:
        return log_normal_cdf((eta - y if above else y - eta) / sigma, xp)

    @np.errstate(all="ignore")
    def log_likelihoods(self, y: Array, latent: Latent) -> Array:
        return self.log_density(y, latent.mean, **_as_noise(latent).given)

    def outcome_ends(self, latent: Latent, ends: Array, blurred: Array) -> Array:
        return super().outcome_ends(_as_noise(latent), ends, blurred, latent.variance is None)

    def mass_and_density(self, y: Array, eta: Array, sigma: Array) -> tuple[Array, Array]:
        sigma = np.maximum(sigma, 1e-300)
        z = (y - eta) / sigma
        return special.ndtr(z), np.exp(-(z**2) / 2) / (np.sqrt(2 * np.pi) * sigma)


class Laplace(_Bell):
    name = "laplace"
    absolute_loss = log_concave = True
    has_tails = False

    def pymc(self, eta: Tensor, sigma: Tensor) -> Tensor:
        import pymc as pm

        return pm.Laplace.dist(mu=eta, b=sigma)

    def scipy(self, eta: Array, sigma: Array) -> Bound:
        return Bound(stats.laplace, loc=eta, scale=sigma)

    def log_density(self, y: Array, eta: Array, sigma: Array) -> Array:
        return -np.abs(y - eta) / sigma - np.log(2 * sigma)

    def score(self, y: Array, eta: Array, sigma: Array) -> Array:
        return np.sign(y - eta) / sigma

    def information(self, eta: Array, sigma: Array) -> Array:
        return sigma**-2.0


class StudentT(_Bell):
    name = "student_t"
    other_links = (LOG,)
    # At or below 2, a new observation would have no sd.
    parameters = (
        SIGMA,
        FamilyParameter("nu", "TruncatedNormal(0, 20, lower=2.1)", guess=8.0, power=-1),
    )

    def pymc(self, eta: Tensor, sigma: Tensor, nu: Tensor) -> Tensor:
        import pymc as pm

        return pm.StudentT.dist(nu=nu, mu=eta, sigma=sigma)

    def scipy(self, eta: Array, sigma: Array, nu: Array) -> Bound:
        return Bound(stats.t, df=nu, loc=eta, scale=sigma)

    def log_density(self, y: Array, eta: Array, sigma: Array, nu: Array) -> Array:
        width = sigma * np.sqrt(nu)
        height = -np.log(width) - special.betaln(0.5, nu / 2)
        return height - (nu + 1) / 2 * np.log1p(np.square((y - eta) / width))

    def score(self, y: Array, eta: Array, sigma: Array, nu: Array) -> Array:
        return (nu + 1) * (y - eta) / (nu * sigma**2 + (y - eta) ** 2)

    def information(self, eta: Array, sigma: Array, nu: Array) -> Array:
        return (nu + 1) / ((nu + 3) * sigma**2)

    def _width(self, latent: Latent) -> Array | None:
        # The first two terms of Student's 97.5% point. Only the order matters.
        width = latent.given["sigma"] * np.exp(1.2 / np.maximum(latent.given["nu"], 0.1))
        return width if varies(width) else None


def _as_noise(latent: Latent) -> Latent:
    """Point components, with the variance of each added to its normal noise."""
    if latent.variance is None:
        return latent
    sigma = np.sqrt(latent.variance.clip(0) + latent.given["sigma"] ** 2)
    return Latent(latent.mean, None, {"sigma": sigma}, latent.weights)


def latent_ends(latent: Latent, ends: Array) -> Array:
    """(2, n) quantiles of η."""
    if latent.variance is None:
        return point_ends(latent.mean, latent.weights, ends)
    blurred = 4 * latent.mean.var(axis=0) <= average(latent.variance, latent.weights)
    return Normal().outcome_ends(replace(latent, given={"sigma": ZERO}), ends, blurred)
