"""Compiling a blueprint's graph into one C function, or loading that function from the cache.

nutpie's own route wraps a model in code that numba cannot cache, which costs seconds on every
fit. This wrapper is cached under the blueprint's structure, so a warm start builds no graph.
"""

import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cache, partial
from itertools import batched
from typing import Any
from weakref import WeakKeyDictionary

import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS, compile_numba_function_src

from bayescheck.core.arrays import Array
from bayescheck.core.blueprint import Blueprint, Graph
from bayescheck.density.cache import cache_key
from bayescheck.density.native import KERNEL, as_pointer
from bayescheck.progress import progress

type Signature = tuple[tuple[str, str, int], ...]
"""Each array's name, dtype and number of dimensions."""

_kernels_by_graph: WeakKeyDictionary[Graph, dict[Signature, Any]] = WeakKeyDictionary()

SOURCE = """
def kernel(size, point, gradient, output_size, outputs, table):
    arguments = (carray(point, size),){arguments}
    try:
        log_density, slope, values = compiled_graph(*arguments)
    except Exception:
        return np.nan
    if output_size and output_size != values.size:
        return np.nan
    for at in range(size):
        gradient[at] = slope[at]
    for at in range(output_size):
        outputs[at] = values[at]
    return log_density.item()
"""


def kernel_for(blueprint: Blueprint) -> Any:
    signature = tuple((name, a.dtype.name, a.ndim) for name, a in sorted(blueprint.arrays.items()))
    if blueprint.structure is not None:
        return _kernel_by_structure(blueprint.graph, blueprint.structure, signature)
    kernels = _kernels_by_graph.setdefault(blueprint.graph, {})
    if signature not in kernels:
        compiled = _compile_graph(blueprint.graph, None, signature)
        key = CACHED_SRC_FUNCTIONS.get(compiled.py_func)
        kernels[signature] = _wrap(lambda: compiled, signature, key)
    return kernels[signature]


def array_table(arrays: Mapping[str, Array]) -> Array:
    """Each C-contiguous array's address and then its shape, by which a kernel finds its data."""
    entries = [(array.ctypes.data, *array.shape) for _, array in sorted(arrays.items())]
    return np.array([number for entry in entries for number in entry], dtype=np.int64)


@cache
def _kernel_by_structure(graph: Graph, structure: object, signature: Signature) -> Any:
    build = partial(_compile_graph, graph, structure, signature)
    return _wrap(build, signature, cache_key(graph, structure))


def _compile_graph(graph: Graph, structure: object, signature: Signature) -> Any:
    # Importing PyMC registers the rewrite that turns a failed parameter check into -inf.
    import pymc  # noqa: F401

    point = pt.dvector("point")
    data = {name: pt.tensor(dtype=dtype, shape=(None,) * ndim) for name, dtype, ndim in signature}
    log_density, outputs = graph(structure, point, data)
    joined = pt.concatenate([pt.as_tensor(output).ravel().astype("float64") for output in outputs])
    # Stabilising must come before the gradient, but must leave in the views that stop a gradient.
    log_density, joined = pytensor.graph.rewrite_graph(
        [log_density, joined], include=("canonicalize", "stabilize"), exclude=("local_view_op",)
    )
    mode = pytensor.compile.get_mode("NUMBA").including("local_check_parameter_to_ninf_switch")
    function = pytensor.function(
        [point, *data.values()],
        [log_density, pt.grad(log_density, point, disconnected_inputs="ignore"), joined],
        mode=mode,
        on_unused_input="ignore",
    )
    return function.vm.jit_fn


class _Globals(dict[str, Any]):
    """numba reads a function's globals only on a cache miss, so only then is the graph built."""

    def __init__(self, build: Callable[[], Any]) -> None:
        super().__init__(__name__=__name__, np=np, carray=numba.carray, as_pointer=as_pointer)
        self.build = build

    def __missing__(self, name: str) -> Any:
        if name != "compiled_graph":
            raise KeyError(name)
        return self.build()


def _wrap(build: Callable[[], Any], signature: Signature, graph_key: str | None) -> Any:
    arguments, at = [], 0
    for _, dtype, ndim in signature:
        shape = "".join(f"table[{at + 1 + axis}], " for axis in range(ndim))
        arguments.append(f"carray(as_pointer(table[{at}]), ({shape}), np.{dtype})")
        at += 1 + ndim
    # Python builds a tuple of 30 items or more from a list, which numba cannot compile.
    tuples = (f" + ({', '.join(some)},)" for some in batched(arguments, 25))
    source = SOURCE.format(arguments="".join(tuples))
    key = graph_key and cache_key(kernel_for, graph_key, signature)

    @cache
    def build_with_notice() -> Any:
        notice.enter_context(progress("Compiling, once for this kind of model", quiet_seconds=0))
        return build()

    function = compile_numba_function_src(
        source, "kernel", _Globals(build_with_notice), cache_key=key
    )
    with ExitStack() as notice, warnings.catch_warnings():
        # Notes on what numba cannot cache or vectorise are nothing that a user can act on.
        warnings.simplefilter("ignore", numba.NumbaWarning)
        return numba.cfunc(KERNEL, cache=bool(key) and pytensor.config.numba__cache)(function)
