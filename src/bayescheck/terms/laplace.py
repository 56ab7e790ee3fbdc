"""The likelihood as a function of the weights, and Laplace's method under a Gaussian prior."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations_with_replacement
from math import log, pi
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from bayescheck.clock import check_time
from bayescheck.core.arrays import Array
from bayescheck.core.family import Family
from bayescheck.core.gaussian import as_dense, inverse_root

MOST_NEWTON_STEPS = 60
MOST_HALVINGS = 30
# A smaller gain in log density may be lost in its rounding, so such a step is taken on trust.
ROUNDING = 1e-8
# Up to this many weights, and cells of a design, dense matrices are the quicker.
FEW_WEIGHTS, FEW_CELLS = 300, 20_000
MAIN = ""
"""The name of the predictor η. Any other has that of its parameter."""


class NormalPrior(NamedTuple):
    """weights = root · v, with v normal. Each is dense or sparse, and a zero precision is flat."""

    mean: Array
    precision: Any
    root: Any = None
    """None for the identity."""

    def weights(self, v: Array) -> Array:
        return v if self.root is None else self.root @ v

    def pulled_back(self, gradient: Array, information: Any) -> tuple[Array, Any]:
        if self.root is None:
            return gradient, information
        return gradient @ self.root, self.root.T @ information @ self.root


@dataclass(frozen=True)
class Expansion:
    """The log likelihood to second order about `weights`."""

    weights: Array
    gradient: Array
    information: Any
    """Fisher's, dense or sparse."""
    log_marginal: float
    """With the weights integrated out under their prior, by Laplace's method."""


@dataclass(frozen=True)
class Likelihood:
    """Each predictor is its designs side by side, times its weights, plus its offset."""

    family: Family
    designs: Mapping[str, tuple[Any, ...]]
    offsets: Mapping[str, Array]
    y: Array
    repeats: Array
    given: Mapping[str, Array] = field(default_factory=dict)
    """The family's keywords from the table."""
    width: int = 1
    rows_without_residual: int = 0
    """Rows that compressing a normal likelihood to its triangular factor left at zero."""
    _gram: list[Any] = field(default_factory=list, repr=False)

    @property
    def design(self) -> Array:
        """Of the coefficients."""
        return self.designs[MAIN][0]

    @property
    def offset(self) -> Array:
        return self.offsets[MAIN]

    def of_design(self, design: Array, offset: Array | None = None) -> "Likelihood":
        offsets = {MAIN: self.offset if offset is None else offset}
        return replace(self, designs={MAIN: (design,)}, offsets=offsets, _gram=[])

    @cached_property
    def _widths(self) -> dict[str, int]:
        return {name: self.width if name == MAIN else 1 for name in self.designs}

    def predictors(self, weights: Array) -> dict[str, Array]:
        found, start = {}, 0
        for name, designs in self.designs.items():
            has_classes = name == MAIN and self.family.has_classes
            shape = (-1, self.width) if has_classes else (-1,)
            eta = self.offsets[name].reshape(len(self.y), -1) if has_classes else self.offsets[name]
            for design in designs:
                end = start + design.shape[1] * self._widths[name]
                eta, start = eta + design @ weights[start:end].reshape(shape), end
            found[name] = eta
        return found

    def eta(self, weights: Array) -> Array:
        return self.predictors(weights)[MAIN]

    def arguments(
        self, weights: Array, constants: Mapping[str, Any]
    ) -> tuple[Array, dict[str, Any]]:
        """η, and the family's keywords."""
        etas = self.predictors(weights)
        moved = {
            p.name: p.link.inverse(etas[p.name]) for p in self.family.parameters if p.name in etas
        }
        return etas[MAIN], {**constants, **moved, **self.given}

    def log_likelihood(self, weights: Array, constants: Mapping[str, Any]) -> float:
        eta, given = self.arguments(weights, constants)
        return float(
            self.repeats @ self.family.log_density(self.y, eta, **given) + self.of_other_rows(given)
        )

    def of_other_rows(self, given: Mapping[str, Any]) -> Any:
        """The log density of the rows without a residual."""
        if not self.rows_without_residual:
            return 0.0
        return -self.rows_without_residual * (
            np.log(given[str(self.family.noise)]) + log(2 * pi) / 2
        )

    def expand(
        self,
        prior: NormalPrior,
        constants: Mapping[str, Any],
        near: Expansion | None = None,
        tolerance: float = 1e-3,
    ) -> Expansion:
        """Find the mode by Fisher scoring, from where an earlier expansion would put it."""
        mean, precision = prior.mean, prior.precision

        def objective(v: Array) -> float:
            return (
                self.log_likelihood(prior.weights(v), constants)
                - (v - mean) @ (precision @ (v - mean)) / 2
            )

        with np.errstate(all="ignore"):
            v, height, gain = mean, -np.inf, np.inf
            if near is not None:
                pull, curvature = prior.pulled_back(
                    near.gradient + near.information @ near.weights, near.information
                )
                v = factorise(curvature + precision)[0](pull + precision @ mean)
                height = objective(v)
            if not height > -1e300:
                v, height = mean, objective(mean)
            for steps_left in reversed(range(MOST_NEWTON_STEPS)):
                gradient, information = self.derivatives(prior.weights(v), constants)
                slope, curvature = prior.pulled_back(gradient, information)
                solve, log_determinant = factorise(curvature + precision)
                slope = slope - precision @ (v - mean)
                step = solve(slope)
                before, gain = gain, slope @ step
                at_rounding = before / 1.2 < gain < ROUNDING
                if not gain > tolerance or at_rounding or not steps_left:
                    break
                for _ in range(MOST_HALVINGS):
                    if (higher := objective(v + step)) > height or gain < ROUNDING:
                        break
                    step = step / 2
                else:
                    break
                v, height = v + step, higher
        volume = _log_normaliser(precision) - log_determinant
        return Expansion(prior.weights(v), gradient, information, height + volume / 2)

    def derivatives(self, weights: Array, constants: Mapping[str, Any]) -> tuple[Array, Any]:
        """The gradient and the information. Ties between predictors are left out of that."""
        eta, given = self.arguments(weights, constants)
        is_small = len(weights) <= FEW_WEIGHTS
        gradients, blocks = [], []
        for name, designs in self.designs.items():
            score, each = working(self.family, name, self.y, eta, given)
            score, width = (
                self.repeats[:, None] * score.reshape(len(self.y), -1),
                self._widths[name],
            )
            gradients += [(design.T @ score).ravel() for design in designs]
            if self.family.is_gaussian and len(self.designs) == 1:
                self._gram[:] = self._gram or [_gram(designs, self.repeats, dense=is_small)]
                return np.concatenate(gradients), self._gram[0] * float(np.ravel(each)[0])
            each = np.reshape(each, (-1, width, width)) * self.repeats[:, None, None]
            by_class: list[list[Any]] = [[None] * width for _ in range(width)]
            for row, column in combinations_with_replacement(range(width), 2):
                check_time()
                by_class[row][column] = by_class[column][row] = _gram(
                    designs, each[:, row, column], dense=is_small
                )
            joined = _joined(by_class)
            by_column = np.arange(joined.shape[0]).reshape(width, -1).T.ravel()
            blocks.append(joined if width == 1 else joined[by_column][:, by_column])
        if len(blocks) == 1:
            return np.concatenate(gradients), blocks[0]
        if any(map(sparse.issparse, blocks)):
            return np.concatenate(gradients), sparse.csr_array(sparse.block_diag(blocks))
        return np.concatenate(gradients), linalg.block_diag(*blocks)


def working(
    family: Family, predictor: str, y: Array, eta: Array, given: Mapping[str, Any]
) -> tuple[Array, Array]:
    """Each row's score for a predictor, and its variance."""
    if predictor == MAIN:
        return family.score(y, eta, **given), family.curvature(y, eta, **given)
    return family.working(predictor, y, eta, **given)


def side_by_side(designs: Sequence[Any]) -> Any:
    if any(map(sparse.issparse, designs)):
        return sparse.hstack([sparse.csr_array(design) for design in designs], format="csr")
    return designs[0] if len(designs) == 1 else np.hstack(designs)


def _gram(designs: tuple[Any, ...], weights: Array, *, dense: bool) -> Any:
    designs = tuple(as_dense(d) if dense and np.prod(d.shape) < FEW_CELLS else d for d in designs)
    blocks: list[list[Any]] = [[None] * len(designs) for _ in designs]
    for row, design in enumerate(designs):
        weighted = (design * weights[:, None]).T
        for column in range(row + 1):
            block = weighted @ designs[column]
            blocks[row][column] = block = as_dense(block) if dense else block
            blocks[column][row] = block.T
    return _joined(blocks)


def _joined(blocks: list[list[Any]]) -> Any:
    if any(sparse.issparse(block) for row in blocks for block in row):
        return sparse.block_array(
            [list(map(sparse.coo_array, row)) for row in blocks], format="csr"
        )
    return blocks[0][0] if len(blocks) == 1 else np.block(blocks)


def _log_normaliser(precision: Any) -> float:
    """The prior's log determinant. A flat weight counts as 2π, which makes its density 1."""
    diagonal = precision.diagonal()
    filled = (
        precision.count_nonzero() if sparse.issparse(precision) else np.count_nonzero(precision)
    )
    if filled == np.count_nonzero(diagonal):
        return float(np.log(np.where(diagonal > 0, diagonal, 2 * pi)).sum())
    return factorise(precision + sparse.diags_array(2 * pi * (diagonal == 0)))[1]


def factorise(matrix: Any) -> tuple[Callable[[Array], Array], float]:
    """A solver for a positive definite matrix, and its log determinant."""
    if sparse.issparse(matrix):
        factors = splu(
            matrix.tocsc(), "COLAMD", diag_pivot_thresh=0, options={"SymmetricMode": True}
        )
        return factors.solve, float(np.log(np.abs(factors.U.diagonal())).sum())
    factor, failed = linalg.lapack.dpotrf(matrix, lower=True) if matrix.size else (matrix, True)
    if failed or (factor.diagonal() ** 2 < 1e-12 * matrix.diagonal()).any():
        root, log_determinant = inverse_root(matrix)
        return lambda vector: root @ (root.T @ vector), log_determinant
    return lambda vector: linalg.lapack.dpotrs(factor, vector, lower=True)[0], 2 * np.log(
        factor.diagonal()
    ).sum()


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
