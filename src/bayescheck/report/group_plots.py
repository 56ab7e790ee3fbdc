"""A multilevel model's groups in order of their effects, and each level's share of the variance."""

import numpy as np
import pandas as pd

from bayescheck.assess.replicates import some_draws
from bayescheck.core.capabilities import Grouped
from bayescheck.core.layout import evenly
from bayescheck.core.result import Result, interval_ends
from bayescheck.report.page import Figure, Table
from bayescheck.report.sheet import sheet, short

MOST_PANELS, MOST_GROUPS, MOST_NAMED, MOST_DRAWS = 6, 200, 25, 2000


def caterpillars(result: Result) -> Figure | None:
    target = result.target
    effects = target.group_effects() if isinstance(target, Grouped) else {}
    if not effects or result.posterior.kind == "point":
        return None
    summary, shown = result.summary(), list(effects.items())[:MOST_PANELS]
    with sheet(len(shown), height=3.4, left=0.9) as drawn:
        for axes, (label, (columns, levels)) in zip(drawn.axes, shown, strict=True):
            own = summary.iloc[columns].set_axis(list(levels)).sort_values("mean")
            own = own.iloc[evenly(len(own), MOST_GROUPS)]
            ranks, is_named = np.arange(len(own)), len(own) <= MOST_NAMED
            axes.axvline(0, color="0.5", lw=0.8, ls=":")
            axes.hlines(ranks, own["lower"], own["upper"], color="0.6", lw=1.2 if is_named else 0.6)
            axes.plot(own["mean"], ranks, "o", color="0.1", ms=3.5 if is_named else 1.5)
            names = [short(str(level), 10) for level in own.index] if is_named else []
            axes.set_yticks(ranks[: len(names)], names, size=7)
            axes.set(title=f"{short(label, 28)}, {len(levels):,} groups", xlabel="deviation")
    is_thinned = any(len(levels) > MOST_GROUPS for _, (_, levels) in shown)
    return drawn.captioned(
        "caterpillar",
        f"Each group's deviation, in order, with its {result.level:.0%} interval.",
        "Where intervals overlap, the order says little. Look for groups far from the rest.",
        f"A panel shows at most {MOST_GROUPS}, evenly spaced in rank." * is_thinned,
    )


def variance_shares(result: Result) -> Table | None:
    target = result.target
    parts = target.variances(some_draws(result, MOST_DRAWS)) if isinstance(target, Grouped) else {}
    if len(parts) < 2 or result.posterior.kind == "point":
        return None
    draws = pd.DataFrame(parts)
    shares = draws.div(draws.sum(axis=1), axis=0)
    lower, upper = shares.quantile(interval_ends(result.level)).to_numpy()
    table = pd.DataFrame({"share": shares.mean(), "lower": lower, "upper": upper})
    return Table(
        table.round(3).rename_axis("level"),
        "Each level's share of the variance that these levels add, on the scale of the linear "
        "predictor. A slope's is averaged over the rows.",
    )
