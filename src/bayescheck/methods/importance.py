"""`importance`: a full-rank approximation with heavier tails, corrected by PSIS."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from pydantic import Field
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.core.estimate import Estimate
from bayescheck.core.verdict import Verdict
from bayescheck.methods.base import MOST_DRAWS, Method, require_dense
from bayescheck.methods.climbing import Evaluate
from bayescheck.methods.gaussian import Gaussian
from bayescheck.methods.terrain import DENSE_LIMIT
from bayescheck.methods.weights import Weights
from bayescheck.methods.workspace import Workspace

type Tails = tuple[tuple[float, float, float], ...]
"""Each component's share, degrees of freedom, and width."""

# The wide components cost a tenth of the draws, and find mass that the Gaussian would never see.
LIGHT: Tails = ((0.85, np.inf, 1.0), (0.1, 4.0, 1.0), (0.05, 3.0, 2.0))
HEAVY: Tails = ((0.45, np.inf, 1.0), (0.4, 5.0, 1.0), (0.15, 3.0, 1.5))
GOOD_EFFICIENCY = 0.6
ADAPTATIONS = 2
MOST_BATCHES = 6
# The worst of many moments is known less well than the weights' ESS says, by about this factor.
MOMENT_SLACK = 2.0
IN_A_FUNNEL = Verdict(
    "caution",
    "The posterior is a funnel, whose neck no importance draw reaches, however even the weights; "
    "use nuts.",
)


@dataclass(frozen=True)
class Proposal:
    """Around each mode, a Gaussian mixed with Student t's of the same shape."""

    gaussians: tuple[Gaussian, ...]
    shares: Array
    tails: Tails

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        share, freedom, width = np.array(self.tails).T
        tail = rng.choice(len(share), count, p=share)
        finite = np.minimum(freedom[tail], 1e12)
        radius = width[tail] * np.sqrt(finite / rng.chisquare(finite))
        points = radius[:, None] * rng.standard_normal((count, self.gaussians[0].dimension))
        mode = rng.choice(len(self.shares), count, p=self.shares)
        for at, gaussian in enumerate(self.gaussians):
            points[mode == at] = gaussian.push(points[mode == at])
        return points

    def log_density(self, points: Array) -> Array:
        terms, size = [], points.shape[1]
        for gaussian, mode_share in zip(self.gaussians, self.shares, strict=True):
            squares = np.sum(gaussian.pull(points) ** 2, axis=1)
            for share, freedom, width in self.tails:
                volume = gaussian.log_determinant + size * np.log(width)
                shape = _log_radial(squares / width**2, freedom, size)
                terms.append(np.log(mode_share * share) + shape - volume)
        return special.logsumexp(terms, axis=0)


def _log_radial(squares: Array, freedom: float, size: int) -> Array:
    if np.isinf(freedom):
        return -(squares + size * np.log(2 * np.pi)) / 2
    gammas = special.gammaln((freedom + size) / 2) - special.gammaln(freedom / 2)
    return (
        gammas
        - size / 2 * np.log(freedom * np.pi)
        - (freedom + size) / 2 * np.log1p(squares / freedom)
    )


@dataclass(frozen=True)
class _Pool:
    """Draws of several proposals, weighed as draws of their mixture.

    Keeping only the batch with the evenest weights would favour one that missed some of the mass.
    """

    batches: tuple[tuple[Proposal, int], ...]
    points: Array
    heights: Array

    @classmethod
    def of(
        cls, evaluate: Evaluate, proposal: Proposal, count: int, rng: np.random.Generator
    ) -> "_Pool":
        points = proposal.draw(count, rng)
        return cls(((proposal, count),), points, evaluate(points)[0])

    def __add__(self, other: "_Pool") -> "_Pool":
        points, heights = np.vstack([self.points, other.points]), [self.heights, other.heights]
        return _Pool(self.batches + other.batches, points, np.concatenate(heights))

    @cached_property
    def log_ratios(self) -> Array:
        terms = [
            np.log(count / len(self.points)) + proposal.log_density(self.points)
            for proposal, count in self.batches
        ]
        return self.heights - np.logaddexp.reduce(terms)

    @cached_property
    def weights(self) -> Weights:
        return Weights.of(self.log_ratios)

    @cached_property
    def moment_error(self) -> float:
        """The largest Monte Carlo error of a coordinate's mean or sd, in sds.

        It is √Σ w²z² for a mean, and half of √Σ w²(z² - 1)² for an sd. The weights are the raw
        ones, since smoothing hides the few far draws on which an sd may rest.
        """
        shares = special.softmax(self.log_ratios)
        squares = np.square(self.points - shares @ self.points)
        squares /= np.maximum(shares @ squares, 1e-300)
        of_means, of_sds = shares**2 @ squares, shares**2 @ np.square(squares - 1) / 4
        return float(np.sqrt(max(of_means.max(), of_sds.max())))


class Importance(Method):
    """It proposes more than `draws` where the weights are uneven, and resamples to `draws`."""

    name: ClassVar[str] = "importance"
    draws: int = Field(default=4000, ge=100, le=MOST_DRAWS)
    max_parameters: int = Field(default=DENSE_LIMIT, ge=1, le=DENSE_LIMIT)

    def run(self, workspace: Workspace, rng: np.random.Generator) -> Estimate:
        density = workspace.fast
        require_dense(density.dimension, self.max_parameters)
        sample, proposal = self._adapt(workspace, rng)
        worth = min(sample.weights.ess, MOMENT_SLACK / sample.moment_error**2)
        batches = (0.6 * self.draws / worth - 1) * len(sample.batches)
        # Weights that no affordable number of draws would even out are reported as they are.
        if 0 < batches < 3 * MOST_BATCHES:
            count = int(self.draws * min(batches + 0.5, MOST_BATCHES))
            sample += _Pool.of(density, proposal, count, rng)
        weights = sample.weights
        ticks = (rng.uniform() + np.arange(self.draws)) / self.draws
        chosen = np.searchsorted(np.cumsum(weights.shares)[:-1], ticks)
        distinct = self.draws**2 / np.sum(np.bincount(chosen) ** 2.0)
        values, error = (
            density.values(sample.points[rng.permutation(chosen)], rng),
            sample.moment_error,
        )
        if len(proposal.gaussians) > 1:
            error = max(
                error, _resampling_error(density.values(sample.points, rng), weights, values)
            )
        diagnostics = weights.diagnostics | {
            "ess_bulk_min": float(min(weights.ess, distinct)),
            "moment_error": error,
        }
        if workspace.target.description.proper:
            diagnostics |= {
                "log_evidence": weights.log_mean,
                "log_evidence_se": weights.log_mean_se,
            }
        concerns = (IN_A_FUNNEL,) * workspace.terrain.has_funnel
        return Estimate("weighted", values[None], diagnostics, concerns=concerns)

    def _adapt(self, workspace: Workspace, rng: np.random.Generator) -> tuple[_Pool, Proposal]:
        """The draws so far and the best proposal. A variational fit is too narrow where the
        posterior is skewed, so later proposals match its moments.
        """
        density, terrain = workspace.fast, workspace.terrain
        gaussians = tuple(basin.gaussian for basin in terrain.basins)
        # The masses are only ELBOs, so no mode is left with few draws on their word.
        shares = 0.7 * terrain.shares + 0.3 / len(gaussians)
        pool = best = _Pool.of(density, Proposal(gaussians, shares, LIGHT), self.draws, rng)
        for _ in range(ADAPTATIONS):
            even = best.weights.efficiency > GOOD_EFFICIENCY
            if even and pool.moment_error**2 * self.draws < MOMENT_SLACK / GOOD_EFFICIENCY:
                break
            if pool.weights.ess < 3 * density.dimension:
                break
            if len(gaussians) == 1:
                gaussians = (Gaussian.of(pool.points, pool.weights.shares),)
            trial = _Pool.of(density, Proposal(gaussians, shares, HEAVY), self.draws, rng)
            pool += trial
            if trial.weights.ess < best.weights.ess and not even:
                break
            best = trial
        return pool, best.batches[0][0]


def _resampling_error(proposed: Array, weights: Weights, kept: Array) -> float:
    """A far mode worth a draw or so can set an sd, yet gets a whole draw or none.

    The gap between the two sds is known, not estimated, so it counts as three standard errors.
    """
    usable = np.isfinite(proposed).all(axis=1) & (weights.shares > 1e-100)
    sd = Gaussian.of(proposed[usable], weights.shares[usable], dense=False).sd
    varies = sd > 1e-9 * np.abs(kept).max(axis=0)
    return float(np.abs(kept.std(axis=0)[varies] / sd[varies] - 1).max(initial=0)) / 3
