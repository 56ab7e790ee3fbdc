"""y = Xw + noise with independent normal or flat priors, for many noise levels and priors at once.

One block of columns shares a prior precision ρ, and is rotated once so that its i-th direction cᵢ
meets only row i, with strength sᵢ. Given the other weights a, whose columns are then B,

    cᵢ has precision dᵢ = sᵢ²/σ² + ρ and mean sᵢ(yᵢ - Bᵢa) / (σ²dᵢ),

and integrating it out leaves row i with precision ρ / (σ²dᵢ). So each node costs one small QR
factorisation, for a alone. XᵀX is never formed, since that would lose half the digits.
"""

from dataclasses import dataclass
from functools import cached_property
from math import log, pi
from typing import Any

import numpy as np
from scipy import sparse

from bayescheck.core.arrays import Array
from bayescheck.core.batches import batches

# An SVD is accurate only beside its largest value, so columns of far other lengths stay out of it.
LENGTH_RATIO = 1e4
COSTLY_NODE = 3e5
ROUNDING = np.finfo(float).eps


@dataclass(frozen=True, eq=False)
class LinearGaussian:
    """Weights have prior mean zero. `precisions` is (nodes, kinds), and zero is a flat prior."""

    count: int
    kinds: Array
    """For each weight, which of the precisions is its prior's."""
    block: Array
    others: Array
    strengths: Array
    rotation: Array | None
    """(block, directions); None where the block's columns are orthogonal as they are."""
    coupled: Array
    """[B, y] in the rows that the block meets."""
    rest: Array
    """The triangular factor of [B, y] in all other rows."""

    @classmethod
    def from_dense(cls, design: Array, y: Array, count: int, kinds: Array) -> "LinearGaussian":
        """The block is the commonest kind of column, rotated by its SVD."""
        lengths = np.linalg.norm(design, axis=0)
        in_block = (kinds == np.bincount(kinds, minlength=1).argmax()) & (lengths > 0)
        if in_block.any():
            usual = np.quantile(lengths[in_block], 0.5, method="lower")
            in_block &= (lengths < usual * LENGTH_RATIO) & (lengths > usual / LENGTH_RATIO)
        block, others = np.flatnonzero(in_block), np.flatnonzero(~in_block)
        left, strengths, right = np.linalg.svd(design[:, block], len(block) < len(y))
        strengths[strengths < ROUNDING * len(block) * strengths.max(initial=0)] = 0
        rotated = left.T @ np.column_stack([design[:, others], y])
        coupled, rest = np.split(rotated, [len(strengths)])
        return cls(count, kinds, block, others, strengths, right.T, coupled, _square(rest))

    @classmethod
    def from_orthogonal(
        cls, design: Any, y: Array, count: int, kinds: Array, kind: int
    ) -> "LinearGaussian":
        """For a sparse design whose columns of one kind share no row, as a group's levels do."""
        block, others = np.flatnonzero(kinds == kind), np.flatnonzero(kinds != kind)
        columns = design[:, block]
        strengths = np.sqrt(columns.power(2).sum(axis=0))
        unit = columns @ sparse.diags_array(1 / np.where(strengths > 0, strengths, 1))
        whole = np.column_stack([design[:, others].toarray(), y])
        coupled = unit.T @ whole
        rest = whole - unit @ coupled
        # A column that is constant within groups must leave nothing, not rounding error.
        spanned = np.linalg.norm(rest, axis=0) < 100 * ROUNDING * np.linalg.norm(whole, axis=0)
        rest[:, spanned] = 0
        return cls(count, kinds, block, others, strengths, None, coupled, _square(rest))

    @cached_property
    def _pooled(self) -> tuple[Array, Array]:
        """`coupled` in fewer rows, and a direction for each: equal strengths share one factor."""
        _, kind, repeats = np.unique(self.strengths, return_inverse=True, return_counts=True)
        width = self.coupled.shape[1]
        directions = [np.flatnonzero(repeats[kind] <= width)]
        rows = [self.coupled[directions[0]]]
        for common in np.flatnonzero(repeats > width):
            rows.append(_square(self.coupled[kind == common]))
            directions.append(np.full(width, np.argmax(kind == common)))
        return np.vstack(rows), np.concatenate(directions)

    @cached_property
    def work(self) -> float:
        """The cost of a node, in about the time of one multiplication in NumPy."""
        width = self.coupled.shape[1]
        cells = (len(self._pooled[0]) + 2 * width) * width
        return 2000 + 10 * len(self.strengths) + cells * (8 + width / 3)

    @property
    def residual_sd(self) -> float:
        """Least squares' estimate of σ, or zero where the fit is perfect."""
        return abs(self.rest[-1, -1]) / max(self.count - len(self.kinds), 1) ** 0.5

    def _batches(self, nodes: int, functionals: int = 0) -> list[slice]:
        width = self.coupled.shape[1]
        return batches(nodes, (len(self.strengths) + 2 * width + functionals) * width)

    def _block_precision(self, precisions: Array) -> Array:
        if not len(self.block):
            return np.ones((len(precisions), 1))
        return precisions[:, self.kinds[self.block[0]], None]

    def _factorise(self, sigma: Array, precisions: Array) -> tuple[Array, Array, Array]:
        """ρ, d, and the triangular factor of [a's weighted rows, y]."""
        shared, variance = self._block_precision(precisions), sigma[:, None] ** 2
        posterior = self.strengths**2 / variance + shared
        rows, directions = self._pooled
        weights = np.sqrt(shared / (variance * posterior[:, directions]))
        prior = np.sqrt(precisions[:, self.kinds[self.others], None])
        stacked = [
            self.rest / sigma[:, None, None],
            weights[:, :, None] * rows,
            prior * np.eye(len(self.others), len(self.others) + 1),
        ]
        return shared, posterior, np.linalg.qr(np.concatenate(stacked, axis=1), mode="r")

    def misfit(self, sigma: Array, precisions: Array) -> Array:
        """The least value of ‖y - Xw‖²/σ² + Σ precision · w²."""
        return self._factorise(sigma, precisions)[2][:, -1, -1] ** 2

    def log_marginal(self, sigma: Array, precisions: Array) -> Array:
        """log p(y | σ, precisions), up to a constant if any prior is flat."""
        result = -self.count * (np.log(sigma) + log(2 * pi) / 2)
        for batch in self._batches(len(sigma)):
            shared, posterior, factor = self._factorise(sigma[batch], precisions[batch])
            diagonal = np.abs(factor.diagonal(axis1=1, axis2=2))
            own = precisions[batch][:, self.kinds[self.others]]
            result[batch] -= (
                np.log(posterior / np.where(shared == 0, 1, shared)).sum(axis=1) / 2
                + np.log(diagonal[:, :-1] / np.sqrt(np.where(own == 0, 1, own))).sum(axis=1)
                + diagonal[:, -1] ** 2 / 2
            )
        return result

    def _solve(self, sigma: Array, precisions: Array) -> tuple[Array, Array, Array, Array, Array]:
        """ρ, d, each direction's gain s/(σ²d), a's mean, and a root of a's covariance."""
        shared, posterior, factor = self._factorise(sigma, precisions)
        root = np.linalg.inv(factor[:, :-1, :-1])
        gain = self.strengths / (sigma[:, None] ** 2 * posterior)
        return shared, posterior, gain, np.matvec(root, factor[:, :-1, -1]), root

    def moments(self, sigma: Array, precisions: Array, functionals: Any) -> tuple[Array, Array]:
        """The means and variances of functionals · w, (nodes, functionals). They may be sparse."""
        count, width = functionals.shape[0], len(self.others)
        on_block, on_others = functionals[:, self.block], functionals[:, self.others]
        on_others = on_others.toarray() if sparse.issparse(on_others) else on_others
        rotated = on_block if self.rotation is None else on_block @ self.rotation
        squares, missed = rotated**2, None
        if len(self.strengths) < len(self.block):
            whole = (on_block**2).sum(axis=1)
            missed = whole - squares.sum(axis=1)
            missed[missed < 50 * ROUNDING * whole] = 0
        means, variances = np.empty((2, len(sigma), count))
        for batch in self._batches(len(sigma), count):
            shared, posterior, gain, mean, root = self._solve(sigma[batch], precisions[batch])
            directions = gain * (self.coupled[:, -1] - mean @ self.coupled[:, :-1].T)
            means[batch] = mean @ on_others.T + directions @ rotated.T
            variances[batch] = (1 / posterior) @ squares.T
            if missed is not None:
                variances[batch] += missed / shared
            if width:
                pull = gain.T[:, :, None] * self.coupled[:, None, :-1]
                through = rotated @ pull.reshape(len(pull), len(gain) * width)
                total = on_others - through.reshape(count, len(gain), width).transpose(1, 0, 2)
                spread = total @ root
                variances[batch] += np.vecdot(spread, spread)
        return means, variances

    def draws(self, sigma: Array, precisions: Array, rng: np.random.Generator) -> Array:
        """One draw of w at each node."""
        weights = rng.standard_normal((len(sigma), len(self.kinds)))
        for batch, nodes in self._sharing_nodes(sigma, precisions):
            shared, posterior, gain, mean, root = self._solve(sigma[nodes], precisions[nodes])
            noise = weights[batch][:, self.block]
            others = mean + np.matvec(root, weights[batch][:, self.others])
            rotated = noise if self.rotation is None else noise @ self.rotation
            block = gain * (self.coupled[:, -1] - others @ self.coupled[:, :-1].T)
            block += rotated / np.sqrt(posterior)
            if self.rotation is not None:
                block = block @ self.rotation.T
                if len(self.strengths) < len(self.block):
                    block += (noise - rotated @ self.rotation.T) / np.sqrt(shared)
            weights[np.ix_(batch, self.block)], weights[np.ix_(batch, self.others)] = block, others
        return weights

    def _sharing_nodes(self, sigma: Array, precisions: Array) -> list[tuple[Array, Array]]:
        """Batches of draws, and the nodes to solve for each. A costly node is solved once."""
        draws = np.arange(len(sigma))
        if self.work < COSTLY_NODE:
            return [(draws[at], draws[at]) for at in self._batches(len(sigma), len(self.block))]
        _, first, node = np.unique(
            np.c_[sigma, precisions], axis=0, return_index=True, return_inverse=True
        )
        return [(draws[node == at], first[at : at + 1]) for at in range(len(first))]


def _square(rows: Array) -> Array:
    """A square triangular matrix with the same Gram matrix."""
    missing = max(rows.shape[1] - len(rows), 0)
    return np.linalg.qr(np.pad(rows, ((0, missing), (0, 0))), mode="r")
