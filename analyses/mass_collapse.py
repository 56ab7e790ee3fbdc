"""Overfitting as mass collapse, what resists it, and how well each estimate of risk sees it."""

from pathlib import Path

import numpy as np
import pandas as pd
from paths import DATA, MODELS, REPORTS
from scipy import stats

import bayescheck as bc

SEED = 1
NOISE, DEGREES = 0.3, range(1, 16)
FLAT = {"intercept": bc.Flat(), "coef": bc.Flat(), "sigma": bc.HalfFlat()}
"""Under these priors, the mode is maximum likelihood."""


def cubic(x: np.ndarray) -> np.ndarray:
    return 4 * x**3 - 3 * x


def simulate(x: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame({"x": x, "y": rng.normal(cubic(x), NOISE)})


def polynomial(rows: pd.DataFrame, degree: int, method: str) -> bc.Fit:
    return bc.fit(bc.Regression(f"y ~ poly(x, {degree})", priors=FLAT), rows, method, seed=SEED)


def log_density(fit: bc.Fit, rows: pd.DataFrame, freedom: float = np.inf) -> float:
    """The mean over rows, under a normal or Student's t with the prediction's mean and sd."""
    predicted = fit.predict(rows)
    scale = predicted["sd"] * np.sqrt(1 - 2 / freedom)
    return stats.t.logpdf(rows.y, freedom, predicted["mean"], scale).mean()


def collapse(rows: pd.DataFrame, new: pd.DataFrame) -> list[bc.Section]:
    fits = {degree: polynomial(rows, degree, "map") for degree in DEGREES}
    variance = pd.Series({d: fit.summary()["mode"]["sigma"] ** 2 for d, fit in fits.items()})
    seen = pd.Series({degree: log_density(fit, rows) for degree, fit in fits.items()})
    unseen = pd.Series({degree: log_density(fit, new) for degree, fit in fits.items()})
    ridges = {degree: bc.Ridge(f"y ~ poly(x, {degree}, raw=True)") for degree in (1, 3, 9, 15)}
    ridge = pd.Series(
        {d: log_density(bc.fit(m, rows, "exact", seed=SEED), new) for d, m in ridges.items()}
    )
    top, luck = DEGREES[-1], np.mean((rows.y - cubic(rows.x)) ** 2)

    with bc.subplots(1, 2, height=2.9) as (scores, (left, right)):
        left.semilogy(variance, "o-", color="black", label="maximum likelihood")
        left.axhline(NOISE**2, color="black", linestyle=":", label="truth")
        right.plot(seen, "o-", label="training rows")
        right.plot(unseen, "o-", label="new rows")
        right.plot(ridge, "s--", label="new rows, ridge prior")
        right.set_yscale("symlog", linthresh=1)
        for axes, label in (left, "fitted σ²"), (right, "log density a row"):
            axes.set(xlabel="degree", ylabel=label, xticks=DEGREES[::2])
            axes.legend(loc="lower left")

    x, y = np.linspace(-1, 1, 400), np.linspace(-2, 2, 300)
    with bc.subplots(1, 3, height=2.6, sharey=True) as (densities, panels):
        for axes, degree in zip(panels, (1, 3, top), strict=True):
            predicted = fits[degree].predict(pd.DataFrame({"x": x}))
            density = stats.norm.pdf(y[:, None], predicted["mean"], predicted["sd"])
            shades = axes.contourf(
                x, y, density, [0.1, 0.25, 0.5, 1, 2], extend="max", cmap="Blues"
            )
            axes.plot(new.x[:60], new.y[:60], "x", color="C1", markersize=3, label="new rows")
            axes.plot(rows.x, rows.y, ".", color="black", label="training rows")
            axes.set(title=f"degree {degree}", xlabel="x", ylim=y[[0, -1]])
        panels[0].set_ylabel("y")
        densities.colorbar(shades, label="fitted density of y")
        densities.legend(handles=panels[0].lines, loc="outside upper center", ncols=2)
    return [
        bc.Section(
            "The densities collapse",
            "Each added power lets maximum likelihood pass closer to the training rows, so its σ² "
            f"can only fall: from {variance[1]:.2g} at degree 1 to {variance[top]:.2g} at degree "
            f"{top}, where the truth is {NOISE**2:.2g}. Its mass piles onto the rows it has seen. "
            f"By chance, these rows' own noise has a mean square of {luck:.2g}.",
            bc.Figure(densities, "Count the new rows that fall outside the shading.", "densities"),
        ),
        bc.Section(
            "Training rows against new rows",
            f"The log density of {len(new):,} new rows peaks at degree {unseen.idxmax()}, at "
            f"{unseen.max():.2f} a row. At degree {top} it is {unseen[top]:,.1f}, while the "
            f"training rows score {seen[top]:.2f}. A ridge prior of learned width, with the "
            f"posterior's mean and sd in place of one best fit, scores {ridge[top]:.2f} there on "
            "new rows.",
            bc.Figure(scores, "Watch the scores part. Below −1 their axis is logarithmic.", "fit"),
        ),
    ]


def excess_risk(rows: int, inputs: int, degree: int, rng: np.random.Generator) -> float:
    """Nats a new row by which least squares trails the truth, a cubic in the first input."""
    x = rng.uniform(-1, 1, (rows + 200, inputs))
    powers = np.array([p for p in np.ndindex((degree + 1,) * inputs) if sum(p) <= degree])
    design = np.polynomial.legendre.legvander(x, degree)[:, range(inputs), powers].prod(axis=2)
    y = simulate(x[:, 0], rng).y.to_numpy()
    residuals = y - design @ np.linalg.lstsq(design[:rows], y[:rows])[0]
    variance, error = np.mean(residuals[:rows] ** 2), np.mean(residuals[rows:] ** 2)
    return (np.log(variance / NOISE**2) + error / variance - 1) / 2


def rows_and_dimensions() -> bc.Section:
    rng, degree, repeats, enough = np.random.default_rng(SEED), 5, 9, 0.5
    findings = []
    with bc.subplots(height=3) as (figure, axes):
        for inputs, terms in (1, 6), (2, 21), (3, 56), (4, 126):
            sizes = np.geomspace(1.5 * terms, 8 * terms, 8).round().astype(int)
            risks = [
                np.median([excess_risk(size, inputs, degree, rng) for _ in range(repeats)])
                for size in sizes
            ]
            label = f"{inputs} input{'s' * (inputs > 1)}, {terms} terms"
            axes.loglog(sizes, risks, "o-", label=label)
            safe = sizes[np.less(risks, enough)]
            findings.append(f"{label}: {safe[0] if len(safe) else f'over {sizes[-1]}'} rows.")
        axes.axhline(enough, color="black", linestyle=":")
        axes.set(xlabel="training rows", ylabel="nats a row lost to the truth")
        figure.legend(loc="outside upper center", ncols=4)
    return bc.Section(
        "More rows, more dimensions",
        f"More rows resist the collapse, but a polynomial of degree {degree} has many more terms "
        f"in several inputs. Each dot is the median of {repeats} tables with random inputs, fitted "
        f"by least squares. The loss first falls under {enough} nats a row at:",
        bc.Bullets(findings),
        bc.Figure(figure, "Each added input moves the curve to the right.", "dimensions"),
    )


def estimates_of_risk(rows: pd.DataFrame, new: pd.DataFrame) -> bc.Section:
    degrees, n = range(1, 11), len(rows)
    fits = {str(degree): polynomial(rows, degree, "exact") for degree in degrees}
    table = bc.rank(fits, seed=SEED).table()
    criteria = {name.upper(): table[name] / (2 * n) for name in ("aic", "bic", "dic")}
    refitted = {"leave-one-out": -table.elpd_loo / n}
    schemes = {"5-fold": ("kfold", 5), "out-of-bag": ("bootstrap", 8), "one split": ("split", 5)}
    for label, (validation, folds) in schemes.items():
        ranking = bc.rank(fits, validation=validation, folds=folds, seed=SEED)
        refitted[label] = -ranking.pointwise().mean()
    truths = {
        "maximum likelihood": [-log_density(polynomial(rows, d, "map"), new) for d in degrees],
        # Under flat priors, the posterior predictive is Student's t.
        "the posterior": [-log_density(fits[str(d)], new, n - d - 2) for d in degrees],
    }
    curves = {}
    with bc.subplots(1, 2, height=3.4, sharey=True) as (figure, panels):
        for axes, name, estimates in zip(panels, truths, (criteria, refitted), strict=True):
            curves[f"true risk of {name}"] = truths[name]
            axes.plot(degrees, truths[name], color="black", linewidth=2.5, label="true risk")
            for label, estimate in estimates.items():
                curves[label] = estimate[list(fits)].to_numpy()
                axes.plot(degrees, curves[label], ".-", linewidth=1, label=label)
            axes.set(title=f"Predicting by {name}", xlabel="degree", xticks=degrees)
            axes.legend(loc="upper right", ncols=2, columnspacing=1, handlelength=1.2)
        panels[0].set_ylabel("negative log density a row")
        panels[0].set_ymargin(0.2)
    risks = pd.DataFrame(curves, degrees)
    chosen = pd.DataFrame({"best degree": risks.idxmin(), "risk there": risks.min()})
    chosen[f"risk at degree {degrees[-1]}"] = risks.iloc[-1]
    picks = chosen["best degree"][[*criteria, *refitted]]
    return bc.Section(
        "Estimating the true risk",
        f"The true risk is the negative log density of new rows. From {n} training rows alone, "
        f"{(picks == 3).sum()} of {len(picks)} estimates choose the true degree, 3. AIC, BIC and "
        "DIC add a penalty to the training fit, and are shown divided by 2n; BIC aims at the "
        "evidence rather than the risk. The others hold rows out, and so judge a fit to fewer.",
        bc.Figure(figure, "Compare shapes. All estimates share one table's luck in level.", "risk"),
        bc.Table(chosen.round(2).rename_axis("estimate"), "Risks are in nats a row."),
    )


def main(reports: Path = REPORTS) -> None:
    rng, rows = np.random.default_rng(SEED), pd.read_csv(DATA / "cubic.csv")
    new, more = simulate(rng.uniform(-1, 1, 2000), rng), simulate(np.linspace(-1, 1, 40), rng)
    bc.compare(bc.read_model(MODELS / "polynomial.toml"), seed=SEED).report(
        reports / "mass_collapse",
        "Overfitting as mass collapse",
        intro=f"{len(rows)} simulated rows follow the cubic 4x³ − 3x, with noise of sd {NOISE}. "
        "The verdict is for a polynomial of that degree, models/polynomial.toml. The sections "
        "after it fit other degrees.",
        sections=[*collapse(rows, new), rows_and_dimensions(), estimates_of_risk(more, new)],
        command="uv run python analyses/mass_collapse.py",
    )


if __name__ == "__main__":
    main()
