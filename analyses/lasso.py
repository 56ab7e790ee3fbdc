"""The lasso as a Laplace prior: its mode has exact zeros, and its posterior mean has none."""

from pathlib import Path

import numpy as np
import pandas as pd
from diabetes import FORMULA, coefficients, plot_path, standardised
from paths import MODELS, REPORTS

import bayescheck as bc

SEED = 1
NOISE = 54
"""The sigma of models/lasso_orthogonal.toml."""


def mode_against_mean(model: bc.Lasso, exact: bc.Fit) -> bc.Section:
    posterior = coefficients(exact.summary())
    zeros = posterior.index[posterior["mode"] == 0]
    flat = bc.Regression(FORMULA, data=model.data, priors={"coef": bc.Flat(), "sigma": NOISE})
    least_squares = coefficients(bc.fit(flat, method="exact", seed=SEED).summary())["mean"]
    threshold = exact.diagnostics["penalty"] / (2 * exact.to_json()["rows"]["used"])

    small = posterior.loc[least_squares.abs().nsmallest(7).index]
    rows = np.arange(len(small))
    with bc.subplots() as (figure, axes):
        ink = bc.COLOURS["exact"]
        axes.axvspan(-threshold, threshold, color="0.92", label="within λ/2N of zero")
        axes.axvline(0, color="0.6", linewidth=0.8)
        axes.plot(least_squares[small.index], rows - 0.22, "x", color="0.4", label="least squares")
        axes.plot(small["mode"], rows, "D", color=bc.COLOURS["map"], label="mode")
        axes.hlines(rows + 0.22, small["lower"], small["upper"], color=ink, linewidth=1)
        axes.plot(small["mean"], rows + 0.22, "o", color=ink, label="mean and 95% interval")
        axes.set_yticks(rows, small.index)
        axes.set(xlabel="coefficient", ylim=(len(rows) - 0.4, -0.6))
        figure.legend(loc="outside upper center", ncols=4)
    return bc.Section(
        "The mode is sparse, and the posterior is not",
        "On orthogonal columns of unit sd, the mode moves each least-squares coefficient toward "
        f"zero by λ/2N = {threshold:.2f}, and stops there. It has {len(zeros)} exact zeros "
        f"({', '.join(zeros)}); the posterior mean has {(posterior['mean'] == 0).sum()}. The "
        "prior's sharp peak can hold the mode, but a single point has no probability. For a "
        "posterior that gathers near zero, give Regression the prior Horseshoe().",
        bc.Figure(
            figure,
            f"The {len(small)} smallest coefficients. Where least squares falls in the band the "
            "mode is zero, while the interval still spans effects of either sign.",
            "mode-and-mean",
        ),
    )


def penalty_is_a_prior(model: bc.Lasso) -> bc.Section:
    rows = []
    for noise, width in (NOISE, 8), (NOISE, 2), (NOISE, 0.5), (NOISE // 2, 0.5):
        priors = {"coef": bc.Laplace(0, width), "sigma": noise}
        fit = bc.fit(model.but(priors=priors), method="exact", seed=SEED)
        posterior = coefficients(fit.summary())
        rows.append(
            {
                "noise σ": noise,
                "prior b": width,
                "λ": fit.diagnostics["penalty"],
                "scikit-learn's alpha": fit.diagnostics["sklearn_alpha"],
                "zeros in the mode": (posterior["mode"] == 0).sum(),
                "zeros in the mean": (posterior["mean"] == 0).sum(),
            }
        )
    return bc.Section(
        "The penalty is a ratio of noise to prior",
        "With noise sd σ and a Laplace(0, b) prior on each coefficient, −2σ² times the log "
        "posterior is the sum of squared errors plus λ‖w‖₁, where λ = 2σ²/b. scikit-learn's Lasso "
        "divides that loss by 2N, so its alpha is λ/2N.",
        bc.Table(pd.DataFrame(rows), "The second and last rows reach one λ by different priors."),
    )


def path(learned: bc.Fit) -> bc.Section:
    penalties = np.geomspace(6e4, 4, 80)
    modes = coefficients(bc.path(bc.Lasso(FORMULA), standardised(), penalties), "columns")
    order = (modes != 0).idxmax().sort_values(ascending=False, kind="stable").index

    draws = learned.idata.posterior
    low, high = np.quantile(2 * draws["sigma"] ** 2 / draws["scale"], [0.025, 0.975])
    return bc.Section(
        "The path",
        "On the ten measurements themselves, standardised, the coefficients leave zero in this "
        f"order as λ falls: {', '.join(order)}.",
        bc.Figure(
            plot_path(modes, (low, high)),
            "Each curve meets zero at a finite penalty, which a ridge path only approaches. The "
            f"band is the 95% interval of the penalty that is learned below, {low:,.0f} to "
            f"{high:,.0f}.",
            "path",
        ),
    )


def main(reports: Path = REPORTS) -> None:
    model = bc.read_model(MODELS / "lasso_orthogonal.toml")
    orthogonal = bc.compare(model, seed=SEED)
    raw = bc.compare(bc.read_model(MODELS / "lasso.toml"), seed=SEED)
    orthogonal.report(
        reports / "lasso",
        "The lasso is a Laplace prior",
        intro="The progression of diabetes, from the principal components of ten measurements "
        "(Efron et al., 2004). In models/lasso_orthogonal.toml the columns are orthogonal and the "
        "noise is fixed. Each coefficient's posterior is then two truncated normals joined at "
        "zero, so the methods are graded against a closed form.",
        sections=[
            mode_against_mean(model, orthogonal["exact"]),
            penalty_is_a_prior(model),
            path(raw["nuts"]),
            raw.section(
                "On the raw columns",
                "In models/lasso.toml the columns are correlated, and the noise and the prior's "
                "width are learned. The posterior has no closed form, so NUTS is the reference "
                "if it passes its own checks.",
            ),
        ],
        command="uv run python analyses/lasso.py",
    )


if __name__ == "__main__":
    main()
