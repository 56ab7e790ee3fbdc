"""A batch of points under a tempered density, and Metropolis moves of all of them at once."""

from dataclasses import dataclass, field
from math import ceil

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.methods.climbing import Evaluate
from bayescheck.methods.diffuse import Diffuse
from bayescheck.methods.gaussian import Gaussian

AIMED_ACCEPTANCE = 0.6
# In whitened units: a quarter of an orbit, after which a Gaussian's draw has forgotten its start.
TRAJECTORY = 1.5
MOST_LEAPFROGS = 8
# The sd of the log of the factor by which a distance is stretched.
STRETCH = 1.5
POINTS_A_DENSE_DIMENSION = 6


@dataclass(frozen=True, eq=False)
class Path:
    """The densities diffuse^(1 - β) · posterior^β."""

    evaluate: Evaluate
    diffuse: Diffuse

    def at(self, points: Array) -> "Particles":
        (base, base_slopes), (heights, slopes) = self.diffuse(points), self.evaluate(points)
        return Particles(points, base, base_slopes, heights, slopes)


@dataclass(frozen=True, eq=False)
class Particles:
    points: Array
    base: Array
    base_slopes: Array
    heights: Array
    slopes: Array

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, chosen: Array) -> "Particles":
        return Particles(*(part[chosen] for part in vars(self).values()))

    @property
    def log_ratios(self) -> Array:
        """The log likelihood, were the diffuse density the prior itself."""
        return self.heights - self.base

    def tempered(self, beta: float) -> Array:
        return self.base + beta * self.log_ratios

    def force(self, beta: float) -> Array:
        return (1 - beta) * self.base_slopes + beta * self.slopes

    def accept(self, proposed: "Particles", log_odds: Array, rng: np.random.Generator) -> float:
        """Take each proposal with its chance, in place, and give the share that was taken."""
        taken = -rng.standard_exponential(len(self)) < log_odds
        for own, new in zip(vars(self).values(), vars(proposed).values(), strict=True):
            own[taken] = new[taken]
        return float(taken.mean())


@dataclass
class Mover:
    """Moves that leave a tempered density as it is, tuned on the particles that they move."""

    path: Path
    rng: np.random.Generator
    steps: list[float] = field(default_factory=lambda: [0.6, 0.6])
    """For each of the two metrics."""
    sweeps: int = 0
    evaluations: int = 0

    def sweep(self, particles: Particles, beta: float) -> None:
        self.sweeps += 1
        with np.errstate(all="ignore"):
            self._glide(particles, beta, self.sweeps % 2)
            self._leap(particles, beta)
            self._redraw(particles, beta)

    def at(self, points: Array) -> Particles:
        self.evaluations += len(points)
        return self.path.at(points)

    def stretch(self, particles: Particles, bulk: Gaussian, directions: Array) -> None:
        """Multiply the distance from the bulk along one of some whitened directions, at β = 1.

        The other moves take steps of the cloud's own size, and never fill a tail that falls as a
        power. In the log of the distance, such a tail is short.
        """
        along = directions[self.rng.integers(len(directions), size=len(particles))]
        z, logs = bulk.pull(particles.points), self.rng.normal(0, STRETCH, len(particles))
        with np.errstate(all="ignore"):
            moved = self.at(bulk.push(z + (np.expm1(logs) * np.vecdot(z, along))[:, None] * along))
            particles.accept(moved, moved.heights - particles.heights + logs, self.rng)

    def _glide(self, particles: Particles, beta: float, which: int) -> None:
        """Hamiltonian dynamics. Each particle has its own step, since modes differ in width."""
        force, rng = particles.force(beta), self.rng
        metric = _metric(particles.points, force, is_local=bool(which))
        step = self.steps[which] * np.exp(rng.normal(0, 0.5, (len(particles), 1)))
        momentum = rng.normal(size=(len(force), metric.dimension))
        before = particles.tempered(beta) - np.square(momentum).sum(axis=1) / 2
        moved, kick = particles, step / 2 * metric.pull_gradient(force)
        for _ in range(min(ceil(TRAJECTORY / self.steps[which]), MOST_LEAPFROGS)):
            momentum += kick
            moved = self.at(moved.points + step * metric.push(momentum))
            momentum += (kick := step / 2 * metric.pull_gradient(moved.force(beta)))
        after = moved.tempered(beta) - np.square(momentum).sum(axis=1) / 2
        taken = particles.accept(moved, after - before, rng)
        self.steps[which] *= float(np.exp(1.5 * (taken - AIMED_ACCEPTANCE)))

    def _leap(self, particles: Particles, beta: float) -> None:
        """Add the gap between two other particles, which can carry one from mode to mode."""
        count, size = particles.points.shape
        first, second = particles.points[self.rng.integers(count, size=(2, count))]
        reach = np.where(self.rng.random(count) < 0.5, 1.0, self.rng.random(count) / size**0.5)
        moved = self.at(particles.points + reach[:, None] * (first - second))
        particles.accept(moved, moved.tempered(beta) - particles.tempered(beta), self.rng)

    def _redraw(self, particles: Particles, beta: float) -> None:
        """Draw one coordinate afresh from the diffuse density, which can find an empty mode."""
        count, size = particles.points.shape
        fresh, rows = self.path.diffuse.draw(count, self.rng), np.arange(count)
        columns = self.rng.integers(size, size=count)
        points = particles.points.copy()
        points[rows, columns] = fresh[rows, columns]
        # One of several sorted keys is not a draw of the diffuse density on its own.
        for symmetry in self.path.diffuse.symmetries.each:
            touched = np.ix_(np.isin(columns, symmetry.keys), symmetry.keys)
            points[touched] = fresh[touched]
        moved = self.at(points)
        particles.accept(moved, beta * (moved.log_ratios - particles.log_ratios), self.rng)


def _metric(points: Array, force: Array, *, is_local: bool) -> Gaussian:
    """The inverse covariance of the gradients, which is the width within a mode; or its geometric
    mean with the covariance of the points, which spans them all.
    """
    count, size = points.shape
    reach = np.quantile(np.abs(force), 0.9, axis=0) + 1e-300
    standard = force / reach
    # A few particles against a wall would otherwise set the step of all.
    standard /= np.maximum(np.abs(standard).max(axis=1, keepdims=True) / 4, 1)
    spread = (points - points.mean(axis=0)) * reach
    if count < POINTS_A_DENSE_DIMENSION * size:
        precision = np.mean(standard**2, axis=0) + 1e-12
        variance = 1 / precision if is_local else np.sqrt(np.mean(spread**2, axis=0) / precision)
        return Gaussian(np.zeros(size), np.sqrt(variance) / reach)
    factor = _power(standard.T @ standard / count, -0.5)
    if not is_local:
        whitened = np.linalg.solve(factor, spread.T)
        factor = factor @ _power(whitened @ whitened.T / count, 0.25)
    return Gaussian(np.zeros(size), factor / reach[:, None])


def _power(matrix: Array, power: float) -> Array:
    sizes, directions = np.linalg.eigh(np.nan_to_num(matrix))
    return directions * np.maximum(sizes, 1e-14 * max(sizes[-1], 1e-6)) ** power @ directions.T
