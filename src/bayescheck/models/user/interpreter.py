"""Running a PyTensor graph in NumPy, which compiles nothing, at one point or at a batch."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as scalar
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, Constant, clone_replace
from pytensor.graph.replace import _vectorize_node
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor, indices_from_subtensor

from bayescheck.core.arrays import Tensor

# PyTensor runs these one element at a time.
UFUNCS: dict[type, Callable[..., Any]] = {
    scalar.Add: lambda *terms: reduce(np.add, terms),
    scalar.Mul: lambda *factors: reduce(np.multiply, factors),
    scalar.Cast: np.asarray,
    scalar.Identity: np.asarray,
    scalar.Clip: np.clip,
    scalar.Second: lambda like, value: np.broadcast_arrays(like, value)[1],
    scalar.Softplus: lambda x: np.logaddexp(0, x),
    scalar.Log1mexp: lambda x: np.where(x < -1, np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
}

type Rule = Callable[[Apply, list[Tensor]], Sequence[Tensor] | None]


class Interpreter:
    def __init__(self, outputs: Sequence[Tensor]) -> None:
        self.outputs = inlined(outputs)
        self.nodes = list(toposort(self.outputs))
        self._steps = [_step(node) for node in self.nodes]
        self._sources = list(graph_inputs(self.outputs))

    def __call__(
        self, given: Mapping[Tensor, Any], rng: np.random.Generator | None = None
    ) -> list[Any]:
        known = self.trace(given, rng)
        return [known[output] for output in self.outputs]

    def trace(
        self, given: Mapping[Tensor, Any], rng: np.random.Generator | None = None
    ) -> dict[Tensor, Any]:
        """The value of every variable in the graph."""
        known = {source: _value(source, given, rng) for source in self._sources}
        # A loop compiles its own body, in the default mode.
        with np.errstate(all="ignore"), pytensor.config.change_flags(mode="FAST_COMPILE"):
            for node, step in zip(self.nodes, self._steps, strict=True):
                results = step(*[known[variable] for variable in node.inputs])
                known.update(zip(node.outputs, results, strict=True))
        return known


def _value(source: Tensor, given: Mapping[Tensor, Any], rng: np.random.Generator | None) -> Any:
    if isinstance(source.type, RandomType) and rng is not None:
        return np.random.default_rng(rng.integers(2**63))
    if isinstance(source, SharedVariable):
        return source.get_value(borrow=True)
    return source.data if isinstance(source, Constant) else given[source]


def _step(node: Apply) -> Callable[..., Sequence[Any]]:
    if isinstance(node.op, Blockwise):
        # Left to itself, it would compile its core operation in C.
        node.op.prepare_node(node, None, None, "py")
    if _is_if_else(node):
        count = len(node.outputs)
        return lambda condition, *branches: branches[:count] if condition else branches[count:]
    if (ufunc := _ufunc(node)) is None:
        return partial(perform, node)
    return lambda *inputs: [np.asarray(ufunc(*inputs), node.outputs[0].dtype)]


def _is_if_else(node: Apply) -> bool:
    # By name, since the class has moved between the versions that we support.
    return type(node.op).__name__ == "IfElse"


def _ufunc(node: Apply) -> Callable[..., Any] | None:
    if not isinstance(node.op, Elemwise):
        return None
    spec = getattr(node.op.scalar_op, "nfunc_spec", None)
    named = spec and resolve_name(spec[0] if "." in spec[0] else f"numpy.{spec[0]}")
    return UFUNCS.get(type(node.op.scalar_op), named)


def perform(node: Apply, *inputs: Any) -> list[Any]:
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    node.op.perform(node, list(inputs), storage)
    return [cell[0] for cell in storage]


def loops_in_python(node: Apply) -> bool:
    if isinstance(node.op, Blockwise):
        return not (node.op.gufunc_spec or hasattr(node.op.core_op, "gufunc_spec"))
    return isinstance(node.op, Elemwise) and _ufunc(node) is None


def rebuilt(
    outputs: Sequence[Tensor], rule: Rule, replace: Mapping[Tensor, Tensor] | None = None
) -> list[Tensor]:
    """A copy in which `rule` may stand in for each node, given the node's new inputs."""
    new = dict(replace or {})
    for node in toposort(outputs, blockers=list(new)):
        inputs = [new.get(variable, variable) for variable in node.inputs]
        if (results := rule(node, inputs)) is None:
            if all(a is b for a, b in zip(inputs, node.inputs, strict=True)):
                continue
            results = node.clone_with_new_inputs(inputs, strict=False).outputs
        new.update(zip(node.outputs, results, strict=True))
    return [new.get(output, output) for output in outputs]


def substituted(outputs: Sequence[Tensor], replace: Mapping[Tensor, Tensor]) -> list[Tensor]:
    return rebuilt(outputs, lambda *_: None, replace)


def inlined(outputs: Sequence[Tensor]) -> list[Tensor]:
    """With nested graphs opened, which would otherwise be compiled."""

    def rule(node: Apply, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        if not isinstance(node.op, OpFromGraph):
            return None
        graph = node.op.fgraph
        graph = graph.unfreeze() if hasattr(graph, "unfreeze") else graph
        return inlined(clone_replace(graph.outputs, dict(zip(graph.inputs, inputs, strict=True))))

    return rebuilt(outputs, rule)


def without_checks(outputs: Sequence[Tensor], *, ignored: bool = False) -> list[Tensor]:
    """A parameter out of its range gives -inf, as in compiled code, or is `ignored`."""

    def rule(node: Apply, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        if not (isinstance(node.op, CheckParameterValue) and node.op.can_be_replaced_by_ninf):
            return None
        value, *conditions = inputs
        holds = reduce(pt.and_, map(pt.as_tensor, conditions))
        return [value if ignored else pt.switch(holds, value, -np.inf).astype(value.dtype)]

    return rebuilt(outputs, rule)


def vectorised(outputs: Sequence[Tensor], batches: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """With a new first axis on whatever depends on the keys of `batches`."""

    def rule(node: Apply, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        if not any(_are_batched(node, inputs)):
            return None
        if _is_if_else(node):
            pairs = zip(node.inputs[1:], node.inputs[1 + len(node.outputs) :], strict=False)
            return vectorised([pt.switch(node.inputs[0], *pair) for pair in pairs], batches)
        if isinstance(node.op, Shape):
            return [inputs[0].shape[1:]]
        if isinstance(node.op, Shape_i):
            return [inputs[0].shape[1 + node.op.i]]
        if (gathered := _gathered(node, inputs)) is not None:
            return [gathered]
        result = _vectorize_node(node.op, node, *inputs)
        return result.outputs if isinstance(result, Apply) else result

    return rebuilt(outputs, rule, batches)


def _are_batched(node: Apply, inputs: list[Tensor]) -> list[bool]:
    pairs = zip(inputs, node.inputs, strict=True)
    return [getattr(new.type, "ndim", 0) > getattr(old.type, "ndim", 0) for new, old in pairs]


def _gathered(node: Apply, inputs: list[Tensor]) -> Tensor | None:
    """Indexing by a batch of indices, for which PyTensor would loop over the batch."""
    if not isinstance(node.op, Subtensor | AdvancedSubtensor):
        return None
    source, *indices = inputs
    batched = _are_batched(node, inputs)
    slots = indices_from_subtensor(indices, node.op.idx_list)
    leading = not any(isinstance(slot, slice) for slot in slots)
    if not any(batched[1:]) or not leading or any(index.dtype == "bool" for index in indices):
        return None
    depth = max(old.type.ndim for old in node.inputs[1:])
    aligned = [
        pt.expand_dims(new, tuple(range(1, 2 + depth - new.type.ndim))) if is_batch else new
        for new, is_batch in zip(indices, batched[1:], strict=True)
    ]
    if batched[0]:
        aligned.insert(0, pt.shape_padright(pt.arange(source.shape[0]), depth))
    return source[tuple(aligned)]


def downstream(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> set[Tensor]:
    """The variables on the way to `outputs` that depend on any of `inputs`, which are left out."""
    reached = set(inputs)
    for node in toposort(outputs):
        if reached.intersection(node.inputs):
            reached.update(node.outputs)
    return reached.difference(inputs)
