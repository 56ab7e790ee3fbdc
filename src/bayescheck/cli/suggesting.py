"""`suggest`: the next experiment, from a saved fit."""

from typing import Annotated

from typer import Option

from bayescheck.cli import options
from bayescheck.cli.destinations import announce, require_file
from bayescheck.cli.output import exit_if_strict, show_json, tell_notes, working
from bayescheck.cli.predicting import CsvFile, whole_or_nothing
from bayescheck.errors import InputError
from bayescheck.files import RESULT_TABLE
from bayescheck.progress import progress


def suggest(
    fit_file: options.FitFile,
    bounds: Annotated[
        list[str] | None,
        Option(
            "--bounds",
            metavar="NAME=LOW,HIGH",
            help="Once for each input; or labels, or one value. By default, the table's range.",
        ),
    ] = None,
    minimise: Annotated[
        bool, Option("--minimise/--maximise", "--minimize/--maximize", help="Which way is better.")
    ] = False,
    by: Annotated[
        str, Option("--by", metavar="RULE", help="expected_improvement or thompson.")
    ] = "expected_improvement",
    count: Annotated[int, Option("--count", metavar="N", help="How many experiments.")] = 1,
    continuous: Annotated[
        list[str] | None,
        Option("--continuous", metavar="NAME", help="An input that need not stay whole."),
    ] = None,
    out: CsvFile = None,
    force: options.Force = False,
    seed: options.Seed = None,
    level: options.Level = None,
    json: options.Json = False,
    strict: options.Strict = False,
    time_limit: options.TimeLimit = None,
) -> None:
    """Suggest the next experiment from a saved fit, as CSV."""
    require_file(out, RESULT_TABLE, [fit_file], force)
    stated, goal = dict(map(_read_bounds, bounds or ())), "minimise" if minimise else "maximise"
    with whole_or_nothing(out) as file, working(time_limit):
        import bayescheck as bc
        from bayescheck.predict import write_csv

        fit = bc.load(fit_file)
        with progress("Searching for the next experiment"):
            table = fit.suggest(
                stated,
                goal=goal,
                by=by,
                count=count,
                continuous=continuous or (),
                level=level,
                seed=seed,
            )
        if out is not None or not json:
            write_csv([table], file)
    notes = table.attrs["notes"]
    if json:
        rows = table.astype(dict.fromkeys(table.select_dtypes("datetime"), str)).to_dict("records")
        show_json({"format": 1, "goal": goal, "suggestions": rows, "notes": notes})
    tell_notes(notes)
    announce(out)
    exit_if_strict(strict, [fit.verdict])


def _read_bounds(text: str) -> tuple[str, list[str]]:
    name, _, values = text.rpartition("=")
    if not name:
        raise InputError(f"Write --bounds like dose=0,10, not {text!r}.")
    return name.strip(), options.listed(values) or []
