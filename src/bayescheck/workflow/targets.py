"""From what a user passes as a model to a target."""

import os
from collections.abc import Sequence
from typing import Any

from bayescheck.core.model import Model
from bayescheck.core.target import Target
from bayescheck.cores import single_threaded_blas
from bayescheck.data import TableLike
from bayescheck.errors import InputError
from bayescheck.workflow.choosing import check_settings
from bayescheck.workflow.model_file import read_model


def make_target(
    model: Any, data: TableLike | None, var_names: Sequence[str] | None = None
) -> Target:
    if isinstance(model, Target):
        return model
    if isinstance(model, str | os.PathLike):
        model = read_model(model)
    if isinstance(model, Model):
        if var_names is not None:
            raise InputError("var_names is for your own PyMC model; a declared one grades all.")
        check_settings(model)
        with single_threaded_blas():
            return model.bind(data)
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
