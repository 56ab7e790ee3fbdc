"""Regularisation paths."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayescheck.builders import Lasso, Ridge
from bayescheck.builders.regression.penalties import penalty_range
from bayescheck.data import TableLike
from bayescheck.errors import InputError
from bayescheck.progress import progress
from bayescheck.workflow.verbs import fit

DEFAULT_STEPS = 40


def path(
    model: Ridge | Lasso, data: TableLike | None = None, penalties: Sequence[float] | None = None
) -> pd.DataFrame:
    """The posterior mode at each penalty λ on the raw columns: one row a penalty.

    By default they fall from one that leaves almost nothing to one that shrinks almost nothing.
    """
    if not isinstance(model, Ridge | Lasso):
        raise InputError("A regularisation path needs a Ridge or a Lasso model.")
    priors = {key: prior for key, prior in model.priors.items() if key not in ("coef", "scale")}
    source = model.source(data)
    if penalties is None:
        linear = model.but(penalty=1.0, priors=priors).bind(source).linear
        penalties = np.geomspace(*penalty_range(linear), DEFAULT_STEPS).tolist()
    modes = []
    with progress("Following the path", len(penalties)) as advance:
        for penalty in penalties:
            penalised = model.but(penalty=penalty, priors=priors)
            modes.append(fit(penalised, source, "map", seed=0).summary()["mode"])
            advance()
    return pd.DataFrame(modes, pd.Index(penalties, name="penalty"))
