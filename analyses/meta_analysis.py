"""A meta-analysis of trials with known standard errors, and what a new trial might find."""

from pathlib import Path

import numpy as np
import pandas as pd
from paths import DATA, MODELS, REPORTS

import bayescheck as bc

SEED = 1


def forest(trials: pd.DataFrame, fit: bc.Fit) -> bc.Section:
    names = [*trials["trial"], "a new trial"]
    effects, places = fit.predict({"trial": names}), np.arange(len(names))
    with bc.subplots(height=4.2) as (figure, axes):
        axes.axvline(0, color="0.5", linestyle=":")
        own = {"fmt": "o", "color": "0.6", "label": "as reported"}
        axes.errorbar(trials["log_ratio"], places[:-1] - 0.17, xerr=1.96 * trials["se"], **own)
        ink = bc.COLOURS["exact"]
        axes.hlines(places + 0.17, effects["mean_lower"], effects["mean_upper"], color=ink)
        axes.plot(effects["mean"], places + 0.17, "o", color=ink, label="given all the trials")
        axes.set_yticks(places, names)
        axes.set(xlabel="log risk ratio", ylim=(len(names) - 0.4, -0.6))
        figure.legend(loc="outside upper center", ncols=2)
    estimates = trials["log_ratio"], effects["mean"][:-1]
    alone, pooled = (np.mean((each - trials["true_ratio"]) ** 2) ** 0.5 for each in estimates)
    return bc.Section(
        "Each trial, given the others",
        "A small trial is pulled toward the rest more than a large one is. Against the true "
        f"effects, the root mean squared error goes from {alone:.2f} to {pooled:.2f}.",
        bc.Figure(figure, "95% intervals. A new trial's takes in how trials differ.", "forest"),
    )


def main(reports: Path = REPORTS) -> None:
    model, trials = bc.read_model(MODELS / "meta_analysis.toml"), pd.read_csv(DATA / "trials.csv")
    comparison = bc.compare(model, seed=SEED)
    common = bc.fit(model.but(formula="log_ratio ~ 1"), seed=SEED)
    varied, shared = (
        "{:.2f} to {:.2f}".format(*fit.summary().loc["intercept", ["lower", "upper"]])
        for fit in (comparison["exact"], common)
    )
    comparison.report(
        reports / "meta_analysis",
        "Twelve trials of one treatment",
        intro="The trials are simulated, with a mean log risk ratio of −0.3. Its 95% interval is "
        f"{varied}; taking all trials to share one effect would give {shared}. The model, "
        "models/meta_analysis.toml, has an exact posterior by quadrature over how trials differ.",
        sections=[forest(trials, comparison["exact"])],
        command="uv run python analyses/meta_analysis.py",
    )


if __name__ == "__main__":
    main()
