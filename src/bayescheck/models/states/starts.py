"""Rough fits of a line to each state, from which searches start and the noise's prior is scaled."""

from dataclasses import dataclass

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.layout import evenly
from bayescheck.terms.additive import Additive

MOST_ROWS, ROUNDS, TRIES = 2000, 8, 12


@dataclass(frozen=True, eq=False)
class Lines:
    """Least squares of the outcome, roughly on the scale of η, on the centred columns."""

    design: Array
    z: Array
    count: int

    @classmethod
    def of(cls, model: Additive, count: int) -> "Lines | None":
        """None where η is no single number with a weight to fit."""
        if model.family.has_classes or not model.linear.size:
            return None
        chosen = evenly(len(model.y), MOST_ROWS)
        design, known = model.columns_at(rows := model.rows.iloc[chosen])
        z = model.family.linearised(model.y[chosen], **model.response.given(rows))
        return cls(np.asarray(design), z - known, count)

    def _through(self, rows: Array | slice) -> Array:
        return np.linalg.lstsq(self.design[rows], self.z[rows])[0]

    def fitted(self, rng: np.random.Generator, rounds: int) -> tuple[Array, float]:
        """Weights (states, columns) and the residuals' sd, after each row joins its nearest line.

        The lines set out parallel, or else each through a few rows.
        """
        (size, width), weights = (
            self.design.shape,
            np.tile(self._through(slice(None)), (self.count, 1)),
        )
        if width > 1 and rng.uniform() < 0.5:
            weights = np.array([self._through(rng.choice(size, width + 1)) for _ in weights])
        else:
            # As in k-means++, a row far from the lines so far is likelier to get the next.
            residuals, far = self.z - self.design @ weights[0], np.ones(size)
            for at, own in enumerate(weights):
                own[0] += (shift := rng.choice(residuals, p=far / far.sum()))
                far = np.minimum(far if at else np.inf, (residuals - shift) ** 2 + 1e-300)
        for _ in range(rounds):
            nearest = np.abs(self.z - weights @ self.design.T).argmin(axis=0)
            for state in np.flatnonzero(np.bincount(nearest) >= width):
                weights[state] = self._through(nearest == state)
        return weights, float(
            np.sqrt(np.square(self.z - weights @ self.design.T).min(axis=0).mean())
        )

    def best(self) -> tuple[Array, float]:
        """The same on every run."""
        rng = np.random.default_rng(0)
        return min((self.fitted(rng, ROUNDS) for _ in range(TRIES)), key=lambda pair: pair[1])
