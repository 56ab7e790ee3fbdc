"""The figures by which draws are graded, with their Monte Carlo errors."""

from dataclasses import dataclass, fields, replace

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.posterior import ExactPosterior

# The 95% interval's ends, and the points a normal's sd either side of the median.
PROBABILITIES = np.array([0.025, 0.158655, 0.5, 0.841345, 0.975])
AROUND_THE_ENDS = np.array([[[0.01], [0.95]], [[0.05], [0.99]]])
SCORES_AROUND_AN_END = 0.6815
COLUMNS_A_PIECE = 500


@dataclass(frozen=True)
class Profile:
    """Quantities run along the last axis."""

    mean: Array
    sd: Array
    quantiles: Array
    kurtosis: Array
    mean_se: Array
    sd_se: Array
    quantile_se: Array
    end_slopes: Array
    """How far each end of the interval moves for one normal score, which for a normal is its sd."""

    @classmethod
    def of(cls, draws: Array, ess_bulk: Array | float, ess_tail: Array | float) -> "Profile":
        size = draws.shape[1]
        bulk, tail = (np.maximum(np.broadcast_to(ess, size), 1) for ess in (ess_bulk, ess_tail))
        pieces = [slice(at, at + COLUMNS_A_PIECE) for at in range(0, max(size, 1), COLUMNS_A_PIECE)]
        return cls.join(*(cls._of_piece(draws[:, at], bulk[at], tail[at]) for at in pieces))

    @classmethod
    def _of_piece(cls, draws: Array, bulk: Array, tail: Array) -> "Profile":
        ordered = np.sort(draws.T, axis=1)
        mean, sd = ordered.mean(axis=1), ordered.std(axis=1)
        squares = np.square((ordered - mean[:, None]) / np.where(sd > 0, sd, 1)[:, None])
        kurtosis = np.einsum("ij,ij->i", squares, squares) / len(draws)

        def at(probabilities: Array) -> Array:
            places = np.rint(np.clip(probabilities, 0, 1) * (len(draws) - 1)).astype(int)
            return ordered[np.arange(len(ordered)), places]

        # A quantile's error is the gap between the order statistics one binomial sd either side.
        p = PROBABILITIES[:, None]
        reach = np.sqrt(p * (1 - p) / tail)
        sd_se = sd * np.sqrt(np.maximum(kurtosis - 1, 0) / (4 * np.minimum(bulk, tail)))
        quantile_se = (at(p + 2 * reach) - at(p - 2 * reach)) / 4
        slopes = np.abs(np.diff(at(AROUND_THE_ENDS), axis=0)[0]) / SCORES_AROUND_AN_END
        return cls(mean, sd, at(p), kurtosis, sd / np.sqrt(bulk), sd_se, quantile_se, slopes)

    @classmethod
    def join(cls, *profiles: "Profile") -> "Profile":
        parts = ([getattr(profile, part.name) for profile in profiles] for part in fields(cls))
        return cls(*(np.concatenate(part, axis=-1) for part in parts))

    def made_exact(self, posterior: ExactPosterior) -> "Profile":
        """The analytic figures, which have no Monte Carlo error."""
        mean, sd = posterior.moments()
        none = np.zeros_like(self.mean)
        return replace(
            self,
            mean=mean,
            sd=sd,
            quantiles=posterior.quantiles(PROBABILITIES),
            mean_se=none,
            sd_se=none,
            quantile_se=np.zeros_like(self.quantiles),
        )

    def centre_and_spread(self, by_quantiles: Array) -> tuple[Array, Array, Array, Array]:
        """Mean and sd with their errors; for the chosen quantities, the median and its like."""
        _, low, median, high, _ = self.quantiles
        _, low_se, median_se, high_se, _ = self.quantile_se
        return (
            np.where(by_quantiles, median, self.mean),
            np.where(by_quantiles, median_se, self.mean_se),
            np.where(by_quantiles, (high - low) / 2, self.sd),
            np.where(by_quantiles, np.hypot(low_se, high_se) / 2, self.sd_se),
        )
