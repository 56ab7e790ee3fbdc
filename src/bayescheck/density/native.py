"""The loops that call a kernel without Python: over a batch of points, and from nutpie."""

from functools import cache
from typing import Any

import numba
import numpy as np
import pytensor
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from bayescheck.core.arrays import Array
from bayescheck.density.cache import cache_key, cached_under

_DOUBLES = types.CPointer(types.float64)
KERNEL = types.float64(
    types.int64, _DOUBLES, _DOUBLES, types.int64, _DOUBLES, types.CPointer(types.int64)
)
"""(size, point, gradient, output size, outputs, table of arrays) to the log density."""

ROUTINE = types.void(
    types.CPointer(types.int64), _DOUBLES, _DOUBLES, types.int64, _DOUBLES, _DOUBLES, types.int64
)
"""Of the solver's. Its two workspaces come as plain addresses."""
# PyTensor's own choice. It keeps infinities and NaN.
FAST_MATH = {"arcp", "contract", "afn", "reassoc", "nsz"}

# nutpie takes a positive status for a point to reject, and a negative one for a fatal error.
REJECTED = 4


@intrinsic
def as_pointer(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(address), generate


def _call(context: Any, builder: Any, signature: Any, address: Any, numbers: Any) -> Any:
    """By numba's own convention, since a C wrapper would have it compile the function twice."""
    convention, kinds = context.call_conv, (signature.return_type, signature.args)
    function = builder.inttoptr(address, convention.get_function_type(*kinds).as_pointer())
    passed = [
        builder.inttoptr(number, context.get_value_type(kind))
        if isinstance(kind, types.CPointer)
        else number
        for number, kind in zip(numbers, signature.args, strict=True)
    ]
    return convention.call_function(builder, function, *kinds, passed)


def address_of(result: Any) -> int:
    """Of a compiled function, for `_call`."""
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


@intrinsic
def _call_kernel(
    _: Any, address: Any, size: Any, point: Any, gradient: Any, count: Any, outputs: Any, table: Any
) -> Any:
    """Call the kernel at `address`, and give NaN if it raises. Pointers are passed as addresses."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        status, height = _call(context, builder, KERNEL, arguments[0], arguments[1:])
        return builder.select(status.is_error, ir.Constant(height.type, np.nan), height)

    return types.float64(*[types.int64] * 7), generate


@intrinsic
def call_routine(_: Any, address: Any, arrays: Any) -> Any:
    """Call the routine at `address` on the memory of some contiguous arrays."""
    if any(array.layout != "C" for array in arrays):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = [
            context.make_array(kind)(context, builder, builder.extract_value(arguments[1], at)).data
            for at, kind in enumerate(arrays)
        ]
        _call(
            context,
            builder,
            ROUTINE,
            arguments[0],
            [builder.ptrtoint(p, cgutils.intp_t) for p in pointers],
        )
        return context.get_dummy_value()

    return types.void(types.int64, arrays), generate


def _over_batch(
    kernel: int, table: int, points: Array, heights: Array, gradients: Array, outputs: Array
) -> None:
    for at in range(len(points)):
        point, gradient, output = points[at], gradients[at], outputs[at]
        heights[at] = _call_kernel(
            kernel,
            len(point),
            point.ctypes.data,
            gradient.ctypes.data,
            len(output),
            output.ctypes.data,
            table,
        )


def _whitened(dimension: int, z_at: Any, gradient_at: Any, height_at: Any, plan_at: Any) -> int:
    """nutpie's log density over z, for point = shift + factor·z. See `whitening_plan`."""
    kernel, table, size, shift_at, factor_at, dense = numba.carray(plan_at, 6, np.int64)
    free = np.int64(dimension)
    z, gradient = numba.carray(z_at, free), numba.carray(gradient_at, free)
    shift = numba.carray(as_pointer(shift_at), free, np.float64)
    factor = numba.carray(as_pointer(factor_at), (free if dense else 1, free), np.float64)
    scratch = np.zeros(2 * size)
    for row in range(free):
        total = shift[row] if dense else shift[row] + factor[0, row] * z[row]
        for column in range(free if dense else 0):
            total += factor[row, column] * z[column]
        scratch[row] = total
    point = scratch.ctypes.data
    height_at[0] = _call_kernel(kernel, size, point, point + 8 * size, 0, point, table)
    check = height_at[0]
    for row in range(free):
        gradient[row] = 0.0 if dense else factor[0, row] * scratch[size + row]
        check += 0.0 * scratch[size + row]
    for row in range(free if dense else 0):
        slope = scratch[size + row]
        for column in range(free):
            gradient[column] += factor[row, column] * slope
    return 0 if np.isfinite(check) else REJECTED


def _copy(dimension: int, _: int, z_at: Any, out_at: Any, plan_at: Any) -> int:
    for at in range(dimension):
        out_at[at] = z_at[at]
    return 0


def whitening_plan(kernel: int, table: Array, size: int, shift: Array, factor: Array) -> Array:
    """What nutpie hands to `_whitened`. The caller keeps the arrays alive."""
    addresses = [array.ctypes.data for array in (table, shift, factor)]
    return np.array([kernel, addresses[0], size, *addresses[1:], factor.ndim == 2], dtype=np.int64)


def compiled(function: Any, decorator: Any, *signature: Any, **options: Any) -> Any:
    cached = cached_under(function, cache_key(function))
    return decorator(*signature, cache=pytensor.config.numba__cache, **options)(cached)


@cache
def batch_loop() -> Any:
    vector, matrix = types.float64[::1], types.float64[:, ::1]
    signature = types.void(types.int64, types.int64, matrix, vector, matrix, matrix)
    return compiled(_over_batch, numba.njit, signature, nogil=True)


@cache
def nutpie_callbacks() -> tuple[Any, Any]:
    """The log density, and the function that stores a draw, with the signatures nutpie expects."""
    size, plan = types.uint64, types.voidptr
    density = types.int64(size, _DOUBLES, _DOUBLES, _DOUBLES, plan)
    store = types.int64(size, size, _DOUBLES, _DOUBLES, plan)
    return (
        compiled(_whitened, numba.cfunc, density, fastmath={"reassoc", "contract"}),
        compiled(_copy, numba.cfunc, store),
    )
