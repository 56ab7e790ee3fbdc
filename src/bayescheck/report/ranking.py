"""A ranking as a table, as JSON and as text for a terminal."""

from collections.abc import Callable
from math import isfinite

import pandas as pd
from rich.console import Group, RenderableType
from rich.table import Table

from bayescheck.assess import graphs
from bayescheck.assess.standing import Standing, Standings
from bayescheck.core.arrays import Json
from bayescheck.report.summary import FORMAT, plain_data
from bayescheck.report.terminal import STYLES, grid, pairs, text

NUMBERS = (
    *("elpd_loo", "elpd_loo_se", "elpd_diff", "elpd_diff_se", "weight", "p_loo"),
    *("log_evidence", "log_evidence_se", "log_bayes_factor", "log_bayes_factor_se", "bayes_factor"),
    *("aic", "bic", "dic", "p_dic", "parameters", "max_log_likelihood"),
    *("elpd_validation", "elpd_validation_se"),
    *("pareto_k_max", "refitted_rows", "elpd_loo_sampling_se"),
)
WORDS = ("loo_basis", "evidence_basis")


def ranking_json(ranking: Standings) -> Json:
    return plain_data(
        {
            "format": FORMAT,
            "criterion": ranking.criterion,
            "rows": {"used": ranking.rows, "dropped": ranking.dropped},
            "held_out_units": ranking.units,
            "seed": ranking.seed,
            "answer": ranking.answer,
            "notes": ranking.notes,
            "models": [_entry(model) for model in ranking.models],
        }
    )


def _entry(model: Standing) -> Json:
    description = model.result.target.description
    return {
        "name": model.name,
        **{key: model.figures.get(key) for key in (*NUMBERS, *WORDS)},
        "method": model.result.method,
        "verdict": str(model.verdict),
        "reasons": model.verdict.reasons,
        "model": description.title,
        "priors": description.priors,
        "default_priors": sorted(description.default_priors),
    }


def table(ranking: Standings) -> pd.DataFrame:
    entries = pd.DataFrame([_entry(model) for model in ranking.models]).set_index("name")
    return entries[list(NUMBERS)].astype(float).join(entries[[*WORDS, "method", "verdict"]])


def predictions(ranking: Standings) -> pd.DataFrame:
    """The scores that give the order, as text."""
    key = "elpd_loo" if ranking.criterion == "leave-one-out" else "elpd_validation"
    return _shown(
        ranking,
        {
            "method": lambda model: model.result.method,
            "verdict": lambda model: str(model.verdict),
            "elpd": lambda model: _cell(model, key),
            "difference": lambda model: (
                "best" if model.name == _best(ranking) else _cell(model, "elpd_diff")
            ),
            "weight": lambda model: _cell(model, "weight", 2),
            "p_loo": lambda model: _cell(model, "p_loo"),
        },
    )


def criteria(ranking: Standings) -> pd.DataFrame:
    """The evidence and the information criteria, as text."""
    return _shown(
        ranking,
        {
            "log evidence": lambda model: _cell(model, "log_evidence", 2),
            "log Bayes factor": lambda model: _cell(model, "log_bayes_factor", 2),
            "AIC": lambda model: _cell(model, "aic"),
            "BIC": lambda model: _cell(model, "bic"),
            "DIC": lambda model: _cell(model, "dic"),
        },
    )


def reasons(ranking: Standings) -> list[tuple[str, str]]:
    return [(model.name, reason) for model in ranking.models for reason in model.verdict.reasons]


def subtitle(ranking: Standings) -> str:
    return f"{ranking.rows:,} rows, seed {ranking.seed}"


def title(ranking: Standings) -> str:
    if ranking.criterion == graphs.CRITERION:
        return "Ranking of graphs"
    return f"Ranking of models for {ranking.models[0].result.declared.outcome_name}"


def render(ranking: Standings, *, notes: bool = True) -> RenderableType:
    parts: list[RenderableType] = [text(title(ranking), "bold"), text(subtitle(ranking), "dim")]
    parts += ["", text(ranking.answer, "bold"), "", _grid(predictions(ranking), left=3)]
    parts += ["", _grid(criteria(ranking), left=1)]
    parts.append(text("Higher elpd and evidence are better; lower AIC, BIC and DIC are.", "dim"))
    if reasons(ranking):
        parts += ["", pairs(reasons(ranking))]
    if notes and ranking.notes:
        parts += ["", text("Notes", "bold"), pairs([("•", note) for note in ranking.notes])]
    return Group(*parts)


def _best(ranking: Standings) -> str | None:
    return None if ranking.models[0].scores is None else ranking.models[0].name


def _shown(ranking: Standings, columns: dict[str, Callable[[Standing], str]]) -> pd.DataFrame:
    cells = {name: [cell(model) for model in ranking.models] for name, cell in columns.items()}
    return pd.DataFrame(cells, pd.Index([model.name for model in ranking.models], name="model"))


def _cell(model: Standing, key: str, decimals: int = 1) -> str:
    value, error = model.figure(key), model.figure(f"{key}_se")
    if not isfinite(value):
        return "–"
    shown = f"{value:z.{decimals}f}"
    return f"{shown} ± {error:.{decimals}f}" if round(error, decimals) > 0 else shown


def _grid(frame: pd.DataFrame, left: int) -> Table:
    shown = grid("model", *frame.columns, left=left)
    for column in shown.columns[1:]:
        column.no_wrap = True
    for name, row in frame.iterrows():
        shown.add_row(text(name), *(text(cell, STYLES.get(cell, "")) for cell in row))
    return shown
