"""The scales on which predictions are averaged: the formula's left side, or the outcome itself."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.family import LOG, Family, Link
from bayescheck.core.predictive import Latent, normal_rule
from bayescheck.data.algebra import Inverse

NODES = 7


@dataclass(frozen=True)
class Scale:
    function: Callable[..., Array]
    """From η and the family's keywords to what is averaged."""
    link: Link
    """The scale on which a small error in an average is a shift."""
    is_linear: bool = False
    """In η."""
    over_noise: str | None = None
    """The sd of normal noise on η, if the function is averaged over that as well."""

    @classmethod
    def of_mean(cls, family: Family) -> "Scale":
        return cls(family.mean, family.mean_link, is_linear=family.noise is not None)

    @classmethod
    def of_outcome(cls, family: Family, inverse: Inverse, probe: Latent) -> "Scale":
        """The outcome's mean; or its median, where it may have no mean.

        Under a plain logarithm, noise multiplies every average alike and cancels in their ratios,
        unless it has its own predictor, which a `probe` at two rows shows.
        """
        if family.noise is None:
            return cls(lambda eta, **given: inverse(family.mean(eta, **given)), LOG)
        cancels = inverse.is_proportional and probe.given[family.noise].shape[1] == 1
        return cls(
            lambda eta, **given: inverse(family.quantile(0.5, eta, **given)),
            LOG,
            over_noise=family.noise
            if family.is_gaussian and inverse.has_mean and not cancels
            else None,
        )

    def means(self, latent: Latent) -> Array:
        """Of each component at each row."""
        variance = latent.variance
        if self.over_noise:
            variance = latent.given[self.over_noise] ** 2 + (0.0 if variance is None else variance)
        if variance is None or self.is_linear:
            return self.function(latent.mean, **latent.given)
        sd = np.sqrt(np.clip(variance, 0, None))
        return np.asarray(
            sum(
                weight * self.function(latent.mean + sd * node, **latent.given)
                for node, weight in zip(*normal_rule(NODES), strict=True)
            )
        )
