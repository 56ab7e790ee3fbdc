"""`exact`: the target's closed form or quadrature."""

from dataclasses import replace
from itertools import combinations
from typing import ClassVar

import numpy as np
from pydantic import Field

from bayescheck.core.arrays import Array
from bayescheck.core.estimate import Estimate
from bayescheck.core.model import Declared
from bayescheck.core.posterior import ExactPosterior
from bayescheck.errors import Failed, InputError, Unavailable
from bayescheck.methods.base import MOST_DRAWS, Method
from bayescheck.methods.importance import Importance
from bayescheck.methods.workspace import Workspace

MOST_COMPARED = 12
# Unless the user names a number, a model with very many effects stores fewer draws.
MOST_STORED, FEWEST_DRAWS = 12_000_000, 100
# A kurtosis: 3 for one normal, and 1 for two that are far apart.
TWO_HUMPS = 2.2


class Exact(Method):
    """Summaries are analytic. The independent draws are for plots and derived quantities."""

    name: ClassVar[str] = "exact"
    draws: int = Field(default=4000, ge=10, le=MOST_DRAWS)

    def run(self, workspace: Workspace, rng: np.random.Generator) -> Estimate:
        posterior = workspace.target.exact()
        diagnostics = {"log_evidence": posterior.log_evidence}
        if posterior.basis == "quadrature":
            diagnostics["quadrature_error"] = posterior.error
        affordable = max(FEWEST_DRAWS, MOST_STORED // max(workspace.target.layout.size, 1))
        count = self.draws if "draws" in self.model_fields_set else min(self.draws, affordable)
        draws = posterior.draws(count, rng)
        estimate = Estimate("independent", draws[None], diagnostics, exact=posterior)
        if isinstance(workspace.target, Declared) or not _looks_symmetric(posterior, draws):
            return estimate
        # Quadrature has covered every copy. Naming them, and describing one, takes a search.
        try:
            copied = Importance().run(workspace, rng) if workspace.terrain.symmetries else estimate
        except (Failed, InputError, Unavailable):
            # A model with no gradient has no search, and a note is not worth a finished result.
            return estimate
        return replace(estimate, notes=copied.notes, findings=copied.findings)


def _looks_symmetric(posterior: ExactPosterior, draws: Array) -> bool:
    """Whether a quantity, or the gap between two, has mean zero and its mass to either side."""
    mean, sd = (moment[:MOST_COMPARED] for moment in posterior.moments())
    columns, mean = np.pad(draws[:, : len(mean)], ((0, 0), (1, 0))), np.pad(mean, (1, 0))
    for first, second in combinations(range(len(mean)), 2):
        squares = np.square(columns[:, first] - columns[:, second])
        is_centred = abs(mean[first] - mean[second]) < 0.01 * sd[second - 1]
        if is_centred and np.mean(squares**2) < TWO_HUMPS * np.mean(squares) ** 2:
            return True
    return False
