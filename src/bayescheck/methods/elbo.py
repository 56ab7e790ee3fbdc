"""Variational inference with no step size: maximise the ELBO over a fixed set of draws.

With its draws fixed the ELBO is an ordinary smooth function, which L-BFGS takes to its optimum
(Giordano, Ingram and Broderick, arXiv 2304.05527). That optimum still depends on the draws, so it
is found again on four times as many fresh ones, until it no longer moves.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from math import log, sqrt

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.errors import Failed
from bayescheck.methods.climbing import Evaluate, ascend
from bayescheck.methods.gaussian import Gaussian, matched_draws
from bayescheck.progress import progress

FEWEST_DRAWS = 128
MOST_DRAWS = 32_768
MOST_NUMBERS = 13_000_000
STEPS_BEFORE_REWHITENING = 60
# A mean that is 0.01 sd from its optimum costs the ELBO about this much.
LEVEL_GAIN = 5e-5
LEVEL_STEPS = 8
# Fresh draws may move a mean by this many sds, or an sd by this share. The later fit, on four
# times the draws, is then about half as far from the true optimum.
SETTLED = 0.05


@dataclass(frozen=True)
class Approximation:
    gaussian: Gaussian
    converged: bool
    path: Array
    """The best ELBO so far on each set of draws, at each step."""
    misfit: float
    """The variance of log p - log q, which is zero for a perfect fit."""


class _OutOfSteps(Exception):
    pass


@dataclass
class _Search:
    evaluate: Evaluate
    gaussian: Gaussian
    metric: Gaussian
    """Whitens the steps of a mean-field's mean, which the posterior's correlations would slow."""
    steps_left: int
    advance: Callable[[], None] = lambda: None
    path: list[float] = field(default_factory=list)
    misfit: float = np.inf

    def optimise(self, z: Array) -> bool:
        """Take up to a round of steps on these draws, and say if that reached their optimum."""
        start, best, first = self.gaussian, -np.inf, len(self.path)
        metric = start if start.is_dense else self.metric.moved(start.mean)
        size = start.dimension
        below = np.tril_indices(size if start.is_dense else 0, -1)

        def objective(step: Array) -> tuple[float, Array]:
            nonlocal best
            if not self.steps_left:
                raise _OutOfSteps
            self.steps_left -= 1
            self.advance()
            stretch = np.exp(step[size : 2 * size])
            if start.is_dense:
                triangle = np.diag(stretch)
                triangle[below] = step[2 * size :]
            factor = start.factor @ triangle if start.is_dense else start.factor * stretch
            trial = Gaussian(metric.push(step[:size]), factor)
            heights, gradients = self.evaluate(trial.push(z))
            log_weights = heights - start.log_density_at(z) + step[size : 2 * size].sum()
            if (elbo := float(log_weights.mean())) > best:
                best, self.gaussian, self.misfit = elbo, trial, float(log_weights.var())
            self.path.append(best)
            if start.is_dense:
                cross = start.pull_gradient(z.T @ gradients).T / len(z)
                diagonal, rest = np.diag(cross), cross[below]
            else:
                diagonal, rest = (
                    start.factor * np.einsum("ij,ij->j", gradients, z) / len(z),
                    np.empty(0),
                )
            of_mean = metric.pull_gradient(gradients.mean(axis=0))
            return elbo, np.concatenate([of_mean, diagonal * stretch + 1, rest])

        def stop_when_level(_: Array) -> None:
            # Kinks leave the gradient a floor, so a path that has levelled off also ends a round.
            recent = self.path[first:][-LEVEL_STEPS:]
            if len(recent) == LEVEL_STEPS and recent[-1] - recent[0] < LEVEL_GAIN:
                raise StopIteration

        found = ascend(
            objective,
            2 * size + len(below[0]),
            maxiter=STEPS_BEFORE_REWHITENING * (1 if start.is_dense else 5),
            gtol=3e-3,
            ftol=0,
            maxcor=20,
            callback=stop_when_level,
        )
        small_slope = found.status != 1 and np.abs(found.jac).max() < 0.1
        no_gain = best - self.path[first] < LEVEL_GAIN
        return bool(np.isfinite(best) and (small_slope or no_gain))


def best_start(
    evaluate: Evaluate, candidates: list[Gaussian], rng: np.random.Generator
) -> Gaussian:
    """The candidate with the highest ELBO, narrowed for as long as that raises it."""
    z = matched_draws(32, candidates[0].dimension, rng)

    def elbo(gaussian: Gaussian) -> float:
        with np.errstate(all="ignore"):
            value = np.mean(evaluate(gaussian.push(z))[0] - gaussian.log_density_at(z))
        if not gaussian.is_resolved:
            return -np.inf
        return float(value) if np.isfinite(value) else -np.inf

    scored = []
    for candidate in candidates:
        height = elbo(candidate)
        for _ in range(12):
            narrower = elbo(candidate.scaled(0.25))
            if narrower <= height and np.isfinite(height):
                break
            candidate, height = candidate.scaled(0.25), narrower
        scored.append((height, candidate))
    height, best = max(scored, key=lambda pair: pair[0])
    if not np.isfinite(height):
        raise Failed("The log density is not finite around any starting point; check the model.")
    return best


def rough_fit(evaluate: Evaluate, start: Gaussian, rng: np.random.Generator) -> Approximation:
    """One set of draws and a small budget: good enough to whiten by, or to propose from."""
    search = _Search(evaluate, start, start, 3 * STEPS_BEFORE_REWHITENING)
    z = matched_draws(_first_count(start), start.dimension, rng)
    with suppress(_OutOfSteps):
        while not search.optimise(z):
            search.metric = search.gaussian
            _narrow_if_lost(search)
    return Approximation(search.gaussian, False, np.array(search.path), search.misfit)


def maximise_elbo(
    evaluate: Evaluate, start: Gaussian, metric: Gaussian, max_steps: int, rng: np.random.Generator
) -> Approximation:
    """Run to the optimum in the family of `start`: full-rank if that is dense, else mean-field."""
    size, count = start.dimension, _first_count(start)
    # The largest of many errors is larger by chance.
    tolerance = SETTLED * max(1.0, sqrt(log(2 * size) / log(20)))
    converged, previous = False, None
    with progress("Maximising the ELBO") as advance, suppress(_OutOfSteps):
        search = _Search(evaluate, start, metric, max_steps, advance)
        while not converged:
            z = matched_draws(count, size, rng)
            while not search.optimise(z):
                _narrow_if_lost(search)
            converged = (
                previous is not None and distance(previous, search.gaussian, metric) < tolerance
            )
            most = max(min(MOST_DRAWS, MOST_NUMBERS // size), 4 * _first_count(start))
            if count >= most:
                break
            previous, count = search.gaussian, min(4 * count, most)
    return Approximation(search.gaussian, bool(converged), np.array(search.path), search.misfit)


def distance(first: Gaussian, second: Gaussian, posterior: Gaussian) -> float:
    """The largest change of a mean, in the posterior's sds, or of an sd, as a log ratio."""
    moved = np.abs(first.mean - second.mean) / np.maximum(second.sd, posterior.sd)
    return float(max(moved.max(), np.abs(np.log(first.sd / second.sd)).max()))


def _first_count(start: Gaussian) -> int:
    # A full-rank fit on few more draws than dimensions fits those draws, not the posterior.
    return max(FEWEST_DRAWS, 6 * start.dimension * start.is_dense)


def _narrow_if_lost(search: _Search) -> None:
    if not np.isfinite(search.path[-1]):
        search.gaussian = search.gaussian.scaled(0.5)
