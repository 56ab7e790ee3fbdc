"""Time to relapse with censored patients, and what ignoring the censoring would do."""

from pathlib import Path

import numpy as np
import pandas as pd
from paths import DATA, MODELS, REPORTS

import bayescheck as bc

SEED = 1
ARMS = pd.DataFrame({"treated": [0, 1]}, ["control", "treated"])


def censoring_matters(model: bc.Regression, patients: pd.DataFrame, fit: bc.Fit) -> bc.Section:
    naive = model.but(right_censored=None)
    fits = {
        "censored": fit,
        "last visit taken for a relapse": bc.fit(naive, patients, seed=SEED),
        "censored patients dropped": bc.fit(naive, patients.query("relapsed == 1"), seed=SEED),
    }
    shares = {name: own.survival(ARMS, [24])["mean"].to_numpy() for name, own in fits.items()}
    shares["truth"] = np.exp(-((24 / patients.groupby("treated")["true_scale"].first()) ** 1.4))
    table = pd.DataFrame({name: np.asarray(own) for name, own in shares.items()}, ARMS.index)
    return bc.Section(
        "Why censoring matters",
        f"{1 - patients['relapsed'].mean():.0%} of the patients had not relapsed when last seen. "
        "Both shortcuts for them lose the longest times.",
        bc.Table(table.T.round(2).rename_axis("analysis"), "The share free of relapse at 2 years."),
    )


def which_family(model: bc.Regression) -> bc.Section:
    families = "weibull", "exponential", "lognormal"
    ranking = bc.rank({name: model.but(family=name) for name in families}, seed=SEED)
    return bc.Section(
        "Which family?",
        ranking.answer,
        bc.Table(
            ranking.table()[["elpd_loo", "elpd_diff", "elpd_diff_se"]].round(1),
            "A censored patient is scored by the chance of lasting that long.",
        ),
    )


def main(reports: Path = REPORTS) -> None:
    model, patients = bc.read_model(MODELS / "survival.toml"), pd.read_csv(DATA / "relapses.csv")
    comparison = bc.compare(model, seed=SEED)
    ratio = np.exp(comparison["exact"].summary().loc["coef[treated]", ["lower", "upper"]])
    comparison.report(
        reports / "survival",
        "Time to relapse",
        intro=f"A simulated trial of {len(patients)} patients, in which treatment truly stretches "
        f"the time to relapse 1.6 times. The 95% interval is {ratio['lower']:.2f} to "
        f"{ratio['upper']:.2f}. The model, models/survival.toml, has three parameters, and so an "
        "exact posterior by quadrature.",
        sections=[censoring_matters(model, patients, comparison["exact"]), which_family(model)],
        command="uv run python analyses/survival.py",
    )


if __name__ == "__main__":
    main()
