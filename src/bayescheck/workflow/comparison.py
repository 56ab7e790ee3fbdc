"""`Comparison`: several methods' fits of one model, graded against a reference."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bayescheck.core.arrays import Json
from bayescheck.core.study import Study
from bayescheck.errors import unknown
from bayescheck.report import terminal
from bayescheck.report.graph import Graph
from bayescheck.report.page import Block, Section
from bayescheck.report.summary import summary_json
from bayescheck.workflow.fit import Fit
from bayescheck.workflow.reporting import brief_section, write_report


class Comparison(Study):
    results: Mapping[str, Fit]

    def __getitem__(self, method: str) -> Fit:
        if method not in self.results:
            raise KeyError(str(unknown("method", method, self.results)))
        return self.results[method]

    def __iter__(self) -> Iterator[str]:
        return iter(self.results)

    def table(self) -> pd.DataFrame:
        """One row a method: its verdict, time, diagnostics and reasons."""
        rows = {
            label: {"verdict": str(fit.verdict), "seconds": fit.seconds}
            | dict(fit.diagnostics)
            | {"reasons": " ".join(fit.reasons)}
            for label, fit in self.results.items()
        }
        table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="method"))
        return table[[*table.columns.drop("reasons"), "reasons"]]

    def summary(self, level: float | None = None) -> pd.DataFrame:
        """Every method's summary, indexed by method and parameter."""
        usable = {label: fit for label, fit in self.results.items() if fit.estimate is not None}
        parts = {label: fit.summary(level) for label, fit in usable.items()}
        return pd.concat(parts, names=["method"]) if parts else pd.DataFrame()

    def report(
        self,
        folder: str | os.PathLike[str],
        title: str | None = None,
        *,
        intro: Block | Sequence[Block] = (),
        sections: Sequence[Section] = (),
        command: str | None = None,
    ) -> Path:
        """Write the report in `folder`, and return the path of its HTML page.

        `intro` goes before the verdict and `sections` after it. `command` is the shell line that
        reproduces the report; by default the Python call is shown.
        """
        return write_report(self, folder, title, intro, sections, command)

    def section(self, title: str, *blocks: Block | Sequence[Block]) -> Section:
        """The blocks, then the answer, verdict and posteriors in brief, for another report."""
        return brief_section(self, title, *blocks)

    def graph(self) -> Graph:
        """The model's graph, with `factorisation` and `plot()`."""
        return Graph(self.target.description.graph)

    def to_json(self) -> Json:
        return summary_json(self)

    def __rich__(self) -> Any:
        return terminal.render(self)

    def __repr__(self) -> str:
        return terminal.as_text(self)

    def _repr_html_(self) -> str:
        return terminal.as_html(self)
