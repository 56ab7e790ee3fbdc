"""A Gaussian prior on weights, whose pattern is fixed and whose entries move with a few values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayescheck.core.arrays import Array
from bayescheck.core.priors import Prior


class Entries(NamedTuple):
    """A sparse matrix whose entries are `factors · values[which]`. The first value is always 1."""

    rows: Array
    columns: Array
    which: Array
    factors: Array

    @classmethod
    def of(cls, rows: Any, columns: Any, which: Any = 0, factors: Any = 1.0) -> "Entries":
        *places, numbers = (
            part.ravel() for part in np.broadcast_arrays(rows, columns, which, factors)
        )
        rows, columns, which = (part.astype(np.int64) for part in places)
        return cls(rows, columns, which, numbers.astype(float))

    @classmethod
    def diagonal(cls, size: int, which: Any = 0, factors: Any = 1.0) -> "Entries":
        return cls.of(np.arange(size), np.arange(size), which, factors)

    @classmethod
    def joined(cls, parts: Sequence["Entries"]) -> "Entries":
        return cls(*map(np.concatenate, zip(cls.diagonal(0), *parts, strict=True)))

    def where(self, kept: Array) -> "Entries":
        return Entries(*(part[kept] for part in self))

    def moved(self, start: int, first_value: int) -> "Entries":
        """Down the diagonal, to read values that follow `first_value` of another's."""
        which = np.where(self.which > 0, self.which + first_value, 0)
        return Entries(self.rows + start, self.columns + start, which, self.factors)

    def by_class(self, width: int) -> "Entries":
        """The same for each of several classes, which lie innermost."""
        rows, columns, which, factors = (part[:, None] for part in self)
        classes = np.arange(width)
        return self.of(rows * width + classes, columns * width + classes, which, factors)

    def numbers(self, values: Array) -> Array:
        """From the values after the first, along a last axis."""
        whole = np.concatenate([np.ones((*values.shape[:-1], 1)), values], axis=-1)
        return self.factors * whole[..., self.which]

    def matrix(self, values: Array, size: int, *, dense: bool = False) -> Any:
        if dense:
            flat = np.bincount(self.rows * size + self.columns, self.numbers(values), size * size)
            return flat.reshape(size, size)
        return sparse.csr_array((self.numbers(values), (self.rows, self.columns)), (size, size))


@dataclass(frozen=True, eq=False)
class GaussianBlock:
    """weights = root · v, where v is normal with this mean and precision.

    v is what the PyMC model samples. Where its prior is not normal, this is a normal like it.
    """

    root: Entries
    """Lower triangular."""
    precision: Entries
    mean: Array
    parts: Array
    """Numbers the sets of weights, such as a grouping factor's, that are solved for together."""
    is_sparse: Array
    """Whether each weight meets only a few rows."""
    is_exact: bool = True
    """False where it only stands in for the prior."""
    confined: Mapping[int, Prior] = field(default_factory=dict)
    """The priors of weights with a bounded support, whose v is on the unconstrained scale."""

    @property
    def size(self) -> int:
        return len(self.mean)

    @property
    def value_counts(self) -> tuple[int, int]:
        """How many values its root and its precision read, after the first."""
        return self.root.which.max(initial=0), self.precision.which.max(initial=0)

    @classmethod
    def standard(cls, root: Entries, parts: Array, *, is_sparse: bool) -> "GaussianBlock":
        size = len(parts)
        return cls(root, Entries.diagonal(size), np.zeros(size), parts, np.full(size, is_sparse))

    @classmethod
    def joined(cls, blocks: Sequence["GaussianBlock"]) -> "GaussianBlock":
        """The whole reads one vector of values.

        It holds 1, a factor on the precision, and then each block's values for its root and, times
        that factor, for its precision.
        """
        counts = [block.value_counts for block in blocks]
        starts = np.cumsum([0, *(block.size for block in blocks)])
        firsts = np.cumsum(np.r_[1, np.ravel(counts)], dtype=int)[:-1].reshape(-1, 2)
        placed = list(zip(blocks, starts.tolist(), firsts, strict=False))
        precision = Entries.joined([b.precision.moved(at, first[1]) for b, at, first in placed])
        return cls(
            Entries.joined([block.root.moved(start, first[0]) for block, start, first in placed]),
            precision._replace(which=precision.which.clip(1)),
            np.concatenate([block.mean for block in blocks]),
            np.concatenate([block.parts + 2 * start for block, start, _ in placed]),
            np.concatenate([block.is_sparse for block in blocks]),
            all(block.is_exact for block in blocks),
            {start + at: prior for b, start, _ in placed for at, prior in b.confined.items()},
        )


def inverse_root(matrix: Array) -> tuple[Array, float]:
    """V with VᵀMV = I, and log det M. It survives a matrix that rounding has left singular."""
    scale = np.sqrt(np.maximum(np.diag(matrix), np.finfo(float).tiny))
    eigenvalues, eigenvectors = np.linalg.eigh(matrix / scale / scale[:, None])
    # Beside a unit diagonal, anything smaller is rounding error.
    eigenvalues = np.maximum(eigenvalues, 1e-14)
    log_determinant = np.log(eigenvalues).sum() + 2 * np.log(scale).sum()
    return eigenvectors / scale[:, None] / np.sqrt(eigenvalues), float(log_determinant)


def as_dense(matrix: Any) -> Array:
    return matrix.toarray() if sparse.issparse(matrix) else matrix
