"""Which elements of discrete variables must be summed together, read from the graph itself.

Every element of every array is tagged with one discrete element on which it depends. Where an
operation combines two tags, their elements are tied. An operation that is not known here ties all
that it reads, so the blocks may be larger than they need be, but never smaller.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.graph import Apply
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, Join, MakeVector, ScalarFromTensor, TensorFromScalar
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
    indices_from_subtensor,
)
from scipy import sparse

from bayescheck.core.arrays import Array, Tensor
from bayescheck.models.user.interpreter import Interpreter, downstream, perform

NO_TAG = -1
# Operations that only move elements, with how many leading inputs hold them. None: all do.
MOVES: dict[type, int | None] = {
    DimShuffle: 1,
    Reshape: 1,
    Alloc: 1,
    SpecifyShape: 1,
    Subtensor: 1,
    AdvancedSubtensor: 1,
    Join: None,
    MakeVector: None,
}
INDEXING = (Subtensor, AdvancedSubtensor, IncSubtensor, AdvancedIncSubtensor)


class _Ties:
    def __init__(self) -> None:
        self.pairs: list[Array] = [np.zeros((2, 0), dtype=int)]

    def along(self, tags: Array, axes: Any = None) -> Array:
        top = tags.max(axis=axes, keepdims=True, initial=NO_TAG)
        differs = (tags != NO_TAG) & (tags != top)
        self.pairs.append(np.array([tags[differs], np.broadcast_to(top, tags.shape)[differs]]))
        return top.squeeze(axes)

    def across(self, *tags: Array) -> Array:
        return self.along(np.array(np.broadcast_arrays(*tags)), 0)


def blocks_of(
    terms: Sequence[Tensor], point: Mapping[Tensor, Array], symbols: Sequence[Tensor]
) -> tuple[Array, list[Array]]:
    """The block of each element of `symbols`, side by side, and of each element of each term.

    An element of a term that depends on none of them is put in the first block.
    """
    run, ties, count = Interpreter(terms), _Ties(), 0
    known, tags = run.trace(point), {}
    learned = downstream(run.outputs, [s for s in point if "float" in s.dtype])
    for symbol in symbols:
        tags[symbol] = count + np.arange(point[symbol].size).reshape(point[symbol].shape)
        count += point[symbol].size
    for node in run.nodes:
        if isinstance(node.op, Shape | Shape_i) or not any(v in tags for v in node.inputs):
            continue
        given = [tags.get(v, np.full(np.shape(known[v]), NO_TAG)) for v in node.inputs]
        # Which element a learned index picks can change from one point to the next.
        roams = isinstance(node.op, INDEXING) and any(
            index in learned and "float" not in index.dtype for index in node.inputs[1:]
        )
        found = None if roams else _tags(node, given, [known[v] for v in node.inputs], ties)
        if found is None:
            found = ties.along(np.concatenate([part.ravel() for part in given]))
        for output in node.outputs:
            tags[output] = np.broadcast_to(found, np.shape(known[output]))
    first, second = np.hstack(ties.pairs)
    links = sparse.coo_array((np.ones(len(first)), (first, second)), (count, count))
    blocks = sparse.csgraph.connected_components(links, directed=False)[1]
    flat = [tags.get(v, np.full(np.shape(known[v]), NO_TAG)).ravel() for v in run.outputs]
    return blocks, [np.where(part == NO_TAG, 0, blocks[part]) for part in flat]


def _tags(node: Apply, tags: list[Array], values: list[Any], ties: _Ties) -> Array | None:
    op = node.op
    tagged = [bool((part != NO_TAG).any()) for part in tags]
    if isinstance(op, Elemwise):
        return ties.across(*tags)
    if isinstance(op, CAReduce):
        return ties.along(tags[0], op.axis)
    if isinstance(op, ScalarFromTensor | TensorFromScalar):
        return tags[0]
    if isinstance(op, CheckAndRaise) and not any(tagged[1:]):
        return tags[0]
    if isinstance(op, Dot):
        return ties.across(ties.along(tags[0], -1)[:, None], ties.along(tags[1], 0))
    if isinstance(op, Blockwise) and len(node.outputs) == 1:
        if isinstance(op.core_op, Dot):
            rows, columns = ties.along(tags[0], -1), ties.along(tags[1], -2)
            return ties.across(rows[..., None], columns[..., None, :])
        batch = op.batch_ndim(node)
        cores = ties.across(*(ties.along(part, tuple(range(batch, part.ndim))) for part in tags))
        return cores.reshape(cores.shape + (1,) * (node.outputs[0].ndim - batch))
    if isinstance(op, IncSubtensor | AdvancedIncSubtensor) and not any(tagged[2:]):
        places = np.arange(tags[0].size).reshape(tags[0].shape)
        places = places[tuple(indices_from_subtensor(values[2:], op.idx_list))]
        result, added = tags[0].flatten(), np.broadcast_to(tags[1], places.shape)
        np.maximum.at(result, places, added)
        ties.across(result[places], added)
        return ties.across(result.reshape(tags[0].shape), tags[0])
    if type(op) in MOVES:
        held = MOVES[type(op)] or len(tags)
        if isinstance(op, MakeVector):
            return np.array(tags)
        if isinstance(op, Join):
            return np.concatenate(tags, op.axis)
        if not any(tagged[held:]):
            return np.asarray(perform(node, tags[0], *values[1:])[0])
        if isinstance(op, AdvancedSubtensor):
            return _looked_up(node, tags, values, ties)
    return None


def _looked_up(node: Apply, tags: list[Array], values: list[Any], ties: _Ties) -> Array | None:
    """source[indices], where the indices are tagged and the source is not, as in mu[label]."""
    if (tags[0] != NO_TAG).any() or any(np.asarray(index).dtype == bool for index in values[1:]):
        return None
    slots = indices_from_subtensor(tags[1:], node.op.idx_list)
    arrays = [at for at, slot in enumerate(slots) if not isinstance(slot, slice)]
    picked = ties.across(*(slots[at] for at in arrays))
    # NumPy puts the indices' axes where they stood if they are neighbours, and otherwise first.
    before = arrays[0] if arrays[-1] - arrays[0] < len(arrays) else 0
    return picked.reshape(picked.shape + (1,) * (node.outputs[0].ndim - before - picked.ndim))
