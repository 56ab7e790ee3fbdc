"""From what a user passes to a target and to methods."""

import os
from collections.abc import Sequence
from typing import Any, ClassVar

from bayescheck.core.model import DeclaredTarget, Model
from bayescheck.core.options import Options
from bayescheck.core.target import Target
from bayescheck.data import TableLike
from bayescheck.errors import InputError, unknown
from bayescheck.methods import METHODS, NUTS, Exact, Importance, Method

# Past this, importance weights are rarely even enough to repay the attempt.
MOST_PARAMETERS_FOR_IMPORTANCE = 120
LAST_RESORT: dict[str, Any] = {"draws": 4000, "tune": 1500, "target_accept": 0.98}


class Auto(Options):
    """The cheapest method that passes its checks. Its budget is one run of each candidate."""

    name: ClassVar[str] = "auto"

    @property
    def label(self) -> str:
        return self.name

    def candidates(self, target: Target) -> list[Method]:
        limit = {"max_parameters": MOST_PARAMETERS_FOR_IMPORTANCE}
        nuts = stated_options(NUTS.name, target)
        return [
            Exact(**stated_options(Exact.name, target)),
            Importance(**(limit | stated_options(Importance.name, target))),
            NUTS(**nuts),
            NUTS(**(LAST_RESORT | nuts)),
        ]


type Choice = Method | Auto
type MethodLike = str | Choice
KNOWN: dict[str, type[Choice]] = {**METHODS, Auto.name: Auto}


def stated_options(method: str, target: Target) -> dict[str, Any]:
    """What the model's declaration says under the method's name."""
    return target.model.settings.get(method, {}) if isinstance(target, DeclaredTarget) else {}


def choose(method: MethodLike, target: Target, **defaults: Any) -> Choice:
    if isinstance(method, Method | Auto):
        return method
    if not isinstance(method, str):
        raise InputError(f'A method is a name such as "nuts", or bc.NUTS(...), not {method!r}.')
    if method not in KNOWN:
        raise unknown("method", method, KNOWN)
    return KNOWN[method](**(defaults | stated_options(method, target)))


def check_settings(model: Model) -> None:
    for name, options in model.settings.items():
        if name not in KNOWN:
            raise unknown("key", name, [*type(model).model_fields, *KNOWN])
        KNOWN[name](**options)


def make_target(
    model: Any, data: TableLike | None, var_names: Sequence[str] | None = None
) -> Target:
    if isinstance(model, Target):
        return model
    if isinstance(model, Model):
        if var_names is not None:
            raise InputError("var_names is for your own PyMC model; a declared one grades all.")
        check_settings(model)
        return model.bind(data)
    if isinstance(model, str | os.PathLike):
        raise InputError(f"Read a model file first, with bc.read_model({os.fspath(model)!r}).")
    # Only a user's own model needs PyMC this early.
    import pymc as pm

    from bayescheck.builders.user import UserTarget

    if not isinstance(model, pm.Model):
        raise InputError(
            f"Pass a model such as bc.Regression(...) or a pm.Model, not {type(model)}."
        )
    if data is not None:
        raise InputError("A PyMC model holds its own data, so it takes no table.")
    return UserTarget(model, [var_names] if isinstance(var_names, str) else var_names)
