"""An exact posterior held as tables, so that a file can keep it without the model's code."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pandas as pd
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.core.posterior import ExactPosterior
from bayescheck.errors import Unavailable
from bayescheck.exact.marginal import Marginal

LADDER = special.ndtr(np.linspace(-4, 4, 81))


class Steps(Marginal):
    """A distribution on the knots alone."""

    @classmethod
    def of(cls, values: Array, weights: Array) -> "Steps":
        knots, places = np.unique(values, return_inverse=True)
        cdf = np.bincount(places, weights).cumsum()
        return cls(knots, special.ndtri(cdf / cdf[-1]))

    def quantile(self, probabilities: Array) -> Array:
        return self.knots[np.searchsorted(self.scores, special.ndtri(probabilities))]

    def density(self, points: Array) -> Array:
        """Each knot's chance, spread over the unit interval about it."""
        below = np.append(0, special.ndtr(self.scores))
        ends = [below[np.searchsorted(self.knots, points + half)] for half in (-0.5, 0.5)]
        return ends[1] - ends[0]


def marginal_of_draws(draws: Array) -> Marginal:
    """From many evenly spread draws."""
    knots = np.quantile(draws, LADDER)
    if (np.diff(knots) > 0).all():
        return Marginal(knots, special.ndtri(LADDER))
    return Steps.of(knots, np.gradient(LADDER))


@dataclass(frozen=True, eq=False)
class Tabulated(ExactPosterior):
    mean: Array
    sd: Array
    marginals: Sequence[Marginal]
    sampler: Callable[[int, np.random.Generator], Array]
    log_evidence: float | None
    error: float = 0.0
    basis = "quadrature"

    def moments(self) -> tuple[Array, Array]:
        return self.mean, self.sd

    def quantiles(self, probabilities: Array) -> Array:
        return np.column_stack([marginal.quantile(probabilities) for marginal in self.marginals])

    def density(self, column: int, points: Array) -> Array:
        return self.marginals[column].density(points)

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        return self.sampler(count, rng)

    def predictive(self, rows: pd.DataFrame) -> NoReturn:
        raise Unavailable("A PyMC model predicts from its draws.")

    def arrays(self) -> dict[str, Array]:
        """Vectors of numbers, from which `restored` makes it again."""
        evidence = np.nan if self.log_evidence is None else self.log_evidence
        return {
            "mean": self.mean,
            "sd": self.sd,
            "knots": np.concatenate([marginal.knots for marginal in self.marginals]),
            "scores": np.concatenate([marginal.scores for marginal in self.marginals]),
            "ends": np.cumsum([len(marginal.knots) for marginal in self.marginals]),
            "stepped": np.array([isinstance(m, Steps) for m in self.marginals], dtype=int),
            "figures": np.array([evidence, self.error]),
        }

    @classmethod
    def restored(cls, arrays: Mapping[str, Array], draws: Array) -> "Tabulated":
        """Its draws are the saved ones, repeated if more are asked for."""
        knots, scores = (
            np.split(arrays[part], arrays["ends"][:-1]) for part in ("knots", "scores")
        )
        marginals = [
            (Steps if stepped else Marginal)(*table)
            for stepped, *table in zip(arrays["stepped"], knots, scores, strict=True)
        ]
        evidence, error = arrays["figures"].tolist()
        return cls(
            arrays["mean"],
            arrays["sd"],
            marginals,
            lambda count, rng: draws[np.resize(rng.permutation(len(draws)), count)],
            None if np.isnan(evidence) else evidence,
            error,
        )
