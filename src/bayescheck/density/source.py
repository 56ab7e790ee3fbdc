"""The source of one numba function, written a line at a time from PyTensor's variables."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from pytensor.graph import Apply, Constant, FunctionGraph
from pytensor.link.numba.dispatch import basic as dispatch
from pytensor.scalar import ScalarType
from pytensor.tensor.type import DenseTensorType

from bayescheck.core.arrays import Tensor
from bayescheck.density.scalars import NAMES, literal

type Index = Sequence[str]
ONE = "1"


@dataclass
class Value:
    """A tensor as expressions. Views and gathers only change how an entry is found."""

    shape: tuple[str, ...]
    at: Callable[[Index], str]
    array: str | None = None
    """Its name, if it is in memory."""
    vector: str | None = None
    """The name of a vector in memory that holds its only axis that does not broadcast."""
    is_own: bool = False
    """Whether that memory is new, so that its only reader may overwrite it."""

    @classmethod
    def filled(cls, lengths: Index, entry: str) -> "Value":
        return cls(tuple(lengths), lambda _: entry)

    @classmethod
    def stored(cls, name: str, like: Tensor) -> "Value":
        static = enumerate(like.type.shape)
        lengths = tuple(ONE if length == 1 else f"{name}.shape[{axis}]" for axis, length in static)
        return cls(
            lengths,
            lambda index: f"{name}[{', '.join(index)}]",
            name,
            name if like.ndim == 1 else None,
        )

    @classmethod
    def along(cls, name: str, lengths: Index) -> "Value":
        """A vector, with axes of length 1 about it."""
        axis = next((at for at, length in enumerate(lengths) if length != ONE), 0)
        return cls(
            tuple(lengths),
            lambda index: f"{name}[{index[axis]}]",
            name if len(lengths) == 1 else None,
            name,
        )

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
        self.values: dict[Tensor, Value] = {}
        self.from_point = {graph.inputs[0]}
        self._numbers, self._depth = count(), 1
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
        elif (length := lengths[len(index)]) in ("1", "2", "3", "4"):
            for place in range(int(length)):
                self.loop(lengths, body, [*index, str(place)])
        else:
            with self.block(f"for {(at := f'i{next(self._numbers)}')} in range({length}):"):
                self.loop(lengths, body, [*index, at])

    def value(self, variable: Tensor) -> Value:
        if variable not in self.values:
            assert isinstance(variable, Constant)
            if is_plain(variable) and np.size(variable.data) == 1 and variable.dtype != "float16":
                text = literal(variable.data)
                if variable.dtype not in ("float64", "int64", "bool"):
                    text = f"np.{variable.dtype}{text}"
                self.values[variable] = Value.filled((ONE,) * np.ndim(variable.data), text)
            else:
                data = dispatch.numba_typify(variable.data, variable=variable)
                self._hold(variable, self.refer(data, dispatch.cache_key_for_constant(data)))
        return self.values[variable]

    def refer(self, value: Any, key: str | None) -> str:
        """The name of a global that holds the value."""
        known = (name for name, other in self.globals.items() if other is value)
        name = next(known, f"g{len(self.globals)}")
        self.globals[name] = value
        self.keys.append(key)
        return name

    def _hold(self, variable: Tensor, name: str) -> None:
        """Take what PyTensor's functions pass to each other as the variable's value."""
        if not isinstance(variable.type, DenseTensorType):
            self.values[variable] = Value((), lambda _: name, name)
        elif not variable.ndim:
            number = self.named(f"{name}[()]")
            self.values[variable] = Value((), lambda _: number, name)
        else:
            self.values[variable] = Value.stored(name, variable)

    def new(
        self, like: Tensor, lengths: Index, maker: str = "empty", *, whole: bool = False
    ) -> Value:
        """Unless it must be `whole`, one with a single long axis is kept as a vector."""
        long = [length for length in lengths if length != ONE]
        is_vector = len(lengths) == 1 or (len(long) == 1 and not whole)
        sizes = "".join(f"{length}, " for length in ((long or lengths) if is_vector else lengths))
        name = self.named(f"np.{maker}(({sizes}), np.{np.dtype(like.dtype).type.__name__})")
        value = Value(tuple(lengths), lambda index: f"{name}[{', '.join(index) or '()'}]", name)
        value = Value.along(name, lengths) if is_vector else value
        value.is_own = True
        return value

    def copy(self, like: Tensor, value: Value, *, whole: bool = False) -> Value:
        is_zero = value.array is None and not value.vector and self._is_zero(value)
        copy = self.new(like, value.shape, "zeros" if is_zero else "empty", whole=whole)
        if not is_zero:
            self.update(copy, value, "=")
        return copy

    def _is_zero(self, value: Value) -> bool:
        written = len(self.lines)
        entry = value.at(["0"] * len(value.shape))
        del self.lines[written:]
        return entry == literal(0.0)

    def update(self, part: Value, change: Value, sign: str) -> None:
        lengths = self.common(part.shape, change.shape)
        if (
            sign == "="
            and part.vector
            and change.vector
            and lengths.count(ONE) == change.shape.count(ONE)
        ):
            self.emit(f"copy_into({part.vector}, {change.vector})")
        else:
            self.loop(
                lengths, lambda index: self.emit(f"{part.at(index)} {sign} {change.spread(index)}")
            )

    def side_by_side(self, target: str, vectors: Sequence[Value]) -> None:
        for at, vector in enumerate(vectors):
            target = self.named(f"{target}[{vectors[at - 1].shape[0]}:]") if at else target
            self.update(Value.along(target, vector.shape), vector, "=")

    def array(self, variable: Tensor) -> str:
        """As PyTensor's functions take it."""
        value, node = self.value(variable), variable.owner
        if isinstance(variable.type, ScalarType):
            return value.at(())
        if value.array is None:
            if node is not None and getattr(node.op, "new_order", None) == (1, 0):
                return f"{self.array(node.inputs[0])}.T"
            value = self.values[variable] = self.copy(variable, value, whole=True)
        return str(value.array)

    def call(self, node: Apply) -> None:
        """Leave the operation to PyTensor's own function for it."""
        function = self.refer(*dispatch.numba_funcify_ensure_cache(node.op, node=node))
        result = self.named(f"{function}({', '.join(map(self.array, node.inputs))})")
        for at, output in enumerate(node.outputs):
            self._hold(output, self.named(f"{result}[{at}]") if node.nout > 1 else result)

    def common(self, *shapes: Index) -> tuple[str, ...]:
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


def is_plain(variable: Tensor) -> bool:
    return isinstance(variable.type, DenseTensorType | ScalarType)
