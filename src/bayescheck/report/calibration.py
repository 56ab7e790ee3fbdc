"""The report of a calibration."""

import json
from pathlib import Path
from textwrap import fill

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from bayescheck.checks.calibration import FALSE_ALARM, CalibrationRecord
from bayescheck.report import calibration_summary as summary
from bayescheck.report.colours import INK, PALE, colours_of
from bayescheck.report.page import Block, Bullets, Figure, Page, Section, Table
from bayescheck.report.provenance import provenance
from bayescheck.report.style import subplots
from bayescheck.report.writing import write_page

MOST_PANELS, PANELS_A_ROW = 9, 3
MOST_LINES = 60


def write_calibration(
    record: CalibrationRecord, folder: Path, command: str | None, *, force: bool
) -> Path:
    description = record.target.description
    verdict = {"method": [record.method], "verdict": [str(record.verdict)]}
    priors = {"quantity": list(description.priors), "prior": list(description.priors.values())}
    sections = [
        Section(
            "Verdict",
            Table(pd.DataFrame(verdict | {"replicates ranked": [len(record.ranks)]})),
            Bullets((*record.reasons, *summary.replicate_lines(record), *record.notes)),
            record.power,
        ),
        *_findings(record),
        Section(
            "What was simulated",
            "Each replicate draws true values from these priors, simulates an outcome for every "
            "row, fits the model again, and ranks the truth among the draws.",
            Table(pd.DataFrame(priors)),
        ),
        provenance(record.seed, command),
    ]
    page = Page(f"Calibration of {record.method}", record.answer, sections, description.title)
    content = json.dumps(summary.calibration_json(record), indent=2).encode()
    return write_page(page, folder, {"summary.json": content}, force=force)


def _findings(record: CalibrationRecord) -> list[Block]:
    if not record.is_testable:
        return []
    headers, rows = summary.quantity_cells(record)
    table = Table(pd.DataFrame(rows, columns=headers), summary.table_caption(record))
    return [
        Section("Ranks", _ecdf_figure(record), table),
        Section("Coverage", _coverage_figure(record)),
    ]


def _ecdf_figure(record: CalibrationRecord) -> Figure:
    from arviz_plots import PlotCollection, plot_ecdf_pit

    shown = summary.worst_quantities(record, MOST_PANELS)
    count, columns = len(shown), min(len(shown), PANELS_A_ROW)
    rows, colour = -(-count // columns), colours_of([record.method])[record.method]
    keys = [f"quantity{at}" for at in range(count)]
    by_key = zip(keys, record.ranks[shown.index].to_numpy().T, strict=True)
    ranks = xr.Dataset({key: ("replicate", column) for key, column in by_key})
    with subplots(rows, columns, height=0.6 + 1.8 * rows, squeeze=False, sharey=True) as made:
        figure, panels = made[0], made[1].ravel()
        places = xr.Dataset({key: np.array(panels[at], object) for at, key in enumerate(keys)})
        canvas = xr.DataTree.from_dict({"plot": places})
        canvas["figure"] = np.array(figure, object)
        plot_ecdf_pit(
            xr.DataTree.from_dict({"prior_sbc": ranks}),
            sample_dims=["replicate"],
            envelope_prob=1 - record.threshold,
            plot_collection=PlotCollection(ranks, canvas, backend="matplotlib"),
            visuals={
                "ecdf_lines": {"color": colour},
                "suspicious_points": False,
                "p_value_text": False,
                "title": False,
                "xlabel": False,
                "ylabel": False,
            },
        )
        # Each point of a uniform ECDF is binomial.
        grid, total = np.linspace(0, 1, 201), len(record.ranks)
        lower, upper = np.array(stats.binom.interval(1 - FALSE_ALARM, total, grid)) / total - grid
        for axes, (name, row) in zip(panels, shown.iterrows(), strict=False):
            axes.fill_between(grid, lower, upper, color=PALE, linewidth=0, zorder=0)
            axes.set_title(fill(f"{name}{'' if row['passed'] else ' (fails)'}", 34, max_lines=2))
        reach = 1.1 * max(upper.max(), *(np.abs(a.dataLim.intervaly).max() for a in panels[:count]))
        panels[0].set_ylim(-reach, reach)
        for axes in panels[count:]:
            axes.set_visible(False)
        figure.supxlabel("rank of the truth among the draws", fontsize="medium")
        figure.supylabel("ECDF less the uniform's", fontsize="medium")
    some = f" These are the worst {count} of {record.ranks.shape[1]:,} quantities."
    return Figure(
        figure,
        f"A correct method stays near zero, and {1 - FALSE_ALARM:.0%} of its points lie in the "
        "grey band. A hump means that the draws are too high, and a dip too low. Up and then down "
        "means too narrow, and the reverse too wide." + some * (count < record.ranks.shape[1]),
        "ranks",
    )


def _coverage_figure(record: CalibrationRecord) -> Figure:
    shown, total = summary.worst_quantities(record, MOST_LINES), len(record.ranks)
    levels = np.linspace(0, 1, 101)
    colour = colours_of([record.method])[record.method]
    with subplots(height=3.6) as (figure, axes):
        band = np.array(stats.binom.interval(1 - FALSE_ALARM, total, levels)) / total
        axes.fill_between(100 * levels, *(100 * band), color=PALE, linewidth=0)
        axes.plot([0, 100], [0, 100], color=INK, linewidth=0.8, linestyle="dashed")
        for name, passed in shown["passed"].items():
            coverage = record.coverage(levels[:, None])[:, record.ranks.columns.get_loc(name)]
            look = {"linewidth": 0.7, "alpha": 0.45} if passed else {"linewidth": 1.5}
            axes.plot(100 * levels, 100 * coverage, color=colour, **look)
        axes.set(xlabel="interval's stated level (%)", ylabel="intervals that hold the truth (%)")
    return Figure(
        figure,
        "One line for each quantity, heavy where it fails. Below the diagonal the intervals are "
        f"too narrow or misplaced. A correct method has {1 - FALSE_ALARM:.0%} of its points in the "
        "grey band.",
        "coverage",
    )
