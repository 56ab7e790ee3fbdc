"""The declaration `GP`."""

from typing import ClassVar

import numpy as np
import pandas as pd
from pydantic import field_validator

from bayescheck.builders.gp.approximation import Plan, plan
from bayescheck.builders.gp.basis import Basis
from bayescheck.builders.gp.defaults import settle_process
from bayescheck.builders.gp.kernel_text import parse_kernel
from bayescheck.builders.gp.marginal import Marginal
from bayescheck.builders.gp.observations import Observations
from bayescheck.builders.gp.process import Process
from bayescheck.builders.gp.search import Mode
from bayescheck.builders.gp.target import GPTarget, observe
from bayescheck.builders.response import FormulaModel, Response, find_classes
from bayescheck.core.arrays import Json
from bayescheck.data import Design, Table, TableLike, name_rows, parse_formula
from bayescheck.errors import InputError, listing
from bayescheck.families import FAMILIES

# Laplace's method needs a smooth likelihood, and there is only one latent function.
UNSUITED_FAMILIES = ("laplace", "categorical")
MOST_INPUTS = 20
MOST_NOISELESS_POINTS = 2000


class GP(FormulaModel):
    """A Gaussian process over the formula's inputs, as in `GP("y ~ x", kernel="matern52")`."""

    kind: ClassVar[str] = "gp"
    kernel: str = "rbf"

    def bind(self, data: TableLike | None = None) -> GPTarget:
        source = self.source(data)
        table = self.load(source)
        design = Design.fit(parse_formula(self.formula_for(source)), table, self.categories)
        _require_inputs(design)
        rows, name = table.frame, design.outcome_name
        outcome = design.outcome(rows)
        classes = find_classes(outcome, name, FAMILIES[self.family], self.success)
        response = Response.of(self, name, classes)
        seen = observe(design, response, rows, response.encode(outcome, rows))
        is_linked = response.family.link.name != "identity"
        centre = (
            response.centre(seen.y, rows) if is_linked else float(np.mean(seen.y - seen.offset))
        )
        dates = {name for name, column in table.schema.columns.items() if column.kind == "date"}
        kernel = parse_kernel(self.kernel)
        process = settle_process(self.priors, kernel, design, dates, response, seen, centre)
        if process.noiseless:
            _require_a_function(seen, rows, name)
        return GPTarget(self, table, design, response, plan(process, seen))

    def restore(self, state: Json, table: Table) -> GPTarget:
        design, rows = Design.from_json(state["design"]), table.frame
        response = Response.of(self, design.outcome_name, tuple(state["classes"]))
        seen = observe(design, response, rows, response.encode(design.outcome(rows), rows))
        process = Process.from_json(state["process"])
        marginal = Marginal(
            process, seen, Basis.from_json(state["basis"], process.kernel, seen.points)
        )
        modes = [Mode.from_json(mode) for mode in state["modes"]]
        return GPTarget(self, table, design, response, Plan(marginal, modes))

    @field_validator("kernel")
    @classmethod
    def _check_kernel(cls, kernel: str) -> str:
        parse_kernel(kernel)
        return kernel

    @field_validator("family")
    @classmethod
    def _check_gp_family(cls, family: str) -> str:
        if family in UNSUITED_FAMILIES:
            suited = [name for name in FAMILIES if name not in UNSUITED_FAMILIES]
            raise InputError(f"A GP takes the families {listing(suited)}, not {family!r}.")
        return family


def _require_inputs(design: Design) -> None:
    if design.groups:
        raise InputError(
            f"A GP takes no group term, such as (1 | {design.groups[0].name}). List the column as "
            "an input, or use Regression."
        )
    if not 1 <= len(design.labels) <= MOST_INPUTS:
        raise InputError(
            f"A GP takes 1 to {MOST_INPUTS} inputs, as in 'y ~ x1 + x2', but the formula gives "
            f"{len(design.labels)}. A column of labels counts one for each level but the first."
        )


def _require_a_function(seen: Observations, rows: pd.DataFrame, outcome: str) -> None:
    if len(seen.points) > MOST_NOISELESS_POINTS:
        raise InputError(
            f"With sigma = 0 nothing can be approximated, so the limit is "
            f"{MOST_NOISELESS_POINTS:,} distinct inputs, and the table has {len(seen.points):,}. "
            "Allow some noise."
        )
    values = seen.y - seen.offset
    differs = np.abs(values - seen.means[seen.index]) > 1e-12 * np.abs(values).max()
    if differs.any():
        together = seen.index == seen.index[differs][0]
        raise InputError(
            f"With sigma = 0, equal inputs must have equal outcomes, but {outcome!r} differs "
            f"between {name_rows(rows.index[together])}. Give sigma a prior, or average those rows."
        )
