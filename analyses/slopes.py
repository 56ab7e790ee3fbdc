"""Growth curves whose levels and slopes are correlated, and what two bars would lose."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from paths import REPORTS

import bayescheck as bc

SEED, PLANTS, WEEKS, CORRELATION = 1, 20, 6, 0.7
PAIR = "group_corr[plant, plant:week]"


def plants() -> pd.DataFrame:
    rng = np.random.default_rng(SEED)
    shared, own = rng.normal(size=(2, PLANTS))
    start = 10 + 2 * shared
    growth = 3 + 0.8 * (CORRELATION * shared + np.sqrt(1 - CORRELATION**2) * own)
    plant, week = np.divmod(np.arange(PLANTS * WEEKS), WEEKS)
    height = start[plant] + growth[plant] * week + rng.normal(size=len(week))
    return pd.DataFrame({"plant": [f"p{at}" for at in plant], "week": week, "height": height})


def two_bars(table: pd.DataFrame) -> bc.Section:
    new, sds = pd.DataFrame({"plant": "new", "week": [0, WEEKS - 1]}), {}
    for bars, first in product(("|", "||"), (0, 2000)):
        model = bc.Regression(f"height ~ week + (1 + week {bars} plant)")
        fit = bc.fit(model, table.assign(week=table["week"] + first), seed=SEED)
        name = f"{'correlated' if bars == '|' else 'independent'}, from week {first}"
        sds[name] = fit.predict(new.assign(week=new["week"] + first))["sd"].to_numpy()
    sds["the table's plants"] = table.groupby("week")["height"].std()[new["week"]].to_numpy()
    return bc.Section(
        "One bar or two",
        "Where the weeks are counted from should not matter, and with correlated effects it does "
        "not. Independent effects, written with two bars, make the plants most alike at week 0. "
        "Counted from 2000, they can no longer fan out.",
        bc.Table(
            pd.DataFrame(sds, ["first week", "last week"]).T.round(2).rename_axis("effects"),
            "The sd of a new plant's height.",
        ),
    )


def main(reports: Path = REPORTS) -> None:
    table, model = plants(), bc.Regression("height ~ week + (1 + week | plant)")
    comparison = bc.compare(model, table, ["exact", "nuts", "advi", "fullrank_advi"], seed=SEED)
    found = comparison["exact"].summary().loc[PAIR]
    comparison.report(
        reports / "slopes",
        "Correlated slopes",
        intro=f"Simulated heights of {PLANTS} plants over {WEEKS} weeks. A plant's first height "
        f"and its growth have a true correlation of {CORRELATION}, and the exact posterior gives "
        f"{found['mean']:.2f} (95% interval {found['lower']:.2f} to {found['upper']:.2f}).",
        sections=[two_bars(table)],
        command="uv run python analyses/slopes.py",
    )


if __name__ == "__main__":
    main()
