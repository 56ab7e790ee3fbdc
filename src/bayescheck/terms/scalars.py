"""A model's scalars as one vector, and the unconstrained values of those that move."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.priors import Parameter


@dataclass(frozen=True, eq=False)
class Scalars:
    """An array called `scalars` has a value for each parameter, and `free` for those that move."""

    parameters: tuple[Parameter, ...]
    resting: Array
    """Fixed values, and guesses for the rest."""
    moving: Array
    """The place among the scalars of each free value."""

    def __len__(self) -> int:
        return len(self.moving)

    @property
    def free(self) -> list[Parameter]:
        return [self.parameters[at] for at in self.moving]

    @cached_property
    def _alike(self) -> list[tuple[Parameter, Any]]:
        """A parameter, and the columns of all that have its prior."""
        alike: dict[Any, tuple[Parameter, list[int]]] = {}
        for column, parameter in enumerate(self.free):
            alike.setdefault((parameter.prior, parameter.squared), (parameter, []))[1].append(
                column
            )
        return list(alike.values())

    def constrain(self, free: Array) -> Array:
        scalars = np.tile(self.resting, (*free.shape[:-1], 1))
        for parameter, columns in self._alike:
            scalars[..., self.moving[columns]] = parameter.constrain(free[..., columns])
        return scalars

    def unconstrain(self, scalars: Array) -> Array:
        """Of one vector. A value outside its prior's support is brought inside."""
        return np.array([self.parameters[at].start(scalars[at]) for at in self.moving])

    def log_prior(self, free: Array, *, jacobian: bool = True) -> Array:
        terms = (
            p.log_prior(free[..., at], jacobian=jacobian).sum(axis=-1) for p, at in self._alike
        )
        return sum(terms, np.zeros(free.shape[:-1]))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        scalars = np.tile(self.resting, (count, 1))
        for parameter, columns in self._alike:
            scalars[:, self.moving[columns]] = parameter.draw(count * len(columns), rng).reshape(
                count, -1
            )
        return scalars
