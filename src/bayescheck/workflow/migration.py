"""The record of a fit saved in an older format, rewritten to mean now what it meant then."""

import json
from dataclasses import dataclass

from bayescheck.core.arrays import Json
from bayescheck.data import Expression, parse_expression, parse_formula
from bayescheck.data.tokens import tokenize

# What bound less tightly than & and | in format 1, and then what ends an argument.
_LOOSER = {"<", "<=", ">", ">=", "==", "!=", "and", "or", "not"}
_ENDS = {",", "="}


def from_format_1(record: Json) -> Json:
    """There `a == 1 & b == 0` was Python's `a == (1 & b) == 0`, so it gets those brackets."""
    if "declaration" not in record:
        return record
    declared, labels = record["declaration"], []
    if design := record["state"].get("design"):
        formula = parse_formula(design["formula"])
        labels = [
            factor.label for factor in (formula.outcome, *formula.factors) if _is_call(factor)
        ]
        design["formula"] = _bracketed(design["formula"])
        declared["formula"] = _bracketed(declared["formula"])
    for key in ("offset", "trials"):
        if isinstance(declared.get(key), str) and _is_call(parse_expression(declared[key])):
            declared[key] = _bracketed(declared[key])
    # Priors and the description name a coefficient by its term.
    text = json.dumps(record)
    for label in labels:
        text = text.replace(json.dumps(label)[1:-1], json.dumps(_bracketed(label))[1:-1])
    return json.loads(text)


def _is_call(expression: Expression) -> bool:
    return not isinstance(expression.node, str)


@dataclass
class _Operand:
    """A stretch of text that runs up to the next looser sign or closing bracket."""

    start: int | None = None
    has_logic: bool = False
    follows_looser: bool = False


def _bracketed(text: str) -> str:
    operands, brackets, end = [_Operand()], [], 0
    for token in tokenize(f"{text})"):
        operand, closes = operands[-1], token.text in (")", "]", "}")
        if closes or token.text in _LOOSER | _ENDS:
            if operand.has_logic and (operand.follows_looser or token.text in _LOOSER):
                brackets += [(operand.start, "("), (end, ")")]
            operands[-1:] = [] if closes else [_Operand(follows_looser=token.text in _LOOSER)]
            operands = operands or [_Operand()]
        else:
            operand.start = token.start if operand.start is None else operand.start
            operand.has_logic |= token.text in ("&", "|")
            operands += [_Operand()] * (token.text in ("(", "[", "{"))
        end = token.end
    for place, bracket in sorted(brackets, reverse=True):
        text = text[:place] + bracket + text[place:]
    return text
