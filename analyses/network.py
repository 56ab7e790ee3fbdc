"""A Bayesian network on penguins: ranking graphs, and the gap between seeing and doing."""

from pathlib import Path

import pandas as pd
from paths import DATA, MODELS, REPORTS

import bayescheck as bc

SEED = 1
HEAVY = {"body_mass_g": 5000}


def rival_graphs(model: bc.Network, penguins: pd.DataFrame) -> bc.Section:
    graphs = {
        "as declared": model,
        "with sex -> island": model.but(edges=[*model.edges, "sex -> island"]),
    }
    for edge in model.edges:
        graphs[f"without {edge}"] = model.but(edges=[own for own in model.edges if own != edge])
    ranking = bc.rank(graphs, penguins, seed=SEED)
    table = ranking.table()[["log_evidence", "log_bayes_factor"]].round(1)
    table.columns = ["log evidence", "log Bayes factor"]
    lost = ranking["without sex -> body_mass_g"].notes
    return bc.Section(
        "Which edges earn their place",
        f"The graph with the highest evidence is the one {ranking.best}.",
        bc.Table(table.rename_axis("graph"), "Each differs from the declared graph by one edge."),
        "A graph that lacks an edge says so itself. Without sex -> body_mass_g, its notes read:",
        bc.Bullets([note for note in lost if "contradict" in note]),
    )


def seeing_and_doing(fit: bc.Fit) -> bc.Section:
    answers = {
        "nothing": fit.query("flipper_length_mm"),
        "a mass of 5 kg is seen": fit.query("flipper_length_mm", given=HEAVY),
        "the mass is set to 5 kg": fit.query("flipper_length_mm", do=HEAVY),
    }
    table = pd.concat(answers).droplevel(1).round(1).rename_axis("what is known")
    return bc.Section(
        "Seeing and doing",
        "A heavy bird is probably a Gentoo, and Gentoos have long flippers. Setting the mass by "
        "force says nothing of the species, so it moves the flipper less. That reading holds only "
        "if the arrows are causes, which no table can show.",
        bc.Table(fit.query("species", given=HEAVY).round(3), "The species of a bird of 5 kg."),
        bc.Table(table, "The mean flipper length in mm, with its 95% interval."),
    )


def with_gaps(model: bc.Network, penguins: pd.DataFrame) -> bc.Section:
    fit = bc.fit(model, penguins, seed=SEED)
    unsexed = penguins[penguins.sex.isna() & penguins.body_mass_g.notna()]
    table = unsexed[["species", "body_mass_g"]].join(fit.predict(unsexed, node="sex").round(2))
    return bc.Section(
        "Rows with gaps",
        f"{len(unsexed)} weighed birds have no recorded sex. Summing it out keeps them, but leaves "
        f"no closed form, so this fit is by {fit.method}, and is {fit.verdict}.",
        bc.Table(
            table.rename_axis("row"), "The missing cells, filled in from the rest of the row."
        ),
    )


def main(reports: Path = REPORTS) -> None:
    model, penguins = bc.read_model(MODELS / "network.toml"), pd.read_csv(DATA / "penguins.csv")
    complete = penguins.dropna()
    comparison = bc.compare(model, complete, seed=SEED)
    comparison.report(
        reports / "network",
        "A network of penguins",
        intro="The graph of models/network.toml has conjugate priors, so on the complete rows of "
        "the Palmer penguins its posterior and its evidence have closed forms.",
        sections=[
            rival_graphs(model, complete),
            seeing_and_doing(comparison["exact"]),
            with_gaps(model, penguins),
        ],
        command="uv run python analyses/network.py",
    )


if __name__ == "__main__":
    main()
