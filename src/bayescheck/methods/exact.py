"""`exact`: the target's closed form or quadrature."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from bayescheck.core.estimate import Estimate
from bayescheck.methods.base import MOST_DRAWS, Method
from bayescheck.methods.workspace import Workspace


class Exact(Method):
    """Summaries are analytic. The independent draws are for plots and derived quantities."""

    name: ClassVar[str] = "exact"
    draws: int = Field(default=4000, ge=10, le=MOST_DRAWS)

    def run(self, workspace: Workspace, rng: np.random.Generator) -> Estimate:
        posterior = workspace.target.exact()
        diagnostics = {"log_evidence": posterior.log_evidence}
        if posterior.basis == "quadrature":
            diagnostics["quadrature_error"] = posterior.error
        draws = posterior.draws(self.draws, rng)
        return Estimate("independent", draws[None], diagnostics, exact=posterior)
