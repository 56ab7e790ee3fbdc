"""The scales on which predictions are averaged: the formula's left side, or the outcome itself."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.families import Family
from bayescheck.core.predictive import Latent
from bayescheck.data.algebra import Inverse
from bayescheck.exact.mixtures import normal_rule

NODES = 7


@dataclass(frozen=True)
class Scale:
    function: Callable[[Array], Array]
    """From η to what is averaged."""
    link: str
    """The scale on which a small error in an average is a shift."""
    over_noise: bool = False
    """Whether the function is averaged over normal noise on η as well."""

    @classmethod
    def of_mean(cls, family: Family) -> "Scale":
        return cls(family.mean, family.link)

    @classmethod
    def of_outcome(cls, family: Family, inverse: Inverse) -> "Scale":
        """The outcome's mean; or its median, where it may have no mean.

        Under a plain logarithm noise multiplies every average alike, and cancels in their ratios.
        """
        over_noise = family.name == "normal" and inverse.has_mean and not inverse.is_proportional
        return cls(lambda eta: inverse(family.mean(eta)), "log", over_noise)

    def means(self, latent: Latent) -> Array:
        """Of each component at each row."""
        variance = latent.variance
        if self.over_noise:
            variance = latent.given["sigma"] ** 2 + (0.0 if variance is None else variance)
        if variance is None or self.link == "identity":
            return self.function(latent.mean)
        sd = np.sqrt(np.clip(variance, 0, None))
        nodes, weights = normal_rule(NODES)
        return np.asarray(
            sum(
                w * self.function(latent.mean + sd * z) for z, w in zip(nodes, weights, strict=True)
            )
        )
