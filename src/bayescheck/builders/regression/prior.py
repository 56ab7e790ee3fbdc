"""The priors of one regression, once they are settled."""

from dataclasses import dataclass
from functools import cached_property
from graphlib import TopologicalSorter
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayescheck.builders.regression.ties import Tie
from bayescheck.builders.tape import Form
from bayescheck.core.arrays import Array, Json
from bayescheck.core.priors import Parameter, Prior, as_prior


class Block(NamedTuple):
    """Columns whose priors share a form, and so are one variable of the plain model."""

    form: Form
    tied: bool
    columns: tuple[int, ...]


@dataclass(frozen=True)
class LinearPrior:
    """Priors on the weights of the centred columns, and on every scalar.

    The first weight is the intercept at `centre`, and the others are (I + shear) · coef. Under a
    stated prior, a weight is the reported parameter itself. A model with no intercept has its
    first weight fixed at zero.
    """

    columns: tuple[Prior, ...]
    centre: tuple[float, ...]
    scalars: tuple[Parameter, ...]
    """The family's parameters, then `scale` and `slab` if in use, then the groups' sds."""
    tie: Tie | None
    """What multiplies the width of the tied columns' priors."""
    tied: tuple[bool, ...]
    unit: float
    """The outcome's spread on the scale of the linear predictor."""
    shear: tuple[tuple[int, int, float], ...] = ()
    """Entries by row and column: what a product or a power adds to a lower term's weight."""

    @cached_property
    def to_weights(self) -> sparse.csr_array:
        """From the intercept and the coefficients to the weights."""
        size = len(self.columns)
        centring = ((-1, column, mean) for column, mean in enumerate(self.centre))
        rows, columns, values = np.reshape([*centring, *self.shear], (-1, 3)).T
        places = rows.astype(int) + 1, columns.astype(int) + 1
        return sparse.eye_array(size, format="csr") + sparse.csr_array(
            (values, places), (size, size)
        )

    @cached_property
    def from_weights(self) -> sparse.csr_array:
        """Its inverse. The series ends, since each term shifts only those of lower degree."""
        inverse = power = sparse.eye_array(len(self.columns), format="csr")
        step = inverse - self.to_weights
        while (power := power @ step).count_nonzero():
            inverse = inverse + power
        return inverse

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        """The free columns in the plain model's order: the intercept, then by form."""

        def kind(column: int) -> tuple[bool, Form, bool]:
            return column > 0, Form.of(self.columns[column]), self.tied[column]

        free = sorted((at for at, prior in enumerate(self.columns) if not prior.is_fixed), key=kind)
        return tuple(Block(form, tied, tuple(run)) for (_, form, tied), run in groupby(free, kind))

    @cached_property
    def free(self) -> Array:
        return np.array([column for block in self.blocks for column in block.columns], dtype=int)

    @cached_property
    def fixed_weights(self) -> Array:
        """Each column's fixed weight, and zero for the free ones."""
        return np.array([prior.values[0] if prior.is_fixed else 0.0 for prior in self.columns])

    @cached_property
    def free_scalars(self) -> tuple[Parameter, ...]:
        return tuple(scalar for scalar in self.scalars if not scalar.is_fixed)

    @property
    def is_gaussian(self) -> bool:
        """Whether the weights are normal or flat, given the scalars."""
        forms = {block.form.distribution for block in self.blocks}
        return forms <= {"Normal", "Flat"} and self.tie != "horseshoe"

    @property
    def is_bounded(self) -> bool:
        """Whether any free weight is confined to part of the real line."""
        return any(np.isfinite(self.columns[column].support).any() for column in self.free)

    @cached_property
    def normal_stand_in(self) -> tuple[Array, Array]:
        """The mean and precision of a normal like each free column's prior, before any tie.

        It is the prior itself where that is normal or flat.
        """
        pairs = {prior: _normal_like(prior) for prior in set(self.columns) if not prior.is_fixed}
        mean, precision = np.reshape([pairs[self.columns[at]] for at in self.free], (-1, 2)).T
        return mean, precision

    def scalar_values(self, free: Array) -> dict[str, Any]:
        """Every scalar by name, from the free ones' unconstrained values along the last axis."""
        fixed = {scalar.name: scalar.fixed_value for scalar in self.scalars if scalar.is_fixed}
        return fixed | {
            s.name: s.constrain(free[..., at]) for at, s in enumerate(self.free_scalars)
        }

    def to_json(self) -> Json:
        return {
            "columns": [prior.text() for prior in self.columns],
            "centre": self.centre,
            "scalars": [[s.name, s.prior.text(), s.squared] for s in self.scalars],
            "tie": self.tie,
            "tied": self.tied,
            "unit": self.unit,
            "shear": self.shear,
        }

    @classmethod
    def from_json(cls, state: Json) -> "LinearPrior":
        return cls(
            tuple(map(as_prior, state["columns"])),
            tuple(state["centre"]),
            tuple(Parameter(name, as_prior(text), on) for name, text, on in state["scalars"]),
            state["tie"],
            tuple(state["tied"]),
            state["unit"],
            _read_shear(state.get("shear", ())),
        )


def _read_shear(stored: Any) -> tuple[tuple[int, int, float], ...]:
    shear = tuple((int(row), int(column), float(value)) for row, column, value in stored)
    order: TopologicalSorter[int] = TopologicalSorter()
    for row, column, _ in shear:
        order.add(column, row)
    # A damaged file with a cycle, which raises here, would make the inverse's series endless.
    order.prepare()
    return shear


def _normal_like(prior: Prior) -> tuple[float, float]:
    if prior.is_flat:
        return 0.0, 0.0
    if prior.name == "Normal":
        return prior.values[0], prior.values[1] ** -2
    low, middle, high = prior.quantile(np.array([0.16, 0.5, 0.84]))
    return middle, (2 / (high - low)) ** 2
