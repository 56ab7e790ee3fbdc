"""Figures of predictions: a band along one predictor, and effects as a forest or a curve."""

import os
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayescheck.errors import InputError
from bayescheck.files import FIGURE, FIGURE_CREATOR, destination, replacing
from bayescheck.predict import Band, EffectEstimates
from bayescheck.predict.settings import spelled
from bayescheck.report.colours import COLOURS as METHOD_COLOURS
from bayescheck.report.colours import GREY
from bayescheck.report.notebook_figure import NotebookFigure
from bayescheck.report.style import styled

type Destination = str | os.PathLike[str] | None

FORMATS = (".png", ".svg", ".pdf")
COLOURS = tuple(METHOD_COLOURS.values())[1:8]
MOST_POINTS = 2_000
MOST_FOREST_ROWS = 40


def require_figure_path(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() not in FORMATS:
        raise InputError(f"Cannot tell what to draw in {path}. End it with .png, .svg or .pdf.")


def plot_band(band: Band, path: Destination = None, *, force: bool = False) -> Figure:
    def draw() -> Figure:
        figure = NotebookFigure(figsize=(7.5, 4.6), layout="constrained")
        draw_band(axes := figure.subplots(), band)
        _legend(figure, axes, "outside lower center")
        return figure

    return drawn(draw, path, force=force)


def plot_effects(
    effects: EffectEstimates, path: Destination = None, *, force: bool = False
) -> Figure:
    return drawn(lambda: _effects_figure(effects), path, force=force)


def drawn(draw: Callable[[], Figure], path: Destination, *, force: bool) -> Figure:
    """The figure in our style, saved if there is a path."""
    if path is not None:
        require_figure_path(path)
        target, ending = destination(path, FIGURE, force=force), Path(path).suffix[1:]
    with styled():
        figure = draw()
        # Tick labels are made when first drawn, and take the settings in force then.
        figure.draw_without_rendering()
        if path is not None:
            with replacing(target) as scratch:
                figure.savefig(
                    scratch, format=ending, dpi=150, metadata={"Creator": FIGURE_CREATOR}
                )
    return figure


def draw_band(axes: Axes, band: Band, colour: str = COLOURS[0]) -> None:
    """The mean function with its interval, a new observation's interval, and the data."""
    table, percent = band.table, f"{100 * band.level:g}%"
    has_levels = isinstance(table.index, pd.CategoricalIndex)
    x = np.arange(len(table)) if has_levels else table.index.to_numpy()
    note = ""
    if "mean" in table:
        _draw_observed(axes, band)
        # A binary outcome's own interval is all of [0, 1], or one end of it.
        if not any(name.startswith("p[") for name in table):
            label = f"new observation, {percent}"
            if has_levels:
                axes.vlines(
                    x, table["lower"], table["upper"], colour, lw=14, alpha=0.15, label=label
                )
            else:
                ends = table["lower"], table["upper"]
                axes.fill_between(x, *ends, color=colour, alpha=0.13, lw=0, label=label)
        series = table[["mean", "mean_lower", "mean_upper"]]
        _draw_series(axes, x, series, colour, f"mean, {percent}", has_levels)
    else:
        chances = [name for name in table if name.startswith("p[")]
        shown = table[chances].max().nlargest(len(COLOURS)).index.intersection(chances)
        if len(shown) < len(chances):
            note = f"The {len(shown)} likeliest of {len(chances)} classes. "
        for at, name in enumerate(name for name in chances if name in shown):
            series = table[[name, f"lower{name[1:]}", f"upper{name[1:]}"]]
            beside = x + _dodge(at, len(shown)) if has_levels else x
            _draw_series(axes, beside, series, COLOURS[at], name[2:-1], has_levels)
    if has_levels:
        labels = [_short(level) for level in table.index]
        axes.set_xticks(x, labels, rotation=90 if sum(map(len, labels)) > 60 else 0)
        axes.set_xlim(-0.5, len(x) - 0.5)
    held = ", ".join(f"{_short(name)} = {_short(value)}" for name, value in band.held.items())
    note += f"At {held}" if held else ""
    axes.set_title(textwrap.fill(note, 100, max_lines=2, placeholder=" …"), size=9, color=GREY)
    axes.set(xlabel=_short(band.along, 70), ylabel=_short(band.outcome, 50))


def _draw_observed(axes: Axes, band: Band) -> None:
    observed = band.observed.iloc[:: 1 + len(band.observed) // MOST_POINTS]
    x = observed.index.to_numpy()
    if isinstance(observed.index, pd.CategoricalIndex):
        places = band.table.index.get_indexer(observed.index)
        jitter = np.random.default_rng(0).uniform(0.1, 0.3, len(places))
        x = np.where(places < 0, np.nan, places + jitter)
    label = "data" if len(observed) == len(band.observed) else f"{len(observed):,} of the rows"
    alpha = 0.7 if len(observed) < 200 else 0.3
    axes.scatter(x, observed, s=10, color=GREY, alpha=alpha, lw=0, label=label)


def _draw_series(
    axes: Axes, x: np.ndarray, series: pd.DataFrame, colour: str, label: str, apart: bool
) -> None:
    """A centre, then the ends of its interval if it has one."""
    centre, *ends = series.to_numpy().T
    axes.plot(x, centre, "o" if apart else "-", color=colour, label=f" {label}")
    if ends and apart:
        axes.vlines(x, ends[0], ends[1], color=colour, lw=2)
    elif ends:
        axes.fill_between(x, ends[0], ends[1], color=colour, alpha=0.28, lw=0)


def _effects_figure(effects: EffectEstimates) -> Figure:
    frame, note = effects.frame, ""
    parts = {"": frame}
    if isinstance(frame.index, pd.MultiIndex):
        parts = {label: frame.loc[label] for label in frame.index.unique(0)[: len(COLOURS)]}
        if len(parts) < (classes := len(frame.index.unique(0))):
            note = f" The first {len(parts)} of {classes} classes."
    values = next(iter(parts.values())).index
    is_forest = isinstance(values, pd.CategoricalIndex) or len(values) <= 3
    if is_forest and len(values) > (most := max(2, MOST_FOREST_ROWS // len(parts))):
        order = next(iter(parts.values()))["mean"].argsort().to_numpy()
        shown = np.concatenate([order[: most // 2], order[-(most // 2) :]])
        parts = {label: part.iloc[shown] for label, part in parts.items()}
        note += f" The {most // 2} lowest and highest of {len(values):,} levels."
        values = values[shown]
    height = 1.7 + len(values) * (0.2 + 0.1 * len(parts)) if is_forest else 4.2
    figure = NotebookFigure(figsize=(9, max(height, 2.8)), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=is_forest)
    panels = (left, ["mean", "lower", "upper"]), (right, _with_ends("difference"))
    for axes, names in panels:
        for at, (label, part) in enumerate(parts.items()):
            series = part.filter(names)
            if is_forest:
                _draw_forest(axes, series, _dodge(at, len(parts)), COLOURS[at], label)
            else:
                series = series.sort_index()
                _draw_series(axes, series.index.to_numpy(), series, COLOURS[at], label, False)
    against = f"{_short(effects.of)} = {_short(spelled(effects.baseline))}"
    left.set_title(f"Average {_short(effects.outcome, 40)}")
    right.set_title(f"Difference from {against}")
    (right.axvline if is_forest else right.axhline)(0, color=GREY, lw=0.8, ls=":")
    if is_forest:
        left.set_yticks(range(len(values)), [_short(spelled(value)) for value in values])
        left.set(ylim=(len(values) - 0.5, -0.5), ylabel=_short(effects.of))
    else:
        left.set_xlabel(_short(effects.of, 50))
        right.set_xlabel(_short(effects.of, 50))
    if len(parts) > 1:
        _legend(figure, left, "outside upper center")
    intervals = f", with {100 * effects.level:g}% intervals" if "lower" in frame else ""
    caption = f"Predictions averaged over the table's rows{intervals}.{note}"
    figure.supxlabel(caption, size=9, color=GREY)
    return figure


def _draw_forest(axes: Axes, series: pd.DataFrame, shift: float, colour: str, label: str) -> None:
    centre, *ends = series.to_numpy().T
    y = np.arange(len(centre)) + shift
    axes.plot(centre, y, "o", color=colour, ms=5, label=f" {label}")
    if ends:
        axes.hlines(y, ends[0], ends[1], color=colour, lw=2)


def _legend(figure: Figure, axes: Axes, place: Any) -> None:
    # A class's label starts with a space, since matplotlib hides one that starts with "_".
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles, [_short(label.strip()) for label in labels], loc=place, ncols=4)


def _with_ends(name: str) -> Sequence[str]:
    return [name, f"{name}_lower", f"{name}_upper"]


def _dodge(place: int, count: int) -> float:
    return 0.6 * (place - (count - 1) / 2) / count


def _short(text: object, width: int = 28) -> str:
    line = "".join(char if char.isprintable() else " " for char in str(text))
    return line if len(line) <= width else f"{line[: width - 1]}…"
