"""`Comparison`: several methods' fits of one model, graded against a reference."""

from collections.abc import Iterator, Mapping

import pandas as pd

from bayescheck.core.study import Study
from bayescheck.errors import unknown
from bayescheck.workflow.fit import Fit
from bayescheck.workflow.outputs import StudyOutputs


class Comparison(StudyOutputs, Study):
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

    def _study(self) -> Study:
        return self
