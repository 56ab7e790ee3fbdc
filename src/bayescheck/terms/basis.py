"""Columns whose weights share a learned sd: the simplest way to write a term of your own."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayescheck.core.arrays import Array, Json, Tensor
from bayescheck.core.gaussian import Entries, GaussianBlock
from bayescheck.core.layout import Variable
from bayescheck.core.priors import Parameter
from bayescheck.core.target import Node
from bayescheck.errors import InputError
from bayescheck.terms.base import EFFECTS, Scales, Term
from bayescheck.terms.setting import Restoring, Setting


class Basis(ABC):
    """Its weights are independent normals, reported as `name[1]` and on, with the sd `name_sd`.

    For any other fixed covariance, multiply the columns by a root of it.
    """

    name: str
    inputs: tuple[str, ...]
    """The table's columns that `columns` reads."""

    @abstractmethod
    def columns(self, rows: pd.DataFrame) -> Array:
        """(rows, weights). A row's values must not depend on the other rows."""

    def fitted(self, rows: pd.DataFrame) -> Self:
        """With whatever the training rows settle, such as knots."""
        return self


@dataclass(frozen=True, eq=False)
class Bases(Term):
    """All of a predictor's, side by side."""

    bases: tuple[Basis, ...]
    sds: tuple[Parameter, ...]
    counts: tuple[int, ...]
    name: ClassVar[str] = "basis"

    @classmethod
    def settle(cls, declared: Sequence[Basis], setting: Setting) -> "Bases":
        bases = tuple(basis.fitted(setting.rows) for basis in declared)
        matrices = [_columns(basis, setting.rows) for basis in bases]
        sds = []
        for basis, matrix in zip(bases, matrices, strict=True):
            if not (size := float(np.sqrt(np.mean(np.sum(matrix**2, axis=1))))):
                raise InputError(f"The term {basis.name!r} is zero in every row. Remove it.")
            sds.append(setting.scale(f"{basis.name}_sd", size))
        return cls(bases, tuple(sds), tuple(m.shape[1] for m in matrices), classes=setting.classes)

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(name for basis in self.bases for name in basis.inputs)

    @property
    def stacks(self) -> Mapping[str, tuple[Parameter, ...]]:
        return {"basis_sd": self.sds}

    @cached_property
    def _owners(self) -> Array:
        return np.repeat(np.arange(len(self.bases)), np.multiply(self.counts, self.width))

    @cached_property
    def gaussian(self) -> GaussianBlock:
        root = Entries.diagonal(len(self._owners), self._owners + 1)
        return GaussianBlock.standard(root, self._owners, is_sparse=False)

    def root(self, scales: Scales, data: Mapping[str, Any], xp: Any = np) -> Tensor:
        return scales["basis_sd"]

    def design(self, rows: pd.DataFrame) -> Array:
        return np.hstack([_columns(basis, rows) for basis in self.bases])

    @property
    def variables(self) -> list[tuple[int, Variable]]:
        weights = (
            Variable(
                basis.name, {f"{basis.name}_column": tuple(range(1, count + 1))} | self.class_coords
            )
            for basis, count in zip(self.bases, self.counts, strict=True)
        )
        return super().variables + [(EFFECTS, variable) for variable in weights]

    @cached_property
    def shown_weights(self) -> dict[str, tuple[Any, Array | float]]:
        each = sparse.eye_array(self.size, format="csr")
        return {basis.name: (each[self._owners == at], 0.0) for at, basis in enumerate(self.bases)}

    @property
    def nodes(self) -> list[Node]:
        weights = [
            Node(basis.name, (sd.name,)) for basis, sd in zip(self.bases, self.sds, strict=True)
        ]
        return [*map(Node, self.shown_scalars), *weights]

    def state(self) -> Json:
        return {"sds": [sd.to_json() for sd in self.sds], "counts": self.counts}

    @classmethod
    def restore(cls, state: Json, given: Restoring) -> "Bases":
        rows = given.rows
        bases, sds = (
            tuple(basis.fitted(rows) for basis in given.bases),
            map(Parameter.from_json, state["sds"]),
        )
        if [_columns(basis, rows[:1]).shape[1] for basis in bases] != list(state["counts"]):
            raise InputError("These terms do not give the columns that the fit was made with.")
        return cls(bases, tuple(sds), tuple(state["counts"]), classes=given.classes)


def _columns(basis: Basis, rows: pd.DataFrame) -> Array:
    matrix = np.asarray(basis.columns(rows), dtype=float)
    if matrix.ndim != 2 or len(matrix) != len(rows) or not np.isfinite(matrix).all():
        raise InputError(
            f"The term {basis.name!r} must give a matrix of finite numbers, with a row for each of "
            f"the {len(rows):,} rows. It gave the shape {matrix.shape}."
        )
    return matrix
