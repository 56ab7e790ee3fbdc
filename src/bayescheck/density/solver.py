"""The change of variables in machine code: a sparse Cholesky factor with a dense border.

It is compiled once, and every graph calls it by its address. The pull is the last column of the
border, so v = U⁻¹(U⁻ᵀpull + z) is one back substitution for a vector whose last entry is -1.
`_backward` undoes each step of `_forward` in reverse. A name that ends in `_bar` holds a slope.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from numba import carray
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key

from bayescheck.core.arrays import Array, Tensor
from bayescheck.density.cache import cache_key
from bayescheck.density.elimination import Elimination
from bayescheck.density.native import (
    FAST_MATH,
    ROUTINE,
    address_of,
    as_pointer,
    call_routine,
    compiled,
)

# A table starts with the routines' addresses and two sizes; then each array's address and rows.
FORWARD, BACKWARD, WORK, WEIGHTS, ARRAYS = range(5)
_part_options: dict[str, Any] = {
    "fastmath": FAST_MATH,
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
_part = numba.njit(**_part_options)


def solver_table(plan: Elimination) -> tuple[Array, list[Array]]:
    """The table by which the routines find the plan, and the arrays that it points to."""
    roots = plan.sparse_root, plan.dense_root
    places = [plan.order, plan.starts, plan.columns, plan.priors, plan.products]
    places += [np.column_stack(root[:3]) for root in roots]
    numbers = [plan.prior_factors, plan.product_factors, *(root.factors for root in roots)]
    numbers += [plan.border, plan.basis, np.append(plan.origin, plan.log_determinant)]
    arrays = [np.ascontiguousarray(array, np.int64) for array in places]
    arrays += [np.ascontiguousarray(array, float) for array in numbers]
    size, width = len(plan.order), plan.border.shape[1]
    work = len(plan.columns) + (size + 1 + width) * (width + 1)
    entries = [number for array in arrays for number in (array.ctypes.data, len(array))]
    addresses = map(address_of, _routines())
    return np.array([*addresses, work, size, *entries], np.int64), arrays


@_part
def _plan(table: Any) -> Any:
    t = carray(table, ARRAYS + 28)[ARRAYS:]
    whole, real, width = np.int64, np.float64, t[1] - t[3] + 2
    return (
        (
            carray(as_pointer(t[0]), t[1], whole),
            carray(as_pointer(t[2]), t[3], whole),
            carray(as_pointer(t[4]), t[5], whole),
        ),
        (carray(as_pointer(t[6]), (t[7], 2), whole), carray(as_pointer(t[14]), t[15], real)),
        (carray(as_pointer(t[8]), (t[9], 3), whole), carray(as_pointer(t[16]), t[17], real)),
        (carray(as_pointer(t[10]), (t[11], 3), whole), carray(as_pointer(t[18]), t[19], real)),
        (carray(as_pointer(t[12]), (t[13], 3), whole), carray(as_pointer(t[20]), t[21], real)),
        carray(as_pointer(t[22]), (t[23], width), real),
        (carray(as_pointer(t[24]), (t[25], t[25]), real), carray(as_pointer(t[26]), t[27], real)),
    )


@_part
def _workspace(address: Any, entries: int, size: int, width: int) -> Any:
    """U's sparse entries and its border; the Schur complement times Λ; v; and the border's Λv."""
    rooted = address + 8 * (entries + (size + 1) * width)
    solution = rooted + 8 * width * width
    return (
        carray(as_pointer(address), entries + (size + 1) * width, np.float64),
        carray(as_pointer(address + 8 * entries), (size + 1, width), np.float64),
        carray(as_pointer(rooted), (width, width), np.float64),
        carray(as_pointer(solution), size + 1, np.float64),
        carray(as_pointer(solution + 8 * (size + 1)), width, np.float64),
    )


@_part
def _add(target: Array, factor: float, source: Array) -> None:
    for at in range(len(target)):
        target[at] += factor * source[at]


@_part
def _dot(one: Array, other: Array) -> float:
    total = 0.0
    for at in range(len(one)):
        total += one[at] * other[at]
    return total


@_part
def _scale(target: Array, factor: float) -> None:
    for at in range(len(target)):
        target[at] *= factor


@_part
def _matrix(root: Any, values: Any, width: int) -> Array:
    (places, factors), matrix = root, np.zeros((width, width))
    for at in range(len(factors)):
        matrix[places[at, 0], places[at, 1]] = factors[at] * values[places[at, 2]]
    return matrix


def _forward(table: Any, values: Any, z: Any, work: Any, result: Any, _: Any, __: Any) -> None:
    """`result` gets v, and then the log determinant."""
    (order, starts, columns), priors, products, sparse_root, dense_root, given, (basis, origin) = (
        _plan(table)
    )
    size, last, width = len(order), len(starts) - 1, given.shape[1]
    u, border, rooted, v, weights = _workspace(work, len(columns), size, width)
    for at in range(len(priors[1])):
        u[priors[0][at, 0]] += priors[1][at] * values[priors[0][at, 1]]
    for at in range(len(products[1])):
        u[products[0][at, 0]] += (
            products[1][at] * values[products[0][at, 1]] * values[products[0][at, 2]]
        )
    places, factors = sparse_root
    for at in range(len(factors)):
        _add(border[places[at, 1]], factors[at] * values[places[at, 2]], given[places[at, 0]])

    log_determinant = origin[-1]
    for row in range(last):
        first, end = starts[row], starts[row + 1]
        log_determinant -= np.log(u[first]) / 2
        inverse = 1 / np.sqrt(u[first])
        _scale(u[first:end], inverse)
        _scale(border[row], inverse)
        for one in range(first + 1, end):
            _add(border[columns[one]], -u[one], border[row])
            place = starts[columns[one]]
            for other in range(one, end):
                while columns[place] < columns[other] and place + 1 < starts[columns[one] + 1]:
                    place += 1
                u[place] -= u[one] * u[other] * (columns[place] == columns[other])

    dense = border[last:]
    if width > 1:
        schur, root = np.dot(border[:last].T, border[:last]), _matrix(dense_root, values, width)
        for row in range(width):
            _add(schur[row], -1.0, given[last + row])
        product = np.dot(schur, root)
        whole = np.dot(root.T, product)
        for row in range(width):
            _add(rooted[row], -1.0, product[row])
            _add(dense[row], -1.0, whole[row])
    for row in range(width - 1):
        log_determinant -= np.log(dense[row, row]) / 2
        _scale(dense[row, row:], 1 / np.sqrt(dense[row, row]))
        for later in range(row + 1, width - 1):
            _add(dense[later, later:], -dense[row, later], dense[row, later:])

    v[size] = -1.0
    for row in range(width - 2, -1, -1):
        known = _dot(dense[row, row + 1 :], v[last + row + 1 :])
        v[last + row] = (z[order[last + row]] - known) / dense[row, row]
    places, factors = dense_root
    for at in range(len(factors)):
        weights[places[at, 0]] += factors[at] * values[places[at, 2]] * v[last + places[at, 1]]
    for row in range(last - 1, -1, -1):
        known = _dot(border[row], weights)
        for one in range(starts[row] + 1, starts[row + 1]):
            known += u[one] * v[columns[one]]
        v[row] = (z[order[row]] - known) / u[starts[row]]
    for row in range(size):
        result[order[row]] = origin[row] + _dot(basis[row], v) if row < len(basis) else v[row]
    result[size] = log_determinant


def _backward(
    table: Any, values: Any, z_bar: Any, work: Any, result_bar: Any, values_bar: Any, spare: Any
) -> None:
    (order, starts, columns), priors, products, sparse_root, dense_root, given, (basis, _) = _plan(
        table
    )
    size, last, width = len(order), len(starts) - 1, given.shape[1]
    u, border, rooted, v, weights = _workspace(work, len(columns), size, width)
    u_bar, border_bar, both, v_bar, weights_bar = _workspace(spare, len(columns), size, width)
    dense, dense_bar, of_determinant = border[last:], border_bar[last:], result_bar[size]
    for row in range(size):
        if row < len(basis):
            _add(v_bar[: len(basis)], result_bar[order[row]], basis[row])
        else:
            v_bar[row] = result_bar[order[row]]
    for row in range(last):
        first = starts[row]
        z_bar[order[row]] = slope = v_bar[row] / u[first]
        u_bar[first] = -slope * v[row] - of_determinant / u[first]
        for one in range(first + 1, starts[row + 1]):
            u_bar[one] = -slope * v[columns[one]]
            v_bar[columns[one]] -= slope * u[one]
        _add(border_bar[row], -slope, weights)
        _add(weights_bar, -slope, border[row])
    places, factors = dense_root
    for at in range(len(factors)):
        slope = factors[at] * weights_bar[places[at, 0]]
        values_bar[places[at, 2]] += slope * v[last + places[at, 1]]
        v_bar[last + places[at, 1]] += slope * values[places[at, 2]]
    for row in range(width - 1):
        z_bar[order[last + row]] = slope = v_bar[last + row] / dense[row, row]
        _add(dense_bar[row, row:], -slope, v[last + row :])
        dense_bar[row, row] -= of_determinant / dense[row, row]
        _add(v_bar[last + row + 1 :], -slope, dense[row, row + 1 :])

    for row in range(width - 2, -1, -1):
        for later in range(row + 1, width - 1):
            dense_bar[row, later] -= _dot(dense_bar[later, later:], dense[row, later:])
            _add(dense_bar[row, later:], -dense[row, later], dense_bar[later, later:])
        dense_bar[row, row] -= (
            _dot(dense_bar[row, row + 1 :], dense[row, row + 1 :]) / dense[row, row]
        )
        _scale(dense_bar[row, row:], 1 / dense[row, row])
        dense_bar[row, row] /= 2
    if width > 1:
        for row in range(width):
            for column in range(width):
                both[row, column] = dense_bar[row, column] + dense_bar[column, row]
        root, root_bar = _matrix(dense_root, values, width), np.dot(rooted, both)
        for at in range(len(factors)):
            values_bar[places[at, 2]] += factors[at] * root_bar[places[at, 0], places[at, 1]]
        through = np.dot(border[:last], np.dot(np.dot(root, both), root.T))
        for row in range(last):
            _add(border_bar[row], -1.0, through[row])

    for row in range(last - 1, -1, -1):
        first, end = starts[row], starts[row + 1]
        for one in range(first + 1, end):
            u_bar[one] -= _dot(border_bar[columns[one]], border[row])
            _add(border_bar[row], -u[one], border_bar[columns[one]])
            place = starts[columns[one]]
            for other in range(one, end):
                while columns[place] < columns[other] and place + 1 < starts[columns[one] + 1]:
                    place += 1
                slope = u_bar[place] * (columns[place] == columns[other])
                u_bar[one] -= slope * u[other]
                u_bar[other] -= slope * u[one]
        along = _dot(u_bar[first + 1 : end], u[first + 1 : end]) + _dot(
            border_bar[row], border[row]
        )
        u_bar[first] = (u_bar[first] - along / u[first]) / 2
        _scale(u_bar[first:end], 1 / u[first])
        _scale(border_bar[row], 1 / u[first])

    places, factors = sparse_root
    for at in range(len(factors)):
        values_bar[places[at, 2]] += factors[at] * _dot(
            given[places[at, 0]], border_bar[places[at, 1]]
        )
    places, factors = products
    for at in range(len(factors)):
        slope = factors[at] * u_bar[places[at, 0]]
        values_bar[places[at, 1]] += slope * values[places[at, 2]]
        values_bar[places[at, 2]] += slope * values[places[at, 1]]
    for at in range(len(priors[1])):
        values_bar[priors[0][at, 1]] += priors[1][at] * u_bar[priors[0][at, 0]]


@cache
def _routines() -> list[Any]:
    routines = (
        compiled(each, numba.njit, ROUTINE, **_part_options) for each in (_forward, _backward)
    )
    return [routine.overloads[ROUTINE.args] for routine in routines]


def _solve(table: Array, values: Array, z: Array) -> tuple[Array, Array]:
    result, work = np.empty(table[WEIGHTS] + 1), np.zeros(table[WORK])
    call_routine(table[FORWARD], (table, values, z, work, result, result, work))
    return result, work


def _unsolve(table: Array, values: Array, work: Array, result_bar: Array) -> tuple[Array, Array]:
    values_bar, z_bar = np.zeros(len(values)), np.empty(table[WEIGHTS])
    spare = np.zeros(table[WORK])
    call_routine(table[BACKWARD], (table, values, z_bar, work, result_bar, values_bar, spare))
    return values_bar, z_bar


class Solve(Op):
    """(table, values, z) to v with the log determinant after it, and the workspace."""

    __props__ = ()
    routine: Any = staticmethod(_solve)

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, list(inputs), [pt.dvector(), pt.dvector()])

    def perform(self, node: Apply, inputs: Sequence[Array], storage: Any) -> None:
        storage[0][0], storage[1][0] = _for_python(self.routine)(*map(np.ascontiguousarray, inputs))

    def pullback(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]
    ) -> list[Tensor]:
        table, values, _ = inputs
        slopes = _Unsolve()(table, values, outputs[1], cotangents[0])
        return [pt.zeros_like(table, dtype="float64"), *slopes]


class _Unsolve(Solve):
    routine = staticmethod(_unsolve)


_for_python: Callable[[Any], Any] = cache(numba.njit)


@register_funcify_and_cache_key(Solve)
def _in_a_graph(op: Solve, **_: Any) -> Any:
    return numba_njit(op.routine), cache_key(op.routine)
