"""`Fit`: one method's result, with everything that can be done with it."""

from typing import Any

from bayescheck.core.arrays import Json
from bayescheck.core.result import Result
from bayescheck.core.study import Study
from bayescheck.report import terminal
from bayescheck.report.summary import summary_json


class Fit(Result):
    def to_json(self) -> Json:
        return summary_json(Study.of(self))

    def __rich__(self) -> Any:
        return terminal.render(Study.of(self))

    def __repr__(self) -> str:
        return terminal.as_text(self)

    def _repr_html_(self) -> str:
        return terminal.as_html(self)
