"""A Gaussian process's prior, settled: its kernel, and a prior for each scalar."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from bayescheck.builders.gp.kernels import Component, Kernel
from bayescheck.core.arrays import Array, Json
from bayescheck.core.layout import Variable
from bayescheck.core.priors import FIXED, Parameter, Prior, as_prior


@dataclass(frozen=True)
class Process:
    """`scalars` are the intercept, the kernel's θ, then the family's own parameters.

    An array called `scalars` holds a value for each, the fixed ones too. One called `free` holds
    the unconstrained hyperparameters: whatever is neither fixed nor integrated out with f.
    """

    kernel: Kernel
    scalars: tuple[Parameter, ...]
    guesses: tuple[float, ...]
    """A plausible value of each scalar, in its own unit."""
    unit: float
    """The spread of the linear predictor."""
    defaults: tuple[str, ...]
    """The scalars whose priors the user left to us."""

    @property
    def intercept(self) -> Prior:
        return self.scalars[0].prior

    @property
    def gaussian_intercept(self) -> bool:
        """Whether the intercept is integrated out along with the function."""
        return self.intercept.name in ("Normal", "Flat")

    @property
    def intercept_precision(self) -> float:
        """Infinite where the intercept is given, being fixed or a hyperparameter."""
        if not self.gaussian_intercept:
            return np.inf
        return 0.0 if self.intercept.is_flat else self.intercept.values[1] ** -2

    @property
    def theta(self) -> slice:
        return slice(1, 1 + len(self.kernel.slots))

    @cached_property
    def auxiliary(self) -> dict[str, int]:
        return {s.name: at for at, s in enumerate(self.scalars) if at >= self.theta.stop}

    @property
    def noiseless(self) -> bool:
        at = self.auxiliary.get("sigma")
        return at is not None and self.scalars[at].prior == Prior(FIXED, (0.0,))

    @cached_property
    def unknown(self) -> list[int]:
        """The scalars that are reported."""
        return [at for at, scalar in enumerate(self.scalars) if not scalar.is_fixed]

    @cached_property
    def hyper(self) -> list[int]:
        return [at for at in self.unknown if at or not self.gaussian_intercept]

    @cached_property
    def resting(self) -> Array:
        """Fixed values, a normal intercept's prior mean, and guesses for the rest."""
        values = np.array(self.guesses)
        for at, scalar in enumerate(self.scalars):
            if scalar.is_fixed:
                values[at] = scalar.fixed_value
        if self.intercept.name == "Normal":
            values[0] = self.intercept.values[0]
        return values

    def positions(self, name: str) -> list[int]:
        """Where the length scales, the amplitudes or the periods are among the scalars."""
        return [at for at, slot in enumerate(self.kernel.slots, 1) if slot.name == name]

    def constrain(self, free: Array) -> Array:
        scalars = np.tile(self.resting, (*free.shape[:-1], 1))
        for column, at in enumerate(self.hyper):
            scalars[..., at] = self.scalars[at].constrain(free[..., column])
        return scalars

    def unconstrain(self, scalars: Array) -> Array:
        """Of one vector. A value outside its prior's support is brought inside."""
        return np.array([self.scalars[at].start(scalars[at]) for at in self.hyper])

    def log_prior(self, free: Array, *, jacobian: bool = True) -> Array:
        terms = (
            self.scalars[at].log_prior(free[..., column], jacobian=jacobian)
            for column, at in enumerate(self.hyper)
        )
        return sum(terms, np.zeros(free.shape[:-1]))

    def scalars_of(self, values: Array) -> Array:
        """From draws in the target's layout."""
        scalars = np.tile(self.resting, (len(values), 1))
        scalars[:, self.unknown] = values[:, : len(self.unknown)]
        return scalars

    def given(self, scalars: Array) -> dict[str, Array]:
        """The family's keywords."""
        return {name: scalars[..., at] for name, at in self.auxiliary.items()}

    @property
    def variables(self) -> list[Variable]:
        named = [self.scalars[at].name.partition("[") for at in self.unknown]
        variables = []
        for name, group in groupby(named, key=lambda parts: parts[0]):
            labels = tuple(label[:-1] for _, bracket, label in group if bracket)
            variables.append(Variable(name, {f"{name}_of": labels} if labels else {}))
        return variables

    def to_json(self) -> Json:
        kernel = self.kernel
        return {
            "components": [[kind, list(inputs)] for kind, inputs in kernel.components],
            "summands": list(map(list, kernel.summands)),
            "origin": list(kernel.origin),
            "units": list(kernel.units),
            "scalars": [[s.name, s.prior.text(), s.squared] for s in self.scalars],
            "guesses": list(self.guesses),
            "unit": self.unit,
            "defaults": list(self.defaults),
        }

    @classmethod
    def from_json(cls, stored: Json) -> "Process":
        kernel = Kernel(
            tuple(Component(kind, tuple(inputs)) for kind, inputs in stored["components"]),
            tuple(map(tuple, stored["summands"])),
            tuple(stored["origin"]),
            tuple(stored["units"]),
        )
        scalars = (Parameter(name, as_prior(p), squared) for name, p, squared in stored["scalars"])
        guesses, defaults = tuple(stored["guesses"]), tuple(stored["defaults"])
        return cls(kernel, tuple(scalars), guesses, stored["unit"], defaults)
