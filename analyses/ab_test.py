"""An A/B/C test: the chance that each variant is best, and the expected loss of choosing it."""

from pathlib import Path

import pandas as pd
from paths import DATA, MODELS, REPORTS

import bayescheck as bc

SEED = 1
TOLERABLE_LOSS = 0.0002
"""A rate of sign-ups. Choose it before the test begins."""


def decision(days: pd.DataFrame, fit: bc.Fit) -> bc.Section:
    effects = fit.effects("variant", seed=SEED)
    arms = effects.table()

    def interval(name: str, prefix: str, form: str) -> list[str]:
        ends = arms[[name, f"{prefix}lower", f"{prefix}upper"]].to_numpy()
        return [f"{mid:{form}} ({low:{form}} to {high:{form}})" for mid, low, high in ends]

    table = days.groupby("variant")[["visitors", "signups"]].sum()
    table["rate"] = interval("mean", "", ".1%")
    table["lift"] = interval("lift", "lift_", "+.0%")
    table.loc[effects.baseline, "lift"] = "baseline"
    table["P(best)"] = arms["p_best"].round(3)
    table["loss per 10,000"] = (10_000 * arms["expected_loss"]).round(1)
    return bc.Section(
        "The decision",
        "A variant's expected loss is the rate that choosing it gives up against the best one, "
        "averaged over the posterior. Unlike the chance of being best, it weighs a mistake by its "
        "size. Both come from numerical integration over the Beta posteriors.",
        bc.Table(table, "With 95% intervals. The loss is in sign-ups per 10,000 visitors."),
        bc.Figure(effects.plot(), "Look for a difference whose interval excludes zero.", "effects"),
    )


def day_by_day(model: bc.Coin, days: pd.DataFrame) -> bc.Section:
    def known_by(day: int) -> pd.DataFrame:
        fit = bc.fit(model, days[days["day"] <= day], "exact", seed=SEED)
        return fit.effects("variant", seed=SEED).table()

    history = pd.concat({day: known_by(day) for day in days["day"].unique()})
    best, loss = history["p_best"].unstack(), history["expected_loss"].unstack()
    with bc.subplots(1, 2, height=2.9, sharex=True) as (figure, (left, right)):
        left.plot(best, ".-", label=best.columns)
        left.set(title="Chance of being best", xlabel="day", ylim=(0, 1), xticks=best.index[::4])
        right.plot(10_000 * loss, ".-")
        right.axhline(10_000 * TOLERABLE_LOSS, color="0.4", linestyle=":", label="tolerable loss")
        right.set(title="Expected loss per 10,000 visitors", xlabel="day", yscale="log")
        figure.legend(loc="outside upper center", ncols=4)

    settled = loss[loss.min(axis=1) < TOLERABLE_LOSS].idxmin(axis=1)
    ending = "would not have stopped yet"
    if len(settled):
        ending = f"would have stopped on day {settled.index[0]}, and chosen {settled.iloc[0]}"
    return bc.Section(
        "Day by day",
        f"A rule to stop once a variant's expected loss is under {10_000 * TOLERABLE_LOSS:g} "
        f"sign-ups per 10,000 visitors {ending}. The posterior stays valid however often it is "
        "read, given the prior. The rule bounds the expected loss, not the rate of false "
        "positives.",
        bc.Figure(
            figure,
            "Each day uses all the data so far. Look for where a loss first crosses the dotted "
            "line, and whether it stays below.",
            "days",
        ),
    )


def by_each_method(comparison: bc.Comparison) -> bc.Section:
    chances = pd.DataFrame(
        {
            method: comparison[method].effects("variant", seed=SEED).table()["p_best"]
            for method in comparison
        }
    )
    gaps = chances.sub(chances["exact"], axis=0).abs().max()
    return bc.Section(
        "Does the method change the decision?",
        "The variants are independent in the posterior, and each is nearly normal on the logit "
        "scale, which is the case that mean-field ADVI is made for. The largest error in a chance "
        f"of being best is {gaps.max():.4f}, by {gaps.idxmax()}.",
        bc.Table(chances.round(4), "The chance of being best. Compare each column with exact."),
    )


def main(reports: Path = REPORTS) -> None:
    days = pd.read_csv(DATA / "signups.csv")
    model = bc.read_model(MODELS / "ab_test.toml")
    comparison = bc.compare(model, seed=SEED)
    chances = comparison["exact"].effects("variant", seed=SEED).table()["p_best"]
    comparison.report(
        reports / "ab_test",
        "Which page converts best",
        intro=f"A simulated test shows {len(chances)} sign-up pages to {days['visitors'].sum():,} "
        f"visitors. Variant {chances.idxmax()} is the best with probability {chances.max():.1%}. "
        "In models/ab_test.toml each variant is a coin, whose posterior has a closed form.",
        sections=[
            decision(days, comparison["exact"]),
            day_by_day(model, days),
            by_each_method(comparison),
        ],
        command="uv run python analyses/ab_test.py",
    )


if __name__ == "__main__":
    main()
