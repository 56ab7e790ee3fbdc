"""Each curve of a formula, with its band and partial residuals."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayescheck.core.result import Result
from bayescheck.predict.curves import CurveBand, curve_band, curve_names
from bayescheck.report.check_plots import MODEL, MODEL_PALE
from bayescheck.report.colours import GREY
from bayescheck.report.page import Figure, Key
from bayescheck.report.prediction_plots import COLOURS
from bayescheck.report.sheet import date_ticks, sheet, short

MOST_CURVES = 8
# A rare event has a huge working residual, which would flatten the curve.
SHOWN_RESIDUALS = 0.01, 0.99
MARGIN = 0.15


def curves_figure(result: Result) -> Figure | None:
    if not (names := curve_names(result)):
        return None
    bands = [curve_band(result, name) for name in names[:MOST_CURVES]]
    has_bands = result.posterior.kind != "point"
    keys = [Key("partial residual", GREY, "point"), Key("curve", MODEL)]
    keys += [Key("its interval", MODEL_PALE, "area")] * has_bands
    with sheet(len(bands), 2, keys, height=2.9) as drawn:
        hidden = sum(_draw(axes, band) for axes, band in zip(drawn.axes, bands, strict=False))
    return drawn.captioned(
        "curves",
        "Each curve by itself, on its predictor's scale and measured from its average over the rows"
        + (f", with {100 * result.level:g}% intervals." if has_bands else "."),
        f"Shown are {MOST_CURVES} of {len(names)}." if len(names) > MOST_CURVES else "",
        *(f"{b.label} has {b.left_out:,} more labels." for b in bands if b.left_out),
        "A partial residual is the curve at a row, plus what the whole model leaves of that row.",
        f"{hidden:,} lie off the scale." if hidden else "",
        "Look for stretches where they sit to one side of the curve.",
    )


def _draw(axes: Axes, band: CurveBand) -> int:
    """How many residuals it leaves off the scale."""
    slices = band.slices[: len(COLOURS)]
    residuals = pd.concat([own.residuals for own in slices])
    for own, colour in zip(slices, COLOURS if len(slices) > 1 else [MODEL], strict=False):
        x, dots = _positions(own.table.index), GREY if len(slices) == 1 else colour
        alpha = 0.6 if len(residuals) < 300 else 0.25
        axes.scatter(_positions(own.residuals.index), own.residuals, 8, dots, alpha=alpha, lw=0)
        axes.fill_between(x, own.table["lower"], own.table["upper"], color=colour, alpha=0.28, lw=0)
        axes.plot(x, own.table["mean"], color=colour, lw=1.4, label=f" {short(own.label, 22)}")
    ends = np.concatenate(
        [residuals.quantile(SHOWN_RESIDUALS), *(own.table.to_numpy().ravel() for own in slices)]
    )
    room = MARGIN * (np.ptp(ends) or 1.0)
    low, high = ends.min() - room, ends.max() + room
    index = slices[0].table.index
    axes.set(title=short(band.label, 44), xlabel=short(index.name, 44), ylim=(low, high))
    if isinstance(index, pd.DatetimeIndex):
        date_ticks(axes)
    if len(slices) > 1:
        axes.legend(fontsize=7.5, frameon=True, edgecolor=GREY, ncols=2)
    return int((~residuals.between(low, high)).sum())


def _positions(index: pd.Index) -> np.ndarray:
    return index.codes if isinstance(index, pd.CategoricalIndex) else index.to_numpy()
