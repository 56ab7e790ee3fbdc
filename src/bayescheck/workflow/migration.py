"""The record of a fit saved in an older format, rewritten to mean now what it meant then."""

import json
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from bayescheck.core.arrays import Json
from bayescheck.core.priors import as_prior
from bayescheck.data import Design, Expression, parse_expression, parse_formula
from bayescheck.data.tokens import tokenize
from bayescheck.families import family_named

# What bound less tightly than & and | in format 1, and then what ends an argument.
_LOOSER = {"<", "<=", ">", ">=", "==", "!=", "and", "or", "not"}
_ENDS = {",", "="}


def migrated(record: Json, tree: Any, found: int) -> Json:
    """From the format that was found to today's. The tree's draws are changed in place."""
    record = _from_format_1(record) if found < 2 else record
    return (
        _from_format_2(record, tree)
        if found < 3 and "design" in record.get("state", {})
        else record
    )


def _from_format_2(record: Json, tree: Any) -> Json:
    """There a regression and a GP each had a state of its own, and one bar meant what two do."""
    state, declared = record["state"], record["declaration"]
    for owner in state["design"], declared:
        owner["formula"] = _with_two_bars(owner["formula"])
    family = family_named(declared.get("family", "normal"))
    if "process" in state:
        unit, scalars, terms = (
            state["process"]["unit"],
            state["process"]["scalars"],
            _process_terms(state, tree),
        )
    else:
        unit, scalars, terms = (
            state["prior"]["unit"],
            state["prior"]["scalars"],
            _regression_terms(state, family.noise),
        )
    starts = {
        own.name: unit if own.name == family.noise else own.guess for own in family.parameters
    }
    record["state"] = {
        "classes": state["classes"],
        "predictors": {"": {"design": state["design"], "terms": terms}},
        "constants": [
            {"parameters": [own], "start": starts[own[0]]} for own in scalars if own[0] in starts
        ],
        "factor": state.get("factor"),
        "modes": state.get("modes", []),
    }
    return record


def _with_two_bars(text: str) -> str:
    """Only where it matters: a bracket with more than an intercept before the bar."""
    tokens, calls = tokenize(text), []
    bars = []
    for at, token in enumerate(tokens):
        if token.text in ("(", "{"):
            calls.append(token.text == "{" or (at > 0 and tokens[at - 1].kind == "name"))
        elif token.text in (")", "}"):
            calls.pop()
        elif (
            token.text == "|"
            and not any(calls)
            and [t.text for t in tokens[at - 2 : at]] != ["(", "1"]
        ):
            bars.append(token.start)
    return "|".join(text[start:end] for start, end in pairwise([0, *bars, len(text)]))


def _linear(columns: list[str], unit: float, *, has_intercept: bool, **others: Any) -> Json:
    plain = {
        "shrunk": [False],
        "centres": {"means": [], "shear": []},
        "shrinkage": _shrinkage("Shrinkage", None, 0, []),
    }
    return (
        {"kind": "linear", "columns": columns, "unit": unit, "has_intercept": has_intercept}
        | plain
        | others
    )


def _shrinkage(kind: str, noise: str | None, power: int, scalars: list[Any]) -> Json:
    return {"kind": kind, "noise": noise, "power": power, "scalars": scalars}


def _regression_terms(state: Json, noise: str | None) -> list[Json]:
    prior, design = state["prior"], Design.from_json(state["design"])
    named = {own[0]: own for own in prior["scalars"]}
    relative = named.get("scale_in_sigmas")
    scalars = (
        [["scale", *relative[1:]]] if relative else [named["scale"]] if "scale" in named else []
    )
    kind = {"scale": "Learned", "horseshoe": "Horseshoe"}.get(prior["tie"], "Shrinkage")
    power = {"sigma": 1, "variance": 2}.get(prior["tie"], int(bool(relative)))
    linear = _linear(
        prior["columns"],
        prior["unit"],
        has_intercept=design.has_intercept,
        shrunk=prior["tied"],
        centres={"means": prior["centre"], "shear": prior.get("shear", [])},
        shrinkage=_shrinkage(
            kind, noise, power, scalars + ([named["slab"]] if "slab" in named else [])
        ),
    )
    factors = [
        {
            "sds": [named[f"group_sd[{label}]"] for label in group.labels],
            "correlation": "LKJ(1)",
            "centres": {"means": [0.0] * len(group.slopes.labels), "shear": []},
        }
        for group in design.groups
    ]
    return [linear, *([{"kind": "group", "factors": factors}] if factors else [])]


def _process_terms(state: Json, tree: Any) -> list[Json]:
    """f at the inducing points had the intercept in it."""
    process = state["process"]
    first, *others = process["scalars"]
    count = sum(own[0].startswith(("lengthscale", "amplitude", "period")) for own in others)
    prior = as_prior(first[1])
    level = (
        prior.values[0] if prior.is_fixed else tree["posterior"]["intercept"].to_numpy()[..., None]
    )
    tree["working_posterior"]["f_inducing"] = tree["working_posterior"]["f_inducing"] - level
    term = {
        "kind": "gp",
        "label": "",
        "kernel": process | {"labelled": []},
        # Each label but the first was a 0/1 input of its own.
        "orders": {},
        "parameters": others[:count],
        "guesses": process["guesses"][1 : 1 + count],
        "defaults": process["defaults"],
        "fixed_level": level if prior.is_fixed else 0.0,
        "inducing": state["basis"],
    }
    if prior.name in ("Normal", "Flat", "Fixed"):
        return [_linear([first[1]], process["unit"], has_intercept=True), term]
    scalar = {
        "kind": "level",
        "parameters": [first],
        "start": process["guesses"][0],
        "unit": process["unit"],
    }
    return [_linear(["0"], process["unit"], has_intercept=False), scalar, term]


def _from_format_1(record: Json) -> Json:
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
