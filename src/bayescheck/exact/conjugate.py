"""The normal-inverse-gamma posterior."""

from collections.abc import Callable
from functools import cached_property
from math import inf, log, nan, sqrt

import numpy as np
import pandas as pd
from scipy import special, stats

from bayescheck.core.arrays import Array
from bayescheck.core.posterior import ExactPosterior
from bayescheck.core.predictive import Latent
from bayescheck.exact.conditional import Conditional


class NormalInverseGamma(ExactPosterior):
    """σ² ~ InverseGamma(α + rows/2, β + misfit/2), and the normal columns are Student's t.

    It holds where p(y | σ) ∝ σ^-rows exp(-misfit / 2σ²), and the conditional variances are σ²
    times those at σ = 1. Sigma is the last column. Prediction needs a mixture of normals, which
    `as_mixture` makes by quadrature when it is first wanted.
    """

    basis = "closed form"

    def __init__(
        self,
        conditional: Conditional,
        prior: tuple[float, float],
        rows: int,
        misfit: float,
        at_sigma: Callable[[Array], dict[str, Array]],
        as_mixture: Callable[[], ExactPosterior],
    ) -> None:
        self._conditional, self._at_sigma, self._as_mixture = conditional, at_sigma, as_mixture
        alpha, beta = prior
        self._shape, self._scale = alpha + rows / 2, beta + misfit / 2
        # At this σ the exponent is small, so the evidence loses no digits in any unit.
        sigma = sqrt(self._scale / self._shape)
        scalars = at_sigma(np.array([sigma]))
        mean, variance = conditional.moments(scalars, np.arange(conditional.size))
        self._mean, self._width = mean[0], np.sqrt(variance[0])
        self.log_evidence = None
        if conditional.is_proper:
            self.log_evidence = float(
                conditional.log_marginal(scalars)[0]
                + stats.invgamma.logpdf(sigma**2, alpha, scale=beta)
                - stats.invgamma.logpdf(sigma**2, self._shape, scale=self._scale)
            )

    def moments(self) -> tuple[Array, Array]:
        shape, scale = self._shape, self._scale
        mean = np.append(self._mean, nan) if shape > 0.5 else np.full(len(self._mean) + 1, nan)
        sd = np.full(len(mean), inf)
        if shape > 0.5:
            mean[-1] = sqrt(scale) / special.poch(shape - 0.5, 0.5)
        if shape > 1:
            sd[:-1] = self._width * sqrt(shape / (shape - 1))
            sd[-1] = sqrt(scale / (shape - 1) * _relative_variance(shape - 1))
        return mean, sd

    def quantiles(self, probabilities: Array) -> Array:
        normal = self._mean + np.outer(stats.t.ppf(probabilities, 2 * self._shape), self._width)
        variance = stats.invgamma.ppf(probabilities, self._shape, scale=self._scale)
        return np.column_stack([normal, np.sqrt(variance)])

    def density(self, column: int, points: Array) -> Array:
        if column < len(self._mean):
            return stats.t.pdf(points, 2 * self._shape, self._mean[column], self._width[column])
        sigma = np.maximum(points, 0)
        return 2 * sigma * stats.invgamma.pdf(sigma**2, self._shape, scale=self._scale)

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        sigma = np.sqrt(self._scale / rng.gamma(self._shape, size=count))
        return np.column_stack([self._conditional.draws(self._at_sigma(sigma), rng), sigma])

    def mode(self) -> Array:
        """Of the density of the weights and σ². Each weight with a proper prior adds a 1/σ."""
        return np.append(self._mean, sqrt(self._scale / (self._shape + 1 + len(self._mean) / 2)))

    @cached_property
    def _mixture(self) -> ExactPosterior:
        return self._as_mixture()

    def predictive(self, rows: pd.DataFrame) -> Latent:
        return self._mixture.predictive(rows)

    def leave_one_out(self) -> Array | None:
        return self._mixture.leave_one_out()


def _relative_variance(a: float) -> float:
    """Var σ / E σ² = 1 - a Γ(a + ½)² / Γ(a + 1)², by a series where the difference would cancel."""
    if a > 100:
        return float(-np.expm1(-1 / (4 * a) + 1 / (96 * a**3) - 1 / (320 * a**5)))
    return float(-np.expm1(log(a) + 2 * (special.gammaln(a + 0.5) - special.gammaln(a + 1))))
