"""`predict` and `effects`: what a saved fit says of the outcome."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

from typer import Option

from bayescheck.cli import options
from bayescheck.cli.destinations import announce, require_table_and_figure
from bayescheck.cli.output import (
    as_json,
    exit_if_strict,
    show,
    show_json,
    standard_output,
    tell_notes,
    working,
)
from bayescheck.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from bayescheck.predict import Prediction


def _require_csv(out: Path | None) -> Path | None:
    """CSV under another format's ending is a file that its program will not open."""
    if out is not None and out.suffix.lower() in OTHER_FORMATS:
        raise InputError(f"The table is written as CSV, so name it {out.with_suffix('.csv')}.")
    return out


OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".parquet", ".json", ".tsv", ".gz")
CsvFile = Annotated[
    Path | None,
    Option("--out", metavar="FILE.csv", callback=_require_csv, help="Write the table as CSV."),
]


def predict(
    fit_file: options.FitFile,
    data: Annotated[
        Path | None,
        Option("--data", metavar="FILE", help="The new rows. Without it, the training rows."),
    ] = None,
    encoding: options.Encoding = None,
    horizon: Annotated[
        int | None,
        Option("--horizon", metavar="N", help="Continue a date or evenly spaced input by N steps."),
    ] = None,
    out: CsvFile = None,
    plot: Annotated[
        Path | None, Option("--plot", metavar="FILE", help="Draw the forecast: PNG, SVG or PDF.")
    ] = None,
    force: options.Force = False,
    seed: options.Seed = None,
    level: options.Level = None,
    json: options.Json = False,
    strict: options.Strict = False,
    time_limit: options.TimeLimit = None,
) -> None:
    """Predict new rows from a saved fit, as CSV."""
    if horizon is not None and data is not None:
        raise InputError("Give --data or --horizon, not both: each says which rows to predict.")
    if plot is not None and horizon is None:
        raise InputError("--plot draws a forecast, so it needs --horizon.")
    if encoding is not None and data is None:
        raise InputError("--encoding is that of the new rows, so it needs --data.")
    require_table_and_figure(out, plot, [fit_file, data], force)
    with whole_or_nothing(out) as file, working(time_limit):
        import bayescheck as bc
        from bayescheck.data import open_table
        from bayescheck.predict import Prediction, write_csv

        fit = bc.load(fit_file)
        prediction = Prediction(fit, level)
        if horizon is None:
            chunks = prediction.chunks(open_table(data, encoding) if data and encoding else data)
        else:
            future = fit.future_rows(horizon)
            if plot is not None:
                fit.plot_forecast(horizon, plot, level=level, force=force)
            shown = future.astype(dict.fromkeys(future.select_dtypes("datetime"), str))
            parts = prediction.chunks(future)
            chunks = (
                shown.merge(
                    part, "right", left_index=True, right_index=True, suffixes=(" (input)", "")
                )
                for part in parts
            )
        if json and out is None:
            _write_json(prediction, chunks, file)
        else:
            write_csv(chunks, file)
    if json and out is not None:
        show_json(prediction.to_json())
    tell_notes(prediction.notes)
    announce(out)
    announce(plot, fit.target, "It may show")
    exit_if_strict(strict, [fit.verdict])


def effects(
    fit_file: options.FitFile,
    of: Annotated[str, Option("--of", metavar="COLUMN", help="The predictor to vary.")],
    at: Annotated[
        str | None, Option("--at", metavar="a,b", help="The values or levels to compare.")
    ] = None,
    baseline: Annotated[
        str | None, Option("--baseline", metavar="VALUE", help="What to compare the others with.")
    ] = None,
    best: Annotated[
        str, Option("--best", metavar="highest|lowest", help="Which outcome is the best.")
    ] = "highest",
    out: CsvFile = None,
    plot: Annotated[
        Path | None, Option("--plot", metavar="FILE", help="Draw a figure: PNG, SVG or PDF.")
    ] = None,
    force: options.Force = False,
    seed: options.Seed = None,
    level: options.Level = None,
    json: options.Json = False,
    strict: options.Strict = False,
    time_limit: options.TimeLimit = None,
) -> None:
    """Compare average predictions between a predictor's values."""
    require_table_and_figure(out, plot, [fit_file], force)
    with working(time_limit):
        import bayescheck as bc

        fit, values = bc.load(fit_file), options.listed(at)
        found = fit.effects(of, at=values, baseline=baseline, best=best, level=level, seed=seed)
    if out is not None:
        found.to_csv(out, force=force)
    if plot is not None:
        found.plot(plot, force=force)
    if json:
        show_json(found.to_json())
    else:
        show(found.tables())
    tell_notes(found.notes)
    announce(out)
    announce(plot)
    exit_if_strict(strict, [fit.verdict])


@contextmanager
def whole_or_nothing(out: Path | None) -> Iterator[TextIO]:
    """A file whose text reaches `out`, or standard output, only if the block finishes."""
    from tempfile import SpooledTemporaryFile

    from bayescheck.files import replacing

    if out is not None:
        with replacing(out) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
            yield file
        return
    with SpooledTemporaryFile(2**24, "w+", encoding="utf-8", newline="") as spool:
        yield spool  # type: ignore[misc]
        spool.seek(0)
        with standard_output() as stream:
            shutil.copyfileobj(spool, stream)


def _write_json(prediction: "Prediction", chunks: Iterable["pd.DataFrame"], file: TextIO) -> None:
    """The counts and notes come last, since they are known only once the rows have gone by."""
    separator = '{"predictions": [\n'
    for chunk in chunks:
        file.write(separator + ",\n".join(map(as_json, chunk.to_dict("records"))))
        separator = ",\n"
    file.write(f"\n], {as_json(prediction.to_json()).removeprefix('{')}\n")
