"""The interface of an exact posterior."""

from abc import ABC, abstractmethod
from typing import Literal

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array
from bayescheck.core.predictive import Latent


class ExactPosterior(ABC):
    """A posterior known by closed form or quadrature. Columns follow the target's layout."""

    basis: Literal["closed form", "quadrature"]
    log_evidence: float | None
    """None under an improper prior."""
    error: float = 0.0
    """Quadrature's estimate of its own error: the worst over means and sds, in posterior sds."""
    shares_approximation: bool = False
    """Whether it rests on the target's own approximation, so that `Target.fidelity` applies."""

    @abstractmethod
    def moments(self) -> tuple[Array, Array]:
        """Each reported column's mean and sd; not finite where the moment does not exist."""

    @abstractmethod
    def quantiles(self, probabilities: Array) -> Array:
        """(probabilities, reported columns)."""

    @abstractmethod
    def density(self, column: int, points: Array) -> Array:
        """One reported column's marginal density."""

    @abstractmethod
    def draws(self, count: int, rng: np.random.Generator) -> Array:
        """Independent joint draws of every column, (count, layout.size)."""

    @abstractmethod
    def predictive(self, rows: pd.DataFrame) -> Latent:
        """η at the rows, without sampling."""

    def mode(self) -> Array | None:
        """The joint mode of the reported columns, where a closed form gives it."""
        return None

    def leave_one_out(self) -> Array | None:
        """log p(yᵢ | every other row) for each training row, where it needs no refit."""
        return None
