"""A model's density over its continuous variables, and the way back to all the user's variables."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from math import log, pi, sqrt
from zlib import crc32

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError, disconnected_grad

from bayescheck.core.arrays import Array, Tensor
from bayescheck.errors import InputError, Unavailable, listing
from bayescheck.exact.quadrature import MOST_DIMENSIONS
from bayescheck.models.user.carry import carry
from bayescheck.models.user.drawing import Forward
from bayescheck.models.user.interpreter import substituted
from bayescheck.models.user.program import Program
from bayescheck.models.user.summing import Summation, childless, support
from bayescheck.models.user.variables import Variables

# Under this power, a row with a millionth of the chance comes up a thirtieth as often.
FLATTENING = 0.25


class Joint:
    """A state is a plain point, followed by a row of the summation's table for each block."""

    def __init__(self, variables: Variables, kept: Sequence[Tensor]) -> None:
        self.variables, self.size = variables, len(variables.start)
        self.count = sum(map(variables.size, variables.symbols))
        # In a model small enough for `exact`, whatever can be summed is.
        small = self.count <= MOST_DIMENSIONS or not self.size
        unbounded = [rv for rv in variables.discrete if not small or support(rv) is None]
        self.drawn = childless(variables, unbounded)
        self.summed = [rv for rv in variables.discrete if rv not in set(self.drawn)]
        self.summation = None
        if self.summed:
            self.summation = Summation.of(variables, self.summed, self._parted(variables.terms)[1])
        self.blocks = len(self.summation.counts) if self.summation else 0
        order = [*variables.continuous, *self.summed, *self.drawn]
        self.forward = Forward(variables, order)
        row = pt.tensor("row", dtype="float64", shape=(self.count,))
        self._expansion = Program(row, substituted(kept, variables.split(row, order)))

    def log_density(
        self, terms: Mapping[Tensor, Tensor], weights: Mapping[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """In terms of the continuous symbols; and each block's chances, (rows, blocks)."""
        apart, tied = self._parted(terms)
        weights = weights or {}
        total = pt.add(pt.zeros(()), *(t.sum() * weights.get(v, 1) for v, t in apart.items()))
        if self.summation is None:
            return total, None
        heights = self.summation.heights(tied)
        top = disconnected_grad(heights.max(axis=0))
        shares = pt.exp(heights - top)
        sums = shares.sum(axis=0)
        return total + (top + pt.log(sums)).sum(), shares / sums

    def rows_drawn(self, chances: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """A row for each block, by inverting its CDF at normal noise; and the noise's density."""
        # A running sum, which compiles sooner than PyTensor's own.
        below = carry(chances, pt.ones(())) + chances
        rows = (below < (1 - 1e-12) * pt.erfc(-noise / sqrt(2)) / 2).sum(axis=0)
        return rows, -(noise**2 + log(2 * pi)).sum() / 2

    def values(self, states: Array) -> Array:
        """The kept variables side by side, one row a state."""
        rows = np.zeros((len(states), self.count))
        rows[:, : self.size] = states[:, : self.size]
        if self.summation is not None:
            summed = self.summation.values(np.nan_to_num(states[:, self.size :]))
            rows[:, self.size :][:, : summed.shape[1]] = summed
        if self.drawn:
            # The states are random already, and as the seed they keep a fit reproducible.
            rng = np.random.default_rng(crc32(states.tobytes()))
            for rv in self.drawn:
                self.forward.fill(rows, rv, rng)
        with np.errstate(invalid="ignore"):
            return self._expansion(rows)

    def redrawn(self, states: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Values of so many copies of each state, and log weights that make them its own draws.

        In each copy, one block takes a row by flattened chances, so that rare rows come up.
        """
        chances = self._chances(states[:, : self.size]).reshape(len(states), -1, self.blocks)
        offers = chances**FLATTENING
        offers /= offers.sum(axis=(1, 2), keepdims=True)
        cells = np.concatenate([rng.choice(own.size, count, p=own.ravel()) for own in offers])
        copies, owners = np.repeat(states, count, axis=0), np.repeat(np.arange(len(states)), count)
        copies[np.arange(len(copies)), self.size + cells % self.blocks] = cells // self.blocks
        taken = owners[:, None], copies[:, self.size :].astype(int), np.arange(self.blocks)
        ratios = (offers[taken] / chances[taken]).sum(axis=1)
        return self.values(copies), -np.log(ratios * len(copies))

    @cached_property
    def _chances(self) -> Program:
        chances = self.log_density(self.variables.terms)[1]
        assert chances is not None
        return self.variables.program([chances])

    def require_samplers(self) -> None:
        row = self.variables.flatten(self.variables.initial, self.forward.order)
        for rv in self.drawn:
            try:
                self.forward.fill(row[None], rv, np.random.default_rng(0))
            except NotImplementedError:
                raise InputError(
                    f"{rv.name!r} is discrete, and can be neither summed out nor drawn. Give its "
                    "distribution a `random` function."
                ) from None

    def require_gradient(self, log_density: Tensor) -> None:
        if not self.size:
            raise Unavailable(
                f"Only exact can fit a model whose parameters ({self._names}) are all discrete."
            )
        symbols = [self.variables.symbols[rv] for rv in self.variables.continuous]
        try:
            pt.grad(log_density, symbols, disconnected_inputs="ignore")
        except (NotImplementedError, NullTypeGradError) as error:
            raise InputError(
                f"NUTS and ADVI need a gradient, and this model has none: {error}"
            ) from None

    @cached_property
    def _names(self) -> str:
        return listing(rv.name for rv in self.variables.discrete)

    def _parted(self, terms: Mapping[Tensor, Tensor]) -> tuple[dict[Tensor, Tensor], list[Tensor]]:
        """The terms that no summed variable touches, by their owners; and the others."""
        apart, tied = {}, []
        for owner, term in terms.items():
            if owner in set(self.drawn):
                continue
            if self.summed and set(self.variables.parents([term])).intersection(self.summed):
                tied.append(term)
            else:
                apart[owner] = term
        return apart, tied
