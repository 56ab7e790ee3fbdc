"""f at new inputs, given draws of θ and of `values`, f(Z). The kernel here is the true one."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import cholesky, lapack, solve_triangular

from bayescheck.clock import check_time
from bayescheck.core.arrays import Array
from bayescheck.core.batches import batches
from bayescheck.core.layout import evenly
from bayescheck.terms.gp.inducing import Envelope, Inducing
from bayescheck.terms.gp.kernels import Kernel, Pairs, jittered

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
    inducing: Inducing, thetas: Array, values: Array, points: Array
) -> tuple[Array, Array]:
    """Means and variances, (draws, points): k*ᵀK⁻¹f(Z) and k** - k*ᵀK⁻¹k*."""
    mean, variance = np.empty((2, len(thetas), len(points)))
    for batch in batches(len(points), inducing.size):
        beyond = _Beyond(inducing.kernel, inducing.z, points[batch], len(thetas))
        for theta, own in by_hyperparameters(thetas):
            root = _root(inducing.covariance(theta))
            weights = _whiten(root, values[own].T)
            mean[own, batch], variance[own, batch] = beyond.given(theta, root, weights)
    return mean, variance


def drawn(
    inducing: Inducing,
    thetas: Array,
    values: Array,
    points: Array,
    rng: np.random.Generator,
) -> Array:
    """One path over distinct points for each draw, (draws, points)."""
    kernel = inducing.kernel
    anchors = np.arange(len(points))
    if len(points) > JOINT_POINTS:
        some = thetas[evenly(len(thetas), 8)]
        envelope = Envelope(some, np.full(len(some), 1 / len(some)))
        anchors = Inducing.choose(kernel, points, envelope, 0.0, JOINT_POINTS).chosen
    rest = np.delete(np.arange(len(points)), anchors)
    known, size = np.vstack([inducing.z, points[anchors]]), inducing.size
    within = _for_reuse(kernel.pairs(known, known), len(thetas))
    paths = rng.standard_normal((len(thetas), len(points)))
    pieces = [rest[batch] for batch in batches(len(rest), len(known) // 4)]
    fresh = paths[:, anchors]
    for piece in pieces:
        beyond = _Beyond(inducing.kernel, known, points[piece], len(thetas))
        for theta, own in by_hyperparameters(thetas):
            root = _root(kernel.covariance(theta, within))
            weights = _whiten(root[:size, :size], values[own].T)
            weights = np.vstack([weights, fresh[own].T])
            paths[np.ix_(own, anchors)] = (root[size:] @ weights).T
            if len(piece):
                mean, variance = beyond.given(theta, root, weights)
                cells = np.ix_(own, piece)
                paths[cells] = mean + np.sqrt(variance) * paths[cells]
    return paths


def given_the_rest(
    inducing: Inducing, thetas: Array, values: Array, places: Array
) -> tuple[Array, Array]:
    """For some inducing values: how far the others would put each from its draw, and the variance.

    With Q = K⁻¹, they are -(Qf)ᵢ / Qᵢᵢ and 1 / Qᵢᵢ.
    """
    shift, variance = np.empty((2, len(thetas), len(places)))
    for theta, own in by_hyperparameters(thetas):
        check_time()
        inverse, _ = lapack.dtrtri(_root(inducing.covariance(theta)), lower=True)
        columns = inverse[:, places]
        variance[own] = 1 / np.einsum("ij,ij->j", columns, columns)
        shift[own] = -values[own] @ inverse.T @ columns * variance[own]
    return shift, variance


def from_prior(inducing: Inducing, thetas: Array, rng: np.random.Generator) -> Array:
    """f(Z) for each row of `thetas`."""
    values = rng.standard_normal((len(thetas), inducing.size))
    for theta, own in by_hyperparameters(thetas):
        values[own] = values[own] @ _root(inducing.covariance(theta)).T
    return values


class _Beyond:
    """Points at which f is wanted, given f at known ones."""

    def __init__(self, kernel: Kernel, known: Array, points: Array, draws: int) -> None:
        self.kernel = kernel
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
