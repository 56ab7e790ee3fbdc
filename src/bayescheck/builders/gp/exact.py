"""The exact posterior under normal noise.

With G the root of the rows' precision on f(Z), let G·K·Gᵀ = QΛQᵀ. The rotated observations
t = QᵀG(values - intercept) are then independent, with variances a²λ + σ². So each shape of the
kernel costs one eigendecomposition, and each amplitude a and noise σ only a pass over λ.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from math import log, pi

import numpy as np
import pandas as pd
from scipy import linalg, stats

from bayescheck.builders.gp.approximation import Plan
from bayescheck.builders.gp.conditional import log_intercept_integral
from bayescheck.builders.gp.kernels import jittered
from bayescheck.builders.gp.marginal import MOST_TO_CONDITION, MOST_TO_SEARCH, Marginal
from bayescheck.builders.gp.paths import by_hyperparameters
from bayescheck.core.arrays import Array
from bayescheck.errors import Unavailable
from bayescheck.exact.batches import batches
from bayescheck.exact.conditional import Conditional, ConditionalGaussian, Scalars
from bayescheck.exact.quadrature import MOST_DIMENSIONS

type Reader = Callable[[pd.DataFrame], tuple[Array, Array]]
"""From rows to their inputs and offsets."""

# By how many unknowns shape the kernel: the most points for which no approximation is taken up,
# the most that are affordable at all, and the most eigendecompositions.
WITHOUT_APPROXIMATION = {0: MOST_TO_CONDITION, 1: MOST_TO_SEARCH, 2: 120}
MOST_POINTS = {0: MOST_TO_CONDITION, 1: 1000, 2: 150}
MOST_SHAPES = 8000
CACHED_CELLS = 25_000_000


def exact_posterior(
    plan: Plan, shown: Array, read: Reader, probes: pd.DataFrame
) -> ConditionalGaussian:
    """`shown` are the places, among the points, at which f is reported."""
    marginal = plan.marginal
    process, count = marginal.process, len(marginal.seen.points)
    if not marginal.is_normal:
        raise Unavailable(f"A GP has no closed form under the {marginal.seen.family.name} family.")
    if len(process.hyper) > MOST_DIMENSIONS:
        raise Unavailable(
            f"{len(process.hyper)} hyperparameters are unknown, and quadrature handles "
            f"{MOST_DIMENSIONS}."
        )
    costly = [at for at in _shaping(marginal) if at in process.hyper]
    most = MOST_POINTS.get(len(costly), 0)
    if count <= max(
        WITHOUT_APPROXIMATION.get(len(costly), 0), min(most, 1.5 * marginal.basis.size)
    ):
        marginal = marginal.completed()
    if marginal.basis.size > most:
        raise Unavailable(
            f"Quadrature over {len(costly)} unknown scales of the kernel is too costly on "
            f"{marginal.basis.size:,} points."
        )
    conditional = Spectral(marginal, shown, plan.marginal.basis.chosen, read)
    values_a_step = 4 if marginal.basis.size <= 300 and len(costly) == 1 else 2
    conditional.lattice = (values_a_step,) * len(costly)
    order = [*costly, *(at for at in range(len(process.scalars)) if at not in costly)]
    scalars = [process.scalars[at] for at in order if at or not process.gaussian_intercept]
    places = {process.scalars[at].name: process.unknown.index(at) for at in process.hyper}
    names = [scalar.name for scalar in process.scalars]
    guesses = [dict(zip(names, process.constrain(mode.free), strict=True)) for mode in plan.modes]
    posterior = _Posterior(conditional, scalars, places, guesses, probes)
    posterior.reported = len(process.unknown) + len(shown)
    posterior.shares_approximation = marginal.basis.envelope is not None
    conditional.shapes_left = np.inf
    return posterior


class _Posterior(ConditionalGaussian):
    """f(Z) is drawn, but not summarised."""

    reported: int

    def moments(self) -> tuple[Array, Array]:
        mean, sd = super().moments()
        return mean[: self.reported], sd[: self.reported]

    def quantiles(self, probabilities: Array) -> Array:
        return super().quantiles(probabilities)[:, : self.reported]


def _shaping(marginal: Marginal) -> list[int]:
    """The scalars that do more to the kernel than scale it."""
    process = marginal.process
    amplitudes = process.positions("amplitude")
    return [at for at in range(1, process.theta.stop) if [at] != amplitudes]


@dataclass(frozen=True, eq=False)
class _Nodes:
    """Nodes that share a shape, one a row, with a column for each eigenvector."""

    own: Array
    shape: tuple[float, ...]
    scale: Array
    """a²."""
    signal: Array
    """a²λ."""
    noise: Array
    inverse: Array
    """1 / (a²λ + σ²)."""
    ones: Array
    residual: Array
    intercept: Array
    precision: Array
    """The intercept's."""


class Spectral(Conditional):
    """The normal columns are a Gaussian intercept, the reported f, and the target's f(Z)."""

    aim = 5e-4

    def __init__(self, marginal: Marginal, shown: Array, inducing: Array, read: Reader) -> None:
        self.marginal, self.process, self.read = marginal, marginal.process, read
        self.places = np.concatenate([shown, inducing])
        self.size = self.process.gaussian_intercept + len(self.places)
        self.is_proper = not self.process.intercept.is_flat
        self.rows = 0 if self.process.noiseless else len(marginal.seen.y)
        self.budget = min(self.budget, 200_000_000 // marginal.basis.size)
        self.shapes_left: float = MOST_SHAPES
        self._needs_jitter = marginal.conditional(self.process.resting).needs_jitter
        self._eigen = lru_cache(max(1, CACHED_CELLS // marginal.basis.size**2))(self._decompose)
        self._spectrum = cache(self._rotate)

    def log_marginal(self, scalars: Scalars) -> Array:
        reduced, heights = self.marginal.reduced, np.full(len(scalars["sigma"]), -np.inf)
        for nodes in self._nodes(scalars):
            terms = np.log(nodes.inverse) - nodes.inverse * nodes.residual**2 - log(2 * pi)
            shift = nodes.intercept - self.process.resting[0]
            integral = log_intercept_integral(self.process, shift, nodes.precision)
            heights[nodes.own] = terms.sum(axis=1) / 2 + integral[:, 0]
        return heights + reduced.log_root + reduced.log_rest(scalars["sigma"])

    def moments(self, scalars: Scalars, columns: Array) -> tuple[Array, Array]:
        at = columns - self.process.gaussian_intercept
        # The intercept is f at a point that loads on no eigenvector.
        matrix = self._from_rotated(self.places[at]) * (at >= 0)[:, None]
        return self._at_points(scalars, matrix)

    def draws(self, scalars: Scalars, rng: np.random.Generator) -> Array:
        matrix = self._from_rotated(self.places)
        values = np.empty((len(scalars["sigma"]), 1 + len(self.places)))
        for nodes in self._nodes(scalars):
            shrink = nodes.signal * nodes.inverse
            moved = rng.standard_normal(nodes.precision.shape) / np.sqrt(nodes.precision)
            rotated = shrink * (nodes.residual - moved * nodes.ones)
            rotated += np.sqrt(shrink * nodes.noise) * rng.standard_normal(shrink.shape)
            values[nodes.own] = nodes.intercept + moved
            values[nodes.own, 1:] += rotated @ self._eigen(nodes.shape)[1].T @ matrix.T
        if self.process.noiseless:
            values[:, 1:] = self.marginal.seen.means[self.places]
        return values[:, 1 - self.process.gaussian_intercept :]

    def predictive(self, scalars: Scalars, rows: pd.DataFrame) -> tuple[Array, Array]:
        inputs, offsets = self.read(rows)
        places = self.marginal.seen.locate(inputs)
        mean, variance = np.empty((2, len(scalars["sigma"]), len(rows)))
        for batch in batches(len(rows), self.marginal.basis.size):
            at = np.arange(len(rows))[batch]
            if len(old := at[places[at] >= 0]):
                matrix = self._from_rotated(places[old])
                mean[:, old], variance[:, old] = self._at_points(scalars, matrix)
            if len(new := at[places[at] < 0]):
                mean[:, new], variance[:, new] = self._beyond(scalars, inputs[new])
        return mean + offsets, variance

    def leave_one_out(self, scalars: Scalars, positions: Array) -> Array:
        """With leverage h = var f / σ², the left-out residual is r / (1 - h) ± σ / √(1 - h)."""
        seen, sigma = self.marginal.seen, scalars["sigma"][:, None]
        mean, variance = self._at_points(scalars, self._from_rotated(seen.index[positions]))
        rest = 1 - variance / sigma**2
        rest = np.where(rest > 1e-9, rest, np.nan)
        residual = seen.y[positions] - seen.offset[positions] - mean
        return stats.norm.logpdf(residual / rest, scale=sigma / np.sqrt(rest))

    def _at_points(self, scalars: Scalars, matrix: Array) -> tuple[Array, Array]:
        mean, variance = np.empty((2, len(scalars["sigma"]), len(matrix)))
        for nodes in self._nodes(scalars):
            loadings, shrink = (
                (matrix @ self._eigen(nodes.shape)[1]).T,
                nodes.signal * nodes.inverse,
            )
            mean[nodes.own] = nodes.intercept + (shrink * nodes.residual) @ loadings
            variance[nodes.own] = (shrink * nodes.noise) @ loadings**2
            variance[nodes.own] += (1 - (shrink * nodes.ones) @ loadings) ** 2 / nodes.precision
        if self.process.noiseless:
            # Rounding would leave a known value a spread, by which others would then be graded.
            known = matrix.any(axis=1)
            rotated = self.marginal.reduced.root @ self.marginal.reduced.values
            mean[:, known], variance[:, known] = matrix[known] @ rotated, 0.0
        return mean, variance

    def _beyond(self, scalars: Scalars, points: Array) -> tuple[Array, Array]:
        kernel, basis, root = self.process.kernel, self.marginal.basis, self.marginal.reduced.root
        across, own = kernel.pairs(basis.inducing, points), kernel.diagonal(points)
        mean, variance = np.empty((2, len(scalars["sigma"]), len(points)))
        for nodes in self._nodes(scalars):
            vectors, gain = self._eigen(nodes.shape)[1], nodes.scale * nodes.inverse
            loadings = vectors.T @ (root @ kernel.covariance(nodes.shape, across))
            left = nodes.scale * (kernel.covariance(nodes.shape, own) - gain @ loadings**2)
            mean[nodes.own] = nodes.intercept + (gain * nodes.residual) @ loadings
            of_intercept = (1 - (gain * nodes.ones) @ loadings) ** 2 / nodes.precision
            variance[nodes.own] = np.maximum(left, 0) + of_intercept
        return mean, variance

    def _from_rotated(self, places: Array) -> Array:
        """B·G⁻¹ at some points."""
        matrix = self.marginal.basis.matrix(places)
        return linalg.solve_triangular(self.marginal.reduced.root, matrix.T, trans="T").T

    def _nodes(self, named: Scalars) -> Iterator[_Nodes]:
        process, count = self.process, len(named["sigma"])
        table = np.column_stack(
            [named.get(s.name, np.full(count, process.resting[0])) for s in process.scalars]
        )
        scale, amplitudes = np.ones((count, 1)), process.positions("amplitude")
        if len(amplitudes) == 1:
            scale, table[:, amplitudes] = table[:, amplitudes] ** 2, 1.0
        for theta, members in by_hyperparameters(table[:, process.theta]):
            if (spectrum := self._spectrum(shape := tuple(theta.tolist()))) is None:
                continue
            eigenvalues, ones, data = spectrum
            for batch in batches(len(members), 4 * len(ones)):
                own = members[batch]
                level, noise = table[own, :1], named["sigma"][own, None] ** 2
                signal = scale[own] * eigenvalues
                inverse = 1 / (signal + noise)
                precision = process.intercept_precision + inverse @ ones[:, None] ** 2
                gap = process.guesses[0] - level
                level = level + (inverse * (data + gap * ones)) @ ones[:, None] / precision
                residual = data + (process.guesses[0] - level) * ones
                yield _Nodes(
                    own, shape, scale[own], signal, noise, inverse, ones, residual, level, precision
                )

    def _rotate(self, shape: tuple[float, ...]) -> tuple[Array, Array, Array] | None:
        """λ, QᵀG·1, and QᵀG·(values about their centre). None where the kernel overflows."""
        self.shapes_left -= 1
        if self.shapes_left < 0:
            raise Unavailable(
                "Quadrature spent its budget before it had covered the length scales."
            )
        try:
            eigenvalues, vectors = self._eigen(shape)
        except ValueError:
            return None
        root, centred = (
            self.marginal.reduced.root,
            self.marginal.reduced.values - self.process.guesses[0],
        )
        return eigenvalues, root.sum(axis=1) @ vectors, root @ centred @ vectors

    def _decompose(self, shape: tuple[float, ...]) -> tuple[Array, Array]:
        marginal, root = self.marginal, self.marginal.reduced.root
        covariance = marginal.basis.covariance(np.array(shape))
        if self._needs_jitter:
            covariance = jittered(covariance)
        if marginal.basis.envelope is None:
            covariance = root.diagonal()[:, None] * covariance * root.diagonal()
        else:
            covariance = root @ covariance @ root.T
        # Entries that underflow slow LAPACK many times over, and change nothing.
        covariance[np.abs(covariance) < 1e-30 * covariance.diagonal().max()] = 0
        eigenvalues, vectors = linalg.eigh(covariance, overwrite_a=True, driver="evd")
        return np.maximum(eigenvalues, 0), vectors
