"""`map`: the mode on the natural scale."""

from typing import ClassVar

import numpy as np

from bayescheck.clock import check_time
from bayescheck.core.arrays import Array
from bayescheck.core.blueprint import JointMode, Kinks, MarginalMode
from bayescheck.core.dense import require_dense
from bayescheck.core.estimate import Estimate
from bayescheck.errors import Unavailable
from bayescheck.methods.base import Method
from bayescheck.methods.climbing import Evaluate, Peak, climb, curvature
from bayescheck.methods.gaussian import Gaussian
from bayescheck.methods.workspace import Workspace

NO_MODE = (
    "The search found no mode: the density keeps rising towards an edge, as in a funnel; use nuts."
)
GRADIENT_STEP = 1e-4
SOFTNESSES = 10.0 ** -np.arange(10)
# A second mode this much lower in log density holds no mass to speak of.
IGNORED_DROP = 8.0
OTHER_STARTS = 6
# Layouts put the parameters that tell modes apart before long vectors of latent values.
NAMED_FIRST = 4


class MAP(Method):
    """With flat priors it is maximum likelihood."""

    name: ClassVar[str] = "map"

    def run(self, workspace: Workspace, rng: np.random.Generator) -> Estimate:
        problem = workspace.target.mode_problem()
        if isinstance(problem, MarginalMode):
            modes = [(height, problem.finish(point)) for height, point in _outer_peaks(problem)]
        else:
            modes = _joint_modes(problem, workspace, rng)
        (height, mode), notes = modes[0], []
        for lower, other in modes[1:2]:
            labels = workspace.target.layout.labels
            apart = np.abs(other - mode) / (np.abs(other) + np.abs(mode) + 1e-300)
            at = int(np.argmax(apart[: len(labels)][:NAMED_FIRST]))
            notes.append(
                f"There is a second mode, lower by {height - lower:.2f} in log density, with "
                f"{labels[at]} = {other[at]:.4g} rather than {mode[at]:.4g}."
            )
        return Estimate("point", mode[None, None], {"log_density": height}, notes=tuple(notes))


def _outer_peaks(problem: MarginalMode) -> list[tuple[float, Array]]:
    if not problem.starts.size:
        return [(problem.log_density(problem.starts[0]), problem.starts[0])]
    return _peaks(_with_gradients(problem), problem.starts, 1.0)


def _joint_modes(
    problem: JointMode, workspace: Workspace, rng: np.random.Generator
) -> list[tuple[float, Array]]:
    blueprint = problem.blueprint
    require_dense(len(blueprint.start))
    density = workspace.compile(blueprint)
    if problem.kinks is not None:
        point = _slide(density, problem.kinks, blueprint.start)
        peaks = [(float(density(point[None])[0][0]), point)]
    else:
        others = blueprint.other_starts(OTHER_STARTS, rng)
        peaks = _peaks(density, np.vstack([blueprint.start, *others]), blueprint.spread)
    return [(height, density.values(point[None])[0]) for height, point in peaks]


def _peaks(evaluate: Evaluate, starts: Array, spread: Array | float) -> list[tuple[float, Array]]:
    """The distinct modes reached from the starts, the highest first."""
    scales = np.ones(starts.shape[1]) * spread
    climbs = [climb(evaluate, Gaussian(start, scales)) for start in starts]
    climbs.sort(key=lambda peak: -peak.height)
    reached = [peak for peak in climbs if peak.stationary]
    # A lower stationary point is no mode of a density that rises without bound elsewhere.
    if not reached or climbs[0].height > reached[0].height + 1e-3:
        raise Unavailable(NO_MODE)
    kept: list[Peak] = reached[:1]
    for peak in reached[1:]:
        apart = all(np.sum(other.gaussian.pull(peak.gaussian.mean) ** 2) > 1 for other in kept)
        if apart and peak.quadratic and peak.height > kept[0].height - IGNORED_DROP:
            kept.append(peak)
    return [(peak.height, peak.gaussian.mean) for peak in kept]


def _with_gradients(problem: MarginalMode) -> Evaluate:
    def height(point: Array) -> float:
        check_time()
        try:
            return float(problem.log_density(point))
        except (ArithmeticError, RuntimeError, ValueError):
            # A trial step can be so far out that a factorisation fails there.
            return -np.inf

    def evaluate(points: Array) -> tuple[Array, Array]:
        steps = GRADIENT_STEP * np.eye(points.shape[1])
        rises = [
            [height(point + step) - height(point - step) for step in steps] for point in points
        ]
        heights = np.array([height(point) for point in points])
        gradients = np.reshape(rises, points.shape) / (2 * GRADIENT_STEP)
        usable = np.isfinite(heights) & np.isfinite(gradients).all(axis=1)
        return np.where(usable, heights, -np.inf), np.where(usable[:, None], gradients, 0.0)

    return evaluate


def _slide(evaluate: Evaluate, kinks: Kinks, point: Array) -> Array:
    """Newton's method with each |r| softened to √(r² + ε²), as ε falls to 1e-9 sd."""
    lengths = np.linalg.norm(kinks.matrix, axis=1)
    for softness in SOFTNESSES:
        for _ in range(50):
            point, gain = _softened_step(evaluate, kinks, point, softness * lengths + 1e-300)
            if gain < 1e-4 * softness:
                break
    if not gain < 1e-6:
        raise Unavailable(NO_MODE)
    return point


def _softened_step(
    evaluate: Evaluate, kinks: Kinks, point: Array, epsilon: Array
) -> tuple[Array, float]:
    matrix, weights = kinks.matrix, kinks.weights(point)

    def without_kinks(points: Array) -> tuple[Array, Array]:
        heights, gradients = evaluate(points)
        residuals = points @ matrix.T - kinks.locations
        return heights + np.abs(residuals) @ weights, gradients + (
            np.sign(residuals) * weights
        ) @ matrix

    def softened(at: Array) -> float:
        soft = np.hypot(matrix @ at - kinks.locations, epsilon)
        return float(without_kinks(at[None])[0][0] - weights @ soft)

    residuals = matrix @ point - kinks.locations
    soft = np.hypot(residuals, epsilon)
    slope = without_kinks(point[None])[1][0] - (weights * residuals / soft) @ matrix
    bend = curvature(without_kinks, Gaussian(point, np.ones(len(point))))
    bend += (matrix.T * (weights * (epsilon / soft) ** 2 / soft)) @ matrix
    eigenvalues, directions = np.linalg.eigh(bend)
    step = directions @ (directions.T @ slope / np.maximum(np.abs(eigenvalues), 1e-6))
    gain, height = float(slope @ step), softened(point)
    for _ in range(60):
        if softened(point + step) >= height - 1e-14 * abs(height):
            return point + step, gain
        step = step / 2
    return point, 0.0
