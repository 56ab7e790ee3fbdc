"""Bayesian linear regression, and why mean-field ADVI is too sure of correlated coefficients."""

from pathlib import Path

import numpy as np
import pandas as pd
from paths import MODELS, REPORTS

import bayescheck as bc

SEED = 1
LINES = 30


def why_mean_field_is_narrow(comparison: bc.Comparison) -> bc.Section:
    """The best mean-field q of a normal posterior with precision Λ has the variances 1/Λᵢᵢ."""
    draws = comparison["exact"].idata.posterior["coef"].stack(sample=("chain", "draw"))
    covariance = np.cov(draws)
    expected = 1 / np.sqrt(np.diag(np.linalg.inv(covariance)) * np.diag(covariance))
    terms = draws["term"].to_numpy()
    sds = comparison.summary()["sd"].unstack("method").loc[[f"coef[{term}]" for term in terms]]
    ratios = sds[["nuts", "fullrank_advi", "advi"]].div(sds["exact"], axis=0)
    table = ratios.assign(**{"mean-field theory": expected}).map("{:.0%}".format)
    return bc.Section(
        "Why mean-field ADVI is too narrow",
        "Long flippers, long bills and species go together, so the data cannot say exactly which "
        "of them explains a penguin's mass, and the coefficients are correlated in the posterior. "
        "Mean-field ADVI treats them as independent. The best that it can do is to give each the "
        "sd that it would have if the others were known: 1/√Λᵢᵢ, for a posterior precision Λ.",
        f"Its sds are {ratios['advi'].min():.0%} to {ratios['advi'].max():.0%} of the exact ones, "
        f"and within {(ratios['advi'] / expected - 1).abs().max():.1%} of that optimum. Full-rank "
        "ADVI, which fits the correlations too, is within "
        f"{(ratios['fullrank_advi'] - 1).abs().max():.1%} of the exact sds.",
        bc.Table(table, "Each sd as a share of the exact one. Compare the last two columns."),
    )


def lines_from_prior_and_posterior() -> bc.Section:
    rng = np.random.default_rng(SEED)
    x, noise = rng.uniform(-1, 1, 20), 0.3
    points = pd.DataFrame({"x": x, "y": rng.normal(-0.3 + 0.8 * x, noise)})
    priors = {"intercept": bc.Normal(0, 1), "coef": bc.Normal(0, 1), "sigma": noise}
    model = bc.Regression("y ~ x", priors=priors)
    ends = np.array([-1.0, 1.0])

    lines = {0: rng.normal(size=(LINES, 1)) + rng.normal(size=(LINES, 1)) * ends}
    slope_sds = []
    for count in 1, 3, len(points):
        fit = bc.fit(model, points.head(count), "exact", seed=SEED)
        lines[count] = fit.predict_draws(pd.DataFrame({"x": ends}), LINES, seed=SEED, noise=False)
        slope_sds.append(f"{fit.summary().loc['coef[x]', 'sd']:.2f} at n = {count}")

    with bc.subplots(1, len(lines), height=2.5, sharey=True) as (figure, panels):
        for axes, (count, heights) in zip(panels, lines.items(), strict=True):
            axes.plot(ends, heights.T, color="0.5", linewidth=0.6, alpha=0.6)
            axes.plot("x", "y", "o", data=points.head(count), color="black", markersize=4)
            axes.set(title=f"posterior, n = {count}" if count else "prior", xlabel="x")
        panels[0].set(ylabel="y", ylim=(-2.5, 2.5))
    return bc.Section(
        "Lines from the prior and the posterior",
        "A distribution over an intercept and a slope is a distribution over lines. Here both have "
        f"a Normal(0, 1) prior, and the points are simulated with a known noise sd of {noise}. The "
        f"slope's sd is 1 in the prior, then {', '.join(slope_sds)}.",
        bc.Figure(
            figure,
            f"{LINES} lines drawn from each distribution. One point pins the lines at one place "
            "and leaves them free to turn.",
            "lines",
        ),
    )


def worked_example() -> bc.Section:
    model = bc.Regression("y ~ 0 + x", priors={"coef": bc.Normal(0, 1), "sigma": 1})
    points = pd.DataFrame({"x": [1, 2], "y": [2, 3]})
    comparison = bc.compare(model, points, seed=SEED)
    weight = comparison["exact"].summary().loc["coef[x]"]

    def predict_at_three(copies: int) -> dict[str, float]:
        fit = bc.fit(model, pd.concat([points] * copies), "exact", seed=SEED)
        prediction = fit.predict(pd.DataFrame({"x": [3]})).iloc[0]
        return {
            "rows": len(points) * copies,
            "mean": prediction["mean"],
            "variance": prediction["sd"] ** 2,
            "epistemic": prediction["sd_epistemic"] ** 2,
            "aleatoric": prediction["sd_aleatoric"] ** 2,
        }

    return comparison.section(
        "An example to check by hand",
        "With prior precision α and noise precision β, the weights' posterior is normal, with "
        "covariance S = (αI + βXᵀX)⁻¹ and mean m = βSXᵀy. Take y = wx, α = β = 1, and the points "
        "(1, 2) and (2, 3). By hand, S = 1/6 and m = 4/3. The method exact gives "
        f"S = {weight['sd'] ** 2:.6f} and m = {weight['mean']:.6f}.",
        "A prediction's variance is xᵀSx, from not knowing w (epistemic), plus 1/β, from the noise "
        "(aleatoric).",
        bc.Table(
            pd.DataFrame(map(predict_at_three, (1, 10, 100))),
            "The prediction at x = 3, as the two points are repeated. Only the epistemic part "
            "of the variance shrinks.",
        ),
        "One weight has nothing to be correlated with, so mean-field ADVI can hold this posterior.",
    )


def main(reports: Path = REPORTS) -> None:
    comparison = bc.compare(bc.read_model(MODELS / "regression.toml"), seed=SEED)
    flipper = comparison["exact"].summary().loc["coef[flipper_length_mm]"]
    comparison.report(
        reports / "regression",
        "What a penguin weighs",
        intro="The body mass of the Palmer penguins, by flipper, bill and species. Between two "
        "penguins of one species and bill length, a millimetre of flipper goes with "
        f"{flipper['mean']:+.0f} g (95% interval {flipper['lower']:.0f} to "
        f"{flipper['upper']:.0f}). The model is models/regression.toml.",
        sections=[
            why_mean_field_is_narrow(comparison),
            lines_from_prior_and_posterior(),
            worked_example(),
        ],
        command="uv run python analyses/regression.py",
    )


if __name__ == "__main__":
    main()
