"""Laplace's method for a likelihood whose linear predictor has a Gaussian prior.

It gives `map` its marginal posterior, and gives the fast densities the Gaussian
pseudo-observations from which they make a change of variables.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import combinations_with_replacement
from math import log, pi
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from bayescheck.clock import check_time
from bayescheck.core.arrays import Array
from bayescheck.core.family import Family

MOST_NEWTON_STEPS = 60
MOST_HALVINGS = 30
# A smaller gain in log density may be lost in its rounding, so such a step is taken on trust.
ROUNDING = 1e-8
# Relative to a unit diagonal, smaller eigenvalues of a Gram matrix are rounding error.
SMALLEST_EIGENVALUE = 1e-14


@dataclass(frozen=True)
class Expansion:
    """The log likelihood to second order about `weights`."""

    weights: Array
    gradient: Array
    information: Any
    """Fisher's, dense or sparse like the design."""
    log_marginal: float
    """With the weights integrated out under their prior, by Laplace's method."""


@dataclass(frozen=True)
class LatentGaussian:
    """y follows the family at η = design · weights + offset.

    With several linear predictors a row, weights run over classes within each column.
    """

    family: Family
    design: Any
    y: Array
    offset: Array
    repeats: Array
    given: Mapping[str, Array] = field(default_factory=dict)
    width: int = 1
    rows_without_residual: int = 0
    """Rows that compressing a normal likelihood to its triangular factor left at zero."""

    def eta(self, weights: Array) -> Array:
        if self.family.has_classes:
            return self.design @ weights.reshape(-1, self.width) + self.offset.reshape(
                len(self.y), -1
            )
        return self.design @ weights + self.offset

    def log_likelihood(self, weights: Array, auxiliary: Mapping[str, float]) -> float:
        terms = self.family.log_density(self.y, self.eta(weights), **auxiliary, **self.given)
        total = float(self.repeats @ terms)
        if self.rows_without_residual:
            total -= self.rows_without_residual * (log(auxiliary["sigma"]) + log(2 * pi) / 2)
        return total

    def outcome_arrays(self) -> dict[str, Array]:
        """What `Tape.observe` reads."""
        base = np.array([self.repeats @ self.family.base_measure(self.y, **self.given)])
        return {"y": self.y, "repeats": self.repeats, "base_measure": base, **self.given}

    def expand(
        self,
        mean: Array,
        precision: Array,
        auxiliary: Mapping[str, float],
        start: Array | None = None,
        tolerance: float = 1e-3,
    ) -> Expansion:
        """Find the mode under independent normal priors (flat where the precision is 0)."""

        def objective(weights: Array) -> float:
            return self.log_likelihood(weights, auxiliary) - precision @ (weights - mean) ** 2 / 2

        weights = mean if start is None else start
        with np.errstate(all="ignore"):
            height, gain = objective(weights), np.inf
            for steps_left in reversed(range(MOST_NEWTON_STEPS)):
                gradient, information = self._derivatives(weights, auxiliary)
                solve, log_determinant = factorise(information, precision)
                slope = gradient - precision * (weights - mean)
                step = solve(slope)
                before, gain = gain, slope @ step
                at_rounding = before / 1.2 < gain < ROUNDING
                if not gain > tolerance or at_rounding or not steps_left:
                    break
                for _ in range(MOST_HALVINGS):
                    if (higher := objective(weights + step)) > height or gain < ROUNDING:
                        break
                    step = step / 2
                else:
                    break
                weights, height = weights + step, higher
        proper = precision[precision > 0]
        volume = np.log(proper).sum() + (len(mean) - len(proper)) * log(2 * pi) - log_determinant
        return Expansion(weights, gradient, information, height + volume / 2)

    def _derivatives(self, weights: Array, auxiliary: Mapping[str, float]) -> tuple[Array, Any]:
        eta, keywords = self.eta(weights), {**auxiliary, **self.given}
        score = self.family.score(self.y, eta, **keywords).reshape(len(self.y), -1)
        gradient = (self.design.T @ (self.repeats[:, None] * score)).ravel()
        each = self.family.information(eta, **keywords)
        each = np.reshape(each, (-1, self.width, self.width)) * self.repeats[:, None, None]
        classes = range(self.width)
        blocks: list[list[Any]] = [[None] * self.width for _ in classes]
        for row, column in combinations_with_replacement(classes, 2):
            check_time()
            block = self.design.T @ (self.design * each[:, row, column, None])
            blocks[row][column] = blocks[column][row] = block
        if self.width == 1:
            return gradient, blocks[0][0]
        by_column = np.arange(len(weights)).reshape(self.width, -1).T.ravel()
        joined = (
            sparse.block_array(blocks).tocsr() if sparse.issparse(self.design) else np.block(blocks)
        )
        return gradient, joined[by_column][:, by_column]


def factorise(information: Any, precision: Array) -> tuple[Callable[[Array], Array], float]:
    """A solver for information + diag(precision), and its log determinant."""
    if sparse.issparse(information):
        matrix = (information + sparse.diags_array(precision)).tocsc()
        factors = splu(matrix, "COLAMD", diag_pivot_thresh=0, options={"SymmetricMode": True})
        return factors.solve, float(np.log(np.abs(factors.U.diagonal())).sum())
    root, log_determinant = inverse_root(information + np.diag(precision))
    return lambda vector: root @ (root.T @ vector), log_determinant


def inverse_root(matrix: Array) -> tuple[Array, float]:
    """V with VᵀMV = I, and log det M. It survives a matrix that rounding has left singular."""
    scale = np.sqrt(np.maximum(np.diag(matrix), np.finfo(float).tiny))
    eigenvalues, eigenvectors = np.linalg.eigh(matrix / scale / scale[:, None])
    eigenvalues = np.maximum(eigenvalues, SMALLEST_EIGENVALUE)
    log_determinant = np.log(eigenvalues).sum() + 2 * np.log(scale).sum()
    return eigenvectors / scale[:, None] / np.sqrt(eigenvalues), float(log_determinant)


def distinct_rows(*columns: Array) -> tuple[Array | slice, Array]:
    """Which rows to keep and how often each occurs, where that at least halves the work."""
    count = len(columns[0])
    arrays = [np.reshape(column, (count, -1)) for column in columns]
    opening = np.hstack([array[:2000] for array in arrays])
    if 2 * len(np.unique(opening, axis=0)) > len(opening):
        return slice(None), np.ones(count)
    rows = np.ascontiguousarray(np.hstack(arrays))
    as_bytes = rows.view(np.dtype((np.void, rows.strides[0]))).ravel()
    _, first, repeats = np.unique(as_bytes, return_index=True, return_counts=True)
    return first, repeats.astype(float)
