"""Choosing the inducing points, and checking afterwards that they were enough.

The measure throughout is a ratio: the variance that interpolation misses at a point, over the
posterior variance of f there. Measured against the true kernel, a posterior mean is off by up to
about that many sds, and a posterior sd by a third of that share.
"""

from typing import TYPE_CHECKING

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.layout import evenly
from bayescheck.core.verdict import Verdict
from bayescheck.terms.additive import Additive, Mode
from bayescheck.terms.gp.inducing import Envelope, Inducing, covering, in_unit_box
from bayescheck.terms.gp.kernels import JITTER
from bayescheck.terms.gp.process import Process
from bayescheck.terms.gp.residuals import finer_starts
from bayescheck.terms.gp.starts import PILOT, modes_of
from bayescheck.terms.search import NEGLIGIBLE, Surface

if TYPE_CHECKING:
    from bayescheck.terms.gp.term import GaussianProcess

# The aim is met under an envelope that is about twice as demanding as the posterior.
AIMED_RATIO, TRUSTED_RATIO, UNTRUSTED_RATIO = 0.1, 0.07, 0.25
# Up to FEW distinct inputs, all are used. Of very many, PROVISIONAL are until a term has adapted.
FEW, PROVISIONAL = 20, 30
MOST_NORMAL, MOST_LATENT = 1000, 400
ROUNDS = 4
# Length scales this many sds below the mode's, and their weights: a normal with a long tail.
TAIL = {-1.5: 0.2, 0.0: 0.5, 1.5: 0.25, 2.5: 0.04, 3.5: 0.01}
CHECKED_DRAWS, CHECKED_POINTS = 48, 300


def provisional(term: "GaussianProcess", points: Array) -> Inducing:
    if len(points) <= PILOT:
        return Inducing.complete(term.kernel, points)
    shorter = np.where([slot.name == "lengthscale" for slot in term.kernel.slots], 0.4, 1.0)
    envelope = Envelope((shorter * np.array(term.guesses))[None], np.ones(1))
    return Inducing.choose(term.kernel, points, envelope, 0.0, PROVISIONAL)


def planned(process: Process) -> Additive:
    """Find the modes under the true kernel on few points, then under inducing points on all."""
    points = process.inducing.points
    is_whole = len(points) <= PILOT
    pilot = (
        process
        if is_whole
        else process.at_rows(np.flatnonzero(np.isin(process.term.index, _pilot_points(points))))
    )
    found = pilot.with_inducing(pilot.inducing, modes_of(pilot))
    if process.is_noiseless or len(points) <= FEW:
        return (found if is_whole else _polished(process.completed(), found.model.modes)).model
    if is_whole:
        return found.with_inducing(_inducing_for(found, points)).model
    first = _inducing_for(found, points, pilot.model.count / process.model.count)
    found = _settled(process.with_inducing(first, found.model.modes))
    best, searched = found.model.modes[0], found.model.searched
    trials = [
        Mode(searched.unconstrain(start), np.minimum(best.sds, 0.2), best.height)
        for start in finer_starts(found, searched.constrain(best.free))
    ]
    if not trials:
        return found.model
    wider = found.with_inducing(found.inducing, (*found.model.modes, *trials))
    return _settled(wider.with_inducing(_inducing_for(wider, points))).model


def _settled(found: Process) -> Process:
    """Alternate between the modes under Z and a Z for the modes, until it is enough."""
    for _ in range(ROUNDS):
        tried = _polished(found, found.model.modes)
        found = tried.with_inducing(_inducing_for(tried, tried.inducing.points))
        if found.inducing.size <= 1.15 * tried.inducing.size:
            break
    return found


def fidelity(process: Process, scalars: Array) -> Verdict:
    """By the ratio at the worst point, on average over the draws' scalars."""
    if (ratio := error_ratio(process, scalars)) <= TRUSTED_RATIO:
        return Verdict("trusted")
    return Verdict(
        "caution" if ratio <= UNTRUSTED_RATIO else "untrusted",
        f"At the fitted length scales, the {process.inducing.size:,} inducing points miss a "
        f"variance of up to {ratio:.0%} of f's posterior variance, where {TRUSTED_RATIO:.0%} is "
        "allowed; use a smoother kernel, fewer inputs or a shorter range, or round the inputs to "
        "fewer values.",
    )


def error_ratio(process: Process, scalars: Array) -> float:
    if process.inducing.envelope is None:
        return 0.0
    places = covering(process.inducing.points, CHECKED_POINTS)
    missed = process.inducing.error_variance(places, _of_draws(process, scalars))
    return float(np.max(missed / _resolved(process, np.median(scalars, axis=0), places)))


def enlarged(process: Process, scalars: Array) -> Additive | None:
    """With a Z for the draws as well as for what was foreseen, unless it would be no larger."""
    inducing, most = process.inducing, _most_inducing(process)
    if inducing.envelope is None or inducing.size >= most or _is_astray(process, scalars):
        return None
    drawn = _of_draws(process, scalars)
    envelope = Envelope(
        np.vstack([drawn.thetas, inducing.envelope.thetas]),
        np.concatenate([drawn.weights, inducing.envelope.weights]),
    )
    least = _resolved(process, np.median(scalars, axis=0), inducing.chosen).min()
    larger = Inducing.choose(
        inducing.kernel, inducing.points, envelope, AIMED_RATIO / 3 * least, most
    )
    if larger.size <= inducing.size:
        return None
    return _polished(process.with_inducing(larger), process.model.modes).model


def _is_astray(process: Process, scalars: Array) -> bool:
    """Whether the draws lie where the posterior does not, so that the fault is their method's."""
    searched, best = process.model.searched, process.model.modes[0]
    if not len(searched):
        return False
    some = np.array([searched.unconstrain(own) for own in scalars[evenly(len(scalars), 5)]])
    heights = Surface(process.model)(np.vstack([best.free, some]))
    return bool(np.median(heights[1:]) < heights[0] - NEGLIGIBLE - len(searched))


def _most_inducing(process: Process) -> int:
    return MOST_NORMAL if process.is_alone and process.model.is_gaussian else MOST_LATENT


def _polished(process: Process, earlier: tuple[Mode, ...]) -> Process:
    return process.with_inducing(
        process.inducing, modes_of(process, np.array([mode.free for mode in earlier]))
    )


def _resolved(process: Process, scalars: Array, places: Array) -> Array:
    """The posterior variance of f at some points, given the scalars and the other terms."""
    conditional = process.conditional(scalars)
    _, variance = conditional.at(process.inducing.points[places])
    # No inducing points can follow f more closely than the jitter lets them.
    return np.maximum(variance, 100 * JITTER * conditional.covariance.diagonal().mean())


def _inducing_for(found: Process, points: Array, share_of_rows: float = 1.0) -> Inducing:
    centre = found.model.searched.constrain(found.model.modes[0].free)
    least = _resolved(found, centre, found.inducing.chosen).min() * share_of_rows
    return Inducing.choose(
        found.term.kernel, points, _of_modes(found), AIMED_RATIO * least, _most_inducing(found)
    )


def _of_modes(process: Process) -> Envelope:
    searched, modes = process.model.searched, process.model.modes
    shorter, larger, periods = (
        np.isin(searched.moving, process.positions(name))
        for name in ("lengthscale", "amplitude", "period")
    )
    free, weights = [], []
    for mode in (mode for mode in modes if mode.height > modes[0].height - NEGLIGIBLE):
        share = max(np.exp(mode.height - modes[0].height), 0.01)
        for at, (sds, weight) in enumerate(TAIL.items()):
            move = 0.5 * larger - sds * shorter + (-1) ** at * abs(sds) * periods
            free.append(mode.free + move * mode.sds)
            weights.append(share * weight)
    thetas, place = np.unique(
        searched.constrain(np.array(free))[:, process.theta], axis=0, return_inverse=True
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
