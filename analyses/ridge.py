"""The ridge penalty as a normal prior: its path, and learning its strength from the data."""

from pathlib import Path

import numpy as np
import pandas as pd
from diabetes import FORMULA, coefficients, plot_path, standardised
from paths import DATA, MODELS, REPORTS

import bayescheck as bc

SEED = 1


def penalty_is_a_prior(table: pd.DataFrame) -> bc.Section:
    centred = table - table.mean()
    x, y = centred.drop(columns="progression").to_numpy(), centred["progression"].to_numpy()
    rows = []
    for noise, spread in (4, 2), (4, 0.5), (2916, 364.5), (2916, 9):
        priors = {"intercept": bc.Flat(), "coef": bc.Normal(0, spread**0.5), "sigma": noise**0.5}
        fit = bc.fit(bc.Ridge(FORMULA, priors=priors), table, "exact", seed=SEED)
        penalty, posterior = fit.diagnostics["penalty"], coefficients(fit.summary())
        solution = np.linalg.solve(x.T @ x + penalty * np.eye(x.shape[1]), x.T @ y)
        rows.append(
            {
                "noise σ²": noise,
                "prior τ²": spread,
                "λ": penalty,
                "mean of coef[bmi]": posterior.loc["bmi", "mean"],
                "its sd": posterior.loc["bmi", "sd"],
                "largest gap to the ridge solution": np.abs(posterior["mean"] - solution).max(),
            }
        )
    return bc.Section(
        "The penalty is a ratio of noise to prior",
        "With noise sd σ and a Normal(0, τ) prior on each coefficient, −2σ² times the log "
        "posterior is the sum of squared errors plus λ‖w‖², where λ = σ²/τ². Its minimum is the "
        "ridge solution (XᵀX + λI)⁻¹Xᵀy. The posterior is normal, so that is both its mode and "
        "its mean. scikit-learn's Ridge calls λ alpha; if the loss is the mean squared error "
        "instead, its penalty is λ/N.",
        bc.Table(
            pd.DataFrame(rows),
            "On standardised columns. A narrower prior or more noise means a larger penalty. The "
            "second and third rows share a λ, and so a mean, but not an sd.",
        ),
    )


def path(table: pd.DataFrame, learned: bc.Fit) -> bc.Section:
    modes = coefficients(bc.path(bc.Ridge(FORMULA), table, np.geomspace(1e5, 1e-2, 50)), "columns")
    draws = learned.idata.posterior
    low, high = np.quantile((draws["sigma"] / draws["scale"]) ** 2, [0.025, 0.975])
    flipped = modes.columns[(modes.min() < 0) & (modes.max() > 0)]
    return bc.Section(
        "The path",
        f"As λ grows from {modes.index.min():g} to {modes.index.max():,.0f}, the length of the "
        f"coefficient vector goes from {np.linalg.norm(modes.iloc[-1]):.1f} to "
        f"{np.linalg.norm(modes.iloc[0]):.2f}. Of the {modes.size} values on the path, "
        f"{(modes == 0).sum(axis=None)} are exactly zero. On the way, {len(flipped)} coefficients "
        f"change sign ({', '.join(flipped)}).",
        bc.Figure(
            plot_path(modes, (low, high)),
            f"The columns tc and ldl are correlated at {table['tc'].corr(table['ldl']):.2f}. Watch "
            "their large, opposed coefficients go first. The band is the 95% interval of the "
            f"learned penalty, {low:.1f} to {high:.1f}.",
            "path",
        ),
    )


def learning_the_penalty(learned: bc.Comparison, table: pd.DataFrame) -> bc.Section:
    flat = bc.Regression(FORMULA, priors={"coef": bc.Flat(), "intercept": bc.Flat()})
    unshrunk = coefficients(bc.fit(flat, table, "exact", seed=SEED).summary())
    shrunk = coefficients(learned["exact"].summary())
    mode = coefficients(learned["map"].summary())["mode"]
    gaps, ratios = (mode - shrunk["mean"]).abs() / shrunk["sd"], shrunk["sd"] / unshrunk["sd"]
    columns = {
        "flat prior: mean": unshrunk["mean"],
        "flat prior: sd": unshrunk["sd"],
        "ridge: mode": mode,
        "ridge: mean": shrunk["mean"],
        "ridge: sd": shrunk["sd"],
    }
    return learned.section(
        "Learning the penalty",
        "In models/ridge.toml, τ and σ have priors of their own, which takes the place of "
        "cross-validation. The exact posterior is then a mixture of normals, found by quadrature "
        "over those two. The method map fixes them at their most probable values instead, and its "
        f"coefficients are up to {gaps.max():.2f} posterior sd from the means. The prior does most "
        f"for {ratios.idxmin()}, whose sd is {ratios.min():.0%} of that under a flat prior.",
        bc.Table(
            pd.DataFrame(columns).rename_axis("term"),
            "In the columns' own units. Compare the sds of the correlated serum measurements.",
        ),
    )


def main(reports: Path = REPORTS) -> None:
    table = pd.read_csv(DATA / "diabetes.csv")
    known = bc.compare(bc.read_model(MODELS / "ridge_known_scales.toml"), seed=SEED)
    methods = ["exact", "nuts", "advi", "fullrank_advi", "map"]
    learned = bc.compare(bc.read_model(MODELS / "ridge.toml"), methods=methods, seed=SEED)
    known.report(
        reports / "ridge",
        "Ridge regression is a normal prior",
        intro=f"The progression of diabetes in {len(table)} patients, from ten correlated "
        "measurements (Efron et al., 2004). In models/ridge_known_scales.toml the noise and the "
        "prior's width are fixed, so the methods are graded against a closed form.",
        sections=[
            penalty_is_a_prior(standardised()),
            path(standardised(), learned["exact"]),
            learning_the_penalty(learned, table),
        ],
        command="uv run python analyses/ridge.py",
    )


if __name__ == "__main__":
    main()
