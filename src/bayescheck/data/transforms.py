"""The functions that a formula may call. Nothing outside these two tables can be reached."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayescheck.data import limits

type State = dict[str, Any]

ELEMENTWISE: Mapping[str, Callable[[Any], Any]] = {
    "I": np.positive,
    "abs": np.abs,
    "cos": np.cos,
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "log1p": np.log1p,
    "log2": np.log2,
    "sin": np.sin,
    "sqrt": np.sqrt,
}


@dataclass(frozen=True)
class Learned:
    """A transform that fills an empty state from the training rows, and follows a full one.

    `options` are in positional order, each with the type or range of its values.
    """

    apply: Callable[..., np.ndarray]
    options: Mapping[str, type | range] = field(default_factory=dict)
    is_basis: bool = False


def _center(x: np.ndarray, state: State) -> np.ndarray:
    if not state:
        state["mean"] = float(x.mean())
    return x - state["mean"]


def _scale(x: np.ndarray, state: State) -> np.ndarray:
    """(x − mean) / sd, with n − 1 in the sd as in R."""
    if not state:
        _require_distinct(x, 2)
        state.update(mean=float(x.mean()), sd=float(x.std(ddof=1)))
    return (x - state["mean"]) / state["sd"]


def _poly(x: np.ndarray, state: State, degree: int = 1, raw: bool = False) -> np.ndarray:
    from formulaic.transforms import poly

    if not state:
        _require_distinct(x, degree + 1)
    # formulaic keys these by degree, and JSON has no integer keys.
    by_degree = {key: dict(enumerate(values)) for key, values in state.items()}
    basis = np.asarray(poly(x, degree=degree, raw=raw, _state=by_degree))
    if not state:
        for key in ("alpha", "norms2"):
            state[key] = [float(value) for _, value in sorted(by_degree.get(key, {}).items())]
    return basis


def _bs(x: np.ndarray, state: State, **options: Any) -> np.ndarray:
    """B-splines. Past the training range the end polynomials continue, as in R."""
    from formulaic.transforms import basis_spline

    if not state:
        _require_distinct(x, 2)
    if not state and "df" in options and len(distinct := np.unique(x)) < len(x):
        _require_distinct(x, options["df"] + 1 - options.get("include_intercept", False))
        # Ties can pile the quantiles of the rows on one value, which leaves columns that are
        # zero or repeat others. The knots then go at quantiles of the different values.
        basis_spline(x, **options, extrapolation="extend", _state=state)
        if not _has_room(state["knots"], options.get("degree", 3), distinct):
            state.clear()
            basis_spline(distinct, **options, extrapolation="extend", _state=state)
    basis = basis_spline(x, **options, extrapolation="extend", _state=state)
    return np.column_stack(list(basis.values()))


def _has_room(knots: list[float], degree: int, distinct: np.ndarray) -> bool:
    """Whether the knots differ, and each B-spline has its own value (Schoenberg and Whitney)."""
    place = 0
    for first, last in zip(knots[1 : -degree - 2], knots[degree + 2 :], strict=False):
        place = max(place + 1, int(np.searchsorted(distinct, first, "right")))
        if place >= len(distinct) - 1 or distinct[place] >= last:
            return False
    return bool((np.diff(knots[degree:-degree]) > 0).all())


def _cr(x: np.ndarray, state: State, **options: Any) -> np.ndarray:
    """Natural cubic splines, centred so that they do not repeat the intercept."""
    from formulaic.transforms import TRANSFORMS

    if not state:
        _require_distinct(x, min(options.get("df", 1) + 1, max(len(x), 2)))
    arrays = {key: np.array(v) if key == "constraints" else v for key, v in state.items()}
    basis = TRANSFORMS["cr"](x, **options, constraints="center", _state=arrays)
    if not state:
        state.update(arrays, constraints=arrays["constraints"].tolist())
    return np.column_stack(list(basis.values()))


def _require_distinct(x: np.ndarray, needed: int) -> None:
    if x.min() == x.max() or (needed > 2 and len(np.unique(x)) < needed):
        raise ValueError(
            f"it needs at least {needed} different values, and there are {len(np.unique(x))}"
        )


_DEGREE = range(1, limits.BASIS_DEGREE + 1)
_KNOTS: dict[str, type | range] = {"df": range(1, limits.BASIS_COLUMNS + 1), "knots": list}
_BOUNDS = {"lower_bound": float, "upper_bound": float}

LEARNED: Mapping[str, Learned] = {
    "center": Learned(_center),
    "scale": Learned(_scale),
    "poly": Learned(_poly, {"degree": _DEGREE, "raw": bool}, is_basis=True),
    "bs": Learned(
        _bs, {**_KNOTS, "degree": _DEGREE, "include_intercept": bool, **_BOUNDS}, is_basis=True
    ),
    "cr": Learned(_cr, {**_KNOTS, **_BOUNDS}, is_basis=True),
}
