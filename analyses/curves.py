"""A growth chart: a penalised spline for the mean, and another for the noise."""

from pathlib import Path

import numpy as np
import pandas as pd
from paths import DATA, MODELS, REPORTS
from scipy import stats

import bayescheck as bc

SEED = 1
STAGES = {"2 to 6": 6, "6 to 11": 11, "11 to 15": 15, "15 to 20": 20}


def two_charts(children: pd.DataFrame, fits: dict[str, bc.Fit]) -> bc.Section:
    predicted = {name: fit.predict() for name, fit in fits.items()}
    with bc.subplots(1, 2, height=3.4) as (figure, (chart, noise)):
        chart.plot(children.age, children.height, ".", color="0.6", markersize=3)
        noise.plot(children.age, children.true_sd, color="black", linestyle=":", label="truth")
        for name, own in predicted.items():
            (line,) = noise.plot(children.age, own["sd_aleatoric"], label=name)
            chart.plot(children.age, own[["lower", "upper"]], color=line.get_color(), linewidth=1)
        chart.set(xlabel="age", ylabel="height, cm", title="95% of children")
        noise.set(xlabel="age", ylabel="sd, cm", ylim=(0, None), title="The noise")
        figure.legend(loc="outside upper center", ncols=3)

    stage = pd.cut(children.age, [0, *STAGES.values()], labels=list(STAGES))
    truth = stats.norm(children.true_mean, children.true_sd)
    held = pd.DataFrame(
        {name: truth.cdf(own["upper"]) - truth.cdf(own["lower"]) for name, own in predicted.items()}
    )
    shares = held.groupby(stage).mean()
    ranges = [f"{own.min():.0%} to {own.max():.0%} with {name}" for name, own in shares.items()]
    return bc.Section(
        "A curve for the noise",
        "A second formula, sigma ~ s(age), lets the log of the sd bend too. The children are "
        "simulated, so the share of new ones that each 95% interval would hold is known. Over the "
        f"stages of childhood it runs from {', and from '.join(ranges)}.",
        bc.Figure(figure, "Compare the two charts' widths at ages 3 and 13.", "charts"),
        bc.Table(shares.round(3), "The share of new children that the 95% intervals hold."),
    )


def learned_smoothness(children: pd.DataFrame, smooth: bc.Fit) -> bc.Section:
    fits = {
        f"bs(age, df={df})": bc.fit(
            bc.Regression(f"height ~ bs(age, df={df})"), children, seed=SEED
        )
        for df in (4, 8, 40)
    }
    rows = {}
    for name, fit in (fits | {"s(age)": smooth}).items():
        found = fit.predict()
        rows[name] = {
            "error of the mean, cm": np.sqrt(np.mean((found["mean"] - children.true_mean) ** 2)),
            "share of the truth in its band": children.true_mean.between(
                found["mean_lower"], found["mean_upper"]
            ).mean(),
        }
    errors = pd.DataFrame(rows).T.rename_axis("term")
    return bc.Section(
        "Smoothness that is learned",
        "An ordinary spline needs its degrees of freedom chosen: too few miss the spurt, and too "
        "many follow the noise. s(age) has more columns than it needs, and learns the sd of their "
        f"weights. Here {errors.iloc[:, 0].idxmin()} lies nearest to the true curve.",
        bc.Table(errors.round(2), "Each has one sd for all ages. Errors are root mean squares."),
    )


def main(reports: Path = REPORTS) -> None:
    children, model = pd.read_csv(DATA / "growth.csv"), bc.read_model(MODELS / "growth.toml")
    comparison = bc.compare(model.but(formula=model.formula[0]), seed=SEED)
    both = bc.fit(model, seed=SEED)
    comparison.report(
        reports / "curves",
        "A growth chart",
        intro=f"Simulated heights of {len(children)} children. With one sd for all ages, "
        "height ~ s(age) has an exact posterior, and the verdicts are for that model. The one with "
        f"a curve for the sd, models/growth.toml, was fitted by {both.method} and is "
        f"{both.verdict}.",
        sections=[
            learned_smoothness(children, comparison["exact"]),
            two_charts(children, {"one sd": comparison["exact"], "a curve for the sd": both}),
        ],
        command="uv run python analyses/curves.py",
    )


if __name__ == "__main__":
    main()
