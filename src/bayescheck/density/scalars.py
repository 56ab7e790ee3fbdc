"""PyTensor's commonest scalar operations as expressions that numba compiles in place."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from pytensor.graph import Apply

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
    | {name: f"math.{name.lower()}({{}})" for name in ("Exp", "Expm1", "Log", "Log1p", "Sqrt")},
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


@intrinsic
def select(_: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """A choice with no branch, since numba's time grows with the number of branches."""
    if chosen != otherwise:
        return None
    signature = chosen(types.boolean, chosen, chosen)
    return signature, lambda context, builder, _, arguments: builder.select(*arguments)


def literal(value: Any) -> str:
    number = np.asarray(value).item()
    if isinstance(number, float) and not np.isfinite(number):
        return "math.nan" if np.isnan(number) else f"({'-' * (number < 0)}math.inf)"
    return f"({number!r})"


def expression(node: Apply, inputs: Sequence[str]) -> str | None:
    """None for an operation, or a narrow type, that is left to PyTensor's own function."""
    name, dtype = type(node.op).__name__, node.outputs[0].type.dtype
    if dtype not in _BY_RESULT or not type(node.op).__module__.startswith("pytensor.scalar"):
        return None
    if any("complex" in variable.type.dtype for variable in node.inputs):
        return None
    alike = [
        text if variable.type.dtype == dtype else f"np.{np.dtype(dtype).type.__name__}({text})"
        for variable, text in zip(node.inputs, inputs, strict=True)
    ]
    if name == "Switch":
        return f"select({inputs[0]} != 0, {alike[1]}, {alike[2]})"
    if (template := _BY_RESULT[dtype].get(name)) is None:
        return None
    operands = inputs if dtype == "bool" else alike
    return reduce(template.format, operands) if len(operands) > 1 else template.format(*operands)
