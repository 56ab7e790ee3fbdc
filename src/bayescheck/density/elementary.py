"""The smallest pieces of compiled code, with no branch or call in them.

Without Intel's SVML, numba calls the C library's exp and log a row at a time. These run on several
rows at once, and are right to two units in the last place. No sum in them may be rearranged.
"""

from math import factorial, inf, nan, sqrt
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# Adding this rounds to a whole number, which is then in the lowest bits.
ROUNDER = 1.5 * 2.0**52
# log 2, as a part whose small multiples are exact, and the rest.
LOG2_HIGH, LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10
EXP_SERIES = tuple(1 / factorial(power) for power in range(13, -1, -1))
ATANH_SERIES = tuple(2 / power for power in range(21, 1, -2))
ROOT_HALF_BITS = int(np.float64(sqrt(0.5)).view(np.int64))
MANTISSA, BIAS = 52, 1023

_inlined = numba.njit(
    fastmath={"contract"},
    error_model="numpy",
    forceinline=True,
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
)


@intrinsic
def select(_: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """A choice with no branch. numba's time also grows with the number of branches."""
    if chosen != otherwise:
        return None
    signature = chosen(types.boolean, chosen, chosen)
    return signature, lambda context, builder, _, arguments: builder.select(*arguments)


@intrinsic
def copy_into(_: Any, target: Any, source: Any) -> Any:
    """Copy a vector to the start of another, in one instruction where a loop would take dozens."""

    def one_by_one(target: Any, source: Any) -> None:
        for at in range(len(source)):
            target[at] = source[at]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if (target.layout, source.layout, target.dtype) != ("C", "C", source.dtype):
            return context.compile_internal(builder, one_by_one, signature, arguments)
        to, of = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        cgutils.raw_memmove(builder, to.data, of.data, of.nitems, of.itemsize)
        return context.get_dummy_value()

    return types.void(target, source), generate


@intrinsic
def _reread(_: Any, number: Any) -> Any:
    """A float's bits as an integer, or the reverse."""
    other = types.int64 if number == types.float64 else types.float64
    return other(number), lambda context, builder, _, arguments: builder.bitcast(
        arguments[0], context.get_value_type(other)
    )


@intrinsic
def _polynomial(_: Any, x: Any, coefficients: Any) -> Any:
    """By Horner's rule, written out."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, *rest = (builder.extract_value(arguments[1], at) for at in range(len(coefficients)))
        for coefficient in rest:
            product = builder.fmul(total, arguments[0], flags=("contract",))
            total = builder.fadd(product, coefficient, flags=("contract",))
        return total

    return types.float64(types.float64, coefficients), generate


@_inlined
def exp(x: float) -> float:
    x = select(x > 710.0, 710.0, select(x < -746.0, -746.0, x))
    whole = x * (1 / (LOG2_HIGH + LOG2_LOW)) + ROUNDER - ROUNDER
    rest = _polynomial(x - whole * LOG2_HIGH - whole * LOG2_LOW, EXP_SERIES)
    # The power of two comes in halves, since the whole may be no float.
    half = whole * 0.5 + ROUNDER
    other = whole - (half - ROUNDER) + ROUNDER
    return (
        rest
        * _reread((_reread(half) + BIAS) << MANTISSA)
        * _reread((_reread(other) + BIAS) << MANTISSA)
    )


@_inlined
def log(x: float) -> float:
    """x = 2ᵏ(1 + f), and log(1 + f) = 2 atanh(s), where s = f / (2 + f)."""
    is_tiny = x < 1e-300
    bits = _reread(select(is_tiny, x * 2.0**54, x))
    power = (bits - ROOT_HALF_BITS) >> MANTISSA
    f = _reread(bits - (power << MANTISSA)) - 1.0
    k = _reread(_reread(ROUNDER) + power) - ROUNDER - select(is_tiny, 54.0, 0.0)
    s = f / (2.0 + f)
    found = k * LOG2_HIGH + (
        f - (s * (f - s * s * _polynomial(s * s, ATANH_SERIES)) - k * LOG2_LOW)
    )
    return select((x > 0.0) & (x < inf), found, select(x == 0.0, -inf, select(x < 0.0, nan, x)))


@_inlined
def log1p(x: float) -> float:
    """With the first-order term for what rounding took from 1 + x."""
    whole = 1.0 + x
    return log(whole) + select((whole > 0.0) & (whole < inf), (x - (whole - 1.0)) / whole, 0.0)
