"""Partial pooling across groups, and how mean-field ADVI misjudges their spread."""

from pathlib import Path

import numpy as np
import pandas as pd
from paths import DATA, MODELS, REPORTS
from scipy import stats

import bayescheck as bc

SEED = 1
GROUP_SD = "group_sd[school]"
SMALL_SCHOOL = 10


def partial_pooling(pupils: pd.DataFrame, partial: bc.Fit) -> bc.Section:
    schools = pupils.groupby("school", as_index=False).agg(
        size=("score", "size"), truth=("true_mean", "first")
    )
    untutored = schools.assign(tutored=0)
    fits = {
        "no": bc.fit(bc.Regression("score ~ 0 + school + tutored"), pupils, "exact", seed=SEED),
        "partial": partial,
        "complete": bc.fit(bc.Regression("score ~ tutored"), pupils, "exact", seed=SEED),
    }
    predicted = {name: fit.predict(untutored) for name, fit in fits.items()}
    means = pd.DataFrame({name: columns["mean"] for name, columns in predicted.items()})
    squares = means.sub(schools["truth"], axis=0) ** 2
    small = schools["size"] < SMALL_SCHOOL
    errors = pd.DataFrame(
        {
            f"under {SMALL_SCHOOL} pupils": squares[small].mean() ** 0.5,
            f"{SMALL_SCHOOL} or more": squares[~small].mean() ** 0.5,
            "all schools": squares.mean() ** 0.5,
        }
    )

    with bc.subplots(height=3.6) as (figure, axes):
        place, ink = schools.index, bc.COLOURS["exact"]
        axes.axhline(
            means["complete"].iloc[0], color="0.5", linestyle=":", label="complete pooling"
        )
        axes.vlines(place, means["no"], means["partial"], color="0.7", linewidth=1)
        axes.plot(place, means["no"], "o", color=ink, markerfacecolor="white", label="no pooling")
        axes.plot(place, means["partial"], "o", color=ink, label="partial pooling")
        axes.plot(place, schools["truth"], "_", markersize=13, markeredgewidth=2, label="truth")
        axes.set_xticks(place, schools["size"])
        axes.set(xlabel="pupils in the school", ylabel="mean score without tutoring")
        figure.legend(loc="outside upper center", ncols=4)
    return bc.Section(
        "Partial pooling",
        "No pooling estimates each school alone, and complete pooling treats all as one. The term "
        "(1 | school) lies between: it learns how much schools differ, and pulls each toward the "
        "rest by as much as its own data leave in doubt. The pupils are simulated, so the "
        f"estimates can be scored: {errors['all schools'].idxmin()} pooling has the least error.",
        bc.Figure(
            figure, "Each stem is one school's shrinkage. Compare left with right.", "pooling"
        ),
        bc.Table(
            errors.round(2).rename("{} pooling".format).rename_axis("model"),
            "The root mean squared error of the schools' estimated means, in points.",
        ),
    )


def spread_of_the_groups(comparison: bc.Comparison) -> bc.Section:
    summary = comparison.summary().xs(GROUP_SD, level="parameter")
    summary["share of the exact sd"] = summary["sd"] / summary.loc["exact", "sd"]
    draws = {
        method: comparison[method].idata.posterior["group_sd"].to_numpy().ravel()
        for method in comparison
    }
    summary["exact mass in the interval"] = [
        np.mean((row.lower < draws["exact"]) & (draws["exact"] < row.upper))
        for row in summary.itertuples()
    ]
    grid = np.linspace(0, np.quantile(draws["exact"], 0.999), 300)
    with bc.subplots(height=2.9) as (figure, axes):
        for method, values in draws.items():
            axes.plot(
                grid, stats.gaussian_kde(values)(grid), color=bc.COLOURS[method], label=method
            )
        axes.set(xlabel="sd of the schools' means", ylabel="density", ylim=(0, None))
        axes.legend()
    return bc.Section(
        "How much do the schools differ?",
        "The plain model writes a school's effect as the group sd times a standard normal. The "
        "data fix the product, so a larger sd must go with smaller normals: a curved ridge. "
        "Mean-field ADVI cannot follow it at all, and full-rank ADVI only along a straight line.",
        bc.Bullets(
            f"{method} gives the group sd {row['share of the exact sd']:.0%} of its exact "
            f"uncertainty, and its 95% interval holds {row['exact mass in the interval']:.0%} of "
            "the exact posterior."
            for method, row in summary.drop("exact").iterrows()
        ),
        bc.Figure(figure, "Smoothed draws of the group sd. Compare the widths.", "group-sd"),
        bc.Table(summary[["mean", "sd", "lower", "upper"]], "The group sd, with 95% intervals."),
    )


def a_new_school(pupils: pd.DataFrame, fit: bc.Fit) -> bc.Section:
    sizes = pupils["school"].value_counts().sort_index()
    cases = {
        f"the largest, of {sizes.max()} pupils": sizes.idxmax(),
        f"the smallest, of {sizes.min()} pupils": sizes.idxmin(),
        "one that is not in the table": "new",
    }
    predicted = fit.predict(pd.DataFrame({"school": list(cases.values()), "tutored": 0}))
    predicted.index = pd.Index(list(cases), name="school")
    return bc.Section(
        "Predicting for a new school",
        "A school that the table lacks gets an effect drawn from the schools' distribution.",
        bc.Table(
            predicted[["mean", "mean_lower", "mean_upper", "lower", "upper"]].round(1),
            "Without tutoring: 95% intervals for the school's mean, then for one pupil. Watch the "
            "first widen as less is known of the school.",
        ),
    )


def main(reports: Path = REPORTS) -> None:
    pupils = pd.read_csv(DATA / "schools.csv")
    comparison = bc.compare(bc.read_model(MODELS / "groups.toml"), seed=SEED)
    exact = comparison["exact"]
    effect = exact.summary().loc["coef[tutored]"]
    comparison.report(
        reports / "groups",
        "Pupils within schools",
        intro=f"Simulated test scores of {len(pupils)} pupils in {pupils['school'].nunique()} "
        f"schools. Tutoring changes a score by {effect['mean']:+.1f} points (95% interval "
        f"{effect['lower']:.1f} to {effect['upper']:.1f}). The model, models/groups.toml, has an "
        "exact posterior by quadrature over the noise and the group sd.",
        sections=[
            partial_pooling(pupils, exact),
            spread_of_the_groups(comparison),
            a_new_school(pupils, exact),
        ],
        command="uv run python analyses/groups.py",
    )


if __name__ == "__main__":
    main()
