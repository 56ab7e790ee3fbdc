"""A multivariate normal for PyMC that is sampled non-centred, but is itself the free variable.

PyMC redraws from the prior any free variable that a trace lacks. Were the whitened values free, a
trace would need them, at the cost of a Cholesky factor for each draw.
"""

from math import log, pi
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from bayescheck.core.arrays import Tensor


class Whitening(Transform):
    name = "whitened"
    ndim_supp = 1

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return _standardised(value, *inputs[-2:])

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        mean, root = inputs[-2:]
        return mean + root @ value

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.log(pt.diagonal(inputs[-1])).sum()


def whitened_normal(name: str, mean: Tensor, root: Tensor, dims: Any) -> Tensor:
    """The covariance is root · rootᵀ, with `root` lower triangular."""
    variable = pm.CustomDist.dist(
        mean,
        root,
        logp=_log_density,
        random=_draw,
        support_point=lambda rv, size, mean, root: mean,
        signature="(n),(n,n)->(n)",
    )
    return pm.modelcontext(None).register_rv(
        variable, name, dims=dims, default_transform=Whitening()
    )


def _standardised(value: Tensor, mean: Tensor, root: Tensor) -> Tensor:
    return pt.linalg.solve_triangular(root, value - mean, lower=True, b_ndim=1)


def _log_density(value: Tensor, mean: Tensor, root: Tensor) -> Tensor:
    squares = pt.square(_standardised(value, mean, root))
    return -(squares / 2 + pt.log(pt.diagonal(root)) + log(2 * pi) / 2).sum()


def _draw(mean: Any, root: Any, rng: Any = None, size: Any = None) -> Any:
    shape = mean.shape if size is None else (*size, mean.shape[-1])
    return mean + (root @ rng.standard_normal(shape)[..., None])[..., 0]
