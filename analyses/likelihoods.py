"""Four losses as likelihoods, and why outliers pull a normal fit but not a Laplace one."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from paths import DATA, MODELS, REPORTS
from scipy import optimize, special

import bayescheck as bc

SEED = 1
TRUE_INTERCEPT, TRUE_SLOPE = 1, 2
"""Of the line from which outliers.csv was simulated."""


def squared_error(y: pd.Series, eta: np.ndarray) -> float:
    return ((y - eta[:, 0]) ** 2).sum()


def absolute_error(y: pd.Series, eta: np.ndarray) -> float:
    return (y - eta[:, 0]).abs().sum()


def cross_entropy(y: pd.Series, eta: np.ndarray) -> float:
    """The first class has the logit 0. With two classes, the softmax is the sigmoid."""
    log_chances = special.log_softmax(np.column_stack([np.zeros(len(y)), eta]), axis=1)
    return -log_chances[np.arange(len(y)), pd.factorize(y, sort=True)[0]].sum()


def loss_against_mode(model: bc.Regression, loss: Callable) -> dict[str, object]:
    """Minimise the loss with SciPy alone, and compare with the mode under flat priors."""
    flat = {"intercept": bc.Flat(), "coef": bc.Flat()}
    mode = bc.fit(model.but(priors=flat), method="map", seed=SEED).summary()["mode"]
    weights = mode.drop("sigma", errors="ignore").to_numpy()

    outcome, predictor = model.formula.split(" ~ ")
    rows = pd.read_csv(model.data).dropna(subset=[outcome, predictor])
    design = np.column_stack([np.ones(len(rows)), rows[predictor]])

    def total(weights: np.ndarray) -> float:
        return loss(rows[outcome], design @ weights.reshape(2, -1))

    options = {"xatol": 1e-8, "fatol": 1e-10, "maxiter": 20_000}
    least = optimize.minimize(total, np.ones_like(weights), method="Nelder-Mead", options=options)
    return {
        "family": model.family,
        "formula": model.formula,
        "least loss": least.fun,
        "loss at the mode": total(weights),
        "difference": total(weights) - least.fun,
    }


def four_losses(
    robust: bc.Regression, logistic: bc.Regression, softmax: bc.Regression
) -> bc.Section:
    pairs = {
        "squared error": (robust.but(family="normal"), squared_error),
        "absolute error": (robust, absolute_error),
        "binary cross-entropy": (logistic, cross_entropy),
        "cross-entropy": (softmax, cross_entropy),
    }
    table = pd.DataFrame([loss_against_mode(*pair) for pair in pairs.values()], list(pairs))
    return bc.Section(
        "Each loss is a likelihood",
        "Up to a scale and a constant, each loss is the negative log likelihood of a family. With "
        "flat priors, the posterior mode therefore minimises it.",
        bc.Bullets(
            [
                "Squared error is normal noise, and gives least squares.",
                "Absolute error is Laplace noise, and gives median regression.",
                "Binary cross-entropy is a Bernoulli outcome with a sigmoid: logistic regression.",
                "Cross-entropy is a categorical outcome with a softmax.",
            ]
        ),
        bc.Table(
            table.rename_axis("loss"),
            "Each loss as SciPy minimises it directly, beside its value at the result of map. "
            "Losses are compared, not weights, since many lines can tie for the least absolute "
            "error.",
        ),
    )


def outliers(robust: bc.Regression) -> bc.Section:
    table = pd.read_csv(DATA / "outliers.csv")
    sound, faulty = table[table["faulty"] == 0], table[table["faulty"] == 1]
    findings = []
    with bc.subplots(1, 2, sharey=True) as (figure, panels):
        for axes, family in zip(panels, ("normal", "laplace"), strict=True):
            model = robust.but(family=family)
            fit, clean = (bc.fit(model, rows, "exact", seed=SEED) for rows in (table, sound))
            before, after = (f.summary().loc["coef[x]", "mean"] for f in (clean, fit))
            findings.append(f"from {before:.2f} to {after:.2f} with the {family} family")

            x, line = table["x"], fit.predict(table)
            axes.fill_between(x, line["mean_lower"], line["mean_upper"], color="0.85")
            axes.plot(x, line["mean"], color=bc.COLOURS["exact"], label="fit and 95% interval")
            axes.plot(x, TRUE_INTERCEPT + TRUE_SLOPE * x, "--", label="true line")
            axes.plot(sound["x"], sound["y"], ".", color="0.4", label="reading")
            axes.plot(faulty["x"], faulty["y"], "x", color="black", label="faulty reading")
            axes.set(title=f"{family.capitalize()} noise", xlabel="x")
        panels[0].set_ylabel("y")
        panels[0].legend()
    return bc.Section(
        "Outliers",
        "Under squared error a row pulls on the line in proportion to its residual. Under absolute "
        "error every row pulls equally, however far off it is. The true slope is "
        f"{TRUE_SLOPE}. Adding the {len(faulty)} faulty readings moves its posterior mean "
        f"{' and '.join(findings)}.",
        bc.Figure(figure, "Compare each fit with the true line, at the right.", "outliers"),
    )


def chances(logistic: bc.Regression, softmax: bc.Regression) -> bc.Section:
    depths = pd.DataFrame({"bill_depth_mm": np.linspace(13, 22, 100)})
    lengths = pd.DataFrame({"bill_length_mm": np.linspace(32, 60, 100)})
    fits = bc.fit(logistic, seed=SEED), bc.fit(softmax, seed=SEED)
    with bc.subplots(1, 2, height=2.9, sharey=True) as (figure, panels):
        for axes, fit, rows in zip(panels, fits, (depths, lengths), strict=True):
            predicted = fit.predict(rows).filter(like="p[")
            axes.plot(rows, predicted, label=[name[len("p[") : -1] for name in predicted])
            axes.set(xlabel=rows.columns[0], ylim=(0, 1))
            axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
        panels[0].set_ylabel("probability")
    return bc.Section(
        "Sigmoid and softmax",
        "The two cross-entropies fit the Palmer penguins: sex in models/logistic.toml, and species "
        "in models/softmax.toml. A class needs no noise parameter, since an outcome of chance p "
        "has the variance p(1 − p).",
        bc.Figure(
            figure,
            f"Posterior predictive chances, by {fits[0].method} ({fits[0].verdict}) and "
            f"{fits[1].method} ({fits[1].verdict}). In each panel the curves sum to 1.",
            "chances",
        ),
    )


def main(reports: Path = REPORTS) -> None:
    robust, logistic, softmax = (
        bc.read_model(MODELS / f"{name}.toml") for name in ("robust", "logistic", "softmax")
    )
    bc.compare(robust, seed=SEED).report(
        reports / "likelihoods",
        "Every loss is a likelihood",
        intro="A line through simulated readings, a few of them faulty, with Laplace noise. The "
        "model, models/robust.toml, has three parameters: few enough for quadrature to give the "
        "exact posterior.",
        sections=[
            outliers(robust),
            four_losses(robust, logistic, softmax),
            chances(logistic, softmax),
            bc.compare(logistic, seed=SEED).section(
                "The methods on logistic regression",
                "With two parameters, quadrature gives the exact posterior here too.",
            ),
        ],
        command="uv run python analyses/likelihoods.py",
    )


if __name__ == "__main__":
    main()
