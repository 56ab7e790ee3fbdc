"""From what a user passes as a model to a target."""

import os
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from bayescheck.clock import interruptible, within
from bayescheck.core.model import Model
from bayescheck.core.target import Target
from bayescheck.cores import single_threaded_blas
from bayescheck.data import TableLike
from bayescheck.errors import InputError, OutOfTime
from bayescheck.progress import progress
from bayescheck.workflow.choosing import check_settings
from bayescheck.workflow.model_file import read_model

# However short the limit, a small table is read, so that a mistake in it is named as one.
LEAST_SECONDS = 1.0


def make_target(
    model: Any,
    data: TableLike | None,
    var_names: Sequence[str] | None = None,
    deadline: float | None = None,
) -> Target:
    """`deadline` is a reading of `time.monotonic`, past which it raises `OutOfTime`."""
    if isinstance(model, Target):
        return model
    if deadline is not None:
        deadline = max(deadline, time.monotonic() + LEAST_SECONDS)
    try:
        with progress("Preparing the model"):
            return within(deadline, partial(_bind, model, data, var_names))
    except OutOfTime:
        raise OutOfTime(
            "It reached the time limit while reading the table and preparing the model; raise the "
            "limit."
        ) from None


def _bind(model: Any, data: TableLike | None, var_names: Sequence[str] | None) -> Target:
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

    from bayescheck.models.user import UserTarget

    if not isinstance(model, pm.Model):
        raise InputError(
            f"Pass a model such as bc.Regression(...) or a pm.Model, not {type(model)}."
        )
    if data is not None:
        raise InputError("A PyMC model holds its own data, so it takes no table.")
    names = [var_names] if isinstance(var_names, str) else var_names
    # PyMC compiles as it finds the initial point, and a compile can lose a Ctrl-C.
    return interruptible(lambda: UserTarget(model, names))
