"""The cutpoints of an ordered outcome.

By default the one nearest the middle is minus an intercept, and the others lie at gaps from it.
The intercept is then a weight like any other: centred with the columns, and solved for with the
group effects. Under a stated prior there is no intercept, and each cutpoint is a scalar.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import pairwise
from math import lgamma
from typing import Any, ClassVar

import numpy as np

from bayescheck.core.arrays import Array, Json
from bayescheck.core.layout import Variable
from bayescheck.core.priors import FIXED, Parameter, make_prior, require_support
from bayescheck.core.target import Node
from bayescheck.errors import InputError
from bayescheck.terms.base import COEFFICIENTS, Scales, Term
from bayescheck.terms.constant import Constant
from bayescheck.terms.linear import Linear
from bayescheck.terms.setting import Restoring, Setting, Stated
from bayescheck.terms.writer import PriorForm

CUTPOINT, GAP = "cutpoint", "cutpoint_gap"
# The default gaps add up to this on average: about the span of the logistic's central 99%, twice.
SPAN = 20.0


@dataclass(frozen=True, eq=False)
class Cutpoints(Constant):
    """Its scalars are the gaps, and `start` holds the cutpoints' first guesses."""

    labels: tuple[str, ...]
    pivot: int
    name: ClassVar[str] = "cutpoints"
    empty_form: ClassVar[PriorForm] = PriorForm("Exponential", ("lam",))

    @property
    def stack(self) -> str:
        return CUTPOINT

    @property
    def is_vector(self) -> bool:
        return True

    @property
    def stacks(self) -> Mapping[str, tuple[Parameter, ...]]:
        return {GAP: self.parameters}

    @property
    def shown_scalars(self) -> dict[str, tuple[str, list[int]]]:
        return {}

    def guess(self, parameter: Parameter) -> float:
        return float(np.diff(self.start)[self.parameters.index(parameter)])

    @cached_property
    def arrays(self) -> dict[str, Array]:
        before = np.tri(len(self.labels), len(self.parameters), -1)
        return {"sums": (before - before[self.pivot]).T}

    def value(self, scales: Scales, data: Mapping[str, Any] | None = None) -> Any:
        values = self._from_pivot(scales, data)
        return values[:, None] if values.ndim == 2 else values

    def _from_pivot(self, scales: Scales, data: Mapping[str, Any] | None = None) -> Any:
        return (scales[GAP][..., None] * (data or self.arrays)["sums"]).sum(axis=-2)

    @property
    def variables(self) -> list[tuple[int, Variable]]:
        return [(COEFFICIENTS, Variable(CUTPOINT, {f"{CUTPOINT}_of": self.labels}))]

    def report(
        self, scales: Scales, weights: Any, earlier: Mapping[str, Any], xp: Any = np
    ) -> dict[str, Any]:
        return {CUTPOINT: self._from_pivot(scales) - earlier["intercept"]}

    def unreport(self, named: Mapping[str, Array], noise: Array) -> tuple[dict[str, Array], Array]:
        return {GAP: np.diff(named[CUTPOINT])}, noise[:, :0]

    def key_of(self, parameter: Parameter) -> str:
        return GAP

    @property
    def nodes(self) -> list[Node]:
        return [Node(CUTPOINT)]

    def state(self) -> Json:
        return super().state() | {"labels": self.labels, "pivot": self.pivot}

    @classmethod
    def restore(cls, state: Json, *_: object) -> "Cutpoints":
        own = Constant.restore(state)
        return cls(own.parameters, own.start, tuple(state["labels"]), int(state["pivot"]))


@dataclass(frozen=True, eq=False)
class StatedCutpoints(Constant):
    """Independent, given that they rise. The likelihood is zero where they do not."""

    name: ClassVar[str] = "stated_cutpoints"
    scalar_rank: ClassVar[int] = COEFFICIENTS

    @property
    def log_normaliser(self) -> float:
        return lgamma(len(self.parameters) + 1)

    def guess(self, parameter: Parameter) -> float:
        at, (low, high) = self.parameters.index(parameter), parameter.prior.support
        if low < self.start[0] and self.start[-1] < high:
            return float(self.start[at])
        return float(parameter.prior.quantile((at + 0.5) / len(self.parameters)))

    def arrange(self, scales: Scales) -> None:
        scales[CUTPOINT].sort(axis=-1)


@dataclass(frozen=True, eq=False)
class UnderCutpoints(Linear):
    """Its intercept is reported as minus the cutpoint at `pivot`, whose label is `between`."""

    pivot: int = 0
    between: str = ""
    name: ClassVar[str] = "under_cutpoints"

    @property
    def variables(self) -> list[tuple[int, Variable]]:
        return [(rank, own) for rank, own in super().variables if own.name != "intercept"]

    def unreport(self, named: Mapping[str, Array], noise: Array) -> tuple[dict[str, Array], Array]:
        return super().unreport({**named, "intercept": -named[CUTPOINT][:, [self.pivot]]}, noise)

    def mapped(self, named: Mapping[str, Array], matrix: Any) -> dict[str, Array]:
        moved = super().mapped({**named, "intercept": 0 * named[CUTPOINT][:, :1]}, matrix)
        return {CUTPOINT: named[CUTPOINT] - moved.pop("intercept")} | moved

    @cached_property
    def keys(self) -> list[str]:
        return [CUTPOINT, *super().keys[1:]]

    def _text(self, column: int) -> str:
        if column:
            return super()._text(column)
        own = self.columns[0]
        own = own if own.is_flat else make_prior("Normal", 0 - own.values[0], own.values[1])
        return f"{own} for {self.between}" + ", at the predictors' means" * any(self.centres.means)

    def rank_of(self, key: str) -> int:
        return COEFFICIENTS if key == CUTPOINT else super().rank_of(key)

    def is_default(self, key: str, stated: Collection[str]) -> bool:
        return key == CUTPOINT or super().is_default(key, stated)

    def state(self) -> Json:
        return super().state() | {"pivot": self.pivot, "between": self.between}

    @classmethod
    def restore(cls, state: Json, given: Restoring) -> "UnderCutpoints":
        return replace(
            super().restore(state, given), pivot=state["pivot"], between=state["between"]
        )


def stated_for_cutpoints(stated: Stated, has_intercept: bool) -> Stated:
    """With the intercept fixed at zero, if the cutpoints have a prior of their own."""
    if "intercept" in stated.priors or not has_intercept:
        raise InputError(
            "An ordered outcome has cutpoints in place of an intercept, so there is none to remove "
            "or to give a prior. Leave out any 0 or -1, and state priors for `cutpoint`."
        )
    if stated.first(CUTPOINT) is None:
        return stated
    return replace(stated, priors={**stated.priors, "intercept": make_prior(FIXED, 0)})


def settle_cutpoints(linear: Any, setting: Setting, start: Array) -> tuple[Term, Constant]:
    """η's coefficients as they stand under the cutpoints, and those."""
    classes, stated = setting.response.classes, setting.stated
    labels = tuple(f"{low}|{high}" for low, high in pairwise(classes))
    prior = stated.first(CUTPOINT)
    gap = prior or stated.first(GAP) or make_prior("Exponential", len(classes) / SPAN)
    if gap.is_fixed or gap.is_flat:
        raise InputError(f"Cutpoints take a proper prior, such as Normal(0, 5), not {gap}.")
    if prior:
        parameters = tuple(Parameter(f"{CUTPOINT}[{label}]", prior) for label in labels)
        return replace(linear, has_intercept=False), StatedCutpoints(parameters, start.tolist())
    pivot = int(np.abs(start).argmin())
    gaps = tuple(Parameter(f"{GAP}[{at}]", require_support(GAP, gap, 0)) for at in classes[1:-1])
    own = {field.name: getattr(linear, field.name) for field in fields(linear)}
    return (
        UnderCutpoints(**own, pivot=pivot, between=labels[pivot]),
        Cutpoints(gaps, start.tolist(), labels, pivot),
    )
