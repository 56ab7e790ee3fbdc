"""Linear maps from a regression's latent vector, which all its exact posteriors share."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayescheck.builders.regression.linear import Linear
from bayescheck.core.arrays import Array


def reported_map(linear: Linear) -> tuple[Any, Array]:
    """A sparse matrix and a shift that give the layout's columns, less the scalars."""
    prior, effects = linear.prior, sum(linear.effect_sizes)
    reported = prior.from_weights[np.sort(prior.free)]
    matrix = sparse.block_diag([reported[:, prior.free], sparse.eye_array(effects)])
    shift = np.pad(reported @ prior.fixed_weights, (0, effects))
    classes = sparse.eye_array(linear.width)
    return sparse.csr_array(sparse.kron(matrix, classes)), np.repeat(shift, linear.width)


def columns_at(linear: Linear, rows: pd.DataFrame) -> tuple[Array, Array]:
    """The free weights' columns, and the part of η that is known."""
    columns, fixed = linear.columns(linear.design.matrix(rows))
    return columns, fixed + linear.response.offsets(rows)


def rows_in_memory(linear: Linear) -> int:
    """How many rows can be left out in turn: none, if the table was streamed."""
    return linear.count if linear.streamed_factor is None else 0
