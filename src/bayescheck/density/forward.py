"""The forward algorithm as one operation, whose backward pass gives its own gradient."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_type
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key

from bayescheck.core.arrays import Array, Tensor
from bayescheck.density.cache import cache_key


def _passes_for(size: int) -> Any:
    """With the number of states a constant, the loops over them unroll."""

    def passes(emissions: Array, log_chances: Array, row_at: Array, starts: Array) -> Array:
        rows, steps, chances = len(emissions) // size, len(row_at), np.exp(log_chances)
        found = np.zeros(1 + len(emissions) + len(chances))
        slopes, counts = found[1 : 1 + len(emissions)], found[1 + len(emissions) :]
        filtered, seen = np.empty((steps, size)), np.empty((steps, size))
        height, product = 0.0, 1.0
        for t in range(steps):
            row, top, total = row_at[t], -np.inf, 0.0
            for k in range(size):
                seen[t, k] = emissions[k * rows + row] if row >= 0 else 0.0
                top = max(top, seen[t, k])
            for k in range(size):
                ahead = chances[k]
                if not starts[t]:
                    ahead = 0.0
                    for j in range(size):
                        ahead += filtered[t - 1, j] * chances[(j + 1) * size + k]
                seen[t, k] = np.exp(seen[t, k] - top)
                filtered[t, k] = ahead * seen[t, k]
                total += filtered[t, k]
            if not total > 1e-200:
                found[0] = -np.inf
                return found
            inverse = 1 / total
            for k in range(size):
                filtered[t, k] *= inverse
                seen[t, k] *= inverse
            height += top
            # One log serves many steps.
            product *= total
            if product < 1e-100:
                height, product = height + np.log(product), 1.0
        found[0] = height + np.log(product)
        behind, carried = np.ones(size), np.empty(size)
        for t in range(steps - 1, -1, -1):
            for k in range(size):
                smoothed, carried[k] = filtered[t, k] * behind[k], seen[t, k] * behind[k]
                if row_at[t] >= 0:
                    slopes[k * rows + row_at[t]] = smoothed
                if starts[t]:
                    counts[k] += smoothed
                    behind[k] = 1.0
            if not starts[t]:
                for j in range(size):
                    total = 0.0
                    for k in range(size):
                        flow = chances[(j + 1) * size + k] * carried[k]
                        counts[(j + 1) * size + k] += filtered[t - 1, j] * flow
                        total += flow
                    behind[j] = total
        return found

    return passes


class Forward(Op):
    """The log likelihood, then its slope in each log emission and in each log chance.

    Emissions go state by state. Chances are the initial ones, then each row of the transitions.
    `row_at` is each step's row, or -1, and `starts` is 1 where a sequence begins.
    """

    __props__ = ("states",)

    def __init__(self, states: int) -> None:
        self.states = states

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, [pt.as_tensor(each) for each in inputs], [pt.dvector()])

    def infer_shape(self, node: Apply, shapes: Sequence[Any]) -> list[Any]:
        return [(1 + shapes[0][0] + shapes[1][0],)]

    def perform(self, node: Apply, inputs: Sequence[Array], storage: Any) -> None:
        storage[0][0] = _passes_for(self.states)(*inputs)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [True], [False], [False]]

    def pullback(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]
    ) -> list[Tensor]:
        """Of the first output alone, which is all that `forward` lets out."""
        split, (found,), scale = 1 + inputs[0].shape[0], outputs, cotangents[0][0]
        slopes = scale * found[1:split], scale * found[split:]
        return [*slopes, disconnected_type(), disconnected_type()]


def forward(
    emissions: Sequence[Tensor], log_chances: Tensor, row_at: Tensor, starts: Tensor
) -> Tensor:
    """The log likelihood of a hidden Markov model, from each state's log density at the rows."""
    return Forward(len(emissions))(pt.concatenate(emissions), log_chances, row_at, starts)[0]


@register_funcify_and_cache_key(Forward)
def _compiled(op: Forward, **_: Any) -> Any:
    return numba_njit(_passes_for(op.states)), cache_key(Forward, op.states)
