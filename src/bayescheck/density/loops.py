"""A rewritten PyTensor graph as the source of one numba function.

PyTensor compiles each operation as a function of its own, and numba spends about 50 ms on any
function, of which a small model has 300. Here the commonest operations are loops in one function,
which takes a third of the time. Every other operation calls PyTensor's own function for it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import singledispatchmethod
from itertools import count
from typing import Any

import numpy as np
from pytensor.graph import Apply, Constant, FunctionGraph
from pytensor.graph.traversal import toposort
from pytensor.link.numba.dispatch import basic as dispatch
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import Composite, ScalarType
from pytensor.tensor import basic, elemwise, subtensor
from pytensor.tensor.math import All, Dot, Sum
from pytensor.tensor.shape import Shape_i
from pytensor.tensor.type import DenseTensorType

from bayescheck.core.arrays import Tensor
from bayescheck.density.scalars import NAMES, expression, literal

type Index = Sequence[str]
ONE = "1"


@dataclass
class Value:
    """A tensor as expressions. Views and gathers only change how an entry is found."""

    shape: tuple[str, ...]
    at: Callable[[Index], str]
    array: str | None = None
    """Its name, once it is in memory."""

    def spread(self, index: Index) -> str:
        """The entry that broadcasting puts at the index."""
        own = index[len(index) - len(self.shape) :]
        return self.at(["0" if n == ONE else at for n, at in zip(self.shape, own, strict=True)])


class Source:
    """The lines of a function's body, with the globals that they read and a key for each."""

    def __init__(self, graph: FunctionGraph, inputs: Sequence[str]) -> None:
        self.graph = graph
        self.lines: list[str] = []
        self.globals: dict[str, Any] = dict(NAMES)
        self.keys: list[str | None] = []
        self._numbers, self._depth = count(), 1
        self._values: dict[Tensor, Value] = {}
        self._from_point = {graph.inputs[0]}
        for variable, text in zip(graph.inputs, inputs, strict=True):
            if graph.clients[variable]:
                self._hold(variable, self.named(text))

    def emit(self, line: str) -> None:
        self.lines.append("    " * self._depth + line)

    def named(self, text: str) -> str:
        self.emit(f"{(name := f'v{next(self._numbers)}')} = {text}")
        return name

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.emit(header)
        self._depth += 1
        yield
        self._depth -= 1

    def loop(self, lengths: Index, body: Callable[[Index], Any], index: Index = ()) -> None:
        if len(index) == len(lengths):
            body(index)
        elif (length := lengths[len(index)]) == ONE:
            self.loop(lengths, body, [*index, "0"])
        else:
            with self.block(f"for {(at := f'i{next(self._numbers)}')} in range({length}):"):
                self.loop(lengths, body, [*index, at])

    def compute(self, variables: Sequence[Tensor]) -> list[Value]:
        for node in toposort(variables, blockers=list(self._values)):
            if self._from_point.intersection(node.inputs):
                self._from_point.update(node.outputs)
            results = self._write(node.op, node) if all(map(_is_plain, node.outputs)) else None
            if results is None:
                self._call(node)
            else:
                self._values.update(zip(node.outputs, results, strict=True))
        return [self._value(variable) for variable in variables]

    def _value(self, variable: Tensor) -> Value:
        if variable not in self._values:
            assert isinstance(variable, Constant)
            if _is_plain(variable) and np.size(variable.data) == 1 and variable.dtype != "float16":
                text = literal(variable.data)
                if variable.dtype not in ("float64", "int64", "bool"):
                    text = f"np.{variable.dtype}{text}"
                self._values[variable] = Value((ONE,) * np.ndim(variable.data), lambda _: text)
            else:
                data = dispatch.numba_typify(variable.data, variable=variable)
                self._hold(variable, self._global(data, dispatch.cache_key_for_constant(data)))
        return self._values[variable]

    def _global(self, value: Any, key: str | None) -> str:
        known = (name for name, other in self.globals.items() if other is value)
        name = next(known, f"g{len(self.globals)}")
        self.globals[name] = value
        self.keys.append(key)
        return name

    def _hold(self, variable: Tensor, name: str) -> None:
        """Take what PyTensor's functions pass to each other as the variable's value."""
        if not isinstance(variable.type, DenseTensorType):
            self._values[variable] = Value((), lambda _: name, name)
        elif not variable.ndim:
            number = self.named(f"{name}[()]")
            self._values[variable] = Value((), lambda _: number, name)
        else:
            self._values[variable] = self._stored(name, variable)

    def _stored(self, name: str, like: Tensor) -> Value:
        static = enumerate(like.type.shape)
        lengths = (ONE if length == 1 else f"{name}.shape[{axis}]" for axis, length in static)
        return Value(tuple(lengths), lambda index: f"{name}[{', '.join(index)}]", name)

    def _new(self, like: Tensor, lengths: Index, maker: str = "empty") -> Value:
        sizes = "".join(f"{length}, " for length in lengths)
        name = self.named(f"np.{maker}(({sizes}), np.{np.dtype(like.dtype).type.__name__})")
        return Value(tuple(lengths), lambda index: f"{name}[{', '.join(index) or '()'}]", name)

    def _copy(self, like: Tensor, value: Value) -> Value:
        copy = self._new(like, value.shape)
        self.loop(value.shape, lambda index: self.emit(f"{copy.at(index)} = {value.at(index)}"))
        return copy

    def _array(self, variable: Tensor) -> str:
        value, node = self._value(variable), variable.owner
        if isinstance(variable.type, ScalarType):
            return value.at(())
        if value.array is None:
            if node is not None and getattr(node.op, "new_order", None) == (1, 0):
                return f"{self._array(node.inputs[0])}.T"
            value = self._values[variable] = self._copy(variable, value)
        return str(value.array)

    def _call(self, node: Apply) -> None:
        function = self._global(*dispatch.numba_funcify_ensure_cache(node.op, node=node))
        result = self.named(f"{function}({', '.join(map(self._array, node.inputs))})")
        for at, output in enumerate(node.outputs):
            self._hold(output, self.named(f"{result}[{at}]") if len(node.outputs) > 1 else result)

    def _common(self, *shapes: Index) -> tuple[str, ...]:
        """The broadcast shape. Lengths that disagree would read past an array, so they end it."""
        rank, lengths, faults = max(map(len, shapes)), [], []
        for along in zip(
            *((ONE,) * (rank - len(each)) + tuple(each) for each in shapes), strict=True
        ):
            first, *others = [length for length in dict.fromkeys(along) if length != ONE] or [ONE]
            lengths.append(first)
            faults += [f"({first} != {other})" for other in others]
        if faults:
            self.emit(f"if {' | '.join(faults)}: return math.nan")
        return tuple(lengths)

    def _scalars(self, node: Apply, inputs: Sequence[str]) -> list[str]:
        if isinstance(node.op, Composite):
            inner = node.op.fgraph
            known = dict(zip(inner.inputs, inputs, strict=True))

            def text(variable: Tensor) -> str:
                return known.get(variable) or self._value(variable).at(())

            for step in inner.toposort():
                known.update(
                    zip(step.outputs, self._scalars(step, [*map(text, step.inputs)]), strict=True)
                )
            return [*map(text, inner.outputs)]
        if (written := expression(node, inputs)) is None:
            function = self._global(*dispatch.numba_funcify_and_cache_key(node.op, node=node))
            written = f"{function}({', '.join(inputs)})"
        result = self.named(written)
        return (
            [result] if len(node.outputs) == 1 else [f"{result}[{at}]" for at in range(node.nout)]
        )

    @singledispatchmethod
    def _write(self, op: Any, node: Apply) -> list[Value] | None:
        """None leaves the operation to PyTensor."""
        return None

    @_write.register
    def _elementwise(self, op: elemwise.Elemwise, node: Apply) -> list[Value]:
        inputs = [self._value(variable) for variable in node.inputs]
        lengths = self._common(*(value.shape for value in inputs))
        scalar = op.scalar_op.make_node(*(ScalarType(v.dtype)() for v in node.inputs))

        def entries(index: Index) -> list[str]:
            return self._scalars(scalar, [self.named(value.spread(index)) for value in inputs])

        if set(lengths) <= {ONE}:
            return [_filled(lengths, name) for name in entries(["0"] * len(lengths))]
        (reader, place), *others = self.graph.clients[node.outputs[0]] or [(node, 0)]
        is_scattered = isinstance(reader.op, subtensor.AdvancedIncSubtensor) and place == 1
        if node.nout == 1 and not others and (is_scattered or isinstance(reader.op, Sum | All)):
            return [Value(lengths, lambda index: entries(index)[0])]
        results = [self._new(output, lengths) for output in node.outputs]

        def store(index: Index) -> None:
            for result, entry in zip(results, entries(index), strict=True):
                self.emit(f"{result.at(index)} = {entry}")

        self.loop(lengths, store)
        return results

    @_write.register
    def _reduction(self, op: Sum | All, node: Apply) -> list[Value] | None:
        value, output = self._value(node.inputs[0]), node.outputs[0]
        if output.dtype not in ("float64", "bool"):
            return None
        start, step = ("0.0", "{} += {}") if isinstance(op, Sum) else ("True", "{} &= {} != 0")
        kept = [at for at in range(len(value.shape)) if op.axis is not None and at not in op.axis]
        if kept:
            total = self._new(
                output, [value.shape[at] for at in kept], "zeros" if isinstance(op, Sum) else "ones"
            )
        else:
            total = _filled((), self.named(start))
        self.loop(
            value.shape,
            lambda index: self.emit(
                step.format(total.at([index[at] for at in kept]), value.at(index))
            ),
        )
        return [total]

    @_write.register
    def _shuffle(self, op: elemwise.DimShuffle, node: Apply) -> list[Value]:
        value, order = self._value(node.inputs[0]), op.new_order

        def at(index: Index) -> str:
            axes = range(len(value.shape))
            return value.at([index[order.index(axis)] if axis in order else "0" for axis in axes])

        return [Value(tuple(ONE if axis == "x" else value.shape[axis] for axis in order), at)]

    @_write.register
    def _same(
        self, op: basic.ScalarFromTensor | basic.TensorFromScalar, node: Apply
    ) -> list[Value]:
        return [Value((), self._value(node.inputs[0]).at)]

    @_write.register
    def _check(self, op: CheckAndRaise, node: Apply) -> list[Value]:
        value, *conditions = map(self._value, node.inputs)
        self.emit(
            f"if not ({' & '.join(f'({c.at(())} != 0)' for c in conditions)}): return math.nan"
        )
        return [value]

    @_write.register
    def _length(self, op: Shape_i, node: Apply) -> list[Value] | None:
        if not _is_plain(node.inputs[0]):
            return None
        return [_filled((), self._value(node.inputs[0]).shape[op.i])]

    @_write.register
    def _allocation(self, op: basic.Alloc, node: Apply) -> list[Value]:
        value, *sizes = map(self._value, node.inputs)
        static = node.outputs[0].type.shape
        lengths = [ONE if n == 1 else size.at(()) for n, size in zip(static, sizes, strict=True)]
        return [Value(self._common(lengths, value.shape), value.spread)]

    @_write.register
    def _vector(self, op: basic.MakeVector, node: Apply) -> list[Value]:
        vector = self._new(node.outputs[0], [str(len(node.inputs))])
        for at, entry in enumerate(node.inputs):
            self.emit(f"{vector.at([str(at)])} = {self._value(entry).at(())}")
        return [vector]

    @_write.register
    def _join(self, op: basic.Join, node: Apply) -> list[Value] | None:
        if node.outputs[0].ndim != 1:
            return None
        parts = [self._value(variable) for variable in node.inputs if variable.ndim]
        whole = self._new(node.outputs[0], [self.named(" + ".join(p.shape[0] for p in parts))])
        self.write_side_by_side(str(whole.array), parts)
        return [self._stored(str(whole.array), node.outputs[0])]

    def write_side_by_side(self, target: str, vectors: Sequence[Value]) -> None:
        for vector in vectors:
            self._update(
                target, Value(vector.shape, lambda index: f"{{}}[{index[0]}]"), vector, "="
            )
            target = self.named(f"{target}[{vector.shape[0]}:]")

    @_write.register
    def _split(self, op: basic.Split, node: Apply) -> list[Value] | None:
        if node.inputs[0].ndim != 1:
            return None
        rest, sizes, parts = self._array(node.inputs[0]), self._value(node.inputs[-1]), []
        for at, output in enumerate(node.outputs):
            size = sizes.at([str(at)])
            parts.append(self._stored(self.named(f"{rest}[:{size}]"), output))
            rest = self.named(f"{rest}[{size}:]")
        return parts

    @_write.register
    def _product(self, op: Dot, node: Apply) -> list[Value] | None:
        """Of a matrix and a vector, which PyTensor writes as a matrix of one column or row."""
        (left, right), output = node.inputs, node.outputs[0]
        if {left.dtype, right.dtype} != {"float64"} or output.type.shape.count(1) != 1:
            return None
        is_column = output.type.shape[1] == 1
        matrix, value = (
            self._array(left if is_column else right),
            self._value(right if is_column else left),
        )
        flat = Value(
            (value.shape[not is_column],),
            lambda i: value.at([i[0], "0"] if is_column else ["0", i[0]]),
        )
        vector = self._copy(output, flat).array
        name = self.named(f"np.dot({matrix}{'' if is_column else '.T'}, {vector})")
        lengths = (f"{name}.shape[0]", ONE) if is_column else (ONE, f"{name}.shape[0]")
        return [Value(lengths, lambda index: f"{name}[{index[not is_column]}]")]

    @_write.register
    def _part(
        self, op: subtensor.Subtensor | subtensor.AdvancedSubtensor, node: Apply
    ) -> list[Value] | None:
        if not self._is_safe(op, node.inputs[1:]):
            return None
        return [self._indexed(self._array(node.inputs[0]), node.inputs[0], op, node.inputs[1:])]

    @_write.register
    def _change(
        self, op: subtensor.IncSubtensor | subtensor.AdvancedIncSubtensor, node: Apply
    ) -> list[Value] | None:
        base, change, *indices = node.inputs
        if not self._is_safe(op, indices) or getattr(op, "ignore_duplicates", False):
            return None
        whole = self._value(base)
        is_ours = base.owner is not None and isinstance(base.owner.op, type(op)) and whole.array
        if not is_ours or len(self.graph.clients[base]) > 1:
            whole = self._copy(base, whole)
        part = self._indexed(str(whole.array), base, op, indices, assigning=True)
        self._update("", part, self._value(change), "=" if op.set_instead_of_inc else "+=")
        return [whole]

    def _update(self, target: str, part: Value, change: Value, sign: str) -> None:
        def assign(index: Index) -> None:
            self.emit(f"{part.at(index).format(target)} {sign} {change.spread(index)}")

        self.loop(self._common(part.shape, change.shape), assign)

    def _is_safe(self, op: Any, indices: Sequence[Tensor]) -> bool:
        """No position is checked here, so none may move with the point. Slices clip themselves."""
        if isinstance(op, subtensor.AdvancedSubtensor | subtensor.AdvancedIncSubtensor) and not (
            tuple(op.idx_list) == (0,) and indices[0].dtype.startswith("int")
        ):
            return False
        positions = (indices[entry] for entry in op.idx_list if not isinstance(entry, slice))
        return not self._from_point.intersection(positions)

    def _indexed(
        self,
        name: str,
        whole: Tensor,
        op: Any,
        indices: Sequence[Tensor],
        *,
        assigning: bool = False,
    ) -> Value:
        values, stored = [self._value(index) for index in indices], self._stored(name, whole)
        if isinstance(op, subtensor.AdvancedSubtensor | subtensor.AdvancedIncSubtensor):
            places, rank = values[0], len(values[0].shape)
            lengths = (*places.shape, *stored.shape[1:])
            return Value(lengths, lambda index: stored.at([places.at(index[:rank]), *index[rank:]]))

        def text(entry: Any) -> str:
            if isinstance(entry, slice):
                return ":".join(map(text, (entry.start, entry.stop, entry.step))).removesuffix(":")
            return "" if entry is None else values[entry].at(())

        view = f"{name}[{', '.join(map(text, op.idx_list))}]"
        like = whole[subtensor.indices_from_subtensor(indices, op.idx_list)]
        if like.ndim:
            return self._stored(self.named(view), like)
        return _filled((), view if assigning else self.named(view))


def _filled(lengths: Index, entry: str) -> Value:
    return Value(tuple(lengths), lambda _: entry)


def _is_plain(variable: Tensor) -> bool:
    return isinstance(variable.type, DenseTensorType | ScalarType)
