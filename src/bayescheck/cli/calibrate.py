"""`calibrate`."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from bayescheck.cli import options
from bayescheck.cli.destinations import announce, require_report
from bayescheck.cli.fitting import REPORTS
from bayescheck.cli.models import name_model
from bayescheck.cli.output import (
    command_line,
    exit_if_strict,
    show,
    show_json,
    tell_notes,
    working,
)


def calibrate(
    context: Context,
    model: options.ModelFile = None,
    data: options.Data = None,
    formula: options.Formula = None,
    family: options.Family = None,
    encoding: options.Encoding = None,
    method: Annotated[
        str, Option("--method", metavar="NAME", help="Such as exact, nuts or advi.")
    ] = "auto",
    replicates: Annotated[
        int, Option("--replicates", metavar="N", help="More of them show smaller errors.")
    ] = 200,
    out: Annotated[
        Path | None,
        Option("--out", metavar="DIR", help="By default reports/MODEL-calibration."),
    ] = None,
    no_report: Annotated[bool, Option("--no-report", help="Write no report.")] = False,
    var_names: options.VarNames = None,
    force: options.Force = False,
    seed: options.Seed = None,
    level: options.Level = None,
    json: options.Json = False,
    strict: options.Strict = False,
    time_limit: options.TimeLimit = None,
) -> None:
    """Test a method on tables simulated from the model's prior."""
    options.require_report_for(out, no_report)
    with working():
        import bayescheck as bc
        from bayescheck.report.calibration_summary import render

        named = name_model(model, data, formula, family, encoding)
        folder = None if no_report else out or REPORTS / f"{named.stem}-calibration"
        require_report(folder, named.inputs, force)
        result = bc.calibrate(
            named.model,
            named.data,
            method,
            replicates=replicates,
            seed=seed,
            level=level or options.USUAL_LEVEL,
            time_limit=time_limit,
            var_names=options.listed(var_names),
        )
    if folder is not None:
        with working():
            result.report(folder, command=command_line(context, seed, result.seed), force=force)
    if json:
        show_json(result.to_json())
    else:
        show(render(result, notes=False))
    tell_notes(result.notes)
    if folder is not None:
        announce(folder / "report.html")
    exit_if_strict(strict, [result.verdict])
