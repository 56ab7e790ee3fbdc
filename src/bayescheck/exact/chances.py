"""Independent chances, each seen through its own count of heads and tails."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special, stats

from bayescheck.core.arrays import Array
from bayescheck.core.posterior import ExactPosterior
from bayescheck.core.predictive import Latent
from bayescheck.core.priors import Parameter, Prior, make_prior
from bayescheck.errors import Unavailable
from bayescheck.exact.conditional import prior_start
from bayescheck.exact.marginal import Marginal, marginal
from bayescheck.exact.mixtures import normals_like
from bayescheck.exact.quadrature import Grid, integrate
from bayescheck.families import Binomial

MOST_GRIDS = 200

type Locate = Callable[[pd.DataFrame], tuple[Array, dict[str, Array]]]
"""From rows to the arm of each, and the family's keywords."""


class Chances(ExactPosterior):
    """`counts` holds each training row's heads and tails, and `arm` its column."""

    def __init__(self, prior: Prior, arm: Array, counts: Array, arms: int, locate: Locate) -> None:
        self._prior, self._arm, self._counts, self._locate = prior, arm, counts, locate
        self._totals = np.column_stack([np.bincount(arm, side, arms) for side in counts.T])
        self._normals: dict[int, tuple[Array, Array, Array]] = {}

    @abstractmethod
    def _log_integrals(self, totals: Array) -> Array:
        """log ∫ θ^heads (1 - θ)^tails p(θ) dθ, for each row of `totals`."""

    @abstractmethod
    def _logit_quantiles(self, arm: int, probabilities: Array) -> Array: ...

    def predictive(self, rows: pd.DataFrame) -> Latent:
        arm, given = self._locate(rows)
        wanted, place = np.unique(arm, return_inverse=True)
        mixtures = [self._normals_of(at) for at in wanted.tolist()]
        size = max((len(weights) for weights, _, _ in mixtures), default=1)
        table = np.zeros((3, size, len(wanted)))
        for at, (weights, means, sds) in enumerate(mixtures):
            table[0, : len(weights), at] = weights
            table[1:, :, at] = np.resize(means, size), np.resize(sds, size) ** 2
        return Latent(table[1][:, place], table[2][:, place], given, table[0][:, place])

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        return self.moments()

    def _normals_of(self, arm: int) -> tuple[Array, Array, Array]:
        if arm not in self._normals:
            mean, sd = (moment[arm] for moment in self._moments)
            self._normals[arm] = normals_like(
                lambda levels: self._logit_quantiles(arm, levels), special.expit, mean, sd
            )
        return self._normals[arm]

    def leave_one_out(self) -> Array | None:
        heads, flips = self._counts[:, 0], self._counts.sum(axis=1)
        try:
            without = self._log_integrals(self._totals[self._arm] - self._counts)
        except Unavailable:
            return None
        whole = self._log_integrals(self._totals)[self._arm]
        return Binomial().base_measure(heads, flips) + whole - without


class BetaChances(Chances):
    """θ ~ Beta(α + heads, β + tails)."""

    basis = "closed form"

    def __init__(self, prior: Prior, arm: Array, counts: Array, arms: int, locate: Locate) -> None:
        super().__init__(prior, arm, counts, arms, locate)
        self._alpha, self._beta = (self._totals + prior.values).T
        self.log_evidence = float(self._log_integrals(self._totals).sum())

    def _log_integrals(self, totals: Array) -> Array:
        prior = self._prior.values
        return special.betaln(*(totals + prior).T) - special.betaln(*prior)

    def _logit_quantiles(self, arm: int, probabilities: Array) -> Array:
        alpha, beta = self._alpha[arm], self._beta[arm]
        heads = stats.beta.ppf(probabilities, alpha, beta)
        with np.errstate(divide="ignore"):
            return np.log(heads) - np.log(stats.beta.isf(probabilities, beta, alpha))

    def moments(self) -> tuple[Array, Array]:
        total = self._alpha + self._beta
        return self._alpha / total, np.sqrt(self._alpha * self._beta / (total + 1)) / total

    def quantiles(self, probabilities: Array) -> Array:
        return stats.beta.ppf(np.reshape(probabilities, (-1, 1)), self._alpha, self._beta)

    def density(self, column: int, points: Array) -> Array:
        return stats.beta.pdf(points, self._alpha[column], self._beta[column])

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        return rng.beta(self._alpha, self._beta, (count, len(self._alpha)))

    def mode(self) -> Array | None:
        above, below = self._alpha - 1, self._beta - 1
        exists = ((above >= 0) & (below >= 0) & (above + below > 0)).all()
        return above / (above + below) if exists else None


class QuadratureChances(Chances):
    """Any prior within [0, 1], with one grid for each distinct pair of counts."""

    basis = "quadrature"

    def __init__(self, prior: Prior, arm: Array, counts: Array, arms: int, locate: Locate) -> None:
        super().__init__(prior, arm, counts, arms, locate)
        self._grids = self._integrate(self._totals)
        self.log_evidence = sum(grid.log_integral for grid in self._grids)
        self.error = max(grid.error for grid in self._grids)

    def _integrate(self, totals: Array) -> list[Grid]:
        distinct, place = np.unique(totals, axis=0, return_inverse=True)
        if len(distinct) > MOST_GRIDS:
            raise Unavailable(
                f"Without a Beta prior, quadrature handles {MOST_GRIDS} arms with distinct "
                f"counts; these are {len(distinct):,}."
            )
        grids = [self._grid(heads, tails) for heads, tails in distinct]
        return [grids[at] for at in place]

    def _grid(self, heads: float, tails: float) -> Grid:
        theta = Parameter("theta", self._prior)

        def log_density(points: Array) -> Array:
            chance = theta.constrain(points[:, 0])
            likelihood = special.xlogy(heads, chance) + special.xlog1py(tails, -chance)
            return theta.log_prior(points[:, 0]) + likelihood

        starts = [[theta.start((heads + 1) / (heads + tails + 2))], [prior_start(theta, 0.0)]]
        return integrate(log_density, np.array(starts), watch=theta.constrain)

    def _log_integrals(self, totals: Array) -> Array:
        return np.array([grid.log_integral for grid in self._integrate(totals)])

    @cached_property
    def _marginals(self) -> list[Marginal]:
        each = {
            g: marginal(g, lambda at: self._prior.constrain(at[:, 0])) for g in set(self._grids)
        }
        return [each[grid] for grid in self._grids]

    def _logit_quantiles(self, arm: int, probabilities: Array) -> Array:
        return special.logit(self._marginals[arm].quantile(probabilities))

    def moments(self) -> tuple[Array, Array]:
        mean, sd = np.hstack([g.moments(self._prior.constrain(g.points)) for g in self._grids])
        return mean, sd

    def quantiles(self, probabilities: Array) -> Array:
        return np.column_stack([each.quantile(probabilities) for each in self._marginals])

    def density(self, column: int, points: Array) -> Array:
        return self._marginals[column].density(points)

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        return np.column_stack([each.quantile(rng.uniform(size=count)) for each in self._marginals])


def exact_coin(
    prior: Prior, arm: Array, heads: Array, flips: Array, arms: int, locate: Locate
) -> ExactPosterior:
    if prior == make_prior("Uniform", 0, 1):
        prior = make_prior("Beta", 1, 1)
    posterior = BetaChances if prior.name == "Beta" else QuadratureChances
    return posterior(prior, arm, np.column_stack([heads, flips - heads]), arms, locate)
