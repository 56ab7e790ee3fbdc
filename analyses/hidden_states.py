"""Hidden states: a mixture of penguins, and the Nile's two regimes as a hidden Markov model."""

from pathlib import Path

import pandas as pd
from paths import DATA, MODELS, REPORTS

import bayescheck as bc

SEED = 1
SHORT_YEARS = 1892, 1905


def chosen_states(model: bc.Mixture) -> bc.Table:
    ranking = bc.rank({f"states = {size}": model.but(states=size) for size in (1, 2)}, seed=SEED)
    columns = {"elpd_diff": "difference", "elpd_diff_se": "its se", "log_evidence": "log evidence"}
    table = ranking.table()[[*columns, "verdict"]].rename(columns=columns).round(1)
    return bc.Table(table.rename_axis("model"), ranking.answer)


def regimes(model: bc.HMM, nile: pd.DataFrame) -> bc.Section:
    fit = bc.fit(model, seed=SEED)
    states, ahead = fit.states(), fit.forecast(15)
    with bc.subplots(2, 1, height=4.2, sharex=True) as (figure, (flow, chance)):
        flow.plot(nile.year, nile.flow, color="0.6", linewidth=0.8)
        for state, years in nile.groupby(states["most_likely"]):
            flow.plot(years.year, years.flow, "o", ms=3, label=f"state {state}")
        flow.fill_between(ahead.year, ahead.lower, ahead.upper, color="0.85", label="forecast")
        flow.plot(ahead.year, ahead["mean"], color="0.2")
        flow.set_ylabel("flow, 10⁸ m³")
        flow.legend(ncols=3)
        chance.plot(nile.year, states["p[2]"], color="C1")
        chance.set(xlabel="year", ylabel="chance of state 2")
    return bc.Section(
        "The whole century",
        f"On all {len(nile)} years the fit is by {fit.method}, and is {fit.verdict}. The likeliest "
        f"path leaves the high state after {nile.year[states.most_likely == 2].max()}.",
        bc.Figure(figure, "The likeliest path, a 95% forecast, and each year's chance.", "regimes"),
        chosen_states(model),
    )


def penguins() -> bc.Section:
    model, birds = bc.read_model(MODELS / "mixture.toml"), pd.read_csv(DATA / "penguins.csv")
    fit = bc.fit(model, seed=SEED)
    found = pd.crosstab(birds.species, fit.states().most_likely).add_prefix("state ")
    return bc.Section(
        "A mixture of penguins",
        "The model of models/mixture.toml sees only the flippers' lengths. Its fit is by "
        f"{fit.method}, and is {fit.verdict}.",
        bc.Table(fit.summary().round(2), "The two states."),
        bc.Table(
            found, "Each bird's likeliest state, against the species that the model never saw."
        ),
        chosen_states(model),
    )


def main(reports: Path = REPORTS) -> None:
    model, nile = bc.read_model(MODELS / "hmm.toml"), pd.read_csv(DATA / "nile.csv")
    short = nile[nile.year.between(*SHORT_YEARS)]
    bc.compare(model, short, ["exact", "nuts", "smc", "advi"], seed=SEED).report(
        reports / "hidden_states",
        "Hidden states",
        intro=f"The verdict is on models/hmm.toml over the {len(short)} years from "
        f"{SHORT_YEARS[0]}, few enough that exact can list all {2 ** len(short):,} paths.",
        sections=[regimes(model, nile), penguins()],
        command="uv run python analyses/hidden_states.py",
    )


if __name__ == "__main__":
    main()
