"""`calibrate`: simulation-based calibration of a method, for a model and its design."""

import os
import time
from collections.abc import Sequence
from concurrent.futures import Executor
from numbers import Integral
from pathlib import Path
from typing import Any

from bayescheck.checks.calibration import FEWEST_REPLICATES, CalibrationRecord
from bayescheck.core.arrays import Json
from bayescheck.core.capabilities import Predicting, Simulating
from bayescheck.core.target import Target
from bayescheck.data import TableLike
from bayescheck.errors import InputError, listing
from bayescheck.methods import MAP
from bayescheck.report import calibration_summary, terminal
from bayescheck.workflow.calibration_pool import run_replicates
from bayescheck.workflow.calibration_replicates import Job
from bayescheck.workflow.choosing import MethodLike, choose
from bayescheck.workflow.run import Settings
from bayescheck.workflow.targets import make_target

USUAL_REPLICATES = 200
MOST_REPLICATES = 100_000


class Calibration(CalibrationRecord):
    def to_json(self) -> Json:
        return calibration_summary.calibration_json(self)

    def report(
        self, folder: str | os.PathLike[str], *, command: str | None = None, force: bool = False
    ) -> Path:
        """Write report.html, report.md with its figures, and summary.json."""
        # Only a report needs matplotlib and ArviZ's plots.
        from bayescheck.report.calibration import write_calibration

        return write_calibration(self, Path(folder), command, force=force)

    def __rich__(self) -> Any:
        return calibration_summary.render(self)

    def __repr__(self) -> str:
        return terminal.as_text(self)

    def _repr_html_(self) -> str:
        return terminal.as_html(self)


def calibrate(
    model: Any,
    data: TableLike | None = None,
    method: MethodLike = "auto",
    *,
    replicates: int = USUAL_REPLICATES,
    seed: int | None = None,
    level: float = 0.95,
    executor: Any = None,
    time_limit: float | None = None,
    var_names: Sequence[str] | None = None,
) -> Calibration:
    """Draw from the prior, simulate an outcome at the table's rows, refit, and rank the truth.

    Default priors are settled once, from the table as it is. `executor` is a
    `concurrent.futures.Executor` or a Dask client; without one, a long job runs in local
    processes. The result is the same wherever it runs.
    """
    started, settings = time.time(), Settings.of(seed, level, None, time_limit)
    if not isinstance(replicates, Integral) or not (
        FEWEST_REPLICATES <= replicates <= MOST_REPLICATES
    ):
        raise InputError(
            f"replicates must be a whole number from {FEWEST_REPLICATES} to {MOST_REPLICATES:,}, "
            f"not {replicates!r}."
        )
    executor = executor.get_executor(pure=False) if hasattr(executor, "get_executor") else executor
    if not isinstance(executor, Executor | None):
        raise InputError(
            f"executor must be a concurrent.futures.Executor or a Dask client, not {executor!r}."
        )
    target = make_target(model, data, var_names, settings.deadline)
    chosen = choose(method, target)
    if isinstance(chosen, MAP):
        raise InputError(
            "map gives a point, which has no ranks. Calibrate laplace or nuts instead."
        )
    source = _simulating(target)
    deadline = None if time_limit is None else started + time_limit
    done = run_replicates(Job(source, chosen, settings.seed, deadline), replicates, executor)
    seconds = time.time() - started
    return Calibration(target, chosen.label, done, settings.seed, level, seconds, _notes(target))


def _simulating(target: Target) -> Simulating:
    if not target.description.proper:
        flat = [key for key, prior in target.description.priors.items() if "Flat" in prior]
        raise InputError(
            f"Calibration draws from the prior, but that of {listing(flat)} is improper. "
            "State a proper one, such as Normal(0, 10)."
        )
    if not isinstance(target, Simulating):
        raise InputError("A saved fit holds no code, so pass the model itself to calibrate it.")
    target.require_simulable()
    return target


def _notes(target: Target) -> tuple[str, ...]:
    notes, rows = [], target.description.rows
    if rows is not None and (dropped := rows.sentence()):
        notes.append(dropped)
    if isinstance(target, Predicting) and len(target.table.frame) < target.table.rows.used:
        notes.append(f"The design is a sample of {len(target.table.frame):,} of the table's rows.")
    return tuple(notes)
