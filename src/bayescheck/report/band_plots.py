"""Predictions along the predictors that matter most."""

from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayescheck.core.result import Result
from bayescheck.predict import Band, band
from bayescheck.predict.settings import counts_trials
from bayescheck.report.check_plots import MODEL, MODEL_PALE, MODEL_PALER
from bayescheck.report.colours import GREY
from bayescheck.report.page import Figure, Key
from bayescheck.report.prediction_plots import draw_band
from bayescheck.report.sheet import date_ticks, sheet, short

MOST_BANDS, MOST_SIFTED, MOST_HELD, MOST_LEVELS = 2, 12, 6, 12
POINTS, POINTS_ALONE, POINTS_TO_SIFT = 60, 200, 5
# Characters of levels' names that fit side by side under a panel.
CHARACTERS_ACROSS = 42


def prediction_bands(result: Result) -> Figure | None:
    target = result.declared
    inputs = [name for name in target.inputs if not counts_trials(target, name)]
    if not inputs:
        return None
    chosen = inputs
    if len(inputs) > MOST_BANDS:
        chosen = sorted(inputs[:MOST_SIFTED], key=lambda name: -_swing(result, name))[:MOST_BANDS]
    points = POINTS_ALONE if len(chosen) == 1 else POINTS
    bands = [band(result, name, points=points) for name in chosen]
    cut = [one.along for one in bands if _has_levels(one) and len(one.table) > MOST_LEVELS]
    bands = [replace(b, table=b.table.iloc[:MOST_LEVELS]) if b.along in cut else b for b in bands]
    keys = []
    if "mean" in bands[0].table:
        keys = [
            Key("data", GREY, "point"),
            Key("mean", MODEL),
            Key("its interval", MODEL_PALE, "area"),
        ]
        if not target.classes:
            keys.append(Key("new observation", MODEL_PALER, "area"))
    room = 0.65 if any(map(_is_crowded, bands)) else 0.0
    with sheet(len(bands), 2, keys, height=2.8 + room, bottom=0.52 + room) as drawn:
        for axes, one in zip(drawn.axes, bands, strict=True):
            draw_band(axes, one, MODEL)
            _fit_to_panel(axes, one)
    ends = (bands[0].table.filter(regex=f"^{side}").to_numpy() for side in ("lower", "upper"))
    intervals = "" if np.array_equal(*ends) else f", with {100 * result.level:g}% intervals"
    among = f"the first {MOST_SIFTED} of " if len(inputs) > MOST_SIFTED else ""
    return drawn.captioned(
        "bands",
        f"Predictions along {' and '.join(chosen)}{intervals}.",
        f"Of {among}{len(inputs):,} predictors, these move the prediction most."
        if len(chosen) < len(inputs)
        else "",
        f"Only {MOST_LEVELS} levels of {' and '.join(cut)} are shown." if cut else "",
        _held(bands),
        "Look for stretches where a band is wide, or where the data leave it."
        if intervals
        else "Look for where the prediction changes fastest.",
    )


def _swing(result: Result, name: str) -> float:
    table = band(result, name, points=POINTS_TO_SIFT).table
    centres = table.filter(regex=r"^(mean$|p\[)")
    return float(np.ptp(centres.to_numpy(), axis=0).max())


def _has_levels(one: Band) -> bool:
    return isinstance(one.table.index, pd.CategoricalIndex)


def _is_crowded(one: Band) -> bool:
    levels = one.table.index
    if not _has_levels(one):
        return False
    return len(levels) * (1 + max(len(short(level)) for level in levels)) > CHARACTERS_ACROSS


def _fit_to_panel(axes: Axes, one: Band) -> None:
    """A panel is half as wide as the figure that `draw_band` has in mind."""
    axes.set(title="", xlabel=short(one.along, 44), ylabel=short(one.outcome, 34))
    if isinstance(one.table.index, pd.DatetimeIndex):
        date_ticks(axes)
    if _is_crowded(one):
        names = [short(level, 13) for level in one.table.index]
        axes.set_xticks(range(len(names)), names, rotation=90)
        axes.set_xlabel("")
        axes.set_title(short(one.along, 44))
    if "mean" not in one.table:
        handles, labels = axes.get_legend_handles_labels()
        names = [short(label, 18) for label in labels]
        axes.legend(handles, names, fontsize=7.5, frameon=True, edgecolor=GREY)


def _held(bands: list[Band]) -> str:
    held = {name: value for one in bands for name, value in one.held.items()}
    if not held:
        return ""
    values = ", ".join(f"{name} = {value}" for name, value in list(held.items())[:MOST_HELD])
    if len(held) > MOST_HELD:
        values += ", …"
    return f"Other predictors are held at typical values ({values}), while the data's own vary."
