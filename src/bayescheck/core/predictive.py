"""What a posterior says of the linear predictor η at some rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import special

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
    """The family's keywords. A parameter is (K, 1), or (K, n) if it has its own predictor, with a
    third axis if it is a vector. One from the table, such as `trials`, is (n,)."""
    weights: Array | None = None
    """(K, 1) or (K, n), summing to one over K; None where they are equal."""

    @property
    def trials(self) -> Array | int:
        """What an outcome is divided by, to be on the scale of the mean function."""
        return self.given.get("trials", 1)

    @property
    def open_rows(self) -> Array:
        """Whether any component has a variance at each row."""
        is_open = np.broadcast_to(
            False if self.variance is None else self.variance > 0, self.mean.shape
        )
        return is_open.any(axis=0).reshape(self.mean.shape[1], -1).any(axis=1)

    def given_with(self, change: Callable[[Array], Array]) -> dict[str, Array]:
        """The family's keywords, with a change made to each that differs by component."""
        return {name: change(at) if varies(at) else at for name, at in self.given.items()}

    def components(self, chosen: Array | slice) -> "Latent":
        """Some of the components, which must be equally weighted."""
        variance = None if self.variance is None else self.variance[chosen]
        return Latent(self.mean[chosen], variance, self.given_with(lambda at: at[chosen]))

    def drawn(self, rng: np.random.Generator) -> "Latent":
        """One point from each component, drawn at each row independently."""
        if self.variance is None:
            return self
        noise = np.sqrt(self.variance.clip(0)) * rng.standard_normal(self.mean.shape)
        return replace(self, mean=self.mean + noise, variance=None)


def varies(value: Array) -> bool:
    """Whether it differs by component."""
    return np.ndim(value) >= 2 and len(value) > 1


def at_rows(latent: Latent, chosen: Array | slice) -> Latent:
    """The same mixture at some of its rows."""

    def cut(array: Array) -> Array:
        if np.ndim(array) == 1:
            return array[chosen]
        return array if np.ndim(array) == 0 or array.shape[1] == 1 else array[:, chosen]

    return Latent(
        latent.mean[:, chosen],
        None if latent.variance is None else cut(latent.variance),
        {name: cut(value) for name, value in latent.given.items()},
        None if latent.weights is None else cut(latent.weights),
    )


def average(values: Array, weights: Array | None) -> Array:
    """Over the components, which are the first axis."""
    if weights is None:
        return values.mean(axis=0)
    return (values * weights.reshape(*weights.shape, *[1] * (values.ndim - 2))).sum(axis=0)


def normal_rule(count: int) -> tuple[Array, Array]:
    """Gauss's nodes and weights for the standard normal."""
    nodes, weights = special.roots_hermitenorm(count)
    return nodes, weights / weights.sum()


type Predictive = Callable[[pd.DataFrame], Latent]
"""From complete, cleaned rows to η there. A row's result never depends on the other rows."""
