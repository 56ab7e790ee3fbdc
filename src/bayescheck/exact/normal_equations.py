"""Normal noise and any Gaussian prior on the weights, solved at many values of the scalars.

With weights Λv, v has precision Q = ΛᵀHΛ + P, where H is the data's. The sparse weights are
eliminated first. That leaves the Schur complement of [dense weights, y], and the diagonal of its
Cholesky factor gives the marginal likelihood.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from math import log, pi
from typing import Any

import numpy as np
from scipy import sparse

from bayescheck.clock import check_time
from bayescheck.core.arrays import Array
from bayescheck.core.batches import batches
from bayescheck.core.gaussian import Entries, as_dense
from bayescheck.errors import Unavailable
from bayescheck.exact.cholesky import (
    MOST_PAIRS,
    Cholesky,
    Pattern,
    adding,
    block_diagonal,
    entries_in,
    pairs_in,
)
from bayescheck.terms.additive import Additive
from bayescheck.terms.laplace import MAIN, side_by_side

NOISE, KNOWN_NOISE = "sigma", "se"
MOST_DENSE = 2000
# A misfit below this share of the outcome's sum of squares is mostly rounding.
LEAST_MISFIT = 1e-12


class NormalEquations:
    """A row's noise has variance sigma² + se², and its log density counts `repeats` times."""

    def __init__(self, model: Additive) -> None:
        self.model, block, data = model, model.gaussian, model.likelihood
        self.sparse, self.dense = np.flatnonzero(block.is_sparse), np.flatnonzero(~block.is_sparse)
        count, self.width = len(self.sparse), len(self.dense) + 1
        if self.width > MOST_DENSE:
            raise Unavailable(
                f"The model has {self.width - 1:,} weights that meet every row, and the exact "
                f"posterior handles {MOST_DENSE:,}."
            )
        if block.mean[block.root.columns[block.root.which > 0]].any():
            raise Unavailable("The exact posterior needs prior means that no scale moves.")
        self.mean = block.root.matrix(model.values(model.scalars.resting), block.size) @ block.mean
        known = np.broadcast_to(data.given.get(KNOWN_NOISE, 0.0), len(data.y))
        self._known, kinds = np.unique(known**2, return_inverse=True)
        self._counts = np.bincount(kinds, data.repeats) if kinds.any() else np.array([model.count])
        gram = self._gram(kinds)

        number = np.argsort(np.r_[self.sparse, self.dense])
        root, precision = (
            own._replace(rows=number[own.rows], columns=number[own.columns])
            for own in (block.root, block.precision.where(block.precision.factors != 0))
        )
        self._dense_root, self._dense_precision = (
            own.where(own.rows >= count).moved(-count, 0) for own in (root, precision)
        )
        self._dense_root = Entries.joined([self._dense_root, Entries.of(*[self.width - 1] * 2)])
        root, precision = (own.where(own.rows < count) for own in (root, precision))
        self.root = root.where(np.argsort(root.rows, kind="stable"))
        self.root_starts = self.root.rows.searchsorted(np.arange(count + 1))
        self._plan(gram, precision)
        self.is_proper = (
            len(np.unique(block.precision.rows[block.precision.factors != 0])) == block.size
        )

    def _gram(self, kinds: Array) -> Entries:
        """[sparse, dense, y]'s Gram matrix, less the dense rows of the sparse columns.

        Each entry reads the precision of one kind of row.
        """
        data, count = self.model.likelihood, len(self.sparse)
        designs, roots = data.designs[MAIN], np.sqrt(data.repeats)[:, None]
        ends = np.cumsum([design.shape[1] for design in designs])[:-1]
        y = data.y - data.offset
        few, full = [sparse.csr_array((len(y), 0))], []
        for design, mean, is_sparse in zip(
            designs,
            np.split(self.mean, ends),
            np.split(self.model.gaussian.is_sparse, ends),
            strict=True,
        ):
            y = y - design @ mean
            few += [sparse.csr_array(design[:, is_sparse])] if is_sparse.any() else []
            full += [] if is_sparse.all() else [as_dense(design[:, ~is_sparse])]
        left, right = (
            sparse.csr_array(side_by_side(few) * roots),
            np.column_stack([*full, y]) * roots,
        )
        if len(self._known) == 1:
            blocks = (
                (left.T @ left, 0, 0),
                (left.T @ right, 0, count),
                (right.T @ right, count, count),
            )
            found = [(sparse.coo_array(block), i, j) for block, i, j in blocks]
            return Entries.joined(
                [Entries.of(b.row + i, b.col + j, 0, b.data) for b, i, j in found]
            )
        whole = side_by_side([left, right])
        if np.square(np.diff(whole.indptr), dtype=float).sum() > MOST_PAIRS:
            raise Unavailable("The table is too large for an exact posterior with known errors.")
        rows = np.repeat(np.arange(len(y)), np.diff(whole.indptr))
        one, other = entries_in(whole.indptr, rows)
        gram = Entries.of(
            whole.indices[one],
            whole.indices[other],
            kinds[rows[one]],
            whole.data[one] * whole.data[other],
        )
        return gram.where((gram.rows < count) | (gram.columns >= count))

    def _rooted(self, entries: Entries) -> tuple[Entries, Array, Array]:
        """Λᵀ times entries in sparse rows; the value of Λ that each reads; and its source."""
        owners, at = entries_in(self.root_starts, entries.rows)
        entries, root = entries.where(owners), self.root.where(at)
        rooted = entries._replace(rows=root.columns, factors=entries.factors * root.factors)
        return rooted, root.which, owners

    def _plan(self, gram: Entries, precision: Entries) -> None:
        """Every cell is linear in products of a row's precision and two of the prior's values."""
        count, width = len(self.sparse), self.width
        half, first, _ = self._rooted(gram.where(gram.columns < count))
        own, second, owners = self._rooted(half._replace(rows=half.columns, columns=half.rows))
        tied = Entries.joined([own, precision])
        ties = sparse.csr_array((np.ones(len(tied.rows)), tied[:2]), (count, count))
        self.pattern = pattern = Pattern(ties + ties.T, self.model.gaussian.parts[self.sparse])
        place, values = pattern.place, 1 + len(self.model.values(self.model.scalars.resting))

        def linear(cells: Array, size: int, entries: Entries, *reads: Any) -> tuple[Any, Any]:
            shape = len(self._known) + 1, values, values
            distinct, which = np.unique(np.ravel_multi_index(reads, shape), return_inverse=True)
            matrix = sparse.csc_array((entries.factors, (cells, which)), (size, len(distinct)))
            return matrix, np.unravel_index(distinct, shape)

        # The prior's entries read a last kind of row, whose precision is 1.
        kinds = np.r_[own.which, np.full(len(precision.rows), len(self._known))]
        reads = np.array(
            [kinds, np.r_[first[owners], precision.which], np.r_[second, 0 * precision.which]]
        )
        is_upper = place[tied.rows] <= place[tied.columns]
        tied = tied.where(is_upper)
        cells = pattern.cell_of(place[tied.rows], place[tied.columns])
        self._cells = linear(cells, pattern.cells, tied, *reads[:, is_upper])
        border, read, _ = self._rooted(gram.where((gram.rows < count) & (gram.columns >= count)))
        cells = place[border.rows] * width + border.columns - count
        self._border = linear(cells, count * width, border, border.which, read, 0)
        corner = gram.where(gram.rows >= count).moved(-count, 0)
        self._corner = linear(
            corner.rows * width + corner.columns, width**2, corner, corner.which, 0, 0
        )
        self._precision = precision
        self.held = pattern.cells + len(pattern.rows) + 2 * count * width + 3 * width**2
        """How many numbers a solved node holds."""
        self.work = (
            2000
            + 4 * (self._cells[0].nnz + self._border[0].nnz + self._corner[0].nnz)
            + 6 * pattern.pairs
            + 4 * self.held
            + (len(pattern.rows) + count * len(pattern.stages)) * width
            + (pattern.core**3 + 10 * width**3) / 100
            + count * width**2 / 20
            + 8000 * bool(pattern.core)
        )
        """About the nanoseconds that a node takes. Unlike a clock, it is the same on every run."""

    def solved(self, scalars: Array) -> Iterator["Solved"]:
        """At the rows of `scalars`, a batch at a time."""
        for batch in batches(len(scalars), 2 * (self.held + self.pattern.pairs)):
            check_time()
            with np.errstate(all="ignore"):
                found = Solved(self, scalars[batch])
            yield found

    def log_marginal(self, scalars: Array) -> Array:
        return np.concatenate([solved.log_marginal for solved in self.solved(scalars)])

    def projection(self, functionals: Any) -> Callable[["Solved"], Array]:
        """What gives the means and variances of functionals · weights: (2, nodes, functionals)."""
        count = functionals.shape[0]
        on_sparse = sparse.csr_array(functionals[:, self.sparse])
        on_dense, shift = as_dense(functionals[:, self.dense]), functionals @ self.mean
        on_sparse.eliminate_zeros()
        found = on_sparse.tocoo()
        on_v, which, _ = self._rooted(Entries.of(found.col, found.row, 0, found.data))
        one, other = pairs_in(on_v.columns.searchsorted(np.arange(count + 1)))
        places = self.pattern.place[on_v.rows]
        inverse = self.pattern.inverse_at(places[one], places[other])
        factors = on_v.factors[one] * on_v.factors[other] * (1 + (one != other))
        sums, one, other = adding(on_v.columns[one], count, factors), which[one], which[other]

        def moments(solved: Solved) -> Array:
            values, (mean, root) = solved.values, solved.dense_posterior
            within = sums @ (values.take(one, 0) * values.take(other, 0) * inverse(solved.factor))
            through = (on_sparse @ solved.gains).reshape(count, len(mean), -1).transpose(1, 0, 2)
            total = on_dense - through[..., :-1]
            spread = total @ root
            means = shift + through[..., -1] + np.matvec(total, mean)
            return np.array([means, within.T + np.vecdot(spread, spread)])

        return moments


class Solved:
    """The weights' posterior at a batch of nodes."""

    def __init__(self, equations: NormalEquations, scalars: Array) -> None:
        self.equations, model, self.nodes = equations, equations.model, len(scalars)
        self.values = values = np.vstack([np.ones(self.nodes), model.values(scalars).T])
        sigma = model.given(scalars).get(NOISE, 0.0)
        variances = equations._known[:, None] + np.ravel(sigma) ** 2 * np.ones(self.nodes)
        precisions, width = np.vstack([1 / variances, np.ones(self.nodes)]), equations.width

        def filled(matrix: Any, reads: Any, precisions: Array = precisions) -> Array:
            return matrix @ (precisions[reads[0]] * values[reads[1]] * values[reads[2]])

        self.factor = Cholesky(equations.pattern, filled(*equations._cells))
        border = np.ascontiguousarray(filled(*equations._border).T).reshape(self.nodes, -1, width)
        self._border = border = self.factor.forward(border)
        corner = filled(*equations._corner).T.reshape(-1, width, width)
        self._root, prior = map(self._square, (equations._dense_root, equations._dense_precision))
        schur = self._root.mT @ (corner - border.mT @ border) @ self._root + prior
        self._lower = _cholesky(schur)
        diagonal = self._lower.diagonal(axis1=1, axis2=2)
        misfit = diagonal[:, -1] ** 2
        misfit[misfit < LEAST_MISFIT * corner[:, -1, -1]] = np.nan

        own = equations._precision
        if (own.rows == own.columns).all():
            pivots = adding(own.rows, len(equations.sparse), own.factors) @ values[own.which]
            of_prior = np.log(pivots).sum(axis=0)
        else:
            without_rows = precisions * (np.arange(len(precisions)) == len(variances))[:, None]
            of_prior = Cholesky(
                equations.pattern, filled(*equations._cells, without_rows)
            ).log_determinant
        # A flat weight counts as 2π, which makes its density 1.
        flat = np.setdiff1d(np.arange(width - 1), equations._dense_precision.rows)
        prior[:, flat, flat] = 2 * pi
        of_prior += np.linalg.slogdet(prior[:, :-1, :-1])[1]
        of_posterior = self.factor.log_determinant + 2 * np.log(diagonal[:, :-1]).sum(axis=1)
        of_noise = equations._counts @ (np.log(variances) + log(2 * pi))
        self.log_marginal = (of_prior - of_posterior - of_noise - misfit) / 2
        """log p(y | scalars), up to a constant if any prior is flat."""

    def _square(self, entries: Entries) -> Array:
        width = self.equations.width
        sums = adding(entries.rows * width + entries.columns, width**2, entries.factors)
        return np.ascontiguousarray((sums @ self.values[entries.which]).T).reshape(-1, width, width)

    @cached_property
    def dense_posterior(self) -> tuple[Array, Array]:
        """The mean of the dense weights, less the prior's, and a root of their covariance."""
        root = self._root[:, :-1, :-1] @ np.linalg.inv(self._lower[:, :-1, :-1]).mT
        return np.matvec(root, self._lower[:, -1, :-1]), root

    def _sparse_weights(self, sides: Array) -> Array:
        """ΛR⁻¹ times (nodes, places, columns)."""
        own, root = self.equations, self.equations.root
        numbers = root.factors[:, None] * self.values[root.which]
        matrix = block_diagonal(
            own.root_starts, own.pattern.place[root.columns], numbers, len(own.sparse)
        )
        return (matrix @ self.factor.backward(sides).reshape(-1, sides.shape[2])).reshape(
            sides.shape
        )

    @cached_property
    def gains(self) -> Array:
        """(sparse weights, nodes × [dense weights, y]): their regression on each."""
        gains = self._sparse_weights(self._border.copy()).transpose(1, 0, 2)
        return gains.reshape(len(gains), self.nodes * self.equations.width)

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        """(nodes · count, weights)."""
        own, (mean, root) = self.equations, self.dense_posterior
        dense = mean[..., None] + root @ rng.standard_normal((*mean.shape, count))
        sides = rng.standard_normal((self.nodes, len(own.sparse), count))
        sides += self._border @ np.concatenate([-dense, np.ones((self.nodes, 1, count))], axis=1)
        weights = np.empty((self.nodes, len(own.mean), count))
        weights[:, own.dense], weights[:, own.sparse] = dense, self._sparse_weights(sides)
        weights += own.mean[:, None]
        return weights.mT.reshape(-1, len(own.mean))


def _cholesky(matrices: Array) -> Array:
    """NaN for any that is not positive definite, which NumPy would refuse with all the rest."""
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        if len(matrices) == 1:
            return np.full_like(matrices, np.nan)
        return np.concatenate([_cholesky(half) for half in np.array_split(matrices, 2)])
