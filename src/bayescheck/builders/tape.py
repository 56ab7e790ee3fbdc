"""Building a log density from PyMC's own terms, with every number left as a symbol."""

from collections.abc import Mapping, Sequence
from math import isfinite, log, pi
from typing import Any, NamedTuple

import numpy as np

from bayescheck.core.arrays import Array, Tensor
from bayescheck.core.priors import FIXED, Parameter, Prior
from bayescheck.families import FAMILIES


class Form(NamedTuple):
    """What a graph knows of a prior: its distribution, and which parameters are finite."""

    distribution: str
    keys: tuple[str, ...]
    squared: bool = False

    @classmethod
    def of(cls, prior: Prior, squared: bool = False) -> "Form":
        return cls(prior.name, tuple(pymc_keywords(prior)), squared)


def pymc_keywords(prior: Prior) -> dict[str, float]:
    """PyMC wants an open end left out, rather than infinite."""
    return {key: value for key, value in prior.parameters.items() if isfinite(value)}


def stacked_keywords(priors: Sequence[Prior]) -> dict[str, Array]:
    """The keywords of several priors of one form, as vectors."""
    rows = [pymc_keywords(prior) for prior in priors]
    return {key: np.array([row[key] for row in rows]) for key in rows[0]}


def scalar_forms(parameters: Sequence[Parameter]) -> tuple[Form, ...]:
    return tuple(Form.of(parameter.prior, parameter.squared) for parameter in parameters)


def scalar_arrays(parameters: Sequence[Parameter]) -> dict[str, Array]:
    """The arrays that `Tape.scalars` reads. Keys go by position, since names hold users' text."""
    return {
        f"scalar{at}.{key}": np.array(value)
        for at, parameter in enumerate(parameters)
        for key, value in pymc_keywords(parameter.prior).items()
    } | {"jacobian": np.array(1.0)}


def declare(parameter: Parameter, name: str | None = None) -> Any:
    """The parameter in the plain PyMC model that is being built, or its value if it is fixed."""
    import pymc as pm

    if parameter.is_fixed:
        return parameter.fixed_value
    prior = parameter.prior
    stated = getattr(pm, prior.name)(name or parameter.stated_name, **pymc_keywords(prior))
    return pm.Deterministic(parameter.name, stated**0.5) if parameter.squared else stated


class Tape:
    """Reads coordinates off a point in order, and adds up the log density as it goes."""

    def __init__(self, point: Tensor, data: Mapping[str, Tensor]) -> None:
        self.point, self.data = point, data
        self.position: Any = 0
        self.log_density: Any = 0.0
        self.plain: list[Tensor] = []
        """The same point in the plain model's coordinates, so far."""

    def take(self, size: Any) -> Tensor:
        start, self.position = self.position, self.position + size
        return self.point[start : self.position]

    def add(self, terms: Tensor) -> None:
        self.log_density = self.log_density + terms.sum()

    def prior(self, distribution: str, keywords: Mapping[str, Any], free: Tensor) -> Tensor:
        """Add the prior of unconstrained `free`, with its Jacobian, and return it constrained."""
        import pymc as pm
        from pymc.distributions.transforms import _default_transform

        variable = getattr(pm, distribution).dist(**keywords)
        transform = _default_transform(variable.owner.op, variable)
        value = free
        if transform is not None:
            value = transform.backward(free, *variable.owner.inputs)
            self.add(self.data["jacobian"] * transform.log_jac_det(free, *variable.owner.inputs))
        self.add(pm.logp(variable, value))
        return value

    def keywords(self, prefix: str, form: Form) -> dict[str, Tensor]:
        return {key: self.data[f"{prefix}.{key}"] for key in form.keys}

    def scalars(self, forms: Sequence[Form]) -> list[Tensor]:
        """The value of each parameter given to `scalar_arrays`. A fixed one takes no coordinate."""
        values = []
        for at, form in enumerate(forms):
            keywords = self.keywords(f"scalar{at}", form)
            if form.distribution == FIXED:
                value = keywords["value"]
            else:
                self.plain.append(free := self.take(1)[0])
                value = self.prior(form.distribution, keywords, free)
            values.append(value**0.5 if form.squared else value)
        return values

    def observe(self, family: str, eta: Tensor, auxiliary: Mapping[str, Tensor]) -> None:
        """Add the likelihood of data["y"], each row counted data["repeats"] times."""
        trials = {"trials": self.data["trials"]} if "trials" in self.data else {}
        terms = FAMILIES[family].log_terms(self.data["y"], eta, **auxiliary, **trials)
        self.add(self.data["repeats"] * terms)
        self.add(self.data["base_measure"])

    def observe_residuals(self, residuals: Tensor, sigma: Tensor) -> None:
        """Add the normal likelihood of data["rows"] rows with these residuals' sum of squares."""
        import pytensor.tensor as pt

        normaliser = self.data["rows"] * (pt.log(sigma) + log(2 * pi) / 2)
        self.add(-pt.sum(pt.square(residuals)) / (2 * sigma**2) - normaliser)
