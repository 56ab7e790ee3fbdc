"""Outcomes that are whole numbers from zero up."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from bayescheck.core.arrays import Array, Tensor
from bayescheck.core.family import IDENTITY, LOG, LOGIT, FamilyParameter
from bayescheck.core.links import CLOGLOG, PROBIT
from bayescheck.core.predictive import Latent, at_rows, average, normal_rule
from bayescheck.data import name_rows
from bayescheck.errors import InputError, listing
from bayescheck.families.compress import spread_out
from bayescheck.families.location import latent_ends
from bayescheck.families.numeric import (
    MOST_UNCOMPRESSED,
    Bound,
    Moments,
    Numeric,
    mean_and_variance,
)
from bayescheck.families.quantiles import count_ends

# NumPy refuses to draw counts whose mean is far above e to the first; SciPy fails past the second.
FARTHEST_DRAWN, FARTHEST_SOLVED = 30.0, 100.0
GAUSS_NODES, WIDEST_FOR_GAUSS = 16, 2.0


class Count(Numeric):
    """Half an event is added wherever η is read off the counts, so that it is finite at none."""

    link = mean_link = LOG
    is_discrete = True
    checks: tuple[str, ...] = ("overdispersion", "excess_zeros", "bend", "wrong_shape")
    wider: str | None = 'use family = "negative_binomial"'

    def _require_support(self, outcome: pd.Series, name: str, **from_table: Any) -> None:
        require_counts(outcome, name)
        super()._require_support(outcome, name, **from_table)

    def linearised(self, y: Array, **from_table: Any) -> Array:
        return self._eta_where(partial(self.mean, **self._guesses), y + 0.5)

    def centres(
        self, y: Array, offsets: Array, classes: tuple[str, ...], **from_table: Any
    ) -> Array:
        # As if each row's exposure were e to its offset, which under a log link it is.
        middle = np.logaddexp.reduce(offsets) - np.log(len(y))
        return self.linearised(np.array([(y.sum() + 0.5) / len(y) - 0.5])) - middle

    def spread(self, y: Array, offsets: Array, **from_table: Any) -> float:
        return max(1.0, float(np.std(self.linearised(y) - offsets)))

    def simulable(self, eta: Array, reach: float = FARTHEST_DRAWN) -> Array:
        return eta if self.link == IDENTITY else eta.clip(-reach, reach)

    def _solve(self, latent: Latent, ends: Array) -> Array:
        eta = self.simulable(latent.mean, FARTHEST_SOLVED)
        return count_ends(self, replace(latent, mean=eta), ends)


class Successes(Count):
    """A count out of `trials`, whose chance is the inverse link of η. Predictions are of rates."""

    link = mean_link = LOGIT
    has_trials = is_chance = True
    wider: str | None = "add a missing predictor, or a group term with a level for each row"

    def check_keys(self, *, trials: object, **keys: object) -> None:
        if self.has_trials and trials is None:
            raise InputError(
                f'The {self.name} family needs trials = "column" in the model. For one yes or no '
                "a row, use the family bernoulli."
            )
        super().check_keys(trials=trials, **keys)

    def _require_support(
        self, outcome: pd.Series, name: str, trials: Array, trials_name: str = "trials"
    ) -> None:
        if (excess := require_counts(outcome, name) > trials).any():
            where = name_rows(outcome.index[excess])
            raise InputError(f"{name!r} is above {trials_name!r} in {where}.")

    def mean_label(self, name: str, classes: tuple[str, ...]) -> str:
        return f"rate of {name}"

    def linearised(self, y: Array, trials: Any = 1) -> Array:
        return self.link.forward((y + 0.5) / (trials + 1))

    def centres(self, y: Array, offsets: Array, classes: tuple[str, ...], trials: Any = 1) -> Array:
        trials = trials * np.ones(len(y))
        pooled = self.linearised(y.sum(keepdims=True), trials.sum())
        return pooled - np.average(offsets, weights=trials)

    def spread(self, y: Array, offsets: Array, **from_table: Any) -> float:
        return 1.0

    def simulable(self, eta: Array, reach: float = np.inf) -> Array:
        return eta


class _LinkedMean(Count):
    """The mean is the inverse link of η, and the noise about it is smooth."""

    log_concave = True

    def mean(self, eta: Array, **given: Any) -> Array:
        return self.link.inverse(eta)

    def _mean_ends(self, latent: Latent, ends: Array) -> Array:
        return self.link.inverse(latent_ends(latent, ends))

    def _blur(self, latent: Latent, aleatoric: Array) -> Array:
        return np.where(np.isfinite(aleatoric), aleatoric, 0)


class _LogMean(_LinkedMean):
    other_links = (IDENTITY,)

    def linearised(self, y: Array) -> Array:
        return np.log(y + 0.5)

    def _require_support(self, outcome: pd.Series, name: str) -> None:
        require_counts(outcome, name)

    def _component_moments(self, latent: Latent) -> Moments:
        """Each component's mean function is log-normal."""
        left = 0.0 if latent.variance is None else latent.variance
        means = np.exp(latent.mean + left / 2)
        within = np.zeros((1, 1)) if latent.variance is None else means**2 * np.expm1(left)
        return means, within, self._mean_variance(means, within, **latent.given)

    def _mean_variance(self, means: Array, within: Array, **given: Any) -> Array:
        """E[Var(y | μ)], where μ has these means and variances."""
        return means


class Poisson(_LogMean):
    name = "poisson"

    def pymc(self, eta: Tensor) -> Tensor:
        import pymc as pm

        return pm.Poisson.dist(mu=pm.math.exp(eta))

    def log_terms(self, y: Tensor, eta: Tensor) -> Tensor:
        import pytensor.tensor as pt

        return y * eta - pt.exp(eta)

    def base_measure(self, y: Array) -> Array:
        return -special.gammaln(y + 1)

    def scipy(self, eta: Array) -> Bound:
        return Bound(stats.poisson, mu=np.exp(eta))

    def log_density(self, y: Array, eta: Array) -> Array:
        return y * eta - np.exp(eta) + self.base_measure(y)

    def moments(self, eta: Array) -> tuple[Array, Array]:
        return np.exp(eta), np.exp(eta)

    def score(self, y: Array, eta: Array) -> Array:
        return y - np.exp(eta)

    def information(self, eta: Array) -> Array:
        return np.exp(eta)


class NegativeBinomial(_LogMean):
    """The variance is μ + μ²/dispersion, so `dispersion` is PyMC's alpha and Stan's phi."""

    name = "negative_binomial"
    parameters = (FamilyParameter("dispersion", "LogNormal(1, 1.5)", power=-1),)
    checks = ("excess_zeros", "bend", "wrong_shape")
    wider = None

    def pymc(self, eta: Tensor, dispersion: Tensor) -> Tensor:
        import pymc as pm

        return pm.NegativeBinomial.dist(mu=pm.math.exp(eta), alpha=dispersion)

    def scipy(self, eta: Array, dispersion: Array) -> Bound:
        return Bound(stats.nbinom, n=dispersion, p=special.expit(np.log(dispersion) - eta))

    def log_density(self, y: Array, eta: Array, dispersion: Array) -> Array:
        odds = eta - np.log(dispersion)
        ways = -special.betaln(y + 1, dispersion) - np.log(y + dispersion)
        return ways * (y > 0) + y * special.log_expit(odds) + dispersion * special.log_expit(-odds)

    def moments(self, eta: Array, dispersion: Array) -> tuple[Array, Array]:
        return np.exp(eta), np.exp(eta) + np.exp(2 * eta) / dispersion

    def score(self, y: Array, eta: Array, dispersion: Array) -> Array:
        return (y - np.exp(eta)) / (1 + np.exp(eta) / dispersion)

    def information(self, eta: Array, dispersion: Array) -> Array:
        return 1 / (np.exp(-eta) + 1 / dispersion)

    def _mean_variance(self, means: Array, within: Array, dispersion: Array) -> Array:
        return means + (means**2 + within) / dispersion


class Binomial(Successes, _LinkedMean):
    name = "binomial"
    other_links = (PROBIT, CLOGLOG, LOG)
    wider = 'use family = "beta_binomial", or add a missing predictor or group term'

    def pymc(self, eta: Tensor, trials: Tensor) -> Tensor:
        import pymc as pm

        return pm.Binomial.dist(n=trials.astype("int64"), logit_p=eta)

    def log_terms(self, y: Tensor, eta: Tensor, trials: Tensor = 1) -> Tensor:
        import pytensor.tensor as pt

        # Written so that PyTensor keeps the plain log, which is three times as fast as log1p.
        size = pt.abs(eta)
        softplus = (eta + size) / 2 + pt.log(0.5 + 0.5 * pt.exp(-size)) + np.log(2)
        return y * eta - trials * softplus

    def base_measure(self, y: Array, trials: Any = 1) -> Array:
        return -np.log1p(trials) - special.betaln(y + 1, trials - y + 1)

    def scipy(self, eta: Array, trials: Any = 1) -> Bound:
        return Bound(stats.binom, n=np.asarray(trials, int), p=special.expit(eta))

    def log_density(self, y: Array, eta: Array, trials: Array) -> Array:
        return self.base_measure(y, trials) + y * eta + trials * special.log_expit(-eta)

    def score(self, y: Array, eta: Array, trials: Any = 1) -> Array:
        return y - trials * special.expit(eta)

    def information(self, eta: Array, trials: Any = 1) -> Array:
        return trials * special.expit(eta) * special.expit(-eta)

    def _mixture_moments(self, latent: Latent) -> Moments:
        if latent.variance is None or len(latent.mean) > MOST_UNCOMPRESSED:
            points = spread_out(latent)
            mean, epistemic = mean_and_variance(special.expit(points.mean), points.weights)
        else:
            mean, epistemic = _logit_normal_moments(latent, np.sqrt(latent.variance))
        return mean, epistemic, (mean * (1 - mean) - epistemic).clip(0) / latent.trials


def _logit_normal_moments(latent: Latent, sd: Array) -> tuple[Array, Array]:
    """By Gauss's rule, which steps over the logistic curve where a component is very wide."""
    nodes, weights = normal_rule(GAUSS_NODES)
    chances = special.expit(latent.mean + sd * nodes[:, None, None])
    mean = average(np.tensordot(weights, chances, 1), latent.weights)
    variance = average(np.tensordot(weights, (chances - mean) ** 2, 1), latent.weights)
    if (wide := sd.max(axis=0) > WIDEST_FOR_GAUSS).any():
        points = spread_out(at_rows(latent, wide))
        mean[wide], variance[wide] = mean_and_variance(special.expit(points.mean), None)
    return mean, variance


def require_counts(column: pd.Series, name: str, least: int = 0) -> Array:
    if not pd.api.types.is_float_dtype(column):
        raise InputError(f"{name!r} must hold counts, but holds {listing(column.unique()[:4])}.")
    wrong = column[(column < least) | (column != column.round())]
    if len(wrong):
        raise InputError(
            f"{name!r} must hold whole numbers from {least} up, but has "
            f"{wrong.iloc[0]:g} in {name_rows(wrong.index[:1])}."
        )
    return column.to_numpy()
