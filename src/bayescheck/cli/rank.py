"""`rank`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from bayescheck.cli import options
from bayescheck.cli.destinations import announce, require_report
from bayescheck.cli.output import (
    command_line,
    exit_if_strict,
    show,
    show_json,
    tell_notes,
    working,
)

USUAL_FOLDER = Path("reports") / "ranking"


def rank(
    context: Context,
    models: Annotated[list[Path], Argument(metavar="MODEL.toml ...", help="The model files.")],
    data: options.Data = None,
    encoding: options.Encoding = None,
    validation: Annotated[
        str, Option("--validation", metavar="NAME", help="loo, kfold, split, bootstrap or rolling.")
    ] = "loo",
    folds: Annotated[
        int | None, Option("--folds", metavar="K", help="Folds, resamples or rolling steps.")
    ] = None,
    by: Annotated[
        str | None,
        Option("--by", metavar="COLUMN", help="Groups to hold out whole, or the order of time."),
    ] = None,
    method: Annotated[
        str, Option("--method", metavar="NAME", help="How to fit each model.")
    ] = "auto",
    max_refits: Annotated[
        int, Option("--max-refits", metavar="N", min=0, help="For each model, where PSIS fails.")
    ] = 20,
    out: Annotated[
        Path | None,
        Option("--out", metavar="DIR", help="The report's folder; by default reports/ranking."),
    ] = None,
    no_report: Annotated[bool, Option("--no-report", help="Write no report.")] = False,
    force: options.Force = False,
    seed: options.Seed = None,
    level: options.Level = None,
    json: options.Json = False,
    strict: options.Strict = False,
    time_limit: options.TimeLimit = None,
) -> None:
    """Order models by how well they predict held-out rows, and write a report."""
    options.require_report_for(out, no_report)
    folder = None if no_report else out or USUAL_FOLDER
    with working():
        import bayescheck as bc
        from bayescheck.data import open_table
        from bayescheck.report.ranking import render
        from bayescheck.workflow.ranking import by_name

        declared = {name: bc.read_model(path) for name, path in by_name(models).items()}
        require_report(folder, [*models, data, *(m.data for m in declared.values())], force)
        if encoding is not None:
            declared = {name: model.but(encoding=encoding) for name, model in declared.items()}
        ranking = bc.rank(
            declared,
            open_table(data, encoding) if data and encoding else data,
            validation=validation,
            folds=folds,
            by=by,
            method=method,
            max_refits=max_refits,
            seed=seed,
            level=level or options.USUAL_LEVEL,
            time_limit=time_limit,
        )
        if folder is not None:
            ranking.report(folder, command=command_line(context, seed, ranking.seed), force=force)
    if json:
        show_json(ranking.to_json())
    else:
        show(render(ranking, notes=False))
    tell_notes(ranking.notes)
    if folder is not None:
        announce(folder / "report.html")
    # A model without a score leaves the ranking incomplete, even if no method applied to it.
    exit_if_strict(
        strict, ["failed" if model.scores is None else model.verdict for model in ranking.models]
    )
