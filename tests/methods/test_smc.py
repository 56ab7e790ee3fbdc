"""Tempering gives the evidence, and finds the modes that a search misses."""

import numpy as np
import pymc as pm
import pytest
from scipy import special

import bayescheck as bc
from bayescheck.methods.gaussian import Gaussian
from bayescheck.methods.tempering import _found_by_luck

NOISE, LOG_PERIODS = 0.4, np.linspace(np.log(10) - 4, np.log(10) + 4, 200_000)


@pytest.mark.parametrize(
    "model",
    [
        bc.Coin(column="passed", by="rater"),
        bc.Regression("y ~ x + w"),
        bc.NaiveBayes("passed ~ x + rater"),
    ],
    ids=["coin", "normal", "naive_bayes"],
)
def test_the_evidence_of_a_declared_model(model, study_table):
    result = bc.compare(model, study_table, ["exact", "smc"], seed=1)
    found = result["smc"].diagnostics
    assert result["smc"].verdict == "trusted"
    gap = found["log_evidence"] - result["exact"].diagnostics["log_evidence"]
    assert abs(gap) < 4 * found["log_evidence_se"] < 0.2


def test_flat_priors_give_draws_but_no_evidence(study_table):
    model = bc.Regression("y ~ x + w", priors={"coef": "Flat()", "intercept": "Flat()"})
    fit = bc.compare(model, study_table, ["exact", "smc"], seed=1)["smc"]
    assert fit.verdict == "trusted" and "log_evidence" not in fit.diagnostics


def sinusoid(seed):
    """The model; and on a grid of periods, with the amplitudes integrated out, its log density."""
    rng = np.random.default_rng(seed)
    t = np.sort(rng.uniform(0, 700, 40))
    y = rng.normal(1.5 * np.sin(2 * np.pi * t / rng.uniform(4, 30) + rng.uniform(0, 6)), NOISE)
    with pm.Model() as model:
        angle = 2 * np.pi * t / pm.LogNormal("period", np.log(10), 1)
        a = pm.Normal("a", shape=2)
        pm.Normal("y", a[0] * pm.math.sin(angle) + a[1] * pm.math.cos(angle), NOISE, observed=y)
    angles = 2 * np.pi * t / np.exp(LOG_PERIODS)[:, None]
    waves = np.stack([np.sin(angles), np.cos(angles)], axis=1) / NOISE
    precision, pull = waves @ waves.mT + np.eye(2), waves @ y / NOISE
    fitted = np.vecdot(pull, np.linalg.solve(precision, pull[..., None])[..., 0])
    twice = fitted - y @ y / NOISE**2 - np.linalg.slogdet(precision)[1]
    twice -= 40 * np.log(2 * np.pi * NOISE**2) + (LOG_PERIODS - np.log(10)) ** 2 + np.log(2 * np.pi)
    return model, twice / 2 + np.log(np.diff(LOG_PERIODS)[0])


@pytest.mark.parametrize("seed", range(3))
def test_a_period_among_hundreds_of_modes(seed):
    model, log_masses = sinusoid(seed)
    shares, periods = special.softmax(log_masses), np.exp(LOG_PERIODS)
    mean = shares @ periods
    sd = np.sqrt(shares @ (periods - mean) ** 2)
    result = bc.compare(model, methods=["smc", "importance", "nuts", "laplace"], seed=seed)
    found = result["smc"].diagnostics
    assert result["smc"].verdict == "trusted"
    assert abs(found["log_evidence"] - special.logsumexp(log_masses)) < 4 * found["log_evidence_se"]
    for fit in result.results.values():
        if fit.verdict == "trusted":
            period = fit.summary().loc["period"]
            assert abs(period["mean"] - mean) < 0.15 * sd and abs(period["sd"] / sd - 1) < 0.15


def test_a_mode_that_one_run_found_is_told_from_one_that_all_did():
    alone = np.random.default_rng(0).normal(size=(8, 100, 2))
    alone[0, :5] += 50
    met = alone.copy()
    met[:, 50:] = alone[0, 0]
    gaussians = [Gaussian(np.full(2, centre), np.ones(2)) for centre in (0.0, 50.0)]
    assert (_found_by_luck(alone, met, gaussians, 0) == (met[..., 0] > 25)).all()
    assert not _found_by_luck(alone, met, gaussians, 2).any()


def test_a_tail_that_falls_as_a_power_is_not_cut_short():
    """Under separation, a Cauchy prior's tail is the posterior's."""
    x = np.linspace(-1.5, 1.5, 14) + 0.1
    model = bc.Regression("y ~ x", family="bernoulli", priors={"coef": "Cauchy(0, 2.5)"})
    result = bc.compare(model, {"x": x, "y": x > 0}, ["exact", "smc"], seed=1)
    far = result["exact"].summary().loc["coef[x]", "upper"]
    beyond = result["smc"].probability(f"coef[x] > {far}")
    assert beyond == pytest.approx(0.025, abs=4 * np.sqrt(0.025 * 0.975 / 4000))
