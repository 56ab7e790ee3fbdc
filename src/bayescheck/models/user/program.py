"""Tensors that depend on one vector, parted from their data: to compile, or to run on batches."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.sparse
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, clone_replace
from pytensor.scan.op import Scan
from pytensor.tensor.basic import Alloc, MakeVector
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.shape import Shape, SpecifyShape

from bayescheck.clock import check_time
from bayescheck.core.arrays import Array, Tensor
from bayescheck.core.blueprint import Blueprint, Graph
from bayescheck.density.density import Density
from bayescheck.models.user.interpreter import (
    Interpreter,
    downstream,
    inlined,
    loops_in_python,
    vectorised,
    without_checks,
)
from bayescheck.models.user.sparse import is_sparse

# A larger constant is data: as an argument, it leaves the compiled code good for the next data set.
LARGEST_INLINED = 16
# The compiler does better with these in sight than with their results.
STRUCTURAL = (Alloc, DimShuffle, MakeVector, Shape, SpecifyShape)
SPARSE_PARTS = ("data", "indices", "indptr", "shape")
# Work is counted in array elements that NumPy writes, so that no result depends on the clock.
WORK_OF_COMPILING, WORK_OF_A_PYTHON_CALL = 1.5e9, 4000
WORK_A_PIECE = 4e6


class Program:
    """`settings` are further inputs, by name, which may change without compiling again."""

    def __init__(
        self,
        point: Tensor,
        outputs: Sequence[Tensor],
        settings: Mapping[str, Tensor] | None = None,
    ) -> None:
        self.point, self.outputs, self.settings = point, list(outputs), dict(settings or {})
        self._work_done = 0.0
        self._known: dict[Tensor, Any] | None = None

    @cached_property
    def _data(self) -> dict[Tensor, Any]:
        """The largest parts of the graph that depend on data alone, worked out once."""
        inputs = [self.point, *self.settings.values()]
        varying = downstream(self.outputs, inputs).union(inputs)
        found, seen, waiting = [], set(), list(self.outputs)
        while waiting:
            if (variable := waiting.pop()) in seen:
                continue
            seen.add(variable)
            if variable not in varying and _is_data(variable):
                found.append(variable)
            elif variable.owner is not None:
                waiting += variable.owner.inputs
        return dict(zip(found, Interpreter(without_checks(found))({}), strict=True))

    @cached_property
    def arrays(self) -> dict[str, Array]:
        arrays: dict[str, Any] = {}
        for at, (variable, value) in enumerate(self._data.items()):
            if is_sparse(variable):
                arrays |= {f"data{at}{part}": getattr(value, part) for part in SPARSE_PARTS}
            else:
                arrays[f"data{at}"] = value
        return {name: _widened(np.asarray(array)) for name, array in arrays.items()}

    @cached_property
    def graph(self) -> Graph:
        """The first output is the log density."""

        def graph(
            _: None, point: Tensor, data: Mapping[str, Tensor]
        ) -> tuple[Tensor, list[Tensor]]:
            pairs = {self.point: point} | {v: data[name] for name, v in self.settings.items()}
            for at, variable in enumerate(self._data):
                if is_sparse(variable):
                    entries, *places = (data[f"data{at}{part}"] for part in SPARSE_PARTS)
                    pairs[variable] = pytensor.sparse.CSM(variable.format)(
                        entries.astype(variable.dtype), *(part.astype("int32") for part in places)
                    )
                else:
                    pairs[variable] = data[f"data{at}"].astype(variable.dtype)
            typed = {old: old.type.filter_variable(new) for old, new in pairs.items()}
            log_density, *outputs = clone_replace(self.outputs, typed)
            return log_density, outputs

        return graph

    def __call__(self, points: Array, settings: Mapping[str, Array] | None = None) -> Array:
        """The outputs side by side, one row a point. It compiles once that is the quicker way."""
        settings = settings or {}
        given = {symbol: settings[name] for name, symbol in self.settings.items()}
        if self._known is None:
            self._known = self._single.trace(given | {self.point: points[0]})
        self._work_done += self.work * len(points)
        if self._batched is not None and self._work_done <= WORK_OF_COMPILING:
            # Arrays whose shape changes from point to point cannot be stacked.
            with suppress(ValueError):
                return self._in_numpy(points, given, *self._batched)
        return self._compiled(points, settings)

    def _in_numpy(
        self, points: Array, given: dict[Tensor, Array], batch: Tensor, run: Interpreter
    ) -> Array:
        work = self.work * len(points)
        pieces = []
        for piece in np.array_split(points, int(min(len(points), 1 + work // WORK_A_PIECE))):
            check_time()
            rows = [np.atleast_2d(flat) for flat in run(given | {batch: piece})]
            pieces.append(np.hstack([np.broadcast_to(r, (len(piece), r.shape[1])) for r in rows]))
        return np.vstack(pieces, dtype=float)

    @cached_property
    def elements(self) -> int:
        """How many numbers are worked out for one point. It is known after the first call."""
        assert self._known is not None
        return sum(np.size(self._known[v]) for v in downstream(self._single.outputs, [self.point]))

    @cached_property
    def work(self) -> int:
        loops = sum(map(loops_in_python, self._batched[1].nodes)) if self._batched else 0
        return self.elements + loops * WORK_OF_A_PYTHON_CALL

    @cached_property
    def _single(self) -> Interpreter:
        return Interpreter(without_checks(inlined([output.ravel() for output in self.outputs])))

    @cached_property
    def _batched(self) -> tuple[Tensor, Interpreter] | None:
        """None for a graph with a loop, or with an operation that has no form for batches."""
        if any(isinstance(node.op, Scan) for node in self._single.nodes):
            return None
        batch = pt.tensor(dtype="float64", shape=(None, *self.point.type.shape))
        with suppress(NotImplementedError, TypeError, ValueError):
            return batch, Interpreter(vectorised(self._single.outputs, {self.point: batch}))
        return None

    @cached_property
    def _outputs_only(self) -> "Program":
        return Program(self.point, [0.0 * self.point.sum(), *self.outputs], self.settings)

    def _compiled(self, points: Array, settings: Mapping[str, Array]) -> Array:
        assert self._known is not None
        width = sum(np.size(self._known[output]) for output in self._single.outputs)
        graph, arrays = self._outputs_only.graph, {**self._outputs_only.arrays, **settings}
        blueprint = Blueprint(graph, None, arrays, points[0], width, np.asarray)
        return Density(blueprint).outputs(points)


def _is_data(variable: Tensor) -> bool:
    if not isinstance(variable.type, pt.TensorType):
        return False
    if isinstance(variable, Constant):
        return is_sparse(variable) or variable.data.size > LARGEST_INLINED
    if isinstance(variable, SharedVariable):
        return True
    is_length = variable.ndim == 0 and "int" in variable.dtype
    return not (is_length or isinstance(variable.owner.op, STRUCTURAL))


def _widened(array: Array) -> Array:
    return np.array(array, dtype=float if array.dtype.kind == "f" else np.int64)
