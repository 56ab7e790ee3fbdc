"""Options that several commands share. Annotate a parameter with one, and give its default."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bayescheck.errors import InputError

USUAL_LEVEL = 0.95


def _check_level(level: float | None) -> float | None:
    if level is not None and not 0 < level < 1:
        raise InputError(f"--level must lie between 0 and 1, such as 0.95, but is {level:g}.")
    return level


def _check_seconds(seconds: float | None) -> float | None:
    if seconds is not None and not 0 < seconds < float("inf"):
        raise InputError(f"--time-limit must be a positive number of seconds, but is {seconds:g}.")
    return seconds


def listed(text: str | None) -> list[str] | None:
    """The items of "a, b,c", if the option was given."""
    return None if text is None else [item.strip() for item in text.split(",") if item.strip()]


def read_tolerances(text: str | None) -> dict[str, float]:
    pairs = [item.partition("=") for item in listed(text) or ()]
    try:
        return {key.strip(): float(value) for key, _, value in pairs}
    except ValueError:
        raise InputError(f"Write --tolerances like mean=0.05,sd=0.2, not {text!r}.") from None


ModelFile = Annotated[
    str | None,
    Argument(
        metavar="[MODEL.toml]",
        help="A model file; or model.py:build, which runs that Python to get a model.",
    ),
]
FitFile = Annotated[Path, Argument(metavar="FIT.nc", help="A fit saved by `fit --out`.")]
Data = Annotated[
    Path | None,
    Option(
        "--data", metavar="FILE", help="The table: CSV, TSV, Parquet, xlsx, Stata, SPSS or SAS."
    ),
]
Encoding = Annotated[
    str | None,
    Option("--encoding", metavar="NAME", help="That of a text table, such as cp932."),
]
Force = Annotated[
    bool,
    Option("--force", help="Replace files that bayescheck did not write, though never an input."),
]
Formula = Annotated[
    str | None,
    Option("--formula", metavar="F", help='Such as "y ~ x". With it, no model file is needed.'),
]
Family = Annotated[
    str | None,
    Option("--family", metavar="NAME", help="Such as normal, student_t, bernoulli or poisson."),
]
Seed = Annotated[
    int | None,
    Option("--seed", metavar="N", min=0, help="The same seed gives the same draws."),
]
Level = Annotated[
    float | None,
    Option(
        "--level",
        metavar="P",
        callback=_check_level,
        help="The probability in each equal-tailed interval: 0.95, or a saved fit's own.",
    ),
]
Json = Annotated[bool, Option("--json", help="Write only JSON to standard output.")]
Strict = Annotated[
    bool,
    Option("--strict", help="Exit with 1 if a result is caution, untrusted or failed, or none."),
]
TimeLimit = Annotated[
    float | None,
    Option(
        "--time-limit", metavar="SECONDS", callback=_check_seconds, help="Stop after this long."
    ),
]
VarNames = Annotated[
    str | None,
    Option("--var-names", metavar="a,b", help="Grade only these variables of a PyMC model."),
]
Tolerances = Annotated[
    str | None,
    Option(
        "--tolerances",
        metavar="KEY=X,...",
        help="Errors allowed: mean, sd, interval, untrusted_mean and untrusted_sd.",
    ),
]


def require_report_for(out: Path | None, no_report: bool) -> None:
    if no_report and out is not None:
        raise InputError("--out names the report's folder, so it cannot go with --no-report.")
