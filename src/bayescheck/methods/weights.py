"""Pareto-smoothed importance weights."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.errors import Failed


@dataclass(frozen=True)
class Weights:
    shares: Array
    """Smoothed, and summing to one."""
    pareto_k: float | None
    """None where the largest weights are all equal, as a perfect approximation's are."""
    log_mean: float
    """Of the raw weights: the log evidence, if the priors are proper."""
    log_mean_se: float

    @classmethod
    def of(cls, log_ratios: Array) -> "Weights":
        """From log p - log q at draws of q."""
        from arviz_stats.base import array_stats

        if not np.isfinite(log_ratios.max()):
            raise Failed(
                "The log density is not finite at any draw of the approximation; use nuts."
            )
        shifted = np.maximum(log_ratios - log_ratios.max(), -700)
        try:
            with np.errstate(all="ignore"):
                # ArviZ negates its input, since it expects log likelihoods.
                smoothed, k = array_stats.psislw(-shifted)
        except ValueError:
            smoothed, k = shifted, np.nan
        raw = np.exp(shifted)
        return cls(
            special.softmax(smoothed if np.isfinite(smoothed).all() else shifted),
            None if np.isnan(k) else float(k),
            float(log_ratios.max() + np.log(raw.mean())),
            float(raw.std() / raw.mean() / np.sqrt(len(raw))),
        )

    @property
    def ess(self) -> float:
        return float(1 / np.sum(self.shares**2))

    @property
    def efficiency(self) -> float:
        return self.ess / len(self.shares)

    @property
    def diagnostics(self) -> dict[str, float | None]:
        return {"pareto_k": self.pareto_k, "weight_ess": self.ess, "weight_draws": len(self.shares)}


def resampled(shares: Array, count: int, rng: np.random.Generator) -> Array:
    """Systematic resampling: each place is chosen its expected number of times, up to rounding."""
    return np.searchsorted(np.cumsum(shares)[:-1], (rng.uniform() + np.arange(count)) / count)
