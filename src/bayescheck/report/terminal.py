"""A study as text for a terminal or a notebook. Users' text is never read as markup."""

import io
import re
from abc import ABC, abstractmethod
from math import floor, isfinite, log10
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from bayescheck.core.result import Result
from bayescheck.core.study import Study

MOST_PARAMETERS = 24
MOST_PRIORS = 12
NOTABLE_SECONDS = 0.5
TEXT_WIDTH = 100
STYLES = {"trusted": "green", "caution": "yellow", "untrusted": "red", "failed": "red"}
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def text(value: object, style: str = "") -> Text:
    return Text(CONTROL.sub(" ", str(value)), style)


def number(value: float, spread: float | None = None) -> str:
    """To two or three digits of its spread, so that every digit shown means something."""
    if not isfinite(value):
        return "–"
    if spread is None or not isfinite(spread) or spread <= 0:
        return f"{value:.6g}"
    decimals = 1 - floor(log10(spread / 3))
    if -4 <= decimals <= 7:
        return f"{value:z.{max(decimals, 0)}f}"
    digits = max(floor(log10(abs(value))) + decimals, 0) if value else 0
    return f"{value:.{min(digits, 15)}e}"


def evidence(result: Result) -> str:
    """The diagnostics that matter for this kind of result, in a few words."""
    if result.estimate is not None and result.estimate.exact is not None:
        return result.estimate.exact.basis
    shown = {
        "rhat_max": "R-hat {:.3f}",
        "ess_bulk_min": "ESS {:,.0f}",
        "divergences": "{} divergent",
        "elbo": "ELBO {:,.2f}",
        "pareto_k": "Pareto k {:.2f}",
    }
    if "ess_bulk_min" not in result.diagnostics:
        # Even weights outweigh a high k, which alone would seem to contradict a verdict of trusted.
        shown["weight_ess"] = "ESS {:,.0f}"
    figures = {key: result.diagnostics.get(key) for key in shown}
    return ", ".join(
        shown[key].format(figure) for key, figure in figures.items() if figure is not None
    )


def accuracy(result: Result) -> tuple[str, str]:
    """The worst mean error and the range of sd ratios against the reference."""
    figures = result.diagnostics
    if "mean_error_max" not in figures:
        return "", ""
    ends = (f"{figures[key]:.2f}" for key in ("sd_ratio_min", "sd_ratio_max"))
    ratios = " to ".join(dict.fromkeys(ends))
    return f"{figures['mean_error_max']:.2f} sd", ratios


def render(study: Study, *, notes: bool = True) -> RenderableType:
    description = study.target.description
    rows = f"{description.rows.used:,} rows, " if description.rows else ""
    if isinstance(groups := description.facts.get("groups"), dict):
        rows += "".join(f"{count:,} levels of {name}, " for name, count in groups.items())
    parts: list[RenderableType] = [
        text(description.title, "bold"),
        text(f"{rows}seed {study.seed}", "dim"),
    ]
    parts += ["", text(study.answer, "bold"), "", _verdicts(study)]
    if study.setup_seconds > NOTABLE_SECONDS:
        setup = f"Compiling and loading libraries took another {study.setup_seconds:.1f} s."
        parts.append(text(setup, "dim"))
    if divergences := _divergences(study):
        parts.append(text(f"KL to / from the reference, as Gaussians: {divergences}", "dim"))
    reasons = [
        (label, reason) for label, result in study.results.items() for reason in result.reasons
    ]
    if reasons:
        parts += ["", pairs(reasons)]
    if study.best is not None:
        parts += ["", *_parameters(study, study.best)]
    priors = description.marked_priors
    if len(priors) > MOST_PRIORS:
        hidden = len(priors) - MOST_PRIORS
        priors = [
            *priors[: MOST_PRIORS - 3],
            ("…", f"{hidden} more, all in the JSON"),
            *priors[-3:],
        ]
    parts += ["", text("Priors", "bold"), pairs(priors)]
    if notes and study.notes:
        parts += ["", text("Notes", "bold"), pairs([("•", note) for note in study.notes])]
    return Group(*parts)


def grid(*headers: str, left: int = 1) -> Table:
    """A table whose first columns are words, and the rest numbers."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for at, header in enumerate(headers):
        table.add_column(text(header), justify="left" if at < left else "right", overflow="fold")
    return table


def pairs(rows: list[tuple[str, str]]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(overflow="fold", max_width=40)
    table.add_column(overflow="fold")
    for key, value in rows:
        table.add_row(text(key), text(value))
    return table


def _verdicts(study: Study) -> Table:
    graded = any(any(accuracy(result)) for result in study.results.values())
    error_headers = ("mean error", "sd ratio") if graded else ()
    table = grid("method", "verdict", "diagnostics", "time", *error_headers, left=3)
    for label, result in study.results.items():
        errors = ("reference", "") if label == study.reference else accuracy(result)
        cells = evidence(result), f"{result.seconds:.2f} s", *errors[: len(error_headers)]
        table.add_row(
            text(label), text(result.verdict, STYLES.get(result.verdict, "")), *map(text, cells)
        )
    return table


def _divergences(study: Study) -> str:
    return ", ".join(
        f"{label} {figures['kl_to_reference']:,.2f} / {figures['kl_from_reference']:,.2f}"
        for label, result in study.results.items()
        if "kl_to_reference" in (figures := result.diagnostics)
    )


def _parameters(study: Study, best: Result) -> list[RenderableType]:
    summary = best.summary()
    others = {
        label: result.summary()
        for label, result in study.results.items()
        if result is not best and result.estimate is not None
    }
    ends = [f"{100 * end:g}%" for end in ((1 - study.level) / 2, (1 + study.level) / 2)]
    shown = study.target.layout.printed_columns(MOST_PARAMETERS)
    if others:
        table = grid("parameter", best.method, *others)
        title = "Posterior mean ± sd"
    else:
        if "mean" in summary:
            summary = summary.drop(columns="mode", errors="ignore")
        table = grid("parameter", *(["mean", "sd", *ends] if "mean" in summary else ["mode"]))
        title = "Posterior"
    for at in shown:
        row = summary.iloc[at]
        spread = (row["upper"] - row["lower"]) / 4 if "mean" in row else None
        cells = [_estimate(frame.iloc[at], spread) for frame in (summary, *others.values())]
        table.add_row(
            text(row.name), *map(text, cells if others else (number(v, spread) for v in row))
        )
    parts: list[RenderableType] = [text(title, "bold"), table]
    if len(shown) < len(summary):
        rest = f"{len(shown)} of {len(summary):,} parameters; summary() and the JSON have them all."
        parts.append(text(rest, "dim"))
    if baselines := study.target.description.baseline_sentence:
        parts.append(text(baselines, "dim"))
    return parts


def _estimate(row: pd.Series, spread: float | None) -> str:
    if "mean" not in row:
        return number(row["mode"], spread)
    return f"{number(row['mean'], spread)} ± {number(row['sd'], spread)}"


class Printable(ABC):
    """Prints in plain Python and in a notebook as it does through rich."""

    @abstractmethod
    def __rich__(self) -> RenderableType: ...

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self)


def _recorded(renderable: Any) -> Console:
    console = Console(file=io.StringIO(), width=TEXT_WIDTH, record=True, force_jupyter=False)
    console.print(renderable)
    return console


def as_text(renderable: Any) -> str:
    return "\n".join(line.rstrip() for line in _recorded(renderable).export_text().splitlines())


def as_html(renderable: Any) -> str:
    frame = '<pre style="line-height:1.3;overflow-x:auto">{code}</pre>'
    return _recorded(renderable).export_html(inline_styles=True, code_format=frame)
