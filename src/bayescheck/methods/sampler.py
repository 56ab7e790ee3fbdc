"""Running nutpie's chains, each from its own start and in its own whitened coordinates."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from threading import Event
from typing import Any

import numpy as np

from bayescheck.clock import POLL_SECONDS, check_time
from bayescheck.core.arrays import Array
from bayescheck.cores import available_cores
from bayescheck.methods.climbing import climb_to
from bayescheck.methods.gaussian import Gaussian
from bayescheck.methods.search import initial_region
from bayescheck.methods.workspace import Workspace
from bayescheck.progress import progress

USUAL_ACCEPTANCE = 0.8
TRIED_STARTS = 16
FAR_BELOW = 20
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


@dataclass(frozen=True)
class Chain:
    start: Array
    whitening: Gaussian


def blind_start(workspace: Workspace, rng: np.random.Generator) -> Array:
    """The model's initial point, jittered as `pm.sample` does, which owes the search nothing."""
    start = start_near(workspace, initial_region(workspace.fast.blueprint), 1.0, rng)
    main, fold = workspace.terrain.main, workspace.terrain.symmetries.fold
    height, top = workspace.fast(np.array([start, main.mean]))[0]
    if height < top - FAR_BELOW * (100 + main.dimension):
        # From so far below, a chain would only climb, and slowly. Stopping short of the top
        # leaves it the choice of a mode, and keeps it out of any funnel's neck.
        start = climb_to(workspace.fast, main.moved(fold(start)), top - 100 - 2 * main.dimension)
    return fold(start)


def start_near(
    workspace: Workspace, around: Gaussian, sds: float, rng: np.random.Generator
) -> Array:
    """Within so many sds, or closer in if the density is not finite there."""
    for reach in np.geomspace(sds, sds / 100, TRIED_STARTS):
        start = around.push(rng.uniform(-reach, reach, around.dimension))
        if np.isfinite(workspace.fast(start[None])[0][0]):
            break
    return start


def sample(
    workspace: Workspace,
    chains: Sequence[Chain],
    rng: np.random.Generator,
    *,
    draws: int,
    tune: int,
    thin: int = 1,
    target_accept: float = USUAL_ACCEPTANCE,
    **options: Any,
) -> tuple[Array, dict[str, Array]]:
    """Folded points (chains, draws, dimension), and the statistics under ArviZ's names."""
    with workspace.setting_up():
        import nutpie

    finished = [0] * len(chains)

    def count(at: int, reports: list[Any]) -> None:
        finished[at] = reports[0].finished_draws

    density = workspace.fast
    if density.blueprint.for_leapfrog and target_accept > USUAL_ACCEPTANCE:
        # A stand-in gradient loses energy however short the step, so no step would reach the aim.
        density = workspace.compile(replace(density.blueprint, for_leapfrog={}))
    stopping = Event()

    def run(at: int, seed: int) -> Any:
        """nutpie tells a start nothing of its chain, so each chain has a sampler of its own."""
        sampler = nutpie.sample(
            models[at],
            draws=draws * thin,
            tune=tune,
            target_accept=target_accept,
            chains=1,
            cores=1,
            seed=seed,
            progress_bar=False,
            progress_callback=partial(count, at),
            return_raw_trace=True,
            # A blocking call could not be stopped.
            blocking=False,
            **options,
        )
        while not stopping.is_set():
            with suppress(TimeoutError):
                return sampler.wait(timeout=POLL_SECONDS)
        return sampler.cancel()

    models = [
        density.for_nutpie(c.whitening.mean, c.whitening.factor, partial(_whitened_start, c))
        for c in chains
    ]
    total, shown = len(chains) * (tune + draws * thin), 0
    threads = ThreadPoolExecutor(min(len(chains), available_cores()))
    try:
        runs = [threads.submit(run, at, int(rng.integers(2**63))) for at in range(len(chains))]
        with progress("Sampling with NUTS", total) as advance:
            while wait(runs, POLL_SECONDS).not_done:
                check_time()
                advance((done := sum(finished)) - shown)
                shown = done
    finally:
        stopping.set()
        threads.shutdown(cancel_futures=True)
    traces = [each.result() for each in runs]
    z, stats = zip(*(_read(trace, tune, draws) for trace in traces), strict=True)
    points = np.array([chain.whitening.push(own) for chain, own in zip(chains, z, strict=True)])
    by_name = {name: np.array([own[name] for own in stats]) for name in stats[0]}
    return workspace.terrain.symmetries.fold(points), by_name


def _whitened_start(chain: Chain, seed: int) -> Array:
    """nutpie asks again, with another seed, if it cannot set out from a point."""
    nudge = np.random.default_rng(seed).normal(0, 1e-3, len(chain.start))
    return chain.whitening.pull(chain.start) + nudge


def _read(trace: Any, tune: int, draws: int) -> tuple[Array, dict[str, Array]]:
    """Thinned to `draws`. A draw counts the steps and the faults of those that it stands for."""
    import pyarrow as pa

    positions, statistics = (pa.record_batch(part[0])[tune:] for part in trace.get_arrow_trace())
    stats = {}
    for column, name in ARVIZ_NAMES.items():
        each = statistics[column].to_numpy(zero_copy_only=False).reshape(draws, -1)
        counted = name == "n_steps" or each.dtype == bool
        stats[name] = each.sum(axis=1).astype(each.dtype) if counted else each[:, -1]
    z = positions["z"].flatten().to_numpy().reshape(len(positions), -1)
    return z[len(z) // draws - 1 :: len(z) // draws], stats
