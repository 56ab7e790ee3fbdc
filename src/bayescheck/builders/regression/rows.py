"""A regression's linear predictor at any rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayescheck.builders.regression.defaults import group_sd_labels
from bayescheck.builders.regression.linear import Linear
from bayescheck.core.arrays import Array
from bayescheck.core.predictive import Latent


def latent_at(
    linear: Linear,
    values: Array,
    rows: pd.DataFrame,
    rng: np.random.Generator | None = None,
    indexes: Sequence[Array] | None = None,
) -> Latent:
    """An unseen group adds its effects' variance; or, given `rng`, one draw shared by its rows.

    `indexes` takes the place of the rows' own levels in each grouping factor.
    """
    latent, scalars = linear.unreport(values)
    columns, fixed = linear.columns(linear.design.matrix(rows))
    count, free = len(values), columns.shape[1]
    by_class = latent.transpose(0, 2, 1).reshape(count * linear.width, -1)
    eta = by_class[:, :free] @ columns.T
    eta += fixed + linear.response.offsets(rows)
    indexes = indexes or [group.index(rows) for group in linear.design.groups]
    if indexes:
        eta += by_class[:, free:] @ linear.group_design(rows, indexes).T
    variance = None
    for group, index in zip(linear.design.groups, indexes, strict=True):
        unseen = index - len(group.levels)
        if unseen.max(initial=-1) < 0:
            continue
        levels, level_of_row = np.unique(unseen, return_inverse=True)
        for label, column in zip(group_sd_labels(group), group.matrix(rows).T, strict=True):
            sd = np.outer(
                np.repeat(scalars[f"group_sd[{label}]"], linear.width), column * (unseen >= 0)
            )
            if rng is None:
                variance = sd**2 if variance is None else variance + sd**2
            else:
                eta += sd * rng.standard_normal((len(eta), len(levels)))[:, level_of_row]

    def classes_last(array: Array) -> Array:
        if not linear.has_classes:
            return array
        return array.reshape(count, linear.width, len(rows)).transpose(0, 2, 1)

    auxiliary = {name: scalars[name][:, None] for name in linear.response.family.parameter_names}
    return Latent(
        classes_last(eta),
        None if variance is None else classes_last(variance),
        auxiliary | linear.response.given(rows),
    )
