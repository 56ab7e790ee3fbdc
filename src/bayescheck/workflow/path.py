"""Regularisation paths."""

import os
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayescheck.data import TableLike
from bayescheck.errors import InputError
from bayescheck.models import Lasso, Ridge
from bayescheck.models.additive.penalties import penalty_range
from bayescheck.progress import progress, without_progress
from bayescheck.workflow.model_file import read_model
from bayescheck.workflow.verbs import fit

DEFAULT_STEPS = 40


def path(
    model: Ridge | Lasso | str | os.PathLike[str],
    data: TableLike | None = None,
    penalties: Sequence[float] | None = None,
) -> pd.DataFrame:
    """The posterior mode at each penalty λ on the raw columns: one row a penalty.

    By default they fall from one that leaves almost nothing to one that shrinks almost nothing.
    """
    declared = read_model(model) if isinstance(model, str | os.PathLike) else model
    if not isinstance(declared, Ridge | Lasso):
        raise InputError("A regularisation path needs a Ridge or a Lasso model.")
    priors = {key: prior for key, prior in declared.priors.items() if key not in ("coef", "scale")}
    source = declared.source(data)
    if penalties is None:
        additive = declared.but(penalty=1.0, priors=priors).bind(source).additive
        penalties = np.geomspace(*penalty_range(additive), DEFAULT_STEPS).tolist()
    modes = []
    with progress("Following the path", len(penalties)) as advance:
        for penalty in penalties:
            penalised = declared.but(penalty=penalty, priors=priors)
            with without_progress():
                modes.append(fit(penalised, source, "map", seed=0).summary()["mode"])
            advance()
    return pd.DataFrame(modes, pd.Index(penalties, name="penalty"))
