"""The declaration `NaiveBayes`."""

from collections.abc import Sequence
from typing import Any, ClassVar

from pydantic import PositiveFloat, field_validator

from bayescheck.core.arrays import Json
from bayescheck.core.features import Features
from bayescheck.core.model import Model
from bayescheck.data import Table, TableLike, load_table, parse_formula
from bayescheck.data.design import FEWEST_IDENTIFIERS
from bayescheck.errors import InputError, listing
from bayescheck.families.classes import MOST_CLASSES
from bayescheck.models.naive_bayes.priors import Priors
from bayescheck.models.naive_bayes.target import NaiveBayesTarget

MOST_PARAMETERS = 10_000


class NaiveBayes(Model):
    """A class from features that are independent within it, as in `NaiveBayes("species ~ .")`.

    Labels are categorical within each class, and numbers normal. `alpha` and `class_alpha` are
    the concentrations of the Dirichlet priors on each feature's levels and on the classes.
    """

    kind: ClassVar[str] = "naive_bayes"
    formula: str
    alpha: PositiveFloat | None = None
    class_alpha: PositiveFloat | None = None

    def __init__(self, formula: str | None = None, **keywords: Any) -> None:
        if formula is not None:
            keywords["formula"] = formula
        super().__init__(**keywords)

    @field_validator("formula")
    @classmethod
    def _check_formula(cls, text: str) -> str:
        formula = parse_formula(text)
        derived = [
            factor
            for factor in (formula.outcome, *formula.factors)
            if factor.columns and not isinstance(factor.node, str)
        ]
        if derived or formula.groups or any(len(term) > 1 for term in formula.terms):
            raise InputError(
                'Naive Bayes takes a sum of plain columns, as in "y ~ a + C(b)" or "y ~ .", not '
                f"{text!r}. Add a transformed column to the table instead."
            )
        return text

    def bind(self, data: TableLike | None = None) -> NaiveBayesTarget:
        source = self.source(data)
        formula = parse_formula(self.formula)
        outcome, *inputs = formula.columns(source.columns)

        def load(*labelled: str) -> Table:
            options = self.table_options(outcome, *formula.categorical_columns, *labelled)
            return load_table(source, (outcome, *inputs), options, keep_missing=inputs)

        table = load()
        distinct = table.frame[inputs].nunique()
        constant = [name for name in inputs if distinct[name] < 2]
        inputs = [name for name in inputs if name not in constant]
        kinds = {name: table.schema.columns[name].kind for name in inputs}
        binary = [name for name in inputs if kinds[name] != "category" and distinct[name] == 2]
        table = load(*binary) if binary else table
        _require_usable(table, outcome, inputs)
        features = _features(table, outcome, inputs)
        y = table.frame[outcome].cat.codes.to_numpy()
        alphas = {"class_alpha": self.class_alpha, "alpha": self.alpha}
        priors = Priors.settle(alphas, self.priors, features, features.statistics(table.frame, y))
        gaps = int(table.frame[inputs].isna().any(axis=1).sum())
        notes = []
        if constant:
            notes.append(f"Left out for having one value at most: {listing(constant)}.")
        if binary:
            notes.append(f"Taken as labels for having two values: {listing(binary)}.")
        if gaps:
            notes.append(f"A feature is missing in {gaps:,} of the rows, which count for the rest.")
        return NaiveBayesTarget(self, table, outcome, features, priors, tuple(notes))

    def restore(self, state: Json, table: Table) -> NaiveBayesTarget:
        outcome, priors = state["outcome"], Priors.from_json(state["priors"])
        features = _features(table, outcome, state["inputs"])
        return NaiveBayesTarget(self, table, outcome, features, priors, tuple(state["notes"]))


def _features(table: Table, outcome: str, inputs: Sequence[str]) -> Features:
    columns = table.schema.columns
    return Features(
        columns[outcome].levels,
        {name: columns[name].levels for name in inputs if columns[name].kind == "category"},
        tuple(name for name in inputs if columns[name].kind == "number"),
    )


def _require_usable(table: Table, outcome: str, inputs: Sequence[str]) -> None:
    columns = table.schema.columns
    classes = columns[outcome].levels
    if not 2 <= len(classes) <= MOST_CLASSES:
        raise InputError(
            f"Naive Bayes takes 2 to {MOST_CLASSES} classes, but {outcome!r} has "
            f"{len(classes):,}: {listing(classes)}. For a measurement, use a regression."
        )
    for name in inputs:
        if columns[name].kind == "date":
            raise InputError(
                f"{name!r} holds dates, which naive Bayes cannot use. Leave it out of the formula."
            )
        if FEWEST_IDENTIFIERS <= len(columns[name].levels) == table.frame[name].count():
            raise InputError(
                f"{name!r} has another label in every row, so it says nothing of new ones. Leave "
                "it out of the formula."
            )
    sizes = {name: len(columns[name].levels) or 2 for name in inputs}
    if (size := len(classes) * (1 + sum(sizes.values()))) > MOST_PARAMETERS:
        raise InputError(
            f"These features and classes make {size:,} parameters, and the limit is "
            f"{MOST_PARAMETERS:,}. Use fewer features, or merge the levels of "
            f"{max(sizes, key=sizes.__getitem__)!r}."
        )
