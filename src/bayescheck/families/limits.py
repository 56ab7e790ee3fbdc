"""Censoring, where an outcome is only known to be at or beyond its value, and truncation.

Limits are inclusive, which matters for counts.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayescheck.core.arrays import Array, Tensor
from bayescheck.core.family import Family
from bayescheck.core.predictive import Latent, normal_rule
from bayescheck.core.symbolic import TINY, log_rest
from bayescheck.data import name_rows
from bayescheck.errors import InputError
from bayescheck.families.compress import GOLDEN
from bayescheck.families.numeric import Numeric
from bayescheck.families.restated import RESIDUAL_CHECKS
from bayescheck.families.wrapper import Restated, Wrapper

LEFT, RIGHT = -1, 1
# Of the base's curvature, the least that is counted, so that Newton's steps stay finite.
LEAST_CURVATURE = 1e-3
COMPLETIONS, MOMENT_NODES, MOST_SUMMED = 25, 16, 300


def _at_or_beyond(family: Family, xp: Any, y: Tensor, eta: Tensor, side: int, given: Any) -> Any:
    if side == LEFT or not family.is_discrete:
        return family.log_tail(xp, y, eta, side == RIGHT, **given)
    # Below zero, the tail of a count has no gradient.
    return xp.where(y > 0, family.log_tail(xp, xp.maximum(y - 1, 0), eta, True, **given), 0.0)


class Censored(Restated):
    """`censored` is LEFT, RIGHT or 0 for each row. All but the likelihood ignores it."""

    keywords = ("censored",)

    def __init__(self, base: Family, sides: tuple[int, ...]) -> None:
        super().__init__(base)
        self.sides, self.noise = sides, base.noise
        self.is_lifetime = sides == (RIGHT,)
        self.checks = tuple(name for name in base.checks if name != "pile_up")

    def observe(self, y: Array, eta: Tensor, censored: Tensor, **given: Any) -> Tensor:
        import pymc as pm

        lower, upper = (
            pm.math.switch(pm.math.eq(censored, side), y, side * np.inf)
            if side in self.sides
            else None
            for side in (LEFT, RIGHT)
        )
        return pm.Censored.dist(self.base.pymc(eta, **given), lower, upper)

    def _with_tails(self, xp: Any, exact: Any, y: Any, eta: Any, censored: Any, given: Any) -> Any:
        for side in self.sides:
            tail = _at_or_beyond(self.base, xp, y, eta, side, given)
            exact = xp.where(censored * side > 0, tail, exact)
        return exact

    def log_terms(self, y: Tensor, eta: Tensor, censored: Tensor, **given: Any) -> Tensor:
        import pytensor.tensor as pt

        return self._with_tails(pt, self.base.log_terms(y, eta, **given), y, eta, censored, given)

    def base_measure(self, y: Array, censored: Array, **table: Any) -> Array:
        return np.where(censored, 0.0, super().base_measure(y, **table))

    @np.errstate(all="ignore")
    def log_density(self, y: Array, eta: Array, censored: Any = 0, **given: Any) -> Array:
        return self._with_tails(np, self.base.log_density(y, eta, **given), y, eta, censored, given)

    def score(self, y: Array, eta: Array, censored: Any = 0, **given: Any) -> Array:
        slope = Family.score(self, y, eta, censored=censored, **given)
        return np.where(censored, slope, self.base.score(y, eta, **given))

    @np.errstate(all="ignore")
    def curvature(self, y: Array, eta: Array, censored: Any = 0, **given: Any) -> Array:
        full = self.base.curvature(y, eta, **given)
        fall = self._fall(partial(self.log_density, y, censored=censored, **given), eta, given)
        return np.where(censored, np.fmax(fall, 1e-9 * full), full)

    def recessions(self, y: Array, censored: Array, **table: Any) -> tuple[Array, Array]:
        no_fall, no_rise = self.base.recessions(y, **table) or (True, True)
        return no_fall & (censored != LEFT), no_rise & (censored != RIGHT)

    @np.errstate(all="ignore")
    def pit(self, y: Array, latent: Latent, rng: np.random.Generator) -> Array:
        full, censored = self._inner_latent(latent), latent.given.get("censored", 0)
        share = rng.uniform(size=len(y)) * np.exp(self.log_density(y, latent.mean, **latent.given))
        beyond = np.where(censored == RIGHT, 1 - share, share)
        return np.where(censored, beyond, self.base.pit(y, full, rng))

    @np.errstate(all="ignore")
    def _beyond(self, y: Array, eta: Array, shares: Array, censored: Array, given: Any) -> Array:
        """The outcome, with each censored row at a share of the way into its tail."""
        chance = shares * np.exp(self.log_density(y, eta, censored, **given))
        for side in self.sides:
            invert = self.base.tail_quantile if side == RIGHT else self.base.quantile
            found = invert(chance.clip(TINY), eta, **given)
            y = np.where(
                (censored == side) & np.isfinite(found) & (side * (found - y) > 0), found, y
            )
        return y

    def completed(self, y: Array, latent: Latent, rng: np.random.Generator) -> tuple[Array, Latent]:
        full, censored = self._inner_latent(latent), latent.given["censored"]
        one = full.components(slice(1))
        return self._beyond(y, one.mean, rng.uniform(size=len(y)), censored, one.given)[0], full

    def filled_in(
        self, y: Array, offsets: Array, classes: Any, censored: Array, **table: Any
    ) -> Any:
        """By fitting one level and filling in the tails, in turn."""
        shares, full = np.empty(len(y)), y
        shares[np.lexsort((offsets, y, censored))] = (0.5 + np.arange(len(y)) * GOLDEN) % 1
        for _ in range(COMPLETIONS):
            guesses = {own.name: own.guess for own in self.base.settled(full, offsets, **table)}
            eta = self.base.centres(full, offsets, classes, **table) + offsets
            full = self._beyond(y, eta, shares, censored, guesses | table)
        return full

    def recorded(self, full: Array, like: Array, censored: Array, **table: Any) -> Any:
        """A row keeps its limit. One that all rows respect, such as a floor, is every row's."""
        y, marks = full.copy(), np.zeros(len(full))
        for side in self.sides:
            limit, own = np.where(censored == side, like, side * np.inf), like[censored == side]
            if len(own) and not np.ptp(own) and (side * (like - own[0]) <= 0).all():
                limit[:] = own[0]
            reached = side * (full - limit) >= 0
            y[reached], marks[reached] = limit[reached], side
        return y, {"censored": marks}

    def notes(self, name: str, classes: tuple[str, ...]) -> tuple[str, ...]:
        note = f"Predictions and effects are of {name} as it would be without censoring."
        return *super().notes(name, classes), note


class Truncated(Wrapper, Numeric):
    """Rows outside `lower` and `upper` could never be in the table. A new row may lack either."""

    keywords = ("lower", "upper")

    def __init__(self, base: Family, ends: tuple[str, ...]) -> None:
        super().__init__(base)
        self.ends, self.log_concave = ends, False
        self.checks = tuple(name for name in base.checks if name not in RESIDUAL_CHECKS)

    def pymc(self, eta: Tensor, **given: Any) -> Tensor:
        import pymc as pm

        limits = {end: given[end] for end in self.ends}
        return pm.Truncated.dist(self.base.pymc(eta, **self.rest(given)), **limits)

    def _between(self, xp: Any, low: Any, high: Any, eta: Tensor, given: Any) -> Tensor:
        """The base's log chance of low ≤ y ≤ high, where None is no limit."""
        base, given = self.base, self.rest(given)
        if low is None or high is None:
            return _at_or_beyond(
                base, xp, *((high, eta, LEFT) if low is None else (low, eta, RIGHT)), given
            )
        # F(high) − F(low) = F(high) S(low) − F(low) S(high), which keeps its digits in both tails.
        whole = base.log_tail(xp, high, eta, False, **given)
        whole = whole + _at_or_beyond(base, xp, low, eta, RIGHT, given)
        under = base.log_tail(
            xp, xp.maximum(low - 1, 0) if self.is_discrete else low, eta, False, **given
        )
        outside = under + base.log_tail(xp, high, eta, True, **given)
        left = log_rest(xp.minimum(outside - whole, -TINY), xp)
        return whole + (xp.where(low > 0, left, 0.0) if self.is_discrete else left)

    def _log_mass(self, xp: Any, eta: Tensor, given: dict[str, Any]) -> Tensor:
        return self._between(xp, given.get("lower"), given.get("upper"), eta, given)

    def log_terms(self, y: Tensor, eta: Tensor, **given: Any) -> Tensor:
        import pytensor.tensor as pt

        return self.base.log_terms(y, eta, **self.rest(given)) - self._log_mass(pt, eta, given)

    @np.errstate(all="ignore")
    def log_density(self, y: Array, eta: Array, **given: Any) -> Array:
        found = self.base.log_density(y, eta, **self.rest(given)) - self._log_mass(np, eta, given)
        low, high = _limits(given)
        return np.where((low <= y) & (y <= high) & (found < np.inf), found, -np.inf)

    @np.errstate(all="ignore")
    def log_tail(self, xp: Any, y: Tensor, eta: Tensor, above: bool, **given: Any) -> Tensor:
        low, high = (
            (y + int(self.is_discrete), given.get("upper")) if above else (given.get("lower"), y)
        )
        return xp.minimum(
            self._between(xp, low, high, eta, given) - self._log_mass(xp, eta, given), 0
        )

    def cdf(self, y: Array, eta: Array, **given: Any) -> Array:
        inside = np.exp(self.log_tail(np, y, eta, False, **given))
        return np.where(y < _limits(given)[0], 0.0, inside)

    def quantile(self, level: Any, eta: Array, **given: Any) -> Array:
        return self._inverse(level, 1 - level, eta, given)

    def tail_quantile(self, chance: Array, eta: Array, **given: Any) -> Array:
        return self._inverse(1 - chance, chance, eta, given)

    @np.errstate(all="ignore")
    def _inverse(self, below: Any, above: Any, eta: Array, given: dict[str, Any]) -> Array:
        (low, high), rest = _limits(given), self.rest(given)
        mass = np.exp(self._log_mass(np, eta, given))
        below = self.base.cdf(low - self.is_discrete, eta, **rest) + below * mass
        above = np.exp(self.base.log_tail(np, high, eta, True, **rest)) + above * mass
        found = np.where(
            below < above,
            self.base.quantile(below, eta, **rest),
            self.base.tail_quantile(above, eta, **rest),
        )
        # Where the mass between the limits underflows, all of it lies at the nearer one.
        nearer = np.where(below < above, high, low)
        return np.where(np.isfinite(found) | (mass > 1e-15), found, nearer).clip(low, high)

    def sample(self, eta: Array, rng: np.random.Generator, **given: Any) -> Array:
        return self.quantile(rng.uniform(size=eta.shape), eta, **given)

    @np.errstate(all="ignore")
    def moments(self, eta: Array, **given: Any) -> tuple[Array, Array]:
        low, high = _limits(given)
        if self.is_discrete and np.where(np.isfinite(high), high, low).max() <= MOST_SUMMED:
            return self._summed_moments(eta, given)
        nodes, weights = normal_rule(MOMENT_NODES)
        points = np.array([self.quantile(level, eta, **given) for level in special.ndtr(nodes)])
        mean = np.tensordot(weights, points, 1)
        return mean, np.tensordot(weights, (points - mean) ** 2, 1)

    def _summed_moments(self, eta: Array, given: dict[str, Any]) -> tuple[Array, Array]:
        """Over the counts within the limits; or, with no upper one, all less those below."""
        (low, high), rest = _limits(given), self.rest(given)
        log_mass, is_open = self._log_mass(np, eta, given), np.isinf(high)
        mean, variance = self.base.moments(eta, **rest)
        first, second = (
            np.where(is_open, m / np.exp(log_mass), 0) for m in (mean, variance + mean**2)
        )
        for count in range(1, int(np.where(is_open, low - 1, high).max().clip(0)) + 1):
            sign = np.where(is_open, -1.0 * (count < low), (low <= count) & (count <= high))
            chance = np.exp(self.base.log_density(np.array(1.0 * count), eta, **rest) - log_mass)
            part = np.where(sign, sign * chance * count, 0)
            first, second = first + part, second + part * count
        # Taking away all but a sliver leaves only rounding, and that sliver is at the limit.
        is_sliver = is_open & (log_mass < -20)
        return np.where(is_sliver, low, first), np.where(is_sliver, 0, second - first**2).clip(0)

    @np.errstate(all="ignore")
    def curvature(self, y: Array, eta: Array, **given: Any) -> Array:
        full = self.base.curvature(y, eta, **self.rest(given))
        lost = self._fall(lambda at: self._log_mass(np, at, given), eta, given)
        return np.fmax(full - lost, LEAST_CURVATURE * full)

    def recessions(self, y: Array, **table: Any) -> tuple[Array, Array] | None:
        if not self.is_discrete:
            return super().recessions(y, **table)
        (low, high), own = _limits(table), super().recessions(y, **table) or (True, True)
        return own[0] & (y > low), own[1] & (y < high)

    def encode(
        self, outcome: pd.Series, name: str, classes: tuple[str, ...], **table: Any
    ) -> Array:
        y, (low, high) = super().encode(outcome, name, classes, **table), _limits(table)
        if len(outside := outcome[(y < low) | (y > high) | (low >= high)]):
            raise InputError(
                f"{name!r} has {outside.iloc[0]:g} in {name_rows(outside.index[:1])}, which its "
                "limits in `truncated` rule out. Correct the row or the limits."
            )
        if self.is_discrete and any((end != np.round(end)).any() for end in (low, high)):
            raise InputError("For counts, the limits in `truncated` must be whole numbers.")
        if self.is_discrete and self.ends == ("lower",) and (low <= 0).all():
            raise InputError(
                "The limits in `truncated` are values that can occur, so lower = 0 rules out no "
                "count. For counts that cannot be zero, write lower = 1."
            )
        return y

    def notes(self, name: str, classes: tuple[str, ...]) -> tuple[str, ...]:
        note = f"Predictions are of {name} within its limits; coefficients are of it without them."
        return *super().notes(name, classes), note


def _limits(given: dict[str, Any]) -> tuple[Array, Array]:
    return np.asarray(given.get("lower", -np.inf)), np.asarray(given.get("upper", np.inf))
