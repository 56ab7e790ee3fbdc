"""Checks for one kind of outcome: survival against Kaplan and Meier's curve, and the rootogram."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayescheck.assess.replicates import Replicates, some_draws, some_rows
from bayescheck.core.arrays import Array
from bayescheck.core.capabilities import Predicting
from bayescheck.core.result import Result
from bayescheck.predict.settings import spelled
from bayescheck.report.check_plots import FEW_ROWS, MODEL, MODEL_PALE, MODEL_PALER
from bayescheck.report.colours import GREY, INK
from bayescheck.report.page import Figure, Key
from bayescheck.report.sheet import sheet, short

MOST_PANELS, MOST_ROWS, MOST_DRAWS, TIMES = 4, 500, 200, 40
MOST_COUNTS = 40


def outcome_checks(result: Result, posterior: Replicates) -> Iterator[Figure]:
    target, family = result.declared, result.declared.family
    # A censored row or one with a limit of its own has no place in the other's estimate.
    is_one_sided = "upper" not in (given := target.keywords) and np.all(
        given.get("censored", 0) >= 0
    )
    if family.is_lifetime and is_one_sided:
        yield survival_curves(result)
    is_count = family.is_discrete and not target.classes and len(posterior.observed) > FEW_ROWS
    if is_count and 1 < np.quantile(posterior.observed, 0.9) + 1 <= MOST_COUNTS:
        yield rootogram(target, posterior)


def kaplan_meier(
    times: Array, events: Array, weights: Array, entries: Array
) -> tuple[Array, Array]:
    """The distinct times, and the estimate just after each. A row is at risk from its entry."""
    distinct, place = np.unique(times, return_inverse=True)
    entered = np.bincount(distinct.searchsorted(entries), weights, len(distinct)).cumsum()
    leaving = np.bincount(place, weights)
    at_risk = entered - leaving.cumsum() + leaving
    return distinct, np.cumprod(1 - np.bincount(place, weights * events) / at_risk)


def survival_curves(result: Result) -> Figure:
    target, rng = result.declared, np.random.default_rng(result.seed)
    frame, sampled = target.table.frame, some_rows(target, MOST_ROWS, rng)
    few = [name for name in target.inputs if 1 < frame[name].nunique() <= MOST_PANELS]
    by = frame[few[0]] if few else pd.Series(0, frame.index)
    levels = by.iloc[sampled].drop_duplicates().sort_values()
    keys = [Key("Kaplan-Meier", INK, "solid"), Key("model", MODEL, "solid")]
    with sheet(len(levels), 2, [*keys, Key("its 95% interval", MODEL_PALER, "area")]) as drawn:
        for axes, level in zip(drawn.axes, levels, strict=False):
            inside = (by == level).to_numpy()
            _draw_survival(axes, result, inside, sampled[inside[sampled]])
            axes.set_title(f"{short(few[0], 18)} = {short(spelled(level), 18)}" if few else "")
            axes.set(xlabel=short(target.outcome_name, 34), ylabel="share lasting", ylim=(0, 1.02))
    return drawn.captioned(
        "survival",
        "The chance of lasting past each time, averaged over the rows, against Kaplan and Meier's "
        "estimate, which assumes no family.",
        "The steps should follow the model's curve, most closely early on, where many are at risk.",
    )


def _draw_survival(axes: Axes, result: Result, inside: Array, sampled: Array) -> None:
    target, y = result.declared, result.declared.y
    given, ones = target.keywords, np.ones(len(y))
    weights = ones if target.frequencies is None else target.frequencies
    own = y, given.get("censored", 0 * ones) == 0, weights, given.get("lower", -np.inf * ones)
    times, lasting = kaplan_meier(*(column[inside] for column in own))
    first = max(own[3][inside].min(), min(0.0, times[0]))
    latent = target.latent(some_draws(result, MOST_DRAWS), target.table.frame.iloc[sampled])
    latent, grid = latent.drawn(np.random.default_rng(0)), np.linspace(first, times[-1], TIMES)
    from_first = (
        dict(latent.given) | {"lower": np.array(own[3][inside].min())}
        if "lower" in given
        else latent.given
    )
    with np.errstate(all="ignore"):
        curves = np.array(
            [1 - target.family.cdf(at, latent.mean, **from_first).mean(axis=1) for at in grid]
        )
    axes.fill_between(grid, *np.quantile(curves, [0.025, 0.975], axis=1), color=MODEL_PALER, lw=0)
    axes.plot(grid, curves.mean(axis=1), color=MODEL, lw=1.6)
    axes.step(np.r_[first, times], np.r_[1, lasting], where="post", color=INK, lw=1)


def rootogram(target: Predicting, replicates: Replicates) -> Figure:
    last = int(np.clip(np.quantile(replicates.observed, 0.995) + 1, 4, MOST_COUNTS))
    counts = np.arange(last + 1)
    found, *simulated = (
        np.bincount(y.clip(0, last).astype(int), minlength=last + 1)
        for y in (replicates.observed, *replicates.simulated)
    )
    expected = np.sqrt(np.mean(simulated, axis=0))
    lower, upper = expected - np.sqrt(np.quantile(simulated, [0.95, 0.05], axis=0))
    keys = [Key("data", MODEL_PALE, "area"), Key("expected", MODEL, "solid")]
    with sheet(1, 1, [*keys, Key("where 90% of bars end", INK, "solid")]) as drawn:
        [axes] = drawn.axes
        axes.use_sticky_edges = False
        axes.bar(counts, -np.sqrt(found), 0.8, expected, color=MODEL_PALE)
        axes.plot(counts, expected, "o-", color=MODEL, ms=3.5, lw=1.2)
        axes.vlines(counts, lower, upper, color=INK, lw=1)
        axes.axhline(0, color=GREY, lw=0.7)
        axes.set(
            xlabel=f"{short(target.outcome_name, 34)} (the last is {last} or more)", ylabel="√ rows"
        )
        axes.locator_params(axis="x", integer=True)
    gaps = expected - np.sqrt(found)
    return drawn.captioned(
        "rootogram",
        "How often each count occurs, hung from how often the model expects it.",
        "A bar that ends below the line is a count that the model gives too seldom. Of the "
        f"{len(counts)} bars, {((gaps >= lower) & (gaps <= upper)).sum()} end within their range.",
    )
