"""What a formula's arithmetic amounts to: a polynomial's degrees, and a left side's inverse."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from bayescheck.data.coding import Factor
from bayescheck.data.evaluation import Apply, Learn, Match, Node
from bayescheck.data.transforms import LEARNED, State

type Function = Callable[[np.ndarray], np.ndarray]

LOG_BASES = {np.log: np.e, np.log2: 2.0, np.log10: 10.0}
# Sums and products of measurements have the true zero that the measurements have.
_KEEP_ZERO = {np.add, np.subtract, np.multiply, np.divide, np.positive, np.negative, np.abs}
_COMPARISONS = {np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal}
_CONDITIONS = {*_COMPARISONS, np.logical_and, np.logical_or, np.logical_not}


def constant(node: Node) -> float | None:
    """The value of arithmetic that reads no column."""
    if isinstance(node, Apply):
        inputs = [constant(part) for part in node.inputs]
        with np.errstate(all="ignore"):
            return None if None in inputs else float(node.function(*inputs))
    return node if isinstance(node, float) else None


def factors_of(node: Node) -> list[Node]:
    """The node as a product, with a whole power written out. Constants are left in."""
    match node:
        case _ if constant(node) is not None:
            pass
        case Apply(np.positive | np.negative, (inner,)):
            return factors_of(inner)
        case Apply(np.multiply, (left, right)):
            return factors_of(left) + factors_of(right)
        case Apply(np.divide, (left, right)) if constant(right) is not None:
            return [*factors_of(left), Apply(np.divide, (1.0, right))]
        case Apply(np.power, (base, power)) if (times := constant(power) or 0) in range(1, 21):
            # Powers of powers multiply, so a short formula could otherwise ask for any length.
            if len(factors := factors_of(base)) * times <= 400:
                return factors * int(times)
    return [node]


def degrees(node: Node) -> Counter[Node]:
    """The node's degree in each variable: a column, or a function of columns such as log(x).

    Moving or rescaling a variable changes no degree.
    """
    if len(factors := factors_of(node)) > 1:
        return sum(map(degrees, factors), Counter())
    match factors[0]:
        case only if constant(only) is not None:
            return Counter()
        case Learn("center" | "scale", inner):
            return degrees(inner)
        case Apply(np.add | np.subtract, (left, right)):
            first, second = degrees(left), degrees(right)
            if not first or not second or first.keys() == second.keys():
                return first | second
    return Counter(factors)


def column_degrees(factor: Factor) -> list[Counter[Node]]:
    """For each column of a numeric factor. A spline counts as of the first degree."""
    node = factor.expression.node
    if not (isinstance(node, Learn) and LEARNED[node.name].is_basis):
        return [degrees(node)]
    inner, columns = degrees(node.input), range(1, factor.width(False) + 1)
    powers = columns if node.name == "poly" else [1 for _ in columns]
    return [Counter({name: power * own for name, own in inner.items()}) for power in powers]


def columns_in(node: Node) -> list[str]:
    """One entry for each time that a column is read."""
    match node:
        case Apply(_, inputs):
            return [name for part in inputs for name in columns_in(part)]
        case Learn(_, inner):
            return columns_in(inner)
        case Match(_, column):
            return [column]
    return [node] if isinstance(node, str) else []


@dataclass(frozen=True)
class Inverse:
    """From the value of a formula's left side back to the outcome itself."""

    steps: tuple[Function, ...] = ()
    is_proportional: bool = False
    """Whether adding to the left side multiplies the outcome, as under a plain logarithm."""
    has_mean: bool = True
    """False where normal noise on the left side leaves the outcome no mean, as under 1 / y."""

    def __call__(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            for step in self.steps:
                values = step(values)
        return values


def inverse(outcome: Factor) -> Inverse | None:
    """None where the left side cannot be undone, and has no true zero of its own either.

    What is left may be a quotient or a difference of columns, such as the rate in log(cases / n).
    """
    node, steps, kinds = outcome.expression.node, [], []
    while (undone := _undo(node, outcome.states)) is not None:
        node, step, kind = undone
        if step is not None:
            steps.append(step)
            kinds.append(kind)
    if not _has_true_zero(node):
        return None
    after_log = kinds[kinds.index("log") + 1 :] if "log" in kinds else ["none"]
    before_log = kinds[: len(kinds) - len(after_log) - 1]
    proportional = set(after_log) <= {"unit"} and set(before_log) <= {"unit", "origin"}
    return Inverse(tuple(steps), proportional, "pole" not in kinds)


def _undo(node: Node, states: tuple[State, ...]) -> tuple[Node, Function | None, str] | None:
    """The outermost operation's argument, its inverse, and what kind of operation it is."""
    match node:
        case Apply(np.positive, (inner,)):
            return inner, None, "unit"
        case Apply(np.negative, (inner,)):
            return inner, np.negative, "unit"
        case Apply(function, (inner,)) if function in LOG_BASES:
            return inner, lambda value: np.exp(value * np.log(LOG_BASES[function])), "log"
        case Apply(np.log1p, (inner,)):
            return inner, np.expm1, "curve"
        case Apply(np.sqrt, (inner,)):
            return inner, np.square, "curve"
        case Apply(np.exp, (inner,)):
            return inner, np.log, "pole"
        case Learn("center" | "scale", inner, _, slot):
            state = states[slot]
            return inner, lambda value: value * state.get("sd", 1.0) + state["mean"], "origin"
        case Apply(np.divide, (part, Apply(np.subtract, (whole, same)))) if same == part and (
            total := constant(whole)
        ):
            return part, lambda odds: total * special.expit(np.log(odds)), "curve"
        case Apply(function, (left, right)) if (number := constant(right)) is not None:
            if function is np.power and number:
                kind = "curve" if number > 0 else "pole"
                return left, lambda value: np.abs(value) ** (1 / number), kind
            if function in _OPPOSITES:
                opposite, kind = _OPPOSITES[function]
                return left, lambda value: opposite(value, number), kind
        case Apply(function, (left, right)) if (number := constant(left)) is not None:
            if function in (np.add, np.multiply):
                return _undo(Apply(function, (right, left)), states)
            if function in (np.subtract, np.divide):
                return (
                    right,
                    partial(function, number),
                    "pole" if function is np.divide else "origin",
                )
    return None


_OPPOSITES = {
    np.add: (np.subtract, "origin"),
    np.subtract: (np.add, "origin"),
    np.multiply: (np.divide, "unit"),
    np.divide: (np.multiply, "unit"),
}


def _has_true_zero(node: Node) -> bool:
    if isinstance(node, Apply) and node.function not in _CONDITIONS:
        return node.function in _KEEP_ZERO and all(map(_has_true_zero, node.inputs))
    return not isinstance(node, Learn)
