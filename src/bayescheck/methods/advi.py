"""`advi` and `fullrank_advi`: Gaussian variational inference, run to the optimum of the ELBO."""

from typing import ClassVar

import numpy as np
from pydantic import Field, PositiveInt

from bayescheck.core.dense import LARGEST_DENSE, require_dense
from bayescheck.core.estimate import Estimate
from bayescheck.methods.approximation import AFTER_MEAN_FIELD, CANNOT_HOLD, GaussianMethod
from bayescheck.methods.elbo import best_start, maximise_elbo
from bayescheck.methods.gaussian import Gaussian
from bayescheck.methods.workspace import Workspace


class _Variational(GaussianMethod):
    max_steps: PositiveInt = 2000
    """Evaluations of the ELBO."""

    def _fit(
        self,
        workspace: Workspace,
        starts: list[Gaussian],
        metric: Gaussian,
        instead: str,
        rng: np.random.Generator,
    ) -> Estimate:
        start = best_start(workspace.plain, starts, rng)
        fit = maximise_elbo(workspace.plain, start, metric, self.max_steps, rng)
        unfinished = None
        if not fit.converged and len(fit.path) >= self.max_steps:
            unfinished = f" within max_steps={self.max_steps}; raise it, or use nuts"
        elif not fit.converged:
            unfinished = ": its optimum still moves with each new set of draws; use nuts"
        return self.estimate(
            workspace,
            fit.gaussian,
            rng,
            remedy=CANNOT_HOLD.format(instead),
            unfinished=unfinished,
            elbo_path=fit.path,
        )


class ADVI(_Variational):
    """Mean-field: what `pm.ADVI` would give if it converged."""

    name: ClassVar[str] = "advi"

    def run(self, workspace: Workspace, rng: np.random.Generator) -> Estimate:
        guesses = workspace.plain_guesses(dense=False)
        starts = [guess.mean_field() for guess in guesses]
        return self._fit(workspace, starts, guesses[0], AFTER_MEAN_FIELD, rng)


class FullRankADVI(_Variational):
    """One Gaussian with a full covariance: what `pm.FullRankADVI` would give if it converged."""

    name: ClassVar[str] = "fullrank_advi"
    max_parameters: int = Field(default=LARGEST_DENSE, ge=1, le=LARGEST_DENSE)

    def run(self, workspace: Workspace, rng: np.random.Generator) -> Estimate:
        dimension = workspace.plain_dimension
        require_dense(dimension)
        require_dense(dimension, self.max_parameters, "name it among the methods to run it anyway")
        guesses = workspace.plain_guesses(dense=True)
        return self._fit(workspace, guesses, guesses[0], "nuts", rng)
