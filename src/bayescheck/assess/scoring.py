"""Every figure of a ranking: first each model's own, then those that set models side by side."""

from collections.abc import Sequence
from dataclasses import replace
from math import exp, isfinite, log

import numpy as np

from bayescheck.assess.evidence import evidence
from bayescheck.assess.leave_one_out import LeftOut, Refit, leave_one_out
from bayescheck.assess.standing import FEWEST_UNITS, Scores, Standing, stacking_weights
from bayescheck.assess.validation import Validation
from bayescheck.core.arrays import Array, Json
from bayescheck.core.capabilities import Tallied
from bayescheck.core.model import DeclaredTarget
from bayescheck.core.result import Result
from bayescheck.core.verdict import Verdict, worst
from bayescheck.errors import Failed, Unavailable
from bayescheck.methods.workspace import Workspace

NO_FINITE_SCORE = (
    "It gives some held-out row no probability at all, so it has no finite score; allow it more "
    "noise, or use proper priors."
)


def score(
    name: str,
    result: Result,
    positions: Array,
    workspace: Workspace,
    refit: Refit,
    max_refits: int,
    validation: Validation | None,
) -> Standing:
    """One model's own figures. Its failure is recorded, and loses no other model's."""
    if result.estimate is None:
        return Standing(name, result, result.verdict)
    target, rows = result.declared, result.declared.table.rows.used
    counts = None if target.frequencies is None else target.frequencies[positions]
    rows = rows if counts is None else counts.sum()
    try:
        # Refits are spent only on the scores that decide the order.
        budget = 0 if validation else max_refits
        rng = workspace.rng("rows to score")
        left = leave_one_out(result, positions, refit, budget, rng)
    except Failed as reason:
        return Standing(name, result, Verdict("failed", str(reason)))
    scores: Scores | None = Scores(left.scores, rows, counts=counts)
    figures, notes, verdict = _loo_figures(left, rows, counts), list(left.notes), left.verdict
    if validation is not None:
        notes += [reason.partition(", and ")[0] + "." for reason in verdict.reasons]
        scores, verdict = validation.score(result, refit)
        if scores is not None:
            figures |= {"elpd_validation": scores.total, "elpd_validation_se": scores.se}
    if scores is not None and not isfinite(scores.total):
        scores, verdict = None, Verdict("failed", NO_FINITE_SCORE)
    try:
        figures |= evidence(result, workspace).figures
    except (Unavailable, Failed) as reason:
        clause = reason if isinstance(reason, Unavailable) else "the time limit came first"
        notes.append(f"No log evidence or Bayes factor, since {clause}.")
    try:
        height, count = target.maximum_likelihood()
        figures |= {
            "max_log_likelihood": height,
            "parameters": count,
            "aic": 2 * count - 2 * height,
            "bic": count * log(rows) - 2 * height,
        }
    except Unavailable as reason:
        if not target.models_inputs:
            notes.append(f"No AIC or BIC, since {reason}.")
    verdict = worst([result.verdict, verdict])
    return Standing(name, result, verdict, scores, figures, (*result.notes, *notes), left.pareto_k)


def _loo_figures(left: LeftOut, rows: float, counts: Array | None) -> Json:
    def total(each: Array) -> float:
        return Scores(each, rows, counts=counts).total

    with np.errstate(invalid="ignore"):
        scores = Scores(left.scores, rows, counts=counts)
        # p_D is the mean deviance less the deviance at the mean, and DIC adds it once more.
        p_dic = total(left.deviance - left.deviance_at_mean)
        k = np.empty(0) if left.pareto_k is None else left.pareto_k[~np.isnan(left.pareto_k)]
        return {
            "elpd_loo": scores.total,
            "elpd_loo_se": scores.se,
            "elpd_loo_sampling_se": left.sampling_error,
            "p_loo": total(left.fitted) - scores.total,
            "loo_basis": left.basis,
            "pareto_k_max": float(k.max()) if len(k) else None,
            "refitted_rows": left.refitted,
            "dic": total(left.deviance) + p_dic,
            "p_dic": float(p_dic),
        }


def in_order(models: Sequence[Standing]) -> tuple[tuple[Standing, ...], tuple[str, ...]]:
    """Best first, with differences, stacking weights and Bayes factors; and notes on them."""
    models, notes = _with_bayes_factors(_without_joint_figures(models))
    scored = [(model, model.scores) for model in models if model.scores is not None]
    scored.sort(key=lambda pair: -pair[1].total)
    ranked = []
    if scored:
        weights = stacking_weights(
            np.column_stack([scores.pointwise for _, scores in scored]), scored[0][1].counts
        )
        for (model, scores), weight in zip(scored, weights, strict=True):
            gap = scores - scored[0][1]
            ranked.append(_with(model, elpd_diff=gap.total, elpd_diff_se=gap.se, weight=weight))
        if len(scored) > 1 and (units := scored[0][1].units) < FEWEST_UNITS:
            notes += (
                f"Only {units} independent unit{' was' if units == 1 else 's were'} held out, and "
                f"it takes {FEWEST_UNITS} to call a model clearly worse; hold out more groups, "
                "blocks or rows.",
            )
    return (*ranked, *(model for model in models if model.scores is None)), notes


def _modelled_inputs(target: DeclaredTarget) -> frozenset[tuple[str, str]]:
    columns = target.table.schema.columns
    return frozenset((name, columns[name].kind) for name in target.inputs if target.models_inputs)


def _without_joint_figures(models: Sequence[Standing]) -> list[Standing]:
    """A model of both y and x has an evidence that compares only with its like's."""
    alike = len({_modelled_inputs(model.result.declared) for model in models}) == 1
    kept = []
    for model in models:
        if model.result.declared.models_inputs and "dic" in model.figures:
            model = _with(model, dic=None, p_dic=None)
            note = "It is scored on p(y | x), but models its features too: no AIC, BIC or DIC."
            if not alike:
                model = _with(model, log_evidence=None, log_evidence_se=None, evidence_basis=None)
                note += " Its evidence covers those features, so it has no Bayes factor here."
            model = replace(model, notes=(*model.notes, note))
        kept.append(model)
    return kept


def _with_bayes_factors(models: Sequence[Standing]) -> tuple[list[Standing], tuple[str, ...]]:
    having = [model for model in models if isfinite(model.figure("log_evidence"))]
    if len(having) < 2:
        return list(models), ()
    orderings = {model.name: _log_orderings(model.result.declared) for model in having}
    logs = {model.name: model.figure("log_evidence") + orderings[model.name] for model in having}
    top = max(having, key=lambda model: logs[model.name])
    notes = [f"Bayes factors are against {top.name}, which has the highest evidence."]
    if np.ptp(list(orderings.values())) > 1e-9:
        notes.append(
            "A coin's evidence is that of one sequence of flips. Its Bayes factor counts every "
            "sequence with the same totals, as the other models do."
        )
    defaults = [model.name for model in having if model.result.target.description.default_priors]
    if defaults:
        who = "" if len(defaults) == len(having) else f" for {', '.join(defaults)}"
        notes.append(
            f"Bayes factors rest on default priors{who}. They change with a prior's width however "
            "many rows there are, so state the priors before you rely on them."
        )

    def with_factor(model: Standing) -> Standing:
        factor = logs[model.name] - logs[top.name]
        errors = model.figure("log_evidence_se"), top.figure("log_evidence_se")
        return _with(
            model,
            log_bayes_factor=factor,
            log_bayes_factor_se=0.0 if model is top else float(np.hypot(*errors)),
            bayes_factor=exp(factor),
        )

    return [with_factor(model) if model.name in logs else model for model in models], tuple(notes)


def _log_orderings(target: DeclaredTarget) -> float:
    return target.log_orderings() if isinstance(target, Tallied) else 0.0


def _with(model: Standing, **figures: float | None) -> Standing:
    return replace(model, figures={**model.figures, **figures})
