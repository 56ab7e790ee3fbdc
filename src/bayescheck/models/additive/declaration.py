"""The keys of an additive model, and the formula that they give each of the family's parameters."""

from collections.abc import Callable, Sequence
from typing import Any

from pydantic import Field, field_validator

from bayescheck.core.family import Family
from bayescheck.core.model import Model, as_label
from bayescheck.data import Formula, parse_expression, parse_formula
from bayescheck.errors import InputError, listing
from bayescheck.families import FAMILIES, family_named
from bayescheck.terms.basis import Basis
from bayescheck.terms.laplace import MAIN


class FormulaModel(Model):
    """A declaration whose outcome follows a family, with a predictor for some parameters."""

    formula: str | tuple[str, ...]
    family: str | Family = "normal"
    trials: str | None = None
    offset: str | None = None
    success: str | None = None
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
        named = [parse_formula(text).outcome.label for text in self.formulas[1:]]
        own = [parameter.name for parameter in family.parameters if not parameter.labels]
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
        return family_named(self.family) if isinstance(self.family, str) else self.family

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
        taken = {*self.side_columns, *(name for term in self.terms for name in term.inputs)}
        available = [column for column in columns if column not in taken]
        return {name: f.expand_dot(available) for name, f in ({MAIN: main} | formulas).items()}

    @property
    def side_columns(self) -> tuple[str, ...]:
        return *self.trials_columns, *self.offset_columns

    @property
    def trials_columns(self) -> tuple[str, ...]:
        return parse_expression(self.trials).columns if self.trials else ()

    @property
    def offset_columns(self) -> tuple[str, ...]:
        return parse_expression(self.offset).columns if self.offset else ()

    @field_validator("formula", mode="before")
    @classmethod
    def _check_formulas(cls, stated: Any) -> object:
        texts = stated if isinstance(stated, list | tuple) and stated else [stated]
        for text in texts:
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

    @field_validator("trials", "success", mode="before")
    @classmethod
    def _read_label(cls, stated: object) -> object:
        return as_label(stated) if isinstance(stated, int | float) else stated
