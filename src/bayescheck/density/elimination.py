"""The plan of a change of variables: in what order `solver` eliminates the weights, and with what.

About a pilot fit, the log likelihood is -wᵀHw/2 + bᵀw. With w = Λv and v ~ N(μ, P⁻¹), v then has
precision Q = ΛᵀHΛ + P = UᵀU and mean Q⁻¹(Λᵀb + Pμ), given the scales. Samplers move z, where
v = that mean + U⁻¹z. This is exact whatever H and b are. Good ones leave z standard normal, which
removes the funnels between the scales and what they govern.

Each part of the weights takes one of these roles:

- sparse: eliminated first, entry by entry. Nested factors make a tree, which causes no fill.
- dense: in the border, which is left with the Schur complement of the sparse parts.
- diagonal: a wide block, in a fixed basis that makes both its H and its P diagonal.
- apart: too wide for the border and crossed with a sparse part, so its ties are dropped.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from bayescheck.core.arrays import Array
from bayescheck.core.gaussian import Entries, GaussianBlock, as_dense, inverse_root

# A Cholesky factor of this size at every gradient costs about as much as the funnels it removes.
WIDEST_BORDER, USUAL_BORDER = 150, 30
# Sparse weights times the border's width squared.
BORDER_WORK = 3e7
# A larger set of linked weights is a chain, whose band is all its pattern.
LARGEST_CLIQUE = 128


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The log likelihood about the pilot's weights, and the prior's values there.

    With a noise scale σ, H and the gradient are for σ = 1, and the precision is times σ².
    """

    weights: Array
    gradient: Array
    information: Any
    values: Array
    """All that the prior's entries read. The first two are 1 and σ²."""


@dataclass(frozen=True, eq=False)
class Elimination:
    """Weights are numbered in the order of elimination, and the pull is one more dense column."""

    order: Array
    starts: Array
    columns: Array
    """With `starts`, the sparse rows of U, each from its diagonal on."""
    priors: Array
    """(place in the workspace, which value), each times its `prior_factors`."""
    prior_factors: Array
    products: Array = field(default_factory=lambda: np.empty((0, 3), np.int64))
    """(place, which value, which other), each times its `product_factors`."""
    product_factors: Array = field(default_factory=lambda: np.empty(0))
    sparse_root: Entries = field(default_factory=lambda: Entries.diagonal(0))
    dense_root: Entries = field(default_factory=lambda: Entries.diagonal(1))
    border: Array = field(default_factory=lambda: np.empty((0, 1)))
    """The dense columns of [H, b], at every row and then at the pull's own."""
    basis: Array = field(default_factory=lambda: np.empty((0, 0)))
    origin: Array = field(default_factory=lambda: np.empty(0))
    """The first weights are origin + basis · their solution."""
    log_determinant: float = 0.0
    is_whole: bool = False
    """Whether nothing of H was dropped or frozen."""

    @property
    def size(self) -> int:
        return self.border.size + self.basis.size + len(self.products)

    @classmethod
    def identity(cls, size: int) -> "Elimination":
        """v = z, which leaves the plain model's coordinates."""
        each = np.arange(size)
        priors, border = np.column_stack([each, np.ones(size, np.int64)]), np.zeros((size + 1, 1))
        return cls(each, np.arange(size + 1), each, priors, np.ones(size), border=border)

    @classmethod
    def affine(cls, origin: Array, basis: Array) -> "Elimination":
        return replace(cls.identity(len(origin)), origin=origin, basis=basis)


def plan_elimination(prior: GaussianBlock, pilot: Quadratic) -> Elimination:
    if _is_steady(prior):
        # The commonest case, a regression with no other term, needs none of the sparse work.
        frozen, entries = _in_a_fixed_basis(prior, pilot, np.arange(prior.size))
        places = entries.rows + np.where(entries.columns < prior.size, 0, prior.size)
        return replace(
            Elimination.affine(frozen[1], frozen[0]),
            priors=np.column_stack([places, entries.which]),
            prior_factors=entries.factors,
            log_determinant=frozen[2],
        )
    information = sparse.csr_array(pilot.information)
    diagonal, chain, dense, team = _roles(prior, information)
    order = np.concatenate([diagonal, chain, dense])
    place, first, last = np.argsort(order), len(diagonal), len(order) - len(dense)
    width = len(dense) + 1

    kept = information.tocoo()
    is_kept = (team[kept.row] == team[kept.col]) & (place[kept.row] >= first)
    information = sparse.csr_array(
        (kept.data[is_kept], (place[kept.row[is_kept]], place[kept.col[is_kept]])), kept.shape
    )
    pull = information @ pilot.weights[order] + pilot.gradient[order]
    pull[:first] = 0
    border = np.column_stack([information[:, last:].toarray(), pull])
    border = np.vstack([border, np.append(pull[last:], 0.0)])

    root, precision = (
        entries._replace(rows=place[entries.rows], columns=place[entries.columns])
        for entries in (prior.root, prior.precision)
    )
    precision = precision.where(precision.rows >= first)
    pulls = Entries.of(
        precision.rows,
        len(order),
        precision.which,
        precision.factors * prior.mean[order][precision.columns],
    )
    frozen, rotated = _in_a_fixed_basis(prior, pilot, diagonal)
    priors = Entries.joined([precision.where(precision.rows <= precision.columns), pulls, rotated])
    priors = priors.where(priors.factors != 0)

    sparse_root = root.where((root.rows >= first) & (root.rows < last))
    rows, columns, products, factors = _products(information[:last, :last].tocoo(), sparse_root)
    within = priors.where(priors.columns < last)
    pattern = _filled(
        np.r_[rows, within.rows], np.r_[columns, within.columns], prior.parts[order[:last]]
    )
    keys = np.repeat(np.arange(last), np.diff(pattern.indptr)) * last + pattern.indices

    def slots(rows: Array, columns: Array) -> Array:
        in_border = len(keys) + rows * width + columns - last
        return np.where(columns < last, keys.searchsorted(rows * last + columns), in_border)

    dense_root = root.where(root.rows >= last).moved(-last, 0)
    return Elimination(
        order,
        pattern.indptr,
        pattern.indices,
        np.column_stack([slots(priors.rows, priors.columns), priors.which]),
        priors.factors,
        np.column_stack([slots(rows, columns), products]),
        factors,
        sparse_root,
        Entries.joined([dense_root, Entries.of(width - 1, width - 1)]),
        border,
        *frozen,
        is_whole=not first and not team.any(),
    )


def _is_steady(prior: GaussianBlock) -> bool:
    """Whether one basis suits all the weights at every value of the scales."""
    moving = set(prior.precision.which) - {1}
    return not prior.root.which.any() and not prior.is_sparse.any() and len(moving) <= 1


def _roles(prior: GaussianBlock, information: Any) -> tuple[Array, Array, Array, Array]:
    """The diagonal, sparse and dense weights, and for each weight a team whose ties are kept."""
    everything, team = np.arange(prior.size), np.zeros(prior.size, np.int64)
    moves, mixes = np.zeros((2, prior.size), bool)
    moves[prior.root.rows[prior.root.which > 0]] = True
    mixes[prior.root.rows[prior.root.rows != prior.root.columns]] = True
    is_diagonal = np.isin(everything, list(prior.confined))
    parts = [everything[(prior.parts == part) & ~is_diagonal] for part in np.unique(prior.parts)]
    parts = sorted(filter(len, parts), key=len, reverse=True)

    ties = _ties(prior, information)
    chain: list[Array] = []
    others: list[Array] = []
    for part in parts:
        is_nested = prior.is_sparse[part[0]] and (not chain or _causes_no_fill(ties, chain, part))
        (chain if is_nested else others).append(part)
    room = np.clip(np.sqrt(BORDER_WORK / (1 + sum(map(len, chain)))), USUAL_BORDER, WIDEST_BORDER)
    dense = [everything[:0]]
    for part in sorted(others, key=lambda part: (prior.is_sparse[part[0]], len(part))):
        is_dense = not prior.is_sparse[part[0]]
        if is_dense and mixes[part].any():
            dense.append(part)
        elif len(part) <= room:
            dense.append(part)
            room -= len(part)
        elif is_dense and not moves[part].any() and not is_diagonal.any():
            is_diagonal[part] = True
        else:
            # Where each weight has a scale of its own, no rotation serves them all.
            team[part] = 1 + (part if is_dense else part[0])
            chain.append(part)
    team[is_diagonal] = -1
    return (
        everything[is_diagonal],
        np.concatenate([everything[:0], *chain]),
        np.concatenate(dense),
        team,
    )


def _ties(prior: GaussianBlock, information: Any) -> Any:
    """The pattern of Q among the sparse weights."""

    def pattern(entries: Entries) -> Any:
        entries = entries.where(prior.is_sparse[entries.rows])
        ones = np.ones(len(entries.rows))
        return sparse.csr_array((ones, (entries.rows, entries.columns)), information.shape)

    root = pattern(prior.root)
    return (root.T @ abs(information) @ root + pattern(prior.precision)).tocsr()


def _membership(ties: Any) -> Any:
    """(weights, sets of linked weights)."""
    count, labels = connected_components(ties, directed=False)
    return sparse.csr_array(
        (np.ones(len(labels)), (np.arange(len(labels)), labels)), (len(labels), count)
    )


def _causes_no_fill(ties: Any, earlier: list[Array], part: Array) -> bool:
    """Whether no set of linked earlier weights joins two of the part's own."""
    before = np.concatenate(earlier)
    reach = (
        _membership(ties[before][:, before]).T
        @ ties[before][:, part]
        @ _membership(ties[part][:, part])
    )
    return bool(np.diff(reach.tocsr().indptr).max() <= 1)


def _filled(rows: Array, columns: Array, parts: Array) -> Any:
    """The pattern of U, from that of Q's upper triangle. Each part fills in only later ones."""
    size = len(parts)
    left = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (size, size)) + sparse.eye_array(
        size
    )
    found = [sparse.csr_array((0, size))]
    for count in np.diff(np.flatnonzero(np.diff(parts, prepend=-1, append=-1))):
        own, members = left[:count, :count], _membership(left[:count, :count])
        reach = members.T @ left[:count, count:]
        # With one later neighbour each, as in a series, weights fill nothing in.
        is_chain = np.diff(sparse.triu(own, format="csr").indptr).max() <= 2
        if not is_chain and members.sum(axis=0).max() <= LARGEST_CLIQUE:
            own = members @ members.T
        before = sparse.csr_array((count, size - left.shape[0]))
        found.append(sparse.hstack([before, sparse.triu(own), members @ reach]))
        left = (left[count:, count:] + sparse.triu(reach.T @ reach)).tocsr()
    pattern = sparse.vstack(found, format="csr")
    pattern.sort_indices()
    return pattern


def _products(information: Any, root: Entries) -> tuple[Array, Array, Array, Array]:
    """The upper triangle of ΛᵀHΛ, as sums of a number times two of Λ's values."""
    root = root.where(np.argsort(root.rows, kind="stable"))
    starts = root.rows.searchsorted(np.arange(information.shape[0] + 1))

    def in_rows(rows: Array) -> tuple[Array, Array]:
        counts = np.diff(starts)[rows]
        owners = np.repeat(np.arange(len(rows)), counts)
        return owners, np.arange(len(owners)) + (starts[rows] + counts - counts.cumsum())[owners]

    entries, left = in_rows(information.row)
    pairs, right = in_rows(information.col[entries])
    is_upper = root.columns[left[pairs]] <= root.columns[right]
    entries, one, other = (
        entries[pairs[is_upper]],
        root.where(left[pairs[is_upper]]),
        root.where(right[is_upper]),
    )
    factors = information.data[entries] * one.factors * other.factors
    return one.columns, other.columns, np.column_stack([one.which, other.which]), factors


def _in_a_fixed_basis(
    prior: GaussianBlock, pilot: Quadratic, chosen: Array
) -> tuple[tuple[Array, Array, float], Entries]:
    """The basis, origin and log determinant; and Q and the pull in that basis, as prior entries.

    The data's precision and that of the priors that move together are then both diagonal, for
    every noise and scale. Other priors are counted with the data.
    """
    size, variance = len(chosen), pilot.values[1]
    if not size:
        return (np.empty((0, 0)), np.empty(0), 0.0), Entries.diagonal(0)
    own = prior.precision.where(np.isin(prior.precision.rows, chosen))
    own = own.where(np.argsort(own.rows))
    precision, which = own.factors * pilot.values[own.which] / variance, own.which.max()
    origin = pilot.weights[chosen]
    information = as_dense(pilot.information[chosen][:, chosen]) / variance
    basis, log_determinant = inverse_root(information + np.diag(precision))
    if prior.confined:
        origin, scales = np.transpose(
            [
                _inside(prior.confined.get(at), *pair)
                for at, *pair in zip(chosen, origin, np.linalg.norm(basis, axis=1), strict=True)
            ]
        )
        return (np.diag(scales), origin, np.log(scales).sum()), Entries.diagonal(size, 1)
    moving = own.which == which
    share, rotation = linalg.eigh(basis.T @ ((precision * moving)[:, None] * basis))
    basis, share = basis @ rotation, share.clip(0, 1)
    slope, each = precision * (prior.mean[chosen] - origin), np.arange(size)
    of_data = [1 - share, basis.T @ (pilot.gradient[chosen] / variance + slope * ~moving)]
    of_prior = [share, basis.T @ (slope * moving)]
    columns = np.array([each, np.full(size, prior.size)])
    entries = [
        Entries.of(each, columns, 0, np.multiply(of_data, variance)),
        Entries.of(each, columns, which, np.multiply(of_prior, variance / pilot.values[which])),
    ]
    return (basis, origin, -log_determinant / 2), Entries.joined(entries)


def _inside(prior: Any, weight: float, sd: float) -> tuple[float, float]:
    """A centre and a scale for a weight's unconstrained value."""
    if prior is None:
        return weight, sd
    lower, upper = prior.support
    step = min(sd, (upper - lower) / 4)
    below, centre, above = prior.unconstrain(
        np.clip(weight, lower + step, upper - step) + step * np.array([-0.5, 0, 0.5])
    )
    return centre, abs(above - below)
