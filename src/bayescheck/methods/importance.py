"""`importance`: a full-rank approximation with heavier tails, corrected by PSIS."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
from pydantic import Field
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.core.dense import require_dense
from bayescheck.core.estimate import LEAST_WEIGHT_ESS, Estimate
from bayescheck.core.verdict import Verdict
from bayescheck.methods.base import MOST_DRAWS, Method
from bayescheck.methods.climbing import Evaluate
from bayescheck.methods.corroboration import judge_proposal_reach
from bayescheck.methods.gaussian import Gaussian
from bayescheck.methods.proposal import HEAVY, LIGHT, Proposal
from bayescheck.methods.quantities import Quantities
from bayescheck.methods.reporting import estimate_from
from bayescheck.methods.stretching import MOST_STRETCHED, Stretched
from bayescheck.methods.terrain import DENSE_LIMIT, Terrain
from bayescheck.methods.weights import Weights, resampled
from bayescheck.methods.workspace import Workspace

GOOD_EFFICIENCY = 0.6
ADAPTATIONS, MOST_DOUBTED = 2, 4
MOST_BATCHES = 6
# The worst of many moments is known less well than the weights' ESS says, by about this factor.
MOMENT_SLACK = 2.0
# In more dimensions, a user's model needs weights this even. Declared models are sampled in
# coordinates that straighten the tails of their scales.
FEW_DIMENSIONS, EVEN_ENOUGH = 6, 0.75
BENT_TAIL = Verdict(
    "caution",
    "The posterior is not close to normal, and in this many dimensions the weights can pass their "
    "checks while no draw reaches a scale's long tail; use nuts.",
)
IN_A_FUNNEL = Verdict(
    "caution",
    "The posterior is a funnel, whose neck no importance draw reaches, however even the weights; "
    "use nuts.",
)


@dataclass(frozen=True)
class _Pool:
    """Draws of several proposals, weighed as draws of their mixture.

    Keeping only the batch with the evenest weights would favour one that missed some of the mass.
    """

    batches: tuple[tuple[Proposal | Stretched, int], ...]
    points: Array
    heights: Array

    @classmethod
    def of(
        cls,
        evaluate: Evaluate,
        proposal: Proposal | Stretched,
        count: int,
        rng: np.random.Generator,
    ) -> "_Pool":
        points = proposal.draw(count, rng)
        return cls(((proposal, count),), points, evaluate(points)[0])

    def __add__(self, other: "_Pool") -> "_Pool":
        points, heights = np.vstack([self.points, other.points]), [self.heights, other.heights]
        return _Pool(self.batches + other.batches, points, np.concatenate(heights))

    def log_proposed(self, points: Array) -> Array:
        terms = [
            np.log(count / len(self.points)) + proposal.log_density(points)
            for proposal, count in self.batches
        ]
        return np.logaddexp.reduce(terms)

    @cached_property
    def log_ratios(self) -> Array:
        return self.heights - self.log_proposed(self.points)

    @cached_property
    def weights(self) -> Weights:
        return Weights.of(self.log_ratios)

    @property
    def moment_error(self) -> float:
        return float(self.moment_errors.max())

    @cached_property
    def moment_errors(self) -> Array:
        """For each coordinate, the larger Monte Carlo error of its mean and its sd, in sds.

        It is √Σ w²z² for a mean, and half of √Σ w²(z² - 1)² for an sd. The weights are the raw
        ones, since smoothing hides the few far draws on which an sd may rest.
        """
        shares = special.softmax(self.log_ratios)
        squares = np.square(self.points - shares @ self.points)
        squares /= np.maximum(shares @ squares, 1e-300)
        of_means, of_sds = shares**2 @ squares, shares**2 @ np.square(squares - 1) / 4
        return np.sqrt(np.maximum(of_means, of_sds))


class Importance(Method):
    """It proposes more than `draws` where the weights are uneven, and resamples to `draws`."""

    name: ClassVar[str] = "importance"
    draws: int = Field(default=4000, ge=100, le=MOST_DRAWS)
    max_parameters: int = Field(default=DENSE_LIMIT, ge=1, le=DENSE_LIMIT)

    def run(self, workspace: Workspace, rng: np.random.Generator) -> Estimate:
        require_dense(workspace.fast.dimension, self.max_parameters)
        terrain = workspace.terrain
        density = terrain.symmetries.restrict(workspace.fast)
        sample, proposal = self._adapt(density, terrain, workspace.long_tails, rng)
        worth = min(sample.weights.ess, MOMENT_SLACK / sample.moment_error**2)
        batches = (0.6 * self.draws / worth - 1) * len(sample.batches)
        # Weights that no affordable number of draws would even out are reported as they are.
        if 0 < batches < 3 * MOST_BATCHES:
            count = int(self.draws * min(batches + 0.5, MOST_BATCHES))
            sample += _Pool.of(density, proposal, count, rng)
        weights = sample.weights
        # In order of their distance, far draws are kept in their due number, with no noise.
        order = np.argsort(np.square(terrain.main.pull(sample.points)).sum(axis=1))
        chosen = order[resampled(weights.shares[order], self.draws, rng)]
        distinct = self.draws**2 / np.sum(np.bincount(chosen) ** 2.0)
        points = sample.points[rng.permutation(chosen)]
        estimate = estimate_from(workspace, "weighted", points[None], rng)
        if len(terrain.basins) > 1:
            both = workspace.fast.values(sample.points, rng), estimate.invariant.draws
            with np.errstate(all="ignore"):
                proposed, kept = (Quantities.of(workspace.target, own).values for own in both)
            estimate = replace(estimate, sd_errors=_sd_errors(proposed, weights, kept))
        diagnostics = weights.diagnostics | {
            "ess_bulk_min": float(min(weights.ess, distinct)),
            "moment_error": sample.moment_error,
            "gradients_per_draw": len(sample.points) / self.draws,
        }
        if workspace.target.description.proper:
            diagnostics |= {
                "log_evidence": weights.log_mean + terrain.symmetries.log_copies,
                "log_evidence_se": weights.log_mean_se,
            }

        def log_weight(at: Array) -> Array:
            return density(at)[0] - sample.log_proposed(at) - weights.log_mean

        concerns = [IN_A_FUNNEL] * terrain.has_funnel
        if workspace.fast.blueprint.is_arbitrary and terrain.main.dimension > FEW_DIMENSIONS:
            concerns += [BENT_TAIL] * (weights.efficiency < EVEN_ENOUGH)
        # Weights that are refused on their own are not worth a second opinion.
        if not concerns and weights.ess >= LEAST_WEIGHT_ESS:
            concerns.append(judge_proposal_reach(workspace, points, log_weight, rng))
        return replace(estimate, diagnostics=diagnostics, concerns=tuple(concerns))

    def _adapt(
        self, density: Evaluate, terrain: Terrain, tails: Array, rng: np.random.Generator
    ) -> tuple[_Pool, Proposal | Stretched]:
        """The draws so far and the best proposal. A variational fit is too narrow where the
        posterior is skewed, so later proposals match its moments, and reach further along the
        coordinates whose moments are least sure.
        """
        gaussians = tuple(basin.gaussian for basin in terrain.basins)
        # The masses are only ELBOs, so no mode is left with few draws on their word.
        shares = 0.7 * terrain.shares + 0.3 / len(gaussians)
        proposal = Stretched.of(Proposal(gaussians, shares, LIGHT), tails)
        pool = best = _Pool.of(density, proposal, self.draws, rng)
        for _ in range(ADAPTATIONS):
            even = best.weights.efficiency > GOOD_EFFICIENCY
            if even and pool.moment_error**2 * self.draws < MOMENT_SLACK / GOOD_EFFICIENCY:
                break
            if pool.weights.ess < 3 * terrain.main.dimension:
                break
            if len(gaussians) == 1:
                gaussians = (Gaussian.of(pool.points, pool.weights.shares),)
            doubts = pool.moment_errors**4
            doubts *= doubts >= np.sort(doubts)[-MOST_DOUBTED:][0]
            wanted = tails + MOST_STRETCHED * doubts / doubts.sum()
            proposal = Stretched.of(Proposal(gaussians, shares, HEAVY), wanted)
            trial = _Pool.of(density, proposal, self.draws, rng)
            pool += trial
            if trial.weights.ess < best.weights.ess and not even:
                break
            best = trial
        return pool, best.batches[0][0]


def _sd_errors(proposed: Array, weights: Weights, kept: Array) -> Array:
    """A far mode worth a draw or so can set an sd, yet gets a whole draw or none.

    To that known gap between the two sds is added the weighted one's Monte Carlo error.
    """
    usable = np.isfinite(proposed).all(axis=1) & (weights.shares > 1e-100)
    shares = weights.shares[usable]
    weighted = Gaussian.of(proposed[usable], shares, dense=False)
    sd = np.where(weighted.sd > 1e-9 * np.abs(kept).max(axis=0), weighted.sd, np.inf)
    squares = np.square((proposed[usable] - weighted.mean) / sd)
    noise = np.sqrt(shares**2 @ np.square(squares - 1)) / 2
    return np.hypot(noise, (kept.std(axis=0) - weighted.sd) / sd)
