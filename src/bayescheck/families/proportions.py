"""Shares between 0 and 1, and counts whose chance is such a share. η is the logit of its mean μ.

The beta's two shapes are μ · precision and (1 − μ) · precision.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special, stats

from bayescheck.core.arrays import Array, Tensor
from bayescheck.core.family import LOGIT, FamilyParameter
from bayescheck.core.links import CLOGLOG, PROBIT
from bayescheck.core.predictive import Latent, normal_rule
from bayescheck.core.symbolic import TINY, log_gamma
from bayescheck.families.counts import Binomial, Successes
from bayescheck.families.location import latent_ends
from bayescheck.families.numeric import Bound, Continuous, Written

PRECISION = FamilyParameter("precision", "LogNormal(0, 1.5)", limit=1e4)
# Beyond so many trials, a cumulative chance is an integral rather than a sum.
MOST_SUMMED, NODES = 200, 12


def _shapes(xp: Any, eta: Tensor, precision: Tensor) -> tuple[Tensor, Tensor]:
    return precision * LOGIT.inverse(eta, xp), precision * LOGIT.inverse(-eta, xp)


def _log_beta(xp: Any, a: Tensor, b: Tensor, total: Tensor) -> Tensor:
    return log_gamma(a, xp) + log_gamma(b, xp) - log_gamma(total, xp)


class Beta(Written, Continuous):
    name = "beta"
    link = mean_link = LOGIT
    other_links = (PROBIT, CLOGLOG)
    parameters = (PRECISION,)
    is_chance = True

    def pymc(self, eta: Tensor, precision: Tensor) -> Tensor:
        import pymc as pm
        import pytensor.tensor as pt

        return pm.Beta.dist(*_shapes(pt, eta, precision))

    def scipy(self, eta: Array, precision: Array) -> Bound:
        a, b = _shapes(np, eta, precision)
        return Bound(stats.beta, a=a, b=b)

    def written(self, xp: Any, y: Tensor, eta: Tensor, precision: Tensor) -> Tensor:
        a, b = _shapes(xp, eta, precision)
        return (a - 1) * xp.log(y) + (b - 1) * xp.log1p(-y) - _log_beta(xp, a, b, precision)

    def instead(self, value: float) -> str:
        if value in (0, 1):
            return (
                'For counts out of a total, use "binomial" or "beta_binomial"; for a measured '
                'share that reaches its ends, "normal" with left_censored or right_censored.'
            )
        return 'It takes shares between 0 and 1: divide percentages by 100, or use "normal".'

    def mean(self, eta: Array, precision: Array) -> Array:
        return special.expit(eta)

    def moments(self, eta: Array, precision: Array) -> tuple[Array, Array]:
        return special.expit(eta), special.expit(eta) * special.expit(-eta) / (precision + 1)

    def sample(self, eta: Array, rng: np.random.Generator, precision: Array) -> Array:
        a, b = _shapes(np, eta, precision)
        return rng.beta(a + TINY, b + TINY).clip(TINY, np.nextafter(1, 0))

    def score(self, y: Array, eta: Array, precision: Array) -> Array:
        a, b = _shapes(np, eta, precision)
        return a * b / precision * (special.logit(y) - special.psi(a) + special.psi(b))

    def information(self, eta: Array, precision: Array) -> Array:
        a, b = _shapes(np, eta, precision)
        return (a * b / precision) ** 2 * (special.zeta(2, a) + special.zeta(2, b))

    def information_for(self, name: str, eta: Array, precision: Array) -> Array:
        a, b, total = (x**2 * special.zeta(2, x) for x in (*_shapes(np, eta, precision), precision))
        return a + b - total

    def linearised(self, y: Array) -> Array:
        return special.logit(y)

    def recessions(self, y: Array) -> None:
        return None

    def centres(self, y: Array, offsets: Array, classes: tuple[str, ...]) -> Array:
        return special.logit(y.mean(keepdims=True)) - offsets.mean()

    def settled(self, y: Array, offsets: Array) -> tuple[FamilyParameter, ...]:
        return (PRECISION.about(y.mean() * (1 - y.mean()) / y.var() if np.ptp(y) else 1.0),)

    def _mean_ends(self, latent: Latent, ends: Array) -> Array:
        return special.expit(latent_ends(latent, ends))


class BetaBinomial(Successes):
    """The variance is the binomial's times 1 + (trials − 1) / (precision + 1)."""

    name = "beta_binomial"
    other_links = (PROBIT, CLOGLOG)
    parameters = (FamilyParameter("precision", "LogNormal(3, 2)", guess=20.0, limit=1e4),)
    checks = ("excess_zeros", "bend", "wrong_shape")
    wider = None
    has_tails = False

    def pymc(self, eta: Tensor, precision: Tensor, trials: Tensor) -> Tensor:
        import pymc as pm
        import pytensor.tensor as pt

        return pm.BetaBinomial.dist(*_shapes(pt, eta, precision), n=trials)

    def log_terms(self, y: Tensor, eta: Tensor, precision: Tensor, trials: Tensor) -> Tensor:
        import pytensor.tensor as pt

        a, b = _shapes(pt, eta, precision)
        return _log_beta(pt, a + y, b + trials - y, precision + trials) - _log_beta(
            pt, a, b, precision
        )

    def base_measure(self, y: Array, trials: Array) -> Array:
        return Binomial().base_measure(y, trials)

    def log_density(self, y: Array, eta: Array, precision: Array, trials: Array) -> Array:
        a, b = _shapes(np, eta, precision)
        ratio = special.betaln(a + y, b + trials - y) - special.betaln(a, b)
        return self.base_measure(y, trials) + ratio

    @np.errstate(all="ignore")
    def cdf(self, y: Array, eta: Array, precision: Array, trials: Array) -> Array:
        """SciPy's sums each cell's chances in Python."""
        a, b = (shape + TINY for shape in _shapes(np, eta, precision))
        total = np.zeros(np.broadcast(y, a, trials).shape)
        for count, chance in enumerate(_chances(a, b, trials, min(np.max(y), MOST_SUMMED))):
            total += np.where(count <= y, chance, 0)
        if (far := np.broadcast_to((y > MOST_SUMMED) & (y < trials), total.shape)).any():
            own = (np.broadcast_to(at, total.shape)[far] for at in (a, b, y + 1, trials - y))
            total[far] = _first_is_less(*own)
        return np.where(y >= trials, 1.0, total.clip(0, 1))

    def quantile(self, level: Any, eta: Array, precision: Array, trials: Array) -> Array:
        low = np.full(np.broadcast(level, eta, precision, trials).shape, -1.0)
        high = low + 1 + trials
        while np.any(level < 1) and (high - low > 1).any():
            reached = self.cdf(middle := np.ceil((low + high) / 2), eta, precision, trials) >= level
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return high

    def mean(self, eta: Array, **given: Any) -> Array:
        return special.expit(eta)

    def moments(self, eta: Array, precision: Array, trials: Array) -> tuple[Array, Array]:
        mean = trials * special.expit(eta)
        return mean, mean * special.expit(-eta) * (precision + trials) / (precision + 1)

    def sample(self, eta: Array, rng: np.random.Generator, precision: Array, trials: Any) -> Array:
        return rng.binomial(np.asarray(trials, int), Beta().sample(eta, rng, precision))

    def score(self, y: Array, eta: Array, precision: Array, trials: Array) -> Array:
        a, b = _shapes(np, eta, precision)
        gain = special.psi(a + y) - special.psi(a) - special.psi(b + trials - y) + special.psi(b)
        return a * b / precision * gain

    def curvature(self, y: Array, eta: Array, precision: Array, trials: Array) -> Array:
        """Its mean over y is the information."""
        a, b = _shapes(np, eta, precision)
        before, after = (
            special.zeta(2, [a + s, b + f]) for s, f in ((0 * y,) * 2, (y, trials - y))
        )
        return (a * b / precision) ** 2 * (before - after).sum(axis=0)

    def _mean_ends(self, latent: Latent, ends: Array) -> Array:
        return special.expit(latent_ends(latent, ends))

    def _blur(self, latent: Latent, aleatoric: Array) -> Array:
        return aleatoric


def _chances(a: Array, b: Array, trials: Array, last: float) -> Iterator[Array]:
    """Of 0, 1, ... successes, each from the one before."""
    log_chance = special.betaln(a, b + trials) - special.betaln(a, b)
    for count in range(int(last) + 1):
        yield np.where(count <= trials, np.exp(log_chance), 0)
        left = trials - count
        log_chance = log_chance + np.log(left / (count + 1) * (a + count) / (b + (left - 1)))


def _first_is_less(a: Array, b: Array, c: Array, d: Array) -> Array:
    """P(Beta(a, b) < Beta(c, d)), integrated over the narrower, where the other is smooth."""
    is_first = a + b > c + d
    narrow, wide = np.where(is_first, [[a, b], [c, d]], [[c, d], [a, b]])
    nodes, weights = normal_rule(NODES)
    below = weights @ special.betainc(
        *wide, special.betaincinv(*narrow, special.ndtr(nodes)[:, None])
    )
    return np.where(is_first, 1 - below, below)
