"""Sparse Cholesky factors of many matrices with one pattern, in whole-array steps.

A stage eliminates unknowns that share no entry, so it is a few array operations. A grouping factor
takes a stage for each of its effects, nested factors follow it with no fill, and a chain loses a
third of its links at each stage. What crossing leaves is the core, which LAPACK takes as dense.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from bayescheck.clock import check_time
from bayescheck.core.arrays import Array
from bayescheck.errors import Unavailable

# An unknown with more ties than this, and than this share of those left, is cheaper in the core.
FEW_TIES, TIED_SHARE = 12, 0.08
LEAST_STAGE_SHARE = 0.02
LARGEST_CORE, MOST_PAIRS = 6000, 40_000_000


def entries_in(starts: Array, rows: Array) -> tuple[Array, Array]:
    """Of a CSR matrix: for each entry in these rows, its place among them, and its own."""
    return _runs(starts[rows], starts[rows + 1] - starts[rows])


def pairs_in(starts: Array) -> tuple[Array, Array]:
    """Each entry of a CSR matrix, with itself and with each later one in its row."""
    each = np.arange(starts[0], starts[-1])
    owners, others = _runs(each, np.repeat(starts[1:], np.diff(starts)) - each)
    return each[owners], others


def _runs(firsts: Array, counts: Array) -> tuple[Array, Array]:
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + np.repeat(firsts + counts - counts.cumsum(), counts)


def adding(targets: Array, size: int, factors: Array | float = 1.0) -> Any:
    """The matrix that adds each row of an array, times its factor, to its target."""
    count = len(targets)
    return sparse.csc_array(
        (factors * np.ones(count), targets, np.arange(count + 1)), (size, count)
    )


def block_diagonal(starts: Array, columns: Array, numbers: Array, width: int) -> Any:
    """One CSR matrix for each column of `numbers`, down a diagonal."""
    count, nodes = numbers.shape
    each = np.arange(nodes)[:, None]
    all_starts = np.append(starts[:-1] - starts[0] + count * each, count * nodes)
    return sparse.csr_array(
        (numbers.T.ravel(), (columns + width * each).ravel(), all_starts),
        (nodes * (len(starts) - 1), nodes * width),
    )


class _Stage(NamedTuple):
    rows: slice
    entries: slice
    one: Array
    other: Array
    """With `one`, the pairs of entries in a row, whose product leaves one of the `targets`."""
    targets: Array
    adding: Any


class Pattern:
    """Unknowns go by their `place` in the order of elimination.

    A matrix is a column of cells: the eliminated rows' other entries, their diagonal, and the core.
    """

    def __init__(self, ties: Any, parts: Array) -> None:
        """`ties` is symmetric. The larger of the `parts` go first."""
        self.size = size = len(parts)
        found = list(_stages(ties, parts))
        ends = np.cumsum([0, *(len(chosen) for chosen, _, _ in found)]).tolist()
        order, rows, columns = map(np.concatenate, zip(np.empty((3, 0), int), *found, strict=True))
        self.last, self.core = ends[-1], size - ends[-1]
        if self.core > LARGEST_CORE:
            raise Unavailable(
                f"Crossing ties {self.core:,} effects to each other, and the exact posterior "
                f"handles {LARGEST_CORE:,}."
            )
        self.place = np.argsort(np.r_[order, np.setdiff1d(np.arange(size), order)])
        self._keys = np.sort(self.place[rows] * size + self.place[columns])
        self.rows, self.columns = np.divmod(self._keys, max(size, 1))
        self.starts = self.rows.searchsorted(np.arange(self.last + 1))
        self.cells = len(self._keys) + self.last + self.core**2
        self.stages = [self._stage(*pair) for pair in pairwise(ends)]
        self.pairs = sum(len(stage.one) for stage in self.stages)

    def cell_of(self, rows: Array, columns: Array) -> Array:
        """For places in the upper triangle."""
        count, last = len(self._keys), self.last
        cells = count + np.where(
            rows < last, rows, last + (rows - last) * self.core + columns - last
        )
        off = np.flatnonzero((rows < last) & (rows != columns))
        cells[off] = self._keys.searchsorted(rows[off] * self.size + columns[off])
        return cells

    def _stage(self, first: int, end: int) -> _Stage:
        starts = self.starts[first : end + 1]
        one, other = pairs_in(starts)
        cells = self.cell_of(self.columns[one], self.columns[other])
        is_target = np.zeros(self.cells, bool)
        is_target[cells] = True
        targets = np.flatnonzero(is_target)
        sums = adding((is_target.cumsum() - 1)[cells], len(targets))
        return _Stage(slice(first, end), slice(starts[0], starts[-1]), one, other, targets, sums)

    def inverse_at(self, one: Array, other: Array) -> Callable[["Cholesky"], Array]:
        """What gives these entries of the inverse, as (entries, nodes).

        By Takahashi's recursion, Σᵢⱼ = δᵢⱼ/dᵢ - Σₖ lᵢₖ Σₖⱼ for i ≤ j, over only what it reaches.
        """
        size, steps = max(self.size, 1), []

        def keys(one: Array, other: Array) -> Array:
            return np.minimum(one, other) * size + np.maximum(one, other)

        wanted, asked = _distinct(keys(one, other))
        for stage in self.stages:
            while cut := int(wanted.searchsorted(stage.rows.stop * size)):
                rows, columns = np.divmod(wanted[:cut], size)
                owners, entries = entries_in(self.starts, rows)
                needed = keys(self.columns[entries], columns[owners])
                wanted, found = _distinct(np.concatenate([needed, wanted[cut:]]))
                sums, own = adding(owners, cut, -1.0), np.flatnonzero(rows == columns)
                steps.append((sums, entries, *np.split(found, [len(needed)]), own, rows[own]))
        in_core = np.subtract(np.divmod(wanted, size), self.last)

        def inverse(factor: Cholesky) -> Array:
            known = factor.core_inverse_at(*in_core)
            for sums, entries, needed, later, own, rows in reversed(steps):
                new = sums @ (factor.ratios.take(entries, 0) * known.take(needed, 0))
                new[own] += 1 / factor.pivots[rows]
                known = np.concatenate([new, known.take(later, 0)])
            return known.take(asked, 0)

        return inverse


def _distinct(keys: Array) -> tuple[Array, Array]:
    """As `np.unique` with the inverse, but with no sort where the keys lie close together."""
    if not len(keys) or np.ptp(keys) > 4 * len(keys):
        return np.unique(keys, return_inverse=True)
    offsets = keys - keys.min()
    is_present = np.bincount(offsets) > 0
    return np.flatnonzero(is_present) + keys.min(), (is_present.cumsum() - 1)[offsets]


def _stages(ties: Any, parts: Array) -> Iterator[tuple[Array, Array, Array]]:
    """The unknowns of each stage, and the rows and columns of their ties to later ones."""
    left, pairs, rng = np.arange(len(parts)), 0, np.random.default_rng(0)
    _, part, sizes = np.unique(parts, return_inverse=True, return_counts=True)
    rank = np.argsort(np.argsort(-sizes, kind="stable"))[part]
    ties = sparse.csr_array(ties + sparse.eye_array(len(parts)), dtype=bool)
    while count := len(left):
        degrees = np.diff(ties.indptr).astype(np.int64) - 1
        is_cheap = degrees <= max(FEW_TIES, TIED_SHARE * count)
        turn = np.argsort(np.lexsort((rng.random(count), degrees, rank[left], ~is_cheap)))
        is_chosen = is_cheap & (np.minimum.reduceat(turn[ties.indices], ties.indptr[:-1]) == turn)
        pairs += int(np.square(degrees[is_chosen]).sum()) // 2
        if is_chosen.mean() < LEAST_STAGE_SHARE or pairs > MOST_PAIRS:
            return
        reach = ties[is_chosen][:, ~is_chosen]
        chosen, left, entries = left[is_chosen], left[~is_chosen], reach.tocoo()
        yield chosen, chosen[entries.row], left[entries.col]
        ties = (ties[~is_chosen][:, ~is_chosen] + reach.T @ reach).tocsr()


class Cholesky:
    """Q = RᵀR at each node, from cells that it overwrites. NaN where Q is not positive definite."""

    def __init__(self, pattern: Pattern, cells: Array) -> None:
        self.pattern, self.nodes, count = pattern, cells.shape[1], len(pattern.rows)
        self.pivots, self.ratios = cells[count : count + pattern.last], np.empty_like(cells[:count])
        for stage in pattern.stages:
            own = stage.entries
            self.ratios[own] = cells[own] / self.pivots.take(pattern.rows[own], 0)
            products = self.ratios.take(stage.one, 0)
            products *= cells.take(stage.other, 0)
            cells[stage.targets] -= stage.adding @ products
        shape = self.nodes, pattern.core, pattern.core
        # Transposed, each is a lower triangle in Fortran's order, which LAPACK factors in place.
        self._cores = np.ascontiguousarray(cells[count + pattern.last :].T).reshape(shape).mT
        for core in self._cores if pattern.core else ():
            check_time()
            if lapack.dpotrf(core, lower=True, overwrite_a=True, clean=False)[1]:
                core[:] = np.nan
        of_core = np.log(self._cores.diagonal(axis1=1, axis2=2)).sum(axis=1)
        self.log_determinant = np.log(self.pivots).sum(axis=0) + 2 * of_core

    @cached_property
    def _stages(self) -> list[tuple[slice, Any]]:
        pattern = self.pattern
        return [
            (
                rows,
                block_diagonal(
                    pattern.starts[rows.start : rows.stop + 1],
                    pattern.columns[entries],
                    self.ratios[entries],
                    pattern.size,
                ),
            )
            for rows, entries, *_ in pattern.stages
            if entries.stop > entries.start
        ]

    def forward(self, sides: Array) -> Array:
        """R⁻ᵀ times (nodes, places, columns), in place."""
        for rows, ratios in self._stages:
            sides -= (ratios.T @ sides[:, rows].reshape(-1, sides.shape[2])).reshape(sides.shape)
        return self._divide(sides, transposed=False)

    def backward(self, sides: Array) -> Array:
        """R⁻¹ times (nodes, places, columns), in place."""
        self._divide(sides, transposed=True)
        nodes, _, width = sides.shape
        for rows, ratios in reversed(self._stages):
            sides[:, rows] -= (ratios @ sides.reshape(-1, width)).reshape(nodes, -1, width)
        return sides

    def _divide(self, sides: Array, *, transposed: bool) -> Array:
        last = self.pattern.last
        sides[:, :last] /= np.sqrt(self.pivots.T)[:, :, None]
        for core, side in (
            zip(self._cores, sides[:, last:], strict=True) if self.pattern.core else ()
        ):
            side[:] = lapack.dtrtrs(core, side, lower=True, trans=int(transposed))[0]
        return sides

    @cached_property
    def _inverse_diagonal(self) -> Array:
        """The rest of each core's inverse goes into its factor's unused triangle."""
        diagonal = np.empty(self._cores.shape[:2])
        above = np.tri(self.pattern.core, k=-1, dtype=bool).T
        for at, core in enumerate(self._cores if self.pattern.core else ()):
            inverse = lapack.dpotri(core, lower=True)[0]
            diagonal[at] = inverse.diagonal()
            np.copyto(core, inverse.T, where=above)
        return diagonal

    def core_inverse_at(self, rows: Array, columns: Array) -> Array:
        diagonal, own = self._inverse_diagonal, np.flatnonzero(rows == columns)
        flat = self._cores.mT.reshape(self.nodes, -1)
        found = flat.take(columns * self.pattern.core + rows, 1)
        found[:, own] = diagonal[:, rows[own]]
        return found.T
