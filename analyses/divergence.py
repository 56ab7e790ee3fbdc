"""KL divergence, and what it makes of ADVI: one mode, narrow intervals, and an error floor."""

from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
import pymc as pm
from paths import MODELS, REPORTS
from scipy import integrate, optimize, stats

import bayescheck as bc

SEED = 1
LINEAR = bc.Ridge("y ~ .", priors={"coef": bc.Normal(0, 100), "sigma": 1})
"""With the noise known, its posterior is normal."""


def shifted_and_rescaled() -> bc.Section:
    p, shifts, sds = bc.Normal(0, 1), np.linspace(-3, 3, 61), np.geomspace(1 / 3, 3, 61)
    changes = {
        "mean of q": (shifts, [bc.Normal(shift, 1) for shift in shifts]),
        "sd of q": (sds, [bc.Normal(0, sd) for sd in sds]),
    }
    with bc.subplots(1, 2, height=2.6, sharey=True) as (figure, panels):
        for axes, (label, (values, normals)) in zip(panels, changes.items(), strict=True):
            axes.plot(values, [bc.kl_normal(p, q) for q in normals], label="forward, KL(p ‖ q)")
            axes.plot(
                values, [bc.kl_normal(q, p) for q in normals], "--", label="reverse, KL(q ‖ p)"
            )
            axes.set_xlabel(label)
        panels[0].set_ylabel("nats")
        panels[1].legend()
    narrow = bc.Normal(0, 0.5)
    return bc.Section(
        "Two directions",
        "KL(p ‖ q) is the mean of log p − log q under p. It is zero only when q equals p, and it "
        "is not symmetric. With p a standard normal, halving q's sd costs "
        f"{bc.kl_normal(p, narrow):.2f} nats forward and {bc.kl_normal(narrow, p):.2f} in reverse.",
        bc.Figure(figure, "A shift costs the same both ways; a change of width does not.", "kl"),
    )


def two_modes() -> bc.Section:
    weights, centres, width = np.array([0.6, 0.4]), np.array([-2.5, 2.5]), 0.7
    with pm.Model() as model:
        pm.NormalMixture("x", w=weights, mu=centres, sigma=width)
    advi = bc.fit(model, method="advi", seed=SEED)

    x = np.linspace(-16, 16, 3201)
    p = stats.norm.pdf(x[:, None], centres, width) @ weights
    # The normal of least forward KL has the target's mean and variance.
    mean = weights @ centres
    normals = {
        "least forward KL": (mean, np.sqrt(weights @ (centres - mean) ** 2 + width**2)),
        "least reverse KL, by ADVI": advi.summary().loc["x", ["mean", "sd"]].tolist(),
    }
    rows = {}
    with bc.subplots(height=2.7) as (figure, axes):
        axes.fill_between(x, p, color="0.85", label="target, p")
        for label, (mean, sd) in normals.items():
            q = stats.norm(mean, sd)
            axes.plot(x, q.pdf(x), label=label)
            log_ratio = np.log(p) - q.logpdf(x)
            forward, reverse = integrate.trapezoid([p * log_ratio, -q.pdf(x) * log_ratio], x)
            rows[label] = {"mean": mean, "sd": sd, "KL(p ‖ q)": forward, "KL(q ‖ p)": reverse}
        axes.set(xlabel="x", ylabel="density", xlim=(-7, 7), ylim=(0, None))
        axes.legend()
    return bc.Section(
        "One normal for two modes",
        "Forward KL punishes q for missing any of p's mass. Reverse KL, which ADVI minimises, "
        "punishes q for putting mass where p has none.",
        bc.Figure(figure, "Forward KL covers both modes; reverse KL seeks one.", "modes"),
        bc.Table(pd.DataFrame(rows).T.rename_axis("q"), "Each wins on its own measure."),
        f"With no reference to go by, its own checks call this ADVI fit {advi.verdict}.",
    )


def maximum_likelihood() -> bc.Section:
    source = stats.gamma(4)
    y = source.rvs(200, random_state=SEED)
    sds = np.linspace(1.2, 4, 57)
    loss = [-stats.norm.logpdf(y, y.mean(), sd).mean() for sd in sds]
    x = np.linspace(*source.ppf([1e-9, 1 - 1e-9]), 2001)

    def cross_entropy(sd: float) -> float:
        return -integrate.trapezoid(source.pdf(x) * stats.norm.logpdf(x, source.mean(), sd), x)

    least = optimize.minimize_scalar(cross_entropy, bounds=sds[[0, -1]])
    with bc.subplots(height=2.6) as (figure, axes):
        axes.plot(sds, loss, label="mean negative log likelihood of the sample")
        axes.plot(sds, list(map(cross_entropy, sds)), "--", label="entropy of p + KL(p ‖ q)")
        axes.axhline(source.entropy(), color="black", linestyle=":", label="entropy of p")
        axes.set(xlabel="sd of the normal, q", ylabel="nats a row")
        axes.legend()
    return bc.Section(
        "Maximum likelihood is least KL",
        "The mean negative log likelihood is the forward KL from the sample's own distribution, "
        f"plus a constant. Fit a normal q to {len(y)} draws of a skewed p, Gamma(4). Maximum "
        f"likelihood gives an sd of {y.std():.2f}, and least KL from p itself {least.x:.2f}. The "
        f"{least.fun - source.entropy():.3f} nats that remain are the price of the wrong family.",
        bc.Figure(figure, "The sample's curve estimates the dashed one, minimum and all.", "least"),
    )


def correlated_rows(columns: int, correlation: float) -> pd.DataFrame:
    """Centred predictors whose every pair has exactly this correlation, and an outcome."""
    rng, rows = np.random.default_rng(SEED), 100
    noise = rng.normal(size=(rows, columns))
    orthogonal = np.linalg.qr(noise - noise.mean(axis=0)).Q * np.sqrt(rows)
    x = orthogonal @ np.linalg.cholesky(correlation + (1 - correlation) * np.eye(columns)).T
    return pd.DataFrame(x).add_prefix("x").assign(y=rng.normal(x.sum(axis=1)))


def mean_field() -> bc.Section:
    found = {}
    for rho in 0, 0.3, 0.6, 0.8, 0.9, 0.97:
        # The two coefficients' correlation is minus that of their predictors.
        advi = bc.compare(LINEAR, correlated_rows(2, -rho), ["exact", "advi"], seed=SEED)["advi"]
        found[rho] = advi.errors["sd"][-1], advi.diagnostics["kl_elbo_gap"]
    rhos, curve = np.array(list(found)), np.linspace(0, 0.98, 99)
    ratios, gaps = np.transpose(list(found.values()))
    with bc.subplots(1, 2, height=2.6) as (figure, (left, right)):
        left.plot(curve, np.sqrt(1 - curve**2), color="black", label="√(1 − ρ²)")
        right.plot(curve, -np.log(1 - curve**2) / 2, color="black", label="−½ log(1 − ρ²)")
        for axes, dots, label in (left, ratios, "sd ÷ exact sd"), (right, gaps, "KL(q ‖ p), nats"):
            axes.plot(rhos, dots, "o", color=bc.COLOURS["advi"], label="advi")
            axes.set(xlabel="posterior correlation, ρ", ylabel=label)
            axes.legend()
    return bc.Section(
        "Mean-field against correlation",
        "Mean-field ADVI makes parameters independent. For two with correlation ρ, its sds should "
        f"shrink by √(1 − ρ²). At ρ = {rhos[-1]} they are {ratios[-1]:.0%} of the truth, and no "
        f"fit is further than {np.abs(ratios - np.sqrt(1 - rhos**2)).max():.1g} from the formula. "
        "The KL is measured as log evidence minus ELBO.",
        bc.Figure(figure, "Dots on the curves: the family is the limit, not the optimiser.", "rho"),
    )


def error_and_time(rows: pd.DataFrame, method: object, exact: pd.DataFrame) -> tuple[float, float]:
    """CPU seconds, and the root mean square error of the means and sds, in exact sds."""
    start = process_time()
    fit = bc.fit(LINEAR, rows, method, seed=SEED)
    seconds = process_time() - start
    errors = (fit.summary() - exact)[["mean", "sd"]].div(exact["sd"], axis=0)
    return seconds, np.sqrt(np.square(errors).mean(axis=None))


def race() -> bc.Section:
    efforts = {
        "metropolis": [bc.Metropolis(draws=n, chains=2, thin=1, tune=100) for n in (30, 200, 1000)],
        "nuts": [bc.NUTS(draws=n, chains=2) for n in (30, 200, 1000, 5000)],
        "advi": [bc.ADVI()],
    }
    for methods in efforts.values():  # Compiling is no part of the race.
        bc.fit(LINEAR, correlated_rows(2, 0.7), methods[0], seed=SEED)
    findings = []
    with bc.subplots(1, 3, height=2.9, sharex=True, sharey=True) as (figure, panels):
        for axes, columns in zip(panels, (2, 8, 32), strict=True):
            rows, ends = correlated_rows(columns, 0.7), []
            exact = bc.fit(LINEAR, rows, "exact", seed=SEED).summary()
            for name, methods in efforts.items():
                seconds, errors = np.transpose([error_and_time(rows, m, exact) for m in methods])
                axes.loglog(seconds, errors, "o-", color=bc.COLOURS[name], label=name)
                ends.append(f"{name} {errors[-1]:.3f} in {seconds[-1]:.2f} s")
            axes.set(title=f"{columns} coefficients", xlabel="CPU seconds")
            findings.append(f"{columns} coefficients: {', '.join(ends)}.")
        panels[0].set_ylabel("error, in posterior sds")
        figure.legend(handles=panels[0].lines, loc="outside upper center", ncols=len(efforts))
    return bc.Section(
        "Error against time",
        "On a regression whose predictors correlate at 0.7, each sampler gets more and more draws, "
        "and ADVI runs to its optimum. Metropolis accepts a move with probability min(1, density "
        "ratio), and NUTS follows the gradient. Both work in coordinates that undo the "
        "correlation, but Metropolis loops in Python, which accounts for part of its time.",
        "The error is the root mean square over all means and sds, from one run. Times are CPU "
        "seconds after a warm-up, for a whole fit with its checks. The longest runs end at:",
        bc.Bullets(findings),
        bc.Figure(figure, "Time buys the samplers accuracy; ADVI can get no closer.", "race"),
    )


def main(reports: Path = REPORTS) -> None:
    bc.compare(bc.read_model(MODELS / "collinear.toml"), seed=SEED).report(
        reports / "divergence",
        "KL divergence and approximation",
        intro="In models/collinear.toml two predictors carry nearly the same information, so their "
        "coefficients are correlated. The posterior is normal and known exactly, which shows what "
        "minimising KL divergence does to an approximation.",
        sections=[shifted_and_rescaled(), two_modes(), maximum_likelihood(), mean_field(), race()],
        command="uv run python analyses/divergence.py",
    )


if __name__ == "__main__":
    main()
