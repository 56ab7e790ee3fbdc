"""Summing discrete variables out of a model's density, exactly.

Their elements fall into blocks that are independent given the continuous variables: one block for
a change point, and one a row for a mixture's labels. Row c of a table gives every block its c-th
joint value, so the density is evaluated once a row, however many blocks there are.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.truncated import TruncatedRV
from pytensor.scalar import Add
from pytensor.tensor.math import Sum

from bayescheck.core.arrays import Array, Tensor
from bayescheck.errors import InputError, listing
from bayescheck.models.user.dependence import blocks_of
from bayescheck.models.user.interpreter import (
    Interpreter,
    substituted,
    vectorised,
    without_checks,
)
from bayescheck.models.user.variables import Variables

# Joint values times the terms that each one touches: about 30 ms a gradient.
MOST_SUMMED_TERMS = 4_000_000
PROBES = 3

# Each distribution's least and greatest value, from its parameters.
SUPPORTS: dict[str, Callable[..., tuple[Any, Any]]] = {
    "bernoulli": lambda _: (0, 1),
    "categorical": lambda chances: (0, chances.shape[-1] - 1),
    "discrete_uniform": lambda lower, upper: (lower, upper),
    "binomial": lambda trials, _: (0, trials),
    "beta_binomial": lambda trials, *_: (0, trials),
    "hypergeometric": lambda _, __, drawn: (0, drawn),
}


def support(rv: Tensor) -> tuple[Any, Any] | None:
    op = rv.owner.op
    if isinstance(op, TruncatedRV):
        lower, upper = rv.owner.inputs[-2:]
        return pt.maximum(lower, 0), upper
    bounds = SUPPORTS.get(getattr(op, "name", None) or "")
    return bounds and bounds(*op.dist_params(rv.owner))


def childless(variables: Variables, candidates: Sequence[Tensor]) -> list[Tensor]:
    """Those on which nothing else depends, such as missing counts. They sum to 1."""
    parents = {owner: set(variables.parents([term])) for owner, term in variables.terms.items()}
    found: list[Tensor] = []
    for rv in reversed(candidates):
        if not any(rv in read for owner, read in parents.items() if owner not in {rv, *found}):
            found.insert(0, rv)
    return found


@dataclass(frozen=True, eq=False)
class Summation:
    variables: Variables
    rvs: Sequence[Tensor]
    blocks: Array
    """Of each element of `rvs`, side by side."""
    counts: Array
    """How many joint values each block has."""
    table: Array
    """(rows, elements). Past its count, a block's values repeat."""
    term_blocks: list[Array]
    looped: bool = False

    @classmethod
    def of(cls, variables: Variables, rvs: Sequence[Tensor], terms: list[Tensor]) -> "Summation":
        """`terms` are those that depend on `rvs`."""
        low, high = _ranges(variables, rvs)
        # PyMC checks a whole array of parameters at once, which would tie all its elements. That
        # can be ignored if no value in the table fails a check.
        loose = without_checks(_addends(terms), ignored=True)
        strict = without_checks(_addends(terms))
        symbols = [variables.symbols[rv] for rv in rvs]

        def tabulated(addends: list[Tensor]) -> "Summation":
            blocks = blocks_of(addends, variables.initial, symbols)
            return cls._tabulated(variables, rvs, *blocks, low, high)

        found = tabulated(loose)
        try:
            agree = np.array_equal(found._probed(loose), found._probed(strict), equal_nan=True)
        except (ValueError, TypeError, NotImplementedError):
            # The values set an array's length, as in y[:k], so they must be tried one at a time.
            together = [0 * blocks for blocks in found.term_blocks]
            found = cls._tabulated(variables, rvs, 0 * found.blocks, together, low, high)
            return replace(found, looped=True)
        return found if agree else tabulated(strict)

    @classmethod
    def _tabulated(
        cls,
        variables: Variables,
        rvs: Sequence[Tensor],
        blocks: Array,
        term_blocks: list[Array],
        low: Array,
        high: Array,
    ) -> "Summation":
        sizes = high - low + 1
        log_counts = np.bincount(blocks, np.log(sizes))
        if log_counts.max() + np.log(sum(map(len, term_blocks))) > np.log(MOST_SUMMED_TERMS):
            _refuse_as_too_many(variables, rvs, blocks == log_counts.argmax(), log_counts.max())
        counts, strides = np.ones(len(log_counts), dtype=int), np.empty_like(sizes)
        for at, block in enumerate(blocks):
            strides[at] = counts[block]
            counts[block] *= sizes[at]
        table = low + np.arange(counts.max())[:, None] // strides % sizes
        return cls(variables, rvs, blocks, counts, table, term_blocks)

    def heights(self, terms: list[Tensor]) -> Tensor:
        """(rows, blocks): the log density of each block's terms, at each of its values."""
        addends = without_checks(_addends(terms))
        table = pytensor.shared(self.table, shape=self.table.shape)
        heights = self._heights(addends, table)
        if np.isneginf(self._probed(addends)).any():
            # An impossible value has no weight, but zero times its gradient may be NaN. So the
            # gradient comes from a second pass, in which a possible value stands in for it.
            possible = heights > -np.inf
            stand_ins = table[pt.argmax(possible, axis=0)[self.blocks], np.arange(len(self.blocks))]
            table = pt.switch(possible[:, self.blocks], table, stand_ins)
            heights = pt.switch(possible, self._heights(addends, table), -np.inf)
        return heights + np.where(np.arange(len(self.table))[:, None] < self.counts, 0.0, -np.inf)

    def values(self, rows: Array) -> Array:
        """The elements, given a row of the table for each block: (draws, blocks)."""
        return self.table[rows.astype(int)[:, self.blocks], np.arange(len(self.blocks))]

    def _heights(self, addends: list[Tensor], table: Tensor) -> Tensor:
        rows, count = len(self.table), len(self.counts)
        if self.looped:

            def at_row(row: Tensor) -> Tensor:
                terms = substituted(addends, self.variables.split(row, self.rvs))
                return pt.add(pt.zeros(()), *(term.sum() for term in terms))

            heights = pytensor.scan(at_row, table, return_updates=False)
            return pt.specify_shape(heights, rows)[:, None]
        batches = {}
        for rv, at in self.variables.places(self.rvs).items():
            symbol = self.variables.symbols[rv]
            batches[symbol] = table[:, at].reshape((rows, *symbol.type.shape)).astype(symbol.dtype)
        total = pt.zeros((rows, count))
        for term, blocks in zip(vectorised(addends, batches), self.term_blocks, strict=True):
            flat = term.reshape((-1, len(blocks)))
            if np.array_equal(blocks, np.repeat(np.arange(count), len(blocks) // count)):
                total += flat.reshape((-1, count, len(blocks) // count)).sum(axis=-1)
            else:
                total = total[:, blocks].inc(flat)
        return pt.specify_shape(total, (rows, count))

    def _probed(self, addends: list[Tensor]) -> Array:
        run = Interpreter([self._heights(addends, pt.constant(self.table))])
        return np.array([run(point)[0] for point in self._probes])

    @cached_property
    def _probes(self) -> list[Mapping[Tensor, Array]]:
        start, rvs = self.variables.start, self.variables.continuous
        points = start + np.random.default_rng(0).uniform(-1, 1, (PROBES, len(start)))
        return [self.variables.split(point, rvs) for point in (start, *points)]


def _addends(terms: Sequence[Tensor]) -> list[Tensor]:
    """With the outermost sums undone, since a sum would tie all that it adds up."""
    found = []
    for term in terms:
        op = term.owner and term.owner.op
        adds_scalars = term.ndim == 0 and isinstance(getattr(op, "scalar_op", None), Add)
        found += _addends(term.owner.inputs) if isinstance(op, Sum) or adds_scalars else [term]
    return found


def _ranges(variables: Variables, rvs: Sequence[Tensor]) -> tuple[Array, Array]:
    """Each element's least and greatest value. A bound may be an earlier discrete variable."""
    lows: dict[Tensor, Array] = {}
    highs: dict[Tensor, Array] = {}
    rng = np.random.default_rng(0)
    for rv in rvs:
        bounds = variables.expressed(support(rv) or (0, np.inf))
        parents, symbol = variables.parents(bounds), variables.symbols[rv]
        ends = np.full((1, 2), np.inf)
        if set(parents) <= set(rvs):
            corners = [lows, highs] + [
                {s: np.where(rng.random(lows[s].shape) < 0.5, lows[s], highs[s]) for s in lows}
                for _ in range(32 * bool(parents))
            ]
            run, shape = Interpreter(bounds), np.zeros(symbol.type.shape)
            ends = np.array([[end + shape for end in run(corner)] for corner in corners])
        if not np.abs(ends).max() < 2**31:
            raise InputError(
                f"{rv.name!r} is discrete, and its values have no fixed bounds, so it cannot be "
                "summed out. Give it some, as in pm.Truncated(name, pm.Poisson.dist(rate), "
                "upper=100), or make it continuous."
            )
        lows[symbol] = np.asarray(ends[:, 0].min(axis=0), symbol.dtype)
        highs[symbol] = np.asarray(ends[:, 1].max(axis=0), symbol.dtype)
    return variables.flatten(lows, rvs).astype(int), variables.flatten(highs, rvs).astype(int)


def _refuse_as_too_many(
    variables: Variables, rvs: Sequence[Tensor], members: Array, log_count: float
) -> NoReturn:
    names = [rv.name for rv, at in variables.places(rvs).items() if members[at].any()]
    count = (
        f"{np.exp(log_count):,.0f}" if log_count < 20 else f"about 1e{log_count / np.log(10):.0f}"
    )
    raise InputError(
        f"The discrete {listing(names)} cannot be summed out: {count} joint values would have to "
        f"be tried together, which is over the limit of {MOST_SUMMED_TERMS:,} terms in all. Narrow "
        "the range, or sum them yourself: for a Markov chain, by the forward algorithm in a "
        "pm.Potential."
    )
