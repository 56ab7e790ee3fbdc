"""Gaussian processes: conditioning, the latent function, counts, and the cost of many rows."""

from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
from paths import DATA, MODELS, REPORTS
from scipy import linalg

import bayescheck as bc

SEED = 1
GRID = pd.DataFrame({"x": np.linspace(-1, 12, 131)})
KNOWN = {"intercept": 0, "lengthscale": 1.5, "amplitude": 1, "sigma": 0.3}


def truth(x: np.ndarray) -> np.ndarray:
    """The function behind wave.csv. The log rate of its counts is 1.5 higher."""
    return np.sin(x) + x / 5 - 1


def one_point() -> bc.Section:
    model = bc.GP("y ~ 0 + x", priors={"lengthscale": 1, "amplitude": 1, "sigma": 0})
    fit = bc.fit(model, pd.DataFrame({"x": [0.0], "y": [1.0]}), "exact", seed=SEED)
    table = pd.DataFrame({"x": [0, 1, 2]})
    predicted = fit.predict(table)
    table["mean"], table["exp(−x²/2)"] = predicted["mean"], np.exp(-(table.x**2) / 2)
    table["variance"], table["1 − exp(−x²)"] = predicted["sd"] ** 2, 1 - np.exp(-(table.x**2))
    return bc.Section(
        "Conditioning on one point",
        "Any set of a Gaussian process's values is jointly normal, with covariances set by the "
        "kernel. Given observations y, new values have mean K*ᵀK⁻¹y and covariance K** − K*ᵀK⁻¹K*. "
        "Take one noiseless point, y = 1 at x = 0, under the kernel exp(−d²/2).",
        bc.Table(table.round(6), "Away from the point, both return to the prior's: 0 and 1."),
    )


def function_draws(rows: pd.DataFrame) -> bc.Section:
    kernels = "rbf", "matern32", "matern12"
    with bc.subplots(2, len(kernels), height=3.8, sharex=True, sharey=True) as (figure, panels):
        for kernel, (above, below) in zip(kernels, panels.T, strict=True):
            fit = bc.fit(bc.GP("y ~ x", kernel=kernel, priors=KNOWN), rows, "exact", seed=SEED)
            # Far from every row, these kernels return to the prior.
            for axes, inputs, stage in (above, GRID + 1000, "prior"), (below, GRID, "posterior"):
                axes.plot(GRID.x, fit.predict_draws(inputs, 3, noise=False).T, linewidth=1)
                axes.set_title(f"{kernel}: {stage}")
            below.plot(rows.x, rows.y, "o", color="black", markersize=4)
            below.set_xlabel("x")
        figure.supylabel("f(x)", size="medium")
    return bc.Section(
        "Functions before and after the data",
        f"Three draws under each kernel, before and after {len(rows)} noisy rows. All have a "
        f"length scale of {KNOWN['lengthscale']} and an amplitude of {KNOWN['amplitude']}.",
        bc.Figure(figure, "The kernel sets the roughness; the rows pull draws together.", "draws"),
    )


def two_bands(fit: bc.Fit, wave: pd.DataFrame) -> bc.Section:
    band, seen = fit.predict(GRID), fit.predict()
    with bc.subplots() as (figure, axes):
        axes.fill_between(GRID.x, band.lower, band.upper, color="0.9", label="new observation")
        axes.fill_between(GRID.x, band.mean_lower, band.mean_upper, color="0.72", label="function")
        axes.plot(GRID.x, band["mean"], color=bc.COLOURS["exact"], label="posterior mean")
        axes.plot(GRID.x, truth(GRID.x), "--", color=bc.COLOURS["exact"], label="truth")
        axes.plot(wave.x, wave.y, ".", color="black", markersize=4)
        axes.set(xlabel="x", ylabel="y")
        axes.legend(ncols=2, loc="upper left")
    return bc.Section(
        "Two kinds of uncertainty",
        f"At the rows, the function's sd averages {seen.sd_epistemic.mean():.2f} and the noise's "
        f"{seen.sd_aleatoric.mean():.2f}. At x = {GRID.x.iloc[-1]:g}, past the data, the "
        f"function's is {band.sd_epistemic.iloc[-1]:.2f}. More rows can shrink only that one.",
        bc.Figure(figure, "The 95% bands. Beyond the rows, the inner one fans out.", "bands"),
    )


def counts(wave: pd.DataFrame) -> bc.Section:
    model = bc.read_model(MODELS / "gp_counts.toml")
    comparison = bc.compare(model, methods=["nuts", "advi"], seed=SEED)
    inside = GRID[GRID.x.between(wave.x.min(), wave.x.max())]
    with bc.subplots(1, 2, height=2.7, sharey=True) as (figure, panels):
        for axes, method in zip(panels, comparison, strict=True):
            band, colour = comparison[method].predict(inside), bc.COLOURS[method]
            axes.fill_between(inside.x, band.mean_lower, band.mean_upper, color=colour, alpha=0.35)
            axes.plot(inside.x, np.exp(truth(inside.x) + 1.5), "--", color="black")
            axes.plot(wave.x, wave["count"], ".", color="black", markersize=4)
            axes.set(title=method, xlabel="x")
        panels[0].set_ylabel("count")
    sd = comparison.summary()["sd"].xs("lengthscale", level="parameter")
    return comparison.section(
        "Counts, with unknown hyperparameters",
        "In models/gp_counts.toml the function is the log of a Poisson rate, so it cannot be "
        f"integrated out. The length scale's sd is {sd['nuts']:.2f} by NUTS and {sd['advi']:.2f} "
        "by mean-field ADVI.",
        bc.Figure(figure, "Compare each 95% band with the true rate, dashed.", "rate"),
    )


def plain_mean(rows: pd.DataFrame) -> np.ndarray:
    """The posterior mean on the grid, by one Cholesky factorisation of the n × n covariance."""

    def kernel(x: pd.Series) -> np.ndarray:
        distance = np.subtract.outer(x.to_numpy(), rows.x.to_numpy()) / KNOWN["lengthscale"]
        return KNOWN["amplitude"] ** 2 * np.exp(-(distance**2) / 2)

    covariance = kernel(rows.x)
    covariance[np.diag_indices(len(rows))] += KNOWN["sigma"] ** 2
    return kernel(GRID.x) @ linalg.cho_solve(linalg.cho_factor(covariance), rows.y)


def inducing_mean(rows: pd.DataFrame) -> np.ndarray:
    fit = bc.fit(bc.GP("y ~ x", priors=KNOWN), rows, "exact", seed=SEED)
    return fit.predict(GRID)["mean"].to_numpy()


def cost() -> bc.Section:
    rng = np.random.default_rng(SEED)
    x = rng.uniform(0, 10, 100_000)
    table = pd.DataFrame({"x": x, "y": rng.normal(truth(x), KNOWN["sigma"])})
    shared = 4000
    ways = {
        "plain solve": (plain_mean, [500, 1000, 2000, shared]),
        "inducing points": (inducing_mean, [shared, 20_000, len(table)]),
    }
    means, findings = {}, []
    with bc.subplots(height=3) as (figure, axes):
        for label, (solve, sizes) in ways.items():
            solve(table.head(100))  # The first call also pays for imports.
            seconds = []
            for size in sizes:
                start = process_time()
                means[label, size] = solve(table.head(size))
                seconds.append(process_time() - start)
            axes.loglog(sizes, seconds, "o-", label=label)
            power = np.log(seconds[-1] / seconds[-2]) / np.log(sizes[-1] / sizes[-2])
            findings.append(
                f"{label.capitalize()}: {seconds[-1]:.1f} s for {sizes[-1]:,} rows, and the last "
                f"step grows as n to the power {power:.1f}."
            )
        (x_end, y_end), reach = axes.lines[0].get_xydata()[-1], np.array([0.2, 4])
        axes.loglog(x_end * reach, y_end * reach**3, ":", color="black", label="n³")
        axes.set(xlabel="rows, n", ylabel="CPU seconds")
        axes.legend()
    gap = np.abs(means["plain solve", shared] - means["inducing points", shared]).max()
    return bc.Section(
        "The cost of many rows",
        "Conditioning takes n³ time and n² memory. Past 2,000 rows, exact works from inducing "
        "points instead. Times are CPU seconds after a warm-up: for one solve in SciPy, and for a "
        f"whole fit with its checks. On {shared:,} rows their means differ by {gap:.1g} at most.",
        bc.Bullets(findings),
        bc.Figure(figure, "On these log axes, the slope is the power of n.", "cost"),
    )


def main(reports: Path = REPORTS) -> None:
    wave, model = pd.read_csv(DATA / "wave.csv"), bc.read_model(MODELS / "latent_gp.toml")
    learned = bc.compare(model, methods=["exact", "nuts", "advi"], seed=SEED)
    bc.compare(model.but(priors=KNOWN), seed=SEED).report(
        reports / "latent_gp",
        "A latent Gaussian process",
        intro=f"A smooth function is seen through noise at {len(wave)} simulated rows. The model "
        "is models/latent_gp.toml, at first with its hyperparameters fixed, so that the function's "
        "posterior has a closed form.",
        sections=[
            one_point(),
            function_draws(wave.iloc[4::10]),
            learned.section(
                "Unknown hyperparameters",
                "With priors on the length scale, amplitude and noise, the exact posterior comes "
                "from quadrature over those three.",
            ),
            two_bands(learned["exact"], wave),
            counts(wave),
            cost(),
        ],
        command="uv run python analyses/latent_gp.py",
    )


if __name__ == "__main__":
    main()
