"""Choosing how far to centre each variable, from a short climb on the compiled density.

The pilot chooses only coordinates. If it is poor, sampling is slower, but of the same posterior.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from bayescheck.core.arrays import Array, Tensor
from bayescheck.models.user.centring import Centring, Tuning
from bayescheck.models.user.forms import Chain, Increments, Rotated
from bayescheck.models.user.recognition import LARGEST_ROTATED

ROUNDS = 3
STEPS_A_ROUND = 100
# A long vector's curvature comes from this many random signs, which is exact where it is diagonal.
PROBES = 8
FIRST_WIDTH = 1e-4
NOISE_STEP = 0.5

type Evaluate = Callable[[Array], tuple[Array, Array]]
type Tunings = dict[Tensor, Tuning]


@dataclass
class Pilot:
    centring: Centring
    density: Callable[[Tunings], Evaluate]
    symmetric: dict[Tensor, bool]
    """Variables whose elements must be treated alike, with whether their sign may flip too."""

    def tune(self) -> Tunings:
        """In the tuned coordinates, the joint mode is near the scales' marginal mode.

        So the climb does not run down a funnel, and each round improves the next one's start.
        """
        plain, tunings = self.centring.variables.start, self.centring.non_centred
        self._widths = {rv: np.full(len(t.precision), FIRST_WIDTH) for rv, t in tunings.items()}
        with np.errstate(all="ignore"):
            for done in range(ROUNDS + 1):
                plain = self._climbed(plain, tunings) if done else plain
                # Children come first, so that a parent is measured with them integrated out.
                for rv in reversed(tunings):
                    tunings = tunings | {rv: self._measured(rv, plain, tunings, local=not done)}
        return {rv: self._evened(rv, tuning) for rv, tuning in tunings.items()}

    def _climbed(self, plain: Array, tunings: Tunings) -> Array:
        evaluate = self.density(tunings)

        def objective(point: Array) -> tuple[float, Array]:
            heights, gradients = evaluate((start + units * point)[None])
            return min(-heights[0], 1e100), -units * gradients[0]

        start = self.centring.from_plain(plain[None], tunings)[0]
        units = _units(evaluate, start)
        found = optimize.minimize(
            objective, 0 * start, jac=True, method="L-BFGS-B", options={"maxiter": STEPS_A_ROUND}
        )
        top = self.centring.to_plain((start + units * found.x)[None], tunings)[0]
        return top if np.isfinite(top).all() and found.fun < 1e100 else plain

    def _measured(self, rv: Tensor, plain: Array, tunings: Tunings, *, local: bool) -> Tuning:
        """From the curvature and slope, along the variable, of all but its own prior."""
        old, places = tunings[rv], self.centring.variables.slices[rv]
        exposed = tunings | {rv: replace(old, rewritten=0.0, prior=0.0)}
        evaluate, point = self.density(exposed), self.centring.from_plain(plain[None], exposed)[0]
        form, basis = self.centring.forms[rv], old.basis
        if isinstance(form, Increments):
            evaluate, point[places] = _along_the_walk(evaluate, places), point[places].cumsum()
        curvature, slope = _secant(evaluate, point, places, self._widths[rv])
        if not (np.isfinite(curvature).all() and np.isfinite(slope).all()):
            self._widths[rv] = self._widths[rv] / 4
            return old
        x, ((scales,), (factors,)) = point[places], self.centring.scales(plain[None], rv)
        precision = own = np.maximum(curvature if curvature.ndim == 1 else np.diag(curvature), 0)
        if isinstance(form, Rotated) and rv not in self.symmetric:
            precision, basis = np.linalg.eigh(curvature)
            precision, x, slope = np.maximum(precision, 0), x @ basis, slope @ basis
        elif curvature.ndim == 2 and not isinstance(form, Chain):
            precision = np.minimum(_marginal_precision(curvature, scales), own)
        if not local:
            # Differences as wide as the posterior see past kinks, and past a tail's flatness.
            self._widths[rv] = 0.5 / np.sqrt(own + scales**-2.0)
        # Through a factor near zero, all that was measured is rounding.
        inverse = np.where((factors == 1) | (precision * scales**2 > 1e-6), 1 / factors, 0.0)
        information, noise = precision * x + slope, self._noise(evaluate, point, rv)
        return Tuning(1.0, 1.0, precision * inverse**2, information * inverse, noise, basis)

    def _noise(self, evaluate: Evaluate, point: Array, rv: Tensor) -> Array:
        """Fit 1 + p·(exp(kδ) - 1) to how the variance moves with each scale, at δ = ± a step."""
        scales, places = self.centring.noise_scales, self.centring.variables.slices[rv]
        moves = np.zeros((1 + 2 * len(scales), len(point)))
        moves[1 + np.arange(2 * len(scales)), np.repeat(scales, 2)] = [1, -1] * len(scales)
        centres, nudges = point + NOISE_STEP * moves, np.zeros_like(moves)
        factors = np.abs(self.centring.scales(centres, rv)[1])
        signs = np.random.default_rng(0).choice([-1, 1], places.stop - places.start)
        nudges[:, places] = FIRST_WIDTH * signs * np.nan_to_num(factors[0] / factors)
        bends = np.vecdot(evaluate(centres - nudges)[1] - evaluate(centres + nudges)[1], nudges)
        up, down = (bends[0] / bends[1:].reshape(-1, 2) - 1).T
        power = np.log(-up / down) / NOISE_STEP
        share = up / np.expm1(power * NOISE_STEP)
        usable = (share > 0.02) & (np.abs(power) > 0.5) & (np.abs(power) < 2.5) & (bends[0] > 0)
        share = np.where(usable, share, 0.0)
        # A sum of exactly 1 would leave the variance to rounding, far down a scale's tail.
        share /= max(share.sum() / (1 - 1e-9), 1)
        return np.array([share, np.where(usable, power, 0.0), point[scales]])

    def _evened(self, rv: Tensor, tuning: Tuning) -> Tuning:
        if rv not in self.symmetric:
            return tuning
        precision = np.full_like(tuning.precision, np.median(tuning.precision))
        centre = tuning.information.sum() / max(tuning.precision.sum(), 1e-300)
        information = precision * (0.0 if self.symmetric[rv] else centre)
        return replace(tuning, precision=precision, information=information)


def _along_the_walk(evaluate: Evaluate, places: slice) -> Evaluate:
    """The same density, with a vector of steps replaced by their running sum."""

    def of_levels(points: Array) -> tuple[Array, Array]:
        steps = points.copy()
        steps[:, places] = np.diff(points[:, places], prepend=0)
        heights, gradients = evaluate(steps)
        gradients[:, places] = -np.diff(gradients[:, places], append=0)
        return heights, gradients

    return of_levels


def _secant(evaluate: Evaluate, point: Array, places: slice, widths: Array) -> tuple[Array, Array]:
    """Minus the Hessian, or for a long vector its diagonal, and the gradient."""
    size = len(widths)
    whole = size <= LARGEST_ROTATED
    signs = np.eye(size) if whole else np.random.default_rng(0).choice([-1, 1], (PROBES, size))
    moves = np.zeros((len(signs), len(point)))
    moves[:, places] = signs * widths
    heights, gradients = evaluate(point + np.vstack([-moves, moves, 0 * moves[:1]]))
    gradients = np.where(np.isfinite(heights)[:, None], gradients[:, places], np.nan)
    below, above = np.split(gradients[:-1], 2)
    if not whole:
        probed = (below - above) * signs / (2 * widths)
        diagonal = probed.mean(axis=0)
        # Where the elements are coupled, the probes disagree, and only their average is known.
        is_coupled = probed.std(axis=0).mean() > np.abs(diagonal).mean() / 2
        return np.full(size, diagonal.mean()) if is_coupled else diagonal, gradients[-1]
    curvature = (below - above) / (2 * widths[:, None])
    return (curvature + curvature.T) / 2, gradients[-1]


def _marginal_precision(curvature: Array, scales: Array) -> Array:
    """What the data say of each element while the others are free to move within their priors."""
    strengths, directions = np.linalg.eigh(curvature * np.outer(scales, scales))
    return (1 / (directions**2 @ (1 / (1 + np.maximum(strengths, 0)))) - 1).clip(0) / scales**2


def _units(evaluate: Evaluate, point: Array) -> Array:
    """A step for each coordinate, of at most 1, so that a steep one does not stall the climb."""
    if len(point) > 10 * LARGEST_ROTATED:
        return np.ones_like(point)
    gradients = evaluate(point + FIRST_WIDTH * np.eye(len(point) + 1, len(point)))[1]
    return np.maximum(np.abs(np.diag(gradients) - gradients[-1]) / FIRST_WIDTH, 1) ** -0.5
