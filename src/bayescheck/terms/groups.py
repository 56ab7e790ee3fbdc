"""Effects that vary by group, for any number of grouping factors.

A level's effects are D·L·v, where D holds their sds and L is the Cholesky factor of their
correlations. L is built from partial correlations z, as Lᵢⱼ = zᵢⱼ Πₖ √(1 - zᵢₖ²) over k < j. An LKJ
prior makes each (z + 1)/2 an independent beta (Lewandowski, Kurowicka and Joe, 2009), so blocks of
any size are stacked in one vector.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayescheck.core.arrays import Array, Json, Tensor
from bayescheck.core.gaussian import Entries, GaussianBlock
from bayescheck.core.layout import Variable
from bayescheck.core.priors import LKJ, Parameter, Prior, as_prior, make_prior
from bayescheck.core.target import Node
from bayescheck.data import GroupTerm
from bayescheck.errors import InputError
from bayescheck.terms.base import EFFECTS, SCALES, WORKING, Moments, Scales, Term, times
from bayescheck.terms.centring import Centres, centre_columns
from bayescheck.terms.setting import Restoring, Setting

DEFAULT_CORRELATION = make_prior(LKJ, 1)


@dataclass(frozen=True, eq=False)
class Factor:
    """One grouping factor. Its priors are on the effects of its centred columns."""

    group: GroupTerm
    sds: tuple[Parameter, ...]
    correlation: Prior
    centres: Centres
    is_alone: Array = field(default_factory=lambda: np.zeros(0, bool))
    """Whether each level has just one training row."""

    @classmethod
    def settle(cls, group: GroupTerm, setting: Setting) -> "Factor":
        keys, stated = [f"group_sd[{label}]" for label in group.labels], setting.stated
        is_correlated = any(len(block) > 1 for block in group.blocks)
        own = stated.first(f"group_corr[{group.name}]", "group_corr") if is_correlated else None
        if own is not None and own.name != LKJ:
            raise InputError(
                f"The prior of group_corr[{group.name}] must be such as LKJ(2), not {own}. For "
                f"independent effects, write two bars, as in (1 + x || {group.name})."
            )
        matrix = group.matrix(setting.rows)
        spreads = [column.std() if np.ptp(column) else abs(column[0]) for column in matrix.T]
        if not all(spreads):
            label = group.labels[spreads.index(0)]
            raise InputError(f"The group effect {label!r} is zero in every row. Remove it.")
        centres, is_free = (
            Centres.none(len(group.slopes.labels)),
            [stated.first(key) is None for key in keys],
        )
        # A stated prior is on the effects as they are reported.
        if group.has_intercept and len(group.blocks[0]) > 1 and is_free[0] and own is None:
            columns = centre_columns(
                group.slopes, matrix, setting.rows, has_intercept=True, linked=False
            )
            joined = np.isin(np.arange(1, len(keys)), group.blocks[0])
            is_plain = not (joined.all() and all(is_free))
            centres = Centres.of(
                replace(columns, means=columns.means * joined),
                [not is_plain] * len(joined),
                has_means=True,
            )
            spreads = [
                own or other
                for own, other in zip(
                    [1.0, *columns.spreads * (not is_plain)], spreads, strict=True
                )
            ]
        return cls(
            group,
            tuple(map(setting.scale, keys, map(float, spreads))),
            own or DEFAULT_CORRELATION,
            centres,
        )

    @cached_property
    def pairs(self) -> list[tuple[int, int, float]]:
        """Each pair of correlated effects, the later first, and the beta's shape for it."""
        shape = self.correlation.values[0]
        return [
            (later, earlier, shape + (len(block) - 2 - depth) / 2)
            for block in self.group.blocks
            for place, later in enumerate(block)
            for depth, earlier in enumerate(block[:place])
        ]

    @cached_property
    def to_raw(self) -> Array:
        """From the effects of the centred columns to those that are reported."""
        start = not self.group.has_intercept
        return self.centres.to_raw.toarray()[start:, start:]

    def columns(self, rows: pd.DataFrame) -> Array:
        matrix = self.group.matrix(rows)
        return (
            self.centres.applied(matrix)
            if any(self.centres.means) or self.centres.shear
            else matrix
        )

    def covariance_root(self, values: Array) -> Array:
        """(draws, effects, effects), from the factor's part of the term's root values."""
        count = len(self.sds)
        root = np.zeros((len(values), count, count))
        root[(slice(None), *self.places.T)] = values
        return root

    @cached_property
    def places(self) -> Array:
        """The row and column of each root value: the diagonal, and then the pairs."""
        diagonal = [(at, at) for at in range(len(self.sds))]
        return np.array([*diagonal, *(pair[:2] for pair in self.pairs)])


@dataclass(frozen=True, eq=False)
class Groups(Term):
    """Weights run over factors, then a factor's effects, then its levels."""

    factors: tuple[Factor, ...]
    name: ClassVar[str] = "group"
    compresses: ClassVar[bool] = False

    @classmethod
    def settle(cls, setting: Setting) -> "Groups":
        factors = tuple(Factor.settle(group, setting) for group in setting.design.groups)
        return cls(factors, classes=setting.classes).on(setting.rows)

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(
            name for f in self.factors for name in (*f.group.slopes.input_columns, *f.group.columns)
        )

    @property
    def open_inputs(self) -> tuple[str, ...]:
        return tuple(column for factor in self.factors for column in factor.group.columns)

    def on(self, rows: pd.DataFrame) -> Self:
        counts = (
            np.bincount(f.group.index(rows), minlength=len(f.group.levels)) for f in self.factors
        )
        return replace(
            self,
            factors=tuple(
                replace(f, is_alone=n == 1) for f, n in zip(self.factors, counts, strict=True)
            ),
        )

    @cached_property
    def stacks(self) -> Mapping[str, tuple[Parameter, ...]]:
        partial = (
            Parameter(f"group_corr[{factor.group.name}]", make_prior("Beta", shape, shape))
            for factor in self.factors
            for *_, shape in factor.pairs
        )
        return {
            "group_sd": tuple(sd for f in self.factors for sd in f.sds),
            "group_partial": tuple(partial),
        }

    def _laid_out(self) -> Iterator[tuple[Any, ...]]:
        """Each factor, with its first column, sd, partial correlation and root value."""
        counts = [
            (len(f.sds) * len(f.group.levels), len(f.sds), len(f.pairs), len(f.places))
            for f in self.factors
        ]
        starts = accumulate(counts, np.add, initial=np.zeros(4, int))
        return (
            (factor, *start.tolist()) for factor, start in zip(self.factors, starts, strict=False)
        )

    @cached_property
    def gaussian(self) -> GaussianBlock:
        entries = []
        parts: list[Array] = []
        for factor, start, _, _, first in self._laid_out():
            levels = len(factor.group.levels)
            rows, columns = start + factor.places.T[..., None] * levels + np.arange(levels)
            entries.append(Entries.of(rows, columns, 1 + first + np.arange(len(rows))[:, None]))
            parts.append(np.full(len(factor.sds) * levels * self.width, len(parts)))
        return GaussianBlock.standard(
            Entries.joined(entries).by_class(self.width), np.concatenate(parts), is_sparse=True
        )

    @cached_property
    def arrays(self) -> dict[str, Array]:
        """For each root value: its sd, its partial correlation or none, and those before it."""
        count, sds, own, before = len(self.stacks["group_partial"]), [], [], []
        for factor, _, first_sd, first, _ in self._laid_out():
            pairs = [pair[:2] for pair in factor.pairs]
            for row, column in factor.places.tolist():
                sds.append(first_sd + row)
                own.append(count if row == column else first + pairs.index((row, column)))
                earlier = [
                    first + at
                    for at, pair in enumerate(pairs)
                    if pair[0] == row and pair[1] < column
                ]
                before.append(np.isin(np.arange(count), earlier))
        return super().arrays | {
            "sd": np.array(sds),
            "own": np.array(own),
            "before": np.array(before, float),
        }

    def root(self, scales: Scales, data: Mapping[str, Any], xp: Any = np) -> Tensor:
        sds, half = scales["group_sd"], scales["group_partial"]
        partial = xp.concatenate([2 * half - 1, xp.ones_like(sds[..., :1])], axis=-1)
        left = xp.exp(xp.log(4 * half * (1 - half)) @ data["before"].T / 2)
        return sds[..., data["sd"]] * partial[..., data["own"]] * left

    def row_keys(self, rows: pd.DataFrame) -> list[Array]:
        return [part for f in self.factors for part in (f.group.index(rows), f.group.matrix(rows))]

    def row_arrays(self, rows: pd.DataFrame, *, apart: bool = False) -> dict[str, Array]:
        """For each effect and row, the weight's place and what multiplies it: 0 in a new group."""
        places, slopes = [], []
        for factor, start, *_ in self._laid_out():
            index, is_new = self._levels(factor, rows, apart=apart)
            offsets = start + len(factor.group.levels) * np.arange(len(factor.sds))
            places.append(offsets[:, None] + np.where(is_new, 0, index))
            slopes.append(factor.columns(rows).T * ~is_new)
        return {"places": np.vstack(places), "slopes": np.vstack(slopes)}

    def design(self, rows: pd.DataFrame, *, apart: bool = False) -> Any:
        places, slopes = (array.T for array in self.row_arrays(rows, apart=apart).values())
        starts = places.shape[1] * np.arange(len(rows) + 1)
        return sparse.csr_array(
            (slopes.ravel(), places.ravel(), starts), (len(rows), self.size // self.width)
        )

    def predictor(self, data: Mapping[str, Tensor], weights: Tensor) -> Tensor:
        slopes = data["slopes"][..., None] if self.classes else data["slopes"]
        return (slopes * weights[data["places"]]).sum(axis=0)

    @staticmethod
    def _levels(factor: Factor, rows: pd.DataFrame, *, apart: bool) -> tuple[Array, Array]:
        """The only row of a group is, once left out, a row of a new group."""
        index = factor.group.index(rows)
        return index, factor.is_alone[index] if apart else index >= len(factor.group.levels)

    def at(
        self,
        scales: Scales,
        weights: Array,
        rows: pd.DataFrame,
        rng: np.random.Generator | None = None,
        *,
        apart: bool = False,
    ) -> Moments:
        """A new group adds its effects' variance; or, given `rng`, one draw shared by its rows."""
        eta = self.through(self.design(rows, apart=apart), weights)
        if rng is None:
            variance = self.left_open(scales, rows, apart=apart)
            return eta, np.broadcast_to(variance.T, eta.shape[::-1]).T if isinstance(
                variance, np.ndarray
            ) else None
        for sd, index in self._new_effects(scales, rows, apart=False):
            levels, level_of_row = np.unique(index, return_inverse=True)
            eta += (
                sd.T
                * rng.standard_normal((len(eta), len(levels), *eta.shape[2:]))[:, level_of_row].T
            ).T
        return eta, None

    def left_open(
        self, scales: Scales, rows: pd.DataFrame, *, apart: bool = False
    ) -> Array | float:
        return sum((sd**2 for sd, _ in self._new_effects(scales, rows, apart=apart)), 0.0)

    def _new_effects(
        self, scales: Scales, rows: pd.DataFrame, *, apart: bool
    ) -> Iterator[tuple[Array, Array]]:
        """For each entry of a new level's v: what it adds by draw and row, and the rows' levels."""
        for factor, *_, first in self._laid_out():
            index, is_new = self._levels(factor, rows, apart=apart)
            if is_new.any():
                root = factor.covariance_root(
                    self.root(scales, self.arrays)[:, first : first + len(factor.places)]
                )
                columns = factor.columns(rows) * is_new[:, None]
                yield from ((loadings @ columns.T, index) for loadings in root.transpose(2, 0, 1))

    def apart(self, scales: Scales, weights: Array, rows: pd.DataFrame) -> Moments:
        return self.at(scales, weights, rows, apart=True)

    @property
    def is_correlated(self) -> bool:
        return bool(self.stacks["group_partial"])

    @cached_property
    def shown_scalars(self) -> dict[str, tuple[str, list[int]]]:
        """Raw sds and correlations can lose the centred ones' digits, so those are kept."""
        free = [at for at, sd in enumerate(self.stacks["group_sd"]) if not sd.is_fixed]
        shown = {"centred_group_sd" if self.is_correlated else "group_sd": ("group_sd", free)}
        shown["group_partial"] = "group_partial", list(range(len(self.stacks["group_partial"])))
        return {name: own for name, own in shown.items() if own[1]}

    @property
    def variables(self) -> list[tuple[int, Variable]]:
        groups = [(factor, factor.group) for factor in self.factors]
        sds = tuple(
            label
            for f, g in groups
            for label, sd in zip(g.labels, f.sds, strict=True)
            if not sd.is_fixed
        )
        pairs = tuple(
            f"{g.labels[earlier]}, {g.labels[later]}"
            for f, g in groups
            for later, earlier, _ in f.pairs
        )
        levels = tuple(
            f"{g.name}={level}" + ("" if effect == "1" else f":{effect}")
            for _, g in groups
            for effect in g.effects
            for level in g.levels
        )
        found = [
            (SCALES, Variable("group_sd", {"group_term": sds})),
            (SCALES, Variable("group_corr", {"group_pair": pairs})),
            (EFFECTS, Variable("group", {"group_level": levels} | self.class_coords, folded=True)),
            (
                WORKING,
                Variable("centred_group_sd", {"group_term": sds * bool(pairs)}, reported=False),
            ),
            (WORKING, Variable("group_partial", {"group_pair": pairs}, reported=False)),
        ]
        return [(rank, variable) for rank, variable in found if variable.size]

    def _by_level(self, matrices: list[Array]) -> Any:
        sizes = (len(factor.group.levels) * self.width for factor in self.factors)
        return sparse.block_diag(
            [sparse.kron(m, sparse.eye_array(n)) for m, n in zip(matrices, sizes, strict=True)],
            "csr",
        )

    @cached_property
    def shown_weights(self) -> dict[str, tuple[Any, Array | float]]:
        return {"group": (self._by_level([factor.to_raw for factor in self.factors]), 0.0)}

    @cached_property
    def _from_shown(self) -> Any:
        return self._by_level([np.linalg.inv(factor.to_raw) for factor in self.factors])

    def report(
        self, scales: Scales, weights: Any, earlier: Mapping[str, Any], xp: Any = np
    ) -> dict[str, Any]:
        named = super().report(scales, weights, earlier, xp)
        if not self.is_correlated:
            return named
        values, sds, correlations = self.root(scales, self.arrays, xp), [], []
        for factor, *_, first in self._laid_out():
            count, (rows, columns) = len(factor.sds), factor.places.T
            spreading = factor.to_raw[:, None, rows] * (columns == np.arange(count)[:, None])
            raw = (spreading * values[..., None, None, first : first + len(rows)]).sum(axis=-1)
            sds.append(xp.sqrt((raw**2).sum(axis=-1)))
            unit = raw / sds[-1][..., None]
            correlations.append(
                (unit[..., rows[count:], :] * unit[..., columns[count:], :]).sum(axis=-1)
            )
        free = np.flatnonzero([not sd.is_fixed for sd in self.stacks["group_sd"]])
        return named | {
            "group_sd": xp.concatenate(sds, axis=-1)[..., free],
            "group_corr": xp.concatenate(correlations, axis=-1),
        }

    def unreport(self, named: Mapping[str, Array], noise: Array) -> tuple[dict[str, Array], Array]:
        scales, shown = super().unreport(named, noise)
        return scales, times(self._from_shown, shown) if self.is_correlated else shown

    @property
    def priors(self) -> dict[str, str]:
        priors = {}
        for factor in self.factors:
            where = ", at the centred columns" * bool(np.triu(factor.to_raw, 1).any())
            for sd, row in zip(factor.sds, factor.to_raw, strict=True):
                priors[sd.name] = f"{sd.prior}{where * int(np.count_nonzero(row) > 1)}"
            if factor.pairs:
                priors[f"group_corr[{factor.group.name}]"] = f"{factor.correlation}{where}"
        return priors

    @property
    def facts(self) -> dict[str, object]:
        return {"groups": {factor.group.name: len(factor.group.levels) for factor in self.factors}}

    def is_default(self, key: str, stated: Any) -> bool:
        return key not in stated and not (key.startswith("group_corr") and "group_corr" in stated)

    @property
    def nodes(self) -> list[Node]:
        scalars, effects = [], []
        for factor in self.factors:
            shared = [f"group_corr[{factor.group.name}]"] * bool(factor.pairs)
            scalars += [sd.name for sd in factor.sds if not sd.is_fixed] + shared
            effects += [
                Node(sd.name.replace("_sd", "", 1), (sd.name, *shared)) for sd in factor.sds
            ]
        return [*map(Node, scalars), *effects]

    def state(self) -> Json:
        return {
            "factors": [
                {
                    "sds": [sd.to_json() for sd in f.sds],
                    "correlation": f.correlation.text(),
                    "centres": f.centres.state(),
                }
                for f in self.factors
            ]
        }

    @classmethod
    def restore(cls, state: Json, given: Restoring) -> "Groups":
        factors = (
            Factor(
                group,
                tuple(map(Parameter.from_json, own["sds"])),
                as_prior(own["correlation"]),
                Centres.restore(own["centres"]),
            )
            for group, own in zip(given.design.groups, state["factors"], strict=True)
        )
        return cls(tuple(factors), classes=given.classes).on(given.rows)
