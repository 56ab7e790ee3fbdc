"""The distributions that a prior may name: one row each, for PyMC and for SciPy."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import exp, inf
from typing import Any

type SciPyCall = tuple[str, dict[str, Any]]


@dataclass(frozen=True)
class Distribution:
    """A row of the table. Its key is PyMC's name, and `parameters` are PyMC's, in order."""

    parameters: Mapping[str, float | None]
    """Each parameter's default, or None where one must be given."""
    scipy: Callable[..., SciPyCall] | None
    """The SciPy distribution's name and arguments; None for an improper prior."""
    support: Callable[..., tuple[float, float]] = lambda **_: (-inf, inf)
    positive: tuple[str, ...] = ()
    width: str | None = None
    """The parameter that stretches a distribution on the real line about its centre."""
    alternatives: Mapping[tuple[str, ...], Callable[..., dict[str, float]]] = field(
        default_factory=dict
    )
    """PyMC's other parameterisations, each converted to the first."""
    log_concave: bool = False
    """Whatever its parameters."""
    folded: bool = False
    """Whether this is the positive half of the SciPy distribution, which has no half form."""


def _positive(**_: float) -> tuple[float, float]:
    return 0.0, inf


def _between(lower: float, upper: float, **_: float) -> tuple[float, float]:
    return lower, upper


def _beta_from_moments(mu: float, sigma: float) -> dict[str, float]:
    concentration = mu * (1 - mu) / sigma**2 - 1
    return {"alpha": mu * concentration, "beta": (1 - mu) * concentration}


def _truncated_normal(mu: float, sigma: float, lower: float, upper: float) -> SciPyCall:
    ends = {"a": (lower - mu) / sigma, "b": (upper - mu) / sigma}
    return "truncnorm", ends | {"loc": mu, "scale": sigma}


_BY_TAU: Mapping[Any, Any] = {("tau",): lambda tau: {"sigma": tau**-0.5}}
_BY_LAM: Mapping[Any, Any] = {("lam",): lambda lam: {"sigma": lam**-0.5}}

DISTRIBUTIONS: dict[str, Distribution] = {
    "Flat": Distribution({}, None, log_concave=True),
    "HalfFlat": Distribution({}, None, _positive, log_concave=True),
    "Normal": Distribution(
        {"mu": 0.0, "sigma": 1.0},
        lambda mu, sigma: ("norm", {"loc": mu, "scale": sigma}),
        positive=("sigma",),
        width="sigma",
        alternatives=_BY_TAU,
        log_concave=True,
    ),
    "Laplace": Distribution(
        {"mu": None, "b": None},
        # SciPy's plain laplace takes the log of its density, which underflows 745 widths out.
        lambda mu, b: ("laplace_asymmetric", {"kappa": 1.0, "loc": mu, "scale": b}),
        positive=("b",),
        width="b",
        log_concave=True,
    ),
    "StudentT": Distribution(
        {"nu": None, "mu": 0.0, "sigma": 1.0},
        lambda nu, mu, sigma: ("t", {"df": nu, "loc": mu, "scale": sigma}),
        positive=("nu", "sigma"),
        width="sigma",
        alternatives=_BY_LAM,
    ),
    "Cauchy": Distribution(
        {"alpha": None, "beta": None},
        lambda alpha, beta: ("cauchy", {"loc": alpha, "scale": beta}),
        positive=("beta",),
        width="beta",
    ),
    "Logistic": Distribution(
        {"mu": 0.0, "s": 1.0},
        lambda mu, s: ("logistic", {"loc": mu, "scale": s}),
        positive=("s",),
        width="s",
        log_concave=True,
    ),
    "HalfNormal": Distribution(
        {"sigma": 1.0},
        lambda sigma: ("halfnorm", {"scale": sigma}),
        _positive,
        positive=("sigma",),
        alternatives=_BY_TAU,
        log_concave=True,
    ),
    "HalfStudentT": Distribution(
        {"nu": None, "sigma": 1.0},
        lambda nu, sigma: ("t", {"df": nu, "scale": sigma}),
        _positive,
        positive=("nu", "sigma"),
        alternatives=_BY_LAM,
        folded=True,
    ),
    "HalfCauchy": Distribution(
        {"beta": None}, lambda beta: ("halfcauchy", {"scale": beta}), _positive, ("beta",)
    ),
    "Exponential": Distribution(
        {"lam": 1.0},
        lambda lam: ("expon", {"scale": 1 / lam}),
        _positive,
        positive=("lam",),
        alternatives={("scale",): lambda scale: {"lam": 1 / scale}},
        log_concave=True,
    ),
    "Gamma": Distribution(
        {"alpha": None, "beta": None},
        lambda alpha, beta: ("gamma", {"a": alpha, "scale": 1 / beta}),
        _positive,
        positive=("alpha", "beta"),
        alternatives={
            ("mu", "sigma"): lambda mu, sigma: {"alpha": (mu / sigma) ** 2, "beta": mu / sigma**2}
        },
    ),
    "InverseGamma": Distribution(
        {"alpha": None, "beta": 1.0},
        lambda alpha, beta: ("invgamma", {"a": alpha, "scale": beta}),
        _positive,
        positive=("alpha", "beta"),
        alternatives={
            ("mu", "sigma"): lambda mu, sigma: {
                "alpha": 2 + (mu / sigma) ** 2,
                "beta": mu * (1 + (mu / sigma) ** 2),
            }
        },
    ),
    "LogNormal": Distribution(
        {"mu": 0.0, "sigma": 1.0},
        lambda mu, sigma: ("lognorm", {"s": sigma, "scale": exp(mu)}),
        _positive,
        positive=("sigma",),
        alternatives=_BY_TAU,
    ),
    "Weibull": Distribution(
        {"alpha": None, "beta": None},
        lambda alpha, beta: ("weibull_min", {"c": alpha, "scale": beta}),
        _positive,
        positive=("alpha", "beta"),
    ),
    "Beta": Distribution(
        {"alpha": None, "beta": None},
        lambda alpha, beta: ("beta", {"a": alpha, "b": beta}),
        lambda **_: (0.0, 1.0),
        positive=("alpha", "beta"),
        alternatives={("mu", "sigma"): _beta_from_moments},
    ),
    "Uniform": Distribution(
        {"lower": 0.0, "upper": 1.0},
        lambda lower, upper: ("uniform", {"loc": lower, "scale": upper - lower}),
        _between,
    ),
    "TruncatedNormal": Distribution(
        {"mu": 0.0, "sigma": 1.0, "lower": -inf, "upper": inf},
        _truncated_normal,
        _between,
        positive=("sigma",),
    ),
}
