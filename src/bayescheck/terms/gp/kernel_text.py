"""Reading text such as "linear + periodic(period='7 days') * rbf". It is parsed, never run."""

import ast
from collections.abc import Collection
from dataclasses import dataclass
from itertools import product
from math import inf

from bayescheck.data.steps import duration_days
from bayescheck.errors import InputError, unknown
from bayescheck.terms.gp.kernels import CORRELATIONS, LINEAR, PERIODIC

LONGEST_KERNEL = 400
MOST_COMPONENTS = 8
MOST_SUMMANDS = 8


@dataclass(frozen=True)
class StatedComponent:
    kind: str
    inputs: tuple[str, ...] = ()
    """Empty for all of the formula's inputs."""
    period: float | None = None
    in_days: bool = False
    """Whether the period was a duration, which only a date can have."""


@dataclass(frozen=True)
class StatedKernel:
    components: tuple[StatedComponent, ...]
    summands: tuple[tuple[int, ...], ...]
    """Products multiplied out. A component in several summands keeps one length scale."""

    @property
    def labels(self) -> list[str]:
        """Each component's kind, numbered where a kind comes more than once."""
        kinds = [component.kind for component in self.components]
        return [
            f"{kind}_{kinds[: at + 1].count(kind)}" if kinds.count(kind) > 1 else kind
            for at, kind in enumerate(kinds)
        ]


def parse_kernel(text: str, own: Collection[str] = ()) -> StatedKernel:
    """`own` names the user's correlation functions."""
    kinds = (*CORRELATIONS, LINEAR, *own)
    if len(text) > LONGEST_KERNEL:
        raise InputError(f"A kernel may have {LONGEST_KERNEL} characters; this has {len(text)}.")
    unreadable = InputError(
        f"Cannot read the kernel {text!r}. Join {', '.join(kinds)} with + and *, as in "
        "\"rbf(x) + periodic(t, period='7 days') * matern32(t)\". Amplitudes go under priors."
    )
    components: list[StatedComponent] = []

    def expand(node: ast.expr) -> list[tuple[int, ...]]:
        match node:
            case ast.BinOp(op=ast.Add(), left=left, right=right):
                return expand(left) + expand(right)
            case ast.BinOp(op=ast.Mult(), left=left, right=right):
                return [first + second for first, second in product(expand(left), expand(right))]
            case ast.Name(id=kind):
                components.append(_component(kind, [], []))
            case ast.Call(func=ast.Name(id=kind), args=arguments, keywords=keywords):
                components.append(_component(kind, arguments, keywords))
            case _:
                raise unreadable
        if components[-1].kind not in kinds:
            raise unknown("kernel", components[-1].kind, kinds)
        if len(components) > MOST_COMPONENTS:
            raise InputError(f"A kernel may have {MOST_COMPONENTS} components. Use fewer.")
        return [(len(components) - 1,)]

    try:
        tree = ast.parse(" ".join(text.splitlines()).strip().replace("`", '"'), mode="eval")
    except (SyntaxError, ValueError):
        raise unreadable from None
    summands = expand(tree.body)
    if len(summands) > MOST_SUMMANDS:
        raise InputError(
            f"The kernel multiplies out to {len(summands)} summands, and the limit is "
            f"{MOST_SUMMANDS}. Use fewer."
        )
    return StatedKernel(tuple(components), tuple(summands))


def _component(
    kind: str, arguments: list[ast.expr], keywords: list[ast.keyword]
) -> StatedComponent:
    inputs = tuple(
        str(node.value) if isinstance(node, ast.Constant) else ast.unparse(node)
        for node in arguments
    )
    if not keywords:
        return StatedComponent(kind, inputs)
    if kind != PERIODIC or [keyword.arg for keyword in keywords] != ["period"]:
        also = ", and one period" if kind == PERIODIC else ""
        raise InputError(
            f"{kind} takes the names of inputs{also}, but was "
            f"given {ast.unparse(keywords[-1])}. Set a length scale or an amplitude under priors."
        )
    match keywords[0].value:
        case ast.Constant(value=str() as duration) if 0 < (days := duration_days(duration)) < inf:
            return StatedComponent(kind, inputs, days, in_days=True)
        case ast.Constant(value=int() | float() as period) if 0 < period < 1e300:
            return StatedComponent(kind, inputs, float(period))
    raise InputError(
        "A period is a positive number in the input's unit, or for dates a duration such as "
        f"'7 days' or '1 year', not {ast.unparse(keywords[0].value)}."
    )
