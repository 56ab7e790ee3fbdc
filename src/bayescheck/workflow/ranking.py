"""`rank`, and the `Ranking` that it returns."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayescheck.assess import graphs
from bayescheck.assess.common import Common, is_streamed, on_common_rows, repeats
from bayescheck.assess.scoring import in_order, score
from bayescheck.assess.standing import FEWEST_UNITS, Standing, Standings
from bayescheck.assess.validation import Validation
from bayescheck.clock import until
from bayescheck.core.arrays import Json
from bayescheck.core.capabilities import Sequential, WholeRows
from bayescheck.core.model import DeclaredTarget, Model
from bayescheck.core.result import Result
from bayescheck.cores import single_threaded_blas
from bayescheck.data import TableLike, load_table, name_rows, open_table
from bayescheck.errors import InputError, unknown
from bayescheck.methods import MAP
from bayescheck.methods.workspace import Workspace
from bayescheck.report import ranking as outputs
from bayescheck.report import terminal
from bayescheck.workflow.choosing import MethodLike, choose
from bayescheck.workflow.fit import Fit
from bayescheck.workflow.model_file import read_model
from bayescheck.workflow.run import Settings, first_attempt
from bayescheck.workflow.targets import make_target

USUAL_REFITS = 20


class Ranking(terminal.Printable, Standings):
    """Models in order, best first. Indexing by name gives a model's fit."""

    def __getitem__(self, name: str) -> Fit:
        fits: dict[str, Any] = {model.name: model.result for model in self.models}
        if name not in fits:
            raise KeyError(str(unknown("model", str(name), fits)))
        return fits[name]

    def __iter__(self) -> Iterator[str]:
        return (model.name for model in self.models)

    def __len__(self) -> int:
        return len(self.models)

    @property
    def best(self) -> str | None:
        """The name of the model that predicts best, if any has a score."""
        return None if self.models[0].scores is None else self.models[0].name

    def table(self) -> pd.DataFrame:
        """One row a model, with the JSON's figures."""
        return outputs.table(self)

    def pointwise(self) -> pd.DataFrame:
        """Each held-out row's log score under each model, indexed by the table's row from 0."""
        scores = {m.name: m.scores.pointwise for m in self.models if m.scores is not None}
        return pd.DataFrame(scores, pd.Index(self.positions, name="row"))

    def to_json(self) -> Json:
        return outputs.ranking_json(self)

    def report(
        self, folder: str | os.PathLike[str], *, command: str | None = None, force: bool = False
    ) -> Path:
        """Write report.html, report.md, figures/ and summary.json. Return the first one's path."""
        from bayescheck.report.ranking_page import write_ranking

        return write_ranking(self, folder, command, force=force)

    def __rich__(self) -> Any:
        return outputs.render(self)


def rank(
    models: Sequence[Any] | Mapping[str, Any],
    data: TableLike | None = None,
    *,
    validation: str = "loo",
    folds: int | None = None,
    by: str | None = None,
    method: MethodLike = "auto",
    max_refits: int = USUAL_REFITS,
    seed: int | None = None,
    level: float = 0.95,
    time_limit: float | None = None,
) -> Ranking:
    """Order models by how well they predict rows that they were not fitted to.

    `models` holds declared models, model files or fits, in a list or by name. `validation` is
    "loo", "kfold", "split", "bootstrap" or "rolling", with `folds` parts. Rows that share a value
    of the column `by` are held out together, and a rolling origin follows its order. `max_refits`
    is each model's budget where PSIS is unreliable, and `time_limit` is for the whole ranking.
    """
    settings = Settings.of(seed, level, None, time_limit)
    if not isinstance(max_refits, Integral) or max_refits < 0:
        raise InputError(f"max_refits must be a whole number from 0 up, not {max_refits!r}.")
    entries = {
        name: read_model(entry) if isinstance(entry, str | os.PathLike) else entry
        for name, entry in by_name(models).items()
    }
    encodings = (entry.encoding for entry in entries.values() if isinstance(entry, Model))
    source = None if data is None else open_table(data, next(filter(None, encodings), None))
    bound = {name: _bind(name, entry, source, settings.deadline) for name, entry in entries.items()}
    are_graphs = all(isinstance(target, WholeRows) for target in bound.values())
    if are_graphs and validation != "loo":
        raise InputError("Networks are ranked by their evidence, so leave out `validation`.")
    common = graphs.on_common_nodes(bound) if are_graphs else on_common_rows(bound)
    plan = _validation(validation, folds, by, common, source, settings.seed)
    for name, target in common.targets.items():
        earlier = entries[name].estimate if isinstance(entries[name], Result) else None
        if isinstance(choose(method, target), MAP) or (earlier and earlier.kind == "point"):
            raise InputError("Ranking needs a posterior, and map gives one point. Use auto.")

    def standing(name: str) -> Standing:
        result, target = entries[name], common.targets[name]
        if not (isinstance(result, Result) and result.target is target):
            result = _fit(target, method, settings, noted=True)
        if are_graphs:
            return graphs.score_by_evidence(name, result, Workspace(result.target, settings.seed))
        # Whatever was too hard for importance on all the rows will be so on most of them.
        is_hard = result.method == "nuts" or result.verdict != "trusted"
        again = "nuts" if method == "auto" and is_hard else method
        return score(
            name,
            result,
            common.positions[name],
            Workspace(result.target, settings.seed),
            lambda part: _fit(part, again, settings, noted=False),
            max_refits,
            plan,
        )

    with single_threaded_blas(), until(settings.deadline):
        ordered, notes = in_order([standing(name) for name in entries])
    criterion = "leave-one-out" if plan is None else plan.title + (f", by {by}" if by else "")
    return Ranking(
        ordered,
        graphs.CRITERION if are_graphs else criterion,
        common.rows,
        common.dropped,
        common.index if plan is None else common.index[plan.scored],
        settings.seed,
        (*common.notes, *notes),
    )


def _fit(target: DeclaredTarget, method: MethodLike, settings: Settings, *, noted: bool) -> Fit:
    run, attempt = first_attempt(target, choose(method, target), settings, shared=False)
    return run.to_fit(run.judged(attempt, None), noted=noted)


def by_name(models: Sequence[Any] | Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(models, Mapping | list | tuple) or not models:
        raise InputError("Pass the models to rank as a list, or as a dict by name.")
    if isinstance(models, Mapping):
        return dict(zip(_numbered([str(name) for name in models]), models.values(), strict=True))
    choices = [_names(entry) for entry in models]
    counts = Counter(name for own in choices for name in set(own))
    names = [next((name for name in own if counts[name] == 1), own[0]) for own in choices]
    return dict(zip(_numbered(names), models, strict=True))


def _names(entry: Any) -> tuple[str, ...]:
    """What a model may be called, the shortest first."""
    if isinstance(entry, str | os.PathLike):
        return Path(entry).stem, str(Path(entry).with_suffix(""))
    model = getattr(entry.target, "model", None) if isinstance(entry, Result) else entry
    kind, formula = getattr(model, "kind", "model"), getattr(model, "formula", None)
    if formula is None:
        return (kind,)
    formula = formula if isinstance(formula, str) else ", ".join(formula)
    family = getattr(model, "family", kind)
    details = [kind, getattr(family, "name", family), getattr(model, "kernel", kind)]
    if states := getattr(model, "states", None):
        details.append(f"{states} state{'s' * (states > 1)}")
    return formula, *(f"{formula} ({detail})" for detail in details)


def _numbered(names: list[str]) -> list[str]:
    distinct: list[str] = []
    for name in names:
        label, copies = name, 1
        while label in distinct:
            label = f"{name} ({(copies := copies + 1)})"
        distinct.append(label)
    return distinct


def _bind(name: str, entry: Any, data: TableLike | None, deadline: float | None) -> DeclaredTarget:
    if isinstance(entry, Result):
        if data is not None:
            raise InputError(f"{name} is a fit, which holds its own rows. Pass no table with it.")
        return entry.declared
    if not isinstance(entry, Model):
        raise InputError(
            f"Ranking takes declared models, their files or their fits, but {name} is a "
            f"{type(entry).__name__}. For your own PyMC models, use arviz.compare."
        )
    try:
        target = make_target(entry, data, deadline=deadline)
    except InputError as error:
        raise InputError(f"In {name}: {error}") from None
    assert isinstance(target, DeclaredTarget)
    return target


def _validation(
    scheme: str,
    folds: int | None,
    by: str | None,
    common: Common,
    data: TableLike | None,
    seed: int,
) -> Validation | None:
    in_time = [target for target in common.targets.values() if isinstance(target, Sequential)]
    if in_time and scheme in ("loo", "rolling") and by is None:
        times = in_time[0].times()
        usual = min(FEWEST_UNITS, max(len(set(times)) // 2, 1))
        folds = usual if folds is None else folds
        return Validation.of("rolling", folds, times, seed, np.ones(len(times)))
    if scheme == "loo":
        if folds is not None or by is not None:
            raise InputError(
                "Leave-one-out takes no `folds` or `by`. Set validation to kfold, split, "
                "bootstrap or rolling."
            )
        return None
    targets = list(common.targets.values())
    if any(is_streamed(target) for target in targets):
        raise InputError(
            "This table is too large to hold, so it cannot be divided. Use leave-one-out, or "
            "pass a sample of its rows."
        )
    if by is None:
        return Validation.of(scheme, folds, None, seed, repeats(targets[0]))
    holding = [target.table for target in targets if by in target.table.frame]
    first = targets[0].model
    table = holding[0] if holding else load_table(first.source(data), [by], first.table_options())
    keys = table.frame[by].reindex(common.index)
    if keys.isna().any():
        raise InputError(f"{by!r} is missing in {name_rows(keys.index[keys.isna()])}. Fill it in.")
    if isinstance(keys.dtype, pd.CategoricalDtype):
        if scheme == "rolling":
            keys = pd.to_numeric(keys.astype("str"), errors="coerce")
            if keys.isna().any():
                raise InputError(f"A rolling origin needs numbers or dates, but {by!r} has labels.")
        else:
            keys = keys.cat.codes
    return Validation.of(scheme, folds, keys.to_numpy(), seed, repeats(targets[0]))
