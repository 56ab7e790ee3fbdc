"""A generated posterior, and the register of their kinds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array

type Rng = np.random.Generator
type Draws = dict[str, Array]
type Truth = Callable[[Rng], Draws]

WEIGHTS = "the weights"
"""The key under which a truth gives its draws' weights, if they differ."""


@dataclass(frozen=True)
class Case:
    model: Any
    data: pd.DataFrame | None = None
    truth: Truth | None = None
    """Draws of each variable. Without it, the truth is a long NUTS run that passes its checks."""
    has_moments: bool = True
    """Where a variance is infinite, the median and the central 68% interval stand in."""
    is_reachable: bool = True
    """False if it has a mode in whose basin the prior puts next to nothing."""
    var_names: tuple[str, ...] | None = None
    invariants: Callable[[Draws], Draws] = lambda _: {}
    """More to grade: what no swap of labels or signs changes."""


def table(predictors: Array, y: Array) -> pd.DataFrame:
    columns = np.reshape(predictors, (len(y), -1))
    return pd.DataFrame({f"x{at}": column for at, column in enumerate(columns.T)} | {"y": y})


def log_uniform(rng: Rng, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))
