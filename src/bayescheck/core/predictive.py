"""What a posterior says of the linear predictor η at some rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array


@dataclass(frozen=True)
class Latent:
    """η at each of n rows, as a mixture of K normals.

    A component is one posterior draw or one quadrature node. Its variance is what that draw or
    node leaves open: exact coefficients given the noise, a GP between its points, a new group.
    """

    mean: Array
    """(K, n), or (K, n, classes - 1) for the categorical family."""
    variance: Array | None = None
    """Shaped like `mean`; None where it is zero."""
    given: Mapping[str, Array] = field(default_factory=dict)
    """The family's keywords: auxiliary parameters as (K, 1), and `trials` as (n,)."""
    weights: Array | None = None
    """(K, 1) or (K, n), summing to one over K; None where they are equal."""

    def components(self, chosen: Array | slice) -> "Latent":
        """Some of the components, which must be equally weighted."""
        given = {
            name: value[chosen] if np.ndim(value) == 2 and len(value) > 1 else value
            for name, value in self.given.items()
        }
        variance = None if self.variance is None else self.variance[chosen]
        return Latent(self.mean[chosen], variance, given)

    def drawn(self, rng: np.random.Generator) -> "Latent":
        """One point from each component, drawn at each row independently."""
        if self.variance is None:
            return self
        noise = np.sqrt(self.variance.clip(0)) * rng.standard_normal(self.mean.shape)
        return replace(self, mean=self.mean + noise, variance=None)


type Predictive = Callable[[pd.DataFrame], Latent]
"""From complete, cleaned rows to η there. A row's result never depends on the other rows."""
