"""A prior as a value: parsed from text without running it, and evaluated with SciPy."""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from math import inf, isfinite, isnan, log
from numbers import Real
from typing import Any

import numpy as np
from scipy import special, stats

from bayescheck.core.arrays import Array
from bayescheck.core.distributions import DISTRIBUTIONS, Distribution
from bayescheck.errors import InputError, listing, unknown

LONGEST_PRIOR = 300
FIXED = "Fixed"
# Not a distribution of one number: regression expands it into a scale for each coefficient.
HORSESHOE = "Horseshoe"
# Of a matrix of correlations.
LKJ = "LKJ"
# Of chances that sum to one, each with the same concentration.
DIRICHLET = "Dirichlet"
_ROWS = DISTRIBUTIONS | {
    LKJ: Distribution({"eta": 1.0}, None, lambda eta: (-1.0, 1.0), positive=("eta",)),
    DIRICHLET: Distribution({"a": 1.0}, None, positive=("a",)),
    FIXED: Distribution({"value": None}, None, lambda value: (value, value)),
    HORSESHOE: Distribution(
        {"nonzero": 0.2, "slab": 2.0, "slab_nu": 4.0}, None, positive=("nonzero", "slab", "slab_nu")
    ),
}


@dataclass(frozen=True)
class Prior:
    """A distribution with numeric parameters, or a fixed value. Make one with `make_prior`."""

    name: str
    values: tuple[float, ...]

    @property
    def row(self) -> Distribution:
        return _ROWS[self.name]

    @property
    def parameters(self) -> dict[str, float]:
        return dict(zip(self.row.parameters, self.values, strict=True))

    @property
    def is_fixed(self) -> bool:
        return self.name == FIXED

    @property
    def is_flat(self) -> bool:
        return self.name in ("Flat", "HalfFlat")

    @property
    def support(self) -> tuple[float, float]:
        return self.row.support(**self.parameters)

    def text(self, digits: int = 17) -> str:
        """The prior as a model file spells it. The default digits lose nothing."""

        def spell(value: float) -> str:
            return repr(float(f"{value:.{digits}g}")).removesuffix(".0")

        if self.is_fixed:
            return spell(self.values[0])
        stated = (f"{key}={spell(value)}" for key, value in self.parameters.items())
        return f"{self.name}({', '.join(stated)})"

    def __str__(self) -> str:
        return self.text(6)

    __repr__ = __str__

    def log_density(self, x: Array) -> Array:
        """Flat priors count as density 1, as in PyMC."""
        lower, upper = self.support
        inside = self._scipy("logpdf", x) + log(2) * self.row.folded if self.row.scipy else 0.0
        return np.where((x >= lower) & (x <= upper), inside, -np.inf)

    def quantile(self, probability: Any) -> Array:
        if self.is_fixed:
            return np.full(np.shape(probability), self.values[0])
        if self.is_flat:
            raise InputError(f"{self} is improper, so nothing can be drawn from it.")
        return self._scipy("ppf", (1 + probability) / 2 if self.row.folded else probability)

    def draw(self, size: int | tuple[int, ...], rng: np.random.Generator) -> Array:
        return self.quantile(rng.uniform(size=size))

    def constrain(self, free: Array) -> Array:
        """PyMC's default map from the real line onto the support."""
        lower, upper = self.support
        if isfinite(lower) and isfinite(upper):
            return lower + (upper - lower) * special.expit(free)
        if isfinite(lower):
            return lower + np.exp(free)
        return upper - np.exp(free) if isfinite(upper) else free

    def unconstrain(self, x: Any) -> Array:
        lower, upper = self.support
        if isfinite(lower) and isfinite(upper):
            return special.logit((x - lower) / (upper - lower))
        if isfinite(lower):
            return np.log(x - lower)
        return np.log(upper - x) if isfinite(upper) else x

    def log_jacobian(self, free: Array) -> Array:
        """log |d constrain / d free|."""
        lower, upper = self.support
        if isfinite(lower) and isfinite(upper):
            return log(upper - lower) + special.log_expit(free) + special.log_expit(-free)
        return free if isfinite(lower) or isfinite(upper) else np.zeros_like(free)

    def _scipy(self, function: str, argument: Any) -> Array:
        assert self.row.scipy is not None
        name, keywords = self.row.scipy(**self.parameters)
        return getattr(getattr(stats, name), function)(argument, **keywords)


def make_prior(name: str, /, *positional: float, **keywords: float) -> Prior:
    """Bind arguments as PyMC would, and refuse an impossible prior."""
    if name not in _ROWS:
        raise unknown("distribution", name, [*DISTRIBUTIONS, HORSESHOE, LKJ, DIRICHLET])
    row = _ROWS[name]
    if len(positional) > len(row.parameters):
        takes = listing(row.parameters) or "no parameter"
        raise InputError(f"{name} takes {takes}, but was given {len(positional)} values.")
    given = dict(zip(row.parameters, positional, strict=False))
    for key, value in [*given.items(), *keywords.items()]:
        if isinstance(value, bool) or not isinstance(value, Real) or isnan(value):
            raise InputError(f"{name}'s {key} must be a number, not {value!r}.")
    for key, value in _in_first_parameterisation(name, keywords):
        if key not in row.parameters:
            raise unknown(f"parameter of {name}", key, row.parameters)
        if key in given:
            raise InputError(f"{name}'s {key} is given twice.")
        given[key] = value
    values = []
    for key, default in row.parameters.items():
        bound = given.get(key, default)
        if bound is None:
            raise InputError(f"{name} needs a value for {key}; it takes {listing(row.parameters)}.")
        if not isfinite(bound) and bound != default:
            raise InputError(f"{name}'s {key} must be finite, not {bound}.")
        if key in row.positive and bound <= 0:
            raise InputError(f"{name}'s {key} must be positive, not {bound:g}.")
        values.append(float(bound))
    prior = Prior(name, tuple(values))
    if not prior.is_fixed and prior.support[0] >= prior.support[1]:
        raise InputError(f"{prior} is impossible: lower must be below upper.")
    return prior


def _in_first_parameterisation(name: str, keywords: dict[str, float]) -> list[tuple[str, float]]:
    for keys, convert in _ROWS[name].alternatives.items():
        if all(key in keywords for key in keys):
            if any(not 0 < keywords[key] < inf for key in keys):
                raise InputError(f"{name}'s {' and '.join(keys)} must be positive and finite.")
            others = [item for item in keywords.items() if item[0] not in keys]
            return [*others, *convert(*(keywords[key] for key in keys)).items()]
    return list(keywords.items())


def prior_maker(name: str) -> Callable[..., Prior]:
    """The function that users call as `bc.Normal(0, 1)`."""

    def make(*positional: float, **keywords: float) -> Prior:
        return make_prior(name, *positional, **keywords)

    make.__name__ = make.__qualname__ = name
    make.__doc__ = f"The prior {name}({', '.join(_ROWS[name].parameters)})."
    return make


def as_prior(stated: object) -> Prior:
    """A prior from a `Prior`, a number that fixes the quantity, or text such as "Normal(0, 1)"."""
    if isinstance(stated, Prior):
        return stated
    if not isinstance(stated, str):
        if isinstance(stated, bool) or not isinstance(stated, Real):
            raise InputError(f'A prior is text such as "Normal(0, 1)" or a number, not {stated!r}.')
        return make_prior(FIXED, float(stated))
    if len(stated) > LONGEST_PRIOR:
        raise InputError(f"A prior may have {LONGEST_PRIOR} characters; this has {len(stated)}.")
    unreadable = InputError(
        f"Cannot read the prior {stated!r}. Write a distribution with plain numbers, "
        'such as "Normal(0, 1)", or one number to fix the value.'
    )
    try:
        node = ast.parse(stated.strip().replace("−", "-"), mode="eval").body
        if isinstance(node, ast.Name) and node.id != "inf":
            return make_prior(node.id)
        if not isinstance(node, ast.Call):
            return make_prior(FIXED, _number(node))
        keywords = {keyword.arg or "**": _number(keyword.value) for keyword in node.keywords}
        if not isinstance(node.func, ast.Name) or len(keywords) < len(node.keywords):
            raise unreadable
        return make_prior(node.func.id, *map(_number, node.args), **keywords)
    except InputError:
        raise
    except (SyntaxError, ValueError, ArithmeticError):
        raise unreadable from None


def _number(node: ast.expr) -> float:
    match node:
        case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
            return float(value)
        case ast.Name(id="inf"):
            return inf
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
            return -_number(operand) if isinstance(sign, ast.USub) else _number(operand)
        case ast.BinOp(op=ast.Div(), left=left, right=right):
            return _number(left) / _number(right)
    raise ValueError(node)


def require_support(key: str, prior: Prior, lower: float, upper: float = inf) -> Prior:
    """Refuse a prior that puts mass where the quantity cannot be."""
    low, high = prior.support
    on_edge = prior.is_fixed and low in (lower, upper)
    if prior.name == HORSESHOE or low < lower or high > upper or on_edge:
        if upper == inf:
            allowed, example = "positive", "HalfNormal(1), Exponential(1) or HalfFlat()"
        else:
            allowed, example = f"between {lower:g} and {upper:g}", "Beta(1, 1)"
        raise InputError(
            f"{key} must be {allowed}, so it cannot be {prior}. Use a prior such as {example}."
        )
    return prior


@dataclass(frozen=True)
class Parameter:
    """A scalar with its prior. With `squared`, the prior is stated on the scalar's square.

    `free` values are PyMC's unconstrained ones, for the variable that the prior is stated on.
    """

    name: str
    prior: Prior
    squared: bool = False

    def to_json(self) -> list[Any]:
        return [self.name, self.prior.text(), self.squared]

    @classmethod
    def from_json(cls, stored: list[Any]) -> "Parameter":
        name, text, squared = stored
        return cls(name, as_prior(text), bool(squared))

    @property
    def stated_name(self) -> str:
        return f"{self.name}^2" if self.squared else self.name

    @property
    def is_fixed(self) -> bool:
        return self.prior.is_fixed

    @property
    def fixed_value(self) -> float:
        return float(self.from_stated(self.prior.values[0]))

    def from_stated(self, stated: Any) -> Any:
        return stated**0.5 if self.squared else stated

    def to_stated(self, value: Any) -> Any:
        return value**2 if self.squared else value

    def constrain(self, free: Array) -> Array:
        return self.from_stated(self.prior.constrain(free))

    def unconstrain(self, value: Any) -> Array:
        return self.prior.unconstrain(self.to_stated(value))

    def log_prior(self, free: Array, *, jacobian: bool = True) -> Array:
        log_density = self.prior.log_density(self.prior.constrain(free))
        return log_density + self.prior.log_jacobian(free) if jacobian else log_density

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        return self.from_stated(self.prior.draw(size, rng))

    def start(self, guess: float) -> float:
        """A free value to start a search from: the guess, if the support allows it."""
        lower, upper = self.prior.support
        return float(self.unconstrain(guess)) if lower < self.to_stated(guess) < upper else 0.0
