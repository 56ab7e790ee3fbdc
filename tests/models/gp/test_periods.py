"""A learned period, against a grid that shares no code with the library."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayescheck as bc

PERIODS = np.exp(np.linspace(np.log(1.5), np.log(200), 30_000))
GIVEN = {"lengthscale": 1.0, "amplitude": 1.0, "sigma": 0.25, "intercept": 0.0}


def uneven_cycle(seed):
    rng = np.random.default_rng(seed)
    x, period = np.sort(rng.uniform(0, 100, 30)), rng.uniform(2.5, 9)
    angle = 2 * np.pi * x / period
    y = rng.normal(np.sin(angle) + 0.5 * np.sin(2 * angle + 1), 0.25)
    return pd.DataFrame({"x": x, "y": y}), period


def on_a_grid(table):
    """The period's mean and sd, with the other hyperparameters given."""
    lags, y = np.subtract.outer(*[table["x"].to_numpy()] * 2), table["y"].to_numpy()
    heights = stats.norm.logpdf(np.log(PERIODS), np.log(20), 0.6)
    for at in np.array_split(np.arange(len(PERIODS)), 30):
        covariance = np.exp(-2 * np.sin(np.pi * lags / PERIODS[at, None, None]) ** 2)
        covariance += 0.25**2 * np.eye(len(y))
        heights[at] -= (np.linalg.slogdet(covariance)[1] + np.linalg.solve(covariance, y) @ y) / 2
    shares = special.softmax(heights)
    return shares @ PERIODS, np.sqrt(shares @ (PERIODS - shares @ PERIODS) ** 2)


@pytest.mark.parametrize("seed", range(4))
def test_exact_gives_the_period_of_a_grid(seed):
    table, _ = uneven_cycle(seed)
    priors = GIVEN | {"period": bc.LogNormal(np.log(20), 0.6)}
    fit = bc.fit(bc.GP("y ~ x", kernel="periodic", priors=priors), table, "exact", seed=0)
    mean, sd = on_a_grid(table)
    assert fit.summary().loc["period", "mean"] == pytest.approx(mean, abs=0.02 * sd)
    assert fit.summary().loc["period", "sd"] == pytest.approx(sd, rel=0.02)


@pytest.mark.parametrize("seed", range(12))
def test_the_search_finds_a_short_period_of_uneven_points(seed):
    table, period = uneven_cycle(seed)
    periods = periods_at_modes(bc.GP("y ~ x", kernel="periodic").bind(table))
    # The default prior favours long periods, and a multiple fits too.
    assert periods[0] / period == pytest.approx(round(periods[0] / period), rel=0.01)
    assert np.abs(periods / period - 1).min() < 0.01


def periods_at_modes(target):
    free = np.array([mode.free for mode in target.additive.modes])
    return target.additive.searched.constrain(free)[:, target.process.positions("period")[0]]


def test_evenly_spaced_inputs_give_no_aliases_by_default():
    x = np.arange(100.0)
    y = np.random.default_rng(0).normal(np.sin(2 * np.pi * x / 7), 0.3)
    target = bc.GP("y ~ x", kernel="periodic").bind(pd.DataFrame({"x": x, "y": y}))
    assert target.process.term.stacks["period"][0].prior.support[0] == 2
    periods = periods_at_modes(target)
    assert periods.min() > 2 and np.abs(periods / 7 - 1).min() < 0.01


def on_a_whole_grid(table, priors):
    """The period's mean and sd, over a grid of all four hyperparameters, with no intercept."""
    lags, y = np.subtract.outer(*[table["x"].to_numpy()] * 2), table["y"].to_numpy()
    periods = 100 / np.arange(0.3, 50, 0.02)
    amplitudes, sigmas = np.geomspace(0.1, 6, 10), np.geomspace(0.08, 1.6, 16)

    def log_prior(name, values):
        return stats.norm.logpdf(np.log(values), *priors[name])

    squares, heights = np.sin(np.pi * lags / periods[:, None, None]) ** 2, []
    for lengthscale in np.geomspace(0.15, 4, 10):
        sizes, directions = np.linalg.eigh(np.exp(-2 * squares / lengthscale**2))
        for amplitude in amplitudes:
            variances = amplitude**2 * sizes + sigmas[:, None, None] ** 2
            fit = -np.sum(np.log(variances) + (y @ directions) ** 2 / variances, axis=2) / 2
            fit = special.logsumexp(fit + log_prior("sigma", sigmas)[:, None], axis=0)
            heights.append(
                fit + log_prior("lengthscale", lengthscale) + log_prior("amplitude", amplitude)
            )
    # Even steps of frequency are steps of log period in proportion to the period.
    shares = special.logsumexp(heights, axis=0) + log_prior("period", periods) + np.log(periods)
    shares = special.softmax(shares)
    return shares @ periods, np.sqrt(shares @ (periods - shares @ periods) ** 2)


@pytest.mark.parametrize("seed", range(2))
def test_auto_gives_the_period_of_a_grid_with_every_hyperparameter_learned(seed):
    table, _ = uneven_cycle(seed)
    logs = {"period": (3.4, 0.5), "lengthscale": (0, 0.6), "amplitude": (0, 0.7), "sigma": (-1, 1)}
    priors = {name: bc.LogNormal(*given) for name, given in logs.items()}
    fit = bc.fit(bc.GP("y ~ 0 + x", kernel="periodic", priors=priors), table, seed=seed)
    mean, sd = on_a_whole_grid(table, logs)
    assert fit.verdict == "trusted"
    assert fit.summary().loc["period", "mean"] == pytest.approx(mean, abs=0.1 * sd)
    assert fit.summary().loc["period", "sd"] == pytest.approx(sd, rel=0.2)
