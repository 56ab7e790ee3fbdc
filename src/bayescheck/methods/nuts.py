"""`nuts`: nutpie on the whitened fast density."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from pydantic import Field, PositiveInt, PrivateAttr

from bayescheck.core.arrays import Array
from bayescheck.core.estimate import Estimate
from bayescheck.methods.base import MOST_DRAWS, Method
from bayescheck.methods.corroboration import judge_chains_reach
from bayescheck.methods.gaussian import Gaussian
from bayescheck.methods.reporting import estimate_from
from bayescheck.methods.sampler import Chain, blind_start, sample, start_near
from bayescheck.methods.search import initial_region
from bayescheck.methods.terrain import DENSE_LIMIT
from bayescheck.methods.workspace import Workspace

# After a divergence the run is repeated at the next of these, unless the user set a rate.
ACCEPTANCE_RATES = (0.95, 0.99)
MOST_GRADIENTS_TO_REPEAT = 1_000_000
START_SPREAD = 2.0
SLIGHT_MODE = 0.02
# A chain whose region holds this much less log mass than another's is stuck where nothing is.
EMPTY_REGION = 15.0
MOST_UNTHINNED = 4
LONG_TUNING = 1000
# Seven steps reach an independent draw in up to so many dimensions, if no log scale's sd is wider.
SHORT_DEPTH, MOST_FOR_SHORT_PATHS, NARROW_SCALE = 3, 1000, 0.2


@dataclass(frozen=True, eq=False)
class _Chains:
    """A finished run, from which another can go on."""

    points: Array
    stats: dict[str, Array]
    rate: float
    whitening: Gaussian
    is_blind: Array
    """Whether each chain has come all the way from the model's initial point."""
    moved: int = 0
    """How many were taken out of an empty region."""

    def stuck(self) -> Array:
        """A region's log mass is a chain's mean log density and its entropy, as if Gaussian."""
        _, draws, size = self.points.shape
        heights = self.stats["lp"].mean(axis=1)
        with np.errstate(all="ignore"):
            dense = self.whitening.is_dense and draws > 10 * size
            fits = [Gaussian.of(self.whitening.pull(own), dense=dense) for own in self.points]
            masses = heights + [fit.log_determinant for fit in fits]
        best = np.argmax(masses)
        lower = heights < heights[best] - self.stats["lp"][best].std()
        return (masses < masses[best] - EMPTY_REGION) & (lower | np.isinf(masses))

    def continued(self, rng: np.random.Generator) -> tuple[list[Chain], "_Chains"]:
        """Each from where it ended, since a fresh start might lose a second mode that was seen."""
        stuck, whitening = self.stuck(), self.whitening
        flat = self.points[~stuck].reshape(-1, whitening.dimension)
        if len(np.unique(flat[:, 0])) > 10 * min(whitening.dimension, DENSE_LIMIT // 10):
            within = self.points[~stuck] - self.points[~stuck].mean(axis=1, keepdims=True)
            dense = whitening.is_dense and len(flat) > 10 * whitening.dimension
            fitted = Gaussian.of(within.reshape(flat.shape), dense=dense).moved(flat.mean(axis=0))
            whitening = fitted if fitted.is_resolved else whitening
        starts = self.points[:, -1].copy()
        starts[stuck] = flat[rng.integers(len(flat), size=stuck.sum())]
        chains = [Chain(start, whitening) for start in starts]
        moved = self.moved + int(stuck.sum())
        return chains, replace(
            self, whitening=whitening, is_blind=self.is_blind & ~stuck, moved=moved
        )


class NUTS(Method):
    """The No-U-Turn sampler. Options left unset adapt to the posterior."""

    name: ClassVar[str] = "nuts"
    longest: ClassVar[int] = 64
    draws: int = Field(default=1000, ge=10, le=MOST_DRAWS)
    """For each chain."""
    chains: int = Field(default=4, ge=1, le=64)
    tune: PositiveInt | None = None
    target_accept: float | None = Field(default=None, gt=0, lt=1)
    max_depth: int = Field(default=10, ge=1, le=20)
    _earlier: _Chains | None = PrivateAttr(default=None)
    _thin: int = PrivateAttr(default=1)

    def after(self, earlier: Estimate) -> Self:
        following = self.model_copy()
        if isinstance(earlier.state, _Chains) and len(earlier.state.points) == self.chains:
            following._earlier = earlier.state
        return following

    def with_more_draws(self, times: int) -> Self | None:
        """Past four times the draws, they are thinned: more would only slow what reads them."""
        kept = min(times, MOST_UNTHINNED)
        if (longer := super().with_more_draws(kept)) is not None:
            longer._thin = times // kept
        return longer

    def run(self, workspace: Workspace, rng: np.random.Generator) -> Estimate:
        earlier = self._earlier
        first = earlier.rate if earlier else workspace.fast.blueprint.target_accept
        run = self._go_on(workspace, earlier, self.target_accept or first, rng)
        if run.stuck().any():
            run = self._go_on(workspace, run, run.rate, rng)
        failures = []
        for rate in () if self.target_accept else ACCEPTANCE_RATES:
            divergences = int(run.stats["diverging"].sum())
            is_cheap = run.stats["n_steps"].sum() <= MOST_GRADIENTS_TO_REPEAT
            if divergences and is_cheap and rate > run.rate:
                failures.append(f"{divergences} at {run.rate:g}")
                run = self._go_on(workspace, run, rate, rng)
        notes = []
        if failures:
            notes.append(
                f"NUTS ran again at target_accept={run.rate:g}, after divergences "
                f"({', '.join(failures)})."
            )
        if run.moved:
            notes.append(
                f"{run.moved} of the chains got stuck where there is next to no mass, and started "
                "again beside the others."
            )
        flat = run.points.reshape(-1, workspace.fast.dimension)
        reach = judge_chains_reach(workspace, run.points, run.moved, bool(run.is_blind.any()))
        return estimate_from(
            workspace,
            "chain",
            run.points,
            rng,
            diagnostics={
                "target_accept": run.rate,
                "gradients_per_draw": float(run.stats["n_steps"].mean()),
            },
            sample_stats=run.stats,
            concerns=(*workspace.coverage(flat), reach),
            notes=tuple(notes),
            remedy="draw more, or raise target_accept",
            state=run,
        )

    def _can_be_short(self, workspace: Workspace) -> bool:
        """On a standard normal, a path that goes on to its U-turn only makes draws antithetic."""
        main = workspace.terrain.main
        if not workspace.fast.blueprint.leading_scales or "max_depth" in self.model_fields_set:
            return False
        scales = main.sd[: workspace.fast.blueprint.leading_scales]
        return main.dimension <= MOST_FOR_SHORT_PATHS and bool(scales.max() < NARROW_SCALE)

    def _go_on(
        self, workspace: Workspace, earlier: _Chains | None, rate: float, rng: np.random.Generator
    ) -> _Chains:
        is_short = earlier is None and self._can_be_short(workspace)
        if earlier is None:
            chains, is_blind = _first_chains(workspace, self.chains, rng)
            tune = _first_tuning(workspace)
            earlier = _Chains(np.empty(0), {}, rate, workspace.terrain.main, is_blind)
        else:
            (chains, earlier), tune = earlier.continued(rng), LONG_TUNING
        points, stats = sample(
            workspace,
            chains,
            rng,
            draws=self.draws,
            tune=self.tune or tune,
            thin=self._thin,
            target_accept=rate,
            maxdepth=SHORT_DEPTH if is_short else self.max_depth,
        )
        if is_short:
            # The paths were meant to end there, far short of `max_depth`.
            stats["reached_max_treedepth"][:] = False
        return replace(earlier, points=points, stats=stats, rate=rate)


def _first_tuning(workspace: Workspace) -> int:
    """Whitening leaves little to tune where the posterior is nearly Gaussian."""
    is_easy = workspace.fast.blueprint.leading_scales or workspace.terrain.basins[0].misfit < 2
    return 200 if is_easy else 600


def _first_chains(
    workspace: Workspace, count: int, rng: np.random.Generator
) -> tuple[list[Chain], Array]:
    """Half start blind, so that R-hat can see what the search missed; with no search, all do."""
    terrain, blueprint = workspace.terrain, workspace.fast.blueprint
    whitening, blind = terrain.main, (count + 1) // 2
    if blueprint.scatter is not None and not whitening.is_dense:
        blind = count
    if blueprint.is_arbitrary and terrain.has_funnel:
        # A fit to a funnel may mislead, so these owe it nothing at all, as under `pm.sample`.
        whitening = initial_region(blueprint)
    # A chain stuck in a slight mode would spoil the rest. Whether one matters is checked apart.
    basins = terrain.basins[: np.sum(terrain.shares > SLIGHT_MODE)]
    chains = [
        Chain(start_near(workspace, basins[at].gaussian, START_SPREAD, rng), terrain.main)
        for at in rng.integers(len(basins), size=count - blind)
    ]
    chains += [Chain(blind_start(workspace, rng), whitening) for _ in range(blind)]
    return chains, np.arange(count) >= count - blind
