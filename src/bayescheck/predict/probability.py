"""The posterior probability of a statement about the parameters. It is parsed, never run."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from scipy import integrate, special

from bayescheck.core.arrays import Array
from bayescheck.core.posterior import ExactPosterior
from bayescheck.core.result import Result
from bayescheck.errors import InputError, unknown
from bayescheck.predict.arms import contest, independent_arms, quantile_table
from bayescheck.predict.draws import generator
from bayescheck.predict.pieces import PIECE_CELLS
from bayescheck.predict.share import Probability

MOST_CHARACTERS = 2_000
EXACT_DRAWS = 1_000_000
MOST_DRAWN_CELLS = 25_000_000
ANCHORS = special.ndtr(np.linspace(-6.5, 6.5, 27))
EXAMPLES = '"coef[dose] > 0", "0.4 < theta < 0.6" or "coef[a] - coef[b] > 1 and sigma < 2"'

_SIGN = re.compile(r"[<>]=?|[-+*]|and\b")
_NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_NAME = re.compile(r"\w+(?:\[[^\]]*\])?")

# A sign is its text, a number is a float, and a parameter is its column.
type Token = str | float | int


def probability(result: Result, statement: str, *, seed: int | None = None) -> Probability:
    """P(statement), for comparisons of sums of parameters, joined by `and`."""
    estimate, labels = result.posterior, result.target.layout.labels
    conditions = _parse(statement, labels)
    if estimate.kind == "point":
        raise InputError(
            f"{result.method} gives one point, and no probabilities. Use auto or nuts."
        )
    weights, constants = conditions[:, :-1], conditions[:, -1]
    used = np.flatnonzero(weights.any(axis=0))

    def holds(draws: Array) -> Array:
        return (draws[..., used] @ weights[:, used].T + constants > 0).all(axis=-1)

    exact = estimate.exact
    if exact is None:
        by_chain = holds(estimate.values)
        return Probability.of_draws(by_chain, _effective_draws(result, by_chain))
    if len(used) == 1:
        slopes = weights[:, used[0]]
        bounds = -constants / slopes
        low, high = bounds[slopes > 0].max(initial=-np.inf), bounds[slopes < 0].min(initial=np.inf)
        return Probability(_between(exact, used[0], low, high))
    if len(used) == 2 and len(conditions) == 1 and independent_arms(result):
        first, second = (quantile_table(exact)[:, used] * weights[0, used]).T
        sides = np.sort(np.column_stack([first + constants[0], -second]), axis=0)
        return Probability(contest(sides)[0][0])
    rng, size = generator(result, seed), result.target.layout.size
    count = max(len(estimate.draws), min(EXACT_DRAWS, MOST_DRAWN_CELLS // size))
    batches = -(-count * size // PIECE_CELLS)
    fresh = np.concatenate([holds(exact.draws(count // batches, rng)) for _ in range(batches)])
    return Probability.of_draws(fresh, len(fresh))


def _effective_draws(result: Result, holds: Array) -> float:
    """How many independent draws would tell as much of the statement as these (chains, draws)."""
    if result.posterior.kind == "chain":
        from arviz_stats.base import array_stats

        # Where every draw agrees, how well the chains cover the tails has to stand in.
        own = (
            array_stats.ess(holds.astype(float), method="mean") if np.ptp(holds.astype(int)) else 0
        )
        found = own if own > 0 else result.diagnostics.get("ess_tail_min")
        return float(found) if found and found > 0 else holds.size
    weighted = result.diagnostics.get("weight_ess") if result.posterior.kind == "weighted" else None
    # Resampling adds its own error to that of the weights.
    return 1 / (1 / holds.size + 1 / weighted) if weighted else holds.size


def _between(exact: ExactPosterior, column: int, low: float, high: float) -> float:
    """The marginal density, integrated from the nearest of some known quantiles."""
    anchors = exact.quantiles(ANCHORS)[:, column]

    def below(point: float) -> float:
        if not anchors[0] < point < anchors[-1]:
            return float(point >= anchors[-1])
        nearest = np.abs(anchors - point).argmin()
        rest = integrate.tanhsinh(
            lambda x: exact.density(column, x.ravel()).reshape(x.shape),
            anchors[nearest],
            point,
            atol=1e-13,
        )
        return float(ANCHORS[nearest] + rest.integral)

    return float(np.clip(below(high) - below(low), 0, 1))


def _parse(statement: str, labels: Sequence[str]) -> Array:
    """One row (w, c) for each condition w·values + c > 0."""
    if not isinstance(statement, str) or len(statement) > MOST_CHARACTERS:
        raise InputError(f"Give a text of at most {MOST_CHARACTERS:,} characters, like {EXAMPLES}.")
    conditions = []
    try:
        for clause in _split(list(_tokens(statement, labels)), ("and",)):
            signs = [str(token) for token in clause if token in _COMPARISONS]
            sides = [_linear(side, len(labels)) for side in _split(clause, _COMPARISONS)]
            if not signs:
                raise SyntaxError("it compares nothing")
            for sign, (left, right) in zip(signs, pairwise(sides), strict=True):
                conditions.append(left - right if sign[0] == ">" else right - left)
                if not conditions[-1][:-1].any():
                    raise SyntaxError("a comparison depends on no parameter")
    except SyntaxError as error:
        raise InputError(f"Cannot read {statement!r}: {error}. Write it like {EXAMPLES}.") from None
    return np.array(conditions)


_COMPARISONS = ("<", "<=", ">", ">=")


def _tokens(text: str, labels: Sequence[str]) -> Iterator[Token]:
    # A label may hold any sign, as coef[I(x > 3)] does, so the longest one that fits goes first.
    columns = {label: at for at, label in enumerate(labels) if label in text}
    while text := text.lstrip():
        label = max(filter(text.startswith, columns), key=len, default="")
        name = _NAME.match(text)
        if label and (label.endswith("]") or not name or name.end() <= len(label)):
            yield columns[label]
            text = text[len(label) :]
        elif found := _SIGN.match(text) or _NUMBER.match(text):
            yield found[0] if found.re is _SIGN else float(found[0])
            text = text[found.end() :]
        elif name:
            raise unknown("parameter", name[0], labels)
        else:
            raise SyntaxError(f"{text[0]!r} is none of <, >, +, - and *")


def _split(tokens: list[Token], signs: Sequence[str]) -> list[list[Token]]:
    cuts = [-1, *(at for at, token in enumerate(tokens) if token in signs), len(tokens)]
    return [tokens[start + 1 : stop] for start, stop in pairwise(cuts)]


def _linear(tokens: list[Token], size: int) -> Array:
    """A sum of numbers and multiples of parameters, as weights and then a constant."""
    form = np.zeros(size + 1)
    factor, column, awaits_operand = 1.0, size, True
    for token in [*tokens, "+"]:
        if awaits_operand and token in ("+", "-"):
            factor *= -1 if token == "-" else 1
        elif awaits_operand == isinstance(token, str):
            raise SyntaxError("a sign or a value is missing")
        elif isinstance(token, float):
            factor, awaits_operand = factor * token, False
        elif isinstance(token, int):
            if column < size:
                raise SyntaxError("it multiplies two parameters")
            column, awaits_operand = token, False
        elif token == "*":
            awaits_operand = True
        else:
            form[column] += factor
            factor, column, awaits_operand = -1.0 if token == "-" else 1.0, size, True
    if not tokens or isinstance(tokens[-1], str) or not np.isfinite(form).all():
        raise SyntaxError("a value is missing or infinite")
    return form
