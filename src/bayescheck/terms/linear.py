"""The intercept and the coefficients, under any priors."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayescheck.core.arrays import Array, Json, Tensor
from bayescheck.core.distributions import DISTRIBUTIONS
from bayescheck.core.gaussian import Entries, GaussianBlock
from bayescheck.core.layout import Variable
from bayescheck.core.priors import Parameter, Prior, as_prior, make_prior
from bayescheck.core.target import Node
from bayescheck.data.coding import Coding
from bayescheck.terms.base import COEFFICIENTS, SCALES, WORKING, Scales, Term, times
from bayescheck.terms.centring import Centres
from bayescheck.terms.setting import Restoring
from bayescheck.terms.shrinkage import Shrinkage
from bayescheck.terms.writer import PriorForm, Writer, prior_form, stacked_keywords

FEW_COLUMNS = 50
LOCAL_SCALE = make_prior("HalfCauchy", 1)
NORMAL = prior_form(make_prior("Normal"))


@dataclass(frozen=True, eq=False)
class Linear(Term):
    """Priors are on the weights of the centred columns, of which the first is the intercept's.

    Under a stated prior, a weight is the reported parameter itself. With no intercept, the first is
    fixed at zero. Only the free ones count as the term's weights, in the order of `free`.
    """

    coding: Coding
    has_intercept: bool
    columns: tuple[Prior, ...]
    shrunk: tuple[bool, ...]
    """Whether the shrinkage multiplies the width of each column's prior."""
    unit: float
    """The outcome's spread on the scale of η."""
    centres: Centres
    shrinkage: Shrinkage = field(default_factory=Shrinkage)
    name: ClassVar[str] = "linear"
    local: ClassVar[Collection[str]] = ("local_scale",)

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.coding.input_columns

    @cached_property
    def free(self) -> Array:
        """The intercept, and then the columns whose priors have one form side by side."""
        free = (at for at, prior in enumerate(self.columns) if not prior.is_fixed)
        return np.array(sorted(free, key=lambda at: (at > 0, self._form(at))), dtype=int)

    @cached_property
    def fixed(self) -> Array:
        """Each column's fixed weight, and zero for the free ones."""
        return np.array([prior.values[0] if prior.is_fixed else 0.0 for prior in self.columns])

    @cached_property
    def priors_by_weight(self) -> list[Prior]:
        return [self.columns[at] for at in np.repeat(self.free, self.width)]

    @cached_property
    def is_shrunk(self) -> Array:
        """For each weight."""
        return np.repeat(np.array(self.shrunk)[self.free], self.width)

    @cached_property
    def distributions(self) -> set[str]:
        return {prior.name for prior in self.priors_by_weight}

    @cached_property
    def stand_in(self) -> tuple[Array, Array]:
        """The mean and precision of a normal like each weight's prior, before any shrinkage."""
        pairs = {prior: _normal_like(prior) for prior in set(self.priors_by_weight)}
        mean, precision = np.reshape([pairs[prior] for prior in self.priors_by_weight], (-1, 2)).T
        return mean, precision

    def stretch(self, scales: Scales) -> Array:
        """What multiplies the width of each weight's prior."""
        shrinkage = self.shrinkage.stretch(scales)
        stretch = np.ones((*np.shape(shrinkage)[:-1], len(self.is_shrunk)))
        stretch[..., self.is_shrunk] = shrinkage
        return stretch

    @cached_property
    def stacks(self) -> Mapping[str, tuple[Parameter, ...]]:
        stacks = {scalar.name: (scalar,) for scalar in self.shrinkage.scalars}
        local = (Parameter("local_scale", LOCAL_SCALE),) * int(self.is_shrunk.sum())
        return stacks | {"local_scale": local} if self.shrinkage.is_local else stacks

    @property
    def single(self) -> Collection[str]:
        return [scalar.name for scalar in self.shrinkage.scalars]

    def guess(self, parameter: Parameter) -> float:
        return self.unit if parameter.prior.is_flat else super().guess(parameter)

    @cached_property
    def gaussian(self) -> GaussianBlock:
        (mean, precision), size = self.stand_in, len(self.is_shrunk)
        own = self.is_shrunk & self.shrinkage.is_local
        widths = np.where(own, precision, 1) ** -0.5
        bounded = {prior for prior in set(self.columns) if np.isfinite(prior.support).any()}
        return GaussianBlock(
            Entries.diagonal(size, own * own.cumsum(), widths),
            Entries.diagonal(size, self.is_shrunk & ~own, precision * widths**2),
            mean,
            (np.repeat(self.free, self.width) > 0).astype(int),
            np.zeros(size, bool),
            self.distributions <= {"Normal", "Flat"},
            {at: prior for at, prior in enumerate(self.priors_by_weight) if prior in bounded},
        )

    def root(self, scales: Scales, data: Mapping[str, Any], xp: Any = np) -> Tensor | None:
        return self.shrinkage.stretch(scales) if self.shrinkage.is_local else None

    def precision(self, scales: Scales, data: Mapping[str, Any], xp: Any = np) -> Tensor | None:
        is_shared = any(self.shrunk) and not self.shrinkage.is_local
        return self.shrinkage.stretch(scales) ** -2 if is_shared else None

    def design(self, rows: pd.DataFrame) -> Array:
        return self.coding.matrix(rows, with_ones=True)

    def centred(self, design: Array) -> tuple[Array, Array]:
        whole = self.centres.applied(design)
        in_order = np.array_equal(self.free, np.arange(whole.shape[1]))
        return whole if in_order else np.asfortranarray(whole[:, self.free]), whole @ self.fixed

    def _form(self, column: int) -> tuple[PriorForm, bool]:
        return prior_form(self.columns[column]), self.shrunk[column]

    def _runs(self, *, merged: bool) -> list[tuple[str, tuple[PriorForm, bool], list[int]]]:
        """The name, form and columns of each variable that is sampled.

        Compiled code is for any formula, so there the intercept has no variable of its own, and
        there is always one for plain normal priors.
        """
        runs = groupby(self.free.tolist(), lambda at: (at > 0 or merged, self._form(at)))
        found = [(key, list(run)) for key, run in runs]
        if merged and (not found or found[0][0][1] != (NORMAL, False)):
            found.insert(0, ((True, (NORMAL, False)), []))

        def name(at: int, is_coef: bool, shrunk: bool, columns: list[int]) -> str:
            if not is_coef:
                return "centred_intercept" if any(self.centres.means) else "intercept"
            if shrunk and self.shrinkage.is_local:
                return "coef_z"
            if merged or len(columns) < np.count_nonzero(self.free):
                return f"coef_{at}"
            return "centred_coef" if self.centres.shear else "coef"

        return [
            (name(at, is_coef, form[1], run), form, run)
            for at, ((is_coef, form), run) in enumerate(found)
        ]

    @property
    def structure(self) -> Hashable:
        forms = tuple(form for _, form, _ in self._runs(merged=True))
        return forms, type(self.shrinkage).__name__, self.shrinkage.power

    @cached_property
    def arrays(self) -> dict[str, Array]:
        return self._keywords(merged=True)

    def _keywords(self, *, merged: bool) -> dict[str, Array]:
        arrays: dict[str, Array] = {}
        for at, (_, (form, _), run) in enumerate(self._runs(merged=merged)):
            keywords = stacked_keywords(
                form, [self.columns[c] for c in np.repeat(run, self.width).astype(int)]
            )
            arrays |= {f"{at}.{key}": array for key, array in keywords.items()}
        return arrays

    def write(self, writer: Writer, scales: Scales) -> Tensor:
        data = writer.data if writer.is_compiled else writer.constants(self._keywords(merged=False))
        parts, stretch = [], self.shrinkage.stretch(scales)
        for at, (name, (form, shrunk), _) in enumerate(self._runs(merged=writer.is_compiled)):
            keywords, like = {key: data[f"{at}.{key}"] for key in form.keys}, data[f"{at}.like"]
            if shrunk and self.shrinkage.is_local:
                parts.append(
                    writer.variable(name, "Normal", {}, like) * keywords["sigma"] * stretch
                )
                continue
            if shrunk and (width := DISTRIBUTIONS[form.distribution].width):
                keywords[width] = keywords[width] * stretch
            parts.append(writer.variable(name, form.distribution, keywords, like))
            if form.distribution == "Laplace":
                writer.round_kinks(name, (parts[-1] - keywords["mu"]) / keywords["b"])
        return writer.xp.concatenate(parts) if parts else writer.xp.zeros(0)

    def sampled(self, scales: Scales, weights: Array) -> dict[str, Array]:
        if self.shrinkage.is_local:
            weights = weights / (self.gaussian.root.factors * self.stretch(scales))
        runs = self._runs(merged=False)
        parts = np.split(
            weights, np.cumsum([len(run) * self.width for _, _, run in runs], dtype=int), axis=1
        )
        return {name: part for (name, _, _), part in zip(runs, parts, strict=False)}

    def draw(self, scales: Scales, count: int, rng: np.random.Generator) -> Array:
        weights, mean = np.empty((count, self.size)), self.stand_in[0]
        for at, prior in enumerate(self.priors_by_weight):
            weights[:, at] = prior.draw(count, rng)
        return mean + (weights - mean) * self.stretch(scales)

    @cached_property
    def shown_scalars(self) -> dict[str, tuple[str, list[int]]]:
        # A scale that is sampled in units of the noise is not reported as it is.
        shown = super().shown_scalars
        return {
            name: own for name, own in shown.items() if name != "scale" or not self.shrinkage.power
        }

    @property
    def variables(self) -> list[tuple[int, Variable]]:
        def labels(columns: Array) -> tuple[str, ...]:
            return tuple(self.coding.labels[at - 1] for at in np.sort(columns) if at)

        classes, free = (
            self.class_coords,
            {p.name for p in self.shrinkage.scalars if not p.is_fixed},
        )
        found = [(COEFFICIENTS, Variable("intercept", classes))] * (0 in self.free)
        found += [(COEFFICIENTS, Variable("coef", {"term": labels(self.free)} | classes))]
        found += [(SCALES, Variable("scale"))] * ("scale" in free)
        if self.shrinkage.is_local:
            shrunk = {"shrunk_term": labels(np.flatnonzero(self.shrunk))} | classes
            found += [
                (WORKING, Variable("slab", reported=False)),
                (WORKING, Variable("local_scale", shrunk, reported=False)),
            ]
        return [(rank, variable) for rank, variable in found if variable.size]

    def by_class(self, matrix: Any, rows: Array, columns: Array) -> tuple[Any, Array]:
        """Part of one of the centres' matrices, and what the fixed weights add to its rows."""
        # A sparse matrix's overhead would be a tenth of a small fit.
        own = (matrix.toarray() if len(self.columns) <= FEW_COLUMNS else matrix)[rows]
        part = own[:, columns]
        if self.width > 1:
            part = sparse.kron(part, sparse.eye_array(self.width), format="csr")
        return part, np.repeat(own @ self.fixed, self.width)

    def mapped(self, named: Mapping[str, Array], matrix: Any) -> dict[str, Array]:
        """Draws of the intercept and coefficients, through one of the centres' matrices."""
        if not self.size:
            return {}
        part, shift = self.by_class(matrix, np.sort(self.free), np.sort(self.free))
        moved = times(part, np.hstack([named[name] for name in self.shown_weights])) + shift
        ends = np.cumsum([named[name].shape[1] for name in self.shown_weights])
        return dict(zip(self.shown_weights, np.split(moved, ends, axis=1), strict=False))

    @cached_property
    def shown_weights(self) -> dict[str, tuple[Any, Array | float]]:
        shown = {"intercept": self.free[self.free == 0], "coef": np.sort(self.free[self.free > 0])}
        return {
            name: self.by_class(self.centres.to_raw, rows, self.free)
            for name, rows in shown.items()
            if len(rows)
        }

    @cached_property
    def _from_shown(self) -> tuple[Any, Array]:
        return self.by_class(self.centres.from_raw, self.free, np.sort(self.free))

    def report(
        self, scales: Scales, weights: Any, earlier: Mapping[str, Any], xp: Any = np
    ) -> dict[str, Any]:
        named = super().report(scales, weights, earlier, xp)
        return (
            named | {"scale": scales["scale"] * scales["noise"]}
            if self._has_relative_scale
            else named
        )

    def unreport(self, named: Mapping[str, Array], noise: Array) -> tuple[dict[str, Array], Array]:
        (scales, shown), (matrix, shift) = super().unreport(named, noise), self._from_shown
        if self._has_relative_scale:
            scales["scale"] = named["scale"] / noise
        return scales, times(matrix, shown) + shift

    @property
    def _has_relative_scale(self) -> bool:
        return self.shrinkage.is_learned and self.shrinkage.power > 0

    @cached_property
    def keys(self) -> list[str]:
        """The key under which each column's prior is shown: `coef` where all share one."""
        labels = self.coding.labels
        alike = (
            len(set(zip(self.columns[1:], self.shrunk[1:], strict=True))) == 1 < len(labels)
            and not self.centres.shear
        )
        shared = (alike or (self.shrinkage.is_learned and shrunk) for shrunk in self.shrunk[1:])
        return [
            "intercept",
            *(
                "coef" if one else f"coef[{label}]"
                for label, one in zip(labels, shared, strict=True)
            ),
        ]

    @property
    def priors(self) -> dict[str, str]:
        columns = range(not self.has_intercept, len(self.columns))
        priors = {self.keys[at]: self._text(at) for at in columns} | super().priors
        if self._has_relative_scale:
            priors["scale"] = f"{priors['scale'][:-1]} × {self.shrinkage.noise})"
        return priors

    def _text(self, column: int) -> str:
        own = self.columns[column]
        text = self.shrinkage.text(own) if self.shrunk[column] else str(own)
        if self.shrunk[column] and self.shrinkage.is_learned:
            return text
        if column == 0 and any(self.centres.means) and not own.is_flat:
            return f"{text}, at the predictors' means"
        is_averaged = column > 0 and np.diff(self.centres.from_raw.indptr[column : column + 2]) > 1
        return f"{text}, with the higher terms centred" if is_averaged else text

    def rank_of(self, key: str) -> int:
        return COEFFICIENTS if key.startswith(("intercept", "coef")) else SCALES

    def is_default(self, key: str, stated: Collection[str]) -> bool:
        if not key.startswith("coef") or key in stated:
            return key not in stated
        terms = (
            term for own, term in zip(self.keys[1:], self.coding.term_of, strict=True) if own == key
        )
        return "coef" not in stated and any(f"coef[{term}]" not in stated for term in terms)

    @property
    def is_proper(self) -> bool:
        return super().is_proper and not any(prior.is_flat for prior in self.columns)

    def log_priors(self, scales: Scales, weights: Array) -> dict[str, Array]:
        densities, mean, stretch = (
            super().log_priors(scales, weights),
            self.stand_in[0],
            self.stretch(scales),
        )
        unstretched = mean + (weights - mean) / stretch
        for at, column in enumerate(np.repeat(self.free, self.width)):
            if not (self.shrunk[column] and self.shrinkage.is_learned):
                density = self.columns[column].log_density(unstretched[:, at]) - np.log(
                    stretch[:, at]
                )
                densities[self.keys[column]] = densities.get(self.keys[column], 0.0) + density
        return densities

    @property
    def nodes(self) -> list[Node]:
        names = [variable.name for _, variable in self.variables]
        parents = {
            "intercept": self.shrinkage.parents * self.shrunk[0],
            "coef": self.shrinkage.parents,
        }
        parents["scale"] = (str(self.shrinkage.noise),) * self._has_relative_scale
        return [
            Node(name, parents.get(name, ()))
            for name in sorted(names, key=self.shown_weights.__contains__)
        ]

    def state(self) -> Json:
        return {
            "columns": [prior.text() for prior in self.columns],
            "has_intercept": self.has_intercept,
            "shrunk": self.shrunk,
            "unit": self.unit,
            "centres": self.centres.state(),
            "shrinkage": self.shrinkage.state(),
        }

    @classmethod
    def restore(cls, state: Json, given: Restoring) -> Self:
        coding = given.design.coding
        return cls(
            coding if len(state["columns"]) > 1 else coding.emptied(),
            state["has_intercept"],
            tuple(map(as_prior, state["columns"])),
            tuple(state["shrunk"]),
            state["unit"],
            Centres.restore(state["centres"]),
            Shrinkage.restore(state["shrinkage"]),
            classes=given.classes,
        )


def _normal_like(prior: Prior) -> tuple[float, float]:
    if prior.is_flat:
        return 0.0, 0.0
    if prior.name == "Normal":
        return prior.values[0], prior.values[1] ** -2
    low, middle, high = prior.quantile(np.array([0.16, 0.5, 0.84]))
    return middle, (2 / (high - low)) ** 2
