"""`nuts`: nutpie on the whitened fast density."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar

import numpy as np
from pydantic import Field, PositiveInt

from bayescheck.clock import check_time
from bayescheck.core.arrays import Array
from bayescheck.core.estimate import Estimate
from bayescheck.cores import available_cores
from bayescheck.methods.base import MOST_DRAWS, Method
from bayescheck.methods.gaussian import Gaussian
from bayescheck.methods.workspace import Workspace
from bayescheck.progress import progress

# After a divergence the run is repeated at the next of these, unless the user set a rate.
ACCEPTANCE_RATES = (0.95, 0.99)
MOST_GRADIENTS_TO_REPEAT = 1_000_000
START_SPREAD = 2.0
SLIGHT_MODE = 0.02
ARVIZ_NAMES = {
    "diverging": "diverging",
    "energy": "energy",
    "logp": "lp",
    "depth": "tree_depth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
    "maxdepth_reached": "reached_max_treedepth",
}


class NUTS(Method):
    """The No-U-Turn sampler. Options left unset adapt to the posterior."""

    name: ClassVar[str] = "nuts"
    draws: int = Field(default=1000, ge=10, le=MOST_DRAWS)
    """For each chain."""
    chains: int = Field(default=4, ge=1, le=64)
    tune: PositiveInt | None = None
    target_accept: float | None = Field(default=None, gt=0, lt=1)
    max_depth: int = Field(default=10, ge=1, le=20)

    def run(self, workspace: Workspace, rng: np.random.Generator) -> Estimate:
        density, terrain = workspace.fast, workspace.terrain
        first = self.target_accept or density.blueprint.target_accept
        later = [] if self.target_accept else [rate for rate in ACCEPTANCE_RATES if rate > first]
        # Whitening leaves little to tune where the posterior is nearly Gaussian.
        tune = self.tune or (200 if terrain.basins[0].misfit < 2 else 600)
        whitening, notes = terrain.main, []
        for rate in (first, *later):
            points, stats = self._sample(workspace, whitening, tune, rate, rng)
            flat = points.reshape(-1, density.dimension)
            divergences = int(stats["diverging"].sum())
            if not divergences or rate == (later or [first])[-1]:
                break
            if stats["n_steps"].sum() > MOST_GRADIENTS_TO_REPEAT:
                break
            notes.append(f"{divergences} at {rate:g}")
            tune = self.tune or 1000
            if len(np.unique(flat[:, 0])) > 10 * density.dimension:
                whitening = Gaussian.of(flat, dense=whitening.is_dense)
        repeated = (
            f"NUTS ran again at target_accept={rate:g}, after divergences ({', '.join(notes)})."
        )
        return Estimate(
            "chain",
            density.values(flat, rng).reshape(*points.shape[:2], -1),
            {"target_accept": rate, "gradients_per_draw": float(stats["n_steps"].mean())},
            stats,
            concerns=(workspace.coverage(flat),),
            notes=(repeated,) * bool(notes),
            remedy="draw more, or raise target_accept",
            points=points if whitening.is_dense else None,
        )

    def _sample(
        self,
        workspace: Workspace,
        whitening: Gaussian,
        tune: int,
        rate: float,
        rng: np.random.Generator,
    ) -> tuple[Array, dict[str, Array]]:
        with workspace.setting_up():
            import nutpie
            import pyarrow as pa

        draws, finished = self.draws, [0]

        def count(chains: list[Any]) -> None:
            finished[0] = sum(chain.finished_draws for chain in chains)

        starts = _dispersed_starts(workspace, whitening)
        sampler = nutpie.sample(
            workspace.fast.for_nutpie(whitening.mean, whitening.factor, starts),
            draws=draws,
            tune=tune,
            chains=self.chains,
            cores=min(self.chains, available_cores()),
            seed=int(rng.integers(2**63)),
            target_accept=rate,
            maxdepth=self.max_depth,
            progress_bar=False,
            progress_callback=count,
            return_raw_trace=True,
            # A blocking call would swallow Ctrl-C and return the chains so far.
            blocking=False,
        )
        trace, shown = None, 0
        try:
            with progress("Sampling with NUTS", self.chains * (tune + draws)) as advance:
                while trace is None:
                    check_time()
                    done = finished[0]
                    advance(done - shown)
                    shown = done
                    with suppress(TimeoutError):
                        trace = sampler.wait(timeout=0.1)
        except BaseException:
            sampler.cancel()
            raise
        positions, statistics = (
            [pa.record_batch(b)[tune:] for b in part] for part in trace.get_arrow_trace()
        )
        z = np.array([chain["z"].flatten().to_numpy() for chain in positions])
        stats = {
            name: np.array([chain[column].to_numpy(zero_copy_only=False) for chain in statistics])
            for column, name in ARVIZ_NAMES.items()
        }
        return whitening.push(z.reshape(self.chains, draws, -1)), stats


def _dispersed_starts(workspace: Workspace, whitening: Gaussian) -> Callable[[int], Array]:
    """Wider than the posterior, and around any of its modes, so that R-hat can see trouble."""
    terrain = workspace.terrain
    # A chain stuck in a slight mode would spoil the rest. Whether one matters is checked apart.
    basins = terrain.basins[: np.sum(terrain.shares > SLIGHT_MODE)]

    def start(seed: int) -> Array:
        rng = np.random.default_rng(seed)
        around = basins[rng.integers(len(basins))].gaussian
        return whitening.pull(
            around.push(rng.uniform(-START_SPREAD, START_SPREAD, around.dimension))
        )

    return start
