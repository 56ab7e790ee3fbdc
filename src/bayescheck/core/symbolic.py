"""Functions that serve both NumPy and a graph. `xp` is NumPy or `pytensor.tensor`."""

from typing import Any

import numpy as np
from scipy import special

from bayescheck.core.arrays import Tensor

TINY = 1e-300


def log_gamma(x: Tensor, xp: Any) -> Tensor:
    return special.gammaln(x) if xp is np else xp.gammaln(x)


def log_sigmoid(x: Tensor, xp: Any) -> Tensor:
    return special.log_expit(x) if xp is np else -xp.softplus(-x)


def log_normal_cdf(x: Tensor, xp: Any) -> Tensor:
    return special.log_ndtr(x) if xp is np else xp.log(xp.erfc(-x * 0.5**0.5)) - np.log(2)


def log_rest(log_chance: Tensor, xp: Any) -> Tensor:
    """log(1 − p), from log p."""
    return xp.log(-xp.expm1(log_chance))
