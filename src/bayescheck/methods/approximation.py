"""Turning a Gaussian over the plain model's variables into an estimate."""

import numpy as np
from pydantic import Field

from bayescheck.core.arrays import Array
from bayescheck.core.estimate import NEARLY_EQUAL_WEIGHTS, Estimate
from bayescheck.core.verdict import Verdict
from bayescheck.methods.base import MOST_DRAWS, Method
from bayescheck.methods.corroboration import judge_proposal_reach
from bayescheck.methods.gaussian import Gaussian, matched_draws
from bayescheck.methods.reporting import unfolded
from bayescheck.methods.terrain import DENSE_LIMIT
from bayescheck.methods.weights import Weights
from bayescheck.methods.workspace import Workspace

CANNOT_HOLD = "this family cannot hold the posterior, even at its optimum, so use {}"
AFTER_MEAN_FIELD = "nuts, or fullrank_advi if that passes"


class GaussianMethod(Method):
    draws: int = Field(default=4000, ge=100, le=MOST_DRAWS)

    def estimate(
        self,
        workspace: Workspace,
        gaussian: Gaussian,
        rng: np.random.Generator,
        *,
        remedy: str,
        unfinished: str | None = None,
        elbo_path: Array | None = None,
    ) -> Estimate:
        """The weights only check the Gaussian; its draws are never corrected.

        `unfinished` says how an optimiser stopped short of its optimum, if it did.
        """
        z = rng.permutation(matched_draws(self.draws, gaussian.dimension, rng))
        log_q, points = gaussian.log_density_at(z), gaussian.push(z)
        log_ratios = workspace.plain(points)[0] - log_q
        diagnostics = {"converged": unfinished is None, "elbo": float(log_ratios.mean())}
        concerns: tuple[Verdict, ...] = ()
        if unfinished is not None:
            concerns = (Verdict("untrusted", f"The optimiser did not converge{unfinished}."),)
            remedy = (
                "the optimiser stopped short of the optimum, so this says nothing of the family"
            )
        weights = Weights.of(log_ratios)

        def log_weight(at: Array) -> Array:
            proposed = gaussian.log_density_at(gaussian.pull(at))
            return workspace.plain(at)[0] - proposed - weights.log_mean

        # With no importance result to check it against, its own weights could earn it trust.
        stands_alone = workspace.fast is workspace.plain and gaussian.dimension > DENSE_LIMIT
        if stands_alone and weights.efficiency > NEARLY_EQUAL_WEIGHTS:
            concerns += (judge_proposal_reach(workspace, points, log_weight, rng),)
        symmetric = workspace.fast is workspace.plain and bool(workspace.terrain.symmetries)
        if symmetric:
            points = workspace.terrain.symmetries.fold(points)
        estimate = Estimate(
            "approximation",
            workspace.plain.values(points, rng)[None],
            diagnostics | weights.diagnostics,
            elbo_path=elbo_path,
            concerns=concerns,
            remedy=remedy,
        )
        return unfolded(workspace, estimate, points, rng) if symmetric else estimate
