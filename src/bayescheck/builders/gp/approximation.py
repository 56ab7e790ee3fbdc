"""Choosing the inducing points, and checking afterwards that they were enough.

The measure throughout is a ratio: the variance that interpolation misses at a point, over the
posterior variance of f there. Measured against the true kernel, a posterior mean is off by up to
about that many sds, and a posterior sd by a third of that share.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayescheck.builders.gp.basis import Basis, Envelope, covering
from bayescheck.builders.gp.kernels import JITTER
from bayescheck.builders.gp.marginal import Marginal
from bayescheck.builders.gp.observations import Observations, evenly, in_unit_box
from bayescheck.builders.gp.process import Process
from bayescheck.builders.gp.residuals import finer_starts
from bayescheck.builders.gp.search import NEGLIGIBLE, Mode, find_modes
from bayescheck.core.arrays import Array

# The aim is met under an envelope that is about twice as demanding as the posterior.
AIMED_RATIO, TRUSTED_RATIO, UNTRUSTED_RATIO = 0.1, 0.07, 0.25
# Up to FEW distinct inputs all are used; up to PILOT the search for modes uses all.
FEW, PILOT = 20, 240
MOST_NORMAL, MOST_LATENT = 1000, 400
ROUNDS = 4
# Length scales this many sds below the mode's, and their weights: a normal with a long tail.
TAIL = {-1.5: 0.2, 0.0: 0.5, 1.5: 0.25, 2.5: 0.04, 3.5: 0.01}
CHECKED_DRAWS, CHECKED_POINTS = 48, 300


@dataclass(frozen=True, eq=False)
class Plan:
    """A basis, and the modes that it was chosen for."""

    marginal: Marginal
    modes: list[Mode]

    @property
    def centre(self) -> Array:
        """The scalars at the best mode."""
        return self.marginal.process.constrain(self.modes[0].free)


def most_inducing(seen: Observations) -> int:
    return MOST_NORMAL if seen.family.name == "normal" else MOST_LATENT


def plan(process: Process, seen: Observations) -> Plan:
    """Find the modes under the true kernel on few points, then under a basis on all."""
    whole = len(seen.points) <= PILOT
    sample = seen if whole else seen.at_points(_pilot_points(seen.points))
    pilot = Marginal(process, sample, Basis.complete(process.kernel, sample.points))
    found = Plan(pilot, find_modes(pilot))
    if process.noiseless or len(seen.points) <= FEW:
        everything = Marginal(process, seen, Basis.complete(process.kernel, seen.points))
        return found if whole else _polished(everything, found)
    if whole:
        return Plan(Marginal(process, seen, _basis_for(found, seen)), found.modes)
    found = _settled(found, _basis_for(found, seen, len(sample.y) / len(seen.y)), seen)
    trials = [
        Mode(process.unconstrain(start), np.minimum(found.modes[0].sds, 0.2), found.modes[0].height)
        for start in finer_starts(found.marginal, found.centre)
    ]
    if not trials:
        return found
    wider = Plan(found.marginal, [*found.modes, *trials])
    return _settled(wider, _basis_for(wider, seen), seen)


def _settled(found: Plan, basis: Basis, seen: Observations) -> Plan:
    """Alternate between the modes under a basis and a basis for the modes, until it is enough."""
    process = found.marginal.process
    for _ in range(ROUNDS):
        found = _polished(Marginal(process, seen, basis), found)
        tried, basis = basis, _basis_for(found, seen)
        if basis.size <= 1.15 * tried.size:
            break
    return Plan(Marginal(process, seen, basis), found.modes)


def error_ratio(marginal: Marginal, values: Array) -> float:
    """At the worst point, on average over the draws' hyperparameters."""
    if marginal.basis.envelope is None:
        return 0.0
    scalars = marginal.process.scalars_of(values)
    places = covering(marginal.seen.points, CHECKED_POINTS)
    missed = marginal.basis.error_variance(places, _of_draws(marginal.process, scalars))
    return float(np.max(missed / _resolved(marginal, np.median(scalars, axis=0), places)))


def enlarged(current: Plan, values: Array) -> Plan | None:
    """A basis for the draws as well as for what was foreseen, unless it would be no larger."""
    marginal = current.marginal
    process, seen, basis = marginal.process, marginal.seen, marginal.basis
    if basis.envelope is None or basis.size >= most_inducing(seen):
        return None
    scalars = process.scalars_of(values)
    drawn = _of_draws(process, scalars)
    envelope = Envelope(
        np.vstack([drawn.thetas, basis.envelope.thetas]),
        np.concatenate([drawn.weights, basis.envelope.weights]),
    )
    least = _resolved(marginal, np.median(scalars, axis=0), basis.chosen).min()
    larger = Basis.choose(
        process.kernel, seen.points, envelope, AIMED_RATIO / 3 * least, most_inducing(seen)
    )
    if larger.size <= basis.size:
        return None
    return _polished(replace(marginal, basis=larger), current)


def _polished(marginal: Marginal, earlier: Plan) -> Plan:
    return Plan(marginal, find_modes(marginal, np.array([mode.free for mode in earlier.modes])))


def _resolved(marginal: Marginal, scalars: Array, places: Array) -> Array:
    """The posterior variance of f at some points, given the hyperparameters."""
    conditional = marginal.conditional(scalars)
    _, variance = conditional.at(marginal.seen.points[places])
    # No basis can follow f more closely than the jitter lets it.
    return np.maximum(variance, 100 * JITTER * conditional.covariance.diagonal().mean())


def _basis_for(found: Plan, seen: Observations, share_of_rows: float = 1.0) -> Basis:
    marginal = found.marginal
    least = _resolved(marginal, found.centre, marginal.basis.chosen).min() * share_of_rows
    envelope = _of_modes(marginal.process, found.modes)
    kernel = marginal.process.kernel
    return Basis.choose(kernel, seen.points, envelope, AIMED_RATIO * least, most_inducing(seen))


def _of_modes(process: Process, modes: list[Mode]) -> Envelope:
    shorter = np.isin(process.hyper, process.positions("lengthscale"))
    larger = np.isin(process.hyper, process.positions("amplitude"))
    periods = np.isin(process.hyper, process.positions("period"))
    free, weights = [], []
    for mode in (mode for mode in modes if mode.height > modes[0].height - NEGLIGIBLE):
        share = max(np.exp(mode.height - modes[0].height), 0.01)
        for at, (sds, weight) in enumerate(TAIL.items()):
            move = 0.5 * larger - sds * shorter + (-1) ** at * abs(sds) * periods
            free.append(mode.free + move * mode.sds)
            weights.append(share * weight)
    thetas, place = np.unique(
        process.constrain(np.array(free))[:, process.theta], axis=0, return_inverse=True
    )
    return Envelope(thetas, np.bincount(place.ravel(), weights) / sum(weights))


def _of_draws(process: Process, scalars: Array) -> Envelope:
    """Draws in order of their length scales, taken more densely where those are shortest."""
    order = np.argsort(np.log(scalars[:, process.positions("lengthscale")]).sum(axis=1))
    edges = np.unique((np.linspace(0, 1, CHECKED_DRAWS + 1) ** 2 * len(order)).round().astype(int))
    middles = order[(edges[:-1] + edges[1:]) // 2]
    return Envelope(scalars[middles, process.theta], np.diff(edges) / len(order))


def _pilot_points(points: Array) -> Array:
    """Scattered points to see long length scales, and clusters of neighbours to see short ones.

    Evenly spaced ones would alias a fast cycle into a slow one.
    """
    rng = np.random.default_rng(0)
    scaled = in_unit_box(points)
    chosen = [rng.choice(len(points), PILOT // 2, replace=False)]
    for centre in evenly(len(points), 6)[1:-1]:
        distances = np.sum((scaled - scaled[centre]) ** 2, axis=1)
        neighbours = max(PILOT // 8, len(points) // 200)
        nearest = np.argsort(distances.round(12), kind="stable")[:neighbours]
        chosen.append(rng.choice(nearest, PILOT // 8, replace=False))
    return np.unique(np.concatenate(chosen))
