"""`importance`: a full-rank approximation with heavier tails, corrected by PSIS."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from pydantic import Field
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.core.estimate import Estimate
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
class _Sample:
    proposal: Proposal
    points: Array
    log_ratios: Array
    weights: Weights

    @classmethod
    def of(
        cls, evaluate: Evaluate, proposal: Proposal, count: int, rng: np.random.Generator
    ) -> "_Sample":
        points = proposal.draw(count, rng)
        log_ratios = evaluate(points)[0] - proposal.log_density(points)
        return cls(proposal, points, log_ratios, Weights.of(log_ratios))


class Importance(Method):
    """It proposes more than `draws` where the weights are uneven, and resamples to `draws`."""

    name: ClassVar[str] = "importance"
    draws: int = Field(default=4000, ge=100, le=MOST_DRAWS)
    max_parameters: int = Field(default=DENSE_LIMIT, ge=1, le=DENSE_LIMIT)

    def with_more_draws(self) -> Self | None:
        stated = "draws" in self.model_fields_set
        return None if stated else self.model_copy(update={"draws": 4 * self.draws})

    def run(self, workspace: Workspace, rng: np.random.Generator) -> Estimate:
        density = workspace.fast
        require_dense(density.dimension, self.max_parameters)
        sample = self._adapt(workspace, rng)
        batches = 0.6 * self.draws / sample.weights.ess
        # Weights that no affordable number of draws would even out are reported as they are.
        if 1 < batches < 3 * MOST_BATCHES:
            count = int(self.draws * min(batches + 0.5, MOST_BATCHES))
            sample = _Sample.of(density, sample.proposal, count, rng)
        weights = sample.weights
        ticks = (rng.uniform() + np.arange(self.draws)) / self.draws
        chosen = np.searchsorted(np.cumsum(weights.shares)[:-1], ticks)
        distinct = self.draws**2 / np.sum(np.bincount(chosen) ** 2.0)
        diagnostics = weights.diagnostics | {"ess_bulk_min": min(weights.ess, distinct)}
        if workspace.target.description.proper:
            diagnostics |= {
                "log_evidence": weights.log_mean,
                "log_evidence_se": weights.log_mean_se,
            }
        values = density.values(sample.points[rng.permutation(chosen)], rng)
        return Estimate("weighted", values[None], diagnostics)

    def _adapt(self, workspace: Workspace, rng: np.random.Generator) -> _Sample:
        """A variational fit is too narrow where the posterior is skewed, so match its moments."""
        density, terrain = workspace.fast, workspace.terrain
        gaussians = tuple(basin.gaussian for basin in terrain.basins)
        # The masses are only ELBOs, so no mode is left with few draws on their word.
        shares = 0.7 * terrain.shares + 0.3 / len(gaussians)
        best = _Sample.of(density, Proposal(gaussians, shares, LIGHT), self.draws, rng)
        for _ in range(ADAPTATIONS):
            if (
                best.weights.efficiency > GOOD_EFFICIENCY
                or best.weights.ess < 3 * density.dimension
            ):
                break
            if len(gaussians) == 1:
                gaussians = (Gaussian.of(best.points, best.weights.shares),)
            trial = _Sample.of(density, Proposal(gaussians, shares, HEAVY), self.draws, rng)
            if trial.weights.ess < best.weights.ess:
                break
            best = trial
        return best
