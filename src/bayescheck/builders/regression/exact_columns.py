"""Linear maps from a regression's latent vector, which all its exact posteriors share."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayescheck.builders.regression.linear import Linear
from bayescheck.core.arrays import Array


def reported_map(linear: Linear) -> tuple[Any, Array]:
    """A sparse matrix and a shift that give the layout's columns, less the scalars."""
    prior, centre = linear.prior, np.array([0.0, *linear.prior.centre])
    size = len(prior.free) + sum(linear.effect_sizes)
    order = np.r_[np.argsort(prior.free), len(prior.free) : size]
    matrix, shift = sparse.eye_array(size, format="csr")[order], np.zeros(size)
    if not prior.columns[0].is_fixed:
        uncentring = np.pad(centre[prior.free], (0, size - len(prior.free)))
        matrix = matrix - sparse.csr_array(np.eye(size, 1)) @ sparse.csr_array(uncentring[None])
        shift[0] = -centre @ prior.fixed_weights
    classes = sparse.eye_array(linear.width)
    return sparse.csr_array(sparse.kron(matrix, classes)), np.repeat(shift, linear.width)


def columns_at(linear: Linear, rows: pd.DataFrame) -> tuple[Array, Array]:
    """The free weights' columns, and the part of η that is known."""
    columns, fixed = linear.columns(linear.design.matrix(rows))
    return columns, fixed + linear.response.offsets(rows)


def rows_in_memory(linear: Linear) -> int:
    """How many rows can be left out in turn: none, if the table was streamed."""
    return linear.count if linear.streamed_factor is None else 0
