"""What a regression's design cannot tell, whatever the outcome: aliases, empty cells, groups."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from math import prod

import numpy as np
import pandas as pd
from scipy import linalg

from bayescheck.core.arrays import Array
from bayescheck.core.capabilities import Gap
from bayescheck.data import Design, GroupTerm
from bayescheck.terms.additive import Additive

# Of a column of unit length, the square of what the others must leave for it to be its own.
LEAST_REMAINDER = 1e-13
NEGLIGIBLE, LEAST_PART = 1e-6, 1e-9
# Of a prior sd along an unseen direction, in the outcome's sds, what a prediction may move.
LEAST_MOVE = 1e-3
MOST_NAMED = 4


@dataclass(frozen=True, eq=False)
class Gaps:
    model: Additive
    design: Design

    @cached_property
    def _free(self) -> set[str]:
        return {scalar.name for scalar in self.model.scalars.free}

    def all(self) -> tuple[Gap, ...]:
        groups = self.design.groups
        own = (gap for group in groups for gap in self._in_group(group))
        return (*self._in_coefficients(), *own, *self._between_groups())

    def reach(self, rows: pd.DataFrame) -> Array:
        """Whether each row's η moves along a direction that no training row does."""
        if not self._unseen.size:
            return np.zeros(len(rows), bool)
        linear = self.model.linear
        moves = linear.centred(linear.design(rows))[0] @ self._unseen
        prior_sds = np.sqrt(linear.stand_in[1][:: linear.width] @ self._unseen**2)
        unit = 1.0 if any(linear.shrunk) else linear.unit
        return (np.abs(moves) > LEAST_MOVE * unit * prior_sds).any(axis=1)

    @cached_property
    def _unseen(self) -> Array:
        """(free weights, directions): combinations of weights that change η at no row."""
        design = self.model.likelihood.design
        size = design.shape[1]
        if not size or size > self.model.count:
            return np.empty((size, 0))
        gram = design.T @ design
        lengths = np.where(gram.diagonal() > 0, np.sqrt(gram.diagonal()), 1.0)
        root, order, rank, _ = linalg.lapack.dpstrf(
            gram / lengths / lengths[:, None], tol=LEAST_REMAINDER * size**0.5
        )
        directions = np.eye(size, size - rank, -rank)
        directions[:rank] = -linalg.solve_triangular(root[:rank, :rank], root[:rank, rank:])
        directions[np.abs(directions) < NEGLIGIBLE] = 0
        return directions[np.argsort(order)] / lengths[:, None]

    def _in_coefficients(self) -> Iterator[Gap]:
        model, linear = self.model, self.model.linear
        names = np.array(["intercept", *(f"coef[{label}]" for label in self.design.labels)])
        if len(linear.free) > model.count and not any(linear.shrunk):
            yield Gap(
                f"There are {len(linear.free):,} coefficients and only {model.count:,} rows, so "
                "the priors set much of the answer; learn their width with Ridge, Lasso or the "
                "horseshoe.",
                tuple(names.tolist()),
            )
        if not self._unseen.size:
            return
        sizes = np.r_[1.0, self.design.matrix(model.rows).std(axis=0)]
        moves = np.abs(linear.centres.to_raw[:, linear.free] @ self._unseen)
        moves *= np.where(sizes > 0, sizes, 1)[:, None]
        named = tuple(names[(moves > LEAST_PART * moves.max(axis=0)).any(axis=1)].tolist())
        what = (
            f"say nothing of {named[0]}" if len(named) == 1 else f"cannot tell apart {_and(named)}"
        )
        if cells := list(self._empty_cells()):
            yield Gap(
                f"No row has {_and(cells, 'or')}, so the data {what}, and the prior alone predicts "
                "such an empty cell; drop the interaction, or merge levels.",
                named,
            )
        else:
            yield Gap(
                f"The data {what}, since one column is aliased: it is a combination of the others. "
                "Only the prior sets that direction; remove a term.",
                named,
            )

    def _empty_cells(self) -> Iterator[str]:
        """Of each interaction of labels. A streamed table's sample could not show one."""
        model, factors = self.model, self.design.coding.factors
        if model.streamed_factor is not None:
            return
        named: list[set[tuple[str, str]]] = []
        for term in self.design.formula.terms:
            levels = {f.label: found for f in term if (found := factors[f].levels) is not None}
            if len(levels) < 2 or prod(map(len, levels.values())) > 4 * len(model.linear.columns):
                continue
            present = set(model.rows[list(levels)].drop_duplicates().itertuples(index=False))
            for cell in product(*levels.values()):
                pairs = list(zip(levels, cell, strict=True))
                if cell not in present and not any(part <= set(pairs) for part in named):
                    named.append(set(pairs))
                    yield " with ".join(f"{name} = {level}" for name, level in pairs)

    def _in_group(self, group: GroupTerm) -> Iterator[Gap]:
        model, free = self.model, self._free
        keys = [f"group_sd[{label}]" for label in group.labels]
        if not free.intersection(keys):
            return
        index, columns = group.index(model.rows), group.matrix(model.rows)
        noise = [own.name for own in model.family.parameters[:1] if own.name in free]
        one_each = len(np.unique(index)) == len(index)
        if noise and np.bincount(index).max() <= len(keys) and group.has_intercept:
            rows = "one row" if one_each else "no more rows than effects"
            yield Gap(
                f"Each {group.name} has {rows}, so {keys[0]} is not identified: the data cannot "
                f"tell it from {noise[0]}. Remove the group term, or fix one of the two.",
                (*keys, noise[0]),
            )
        elif one_each and self._is_one_trial_a_row:
            yield Gap(
                f"Each {group.name} has one row, and one label shows no extra variation, so "
                f"{keys[0]} is not identified, and it inflates the coefficients. Remove the group "
                "term.",
                tuple(keys),
            )
        elif len(group.levels) == 1:
            yield Gap(
                f"There is one {group.name}, so {keys[0]} is not identified. Remove that term.",
                tuple(keys),
            )
        else:
            first = np.zeros(len(group.levels), int)
            first[index] = np.arange(len(index))
            for key, effect, column in zip(keys, group.effects, columns.T, strict=True):
                if key in free and self._is_spanned(group, column):
                    yield Gap(
                        f"The coefficients already give each {group.name} its own effect, so {key} "
                        "is not identified. Keep the fixed term or the group term, not both.",
                        (key,),
                    )
                elif (
                    group.has_intercept and effect != "1" and (column == column[first[index]]).all()
                ):
                    yield Gap(
                        f"{effect} never varies within a {group.name}, so {key} is not identified "
                        f"beside {keys[0]}. Remove that slope from the group term.",
                        (key, keys[0]),
                    )

    @property
    def _is_one_trial_a_row(self) -> bool:
        response = self.model.response
        trials = response.given(self.model.rows).get("trials")
        return bool(response.classes) or (trials is not None and trials.max() == 1)

    def _is_spanned(self, group: GroupTerm, column: Array) -> bool:
        """Whether the fixed columns can make a random set of the group's effects, and so any."""
        model, kept = self.model, self.model.kept[0]
        design = model.likelihood.design
        if not len(group.levels) <= design.shape[1] < len(model.rows):
            return False
        effects = np.random.default_rng(0).normal(size=len(group.levels))
        wanted = (effects[group.index(model.rows)] * column)[kept]
        design = design / np.maximum(np.linalg.norm(design, axis=0), 1e-150)
        left = wanted - design @ np.linalg.lstsq(design, wanted)[0]
        return bool(np.linalg.norm(left) < NEGLIGIBLE * np.linalg.norm(wanted))

    def _between_groups(self) -> Iterator[Gap]:
        model, free = self.model, self._free
        learned = [g for g in self.design.groups if f"group_sd[{g.name}]" in free]
        for one, other in combinations(learned, 2):
            if len(one.levels) == len(other.levels):
                pairs = one.index(model.rows) * len(other.levels) + other.index(model.rows)
                if len(np.unique(pairs)) == len(one.levels):
                    keys = f"group_sd[{one.name}]", f"group_sd[{other.name}]"
                    yield Gap(
                        f"{one.name} and {other.name} divide the rows in the same way, so "
                        f"{_and(keys)} are not identified apart. Remove one group term.",
                        keys,
                    )


def _and(names: tuple[str, ...] | list[str], word: str = "and") -> str:
    shown = list(names[:MOST_NAMED])
    if len(names) > MOST_NAMED:
        shown.append(f"{len(names) - MOST_NAMED:,} more")
    return f" {word} ".join(filter(None, (", ".join(shown[:-1]), shown[-1])))
