"""The marginal likelihood of the hyperparameters: exact under normal noise, else by Laplace."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from bayescheck.builders.gp.basis import Basis
from bayescheck.builders.gp.conditional import Conditional, Reduced
from bayescheck.builders.gp.kernels import JITTER
from bayescheck.builders.gp.observations import Observations
from bayescheck.builders.gp.process import Process
from bayescheck.builders.latent import LatentGaussian, inverse_root
from bayescheck.core.arrays import Array

# Finite differences of the marginal likelihood need the inner mode to many digits.
NEWTON_TOLERANCE = 1e-11
# No observation is taken to say less than this, in precisions of the outcome's own spread.
LEAST_INFORMATION = 1e-9
# The most points on which the true kernel is used, with and without unknown hyperparameters.
MOST_TO_SEARCH, MOST_TO_CONDITION = 300, 2000


@dataclass(frozen=True, eq=False)
class Pseudo:
    """The log likelihood to second order at each point: -weight · (f - value)² / 2."""

    weights: Array
    values: Array


@dataclass(frozen=True, eq=False)
class Marginal:
    process: Process
    seen: Observations
    basis: Basis

    @property
    def is_normal(self) -> bool:
        return self.seen.family.name == "normal"

    @cached_property
    def reduced(self) -> Reduced:
        return Reduced.of(self.seen, self.basis)

    @cached_property
    def closest(self) -> "Marginal":
        """For work that needs few evaluations: with no approximation where that is cheap."""
        most = MOST_TO_SEARCH if self.process.hyper else MOST_TO_CONDITION
        return self.completed() if self.is_normal and len(self.seen.points) <= most else self

    def completed(self) -> "Marginal":
        """The same with no approximation."""
        if self.basis.envelope is None:
            return self
        return replace(self, basis=Basis.complete(self.process.kernel, self.seen.points))

    def log_likelihood(
        self, scalars: Array, near: Pseudo | None = None
    ) -> tuple[float, Pseudo | None]:
        """-inf where it cannot be computed. What else it returns speeds up a call nearby."""
        try:
            with np.errstate(all="ignore"):
                if self.is_normal:
                    rest = self.reduced.log_rest(self.process.given(scalars)["sigma"])
                    height, pseudo = self.conditional(scalars).log_marginal + float(rest), None
                else:
                    height, pseudo = self._laplace(scalars, near)
        except np.linalg.LinAlgError:
            return -np.inf, near
        return (height, pseudo) if np.isfinite(height) else (-np.inf, near)

    def conditional(self, scalars: Array) -> Conditional:
        if self.is_normal:
            noise = self.process.given(scalars)["sigma"] ** 2 * self.reduced.noise
            return Conditional(self.process, self.basis, scalars, self.reduced.values, noise)
        precision, pull = self.quadratic(scalars)
        root, _ = inverse_root(precision)
        return Conditional(self.process, self.basis, scalars, root @ (root.T @ pull), root @ root.T)

    def quadratic(self, scalars: Array) -> tuple[Array, Array]:
        """A and b, where the log likelihood is about bᵀf(Z) - f(Z)ᵀA f(Z) / 2 near the mode."""
        if self.is_normal:
            root = self.reduced.root / self.process.given(scalars)["sigma"]
            return root.T @ root, root.T @ (root @ self.reduced.values)
        _, pseudo = self._laplace(scalars, None)
        weighted = self.basis.dense.T * pseudo.weights
        return weighted @ self.basis.dense, weighted @ pseudo.values

    def _laplace(self, scalars: Array, near: Pseudo | None) -> tuple[float, Pseudo]:
        process, seen = self.process, self.seen
        design = _low_rank_root(self.basis.covariance(scalars[process.theta]))
        if self.basis.envelope is not None:
            design = self.basis.dense @ design
        precision = np.ones(design.shape[1])
        if process.gaussian_intercept:
            design = np.column_stack([design, np.ones(len(design))])
            precision = np.append(precision, process.intercept_precision)
        start = None
        if near is not None:
            weighted = design.T * near.weights
            pull = weighted @ (near.values - scalars[0])
            start = np.linalg.solve(weighted @ design + np.diag(precision), pull)
        offset, once = seen.offset + scalars[0], np.ones(len(seen.y))
        problem = LatentGaussian(seen.family, design[seen.index], seen.y, offset, once, seen.given)
        auxiliary = {name: float(value) for name, value in process.given(scalars).items()}
        if start is not None and not problem.log_likelihood(start, auxiliary) > -1e300:
            start = None
        found = problem.expand(
            np.zeros_like(precision), precision, auxiliary, start, NEWTON_TOLERANCE
        )

        eta, keywords = problem.eta(found.weights), {**auxiliary, **seen.given}
        information = seen.total(once * seen.family.information(eta, **keywords))
        weights = np.maximum(information, LEAST_INFORMATION / process.unit**2)
        step = seen.total(seen.family.score(seen.y, eta, **keywords)) / weights
        return found.log_marginal, Pseudo(weights, scalars[0] + design @ found.weights + step)


def _low_rank_root(covariance: Array) -> Array:
    """R of few columns, with RRᵀ nearer to the covariance than the jitter is."""
    if not np.isfinite(covariance).all():
        raise np.linalg.LinAlgError
    least = JITTER / 100 * covariance.diagonal().mean()
    factor, pivots, rank, _ = lapack.dpstrf(covariance, tol=least, lower=True)
    root = np.empty((len(covariance), rank))
    root[pivots - 1] = np.tril(factor[:, :rank])
    return root
