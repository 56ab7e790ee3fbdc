"""One call to ar1(): stationary series in which a lag of g steps has the correlation φ^g.

There is a weight for each time that a series was seen at. Such a series is a Markov chain, so its
value at any other time depends only on the two nearest weights.
"""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array, Json
from bayescheck.core.priors import Parameter, make_prior, require_support
from bayescheck.data.coding import level_codes
from bayescheck.data.design import Curve
from bayescheck.data.steps import Clock
from bayescheck.errors import InputError
from bayescheck.terms.base import Moments
from bayescheck.terms.setting import Setting


class Neighbours(NamedTuple):
    """For some points, the weights before and after each, and the lags to them: inf for none."""

    places: Array
    lags: Array

    def bridge(self, correlation: Array) -> tuple[Array, Array]:
        """The neighbours' loadings (draws, 2, points), and the share of variance that is left."""
        is_there = np.isfinite(self.lags)
        near = correlation[..., None] ** np.where(is_there, self.lags, 1) * is_there
        free = 1 - near**2
        both = 1 - near.prod(axis=1) ** 2
        return near * free[:, ::-1] / both[:, None], free.prod(axis=1) / both


@dataclass(frozen=True, eq=False)
class Series:
    """One call. A point is a complex number, series + time·i, since NumPy sorts those by both."""

    curve: Curve
    clock: Clock
    sd: Parameter
    correlation: Parameter
    levels: tuple[str, ...]
    offsets: tuple[float, ...]
    """Where each series' own grid lies, in steps, if the clock is even."""
    points: Array = field(default_factory=lambda: np.zeros(0, complex))
    counts: Array = field(default_factory=lambda: np.zeros(0, int))
    """Of the training rows at each point."""

    @classmethod
    def settle(cls, curve: Curve, label: str, setting: Setting) -> Self:
        time, rows = curve.coding.factors[curve.call.inputs[0]], setting.rows
        if len(curve.call.inputs) > 1 or time.levels is not None or time.basis_size:
            raise InputError(
                f"{curve.call.label} needs one time, which is a number or a date. For a series for "
                "each subject, write ar1(time, by=id)."
            )
        by = curve.call.series
        levels = () if by is None else setting.table.schema.columns[by].levels
        is_date = curve.is_over_dates(rows)
        series = np.zeros(len(rows), int) if by is None else level_codes(rows[by], levels)
        times = curve.coding.matrix(rows)[:, 0]
        if (clock := Clock.of(times, series, is_date=is_date)) is None:
            raise InputError(
                f"In {curve.call.label}, no series has two different times, so there is no "
                "correlation to learn. Remove the term."
            )
        offsets = np.zeros(len(levels) or 1)
        offsets[series] = clock.steps(times) % 1
        stated, least = setting.stated, -1.0 if clock.is_even else 0.0
        keys = f"ar1_sd[{label}]", f"ar1_corr[{label}]"
        sd = stated.first(keys[0], "ar1_sd") or make_prior(
            "Exponential", 1 / (setting.variation or setting.spread)
        )
        correlation = stated.first(keys[1], "ar1_corr") or make_prior("Uniform", least, 1)
        # A fixed zero is inside the range wherever a negative correlation has no meaning.
        lower = -1.0 if correlation.is_fixed and not correlation.values[0] else least
        return cls(
            curve,
            clock,
            Parameter(keys[0], require_support(keys[0], sd, 0)),
            Parameter(keys[1], require_support(keys[1], correlation, lower, 1)),
            levels,
            tuple(offsets.tolist()),
        ).on(rows)

    def to_json(self) -> Json:
        scalars = [self.sd.to_json(), self.correlation.to_json()]
        own = {"levels": self.levels, "offsets": self.offsets}
        return own | {"clock": asdict(self.clock), "scalars": scalars}

    @classmethod
    def from_json(cls, stored: Json, curve: Curve) -> Self:
        sd, correlation = map(Parameter.from_json, stored["scalars"])
        levels, offsets = tuple(stored["levels"]), tuple(stored["offsets"])
        return cls(curve, Clock(**stored["clock"]), sd, correlation, levels, offsets)

    def on(self, rows: pd.DataFrame) -> Self:
        points, counts = np.unique(self.points_of(rows), return_counts=True)
        return replace(self, points=points, counts=counts)

    def points_of(self, rows: pd.DataFrame) -> Array:
        by = self.curve.call.series
        series = 0 if by is None else level_codes(rows[by], self.levels)
        steps = self.clock.steps(self.curve.coding.matrix(rows)[:, 0])
        if self.clock.is_even:
            # A negative correlation has only whole powers, so a time goes to its nearest step.
            steps = np.round(steps - np.take([*self.offsets, 0.0], series, mode="clip"))
        return series + 1j * steps

    @cached_property
    def lags(self) -> Array:
        """From each point's predecessor."""
        return np.r_[np.inf, _lags(self.points[:-1], self.points[1:])]

    def neighbours(self, points: Array, *, apart: bool = False) -> Neighbours:
        """A point that has a weight is its own neighbour, unless `apart` and it has but one row."""
        after = self.points.searchsorted(points, "right")
        before, padded = after - 1, np.append(self.points, np.nan)
        if apart:
            before -= (padded[before] == points) & (self.counts[before] == 1)
        lags = _lags(padded[before], points), _lags(points, padded[after])
        return Neighbours(np.array([before, after]).clip(0, len(self.points) - 1), np.array(lags))

    def moments(
        self, sd: Array, correlation: Array, weights: Array, rows: pd.DataFrame, *, apart: bool
    ) -> Moments:
        """Each of the first three has a row for each draw."""
        places, lags = self.neighbours(self.points_of(rows), apart=apart)
        mean, new = weights[:, places[0]], np.flatnonzero(lags[0])
        if not len(new):
            return mean, None
        loadings, left = Neighbours(places[:, new], lags[:, new]).bridge(correlation)
        variance = np.zeros_like(mean)
        mean[:, new] = (loadings * weights[:, places[:, new]]).sum(axis=1)
        variance[:, new] = sd**2 * left
        return mean, variance

    def paths(
        self,
        sd: Array,
        correlation: Array,
        weights: Array,
        rows: pd.DataFrame,
        rng: np.random.Generator,
    ) -> Array:
        """Each new time is drawn given the one before it, which may be new too, and the next."""
        points, at = np.unique(self.points_of(rows), return_inverse=True)
        places, lags = self.neighbours(points)
        since = np.r_[np.inf, _lags(points[:-1], points[1:])]
        follows = since < lags[0]
        lags[0] = np.minimum(since, lags[0])
        loadings, left = Neighbours(places, lags).bridge(correlation)
        fresh = sd * np.sqrt(left) * rng.standard_normal(left.shape)
        fresh += loadings[:, 1] * weights[:, places[1]]
        fresh += loadings[:, 0] * weights[:, places[0]] * ~follows
        return recursion(loadings[:, 0] * follows, fresh)[:, at]


def _lags(earlier: Array, later: Array) -> Array:
    return np.where(earlier.real == later.real, (later - earlier).imag, np.inf)


def recursion(carried: Array, fresh: Array) -> Array:
    """x[t] = carried[t]·x[t - 1] + fresh[t] along the last axis, by doubling the reach."""
    carried, total, reach = carried.copy(), fresh.copy(), 1
    while reach < total.shape[-1] and carried[..., reach:].any():
        total[..., reach:] += carried[..., reach:] * total[..., :-reach]
        carried[..., reach:] = carried[..., reach:] * carried[..., :-reach]
        reach *= 2
    return total
