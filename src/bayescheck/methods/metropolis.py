"""`metropolis`: PyMC's random walk, on the whitened fast density."""

from typing import Any, ClassVar

import numpy as np
from pydantic import Field, PositiveInt

from bayescheck.core.arrays import Array
from bayescheck.core.estimate import Estimate
from bayescheck.methods.base import MOST_DRAWS, Method
from bayescheck.methods.corroboration import judge_chains_reach
from bayescheck.methods.reporting import estimate_from
from bayescheck.methods.sampler import blind_start
from bayescheck.methods.workspace import Workspace
from bayescheck.progress import progress

# In sds, for a walk along one coordinate of a Gaussian.
BEST_STEP = 2.4


class Metropolis(Method):
    """Accepts a move with probability min(1, density ratio), in which the evidence cancels."""

    name: ClassVar[str] = "metropolis"
    draws: int = Field(default=1000, ge=10, le=MOST_DRAWS)
    chains: int = Field(default=4, ge=1, le=64)
    tune: PositiveInt = 300
    thin: PositiveInt = 2
    """Sweeps for each kept draw. A sweep proposes a move along each coordinate in turn."""

    def run(self, workspace: Workspace, rng: np.random.Generator) -> Estimate:
        density, whitening = workspace.fast, workspace.terrain.main
        z = np.empty((self.chains, self.draws, density.dimension))
        accepted = np.zeros(z.shape[:2])
        with progress("Sampling with Metropolis", self.chains * self.draws) as advance:
            for chain in range(self.chains):
                walker = _walker(workspace, rng)
                # As under NUTS, half start blind, so that R-hat can see what the search missed.
                point = {"z": rng.uniform(-2, 2, density.dimension)}
                if chain % 2:
                    point = {"z": whitening.pull(blind_start(workspace, rng))}
                for _ in range(self.tune):
                    point, _ = walker.step(point)
                walker.stop_tuning()
                for draw in range(self.draws):
                    for _ in range(self.thin):
                        point, (stats,) = walker.step(point)
                        accepted[chain, draw] += stats["accepted"] / self.thin
                    z[chain, draw] = point["z"]
                    advance()
        points = workspace.terrain.symmetries.fold(whitening.push(z))
        return estimate_from(
            workspace,
            "chain",
            points,
            rng,
            diagnostics={"acceptance_rate": float(accepted.mean())},
            sample_stats={"acceptance_rate": accepted},
            concerns=(
                *workspace.coverage(points.reshape(-1, density.dimension)),
                judge_chains_reach(workspace, points, 0, any_blind=self.chains > 1),
            ),
            remedy="raise thin or draws, or use nuts",
        )


def _walker(workspace: Workspace, rng: np.random.Generator) -> Any:
    """PyMC's step method, asking our compiled density for its ratios."""
    import pymc as pm
    from pytensor.compile import Mode

    density, whitening = workspace.fast, workspace.terrain.main

    def log_ratio(proposed: Array, current: Array) -> float:
        heights, _ = density(whitening.push(np.array([proposed, current])))
        return float(heights[0] - heights[1])

    with pm.Model():
        walker = pm.Metropolis(
            [pm.Flat("z", shape=density.dimension)],
            scaling=BEST_STEP,
            rng=rng.spawn(1)[0],
            initial_point={"z": np.zeros(density.dimension)},
            compile_kwargs={"mode": Mode(linker="py", optimizer="fast_compile")},
        )
    walker.delta_logp = log_ratio
    return walker
