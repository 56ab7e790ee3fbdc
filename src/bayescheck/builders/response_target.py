"""What targets with a `Response` have in common."""

from bayescheck.builders.response import FormulaModel, Response
from bayescheck.core.families import Family
from bayescheck.core.model import DeclaredTarget
from bayescheck.data import Design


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
