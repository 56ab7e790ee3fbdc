"""`smc`: adaptive tempering from the prior, which weighs modes and gives the evidence."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from bayescheck.core.estimate import Estimate
from bayescheck.core.verdict import Provisional, Verdict
from bayescheck.errors import Unavailable
from bayescheck.methods.base import MOST_DRAWS, Method
from bayescheck.methods.corroboration import MOST_BY_LUCK, can_temper, may_hide_modes
from bayescheck.methods.reporting import estimate_from
from bayescheck.methods.tempering import LEAST_FINDERS, PARTICLES, RUNS
from bayescheck.methods.terrain import DENSE_LIMIT
from bayescheck.methods.workspace import Workspace

IN_A_FUNNEL = Verdict(
    "caution", "The posterior is a funnel, whose neck the particles may not reach; use nuts."
)
DRIFTING = Verdict(
    "caution",
    "The particles never stopped drifting outwards, so the tails are heavier than they show; use "
    "proper priors with lighter tails.",
)
BY_LUCK = Provisional(
    "caution",
    f"Fewer than {LEAST_FINDERS} of the runs found one of the modes, so another may have escaped "
    "them all; draw more.",
)


class SMC(Method):
    """Sequential Monte Carlo. Its independent runs are checked against each other, as chains."""

    name: ClassVar[str] = "smc"
    draws: int = Field(default=PARTICLES, ge=50, le=MOST_DRAWS)
    """The particles of each run."""
    chains: int = Field(default=RUNS, ge=2, le=64)
    """Independent runs."""

    def run(self, workspace: Workspace, rng: np.random.Generator) -> Estimate:
        size = workspace.fast.dimension
        if size > DENSE_LIMIT:
            raise Unavailable(
                f"Tempering {size:,} parameters would take too many stages, and the limit is "
                f"{DENSE_LIMIT}; use nuts."
            )
        if (self.chains, self.draws) == (RUNS, PARTICLES):
            tempered = workspace.tempered
        else:
            tempered = workspace.temper(self.chains, self.draws, rng)
        diagnostics = {
            "stages": tempered.stages,
            "gradients_per_draw": tempered.evaluations / (self.chains * self.draws),
        }
        if workspace.target.description.proper:
            diagnostics["log_evidence"] = tempered.log_evidence
            diagnostics["log_evidence_se"] = tempered.log_evidence_se
        concerns: list[Verdict] = [BY_LUCK] * bool(tempered.by_luck.mean() > MOST_BY_LUCK)
        concerns += [DRIFTING] * (not tempered.is_settled)
        return estimate_from(
            workspace,
            "chain",
            tempered.points,
            rng,
            diagnostics=diagnostics,
            concerns=(*concerns, *[IN_A_FUNNEL] * workspace.terrain.has_funnel),
            remedy="draw more, or use nuts",
        )


class AffordableSMC(SMC):
    """For `auto`, which does not temper a large problem."""

    def run(self, workspace: Workspace, rng: np.random.Generator) -> Estimate:
        if not (can_temper(workspace) and self._is_wanted(workspace)):
            raise Unavailable("Tempering would not repay its cost here; name smc to run it.")
        return super().run(workspace, rng)

    def _is_wanted(self, workspace: Workspace) -> bool:
        """Under a flat prior, particles may agree only because they all set out from one place."""
        return workspace.target.description.proper


class SMCForModes(AffordableSMC):
    """For `auto`, ahead of cheaper methods, which are as good where there is one mode."""

    def with_more_draws(self, times: int) -> None:
        """Those methods may do better at less cost, now that they can be checked against it."""

    def _is_wanted(self, workspace: Workspace) -> bool:
        return may_hide_modes(workspace)
