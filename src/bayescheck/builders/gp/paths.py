"""f at new inputs, given draws of the scalars and of f(Z). The kernel here is the true one."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import cholesky, lapack, solve_triangular

from bayescheck.builders.gp.basis import Basis, Envelope
from bayescheck.builders.gp.kernels import Pairs, jittered
from bayescheck.builders.gp.observations import evenly
from bayescheck.builders.gp.process import Process
from bayescheck.clock import check_time
from bayescheck.core.arrays import Array
from bayescheck.exact.batches import batches

# Up to this many new inputs are drawn jointly in full. Of more, as many again that pin down the
# rest best are, and what those leave open at the rest is drawn independently.
JOINT_POINTS = 600
# Listing the distinct lags costs about as much as this many evaluations of a kernel.
WORTH_COMPACTING = 30


def by_hyperparameters(thetas: Array) -> Iterator[tuple[Array, Array]]:
    """Each distinct row, with the positions that hold it."""
    distinct, group = np.unique(thetas, axis=0, return_inverse=True)
    order = np.argsort(group.ravel(), kind="stable")
    return zip(distinct, np.split(order, np.cumsum(np.bincount(group.ravel()))[:-1]), strict=True)


def continued(
    process: Process, basis: Basis, scalars: Array, inducing: Array, points: Array
) -> tuple[Array, Array]:
    """Means and variances, (draws, points): k*ᵀK⁻¹f(Z) and k** - k*ᵀK⁻¹k*, about the intercept."""
    mean, variance = np.empty((2, len(scalars), len(points)))
    level = scalars[:, :1]
    for batch in batches(len(points), basis.size):
        beyond = _Beyond(process, basis.inducing, points[batch], len(scalars))
        for theta, own in by_hyperparameters(scalars[:, process.theta]):
            root = _root(basis.covariance(theta))
            weights = _whiten(root, (inducing[own] - level[own]).T)
            mean[own, batch], variance[own, batch] = beyond.given(theta, root, weights)
    return level + mean, variance


def drawn(
    process: Process,
    basis: Basis,
    scalars: Array,
    inducing: Array,
    points: Array,
    rng: np.random.Generator,
) -> Array:
    """One path over distinct points for each draw, (draws, points)."""
    kernel, level, thetas = process.kernel, scalars[:, :1], scalars[:, process.theta]
    anchors = np.arange(len(points))
    if len(points) > JOINT_POINTS:
        some = thetas[evenly(len(thetas), 8)]
        envelope = Envelope(some, np.full(len(some), 1 / len(some)))
        anchors = Basis.choose(kernel, points, envelope, 0.0, JOINT_POINTS).chosen
    rest = np.delete(np.arange(len(points)), anchors)
    known, size = np.vstack([basis.inducing, points[anchors]]), basis.size
    within = _for_reuse(kernel.pairs(known, known), len(scalars))
    paths = rng.standard_normal((len(scalars), len(points)))
    pieces = [rest[batch] for batch in batches(len(rest), len(known) // 4)]
    fresh = paths[:, anchors]
    for piece in pieces:
        beyond = _Beyond(process, known, points[piece], len(scalars))
        for theta, own in by_hyperparameters(thetas):
            root = _root(kernel.covariance(theta, within))
            weights = _whiten(root[:size, :size], (inducing[own] - level[own]).T)
            weights = np.vstack([weights, fresh[own].T])
            paths[np.ix_(own, anchors)] = (root[size:] @ weights).T
            if len(piece):
                mean, variance = beyond.given(theta, root, weights)
                cells = np.ix_(own, piece)
                paths[cells] = mean + np.sqrt(variance) * paths[cells]
    return level + paths


def given_the_rest(
    process: Process, basis: Basis, scalars: Array, inducing: Array, places: Array
) -> tuple[Array, Array]:
    """For some inducing values: how far the others would put each from its draw, and the variance.

    With Q = K⁻¹ about the intercept, they are -(Qf)ᵢ / Qᵢᵢ and 1 / Qᵢᵢ.
    """
    shift, variance = np.empty((2, len(scalars), len(places)))
    for theta, own in by_hyperparameters(scalars[:, process.theta]):
        check_time()
        inverse, _ = lapack.dtrtri(_root(basis.covariance(theta)), lower=True)
        columns = inverse[:, places]
        variance[own] = 1 / np.einsum("ij,ij->j", columns, columns)
        shift[own] = (scalars[own, :1] - inducing[own]) @ inverse.T @ columns * variance[own]
    return shift, variance


def from_prior(process: Process, basis: Basis, scalars: Array, rng: np.random.Generator) -> Array:
    """f(Z) for each row of scalars."""
    inducing = rng.standard_normal((len(scalars), basis.size))
    for theta, own in by_hyperparameters(scalars[:, process.theta]):
        inducing[own] = inducing[own] @ _root(basis.covariance(theta)).T
    return scalars[:, :1] + inducing


class _Beyond:
    """Points at which f is wanted, given f at known ones."""

    def __init__(self, process: Process, known: Array, points: Array, draws: int) -> None:
        self.kernel = process.kernel
        self.across = _for_reuse(self.kernel.pairs(known, points), draws)
        self.own = self.kernel.diagonal(points)

    def given(self, theta: Array, root: Array, weights: Array) -> tuple[Array, Array]:
        loadings = _whiten(root, self.kernel.covariance(theta, self.across))
        left = self.kernel.covariance(theta, self.own) - np.einsum("ij,ij->j", loadings, loadings)
        return weights.T @ loadings, np.maximum(left, 0)


def _for_reuse(pairs: Pairs, draws: int) -> Pairs:
    if draws < WORTH_COMPACTING or not pairs.lags[0].size:
        return pairs
    compact = pairs.compacted()
    return compact if 1.5 * compact.lags[0].size < pairs.lags[0].size else pairs


def _root(covariance: Array) -> Array:
    # The transpose is in LAPACK's order, which saves a copy.
    return cholesky(jittered(covariance).T, lower=True, overwrite_a=True, check_finite=False)


def _whiten(root: Array, columns: Array) -> Array:
    return solve_triangular(root, columns, lower=True, check_finite=False)
