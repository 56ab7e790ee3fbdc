"""A formula fitted to a table: the same columns for any rows, in any later process."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayescheck.data.coding import Coding, Factor, level_codes
from bayescheck.data.expression import Expression
from bayescheck.data.formula import Call, Formula, parse_formula
from bayescheck.data.labels import as_number
from bayescheck.data.table import Table
from bayescheck.data.transforms import State
from bayescheck.errors import InputError, unknown

# With fewer rows than this, one label a row may be a small designed experiment.
FEWEST_IDENTIFIERS = 20


@dataclass(frozen=True)
class GroupTerm:
    """The effects that vary by one grouping factor, which may combine several columns."""

    columns: tuple[str, ...]
    members: tuple[tuple[str, ...], ...] = field(repr=False)
    has_intercept: bool
    slopes: Coding = field(repr=False)
    correlated: tuple[tuple[str, ...], ...] = field(default=(), repr=False)
    """The terms, by name, of each set of effects that was written with one bar."""

    @property
    def name(self) -> str:
        return ":".join(self.columns)

    @cached_property
    def levels(self) -> tuple[str, ...]:
        return tuple(map(":".join, self.members))

    @property
    def effects(self) -> tuple[str, ...]:
        return ("1", *self.slopes.labels) if self.has_intercept else self.slopes.labels

    @property
    def labels(self) -> tuple[str, ...]:
        """What names each effect's sd."""
        return tuple(self.name if own == "1" else f"{self.name}:{own}" for own in self.effects)

    @property
    def blocks(self) -> list[list[int]]:
        """The effects, in sets that are independent of each other. The intercept's is first."""
        terms = ("",) * self.has_intercept + self.slopes.term_of
        blocks: dict[object, list[int]] = {}
        for at, term in enumerate(terms):
            owner = next((names for names in self.correlated if term in names), at)
            blocks.setdefault(owner, []).append(at)
        return list(blocks.values())

    def index(self, frame: pd.DataFrame) -> np.ndarray:
        """Each row's level. Unseen levels count on from len(levels), and a missing one is -1."""
        if len(self.columns) == 1:
            return level_codes(frame[self.columns[0]], self.levels)
        labels = frame[list(self.columns)]
        present = labels.notna().all(axis=1).to_numpy()
        codes, found = pd.MultiIndex.from_frame(labels[present]).factorize()
        places = {member: place for place, member in enumerate(self.members)}
        numbers = np.array([places.setdefault(member, len(places)) for member in found], dtype=int)
        index = np.full(len(frame), -1)
        index[present] = numbers[codes]
        return index

    def matrix(self, frame: pd.DataFrame) -> np.ndarray:
        return self.slopes.matrix(frame, with_ones=self.has_intercept)


@dataclass(frozen=True)
class Curve:
    """A call such as gp(x, z), with the columns of its inputs."""

    call: Call
    coding: Coding = field(repr=False)

    @property
    def by(self) -> Factor | None:
        """What gives each label a curve of its own, or as a number multiplies the curve."""
        by = self.call.by
        return None if by is None or self.call.series else self.coding.factors[by]

    @property
    def input_columns(self) -> tuple[str, ...]:
        factors = filter(None, (*self.call.inputs, self.call.by))
        return tuple(dict.fromkeys(name for factor in factors for name in factor.columns))

    def is_over_dates(self, rows: pd.DataFrame) -> bool:
        name = self.call.inputs[0].node
        return isinstance(name, str) and rows[name].dtype.kind == "M"


@dataclass(frozen=True)
class Design:
    formula: Formula
    response: Factor = field(repr=False)
    coding: Coding = field(repr=False)
    groups: tuple[GroupTerm, ...]
    curves: tuple[Curve, ...] = ()

    @classmethod
    def fit(cls, formula: Formula, table: Table, categories: Collection[str] = ()) -> "Design":
        """Fix the levels, centres, scales and knots from the table's rows.

        In `year + (1 | year)` the first year is still a number, unless the user has listed it
        in `categories`.
        """
        formula = formula.expand_dot(list(table.schema.columns))
        for name in (*formula.outcome.columns, *formula.input_columns):
            if name not in table.schema.columns:
                raise unknown("column", name, table.schema.columns)
        declared = set(formula.categorical_columns).difference(categories)
        for name in formula.categorical_columns:
            if table.schema.columns[name].kind != "category":
                raise InputError(f"Column {name!r} must be listed under `categories`.")
        response = _learn(formula.outcome, table, declared)
        if response.basis_size:
            raise InputError(f"The outcome {formula.outcome.label} must be a single column.")
        factors = [_learn(factor, table, declared) for factor in formula.factors]
        for factor in factors:
            _require_contrasts(factor, table)
        members = [_members(table.frame, group.columns) for group in formula.groups]
        return cls._assemble(formula, response, factors, members)

    @classmethod
    def _assemble(
        cls,
        formula: Formula,
        response: Factor,
        factors: Sequence[Factor],
        members: Sequence[Sequence[Sequence[str]]],
    ) -> "Design":
        known = {factor.expression: factor for factor in factors}
        groups = tuple(
            GroupTerm(
                group.columns,
                tuple(map(tuple, found)),
                () in group.terms,
                Coding.of(group.terms, known),
                tuple(
                    tuple(
                        ":".join(f.label for f in term)
                        for term in group.terms
                        if set(term) in map(set, terms)
                    )
                    for terms in group.correlated
                ),
            )
            for group, found in zip(formula.groups, members, strict=True)
        )
        curves = tuple(
            Curve(call, Coding.of([(), *((factor,) for factor in call.inputs)], known))
            for call in formula.calls
        )
        return cls(formula, response, Coding.of(formula.terms, known), groups, curves)

    @property
    def has_intercept(self) -> bool:
        return () in self.formula.terms

    @property
    def labels(self) -> tuple[str, ...]:
        return self.coding.labels

    @property
    def term_of(self) -> tuple[str, ...]:
        return self.coding.term_of

    @property
    def outcome_name(self) -> str:
        return self.formula.outcome.label

    @property
    def input_columns(self) -> tuple[str, ...]:
        return self.formula.input_columns

    def matrix(self, frame: pd.DataFrame) -> np.ndarray:
        return self.coding.matrix(frame)

    def outcome(self, frame: pd.DataFrame) -> pd.Series:
        if self.response.levels is not None:
            return frame[self.outcome_name]
        return pd.Series(self.response.columns(frame)[0], frame.index, name=self.outcome_name)

    def to_json(self) -> dict[str, Any]:
        return {
            "formula": self.formula.text,
            "factors": [
                {
                    "levels": None if factor.levels is None else list(factor.levels),
                    "states": list(factor.states),
                    "basis_size": factor.basis_size,
                }
                for factor in (self.response, *self.coding.factors.values())
            ],
            "groups": [list(map(list, group.members)) for group in self.groups],
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Design":
        """The formula is parsed again, so a saved design can do no more than a typed one."""
        try:
            formula = parse_formula(stored["formula"])
            response, *factors = (
                Factor(
                    expression,
                    None if factor["levels"] is None else tuple(factor["levels"]),
                    tuple(dict(factor["states"][slot]) for slot in range(expression.learned)),
                    factor["basis_size"],
                )
                for expression, factor in zip(
                    (formula.outcome, *formula.factors), stored["factors"], strict=True
                )
            )
            return cls._assemble(formula, response, factors, stored["groups"])
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"The saved design is damaged; fit the model again. {error}"
            ) from error


def _learn(expression: Expression, table: Table, declared: Collection[str]) -> Factor:
    if isinstance(name := expression.node, str):
        column = table.schema.columns[name]
        is_trend = (
            name in declared
            and not expression.as_category
            and all(as_number(level) is not None for level in column.levels)
        )
        is_labels = column.kind == "category" and not is_trend
        return Factor(expression, column.levels if is_labels else None)
    states: tuple[State, ...] = tuple({} for _ in range(expression.learned))
    if not states:
        return Factor(expression)
    values = expression.evaluate(table.frame, states)
    return Factor(expression, None, states, values.shape[1] if values.ndim == 2 else None)


def _require_contrasts(factor: Factor, table: Table) -> None:
    if factor.levels is None:
        return
    name = factor.expression.label
    if len(factor.levels) == 1:
        raise InputError(
            f"Column {name!r} is {factor.levels[0]!r} in every usable row, so it has no effect "
            "to estimate. Leave it out of the formula."
        )
    is_identifier = len(factor.levels) == table.rows.used >= FEWEST_IDENTIFIERS
    if is_identifier and not factor.expression.as_category:
        raise InputError(
            f"Column {name!r} has a different label in each of its {table.rows.used:,} rows, such "
            f"as {factor.levels[0]!r}. Leave it out of the formula, as in 'y ~ . - id', or wrap "
            "it in C() for one coefficient a row."
        )


def _members(frame: pd.DataFrame, columns: Sequence[str]) -> list[tuple[str, ...]]:
    """The combinations of labels that occur, in the order of the columns' levels."""
    found = frame[list(columns)].dropna().drop_duplicates().sort_values(list(columns))
    return list(found.itertuples(index=False, name=None))
