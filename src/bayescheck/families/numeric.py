"""Outcomes that are numbers. Every default here holds for any distribution.

With μ the mean function, the law of total variance gives Var(y) = Var(μ) + E[Var(y | μ)]:
the epistemic part, then the aleatoric.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import elementwise

from bayescheck.core.arrays import Array, Tensor
from bayescheck.core.family import IDENTITY, LOG, LOGIT, Family
from bayescheck.core.predictive import Latent, at_rows, average, normal_rule, varies
from bayescheck.data import name_rows
from bayescheck.errors import InputError, listing
from bayescheck.families.compress import GROUPS, compress, spread_out
from bayescheck.families.integration import about_the_peak
from bayescheck.families.quantiles import continuous_ends, count_ends, point_ends

type Moments = tuple[Array, Array, Array]
"""The mean, the epistemic variance and the aleatoric variance."""

COLUMNS = (
    "mean",
    "sd",
    "sd_epistemic",
    "sd_aleatoric",
    "lower",
    "upper",
    "mean_lower",
    "mean_upper",
)
MOST_UNCOMPRESSED = 200
# Strata for each group of draws, where the noise blurs η's own shape and where it does not.
COARSE, FINE = 4, 48
MOMENT_NODES = 32
# In units of η: a likelihood that has not fallen this far out is taken never to fall.
FAR = 30.0


class Bound:
    """Acts as a frozen SciPy distribution, without the half millisecond that freezing takes."""

    def __init__(self, distribution: Any, **keywords: Any) -> None:
        self._distribution, self._keywords = distribution, keywords

    def __getattr__(self, name: str) -> Any:
        return partial(getattr(self._distribution, name), **self._keywords)


class Written(Family):
    """Its log density is one formula, for NumPy and for the graph."""

    @abstractmethod
    def written(self, xp: Any, y: Tensor, eta: Tensor, **given: Any) -> Tensor: ...

    def log_terms(self, y: Tensor, eta: Tensor, **given: Any) -> Tensor:
        import pytensor.tensor as pt

        return self.written(pt, y, eta, **given)

    def log_density(self, y: Array, eta: Array, **given: Any) -> Array:
        return self.written(np, y, eta, **given)


class Numeric(Family):
    has_tails = True

    @property
    def _guesses(self) -> dict[str, Any]:
        return {parameter.name: parameter.start for parameter in self.parameters}

    def encode(
        self, outcome: pd.Series, name: str, classes: tuple[str, ...], **from_table: Any
    ) -> Array:
        if not pd.api.types.is_float_dtype(outcome):
            raise InputError(
                f"The outcome {name!r} holds {listing(outcome.unique()[:4])}, but the "
                f"{self.name} family needs numbers. For labels, use the family bernoulli, "
                "ordinal or categorical."
            )
        self._require_support(outcome, name, **from_table)
        return outcome.to_numpy()

    @np.errstate(all="ignore")
    def _require_support(self, outcome: pd.Series, name: str, **from_table: Any) -> None:
        y = outcome.to_numpy()
        heights = self.log_density(
            y, self.linearised(y, **from_table), **self._guesses, **from_table
        )
        if len(impossible := outcome[~np.isfinite(heights)]):
            raise InputError(
                f"{name!r} has {impossible.iloc[0]:g} in {name_rows(impossible.index[:1])}, which "
                f"the {self.name} family cannot give. {self.instead(impossible.iloc[0])}"
            )

    def instead(self, value: float) -> str:
        """What to do about a value that it cannot give."""
        return "Correct it, or use another family."

    @np.errstate(all="ignore")
    def recessions(self, y: Array, **from_table: Any) -> tuple[Array, Array] | None:
        eta, given = self.linearised(y, **from_table), self._guesses | from_table
        far, floor = FAR * self.unit(eta, **given), self.log_density(y, eta, **given) - 1
        below, above = (self.log_density(y, eta + by, **given) for by in (-far, far))
        return ~(below > floor), ~(above > floor)

    @np.errstate(all="ignore")
    def _eta_where(self, function: Callable[[Array], Array], goals: Array) -> Array:
        """Invert a function of η that may rise or fall. Where that fails, the link's own guess."""
        goals, place = np.unique(goals, return_inverse=True)
        start = np.nan_to_num(self.link.forward(goals), posinf=0, neginf=0)

        def miss(eta: Array, goal: Array) -> Array:
            return function(eta) - goal

        bracket = elementwise.bracket_root(miss, start, args=(goals,), maxiter=60).bracket
        root = elementwise.find_root(miss, bracket, args=(goals,))
        return np.where(root.success, root.x, start)[place]

    def _integrated(self, y: Array, latent: Latent) -> Array:
        return about_the_peak(self, y, latent)

    def column_names(self, classes: tuple[str, ...]) -> list[str]:
        return list(COLUMNS)

    def columns(self, latent: Latent, ends: Array) -> Array:
        mean, epistemic, aleatoric = moments = self._mixture_moments(latent)
        sds = map(np.sqrt, (epistemic + aleatoric, epistemic, aleatoric))
        intervals = *self._interval(latent, ends, moments), *self._mean_ends(latent, ends)
        return np.column_stack(np.broadcast_arrays(mean, *sds, *intervals))

    def _component_moments(self, latent: Latent) -> Moments:
        """Of each component, by Gauss's rule where it has a variance."""
        if latent.variance is None:
            means, noise = self.moments(latent.mean, **latent.given)
            return means, np.zeros((1, 1)), noise
        sd, centre = np.sqrt(latent.variance), self.moments(latent.mean, **latent.given)[0]
        shift = square = noise = np.zeros(())
        for node, weight in zip(*normal_rule(MOMENT_NODES), strict=True):
            means, variances = self.moments(latent.mean + sd * node, **latent.given)
            shift, noise = shift + weight * (means - centre), noise + weight * variances
            square = square + weight * (means - centre) ** 2
        return centre + shift, (square - shift**2).clip(0), noise

    def _mixture_moments(self, latent: Latent) -> Moments:
        means, within, noise = self._component_moments(latent)
        mean, between = mean_and_variance(means, latent.weights)
        epistemic = between + average(within, latent.weights)
        aleatoric = average(noise, latent.weights)
        wild = _diverges(means**2 + within, latent.weights)
        if wild.any():
            wild &= ~np.isfinite(self.quantile(1.0, latent.mean, **latent.given)).all(axis=0)
            mean = np.where(wild & _diverges(np.abs(means), latent.weights), np.inf, mean)
            epistemic = np.where(wild, np.inf, epistemic)
            aleatoric = np.where(wild & _diverges(noise, latent.weights), np.inf, aleatoric)
        return mean / latent.trials, epistemic / latent.trials**2, aleatoric / latent.trials**2

    def _mean_ends(self, latent: Latent, ends: Array) -> Array:
        points = spread_out(latent)
        return point_ends(self.mean(points.mean, **points.given), points.weights, ends)

    def _interval(self, latent: Latent, ends: Array, moments: Moments) -> Array:
        blurred = 4 * moments[1] <= self._blur(latent, moments[2])
        return self.outcome_ends(latent, ends, blurred) / latent.trials

    def _blur(self, latent: Latent, aleatoric: Array) -> Array:
        """The variance of what noise is known to hide η's shape. Noise with an edge does not."""
        return np.full_like(aleatoric, -1.0)

    def outcome_ends(
        self, latent: Latent, ends: Array, blurred: Array, were_points: bool = True
    ) -> Array:
        """(2, n) quantiles of a new observation. `blurred` marks rows where noise dominates."""
        were_points, latent = were_points and latent.variance is None, spread_out(latent)
        if latent.weights is not None or len(latent.mean) <= MOST_UNCOMPRESSED:
            return self._solve(latent, ends)
        found = np.empty((2, len(blurred)))
        for chosen, strata in (blurred, COARSE), (~blurred, FINE):
            if chosen.any():
                part = latent if chosen.all() else at_rows(latent, chosen)
                found[:, chosen] = self._solve(self._fewer(part, strata, were_points), ends)
        return found

    def _fewer(self, latent: Latent, strata: int, were_points: bool) -> Latent:
        if not any(map(varies, latent.given.values())):
            return compress(latent, None, strata * GROUPS // 3, self.parameters)
        width = self._width(latent)
        return latent if width is None else compress(latent, width, strata, self.parameters)

    def _width(self, latent: Latent) -> Array | None:
        """One number that puts like draws of the parameters together, if there is one."""
        varying = list(filter(varies, latent.given.values()))
        return varying[0] if len(varying) == 1 and varying[0].ndim == 2 else None

    def _solve(self, latent: Latent, ends: Array) -> Array:
        """`outcome_ends` of point components, taking every one into account."""
        return (count_ends if self.is_discrete else continuous_ends)(self, latent, ends)


class Continuous(Numeric):
    """An outcome with a density, such as a positive or a bounded one."""

    checks: tuple[str, ...] = ("pile_up", "bend", "wrong_shape")

    def __init_subclass__(cls) -> None:
        if getattr(cls, "link", None) == LOG and "mean_link" not in vars(cls):
            cls.mean_link = LOG
        if getattr(cls, "link", None) == IDENTITY:
            cls.is_scaled = True

    def unit(self, eta: Array, **given: Any) -> Array | float:
        if self.link != IDENTITY:
            return 1.0
        return self.quantile(0.75, eta, **given) - self.quantile(0.25, eta, **given)

    def linearised(self, y: Array, **from_table: Any) -> Array:
        return self._eta_where(partial(self.quantile, 0.5, **self._guesses), y)

    def centres(
        self, y: Array, offsets: Array, classes: tuple[str, ...], **from_table: Any
    ) -> Array:
        return np.mean(self.linearised(y, **from_table) - offsets, keepdims=True)

    def spread(self, y: Array, offsets: Array, **from_table: Any) -> float:
        eta = self.linearised(y) - offsets
        return float(np.std(eta)) if np.ptp(eta) else 0.0

    def simulable(self, eta: Array) -> Array:
        reach = {LOG: 300.0, LOGIT: FAR}.get(self.link, np.inf)
        return eta.clip(-reach, reach)


def mean_and_variance(values: Array, weights: Array | None) -> tuple[Array, Array]:
    mean = average(values, weights)
    deviations = values - mean
    if weights is None:
        return mean, np.einsum("kn,kn->n", deviations, deviations) / len(values)
    return mean, average(deviations**2, weights)


def _diverges(terms: Array, weights: Array | None) -> Array:
    """Where one of many draws outweighs all the rest, so that their average estimates nothing."""
    total = terms.sum(axis=0)
    are_draws = weights is None and len(terms) > MOST_UNCOMPRESSED
    return (are_draws & (2 * terms.max(axis=0) > total)) | ~np.isfinite(total)
