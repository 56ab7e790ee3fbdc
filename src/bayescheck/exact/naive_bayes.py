"""The family that both the prior and the posterior belong to, and the exact posterior."""

from dataclasses import dataclass
from functools import cached_property
from math import log, pi
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from bayescheck.core.arrays import Array
from bayescheck.core.features import Features, Statistics, logits
from bayescheck.core.posterior import ExactPosterior
from bayescheck.core.predictive import Latent


@dataclass(frozen=True, eq=False)
class Conjugate:
    """Dirichlet simplexes; σ² ~ InverseGamma(shape, rate), μ ~ Normal(mean, σ²/strength)."""

    features: Features
    concentration: Array
    """(1 + levels, classes)."""
    mean: Array
    """(numbers, classes), like the rest."""
    strength: Array
    shape: Array
    rate: Array

    def updated(self, data: Statistics) -> "Conjugate":
        strength, gap = self.strength + data.seen, data.means - self.mean
        pull = data.seen / strength
        return Conjugate(
            self.features,
            self.concentration + data.counts,
            self.mean + pull * gap,
            strength,
            self.shape + data.seen / 2,
            self.rate + (data.squares + self.strength * pull * gap**2) / 2,
        )

    @property
    def log_normaliser(self) -> float:
        """The log integral of the density without its constants."""
        totals = np.bincount(self.features.simplex_of, self.concentration.ravel())
        dirichlet = special.gammaln(self.concentration).sum() - special.gammaln(totals).sum()
        variances = special.gammaln(self.shape) - self.shape * np.log(self.rate)
        return float(dirichlet + np.sum(variances + np.log(2 * pi / self.strength) / 2))

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        concentration = self.concentration.ravel()
        table = np.empty((count, len(concentration)))
        for cells in self.features.simplexes:
            table[:, cells] = rng.dirichlet(concentration[cells], count)
        size = count, self.mean.size
        gammas = np.maximum(rng.standard_gamma(self.shape.ravel(), size), 1e-200)
        sigma = np.sqrt(self.rate.ravel() / gammas)
        mu = rng.normal(self.mean.ravel(), sigma / np.sqrt(self.strength.ravel()))
        return np.hstack([table, mu, sigma])


class NaiveBayesPosterior(ExactPosterior):
    """Marginally, probabilities are beta, each mu is Student's t, and σ⁻² is gamma."""

    basis = "closed form"

    def __init__(self, prior: Conjugate, data: Statistics, rows: pd.DataFrame, y: Array) -> None:
        self.features, self.rows, self.y = prior.features, rows, y.astype(int)
        self.prior, self.posterior = prior, prior.updated(data)
        ratio = self.posterior.log_normaliser - prior.log_normaliser
        self.log_evidence = float(ratio - data.seen.sum() * log(2 * pi) / 2)

    @cached_property
    def _marginals(self) -> list[tuple[Any, tuple[Array, ...]]]:
        """In the layout's order: a SciPy distribution, and its arguments for each column."""
        own = self.posterior
        rest = self.features.totals(own.concentration) - own.concentration
        width = np.sqrt(own.rate / (own.shape * own.strength))
        power, zero = np.full_like(own.shape, -2.0), np.zeros_like(own.shape)
        return [
            (distribution, tuple(argument.ravel() for argument in arguments))
            for distribution, arguments in (
                (stats.beta, (own.concentration, rest)),
                (stats.t, (2 * own.shape, own.mean, width)),
                (stats.gengamma, (own.shape, power, zero, np.sqrt(own.rate))),
            )
        ]

    def moments(self) -> tuple[Array, Array]:
        own, totals = self.posterior, self.features.totals(self.posterior.concentration)
        chance = own.concentration / totals
        with np.errstate(all="ignore"):
            variance = np.where(own.shape > 1, own.rate / (own.shape - 1), np.inf)
            has_mean = own.shape > 0.5
            sigma = np.where(has_mean, np.sqrt(own.rate) * special.poch(own.shape, -0.5), np.inf)
            means = chance, np.where(has_mean, own.mean, np.nan), sigma
            variances = (
                chance * (1 - chance) / (totals + 1),
                variance / own.strength,
                np.where(own.shape > 1, variance - sigma**2, np.inf),
            )
        return np.concatenate(means).ravel(), np.sqrt(np.concatenate(variances)).ravel()

    def quantiles(self, probabilities: Array) -> Array:
        at = np.asarray(probabilities)[:, None]
        return np.hstack([family.ppf(at, *arguments) for family, arguments in self._marginals])

    def density(self, column: int, points: Array) -> Array:
        for family, arguments in self._marginals:
            if column < len(arguments[0]):
                return family.pdf(points, *(argument[column] for argument in arguments))
            column -= len(arguments[0])
        raise IndexError(column)

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        return self.posterior.draws(count, rng)

    def mode(self) -> Array | None:
        own = self.posterior
        excess = own.concentration - 1
        totals = self.features.totals(excess)
        if (excess < 0).any() or not totals.all():
            return None
        sigma = np.sqrt(own.rate / (own.shape + 1.5))
        return np.concatenate([excess / totals, own.mean, sigma]).ravel()

    def predictive(self, rows: pd.DataFrame) -> Latent:
        return Latent(logits(self._log_joint(rows))[None])

    def leave_one_out(self) -> Array:
        """log p(yᵢ | xᵢ, the other rows). Taking a row out changes only its own class's term."""
        own, y, every = self.posterior, self.y, np.arange(len(self.y))
        totals = self.features.totals(own.concentration)
        # The shares' total falls for every class alike, and so cancels.
        totals[1:] -= 1
        with np.errstate(all="ignore"):
            chances = np.nan_to_num(np.log((own.concentration - 1) / totals), nan=0, posinf=0)
        without = (self.features.indicators(self.rows) @ chances)[every, y]
        for at, x in enumerate(self.features.measurements(self.rows).T):
            seen = ~np.isnan(x)
            mean, strength, shape, rate = (part[at, y[seen]] for part in _parts(own))
            gap = (x[seen] - mean) / (strength - 1)
            rate = np.maximum(rate - strength * (strength - 1) * gap**2 / 2, self.prior.rate[at, 0])
            without[seen] += _log_student(x[seen], mean - gap, strength - 1, shape - 0.5, rate)
        log_joint = self._log_joint(self.rows)
        log_joint[every, y] = without
        return special.log_softmax(log_joint, axis=1)[every, y]

    def _log_joint(self, rows: pd.DataFrame) -> Array:
        """log E[p(y, x)], (rows, classes). The factors are independent, so averaged apart."""
        own = self.posterior
        chances = own.concentration / self.features.totals(own.concentration)
        log_joint = self.features.indicators(rows) @ np.log(chances)
        for at, x in enumerate(self.features.measurements(rows).T):
            seen = ~np.isnan(x)
            log_joint[seen] += _log_student(x[seen, None], *(part[at] for part in _parts(own)))
        return log_joint


def _parts(own: Conjugate) -> tuple[Array, Array, Array, Array]:
    return own.mean, own.strength, own.shape, own.rate


def _log_student(x: Array, mean: Array, strength: Array, shape: Array, rate: Array) -> Array:
    """The density of a new value under a normal-inverse-gamma."""
    return stats.t.logpdf(x, 2 * shape, mean, np.sqrt(rate * (1 + 1 / strength) / shape))
