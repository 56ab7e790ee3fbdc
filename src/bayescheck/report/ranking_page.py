"""The report of a ranking."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayescheck.assess.pointwise import HIGHEST_RELIABLE_K
from bayescheck.assess.standing import FEWEST_UNITS, SMALL_DIFFERENCE, Standing, Standings
from bayescheck.report import ranking as outputs
from bayescheck.report.colours import COLOURS, GREY, INK, PALE
from bayescheck.report.page import Bullets, Figure, Page, Section, Table
from bayescheck.report.provenance import provenance
from bayescheck.report.style import subplots
from bayescheck.report.writing import write_page

MOST_MODELS_DRAWN, MOST_RIVALS, MOST_POINTS = 30, 3, 2000
LONGEST_LABEL = 32
CLOSE, WORSE = COLOURS["nuts"], COLOURS["advi"]


def write_ranking(
    ranking: Standings, folder: str | os.PathLike[str], command: str | None, *, force: bool
) -> Path:
    summary = json.dumps(outputs.ranking_json(ranking), indent=2, allow_nan=False) + "\n"
    return write_page(
        ranking_page(ranking, command), folder, {"summary.json": summary.encode()}, force=force
    )


def ranking_page(ranking: Standings, command: str | None = None) -> Page:
    scored = [model for model in ranking.models if model.scores is not None][:MOST_MODELS_DRAWN]
    order = Section(
        "Which model predicts best",
        Table(
            outputs.predictions(ranking),
            f"elpd is the summed log density of held-out rows, by {ranking.criterion}, with its "
            "standard error; higher is better. The weights give the mixture of these models that "
            "predicts best, and p_loo is the effective number of parameters.",
        ),
        Bullets(f"{name}: {reason}" for name, reason in outputs.reasons(ranking))
        if outputs.reasons(ranking)
        else None,
        [_differences(scored), _accumulation(ranking, scored)] if len(scored) > 1 else None,
        _pareto(scored),
    )
    criteria = Section(
        "Evidence and information criteria",
        Table(
            outputs.criteria(ranking),
            "Higher evidence is better, and lower AIC, BIC and DIC. AIC and BIC ignore the "
            "priors, and count a free sigma as a parameter.",
        ),
    )
    sections = [
        order,
        criteria,
        *([Section("Notes", Bullets(ranking.notes))] if ranking.notes else []),
        Section("The models", *map(_model, ranking.models)),
        provenance(ranking.seed, command),
    ]
    return Page(outputs.title(ranking), ranking.answer, sections, outputs.subtitle(ranking))


def _model(model: Standing) -> Section:
    description = model.result.target.description
    priors = pd.DataFrame(description.marked_priors, columns=["quantity", "prior"])
    return Section(model.name, description.title, Table(priors.set_index("quantity")))


def _label(model: Standing) -> str:
    name = " ".join(model.name.split())
    half = LONGEST_LABEL // 2
    return name if len(name) <= LONGEST_LABEL else f"{name[:half]}…{name[1 - half :]}"


def _name_rows(axes: Any, models: list[Standing]) -> None:
    axes.set_yticks(range(len(models)), [_label(model) for model in models], color=INK)
    axes.set_ylim(len(models) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)


def _differences(models: list[Standing]) -> Figure:
    gaps, errors, weights = (
        np.array([model.figure(key) for model in models])
        for key in ("elpd_diff", "elpd_diff_se", "weight")
    )
    scores = models[0].scores
    assert scores is not None
    clear = scores.clear_errors
    colours = [WORSE if model.is_clearly_worse else CLOSE for model in models]
    rows, height = np.arange(len(models)), 0.9 + 0.26 * len(models)
    with subplots(1, 2, height=height, sharey=True, width_ratios=[3, 1]) as (figure, (left, right)):
        left.axvspan(-SMALL_DIFFERENCE, 0, color=PALE, linewidth=0)
        left.axvline(0, color=GREY, linewidth=0.7)
        left.hlines(rows, gaps - clear * errors, gaps + clear * errors, colours)
        left.scatter(gaps, rows, 24, colours, zorder=3)
        stretched = gaps.min() < -15 * SMALL_DIFFERENCE
        if stretched:
            left.set_xscale("symlog", linthresh=10)
            left.xaxis.set_major_formatter("{x:g}")
        scale = ", logarithmic beyond ±10" if stretched else ""
        left.set_xlabel(f"elpd less the best model's{scale}")
        right.barh(rows, weights, 0.55, color=colours)
        right.set(xlim=(0, 1), xlabel="stacking weight")
        right.tick_params(axis="y", length=0)
        _name_rows(left, models)
    caption = (
        f"Each model against the best, ± {clear:.2g} standard errors over the {scores.units:,} "
        "units held out. A model is clearly worse (orange) when its bar stays left of zero and its "
        f"dot lies outside the grey band, given {FEWEST_UNITS} units or more."
    )
    return Figure(figure, caption, "differences")


def _accumulation(ranking: Standings, models: list[Standing]) -> Figure:
    (best, *rivals), count = models[: MOST_RIVALS + 1], len(ranking.positions)
    shown = np.unique(np.linspace(0, count - 1, MOST_POINTS).astype(int))
    with subplots(height=2.8) as (figure, axes):
        axes.axhline(0, color=GREY, linewidth=0.7)
        lines = []
        for model in rivals:
            assert model.scores is not None and best.scores is not None
            running = (model.scores - best.scores).pointwise.cumsum() * model.scores.rows / count
            lines += axes.plot(ranking.positions[shown], running[shown], linewidth=1.2)
        axes.set(xlabel="row of the table", ylabel="running difference in elpd")
        figure.legend(lines, map(_label, rivals), loc="outside upper left", ncols=MOST_RIVALS)
    caption = (
        f"Where the nearest rivals lose to {best.name}, summed down the table. A steady slope is "
        "a general advantage; one cliff means that a few rows decide, and deserve a look."
    )
    return Figure(figure, caption, "by-row")


def _pareto(models: list[Standing]) -> Figure | None:
    weighted = [model for model in models if np.isfinite(model.figure("pareto_k_max"))]
    if not weighted:
        return None
    rng = np.random.default_rng(0)
    with subplots(height=0.9 + 0.3 * len(weighted)) as (figure, axes):
        for at, model in enumerate(weighted):
            assert model.pareto_k is not None
            k = model.pareto_k[np.isfinite(model.pareto_k)]
            axes.scatter(k, at + rng.uniform(-0.25, 0.25, len(k)), 7, CLOSE, linewidths=0)
        axes.axvline(HIGHEST_RELIABLE_K, color=GREY, linewidth=0.8, linestyle="dashed")
        axes.set_xlabel("Pareto k of each row")
        _name_rows(axes, weighted)
    caption = (
        "A row right of the dashed line sways the fit too much to be left out by reweighting, "
        "unless its weights are all but equal. The notes say where a model was refitted instead."
    )
    return Figure(figure, caption, "pareto-k")
