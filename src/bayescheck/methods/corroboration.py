"""Evidence that a result has missed no mode, from sources that owe the search nothing.

One search feeds every method, so its miss would blind them all. Chains from the model's initial
point are a cheap second source. Where modes are possible, tempering from the prior is a third.
"""

from collections.abc import Callable

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.verdict import Verdict
from bayescheck.errors import Failed, OutOfTime
from bayescheck.methods.sampler import Chain, blind_start, sample
from bayescheck.methods.workspace import Workspace

# Tempering takes about half a million gradients, so unasked it is for small problems. A declared
# model's numbers are summaries, on which it does more work than a user's model does on its rows.
MOST_TEMPERED_DIMENSIONS = 50
MOST_TEMPERED_NUMBERS = {True: 20_000, False: 10_000}
BLIND_CHAINS, BLIND_DRAWS = 2, 20
# A chain that has not arrived after the first is given the second.
BLIND_TUNING = (60, 500)
# A draw with this log weight would be worth all the rest of an importance sample.
UNCOVERED = 8.0
# In within-chain sds: chains whose means lie this far apart are in different modes.
APART = 4.0
# The largest gap between two distribution functions, for `caution` and for `untrusted`.
GAPS = (0.1, 0.2)
MOST_GROWTH = 1.15
MOST_BY_LUCK = 0.02
TRUSTED = Verdict("trusted")


def can_temper(workspace: Workspace) -> bool:
    density = workspace.fast
    most = MOST_TEMPERED_NUMBERS[density.blueprint.is_arbitrary]
    return density.dimension <= MOST_TEMPERED_DIMENSIONS and density.blueprint.data_size <= most


def may_hide_modes(workspace: Workspace) -> bool:
    blueprint, terrain = workspace.fast.blueprint, workspace.terrain
    if blueprint.scatter is None or blueprint.modes is not None:
        return terrain.is_rugged
    several = blueprint.is_arbitrary and len(terrain.basins) > 1
    return several or terrain.is_rugged or workspace.has_strays


def judge_chains_reach(workspace: Workspace, points: Array, moved: int, any_blind: bool) -> Verdict:
    """Of chains, some of which may have been `moved` out of a mode with no mass."""
    gaps = np.ptp(points.mean(axis=1), axis=0)
    if len(points) > 1 and (gaps > APART * points.std(axis=1).mean(axis=0)).any():
        # R-hat will object to these, so they need no second opinion.
        workspace.has_strays = True
        return TRUSTED
    workspace.has_strays |= moved > 0
    if may_hide_modes(workspace) and can_temper(workspace):
        return _against_tempering(workspace, points.reshape(-1, points.shape[2]))
    if any_blind or _are_modes_known(workspace):
        return TRUSTED
    return _unconfirmed("No chain reached this mode from the model's initial point")


def judge_proposal_reach(
    workspace: Workspace,
    points: Array,
    log_weight: Callable[[Array], Array],
    rng: np.random.Generator,
) -> Verdict:
    """Of importance draws. `log_weight` is that of any point, relative to the mean weight."""
    if not may_hide_modes(workspace):
        if _are_modes_known(workspace) or _blind_chains_arrive(workspace, log_weight, rng):
            return TRUSTED
        workspace.has_strays = True
    if can_temper(workspace):
        return _against_tempering(workspace, points)
    if workspace.terrain.is_rugged:
        return _unconfirmed("The search met too many modes to have found them all")
    if workspace.has_strays or not _blind_chains_arrive(workspace, log_weight, rng):
        return _unconfirmed("A chain from the model's initial point ended where no draw is")
    return TRUSTED


def _are_modes_known(workspace: Workspace) -> bool:
    blueprint = workspace.fast.blueprint
    scanned = blueprint.modes is not None and not workspace.terrain.is_rugged
    return blueprint.scatter is None or scanned


def _unconfirmed(why: str) -> Verdict:
    return Verdict("caution", f"{why}, so a mode may be missing; use smc.")


def _blind_chains_arrive(
    workspace: Workspace, log_weight: Callable[[Array], Array], rng: np.random.Generator
) -> bool:
    main = workspace.terrain.main
    # Where no search ran they are the only evidence, so there are as many as under NUTS.
    count = BLIND_CHAINS if main.is_dense else 2 * BLIND_CHAINS
    chains = [Chain(blind_start(workspace, rng), main) for _ in range(count)]
    for tune in BLIND_TUNING:
        points, stats = sample(workspace, chains, rng, draws=BLIND_DRAWS, tune=tune, maxdepth=7)
        weights = np.reshape(log_weight(points.reshape(-1, main.dimension)), points.shape[:2])
        # Far below the mass, both densities are next to nothing, and their ratio says little.
        lowest = workspace.fast(main.mean[None])[0][0] - 2 * main.dimension - 20
        lost = (np.median(weights, axis=1) > UNCOVERED / 2) | (stats["lp"].max(axis=1) < lowest)
        if not (lost | (weights.max(axis=1) > UNCOVERED)).any():
            return True
        chains = [Chain(own[-1], main) for own in points]
    return False


def _against_tempering(workspace: Workspace, points: Array) -> Verdict:
    try:
        tempered = workspace.tempered
    except OutOfTime:
        raise
    except Failed:
        return Verdict("caution", "Tempering failed, so nothing shows that no mode is missing.")
    particles = tempered.points.reshape(-1, points.shape[1])
    gap = max(map(_largest_gap, np.sort(points.T), np.sort(particles.T)))
    mean, sd = points.mean(axis=0), points.std(axis=0) + 1e-300
    beyond = (particles < points.min(axis=0) - 2 * sd) | (particles > points.max(axis=0) + 2 * sd)
    growth = np.sqrt(1 + np.mean(beyond * np.square((particles - mean) / sd), axis=0).max())
    if gap > GAPS[0] or growth > MOST_GROWTH:
        return Verdict(
            "untrusted" if gap > GAPS[1] else "caution",
            "The posterior has several modes, and tempering from the prior puts the mass "
            "elsewhere; use smc.",
        )
    if tempered.by_luck.mean() > MOST_BY_LUCK:
        return _unconfirmed("Few runs of tempering from the prior reached these draws")
    return TRUSTED


def _largest_gap(first: Array, second: Array) -> float:
    """The Kolmogorov-Smirnov distance of two sorted samples."""
    both = np.concatenate([first, second])
    below = [np.searchsorted(own, both, side="right") / len(own) for own in (first, second)]
    return float(np.abs(below[0] - below[1]).max())
