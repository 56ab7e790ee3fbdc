"""A rewritten PyTensor graph as the loops of one numba function.

PyTensor compiles each operation as a function of its own, and numba spends about 50 ms on any
function, of which a small model has 300. Writing the commonest operations in place takes a third of
the time. Each writer returns its outputs, or None to leave the operation to PyTensor.
"""

from collections.abc import Sequence
from functools import singledispatch
from typing import Any

from pytensor.graph import Apply
from pytensor.graph.traversal import toposort
from pytensor.link.numba.dispatch.basic import numba_funcify_and_cache_key
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import Composite, ScalarType
from pytensor.tensor import basic
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import All, Dot, Sum
from pytensor.tensor.shape import Shape_i, SpecifyShape
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
    indices_from_subtensor,
)

from bayescheck.core.arrays import Tensor
from bayescheck.density.scalars import cast, expression
from bayescheck.density.source import ONE, Index, Source, Value, is_plain

type Written = list[Value] | None


def compute(source: Source, variables: Sequence[Tensor]) -> list[Value]:
    """Write whatever the variables need that has not been written yet."""
    for node in toposort(variables, blockers=list(source.values)):
        if source.from_point.intersection(node.inputs):
            source.from_point.update(node.outputs)
        is_ours = all(map(is_plain, (*node.inputs, *node.outputs)))
        if (results := _write(node.op, node, source) if is_ours else None) is None:
            source.call(node)
        else:
            source.values.update(zip(node.outputs, results, strict=True))
    return [source.value(variable) for variable in variables]


@singledispatch
def _write(op: Any, node: Apply, source: Source) -> Written:
    return None


def _scalars(node: Apply, inputs: Sequence[str], source: Source) -> list[str]:
    if isinstance(node.op, Composite):
        known = dict(zip(node.op.fgraph.inputs, inputs, strict=True))

        def text(variable: Tensor) -> str:
            return known.get(variable) or source.value(variable).at(())

        for step in node.op.fgraph.toposort():
            known.update(
                zip(step.outputs, _scalars(step, [*map(text, step.inputs)], source), strict=True)
            )
        return [*map(text, node.op.fgraph.outputs)]
    if (written := expression(node, inputs)) is not None:
        return [source.named(written)]
    function = source.refer(*numba_funcify_and_cache_key(node.op, node=node))
    result = source.named(f"{function}({', '.join(inputs)})")
    # PyTensor's functions leave it to an array to make True + True a boolean again.
    parts = [result] if node.nout == 1 else [f"{result}[{at}]" for at in range(node.nout)]
    return [
        source.named(cast(part, own.type.dtype))
        for part, own in zip(parts, node.outputs, strict=True)
    ]


@_write.register
def _elementwise(op: Elemwise, node: Apply, source: Source) -> Written:
    inputs = [source.value(variable) for variable in node.inputs]
    lengths = source.common(*(value.shape for value in inputs))
    scalar = op.scalar_op.make_node(*(ScalarType(v.dtype)() for v in node.inputs))

    def entries(index: Index) -> list[str]:
        texts = (value.spread(index) for value in inputs)
        return _scalars(scalar, [source.named(t) if t.endswith("]") else t for t in texts], source)

    if set(lengths) <= {ONE}:
        return [Value.filled(lengths, name) for name in entries(["0"] * len(lengths))]
    # What is only added up is never stored.
    (reader, place), *others = source.graph.clients[node.outputs[0]] or [(node, 0)]
    is_added = isinstance(reader.op, Sum | All) or (
        isinstance(reader.op, AdvancedIncSubtensor) and place == 1
    )
    if node.nout == 1 and not others and is_added:
        return [Value(lengths, lambda index: entries(index)[0])]
    results = [source.new(output, lengths) for output in node.outputs]

    def store(index: Index) -> None:
        for result, entry in zip(results, entries(index), strict=True):
            source.emit(f"{result.at(index)} = {entry}")

    source.loop(lengths, store)
    return results


@_write.register
def _reduction(op: Sum | All, node: Apply, source: Source) -> Written:
    value, output, is_sum = source.value(node.inputs[0]), node.outputs[0], isinstance(op, Sum)
    if output.dtype not in ("float64", "bool"):
        return None
    kept = [at for at in range(len(value.shape)) if op.axis is not None and at not in op.axis]
    if kept:
        total = source.new(output, [value.shape[at] for at in kept], "zeros" if is_sum else "ones")
    else:
        total = Value.filled((), source.named("0.0" if is_sum else "True"))
    step = "{} += {}" if is_sum else "{} &= {} != 0"
    source.loop(
        value.shape,
        lambda index: source.emit(
            step.format(total.at([index[at] for at in kept]), value.at(index))
        ),
    )
    return [total]


@_write.register
def _shuffle(op: DimShuffle, node: Apply, source: Source) -> Written:
    value, order = source.value(node.inputs[0]), op.new_order
    lengths = tuple(ONE if axis == "x" else value.shape[axis] for axis in order)
    if value.vector and set(lengths) - {ONE}:
        return [Value.along(value.vector, lengths)]
    axes = range(len(value.shape))
    return [
        Value(
            lengths,
            lambda index: value.at([index[order.index(a)] if a in order else "0" for a in axes]),
        )
    ]


@_write.register
def _same(
    op: basic.ScalarFromTensor | basic.TensorFromScalar, node: Apply, source: Source
) -> Written:
    return [Value((), source.value(node.inputs[0]).at)]


@_write.register
def _check(op: CheckAndRaise, node: Apply, source: Source) -> Written:
    value, *conditions = map(source.value, node.inputs)
    source.emit(f"if not ({' & '.join(f'({c.at(())} != 0)' for c in conditions)}): return math.nan")
    return [Value(value.shape, value.at, value.array, value.vector)]


@_write.register
def _known_shape(op: SpecifyShape, node: Apply, source: Source) -> Written:
    """Only where it makes a single entry broadcast."""
    value = source.value(node.inputs[0])
    if set(node.outputs[0].type.shape) != {1} or len(value.shape) != node.outputs[0].ndim:
        return None
    source.emit(f"if {' * '.join(value.shape)} != 1: return math.nan")
    return [
        Value.filled([ONE] * len(value.shape), source.named(value.at(["0"] * len(value.shape))))
    ]


@_write.register
def _length(op: Shape_i, node: Apply, source: Source) -> Written:
    return [Value.filled((), source.value(node.inputs[0]).shape[op.i])]


@_write.register
def _allocation(op: basic.Alloc, node: Apply, source: Source) -> Written:
    (value, *sizes), static = map(source.value, node.inputs), node.outputs[0].type.shape
    lengths = [ONE if n == 1 else size.at(()) for n, size in zip(static, sizes, strict=True)]
    return [Value(source.common(lengths, value.shape), value.spread)]


@_write.register
def _vector(op: basic.MakeVector, node: Apply, source: Source) -> Written:
    entries, length = [source.value(entry).at(()) for entry in node.inputs], str(node.nin)
    readers = [reader.op for reader, _ in source.graph.clients[node.outputs[0]]]
    if node.nin <= 4 and all(isinstance(reader, basic.Split | All) for reader in readers):
        return [Value((length,), lambda index: entries[int(index[0])])]
    vector = source.new(node.outputs[0], [length])
    for at, entry in enumerate(entries):
        source.emit(f"{vector.at([str(at)])} = {entry}")
    return [vector]


@_write.register
def _join(op: basic.Join, node: Apply, source: Source) -> Written:
    if node.outputs[0].ndim != 1:
        return None
    parts = [source.value(variable) for variable in node.inputs if variable.ndim]
    length = (
        ONE
        if node.outputs[0].type.shape == (1,)
        else source.named(" + ".join(p.shape[0] for p in parts))
    )
    whole = source.new(node.outputs[0], [length])
    source.side_by_side(str(whole.vector), parts)
    return [whole]


@_write.register
def _split(op: basic.Split, node: Apply, source: Source) -> Written:
    if node.inputs[0].ndim != 1:
        return None
    whole, sizes, start, parts = (
        source.array(node.inputs[0]),
        source.value(node.inputs[-1]),
        "0",
        [],
    )
    for at, output in enumerate(node.outputs):
        end = source.named(f"{start} + {sizes.at([str(at)])}")
        parts.append(Value.stored(source.named(f"{whole}[{start}:{(start := end)}]"), output))
    return parts


@_write.register
def _product(op: Dot, node: Apply, source: Source) -> Written:
    """Of a matrix and a vector, which PyTensor writes as a matrix of one column or row."""
    (left, right), output = node.inputs, node.outputs[0]
    if {left.dtype, right.dtype} != {"float64"} or output.type.shape.count(1) != 1:
        return None
    is_column = output.type.shape[1] == 1
    matrix, value = (
        source.array(left if is_column else right),
        source.value(right if is_column else left),
    )
    if not (vector := value.vector or source.copy(output, value).vector):
        return None
    name = source.named(f"np.dot({matrix}{'' if is_column else '.T'}, {vector})")
    return [Value.along(name, (f"{name}.shape[0]", ONE)[:: 1 if is_column else -1])]


@_write.register
def _part(op: Subtensor | AdvancedSubtensor, node: Apply, source: Source) -> Written:
    whole, *indices = node.inputs
    if not _is_safe(op, indices, source):
        return None
    part = _indexed(source.array(whole), whole, op, indices, source)
    return [part if part.shape else Value.filled((), source.named(part.at(())))]


@_write.register
def _change(op: IncSubtensor | AdvancedIncSubtensor, node: Apply, source: Source) -> Written:
    base, change, *indices = node.inputs
    if not _is_safe(op, indices, source) or getattr(op, "ignore_duplicates", False):
        return None
    whole = source.value(base)
    if not (whole.is_own and whole.array and len(source.graph.clients[base]) == 1):
        whole = source.copy(base, whole, whole=True)
    part = _indexed(str(whole.array), base, op, indices, source)
    source.update(part, source.value(change), "=" if op.set_instead_of_inc else "+=")
    return [whole]


def _is_safe(op: Any, indices: Sequence[Tensor], source: Source) -> bool:
    """No position is checked here, so none may move with the point. Slices clip themselves."""
    if isinstance(op, AdvancedSubtensor | AdvancedIncSubtensor) and not (
        tuple(op.idx_list) == (0,) and indices[0].dtype.startswith("int")
    ):
        return False
    return not source.from_point.intersection(
        indices[at] for at in op.idx_list if not isinstance(at, slice)
    )


def _indexed(name: str, whole: Tensor, op: Any, indices: Sequence[Tensor], source: Source) -> Value:
    values, stored = [source.value(index) for index in indices], Value.stored(name, whole)
    if isinstance(op, AdvancedSubtensor | AdvancedIncSubtensor):
        places, rank = values[0], len(values[0].shape)
        return Value(
            (*places.shape, *stored.shape[1:]),
            lambda index: stored.at([places.at(index[:rank]), *index[rank:]]),
        )

    def text(entry: Any) -> str:
        if isinstance(entry, slice):
            return ":".join(map(text, (entry.start, entry.stop, entry.step))).removesuffix(":")
        return "" if entry is None else values[entry].at(())

    view, like = (
        f"{name}[{', '.join(map(text, op.idx_list))}]",
        whole[indices_from_subtensor(indices, op.idx_list)],
    )
    return Value.stored(source.named(view), like) if like.ndim else Value.filled((), view)
