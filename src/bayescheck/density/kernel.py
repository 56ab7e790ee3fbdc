"""Compiling a blueprint's graph into one C function, or loading that function from the cache.

The function is cached under the blueprint's structure, so a warm start builds no graph.
"""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from inspect import isclass, isfunction
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import cloudpickle
import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
from numba.core.caching import FunctionCache, NullCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from pytensor.graph.rewriting.basic import MergeOptimizer
from pytensor.link.numba.cache import compile_numba_function_src

from bayescheck.core.arrays import Array, Tensor
from bayescheck.core.blueprint import Blueprint, Graph
from bayescheck.density.cache import cache_key
from bayescheck.density.fingerprint import fingerprint
from bayescheck.density.native import FAST_MATH, KERNEL, address_of, as_pointer
from bayescheck.progress import progress

type Signature = tuple[tuple[str, str, int], ...]
"""Each array's name, dtype and number of dimensions."""

ARGUMENTS = "size, point, gradient, output_size, outputs, table"


class Kernel(NamedTuple):
    address: int
    code: Any
    """What keeps the address valid."""


_kernels_by_key: dict[object, Kernel] = {}
_kernels_by_graph: WeakKeyDictionary[Graph, dict[Signature, Kernel]] = WeakKeyDictionary()


def kernel_for(blueprint: Blueprint) -> Kernel:
    signature = tuple((name, a.dtype.name, a.ndim) for name, a in sorted(blueprint.arrays.items()))
    if blueprint.structure is None:
        kernels = _kernels_by_graph.setdefault(blueprint.graph, {})
        if signature not in kernels:
            kernels[signature] = _users_kernel(blueprint.graph, None, signature)
        return kernels[signature]
    sources = blueprint.sources or (blueprint.graph,)
    code = [own if isclass(own) or isfunction(own) else type(own) for own in sources]
    if all(own.__module__.startswith("bayescheck.") for own in code):
        lower = partial(_lowered, blueprint.graph, blueprint.structure, signature)
        key = cache_key(kernel_for, *map(cache_key, code), blueprint.structure, signature)
        return _kernel(lambda: lower()[0], key)
    # A user's class may call anything, so only the graph that it writes can be its key on disk.
    identity = (*code, cloudpickle.dumps(sources), blueprint.structure, signature)
    if identity not in _kernels_by_key:
        _kernels_by_key[identity] = _users_kernel(blueprint.graph, blueprint.structure, signature)
    return _kernels_by_key[identity]


def _users_kernel(graph: Graph, structure: object, signature: Signature) -> Kernel:
    own = graph, structure, signature
    if digest := fingerprint(*_symbolic(*own)):
        return _kernel(lambda: _lowered(*own)[0], cache_key(kernel_for, digest))
    function, facts = _lowered(*own)
    return _kernel(lambda: function, None if None in facts else cache_key(kernel_for, facts))


def array_table(arrays: Mapping[str, Array]) -> Array:
    """Each C-contiguous array's address and then its shape, by which a kernel finds its data."""
    entries = [(array.ctypes.data, *array.shape) for _, array in sorted(arrays.items())]
    return np.array([number for entry in entries for number in entry], dtype=np.int64)


def _symbolic(
    graph: Graph, structure: object, signature: Signature
) -> tuple[list[Tensor], list[Tensor]]:
    """The point and the data; and the log density and the flattened outputs."""
    point = pt.dvector("point")
    data = {name: pt.tensor(dtype=dtype, shape=(None,) * ndim) for name, dtype, ndim in signature}
    log_density, outputs = graph(structure, point, data)
    flat = [pt.as_tensor(output).ravel().astype("float64") for output in outputs]
    return [point, *data.values()], [log_density, *flat]


def _lowered(graph: Graph, structure: object, signature: Signature) -> tuple[Any, list[str | None]]:
    """The function, and all that its machine code depends on. None stands for what has no key."""
    # Importing PyMC registers the rewrite that turns a failed parameter check into -inf.
    import pymc  # noqa: F401

    from bayescheck.density.loops import compute
    from bayescheck.density.source import Source

    (point, *data), outputs = _symbolic(graph, structure, signature)
    # Parts that were copied are merged, or each copy would get a gradient of its own.
    outputs = pytensor.graph.rewrite_graph(outputs, include=(), custom_rewrite=MergeOptimizer())
    # Stabilising must come before the gradient, but must leave in the views that stop a gradient.
    log_density, *flat = pytensor.graph.rewrite_graph(
        outputs, include=("canonicalize", "stabilize"), exclude=("local_view_op",)
    )
    gradient = pt.grad(log_density, point, disconnected_inputs="ignore")
    whole = pytensor.graph.FunctionGraph([point, *data], [log_density, gradient, *flat])
    mode = pytensor.compile.get_mode("NUMBA").including("local_check_parameter_to_ninf_switch")
    with pytensor.config.change_flags(mode=mode):
        mode.excluding("inplace", "fuse_indexed_into_elemwise").optimizer.rewrite(whole)

    inputs, at = ["carray(point, size)"], 0
    for _, dtype, ndim in signature:
        shape = "".join(f"table[{at + 1 + axis}], " for axis in range(ndim))
        inputs.append(f"carray(as_pointer(table[{at}]), ({shape}), np.{dtype})")
        at += 1 + ndim
    source = Source(whole, inputs)
    results = compute(source, whole.outputs[2:])
    with source.block("if output_size:"):
        source.emit(f"if output_size != {' + '.join(v.shape[0] for v in results)}: return math.nan")
        source.side_by_side(source.named("carray(outputs, output_size)"), results)
        source.emit("return 0.0")
    height, slope = compute(source, whole.outputs[:2])
    source.side_by_side(source.named("carray(gradient, size)"), [slope])
    text = "\n".join([f"def graph({ARGUMENTS}):", *source.lines, f"    return {height.at(())}"])
    names = source.globals | {
        "__name__": __name__,
        "carray": numba.carray,
        "as_pointer": as_pointer,
    }
    function = numba.njit(
        compile_numba_function_src(text, "graph", names),
        fastmath=FAST_MATH,
        error_model="numpy",
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
    )
    return function, [text, *source.keys]


def _kernel(build: Callable[[], Any], key: str | None) -> Kernel:
    """Only on a miss in the cache is the function built."""
    if key in _kernels_by_key:
        return _kernels_by_key[key]
    store = NullCache()
    if key and pytensor.config.numba__cache:
        store = FunctionCache(
            compile_numba_function_src(
                "def kernel(): ...", "kernel", {"__name__": __name__}, cache_key=key
            )
        )
    with global_compiler_lock:
        compiled = store.load_overload(KERNEL, cpu_target.target_context)
        if compiled is None:
            notice = progress("Compiling, once for this kind of model", quiet_seconds=0)
            with notice, warnings.catch_warnings():
                # Notes on what numba cannot cache or vectorise are nothing that a user can act on.
                warnings.simplefilter("ignore", numba.NumbaWarning)
                function = build()
                function._cache = store
                function.compile(KERNEL)
                (compiled,) = function.overloads.values()
        kernel = Kernel(address_of(compiled), compiled)
    if key:
        _kernels_by_key[key] = kernel
    return kernel
