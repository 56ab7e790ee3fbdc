"""`metropolis`: PyMC's random walk, on the whitened fast density."""

from typing import Any, ClassVar

import numpy as np
from pydantic import Field, PositiveInt

from bayescheck.core.arrays import Array
from bayescheck.core.estimate import Estimate
from bayescheck.methods.base import MOST_DRAWS, Method
from bayescheck.methods.workspace import Workspace
from bayescheck.progress import progress

MOST_THINNING = 20


class Metropolis(Method):
    """Accepts a move with probability min(1, density ratio), in which the evidence cancels."""

    name: ClassVar[str] = "metropolis"
    draws: int = Field(1000, ge=10, le=MOST_DRAWS)
    chains: int = Field(4, ge=1, le=64)
    tune: PositiveInt = 1000
    thin: PositiveInt | None = None
    """Steps for each kept draw. A walk needs about 3 per dimension to forget where it was."""

    def run(self, workspace: Workspace, rng: np.random.Generator) -> Estimate:
        density, whitening = workspace.fast, workspace.terrain.main
        thin = self.thin or min(density.dimension + 2, MOST_THINNING)
        z = np.empty((self.chains, self.draws, density.dimension))
        accepted = np.zeros(z.shape[:2])
        with progress("Sampling with Metropolis", self.chains * self.draws) as advance:
            for chain in range(self.chains):
                walker = _walker(workspace, rng)
                point = {"z": rng.uniform(-2, 2, density.dimension)}
                for _ in range(self.tune):
                    point, _ = walker.step(point)
                walker.stop_tuning()
                for draw in range(self.draws):
                    for _ in range(thin):
                        point, (stats,) = walker.step(point)
                        accepted[chain, draw] += stats["accepted"] / thin
                    z[chain, draw] = point["z"]
                    advance()
        points = whitening.push(z.reshape(-1, density.dimension))
        return Estimate(
            "chain",
            density.values(points, rng).reshape(self.chains, self.draws, -1),
            {"acceptance_rate": float(accepted.mean())},
            {"acceptance_rate": accepted},
            concerns=(workspace.terrain.coverage(points),),
            remedy="raise thin or draws, or use nuts",
        )


def _walker(workspace: Workspace, rng: np.random.Generator) -> Any:
    """A PyMC step method over a model whose one term is our compiled density."""
    import pymc as pm
    import pytensor
    import pytensor.tensor as pt

    density, whitening = workspace.fast, workspace.terrain.main
    recent: dict[bytes, Array] = {}

    @pytensor.wrap_py(itypes=[pt.dvector], otypes=[pt.dscalar])
    def log_density(z: Array) -> Array:
        # Each step asks again for the density where the walk stands, which is one of the last two.
        height = recent.pop(key := z.tobytes(), None)
        recent[key] = np.array(density(whitening.push(z[None]))[0][0]) if height is None else height
        if len(recent) > 3:
            del recent[next(iter(recent))]
        return recent[key]

    with pm.Model():
        z = pm.Flat("z", shape=density.dimension)
        pm.Potential("density", log_density(z))
        walker = pm.Metropolis(
            [z],
            S=np.eye(density.dimension),
            scaling=2.38 / np.sqrt(density.dimension),
            blocked=True,
            rng=rng.spawn(1)[0],
            initial_point={"z": np.zeros(density.dimension)},
            compile_kwargs={"mode": pytensor.compile.Mode(linker="py", optimizer="fast_compile")},
        )
    return walker
