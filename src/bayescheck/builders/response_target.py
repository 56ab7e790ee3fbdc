"""What targets with a `Response` have in common."""

import pandas as pd

from bayescheck.builders.response import FormulaModel, Response
from bayescheck.core.arrays import Array
from bayescheck.core.family import Family
from bayescheck.core.model import DeclaredTarget
from bayescheck.data import Design
from bayescheck.data.algebra import Inverse, column_degrees, columns_in, inverse
from bayescheck.data.evaluation import evaluate


class ResponseTarget(DeclaredTarget):
    response: Response

    @property
    def family(self) -> Family:
        return self.response.family

    @property
    def outcome_name(self) -> str:
        return self.response.name

    @property
    def classes(self) -> tuple[str, ...]:
        return self.response.classes


class FormulaTarget(ResponseTarget):
    model: FormulaModel
    design: Design

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.design.input_columns, *self.model.side_columns)))

    @property
    def optional_inputs(self) -> tuple[str, ...]:
        """The columns that only count the trials."""
        needed = {*self.design.input_columns, *self.model.offset_columns}
        return tuple(column for column in self.model.trials_columns if column not in needed)

    def outcome_inverse(self) -> Inverse | None:
        columns = self.design.formula.outcome.columns
        is_date = len(columns) == 1 and self.table.schema.columns[columns[0]].kind == "date"
        return None if is_date else inverse(self.design.response)

    def variables_at(self, rows: pd.DataFrame) -> list[tuple[str, Array]]:
        factors = (
            factor for factor in self.design.coding.factors.values() if factor.levels is None
        )
        variables = {node: factor for factor in factors for node in column_degrees(factor)[0]}
        kinds = self.table.schema.columns
        variables |= {
            name: factor
            for node, factor in variables.items()
            for name in columns_in(node)
            if kinds[name].kind != "category"
        }
        return [
            (columns_in(node)[0], evaluate(node, rows, factor.states, factor.expression.label))
            for node, factor in variables.items()
        ]
