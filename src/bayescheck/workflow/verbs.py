"""`fit` and `compare`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from bayescheck.assess.divergence import with_divergences
from bayescheck.core.layout import Layout
from bayescheck.core.study import Study
from bayescheck.core.target import Description, Target
from bayescheck.core.verdict import Tolerances, Verdict
from bayescheck.cores import single_threaded_blas
from bayescheck.data import TableLike
from bayescheck.errors import InputError, OutOfTime
from bayescheck.methods import NUTS, Exact
from bayescheck.methods.supplied import Supplied
from bayescheck.methods.terrain import DENSE_LIMIT
from bayescheck.workflow.choosing import Choice, MethodLike, choose
from bayescheck.workflow.comparison import Comparison
from bayescheck.workflow.fit import Fit
from bayescheck.workflow.run import Attempt, Run, Settings, first_attempt
from bayescheck.workflow.storage import StoredTarget
from bayescheck.workflow.targets import make_target

GIVEN_REFERENCE = "reference"
USUAL_METHODS = ("exact", "nuts", "advi", "fullrank_advi")
UNBOUND = StoredTarget(Layout(()), Description("A model that was not ready in time", {}, ()))


def fit(
    model: Any,
    data: TableLike | None = None,
    method: MethodLike = "auto",
    *,
    seed: int | None = None,
    level: float = 0.95,
    time_limit: float | None = None,
    tolerances: Tolerances | Mapping[str, float] | None = None,
    var_names: Sequence[str] | None = None,
) -> Fit:
    """Fit a model, a model file or a `pm.Model` by one method, and judge the result alone."""
    settings = Settings.of(seed, level, tolerances, time_limit)
    try:
        target = make_target(model, data, var_names, settings.deadline)
    except OutOfTime as reason:
        return _unstarted(choose(method, UNBOUND).label, settings, reason)
    with single_threaded_blas():
        run, attempt = first_attempt(target, choose(method, target), settings, shared=False)
        found = run.to_fit(run.judged(attempt, None), noted=True)
    # A fit that stands alone has no comparison to tell of dropped rows or of what a success is.
    return replace(found, notes=tuple(dict.fromkeys((*found.notes, *Study.of(found).notes))))


def compare(
    model: Any,
    data: TableLike | None = None,
    methods: Sequence[MethodLike] | None = None,
    *,
    seed: int | None = None,
    level: float = 0.95,
    time_limit: float | None = None,
    tolerances: Tolerances | Mapping[str, float] | None = None,
    var_names: Sequence[str] | None = None,
    reference: Any = None,
    fits: Mapping[str, Any] | None = None,
) -> Comparison:
    """Run several methods, and grade each against the exact posterior, or else against NUTS.

    `methods` defaults to exact, nuts, advi and fullrank_advi. `reference` is a DataTree to grade
    against instead, and `fits` names DataTrees to grade beside the methods. `time_limit` is in
    seconds, for the whole comparison.
    """
    settings = Settings.of(seed, level, tolerances, time_limit)
    try:
        target = make_target(model, data, var_names, settings.deadline)
    except OutOfTime as reason:
        labels = _plan(UNBOUND, methods, reference, fits or {})
        results = {label: _unstarted(label, settings, reason) for label in labels}
        return Comparison(UNBOUND, results, None, settings.seed, level, settings.tolerances)
    plan = _plan(target, methods, reference, fits or {})
    with single_threaded_blas():
        run, attempts, judge = _find_reference(target, plan, settings)
        standard = None
        if judge is not None:
            sample = attempts[judge].sample
            title = "the exact posterior" if sample and sample.estimate.exact else "the reference"
            standard = run.reference(attempts[judge], title)
        for label, method in plan.items():
            attempt = attempts.get(label) or run.attempt(method)
            attempts[label] = attempt if label == judge else run.judged(attempt, standard)
        noted = judge or min(attempts, key=lambda label: attempts[label].verdict.rank)
        results = {label: run.to_fit(attempts[label], noted=label == noted) for label in plan}
    return Comparison(
        run.target,
        with_divergences(results, judge),
        judge,
        settings.seed,
        level,
        settings.tolerances,
    )


def _unstarted(label: str, settings: Settings, reason: OutOfTime) -> Fit:
    verdict = Verdict("failed", str(reason))
    return Fit(label, UNBOUND, None, verdict, 0.0, settings.seed, settings.level)


def _plan(
    target: Target, methods: Sequence[MethodLike] | None, reference: Any, fits: Mapping[str, Any]
) -> dict[str, Choice]:
    if isinstance(methods, str):
        methods = [name.strip() for name in methods.split(",") if name.strip()]
    if methods is None:
        *others, fullrank = USUAL_METHODS
        methods = [*others, choose(fullrank, target, max_parameters=DENSE_LIMIT)]
    given = {} if reference is None else {GIVEN_REFERENCE: reference}
    supplied = [
        Supplied(title=str(title), tree=getattr(tree, "idata", tree))
        for title, tree in (*given.items(), *fits.items())
    ]
    plan: dict[str, Choice] = {}
    for method in (*supplied, *(choose(method, target) for method in methods)):
        label, copies = method.label, 1
        while label in plan:
            label = f"{method.label}_{(copies := copies + 1)}"
        plan[label] = method
    if not plan:
        raise InputError("Name at least one method.")
    return plan


def _find_reference(
    target: Target, plan: Mapping[str, Choice], settings: Settings
) -> tuple[Run, dict[str, Attempt], str | None]:
    """The user's draws, else `exact`, else NUTS: the first of them that passes its own checks."""
    run, attempts = Run(target, settings), {}
    for label, method in plan.items():
        if isinstance(method, Supplied):
            # Draws that do not match the model are refused before any long work.
            attempts[label] = run.attempt(method)
    if GIVEN_REFERENCE in attempts and attempts[GIVEN_REFERENCE].verdict == "trusted":
        return run, attempts, GIVEN_REFERENCE
    for kind in Exact, NUTS:
        for label, method in plan.items():
            if isinstance(method, kind):
                run, attempt = first_attempt(run.target, method, settings, shared=True)
                attempts[label] = attempt
                if attempt.verdict == "trusted":
                    return run, attempts, label
    return run, attempts, None
