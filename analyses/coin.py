"""From prior to posterior for a coin, and what a point estimate hides."""

from pathlib import Path

import numpy as np
import pandas as pd
from paths import MODELS, REPORTS
from scipy import special, stats

import bayescheck as bc

SEED = 1
THETA = np.linspace(0, 1, 501)
PRIOR_SHAPE = 2, 2
"""The Beta prior of models/coin.toml."""


def posterior(heads: int, tails: int, shape: tuple[float, float]) -> pd.Series:
    """The exact mean, sd, interval and mode of theta, under a Beta prior of this shape."""
    coin = bc.Coin(heads, tails, priors={"theta": bc.Beta(*shape)})
    return bc.fit(coin, method="exact", seed=SEED).summary().loc["theta"]


def prior_to_posterior(heads: int, tails: int) -> bc.Section:
    a, b = PRIOR_SHAPE
    after = posterior(heads, tails, PRIOR_SHAPE)
    curves = {
        f"prior, Beta({a}, {b})": (stats.beta(a, b), ":"),
        "likelihood, scaled to unit area": (stats.beta(heads + 1, tails + 1), "--"),
        f"posterior, Beta({a + heads}, {b + tails})": (stats.beta(a + heads, b + tails), "-"),
    }
    with bc.subplots() as (figure, axes):
        for label, (curve, style) in curves.items():
            axes.plot(THETA, curve.pdf(THETA), style, color=bc.COLOURS["exact"], label=label)
        interval = np.linspace(after["lower"], after["upper"], 200)
        heights = stats.beta.pdf(interval, a + heads, b + tails)
        axes.fill_between(interval, heights, color="0.9", label="95% of the posterior")
        axes.set(xlabel="θ, the chance of heads", ylabel="density", xlim=(0, 1), ylim=(0, None))
        axes.legend()
    return bc.Section(
        "From prior to posterior",
        "The posterior is proportional to the prior times the likelihood. A Beta(a, b) prior acts "
        f"like earlier flips, so {heads} heads and {tails} tails turn it into "
        f"Beta(a + {heads}, b + {tails}). The chance of heads is then {after['mean']:.4f} with an "
        f"sd of {after['sd']:.4f}, and 95% of it lies from {after['lower']:.2f} to "
        f"{after['upper']:.2f}.",
        bc.Figure(figure, "The posterior peaks between the prior and the likelihood.", "update"),
    )


def three_estimates(heads: int, tails: int) -> bc.Section:
    def estimates(heads: int, tails: int) -> dict[str, float]:
        after = posterior(heads, tails, PRIOR_SHAPE)
        return {
            "maximum likelihood": posterior(heads, tails, (1, 1))["mode"],
            "posterior mode": after["mode"],
            "posterior mean": after["mean"],
            "posterior sd": after["sd"],
        }

    counts = [(3, 0), (heads, tails), (10 * heads, 10 * tails)]
    table = pd.DataFrame({f"{h} heads, {t} tails": estimates(h, t) for h, t in counts}).T

    # The density of logit(θ) is that of θ times the Jacobian, θ(1 − θ).
    theta = special.expit(np.linspace(-3, 3, 600_001))
    density = stats.beta.pdf(theta, PRIOR_SHAPE[0] + heads, PRIOR_SHAPE[1] + tails)
    mode, logit_mode = theta[density.argmax()], theta[(density * theta * (1 - theta)).argmax()]
    return bc.Section(
        "Maximum likelihood, mode and mean",
        "Maximum likelihood is the share of heads, which is the mode under a flat prior. The mode "
        "(MAP) is the posterior's peak. The mean is the chance that the next flip is heads.",
        bc.Table(
            table.rename_axis("flips"),
            "After three heads, maximum likelihood calls tails impossible. The three estimates "
            "draw together as flips accumulate.",
        ),
        f"A mode also depends on the scale on which it is sought. For {heads} heads and {tails} "
        f"tails the density of θ peaks at {mode:.4f}, but that of logit(θ) peaks where θ is "
        f"{logit_mode:.4f}. The method map uses the natural scale.",
    )


def one_mode_two_widths() -> bc.Section:
    a, b = PRIOR_SHAPE
    few, many = posterior(7, 3, PRIOR_SHAPE), posterior(79, 39, PRIOR_SHAPE)
    with bc.subplots(height=2.8) as (figure, axes):
        for heads, tails, style in (7, 3, "-"), (79, 39, "--"):
            label = f"{heads} heads, {tails} tails: Beta({a + heads}, {b + tails})"
            density = stats.beta.pdf(THETA, a + heads, b + tails)
            axes.plot(THETA, density, style, color=bc.COLOURS["exact"], label=label)
        axes.axvline(few["mode"], color=bc.COLOURS["map"], label="the mode of both")
        axes.set(xlabel="θ, the chance of heads", ylabel="density", xlim=(0, 1), ylim=(0, None))
        axes.legend()
    return bc.Section(
        "One mode, two widths",
        f"Ten flips give a mode of {few['mode']:.4f}, and 118 flips one of {many['mode']:.4f}. "
        f"Their sds are {few['sd']:.3f} and {many['sd']:.3f}, which a point estimate hides.",
        bc.Figure(figure, "Compare how much of each curve lies near a fair coin's 0.5.", "widths"),
    )


def washing_out(heads: int, tails: int) -> bc.Section:
    shapes = {"flat": (1, 1), "sure it is fair": (30, 30), "expects tails": (2, 12)}
    repeats = 0, 1, 10, 100
    gaps = []
    with bc.subplots(1, len(repeats), height=2.5, sharex=True) as (figure, panels):
        for axes, repeat in zip(panels, repeats, strict=True):
            h, t = repeat * heads, repeat * tails
            for name, (a, b) in shapes.items():
                axes.plot(
                    THETA, stats.beta.pdf(THETA, a + h, b + t), label=f"Beta({a}, {b}): {name}"
                )
            axes.set(
                title=f"{h + t:,} flips", xlabel="θ", xticks=[0, 0.5, 1], yticks=[], ylim=(0, None)
            )
            means = [posterior(h, t, shape)["mean"] for shape in shapes.values()]
            gaps.append(f"{np.ptp(means):.3f} after {h + t:,}")
        panels[0].set_ylabel("density")
        figure.legend(handles=panels[0].lines, loc="outside upper center", ncols=len(shapes))
    return bc.Section(
        "The prior washes out",
        f"Three priors meet the same flips, {heads / (heads + tails):.0%} of them heads. The "
        f"widest gap between their posterior means is {', '.join(gaps[:-1])} and {gaps[-1]} flips.",
        bc.Figure(figure, "The curves merge once the flips outnumber a + b many times.", "priors"),
    )


def main(reports: Path = REPORTS) -> None:
    coin = bc.read_model(MODELS / "coin.toml")
    heads, tails = coin.heads, coin.tails
    bc.compare(coin, seed=SEED).report(
        reports / "coin",
        "The chance of heads",
        intro=f"A coin lands heads {heads} times and tails {tails} times. Its posterior has a "
        "closed form, so NUTS and ADVI can be graded against the truth. The model is "
        "models/coin.toml.",
        sections=[
            prior_to_posterior(heads, tails),
            three_estimates(heads, tails),
            one_mode_two_widths(),
            washing_out(heads, tails),
        ],
        command="uv run python analyses/coin.py",
    )


if __name__ == "__main__":
    main()
