"""Each method's errors against the reference and the tolerances, at a glance."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import Formatter

from bayescheck.core.arrays import Array
from bayescheck.core.result import Result
from bayescheck.core.study import Study
from bayescheck.report import selection
from bayescheck.report.colours import GREY, PALE, colours_of
from bayescheck.report.page import Figure, Key
from bayescheck.report.sheet import label_margin, label_rows, sheet, short, short_names

MOST_ROWS = 12
OVERALL = "worst of all graded"
TRUSTED, CAUTION = "#D9F0E3", "#FDF1D3"
# Points beyond these are drawn as arrows at the edge, so that the tolerances stay visible.
FURTHEST_ERROR, FURTHEST_RATIO = 1.0, 2.0


def errors_at_a_glance(study: Study) -> Figure | None:
    graded = {label: result for label, result in study.results.items() if result.errors}
    if not graded or study.reference is None:
        return None
    colours, limits = colours_of(study.results), study.tolerances
    columns = selection.worst_columns(study, MOST_ROWS)
    names = [*short_names([study.target.layout.labels[at] for at in columns]), OVERALL]
    keys = [Key(short(label, 24), colours[label], "point") for label in graded]
    keys += [Key("trusted", TRUSTED, "area"), Key("caution", CAUTION, "area")]
    errors = np.array([_errors(result, columns) for result in graded.values()])
    height = 0.9 + len(names) * (0.14 + 0.035 * len(graded))
    with sheet(2, 2, keys, height=height, left=label_margin(names)) as drawn:
        means, ratios = drawn.axes
        reach = np.clip(1.1 * np.nan_to_num(errors[:, 0]).max(), 0, FURTHEST_ERROR)
        means.set_xlim(-0.02, max(reach, 1.3 * limits.untrusted_mean))
        means.set(title="Error of the mean", xlabel="in the reference's sds")
        margin = 1.3 * limits.untrusted_sd
        ends = [1 - margin, 1 + margin, *np.nan_to_num(errors[:, 1]).clip(0, FURTHEST_RATIO).flat]
        ratios.set_xlim(max(min(ends) - 0.05, 0), min(max(ends) + 0.05, FURTHEST_RATIO))
        ratios.set(title="Ratio of the sds", xlabel="below 1 is too narrow")
        panels = (
            (means, 0, limits.mean, limits.untrusted_mean),
            (ratios, 1, limits.sd, limits.untrusted_sd),
        )
        for axes, right, trusted, untrusted in panels:
            for width, colour in (untrusted, CAUTION), (trusted, TRUSTED):
                axes.axvspan(max(right - width, 0), right + width, color=colour, lw=0)
            axes.axvline(right, color=GREY, lw=0.7)
            between = np.arange(len(names) - 1) + 0.5
            shades = [*[PALE] * (len(between) - 1), GREY]
            axes.hlines(between, *axes.get_xlim(), colors=shades, lw=0.6)
            for at, key in enumerate(keys[: len(graded)]):
                rows = np.arange(len(names)) + 0.7 * ((at + 0.5) / len(graded) - 0.5)
                _draw_points(axes, errors[at, right], rows, key.colour)
            label_rows(axes, names)
            axes.xaxis.set_major_formatter(lambda value, _: Formatter.fix_minus(f"{value:g}"))
    return drawn.captioned(
        "errors",
        f"Each method's errors against {study.reference}.",
        f"Trust needs means within {limits.mean:g} sd and sds within {limits.sd:.0%}, so look for "
        "points outside the green; an arrow is off the scale. The last row also counts the "
        "posterior's widest and narrowest directions and the predictions, where an error can hide "
        "from every single parameter.",
        selection.which_shown(study, len(columns)),
    )


def _errors(result: Result, columns: list[int]) -> list[list[float]]:
    figures = result.diagnostics
    ratio = max(figures["sd_ratio_min"], figures["sd_ratio_max"], key=lambda ratio: abs(ratio - 1))
    return [
        [*np.abs(result.errors["mean"][columns]), figures["mean_error_max"]],
        [*result.errors["sd"][columns], ratio],
    ]


def _draw_points(axes: Axes, values: Array, rows: Array, colour: str) -> None:
    edge = axes.get_xlim()[1]
    beyond = values > edge
    axes.plot(values[~beyond], rows[~beyond], "o", color=colour, ms=4.5, clip_on=False)
    if beyond.any():
        axes.plot(np.full(beyond.sum(), edge), rows[beyond], ">", color=colour, clip_on=False)
