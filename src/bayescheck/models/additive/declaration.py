"""The keys of an additive model, and the formula that they give each of the family's parameters."""

import re
from collections.abc import Callable, Mapping, Sequence
from math import isfinite
from typing import Any

from pydantic import Field, field_validator

from bayescheck.core.family import Family
from bayescheck.core.model import Model, as_label
from bayescheck.data import Design, Formula, Table, parse_expression, parse_formula
from bayescheck.errors import InputError, listing, unknown
from bayescheck.families import FAMILIES, family_named, wrapped
from bayescheck.families.limits import LEFT, RIGHT
from bayescheck.families.ordinal import in_order
from bayescheck.terms.basis import Basis
from bayescheck.terms.laplace import MAIN
from bayescheck.terms.response import Response, parse_condition

# What other packages write on a formula's left side, and what stands for it here.
ELSEWHERE = {
    r"cbind\(|\btrials\(|\bp(rop(ortion)?)?\(": (
        'the successes alone, with family = "binomial" and trials = "successes + failures"'
    ),
    r"Surv\(|\bcens(ored)?\(": (
        'the time alone, with family = "weibull" and right_censored = "status == 0"'
    ),
    r"\|\s*se\(": 'the estimate alone, with se = "column"',
    r"\|\s*weights\(|\bweighted\(": 'the outcome alone, with weights = "column"',
    r"\btrunc(ated)?\(.*[,=]": "the outcome alone, with truncated = {lower = 0}",
}


class FormulaModel(Model):
    """A declaration whose outcome follows a family, with a predictor for some parameters."""

    formula: str | tuple[str, ...]
    family: str | Family = "normal"
    trials: str | None = None
    offset: str | None = None
    success: str | None = None
    order: tuple[str, ...] = ()
    link: str | None = None
    weights: str | None = None
    se: str | None = None
    right_censored: str | None = None
    left_censored: str | None = None
    truncated: dict[str, str | float] = Field(default_factory=dict)
    terms: tuple[Basis, ...] = ()
    """Your own, which are added to the outcome's formula."""
    kernels: dict[str, Callable[..., Any]] = Field(default_factory=dict)
    """Your own correlation functions, by the name that a kernel's text calls them."""

    def __init__(self, formula: str | Sequence[str] | None = None, **keywords: Any) -> None:
        if formula is not None:
            keywords["formula"] = formula
        super().__init__(**keywords)
        family = self.outcome_family
        family.check_keys(trials=self.trials, success=self.success, offset=self.offset)
        if self.order and not family.is_ordered:
            raise InputError(f"`order` is for the ordinal family, not {family.name}.")
        named = [parse_formula(text).outcome.label for text in self.formulas[1:]]
        own = [p.name for p in family.parameters if not (p.labels or p.is_ordered)]
        for name in named:
            if name not in own or named.count(name) > 1:
                has = f"has {listing(own)}" if own else "has none"
                raise InputError(
                    f"The first formula is the outcome's. Each other is for a parameter of "
                    f"the family, as in 'sigma ~ z'. The {family.name} family {has}, so it cannot "
                    f"take {'a second' if name in own else 'one'} for {name!r}."
                )

    @property
    def outcome_family(self) -> Family:
        return wrapped(
            family_named(self.family) if isinstance(self.family, str) else self.family,
            self.link,
            has_errors=self.se is not None,
            truncated=self.truncated,
            censored=dict(self._censoring),
        )

    @property
    def _censoring(self) -> tuple[tuple[int, str], ...]:
        sides = (LEFT, self.left_censored), (RIGHT, self.right_censored)
        return tuple((side, text) for side, text in sides if text is not None)

    def classes(self, design: Design, table: Table) -> tuple[str, ...]:
        outcome, name = design.outcome(table.frame), design.outcome_name
        if self.order:
            outcome = in_order(outcome, name, self.order)
        elif name in table.schema.columns and table.schema.columns[name].is_ordered:
            outcome = outcome.cat.as_ordered()
        return self.outcome_family.classes_of(outcome, name, self.success)

    def response(self, name: str, classes: tuple[str, ...]) -> Response:
        rows = self.trials, self.offset, self.se, tuple(self.truncated.items()), self._censoring
        return Response(self.outcome_family, name, classes, *rows)

    @property
    def formulas(self) -> tuple[str, ...]:
        return (self.formula,) if isinstance(self.formula, str) else self.formula

    @property
    def has_own_code(self) -> bool:
        return (
            super().has_own_code
            or bool(self.terms or self.kernels)
            or isinstance(self.family, Family)
        )

    def predictors(self, columns: Sequence[str]) -> dict[str, Formula]:
        """Each with the outcome on its left, and `.` spelt out without trials or exposures."""
        main, *others = map(parse_formula, self.formulas)
        formulas = {
            f.outcome.label: parse_formula(f"{main.sides[0]} ~ {f.sides[1]}") for f in others
        }
        taken = {
            *self.side_columns,
            *self.record_columns,
            *(name for term in self.terms for name in term.inputs),
        }
        available = [column for column in columns if column not in taken]
        return {name: f.expand_dot(available) for name, f in ({MAIN: main} | formulas).items()}

    @property
    def side_columns(self) -> tuple[str, ...]:
        return *self.optional_columns, *self.offset_columns

    @property
    def optional_columns(self) -> tuple[str, ...]:
        """Those that a prediction uses if it has them."""
        return _columns(self.trials, self.se, *self.truncated.values())

    @property
    def offset_columns(self) -> tuple[str, ...]:
        return _columns(self.offset)

    @property
    def record_columns(self) -> tuple[str, ...]:
        """Those that say how the training rows were recorded, and play no part in prediction."""
        marking = (name for _, text in self._censoring for name in parse_condition(text).columns)
        return *_columns(self.weights), *marking

    @field_validator("formula", mode="before")
    @classmethod
    def _check_formulas(cls, stated: Any) -> object:
        texts = stated if isinstance(stated, list | tuple) and stated else [stated]
        for text in texts:
            left = re.sub("`.*?`", "", str(text)).partition("~")[0]
            if re.search(r"\bns\(", re.sub("`.*?`", "", str(text))):
                raise InputError(
                    "For ns(x, df), write cr(x, df=4), or s(x) to learn the smoothness."
                )
            for pattern, ours in ELSEWHERE.items():
                if re.search(pattern, left):
                    raise InputError(f"In place of {left.strip()!r}, write {ours}.")
            parse_formula(text)
        return tuple(texts) if len(texts) > 1 else texts[0]

    @field_validator("family", mode="before")
    @classmethod
    def _check_family(cls, stated: object) -> object:
        if isinstance(stated, Family):
            return stated.name if FAMILIES.get(stated.name) == stated else stated
        if not isinstance(stated, str):
            raise InputError(
                f'A family is a name such as "poisson", or an object such as MyFamily(), '
                f"not {stated!r}."
            )
        return family_named(stated).name

    @field_validator("terms", mode="before")
    @classmethod
    def _check_terms(cls, stated: Any) -> object:
        terms = stated if isinstance(stated, list | tuple) else [stated]
        if not all(isinstance(term, Basis) for term in terms):
            raise InputError(
                "`terms` takes objects of your own subclass of bc.Basis. Write any other term "
                "in the formula."
            )
        return terms

    @field_validator("order", mode="before")
    @classmethod
    def _read_order(cls, stated: object) -> object:
        return tuple(map(as_label, stated)) if isinstance(stated, list | tuple | range) else stated

    @field_validator("truncated")
    @classmethod
    def _check_limits(cls, stated: Mapping[str, str | float]) -> object:
        for end in set(stated).difference(("lower", "upper")):
            raise unknown("limit", end, ("lower", "upper"), {"lb": "lower", "ub": "upper"})
        return {end: at for end, at in stated.items() if isinstance(at, str) or isfinite(at)}

    @field_validator("trials", "success", mode="before")
    @classmethod
    def _read_label(cls, stated: object) -> object:
        return as_label(stated) if isinstance(stated, int | float) else stated


def _columns(*texts: object) -> tuple[str, ...]:
    return tuple(
        name for text in texts if isinstance(text, str) for name in parse_expression(text).columns
    )
