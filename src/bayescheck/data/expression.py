"""Arithmetic on columns, such as `log(dose + 1)`.

Python's parser gives the tree. It is copied into the few node types here, which refuses anything
else, and it is never compiled or run.
"""

import ast
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from bayescheck.data import limits
from bayescheck.data.evaluation import Apply, Learn, Match, Node, evaluate, require_finite
from bayescheck.data.sources import tidy
from bayescheck.data.tokens import Token, shorten, tokenize
from bayescheck.data.transforms import ELEMENTWISE, LEARNED, State
from bayescheck.errors import InputError, listing, unknown

_KEYWORDS = {"and", "or", "not", "True", "False"}
_SPELLINGS = {
    "^": "**",
    "TRUE": "True",
    "FALSE": "False",
    "np.pi": repr(np.pi),
    # R's signs bind as Python's words do, after comparisons. Python's own & and | bind before.
    **dict.fromkeys(["&", "&&"], "and"),
    **dict.fromkeys(["|", "||"], "or"),
    "!": "not",
}
_SIGNS = {*"+-*/%()[],<>=~", "**", "//", "<=", ">=", "==", "!="}
_OPERATORS: Mapping[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Not: np.logical_not,
    ast.Invert: np.logical_not,
}


@dataclass(frozen=True)
class Expression:
    """Two expressions are equal when they compute the same way, however they are spaced."""

    node: Node
    label: str = field(compare=False)
    columns: tuple[str, ...] = field(compare=False)
    # How many of its calls learn from the training rows, as center(x) does.
    learned: int = field(default=0, compare=False)
    as_category: bool = False

    @classmethod
    def of_column(cls, name: str, as_category: bool = False) -> "Expression":
        return cls(name, name, (name,), as_category=as_category)

    def evaluate(self, frame: pd.DataFrame, states: Sequence[State] = ()) -> np.ndarray:
        """One value a row, or several for a basis. NaN only where an input is missing."""
        values = evaluate(self.node, frame, states, self.label)
        if isinstance(self.node, str):
            return values
        return require_finite(values, frame, self.columns, self.label)


def parse_expression(text: str, available: Collection[str] = ()) -> Expression:
    """Arithmetic with nothing learned from the rows, or else one column's name, quoted or not.

    Text like `km/h` is taken for a name. Given the `available` columns, there is no guessing.
    """
    tokens = tokenize(text[: limits.EXPRESSION_CHARACTERS + 1])
    if not tokens:
        raise InputError("The expression is empty. Name a column, or a function such as log(days).")
    functions = {_function_name(a.text) for a, b in pairwise(tokens) if b.text == "("}
    is_arithmetic = (
        "`" in text
        or functions & {*ELEMENTWISE, *LEARNED}
        or any(f" {sign} " in text for sign in "+-*/")
        or "*" in text
    )
    if available:
        is_arithmetic = tidy(text) not in available and (len(tokens) > 1 or "`" in text)
    if not is_arithmetic:
        return Expression.of_column(tidy(text))
    expression = parse_arithmetic(text)
    if expression.learned:
        raise InputError(f"{shorten(text)} may call only {listing(ELEMENTWISE)}.")
    return expression


def parse_arithmetic(text: str) -> Expression:
    if len(text) > limits.EXPRESSION_CHARACTERS:
        raise InputError(
            f"{shorten(text)} is over the limit of {limits.EXPRESSION_CHARACTERS:,} characters "
            "for one term. Compute it as a column of the table."
        )
    tokens = tokenize(text)
    reader = _Reader(text)
    node = reader.read(tokens)
    if not reader.columns:
        raise InputError(f"{shorten(text)} uses no column. For a constant term, write 1.")
    label = "".join(
        " " * (before.end < token.start) + (token.column if token.kind == "quoted" else token.text)
        for before, token in pairwise([tokens[0], *tokens])
    )
    return Expression(node, label, tuple(reader.columns), reader.learned)


def _function_name(name: str) -> str:
    return name.removeprefix("np.")


class _Reader:
    def __init__(self, text: str) -> None:
        self.text = text
        self.names: dict[str, str] = {}
        self.columns: dict[str, None] = {}
        self.learned = 0

    def refuse(self, problem: str) -> InputError:
        return InputError(f"Cannot use {shorten(self.text)} in a formula: {problem}")

    def read(self, tokens: Sequence[Token]) -> Node:
        source = " ".join(map(self._as_python, tokens))
        try:
            tree = ast.parse(source, mode="eval")
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise self.refuse(
                "it is not valid arithmetic. Check its brackets, and put `backticks` around a "
                "name with spaces or signs in it."
            ) from None
        return self._node(tree.body, 0)

    def _as_python(self, token: Token) -> str:
        """Names are swapped for plain ones, so that Python accepts `lambda` and `body mass`."""
        if token.text in _SPELLINGS or token.text in _KEYWORDS:
            return _SPELLINGS.get(token.text, token.text)
        if token.kind in ("name", "quoted"):
            alias = f"v{len(self.names)}"
            self.names[alias] = token.column
            return alias
        if token.kind == "sign" and token.text not in _SIGNS:
            raise self.refuse(f"{token.text!r} has no meaning there.")
        # Floats throughout, so that 9**9**9 overflows at once rather than being worked out.
        return repr(min(float(token.text), 1e308)) if token.kind == "number" else token.text

    def _node(self, tree: ast.expr, depth: int) -> Node:
        if depth > limits.NESTING:
            raise self.refuse(f"it nests more than {limits.NESTING} operations.")

        def apply(operator: ast.AST, *parts: ast.expr) -> Node:
            inputs = tuple(self._node(part, depth + 1) for part in parts)
            return Apply(_OPERATORS[type(operator)], inputs)

        def compare(operator: ast.cmpop, left: ast.expr, right: ast.expr) -> Node:
            match left, right:
                case ast.Name(), ast.Constant(value=str(text)):
                    return Match(_OPERATORS[type(operator)], self._column(left), text)
            return apply(operator, left, right)

        match tree:
            case ast.Name():
                return self._column(tree)
            case ast.Constant(value=float(number) | bool(number)):
                return float(number)
            case ast.UnaryOp():
                return apply(tree.op, tree.operand)
            case ast.BinOp() if type(tree.op) in _OPERATORS:
                return apply(tree.op, tree.left, tree.right)
            case ast.BoolOp(values=[first, *rest]):
                return apply(tree.op, first, ast.BoolOp(tree.op, rest) if rest[1:] else rest[0])
            case ast.Compare() if len(tree.ops) <= 2:
                parts = map(compare, tree.ops, [tree.left, *tree.comparators], tree.comparators)
                return reduce(lambda a, b: Apply(np.logical_and, (a, b)), parts)
            case ast.Call(func=ast.Name(id=alias)):
                return self._call(_function_name(self.names[alias]), tree, depth)
        raise self.refuse(
            "a term may hold only columns, numbers, arithmetic, comparisons such as "
            f"site == 'north', and the functions {', '.join([*ELEMENTWISE, *LEARNED])}."
        )

    def _column(self, tree: Any) -> str:
        self.columns[self.names[tree.id]] = None
        return self.names[tree.id]

    def _call(self, name: str, call: ast.Call, depth: int) -> Node:
        if name == "offset":
            raise self.refuse('give it beside the formula, as in offset = "log(days)".')
        if name not in ELEMENTWISE and name not in LEARNED:
            error = unknown("function", name, ["C", *LEARNED, *ELEMENTWISE])
            raise self.refuse("C() must stand alone." if name == "C" else str(error))
        if not call.args or (name in ELEMENTWISE and (call.args[1:] or call.keywords)):
            raise self.refuse(f"{name}() takes one column or expression.")
        argument = self._node(call.args[0], depth + 1)
        if name in ELEMENTWISE:
            return Apply(ELEMENTWISE[name], (argument,))
        transform = LEARNED[name]
        if transform.is_basis and depth:
            raise self.refuse(f"{name}() gives several columns, so it must be outermost.")
        given = dict(zip(transform.options, call.args[1:], strict=False))
        given |= {self.names.get(str(word.arg), "**"): word.value for word in call.keywords}
        surplus = len(given) < len(call.args) - 1 + len(call.keywords)
        if surplus or given.keys() - transform.options.keys():
            takes = listing(transform.options) or "nothing else"
            raise self.refuse(f"{name}() takes a column, then {takes}.")
        options = tuple(
            (key, self._option(key, given[key], transform.options[key])) for key in sorted(given)
        )
        self.learned += 1
        return Learn(name, argument, options, self.learned - 1)

    def _option(self, key: str, tree: ast.expr, allowed: type | range) -> Any:
        try:
            value = ast.literal_eval(tree)
        except (ValueError, TypeError):
            value = None
        if isinstance(allowed, range):
            if isinstance(value, float) and value in allowed:
                return int(value)
            raise self.refuse(f"{key} must be a whole number from {allowed[0]} to {allowed[-1]}.")
        if allowed is list:
            if isinstance(value, list | tuple) and all(isinstance(v, float) for v in value):
                return tuple(sorted(value))
            raise self.refuse(f"{key} must be a list of numbers.")
        if isinstance(value, allowed):
            return value
        raise self.refuse(f"{key} must be {'True or False' if allowed is bool else 'a number'}.")
