"""Naive Bayes on penguins, against softmax regression: what assuming independence costs."""

from pathlib import Path

import numpy as np
import pandas as pd
from paths import DATA, MODELS, REPORTS

import bayescheck as bc

SEED = 1
BILL = ["bill_length_mm", "bill_depth_mm"]
MEASUREMENTS = [*BILL, "flipper_length_mm", "body_mass_g"]


def rank_both(penguins: pd.DataFrame) -> bc.Ranking:
    models = {}
    for name, features in {"bill": BILL, "all four": MEASUREMENTS}.items():
        formula = f"species ~ {' + '.join(features)}"
        models[f"Naive Bayes ({name})"] = bc.NaiveBayes(formula)
        models[f"Softmax ({name})"] = bc.Regression(formula, family="categorical")
    return bc.rank(models, penguins, validation="kfold", folds=5, seed=SEED)


def against_softmax(ranking: bc.Ranking, penguins: pd.DataFrame) -> bc.Section:
    columns = {"elpd_validation": "log score", "elpd_diff": "difference", "elpd_diff_se": "its se"}
    table = ranking.table()[list(columns)].rename(columns=columns).round(1)
    chances = np.exp(ranking.pointwise())
    table["under 50%"], table["under 5%"] = (chances < 0.5).sum(), (chances < 0.05).sum()
    table["verdict"] = ranking.table()["verdict"]
    within = penguins.groupby("species")[MEASUREMENTS].transform(lambda x: (x - x.mean()) / x.std())
    pairs = within.corr().to_numpy()[np.triu_indices(len(MEASUREMENTS), 1)]
    return bc.Section(
        "Against softmax regression",
        "Softmax regression models p(species | measurements) directly, and assumes nothing of how "
        "the measurements vary together. Each model gets the bill's length and depth, then flipper "
        f"length and body mass too. {ranking.answer}",
        bc.Table(
            table.rename_axis("model"),
            f"Higher scores are better. The counts are of the {len(chances)} held-out penguins "
            "whose true species was given so low a chance.",
        ),
        f"Within a species the measurements correlate at {pairs.min():.2f} to {pairs.max():.2f}. "
        "Naive Bayes takes that as zero, so it counts shared evidence more than once.",
    )


def boundaries(ranking: bc.Ranking, penguins: pd.DataFrame) -> bc.Section:
    length, depth = np.meshgrid(np.linspace(31, 61, 50), np.linspace(12.5, 22, 40))
    grid = pd.DataFrame(dict(zip(BILL, (length.ravel(), depth.ravel()), strict=True)))
    with bc.subplots(1, 2, height=3.4, sharey=True) as (figure, panels):
        for axes, name in zip(panels, ("Naive Bayes", "Softmax"), strict=True):
            predicted = ranking[f"{name} (bill)"].predict(grid)
            for at, (species, birds) in enumerate(penguins.groupby("species")):
                chance, colour = predicted[f"p[{species}]"].to_numpy(), f"C{at}"
                chance = chance.reshape(length.shape)
                axes.contourf(length, depth, chance, [0.9, 1.1], colors=colour, alpha=0.15)
                axes.contour(length, depth, chance, [0.5], colors="0.3", linewidths=0.7)
                axes.plot(*birds[BILL].T.to_numpy(), "os^"[at], color=colour, ms=2.5, label=species)
            axes.set(title=name, xlabel="bill length, mm")
        panels[0].set_ylabel("bill depth, mm")
        figure.legend(handles=panels[0].lines, loc="outside upper center", ncols=3, markerscale=2)
    return bc.Section(
        "Where each model draws the line",
        "Both models on the bill alone, fitted to all the penguins.",
        bc.Figure(
            figure,
            "A species has a chance of 50% on the lines, and over 90% in its shading. Each cloud "
            "is tilted, which naive Bayes cannot represent.",
            "boundaries",
        ),
    )


def missing_features(fit: bc.Fit, penguins: pd.DataFrame) -> bc.Section:
    bird = penguins[penguins.species == "Chinstrap"].iloc[0]
    order = ["sex", "body_mass_g", "island", "flipper_length_mm", "bill_depth_mm", "bill_length_mm"]
    known = pd.DataFrame([bird[order[:count]].to_dict() for count in range(1, len(order) + 1)])
    chances = fit.predict(known).filter(like="p[")
    chances.index = pd.Index([f"+ {name} = {bird[name]}" for name in order], name="what is known")
    right = chances[f"p[{bird.species}]"]
    return bc.Section(
        "One feature at a time",
        "Since naive Bayes models the features too, it can marginalise any that are missing. As "
        f"those of the table's first {bird.species} are revealed, the chance of its true species "
        f"goes from {right.iloc[0]:.0%} to {right.iloc[-1]:.0%}.",
        bc.Table(chances.round(3), "Each row knows its own feature and all those above it."),
    )


def main(reports: Path = REPORTS) -> None:
    penguins = pd.read_csv(DATA / "penguins.csv").dropna(subset=MEASUREMENTS)
    comparison = bc.compare(bc.read_model(MODELS / "naive_bayes.toml"), seed=SEED)
    ranking = rank_both(penguins)
    comparison.report(
        reports / "naive_bayes",
        "A penguin's species, by naive Bayes",
        intro="Naive Bayes takes the features as independent within each class: p(y, x) = "
        "p(y) ∏ p(xᵢ | y). The model, models/naive_bayes.toml, has conjugate priors, so its "
        "posterior has a closed form. The data are the Palmer penguins.",
        sections=[
            against_softmax(ranking, penguins),
            boundaries(ranking, penguins),
            missing_features(comparison["exact"], penguins),
        ],
        command="uv run python analyses/naive_bayes.py",
    )


if __name__ == "__main__":
    main()
