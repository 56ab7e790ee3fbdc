"""A cheap search for the modes of the hyperparameters' posterior, before any method runs."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import optimize

from bayescheck.builders.gp.marginal import Marginal, Pseudo
from bayescheck.builders.gp.observations import Observations
from bayescheck.builders.gp.periods import scan_periods
from bayescheck.builders.gp.process import Process
from bayescheck.clock import check_time
from bayescheck.core.arrays import Array, Json
from bayescheck.errors import InputError

CLIMBS = 3
# A mode this far below the best, in log density, is forgotten.
NEGLIGIBLE = 8.0
# In steps: the differences for a gradient and for a curvature.
NUDGE, STRIDE = 1e-5, 0.03
WIDEST = 1.5
# Another period may lie a thousand sds away, and so set the sd with a millionth of the mass.
NEGLIGIBLE_PERIOD = 22.0
SHAPES_A_PERIOD, HOPELESS_START = 8, 35.0


@dataclass(frozen=True, eq=False)
class Mode:
    """Of the unconstrained hyperparameters' density, with its Jacobian."""

    free: Array
    sds: Array
    height: float

    def to_json(self) -> Json:
        return {"free": self.free.tolist(), "sds": self.sds.tolist(), "height": self.height}

    @classmethod
    def from_json(cls, stored: Json) -> "Mode":
        return cls(np.array(stored["free"]), np.array(stored["sds"]), stored["height"])


class Surface:
    """The log posterior of the hyperparameters. Each inner search starts where the last ended."""

    def __init__(self, marginal: Marginal, *, jacobian: bool = True) -> None:
        self.marginal, self.jacobian = marginal, jacobian
        self.near: Pseudo | None = None

    def __call__(self, free: Array) -> Array:
        """At each row of `free`."""
        process = self.marginal.process
        with np.errstate(all="ignore"):
            heights = process.log_prior(free, jacobian=self.jacobian)
            for at, scalars in enumerate(process.constrain(free)):
                check_time()
                likelihood, self.near = self.marginal.log_likelihood(scalars, self.near)
                heights[at] += likelihood
        return np.where(np.isfinite(heights), heights, -np.inf)


def find_modes(marginal: Marginal, starts: Array | None = None) -> list[Mode]:
    """The best first. Without `starts`, the search covers all that the table could support."""
    process, surface = marginal.process, Surface(marginal)
    if not process.hyper:
        return [Mode(np.empty(0), np.empty(0), 0.0)]
    if starts is None:
        starts = dispersed_starts(process, marginal.seen)
        heights = surface(starts)
        starts = starts[_promising(starts, heights, steps_at(process, marginal.seen, starts[0]))]
        if learned_periods(process):
            starts = np.vstack([scanned_starts(marginal, surface), starts])
    negligible = NEGLIGIBLE_PERIOD if learned_periods(process) else NEGLIGIBLE
    modes: list[Mode] = []
    for start in starts:
        steps = steps_at(process, marginal.seen, start)
        free, height = _climb(surface, start, steps, modes)
        is_new = not any(_is_near(free, mode) and height < mode.height + 0.5 for mode in modes)
        if is_new and height > max((m.height for m in modes), default=-np.inf) - negligible:
            modes.append(Mode(free, _widths(surface, free, steps), height))
    if not modes:
        raise InputError(
            "The likelihood cannot be computed at any plausible value of the hyperparameters. "
            "Check that the priors suit the units of the table."
        )
    modes.sort(key=lambda mode: -mode.height)
    return [mode for mode in modes if mode.height > modes[0].height - negligible]


def dispersed_starts(process: Process, seen: Observations) -> Array:
    """The guess, then ever shorter length scales; with several, in unequal mixtures too."""
    lengths, amplitudes = process.positions("lengthscale"), process.positions("amplitude")
    noise = [at for name, at in process.auxiliary.items() if name == "sigma"]
    starts = []
    for shrink in (1.0, 3.0, 0.4, 0.15, 0.05, 0.015, 0.004):
        for quiet in (1.0, 0.1) if noise else (1.0,):
            scalars = process.resting.copy()
            scalars[lengths] *= shrink
            scalars[noise] *= quiet
            starts.append(scalars)
    # The same mixtures for every table, so that the choice of a basis needs no seed.
    rng = np.random.default_rng(0)
    for _ in range(6 * (len(lengths) + len(amplitudes) - 2)):
        scalars = process.resting.copy()
        scalars[lengths] *= np.exp(rng.normal(-0.3, 1.3, len(lengths)))
        scalars[amplitudes + noise] *= np.exp(rng.uniform(-3, 0.5, len(amplitudes + noise)))
        starts.append(scalars)
    return np.array([process.unconstrain(scalars) for scalars in starts])


def learned_periods(process: Process) -> list[int]:
    return [at for at in process.positions("period") if at in process.hyper]


def scanned_starts(marginal: Marginal, surface: Surface) -> Array:
    """The best start at each peak of each learned period's scan, the highest first."""
    process, seen = marginal.process, marginal.seen
    shapes = dispersed_starts(process, seen)
    best, found = shapes[np.argmax(surface(shapes))], []
    for at in learned_periods(process):
        column, tried = process.hyper.index(at), []
        for period in scan_periods(process, seen, at).periods:
            # The best without a period takes the cycle for noise, so the guesses are tried too.
            starts = np.vstack([best, shapes[:SHAPES_A_PERIOD]])
            starts[:, column] = process.scalars[at].start(period)
            heights = surface(starts)
            tried.append((heights.max(), starts[np.argmax(heights)]))
        # A second period is sought beside the best of the first.
        best = max(tried, key=lambda pair: pair[0], default=(0, best))[1]
        shapes[:, column] = best[column]
        found += tried
    found.sort(key=lambda pair: -pair[0])
    kept = [start for height, start in found if height > found[0][0] - HOPELESS_START]
    return np.reshape(kept, (len(kept), len(process.hyper)))


def steps_at(process: Process, seen: Observations, free: Array) -> Array:
    """A move in each hyperparameter that changes the fit about as much as a factor of e in ℓ."""
    steps, scalars = np.ones(len(process.scalars)), process.constrain(free)
    if process.intercept.support == (-np.inf, np.inf):
        steps[0] = process.unit
    for at in process.positions("period"):
        span = np.ptp(seen.points[:, process.kernel.slots[at - 1].input])
        steps[at] = scalars[at] / max(4 * span, 4 * scalars[at])
    return steps[process.hyper]


def _promising(starts: Array, heights: Array, steps: Array) -> list[int]:
    """The highest starts that lie well apart."""
    kept: list[int] = []
    for at in np.argsort(-heights.round(6), kind="stable"):
        apart = all(np.abs((starts[at] - starts[other]) / steps).max() > 1.5 for other in kept)
        if apart and np.isfinite(heights[at]) and len(kept) < CLIMBS + (starts.shape[1] > 4):
            kept.append(at)
    return kept


def _is_near(free: Array, mode: Mode) -> bool:
    return bool((np.abs(free - mode.free) < mode.sds).all())


def _climb(surface: Surface, start: Array, steps: Array, known: list[Mode]) -> tuple[Array, float]:
    stencil = np.vstack([np.zeros(len(start)), NUDGE * np.eye(len(start))])
    base = surface(start[None])[0]
    if not np.isfinite(base):
        return start, -np.inf

    def descent(moved: Array) -> tuple[float, Array]:
        heights = surface(start + steps * (moved + stencil)) - base
        if not np.isfinite(heights).all():
            return 1e6, np.zeros(len(start))
        return -heights[0], (heights[0] - heights[1:]) / NUDGE

    def stop_at_known_mode(moved: Array) -> None:
        if any(_is_near(start + steps * moved, mode) for mode in known):
            raise StopIteration

    found = optimize.minimize(
        descent,
        np.zeros(len(start)),
        jac=True,
        method="BFGS",
        callback=stop_at_known_mode,
        options={"gtol": 0.05, "xrtol": 1e-4, "maxiter": 60},
    )
    return start + steps * found.x, float(base - found.fun)


def _widths(surface: Surface, free: Array, steps: Array) -> Array:
    """Marginal sds from the curvature, no wider than a prior would make them."""
    moves, size = np.diag(STRIDE * steps), len(free)
    pairs = list(combinations(range(size), 2))
    stencil = np.vstack([np.zeros(size), moves, -moves, *(moves[i] + moves[j] for i, j in pairs)])
    heights = surface(free + stencil)
    if not np.isfinite(heights).all():
        return steps
    up, down, both = np.split(heights[1:] - heights[0], [size, 2 * size])
    curvature = np.diag(-up - down)
    for (i, j), height in zip(pairs, both, strict=True):
        curvature[i, j] = curvature[j, i] = up[i] + up[j] - height
    eigenvalues, vectors = np.linalg.eigh(curvature / STRIDE**2)
    return steps * np.sqrt(vectors**2 @ (1 / np.maximum(eigenvalues, WIDEST**-2)))
