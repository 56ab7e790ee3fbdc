"""PyTensor's commonest scalar operations as expressions that numba compiles in place."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from pytensor.graph import Apply

from bayescheck.density.elementary import copy_into, exp, log, log1p, select

NAMES = {
    "np": np,
    "math": math,
    "select": select,
    "exp": exp,
    "log": log,
    "log1p": log1p,
    "copy_into": copy_into,
}
"""The globals that the expressions read."""

# By the name of the operation's class. One with more inputs than places is applied in turn.
_ARITHMETIC = {
    "Add": "({} + {})",
    "Mul": "({} * {})",
    "Sub": "({} - {})",
    "Neg": "(-{})",
    "Sqr": "({0} * {0})",
    "Abs": "abs({})",
    "Maximum": "np.maximum({}, {})",
    "Minimum": "np.minimum({}, {})",
}
_BY_RESULT = {
    "int64": _ARITHMETIC,
    "float64": _ARITHMETIC
    | {"TrueDiv": "({} / {})", "Reciprocal": "(1.0 / {})", "Pow": "({} ** {})", "Cast": "{}"}
    | {"Sign": "select({0} > 0, 1.0, select({0} < 0, -1.0, {0}))"}
    | {"Exp": "exp({})", "Log": "log({})", "Log1p": "log1p({})", "Sqrt": "math.sqrt({})"}
    | {"Sigmoid": "(1.0 / (1.0 + exp(-{})))", "Expm1": "math.expm1({})"}
    | {"Softplus": "(select({0} > 0, {0}, 0.0) + log1p(exp(-abs({0}))))"},
    "bool": {
        "GT": "({} > {})",
        "GE": "({} >= {})",
        "LT": "({} < {})",
        "LE": "({} <= {})",
        "EQ": "({} == {})",
        "NEQ": "({} != {})",
        "AND": "({} & {})",
        "OR": "({} | {})",
    },
}


def literal(value: Any) -> str:
    number = np.asarray(value).item()
    if isinstance(number, float) and not np.isfinite(number):
        return "math.nan" if np.isnan(number) else f"({'-' * (number < 0)}math.inf)"
    return f"({number!r})"


def cast(text: str, dtype: str) -> str:
    return f"np.{np.dtype(dtype).type.__name__}({text})"


def expression(node: Apply, inputs: Sequence[str]) -> str | None:
    """None for an operation, or a narrow type, that is left to PyTensor's own function."""
    name, dtype = type(node.op).__name__, node.outputs[0].type.dtype
    if dtype not in _BY_RESULT or not type(node.op).__module__.startswith("pytensor.scalar"):
        return None
    if any("complex" in variable.type.dtype for variable in node.inputs):
        return None
    alike = [
        text if variable.type.dtype == dtype else cast(text, dtype)
        for variable, text in zip(node.inputs, inputs, strict=True)
    ]
    if name == "Switch":
        return f"select({inputs[0]} != 0, {alike[1]}, {alike[2]})"
    if (template := _BY_RESULT[dtype].get(name)) is None:
        return None
    operands = inputs if dtype == "bool" else alike
    return reduce(template.format, operands) if len(operands) > 1 else template.format(*operands)
