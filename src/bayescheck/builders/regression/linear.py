"""A regression as arrays: what its densities, its exact posterior and its mode are made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayescheck.builders.latent import LatentGaussian, distinct_rows
from bayescheck.builders.regression.centring import ROUNDING
from bayescheck.builders.regression.defaults import group_sd_labels
from bayescheck.builders.regression.prior import LinearPrior
from bayescheck.builders.regression.ties import RELATIVE_SCALE, multiplier
from bayescheck.builders.response import Response
from bayescheck.core.arrays import Array
from bayescheck.core.layout import Layout, Variable
from bayescheck.data import Design, triangular_factor


@dataclass(frozen=True, eq=False)
class Linear:
    """η = the centred columns of [1, X] · weights + group effects + offset.

    The *latent* vector is the free weights in the order of `prior.free`, then each grouping
    factor's effects (all levels of its first effect, then of the next), with classes innermost.
    """

    design: Design
    response: Response
    prior: LinearPrior
    rows: pd.DataFrame
    predictors: Array
    y: Array
    streamed_factor: Array | None
    """The triangular factor of [1, X, y] over a table of which `rows` is only a sample."""
    count: int

    @property
    def width(self) -> int:
        return self.response.width

    @property
    def is_compressed(self) -> bool:
        return self.response.family.name == "normal" and not self.design.groups

    @cached_property
    def group_sds(self) -> list[str]:
        return [f"group_sd[{label}]" for g in self.design.groups for label in group_sd_labels(g)]

    @cached_property
    def effect_sizes(self) -> list[int]:
        """How many levels each of `group_sds` governs."""
        return [len(group.levels) for group in self.design.groups for _ in group.effects]

    @cached_property
    def layout(self) -> Layout:
        design, prior = self.design, self.prior
        classes = {"class": self.response.classes[1:]} if self.has_classes else {}
        terms = tuple(design.labels[column - 1] for column in self.reported_columns)
        levels = tuple(
            f"{group.name}={level}" + ("" if effect == "1" else f":{effect}")
            for group in design.groups
            for effect in group.effects
            for level in group.levels
        )
        free = ["scale" if s.name == RELATIVE_SCALE else s.name for s in prior.free_scalars]
        group_sds = tuple(name[len("group_sd[") : -1] for name in free if name in self.group_sds)
        variables = [
            *([] if prior.columns[0].is_fixed else [Variable("intercept", classes)]),
            Variable("coef", {"term": terms} | classes),
            *(Variable(name) for name in free if name != "slab" and name not in self.group_sds),
            Variable("group_sd", {"group_term": group_sds}),
            Variable("group", {"group_level": levels} | classes),
        ]
        if prior.tie == "horseshoe":
            shrunk = tuple(design.labels[column - 1] for column in np.flatnonzero(prior.tied))
            variables += [
                Variable("slab", reported=False),
                Variable("local_scale", {"shrunk_term": shrunk} | classes, reported=False),
            ]
        return Layout(tuple(variable for variable in variables if variable.size))

    @property
    def has_classes(self) -> bool:
        return self.response.has_classes

    @cached_property
    def reported_columns(self) -> Array:
        """The columns of [1, X] whose weights `coef` holds."""
        return np.sort(self.prior.free[self.prior.free > 0])

    def centred(self, predictors: Array, ones: Array | None = None) -> Array:
        """The columns that the weights multiply."""
        whole = np.empty((len(predictors), predictors.shape[1] + 1), order="F")
        whole[:, 0] = 1.0 if ones is None else ones
        np.subtract(predictors, whole[:, :1] * np.array(self.prior.centre), out=whole[:, 1:])
        if self.prior.shear:
            whole[:, 1:] = whole[:, 1:] @ self.prior.from_weights[1:, 1:]
        return whole

    def columns(self, predictors: Array, ones: Array | None = None) -> tuple[Array, Array]:
        """The free ones of the centred columns, and what the fixed ones add to η."""
        whole = self.centred(predictors, ones)
        in_order = np.array_equal(self.prior.free, np.arange(whole.shape[1]))
        free = whole if in_order else np.asfortranarray(whole[:, self.prior.free])
        return free, whole @ self.prior.fixed_weights

    def _exact_columns(self, predictors: Array, ones: Array | None = None) -> tuple[Array, Array]:
        """With zeros where lower terms span a column, or rounding would pass for information."""
        columns, fixed = self.columns(predictors, ones)
        if self.prior.shear:
            sizes = np.r_[0.0, np.linalg.norm(predictors, axis=0)][self.prior.free]
            columns[:, np.linalg.norm(columns, axis=0) <= ROUNDING * sizes] = 0
        return columns, fixed

    def group_design(
        self, rows: pd.DataFrame, indexes: Sequence[Array] | None = None
    ) -> sparse.csr_array:
        """From the group effects to η. The row of a level unseen in training is empty."""
        blocks = []
        for at, group in enumerate(self.design.groups):
            index, levels = indexes[at] if indexes else group.index(rows), len(group.levels)
            known = np.flatnonzero(index < levels)
            blocks += [
                sparse.csr_array((column[known], (known, index[known])), (len(rows), levels))
                for column in group.matrix(rows).T
            ]
        return sparse.hstack(blocks, format="csr")

    @cached_property
    def kept(self) -> tuple[Array | slice, Array]:
        """The distinct rows, and how often each occurs."""
        rows, response = self.rows, self.response
        groups = [part for g in self.design.groups for part in (g.index(rows), g.matrix(rows))]
        side = response.offsets(rows), *response.given(rows).values()
        return distinct_rows(self.y, self.predictors, *side, *groups)

    @cached_property
    def fixed_part(self) -> LatentGaussian:
        """The likelihood over the free weights alone, in as few rows as hold all that it says.

        With normal noise and no groups, the rows are those of the triangular factor of
        [1, X, y], which have the same sum of squared residuals for all weights.
        """
        response, offsets = self.response, self.response.offsets(self.rows)
        if self.is_compressed:
            factor = self.streamed_factor
            if factor is None:
                whole = np.column_stack([np.ones(self.count), self.predictors, self.y - offsets])
                factor = triangular_factor(whole) if self.count > whole.shape[1] else whole
            columns, fixed = self._exact_columns(factor[:, 1:-1], ones=factor[:, 0])
            return LatentGaussian(
                response.family,
                columns,
                factor[:, -1],
                fixed,
                np.ones(len(factor)),
                rows_without_residual=self.count - len(factor),
            )
        kept, repeats = self.kept
        columns, fixed = self._exact_columns(self.predictors[kept])
        given = {key: column[kept] for key, column in response.given(self.rows).items()}
        return LatentGaussian(
            response.family,
            columns,
            self.y[kept],
            fixed + offsets[kept],
            repeats,
            given,
            self.width,
        )

    @cached_property
    def likelihood(self) -> LatentGaussian:
        """The likelihood over the whole latent vector."""
        if not self.design.groups:
            return self.fixed_part
        blocks = [self.fixed_part.design, self.group_design(self.rows.iloc[self.kept[0]])]
        design = sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")
        return LatentGaussian(**(vars(self.fixed_part) | {"design": design}))

    def latent_prior(self, scalars: Mapping[str, float]) -> tuple[Array, Array]:
        """The mean and precision of the latent vector's normal stand-in, given the scalars."""
        mean, precision = self.prior.normal_stand_in
        tied = np.array(self.prior.tied)[self.prior.free]
        precision = precision / np.where(tied, multiplier(self.prior.tie, scalars) ** 2, 1)
        effects = np.repeat([scalars[name] ** -2 for name in self.group_sds], self.effect_sizes)
        return (
            np.repeat(np.concatenate([mean, np.zeros(len(effects))]), self.width),
            np.repeat(np.concatenate([precision, effects]), self.width),
        )

    def with_weights(self, values: Array, matrix: sparse.csr_array) -> Array:
        """The values, with intercept and coefficients mapped by one of the prior's matrices."""
        prior, values = self.prior, values.copy()
        free, size = np.sort(prior.free), len(prior.free) * self.width
        weights = np.empty((len(values), len(prior.columns), self.width))
        weights[:] = prior.fixed_weights[:, None]
        weights[:, free] = values[:, :size].reshape(len(values), -1, self.width)
        values[:, :size] = _mapped(matrix, weights)[:, free].reshape(len(values), size)
        return values

    def report(
        self, latent: Array, scalars: Mapping[str, Any], local: Array | None = None
    ) -> Array:
        """Values in the layout, from (draws, latent) and each scalar's draws."""
        count, free = len(latent), self.prior.free
        latent = latent.reshape(count, -1, self.width)
        weights = np.empty((count, len(self.prior.columns), self.width))
        weights[:] = self.prior.fixed_weights[:, None]
        weights[:, free] = latent[:, : len(free)]
        drawn = {s.name: np.broadcast_to(scalars[s.name], count) for s in self.prior.free_scalars}
        if RELATIVE_SCALE in drawn:
            drawn["scale"] = drawn[RELATIVE_SCALE] * scalars["sigma"]
        weights = _mapped(self.prior.from_weights, weights)
        arrays = drawn | {
            "intercept": weights[:, 0],
            "coef": weights[:, self.reported_columns],
            "group_sd": np.array([drawn[name] for name in self.group_sds if name in drawn]).T,
            "group": latent[:, len(free) :],
            "local_scale": np.asarray(local),
        }
        return self.layout.pack(arrays, count)

    def unreport(self, values: Array) -> tuple[Array, dict[str, Array]]:
        """The inverse of `report`: (draws, latent, classes), and every scalar's draws."""
        count, named = len(values), self.layout.unpack(values)
        weights = np.empty((count, len(self.prior.columns), self.width))
        weights[:] = self.prior.fixed_weights[:, None]
        if "coef" in named:
            weights[:, self.reported_columns] = named["coef"].reshape(count, -1, self.width)
        if "intercept" in named:
            weights[:, 0] = named["intercept"].reshape(count, self.width)
        weights = _mapped(self.prior.to_weights, weights)
        effects = named.get("group", np.empty((count, 0))).reshape(count, -1, self.width)
        free_sds = iter(named.get("group_sd", np.empty((count, 0))).T)
        scalars: dict[str, Array] = {}
        for scalar in self.prior.scalars:
            if scalar.is_fixed:
                scalars[scalar.name] = np.full(count, scalar.fixed_value)
            elif scalar.name == RELATIVE_SCALE:
                scalars[scalar.name] = named["scale"] / scalars["sigma"]
            else:
                is_sd = scalar.name in self.group_sds
                scalars[scalar.name] = next(free_sds) if is_sd else named[scalar.name]
        return np.concatenate([weights[:, self.prior.free], effects], axis=1), scalars


def _mapped(matrix: sparse.csr_array, weights: Array) -> Array:
    """The matrix times (draws, columns, classes), along the columns."""
    count, size, width = weights.shape
    by_column = weights.transpose(1, 0, 2).reshape(size, -1)
    return (matrix @ by_column).reshape(size, count, width).transpose(1, 0, 2)
