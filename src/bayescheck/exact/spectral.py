"""The exact posterior of a Gaussian process under normal noise.

With G the root of the rows' precision on f(Z), let G·K·Gᵀ = QΛQᵀ. The rotated observations
t = QᵀG(values - intercept) are then independent, with variances a²λ + σ². So each shape of the
kernel costs one eigendecomposition, and each amplitude a and noise σ only a pass over λ.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from math import log, pi

import numpy as np
import pandas as pd
from scipy import linalg, stats

from bayescheck.core.arrays import Array
from bayescheck.core.batches import batches
from bayescheck.core.layout import evenly
from bayescheck.errors import Unavailable
from bayescheck.exact.conditional import Conditional, ConditionalGaussian, Scalars
from bayescheck.exact.quadrature import MOST_DIMENSIONS
from bayescheck.terms.gp.conditional import log_intercept_integral
from bayescheck.terms.gp.kernels import jittered
from bayescheck.terms.gp.paths import by_hyperparameters
from bayescheck.terms.gp.process import MOST_TO_CONDITION, MOST_TO_SEARCH, Process

# By how many unknowns shape the kernel: the most points for which no approximation is taken up,
# the most that are affordable at all, and the most eigendecompositions.
WITHOUT_APPROXIMATION = {0: MOST_TO_CONDITION, 1: MOST_TO_SEARCH, 2: 120}
MOST_POINTS = {0: MOST_TO_CONDITION, 1: 1000, 2: 150}
MOST_SHAPES = 8000
CACHED_CELLS = 25_000_000
# Beside the largest, a smaller eigenvalue is rounding error.
ROUNDING = 1e-15


def process_posterior(given: Process) -> ConditionalGaussian:
    """Of a Gaussian process that is alone in its model."""
    process, model, count = given, given.model, len(given.inducing.points)
    searched = model.searched
    if not model.is_gaussian:
        raise Unavailable(f"A GP has no closed form under the {model.family.name} family.")
    if len(searched) > MOST_DIMENSIONS:
        raise Unavailable(
            f"{len(searched)} hyperparameters are unknown, and quadrature handles "
            f"{MOST_DIMENSIONS}."
        )
    amplitudes, everything = process.positions("amplitude"), range(len(searched.parameters))
    # These do more to the kernel than scale it.
    costly = [
        at for at in everything[process.theta] if [at] != amplitudes and at in searched.moving
    ]
    most = MOST_POINTS.get(len(costly), 0)
    if count <= max(
        WITHOUT_APPROXIMATION.get(len(costly), 0), min(most, 1.5 * process.inducing.size)
    ):
        process = process.completed()
    if process.inducing.size > most:
        raise Unavailable(
            f"Quadrature over {len(costly)} unknown scales of the kernel is too costly on "
            f"{process.inducing.size:,} points."
        )
    conditional = Spectral(process, given.inducing.chosen)
    values_a_step = 4 if process.inducing.size <= 300 and len(costly) == 1 else 2
    conditional.lattice = (values_a_step,) * len(costly)
    scalars = [
        searched.parameters[at] for at in (*costly, *(at for at in everything if at not in costly))
    ]
    places = {scalar.name: model.layout.labels.index(scalar.name) for scalar in searched.free}
    names = [scalar.name for scalar in searched.parameters]
    guesses = [dict(zip(names, searched.constrain(mode.free), strict=True)) for mode in model.modes]
    posterior = ConditionalGaussian(
        conditional, scalars, places, guesses, model.rows.iloc[evenly(model.count, 6)]
    )
    posterior.reported = len(model.layout.labels)
    posterior.shares_approximation = process.inducing.envelope is not None
    conditional.shapes_left = np.inf
    return posterior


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

    def __init__(self, process: Process, z: Array) -> None:
        self.process, self.model, self.inducing = process, process.model, process.inducing
        self.places, self._reported = (
            np.concatenate([process.term.shown, z]),
            len(process.term.shown),
        )
        self._inside = self.model.linear.size
        self._centre = float(process.means.mean())
        self.size = self._inside + len(self.places)
        self.is_proper = self.model.linear.is_proper
        self.rows = 0 if process.is_noiseless else self.model.count
        self.budget = min(self.budget, 200_000_000 // self.inducing.size)
        self.shapes_left: float = MOST_SHAPES
        self._needs_jitter = process.conditional(self.model.scalars.resting).needs_jitter
        self._eigen = lru_cache(max(1, CACHED_CELLS // self.inducing.size**2))(self._decompose)
        self._spectrum = cache(self._rotate)

    def log_marginal(self, scalars: Scalars) -> Array:
        reduced, heights = self.process.reduced, np.full(len(scalars["sigma"]), -np.inf)
        for nodes in self._nodes(scalars):
            terms = np.log(nodes.inverse) - nodes.inverse * nodes.residual**2 - log(2 * pi)
            shift = nodes.intercept - self.process.level(self.model.scalars.resting)
            integral = log_intercept_integral(self.process.level_precision, shift, nodes.precision)
            heights[nodes.own] = terms.sum(axis=1) / 2 + integral[:, 0]
        return heights + reduced.log_root + reduced.log_rest(scalars["sigma"])

    def moments(self, scalars: Scalars, columns: Array) -> tuple[Array, Array]:
        at = columns - self._inside
        # The intercept is f at a point that loads on no eigenvector.
        matrix = self._from_rotated(self.places[at]) * (at >= 0)[:, None]
        return self._at_points(scalars, matrix)

    def draws(self, scalars: Scalars, rng: np.random.Generator) -> Array:
        matrix, count = self._from_rotated(self.places), len(scalars["sigma"])
        values = np.empty((count, 1 + len(self.places)))
        # With every scalar fixed, one node serves all the draws.
        is_one = not len(self.model.searched)
        for nodes in self._nodes({k: v[:1] for k, v in scalars.items()} if is_one else scalars):
            own = np.arange(count) if is_one else nodes.own
            eigenvalues, vectors = self._eigen(nodes.shape)
            kept = np.s_[..., int(np.sum(eigenvalues < ROUNDING * eigenvalues[-1])) :]
            shrink = nodes.signal[kept] * nodes.inverse[kept]
            moved = rng.standard_normal((len(own), 1)) / np.sqrt(nodes.precision)
            rotated = shrink * (nodes.residual[kept] - moved * nodes.ones[kept])
            rotated += np.sqrt(shrink * nodes.noise) * rng.standard_normal(rotated.shape)
            values[own, :1] = level = nodes.intercept + moved
            values[own, 1:] = level + np.linalg.multi_dot([rotated, vectors[kept].T, matrix.T])
        if self.process.is_noiseless:
            values[:, 1:] = self.process.means[self.places]
        values[:, 1 + self._reported :] -= values[:, :1]
        return values[:, 1 - self._inside :]

    def predictive(self, scalars: Scalars, rows: pd.DataFrame) -> tuple[Array, Array]:
        inputs, offsets = self.process.term.coding.matrix(rows), self.model.response.offsets(rows)
        places = self.inducing.locate(inputs)
        mean, variance = np.empty((2, len(scalars["sigma"]), len(rows)))
        for batch in batches(len(rows), self.inducing.size):
            at = np.arange(len(rows))[batch]
            if len(old := at[places[at] >= 0]):
                matrix = self._from_rotated(places[old])
                mean[:, old], variance[:, old] = self._at_points(scalars, matrix)
            if len(new := at[places[at] < 0]):
                mean[:, new], variance[:, new] = self._beyond(scalars, inputs[new])
        return mean + offsets, variance

    def leave_one_out(self, scalars: Scalars, positions: Array) -> Array:
        """With leverage h = var f / σ², the left-out residual is r / (1 - h) ± σ / √(1 - h)."""
        places, sigma = self.process.term.index.to_numpy()[positions], scalars["sigma"][:, None]
        mean, variance = self._at_points(scalars, self._from_rotated(places))
        rest = 1 - variance / sigma**2
        rest = np.where(rest > 1e-9, rest, np.nan)
        residual = self.process.outcome[positions] - mean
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
        if self.process.is_noiseless:
            # Rounding would leave a known value a spread, by which others would then be graded.
            known = matrix.any(axis=1)
            rotated = self.process.reduced.root @ self.process.reduced.values
            mean[:, known], variance[:, known] = matrix[known] @ rotated, 0.0
        return mean, variance

    def _beyond(self, scalars: Scalars, points: Array) -> tuple[Array, Array]:
        kernel, root = self.inducing.kernel, self.process.reduced.root
        across, own = kernel.pairs(self.inducing.z, points), kernel.diagonal(points)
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
        matrix = self.inducing.matrix(places)
        if self.inducing.envelope is None:
            return matrix / self.process.reduced.root.diagonal()
        return linalg.solve_triangular(self.process.reduced.root, matrix.T, trans="T").T

    def _nodes(self, named: Scalars) -> Iterator[_Nodes]:
        process, count = self.process, len(named["sigma"])
        table = np.column_stack([named[scalar.name] for scalar in self.model.scalars.parameters])
        levels = process.level(table)[:, None]
        scale, amplitudes = np.ones((count, 1)), process.positions("amplitude")
        if len(amplitudes) == 1:
            scale, table[:, amplitudes] = table[:, amplitudes] ** 2, 1.0
        for theta, members in by_hyperparameters(table[:, process.theta]):
            if (spectrum := self._spectrum(shape := tuple(theta.tolist()))) is None:
                continue
            eigenvalues, ones, data = spectrum
            for batch in batches(len(members), 4 * len(ones)):
                own = members[batch]
                level, noise = levels[own], named["sigma"][own, None] ** 2
                signal = scale[own] * eigenvalues
                inverse = 1 / (signal + noise)
                precision = process.level_precision + inverse @ ones[:, None] ** 2
                gap = self._centre - level
                level = level + (inverse * (data + gap * ones)) @ ones[:, None] / precision
                residual = data + (self._centre - level) * ones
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
            self.process.reduced.root,
            self.process.reduced.values - self._centre,
        )
        return eigenvalues, root.sum(axis=1) @ vectors, root @ centred @ vectors

    def _decompose(self, shape: tuple[float, ...]) -> tuple[Array, Array]:
        root = self.process.reduced.root
        covariance = self.inducing.covariance(np.array(shape))
        if self._needs_jitter:
            covariance = jittered(covariance)
        if self.inducing.envelope is None:
            covariance = root.diagonal()[:, None] * covariance * root.diagonal()
        else:
            covariance = root @ covariance @ root.T
        # Entries that underflow slow LAPACK many times over, and change nothing.
        covariance[np.abs(covariance) < 1e-30 * covariance.diagonal().max()] = 0
        eigenvalues, vectors = linalg.eigh(covariance, overwrite_a=True, driver="evd")
        return np.maximum(eigenvalues, 0), vectors
