"""Writing PyMC variables whose numbers are either constants or the symbols of compiled code."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import isfinite
from typing import Any, NamedTuple

import numpy as np

from bayescheck.core.arrays import Array, Tensor
from bayescheck.core.layout import Variable
from bayescheck.core.priors import Prior


class PriorForm(NamedTuple):
    """What a graph knows of a prior: its distribution, and which parameters are finite."""

    distribution: str
    keys: tuple[str, ...]
    squared: bool = False


def prior_form(prior: Prior, squared: bool = False) -> PriorForm:
    """PyMC wants an open end left out, rather than infinite."""
    return PriorForm(
        prior.name, tuple(k for k, value in prior.parameters.items() if isfinite(value)), squared
    )


def stacked_keywords(form: PriorForm, priors: Sequence[Prior]) -> dict[str, Array]:
    """The keywords of several priors of one form as vectors, and under "like" one as long."""
    rows = [prior.parameters for prior in priors]
    return {key: np.array([row[key] for row in rows], float) for key in form.keys} | {
        "like": np.zeros(len(rows))
    }


@dataclass(frozen=True)
class Writer:
    """Every variable comes back as a vector. For a user, a reported one has its own shape."""

    data: Mapping[str, Tensor]
    named: Callable[[str], str] = str
    shown: Mapping[str, Variable] | None = None
    """The layout's variables, or None if the graph is to be compiled."""

    @property
    def is_compiled(self) -> bool:
        return self.shown is None

    @property
    def xp(self) -> Any:
        import pytensor.tensor as pt

        return pt

    def constants(self, arrays: Mapping[str, Array]) -> dict[str, Tensor]:
        return {name: self.xp.constant(array) for name, array in arrays.items()}

    def variable(
        self, name: str, distribution: str, keywords: Mapping[str, Any], like: Tensor
    ) -> Tensor:
        import pymc as pm

        make, name = getattr(pm, distribution), self.named(name)
        if self.shown is None:
            return make(name, **keywords, shape=like.shape)
        shown, size = self.shown.get(name), like.type.shape[0]
        shape = shown.shape if shown else (size,) * (size != 1)
        keywords = {
            key: self.xp.broadcast_to(value, (size,)).reshape(shape)
            for key, value in keywords.items()
        }
        return make(
            name, **keywords, shape=shape, dims=shown and (tuple(shown.coords) or None)
        ).ravel()

    def round_kinks(self, name: str, standard: Tensor) -> None:
        """Within data["rounding"] widths of a kink, give Huber's gradient, at the same density.

        Leapfrog steps are reversible and keep volume under any force, and NUTS weighs points by the
        true density, so its draws stay exact. A force with no jumps lets it take longer steps.
        """
        import pymc as pm
        from pytensor.gradient import disconnected_grad

        if self.is_compiled:
            rounding, xp = self.data["rounding"], self.xp
            gap = -xp.square(xp.maximum(rounding - xp.abs(standard), 0)) / (2 * rounding + 1e-300)
            pm.Potential(self.named(f"{name}_rounding"), gap - disconnected_grad(gap))
