"""`compare` and `fit`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from bayescheck.cli import options
from bayescheck.cli.destinations import announce, require_file, require_report
from bayescheck.cli.models import name_model
from bayescheck.cli.output import (
    command_line,
    exit_if_strict,
    show,
    show_json,
    tell,
    tell_notes,
    working,
)
from bayescheck.errors import InputError
from bayescheck.files import SAVED_FIT, resolved

if TYPE_CHECKING:
    from bayescheck.core.study import Study

REPORTS = Path("reports")


def compare(
    context: Context,
    model: options.ModelFile = None,
    data: options.Data = None,
    formula: options.Formula = None,
    family: options.Family = None,
    encoding: options.Encoding = None,
    methods: Annotated[
        str | None,
        Option("--methods", metavar="a,b", help="By default exact,nuts,advi,fullrank_advi."),
    ] = None,
    out: Annotated[
        Path | None,
        Option("--out", metavar="DIR", help="The report's folder; by default reports/MODEL."),
    ] = None,
    no_report: Annotated[bool, Option("--no-report", help="Write no report.")] = False,
    var_names: options.VarNames = None,
    reference: Annotated[
        Path | None,
        Option("--reference", metavar="FILE.nc", help="Grade against these saved draws."),
    ] = None,
    grade: Annotated[
        list[Path] | None,
        Option("--grade", metavar="FILE.nc", help="Grade these saved draws too. Repeatable."),
    ] = None,
    tolerances: options.Tolerances = None,
    force: options.Force = False,
    seed: options.Seed = None,
    level: options.Level = None,
    json: options.Json = False,
    strict: options.Strict = False,
    time_limit: options.TimeLimit = None,
) -> None:
    """Run several methods, grade each, and write a report."""
    options.require_report_for(out, no_report)
    graded = {path.stem: path for path in grade or ()}
    if len(graded) < len(grade or ()) or "reference" in graded:
        raise InputError(
            "Files to --grade go by their names, which must differ and not be 'reference'."
        )
    with working():
        import bayescheck as bc
        from bayescheck.workflow.netcdf import read_tree
        from bayescheck.workflow.verbs import USUAL_METHODS

        named = name_model(model, data, formula, family, encoding)
        folder = None if no_report else out or REPORTS / named.stem
        _require_outside(folder, [reference, *graded.values()])
        labels = [*(options.listed(methods) or USUAL_METHODS), *graded]
        require_report(folder, named.inputs, force, [f"{label}.nc" for label in labels])
        comparison = bc.compare(
            named.model,
            named.data,
            options.listed(methods),
            seed=seed,
            level=level or options.USUAL_LEVEL,
            time_limit=time_limit,
            tolerances=options.read_tolerances(tolerances),
            var_names=options.listed(var_names),
            reference=None if reference is None else read_tree(reference),
            fits={name: read_tree(path) for name, path in graded.items()},
        )
    if folder is not None:
        with working():
            comparison.report(
                folder, command=command_line(context, seed, comparison.seed), force=force
            )
    _present(comparison, json)
    if folder is not None:
        saved = None if comparison.best is None else comparison.target
        announce(folder / "report.html", saved, "The .nc files beside it hold")
    exit_if_strict(strict, [result.verdict for result in comparison.results.values()])


def fit(
    model: options.ModelFile = None,
    data: options.Data = None,
    formula: options.Formula = None,
    family: options.Family = None,
    encoding: options.Encoding = None,
    method: Annotated[
        str, Option("--method", metavar="NAME", help="Such as exact, nuts, advi or map.")
    ] = "auto",
    out: Annotated[
        Path | None, Option("--out", metavar="FIT.nc", help="Save the fit here, as netCDF.")
    ] = None,
    var_names: options.VarNames = None,
    tolerances: options.Tolerances = None,
    force: options.Force = False,
    seed: options.Seed = None,
    level: options.Level = None,
    json: options.Json = False,
    strict: options.Strict = False,
    time_limit: options.TimeLimit = None,
) -> None:
    """Fit by one method, and say whether to trust the result."""
    with working():
        import bayescheck as bc
        from bayescheck.core.study import Study

        named = name_model(model, data, formula, family, encoding)
        require_file(out, SAVED_FIT, named.inputs, force)
        result = bc.fit(
            named.model,
            named.data,
            method,
            seed=seed,
            level=level or options.USUAL_LEVEL,
            time_limit=time_limit,
            tolerances=options.read_tolerances(tolerances),
            var_names=options.listed(var_names),
        )
    is_saved = out is not None and result.estimate is not None
    if out is not None and is_saved:
        result.save(out, force=force)
    _present(Study.of(result), json)
    if is_saved:
        announce(out, result.target)
    elif out is not None:
        tell(f"Error: there is no result, so {out} is not written.")
    # A script that goes on to read the file must not take an earlier one for this run's.
    exit_if_strict(strict or (out is not None and not is_saved), [result.verdict])


def _present(study: "Study", json: bool) -> None:
    from bayescheck.report.summary import summary_json
    from bayescheck.report.terminal import render

    if json:
        show_json(summary_json(study))
    else:
        show(render(study, notes=False))
    tell_notes(study.notes)


def _require_outside(folder: Path | None, saved_draws: Sequence[Path | None]) -> None:
    for path in saved_draws:
        if folder is not None and path is not None and resolved(path).parent == resolved(folder):
            raise InputError(
                f"A report in {folder} could overwrite {path}. Give another --out, or --no-report."
            )
