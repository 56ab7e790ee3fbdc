"""The rows' likelihood as arrays of indices, with every hidden label summed out.

Hidden labels of one row that share a factor form a *group*, and each way to fill them in is a
*completion*. A normal factor is a *term*, whose residual is a sum of *entries*: a weight times a
number. Completion 0 holds the factors that nothing hides, as sufficient statistics.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import prod

import numpy as np

from bayescheck.clock import check_time
from bayescheck.core.arrays import Array
from bayescheck.core.dag import Cells, Dag, is_known, linked
from bayescheck.errors import InputError, listing
from bayescheck.exact.inference import alike
from bayescheck.exact.node_laws import Law, LinearLaw, Spread

MOST_COMPLETIONS, MOST_FACTORS = 100_000, 20_000_000
INDICES = "group", "cell", "cell_completion", "term_completion", "term_sigma"
ENTRY_INDICES = "entry_term", "entry_weight", "entry_unknown"
NUMBERS = "repeats", "term_rows", "entry_known"


class Likelihood:
    """Chances, weights and sigmas are each numbered through the nodes in order.

    Index 0 of the weights is -1, for a term's own number, and 0 of the hidden numbers is zero.
    """

    def __init__(self, dag: Dag, laws: Mapping[str, Law], cells: Cells) -> None:
        self.dag, self.cells, self.hidden = dag, cells, dag.hidden(cells)
        self.linear = {name: law for name, law in laws.items() if isinstance(law, LinearLaw)}
        self._parts: dict[str, list[Array]] = defaultdict(list)
        self._terms = self._groups = self._factors = 0
        self._completions = 1
        self._first: dict[str, int] = {}
        self._first_sigma: dict[str, int] = {}
        self._unknown: dict[str, Array] = {}
        cell, weight, sigma, unknown = 0, 1, 0, 0
        for vertex in dag.labels:
            self._first[vertex.name], cell = cell, cell + vertex.settings * vertex.width
        for vertex in dag.numbers:
            name, hidden = vertex.name, self.hidden[vertex.name]
            self._first[name], weight = weight, weight + vertex.settings * (vertex.width - 1)
            self._first_sigma[name], sigma = sigma, sigma + vertex.settings
            self._unknown[name], unknown = (
                (unknown + hidden.cumsum()) * hidden,
                unknown + hidden.sum(),
            )

    def arrays(self, *, with_complete: bool) -> dict[str, Array]:
        """Call it once."""
        for name, law in self.linear.items() if with_complete else ():
            spread = Spread.of(law.vertex, self.cells)
            rows = spread.rows(law.centres)
            counts = np.outer(spread.seen, np.arange(rows.shape[1]) == 0)
            columns = [(column, 0) for column in np.moveaxis(rows, 2, 0)]
            self._add_terms(name, np.arange(len(rows))[:, None], 0, counts, columns)
        for (labels, names), parts in self._gathered().items():
            check_time()
            self._add_groups(labels, names, np.concatenate(parts))
        return {
            key: np.concatenate([np.empty(0, kind), *self._parts[key]], dtype=kind)
            for keys, kind in (((*INDICES, *ENTRY_INDICES), int), (NUMBERS, float))
            for key in keys
        }

    def _gathered(self) -> dict[tuple[tuple[str, ...], tuple[str, ...]], list[Array]]:
        """The rows that have each group: its hidden labels, and the nodes that read them."""
        vertices, gathered = self.dag.vertices, defaultdict(list)
        hidden = np.column_stack([self.hidden[name] for name in vertices])
        touched = np.column_stack(
            [
                (is_known(self.cells[name]) | self.hidden[name]) & ~vertex.complete(self.cells)[0]
                for name, vertex in vertices.items()
            ]
        )
        gapped, names = np.flatnonzero(touched.any(axis=1)), np.array(list(vertices), object)
        if not len(gapped):
            return {}
        for same in alike(np.packbits(np.hstack([hidden, touched])[gapped], axis=1)):
            rows = gapped[same]
            labels = {name for name in names[hidden[rows[0]]] if vertices[name].levels}
            scopes = {n: labels.intersection(vertices[n].family) for n in names[touched[rows[0]]]}
            for scope, members in linked(scopes):
                gathered[tuple(sorted(scope)), tuple(sorted(members))].append(rows)
        return gathered

    def _add_groups(self, labels: tuple[str, ...], names: tuple[str, ...], rows: Array) -> None:
        members = [self.dag.vertices[name] for name in names]
        shape = [self.dag.vertices[name].width for name in labels]
        read = sorted({name for member in members for name in member.family})
        repeats, size = np.ones_like(rows), prod(shape)
        if all(member.levels for member in members):
            seen = np.column_stack([self.cells[name][rows] for name in read])
            _, first, repeats = np.unique(seen, axis=0, return_index=True, return_counts=True)
            rows = rows[first]
        self._factors += len(rows) * size * sum(1 + len(member.numeric) for member in members)
        if size > MOST_COMPLETIONS or self._factors > MOST_FACTORS:
            raise InputError(
                f"There are too many ways to fill in the missing cells, such as {size:,} where a "
                f"row lacks {listing(labels or read)}. The limits are {MOST_COMPLETIONS:,} for "
                f"neighbouring cells of one row, and {MOST_FACTORS:,} factors over all of them. "
                "Leave out the emptiest rows or columns."
            )
        grid = {name: self.cells[name][rows, None] for name in read}
        grid |= zip(labels, np.indices(shape).reshape(len(shape), 1, size), strict=True)
        completion = self._completions + np.arange(len(rows) * size).reshape(-1, size)
        self._add(group=self._groups + np.arange(len(rows)).repeat(size))
        self._add(repeats=repeats)
        self._completions, self._groups = completion[-1, -1] + 1, self._groups + len(rows)
        for member in members:
            name, setting = member.name, member.setting(grid)
            if member.levels:
                cell = self._first[name] + setting * member.width + grid[name]
                self._add(cell=cell, cell_completion=completion)
                continue
            centres = zip((*member.numeric, name), (*self.linear[name].centres, 0), strict=True)
            columns = [
                (np.nan_to_num(grid[own]) - centre, self._unknown[own][rows, None])
                for own, centre in centres
            ]
            self._add_terms(
                name, setting, completion, np.ones(completion.shape), [(1, 0), *columns]
            )

    def _add_terms(
        self,
        name: str,
        setting: Array,
        completion: Array | int,
        counts: Array,
        columns: Sequence[tuple[Array | int, Array | int]],
    ) -> None:
        """`columns` has the known part and the hidden number of 1, each parent, and the node."""
        term = self._terms + np.arange(counts.size).reshape(counts.shape)
        self._terms += counts.size
        sigma, width = self._first_sigma[name] + setting, len(columns) - 1
        self._add(term_completion=completion, term_sigma=sigma, term_rows=counts)
        for at, (known, unknown) in enumerate(columns):
            weight = self._first[name] + setting * width + at if at < width else 0
            self._add(
                entry_term=term, entry_weight=weight, entry_known=known, entry_unknown=unknown
            )

    def _add(self, **parts: Array | int) -> None:
        for key, part in zip(parts, np.broadcast_arrays(*parts.values()), strict=True):
            self._parts[key].append(part.ravel())
