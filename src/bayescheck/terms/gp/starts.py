"""Where the search for a Gaussian process's modes sets out from."""

from dataclasses import replace

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.errors import InputError
from bayescheck.families import Normal
from bayescheck.terms.additive import Mode
from bayescheck.terms.gp.periods import scan_periods
from bayescheck.terms.gp.process import Process
from bayescheck.terms.search import NEGLIGIBLE, Surface, find_modes

# Up to this many distinct inputs, the search for modes uses all.
PILOT = 240
CLIMBS = 3
# Another period may lie a thousand sds away, and so set the sd with a millionth of the mass.
NEGLIGIBLE_PERIOD = 22.0
SHAPES_A_PERIOD, HOPELESS_START = 8, 35.0


def modes_of(process: Process, starts: Array | None = None) -> tuple[Mode, ...]:
    """Without `starts`, the search covers all that the table could support."""
    if (model := process.model).family.absolute_loss:
        # Laplace's method needs a smooth likelihood, and the modes only say where to look.
        normal = replace(model, response=replace(model.response, family=Normal()))
        return modes_of(Process(normal, process.term), starts)
    surface, has_periods = Surface(model), bool(learned_periods(process))
    if starts is None:
        starts = dispersed_starts(process)
        starts = (
            starts[_promising(starts, surface(starts), surface.steps(starts[0]))]
            if starts.size
            else starts
        )
        if has_periods:
            starts = np.vstack([_scanned_starts(process, surface), starts])
    if not (modes := find_modes(surface, starts, NEGLIGIBLE_PERIOD if has_periods else NEGLIGIBLE)):
        raise InputError(
            "The likelihood cannot be computed at any plausible value of the hyperparameters. "
            "Check that the priors suit the units of the table."
        )
    return modes


def dispersed_starts(process: Process) -> Array:
    """The guess, then ever shorter length scales; with several, in unequal mixtures too."""
    model, searched = process.model, process.model.searched
    lengths, amplitudes = process.positions("lengthscale"), process.positions("amplitude")
    noise = [] if model.noise is None else [model.noise]
    # Whatever an earlier search has settled of the other terms is kept.
    resting = (
        searched.constrain(model.modes[0].free)
        if model.modes and not process.is_alone
        else searched.resting.copy()
    )
    resting[process.theta], resting[noise] = (
        searched.resting[process.theta],
        searched.resting[noise],
    )
    starts = []
    for shrink in (1.0, 3.0, 0.4, 0.15, 0.05, 0.015, 0.004):
        for quiet in (1.0, 0.1) if noise else (1.0,):
            starts.append(scalars := resting.copy())
            scalars[lengths] *= shrink
            scalars[noise] *= quiet
    # The same mixtures for every table, so that the choice of inducing points needs no seed.
    rng = np.random.default_rng(0)
    for _ in range(6 * (len(lengths) + len(amplitudes) - 2)):
        starts.append(scalars := resting.copy())
        scalars[lengths] *= np.exp(rng.normal(-0.3, 1.3, len(lengths)))
        scalars[amplitudes + noise] *= np.exp(rng.uniform(-3, 0.5, len(amplitudes + noise)))
    return np.array([searched.unconstrain(scalars) for scalars in starts])


def learned_periods(process: Process) -> dict[int, int]:
    """Each one's place among the scalars, with its column among the searched ones."""
    moving = process.model.searched.moving.tolist()
    return {at: moving.index(at) for at in process.positions("period") if at in moving}


def is_scanned(process: Process) -> bool:
    """Whether a scan of its one period, on every point, has shown every mode."""
    periods = learned_periods(process)
    is_simple = process.is_alone and len(periods) == 1 and len(process.inducing.points) <= PILOT
    return is_simple and scan_periods(process, *periods).is_exhaustive


def fresh_starts(process: Process, count: int, rng: np.random.Generator) -> Array:
    """Only a few, since the search has been wide already."""
    fresh = rng.permutation(dispersed_starts(process))[: max(count // 4, 1)]
    fresh += 0.5 * Surface(process.model).steps(fresh[0]) * rng.standard_normal(fresh.shape)
    for at, column in learned_periods(process).items():
        if len(periods := scan_periods(process, at).periods):
            tried = [process.model.scalars.parameters[at].start(period) for period in periods]
            fresh[:, column] = np.resize(tried, len(fresh))
    return fresh


def _scanned_starts(process: Process, surface: Surface) -> Array:
    """The best start at each peak of each learned period's scan, the highest first."""
    shapes = dispersed_starts(process)
    best, found = shapes[np.argmax(surface(shapes))], []
    for at, column in learned_periods(process).items():
        tried = []
        for period in scan_periods(process, at).periods:
            # The best without a period takes the cycle for noise, so the guesses are tried too.
            starts = np.vstack([best, shapes[:SHAPES_A_PERIOD]])
            starts[:, column] = process.model.scalars.parameters[at].start(period)
            heights = surface(starts)
            tried.append((heights.max(), starts[np.argmax(heights)]))
        # A second period is sought beside the best of the first.
        best = max(tried, key=lambda pair: pair[0], default=(0, best))[1]
        shapes[:, column] = best[column]
        found += tried
    found.sort(key=lambda pair: -pair[0])
    kept = [start for height, start in found if height > found[0][0] - HOPELESS_START]
    return np.reshape(kept, (len(kept), shapes.shape[1]))


def _promising(starts: Array, heights: Array, steps: Array) -> list[int]:
    """The highest starts that lie well apart."""
    kept: list[int] = []
    for at in np.argsort(-heights.round(6), kind="stable"):
        apart = all(np.abs((starts[at] - starts[other]) / steps).max() > 1.5 for other in kept)
        if apart and np.isfinite(heights[at]) and len(kept) < CLIMBS + (starts.shape[1] > 4):
            kept.append(at)
    return kept
