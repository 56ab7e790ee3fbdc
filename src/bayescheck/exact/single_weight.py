"""One weight's posterior: a normal likelihood times a flat, normal or Laplace prior."""

from dataclasses import dataclass
from functools import cached_property
from math import comb, log, pi, sqrt

import numpy as np
from scipy import special, stats

from bayescheck.core.arrays import Array

# Beyond these truncation points, in sds, the textbook moments and quantiles cancel.
FAR_FOR_MOMENTS, FAR_FOR_QUANTILES = 4.0, 1e3
FRACTION_TERMS = 200


@dataclass(frozen=True)
class NormalWeight:
    mode: float
    sd: float
    log_integral: float
    """log ∫ exp(-(w - estimate)² / 2 error²) p(w) dw."""

    @classmethod
    def of(cls, estimate: float, error: float, mean: float, precision: float) -> "NormalWeight":
        """A precision of zero is a flat prior."""
        shrunk = precision * error**2 / (1 + precision * error**2)
        integral = log(error * sqrt(2 * pi))
        if precision:
            integral += stats.norm.logpdf(estimate, mean, sqrt(error**2 + 1 / precision))
        sd = error / sqrt(1 + precision * error**2)
        return cls(estimate + shrunk * (mean - estimate), sd, integral)

    @property
    def cumulants(self) -> Array:
        return np.array([self.mode, self.sd**2, 0, 0])

    def cdf(self, points: Array) -> Array:
        return stats.norm.cdf(points, self.mode, self.sd)

    def density(self, points: Array) -> Array:
        return stats.norm.pdf(points, self.mode, self.sd)

    def quantile(self, probabilities: Array) -> Array:
        return self.mode + self.sd * special.ndtri(probabilities)


@dataclass(frozen=True)
class LaplaceWeight:
    """Two truncated normals that meet at the prior's centre.

    On each side, t = |w - centre| / error has density ∝ exp(-at - t²/2), where
    a = error / width ∓ (estimate - centre) / error. The side's mass is ∝ Mills's ratio at a.
    """

    estimate: float
    error: float
    centre: float
    width: float

    @cached_property
    def _cuts(self) -> Array:
        """a, below the centre and above it."""
        return self.error / self.width + np.array([1, -1]) * self._score

    @property
    def _score(self) -> float:
        return (self.estimate - self.centre) / self.error

    @cached_property
    def _shares(self) -> Array:
        return special.softmax(_log_mills(self._cuts))

    @property
    def log_integral(self) -> float:
        cut, pull = self._cuts.min(), self.error / self.width
        # For a < 0, a²/2 and the score's square are subtracted before either is formed.
        heavier = (
            special.log_ndtr(-cut) + log(2 * pi) / 2 + pull * (pull / 2 - abs(self._score))
            if cut < 0
            else _log_mills(cut) - self._score**2 / 2
        )
        return float(heavier - log(self._shares.max()) + log(pull / 2))

    @property
    def mode(self) -> float:
        return self.centre + self.error * float(np.sign(self._score)) * max(-self._cuts.min(), 0)

    @cached_property
    def cumulants(self) -> Array:
        """The first four."""
        origins, raw = map(np.array, zip(*map(_side_moments, self._cuts), strict=True))
        origins, raw = origins * [-1, 1], raw * np.power.outer([-1, 1], range(5))
        mean = self._shares @ (origins + raw[:, 1])
        second, third, fourth = (
            self._shares
            @ sum(comb(n, k) * raw[:, k] * (origins - mean) ** (n - k) for k in range(n + 1))
            for n in (2, 3, 4)
        )
        standard = np.array([mean, second, third, fourth - 3 * second**2])
        return standard * self.error ** np.arange(1, 5) + [self.centre, 0, 0, 0]

    def _side(self, points: Array) -> tuple[Array, Array, Array, Array]:
        """Whether each point is above the centre, its a and t, and the mass beyond it."""
        above = (np.asarray(points) > self.centre).astype(int)
        cut, t = self._cuts[above], np.abs(points - self.centre) / self.error
        near = special.log_ndtr(-cut - t) - special.log_ndtr(-cut)
        far = _log_mills(cut + t) - _log_mills(cut) - t * (cut + t / 2)
        return above, cut, t, self._shares[above] * np.exp(np.where(cut > 0, far, near))

    def cdf(self, points: Array) -> Array:
        above, _, _, beyond = self._side(points)
        return np.where(above, 1 - beyond, beyond)

    def density(self, points: Array) -> Array:
        _, cut, t, beyond = self._side(points)
        return beyond * np.exp(-_log_mills(cut + t)) / self.error

    def quantile(self, probabilities: Array) -> Array:
        above = (probabilities > self._shares[0]).astype(int)
        cut = self._cuts[above]
        with np.errstate(all="ignore"):
            beyond = np.where(above, 1 - probabilities, probabilities) / self._shares[above]
            fall = np.maximum(-np.log(beyond), 0)
            near = -special.ndtri_exp(special.log_ndtr(-cut) - fall) - cut
            hazard = cut + 1 / cut
            far = 2 * fall / (hazard + np.sqrt(hazard**2 + 2 * fall))
        t = np.where(cut > FAR_FOR_QUANTILES, far, near).clip(0)
        return self.centre + self.error * (2 * above - 1) * t


def _log_mills(a: Array) -> Array:
    """log ∫₀^∞ exp(-at - t²/2) dt."""
    positive = np.log(special.erfcx(np.abs(a) / sqrt(2)) * sqrt(pi / 2))
    return np.where(a > 0, positive, special.log_ndtr(-a) + a**2 / 2 + log(2 * pi) / 2)


def _side_moments(a: float) -> tuple[float, Array]:
    """An origin near t's bulk, and t's moments of order 0 to 4 about it."""
    if a < FAR_FOR_MOMENTS:
        h = float(np.exp(-_log_mills(np.array(a))))
        return -a, np.array([1, h, 1 + a * h, (2 + a**2) * h, 3 + (3 * a + a**3) * h])
    # E tᵏ / E tᵏ⁻¹ = k / (a + the next such ratio), which is Laplace's continued fraction.
    ratios = [0.0]
    for order in range(FRACTION_TERMS, 0, -1):
        ratios.append(order / (a + ratios[-1]))
    return 0.0, np.cumprod([1, *ratios[:-5:-1]])
