"""From what a user passes to a target and to methods."""

import os
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from bayescheck.core.estimate import Estimate
from bayescheck.core.model import Model
from bayescheck.core.target import Target
from bayescheck.data import TableLike
from bayescheck.errors import InputError, unknown
from bayescheck.methods import METHODS, NUTS, Exact, Importance, Method
from bayescheck.methods.workspace import Workspace

type MethodLike = str | Method

# Past this, importance weights are rarely even enough to repay the attempt.
MOST_PARAMETERS_FOR_IMPORTANCE = 120


class Auto(Method):
    """The cheapest method that passes its checks. Its budget is one run of each candidate."""

    name: ClassVar[str] = "auto"

    def candidates(self, target: Target) -> list[Method]:
        nuts = choose("nuts", target)
        assert isinstance(nuts, NUTS)
        longer = {"draws": 4000, "tune": 1500, "target_accept": 0.98} | nuts.stated()
        importance = choose(Importance.name, target, max_parameters=MOST_PARAMETERS_FOR_IMPORTANCE)
        return [choose(Exact.name, target), importance, nuts, NUTS(**longer)]

    def run(self, workspace: Workspace, rng: np.random.Generator) -> Estimate:
        raise NotImplementedError("Choosing needs verdicts, so the run tries the candidates.")


KNOWN: dict[str, type[Method]] = {**METHODS, Auto.name: Auto}


def choose(method: MethodLike, target: Target, **defaults: Any) -> Method:
    """A method by name takes the options that the model states for it."""
    if isinstance(method, Method):
        return method
    if not isinstance(method, str):
        raise InputError(f'A method is a name such as "nuts", or bc.NUTS(...), not {method!r}.')
    if method not in KNOWN:
        raise unknown("method", method, KNOWN)
    model = getattr(target, "model", None)
    settings = model.settings.get(method, {}) if isinstance(model, Model) else {}
    return KNOWN[method](**(defaults | settings))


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
