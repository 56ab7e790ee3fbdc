"""`laplace`: the normal approximation at the mode, in unconstrained space."""

from typing import ClassVar

import numpy as np

from bayescheck.core.dense import require_dense
from bayescheck.core.estimate import Estimate
from bayescheck.errors import Unavailable
from bayescheck.methods.approximation import GaussianMethod
from bayescheck.methods.climbing import climb
from bayescheck.methods.workspace import Workspace


class LaplaceApproximation(GaussianMethod):
    name: ClassVar[str] = "laplace"

    def run(self, workspace: Workspace, rng: np.random.Generator) -> Estimate:
        require_dense(workspace.plain_dimension)
        density = workspace.plain
        if not density.blueprint.smooth:
            raise Unavailable(
                "The density has kinks, so its curvature at the mode says nothing of its width; "
                "use fullrank_advi or nuts."
            )
        peak = climb(density, workspace.plain_guesses(dense=True)[-1])
        if not peak.quadratic:
            raise Unavailable(
                "The search found no mode with a curvature, as happens in a funnel; use nuts."
            )
        remedy = "the posterior is not normal about its mode, so use importance or nuts"
        return self.estimate(workspace, peak.gaussian, rng, remedy=remedy)
