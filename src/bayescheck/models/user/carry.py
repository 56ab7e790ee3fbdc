"""A first-order recurrence as one operation, since a general loop takes seconds to compile."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key

from bayescheck.core.arrays import Array, Tensor
from bayescheck.density.cache import cache_key


class Carry(Op):
    """What reaches each row from the one before: p' = shift + gain·p / (1 + damping·p), from 0."""

    __props__ = ("backwards",)
    gufunc_signature = "(t,k),(t,k),(t,k)->(t,k)"

    def __init__(self, *, backwards: bool) -> None:
        self.backwards = backwards

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, list(inputs), [pt.tensor(dtype="float64", shape=inputs[0].type.shape)])

    def infer_shape(self, node: Apply, shapes: Sequence[Any]) -> list[Any]:
        return [shapes[0]]

    def perform(self, node: Apply, inputs: Sequence[Array], storage: Any) -> None:
        rows = slice(None, None, -1 if self.backwards else 1)
        shift, gain, damping = (array[rows] for array in inputs)
        carried = np.zeros(shift.shape)
        for at, p in enumerate(carried[:-1]):
            carried[at + 1] = shift[at] + gain[at] * p / (1 + damping[at] * p)
        storage[0][0] = carried[rows]

    def pullback(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]
    ) -> list[Tensor]:
        (_, gain, damping), (carried,) = inputs, outputs
        kept = 1 / (1 + damping * carried)
        back = carry(cotangents[0], gain * kept**2, backwards=not self.backwards)
        return [back, back * carried * kept, -back * gain * (carried * kept) ** 2]


def carry(shift: Tensor, gain: Tensor, damping: Any = 0.0, *, backwards: bool = False) -> Tensor:
    """Of matrices whose rows are times."""
    return Carry(backwards=backwards)(
        *pt.broadcast_arrays(shift, gain, pt.cast(damping, "float64"))
    )


@register_funcify_and_cache_key(Carry)
def _compiled(op: Carry, **_: Any) -> Any:
    step = -1 if op.backwards else 1

    @numba_njit
    def carried_on(shift: Array, gain: Array, damping: Array) -> Array:
        times, width = shift.shape
        carried = np.zeros((times, width))
        for count in range(times - 1):
            at = count if step == 1 else times - 1 - count
            for k in range(width):
                p = carried[at, k]
                carried[at + step, k] = shift[at, k] + gain[at, k] * p / (1 + damping[at, k] * p)
        return carried

    return carried_on, cache_key(Carry, step)
