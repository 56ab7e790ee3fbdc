"""Bayesian optimisation: a Gaussian process chooses each experiment, against random search."""

from pathlib import Path

import numpy as np
import pandas as pd
from paths import MODELS, REPORTS

import bayescheck as bc

SEED = 1
BOUNDS = {"a": (-5, 10), "b": (0, 15)}
LOWEST, NOISE = 5 / (4 * np.pi), 0.5
FIRST, BUDGET, SEARCHES, RANDOM_SEARCHES = 6, 22, 3, 1000


def branin(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A standard test function, with three equally low minima."""
    valley = b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


def at_random(count: int, rng: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame({name: rng.uniform(*ends, count) for name, ends in BOUNDS.items()})


def measure(settings: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Run the experiments. Put your own here."""
    return settings[list(BOUNDS)].assign(cost=rng.normal(branin(settings.a, settings.b), NOISE))


def search(model: bc.GP, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    tried = measure(at_random(FIRST, rng), rng)
    while len(tried) < BUDGET:
        fit = bc.fit(model, tried, "map", seed=seed)
        suggestion = fit.suggest(BOUNDS, goal="minimise", seed=seed + len(tried))
        tried = pd.concat([tried, measure(suggestion, rng)], ignore_index=True)
    return tried


def regret(tried: pd.DataFrame) -> np.ndarray:
    """After each experiment, how far the best true cost so far lies above the minimum."""
    return np.minimum.accumulate(branin(tried.a.to_numpy(), tried.b.to_numpy())) - LOWEST


def against_random(searches: list[pd.DataFrame]) -> bc.Section:
    rng, steps = np.random.default_rng(SEED), np.arange(1, BUDGET + 1)
    guided = np.array([regret(tried) for tried in searches])
    blind = np.array([regret(at_random(BUDGET, rng)) for _ in range(RANDOM_SEARCHES)])
    low, middle, high = np.quantile(blind, [0.1, 0.5, 0.9], axis=0)
    with bc.subplots() as (figure, axes):
        axes.fill_between(steps, low, high, color="0.9", label="random search, middle 80%")
        axes.plot(steps, middle, "--", color="black", label="random search, median")
        lines = axes.plot(steps, guided.T, color="C0", drawstyle="steps-post")
        lines[0].set_label(f"expected improvement, {len(searches)} searches")
        axes.set(xlabel="experiments", ylabel="best cost so far, above the minimum", yscale="log")
        axes.set_xticks(steps[1::2])
        axes.legend(loc="lower left")
    typical = np.median(guided[:, -1])
    return bc.Section(
        "Against random search",
        f"Each search starts with {FIRST} random experiments. It then refits the model, runs the "
        "experiment with the greatest expected improvement, and repeats.",
        f"After {BUDGET} experiments the median search is {typical:.2g} above the minimum, and the "
        f"worst of {len(searches)} is {guided[:, -1].max():.2g} above. The median of "
        f"{RANDOM_SEARCHES:,} random searches is {middle[-1]:.2g} above, and "
        f"{np.mean(blind[:, -1] <= typical):.1%} of them match the median guided one. "
        "So few guided searches give only a rough idea of their spread.",
        bc.Figure(figure, "Lower is better. Watch the lines leave the grey band.", "regret"),
    )


def where_it_looked(fit: bc.Fit, tried: pd.DataFrame) -> bc.Section:
    a, b = np.meshgrid(*(np.linspace(*ends, 60) for ends in BOUNDS.values()))
    predicted = fit.predict(pd.DataFrame({"a": a.ravel(), "b": b.ravel()}))
    surfaces = {"True cost": branin(a, b), "Posterior mean": predicted["mean"].to_numpy()}
    first, chosen = tried[:FIRST], tried[FIRST:]
    with bc.subplots(1, 2, height=3.6, sharey=True) as (figure, panels):
        for axes, (title, surface) in zip(panels, surfaces.items(), strict=True):
            lines = axes.contour(
                a, b, surface.reshape(a.shape), [3, 10, 30, 100], colors="0.5", linewidths=0.8
            )
            axes.clabel(lines, fontsize=8)
            axes.plot(first.a, first.b, "s", color="black", clip_on=False, label="random start")
            axes.plot(chosen.a, chosen.b, "o", color="C0", clip_on=False, label="suggested")
            axes.set_title(title, pad=10)
            axes.set_xlabel("a")
        panels[0].set_ylabel("b")
        figure.legend(handles=panels[0].lines, loc="outside upper center", ncols=2)
    batch = fit.suggest(BOUNDS, goal="minimise", by="thompson", count=4, seed=SEED)
    return bc.Section(
        "Where one search looked",
        "Expected improvement is high where the cost is thought low, or is still unknown. "
        f"{np.mean(branin(chosen.a, chosen.b) < 10):.0%} of the suggested experiments have a true "
        f"cost under 10, as has {np.mean(branin(a, b) < 10):.0%} of the square.",
        bc.Figure(figure, "Compare the contours near the three minima, then far off.", "search"),
        "To run several experiments at once, Thompson sampling takes the minimum of a different "
        "posterior draw for each.",
        bc.Table(batch.round(2), "The next batch. Its rows may go to different minima."),
    )


def main(reports: Path = REPORTS) -> None:
    model = bc.read_model(MODELS / "optimisation.toml")
    searches = [search(model, SEED + number) for number in range(SEARCHES)]
    tried = searches[0]
    modes = bc.fit(model, tried, "map", seed=SEED).summary()["mode"]
    fitted = modes.filter(regex="^(lengthscale|amplitude)").to_dict()
    comparison = bc.compare(model.but(priors={**model.priors, **fitted}), tried, seed=SEED)
    comparison.report(
        reports / "optimisation",
        "Choosing the next experiment",
        intro=f"Two settings, a and b, decide a cost: Branin's function, with noise of sd {NOISE}. "
        f"The model, models/optimisation.toml, has {BUDGET} experiments to find the lowest. The "
        "verdict is for the end of one search, with the hyperparameters fixed at their fitted "
        "values, where the posterior has a closed form.",
        sections=[against_random(searches), where_it_looked(comparison["exact"], tried)],
        command="uv run python analyses/optimisation.py",
    )


if __name__ == "__main__":
    main()
