"""Quadrature for a user's small model: right, or unavailable."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bayescheck as bc

ENDS = [0.025, 0.975]


def exact(model, **options):
    return bc.fit(model, method="exact", seed=1, **options)


def assert_row(row, truth, tolerance=2e-3):
    expected = [truth.mean(), truth.std(), *truth.ppf(ENDS)]
    found = row[["mean", "sd", "lower", "upper"]].to_numpy(float)
    np.testing.assert_allclose(found, expected, atol=tolerance * truth.std(), rtol=0)


def test_a_beta_binomial_with_its_evidence():
    with pm.Model() as model:
        chance = pm.Beta("chance", 2, 3)
        pm.Deterministic("odds", chance / (1 - chance))
        pm.Binomial("heads", 20, chance, observed=4)
    fit = bc.fit(model, seed=1)
    assert (fit.method, fit.verdict) == ("exact", "trusted")
    assert_row(fit.summary().loc["chance"], stats.beta(6, 19))
    assert_row(fit.summary().loc["odds"], stats.betaprime(6, 19))
    assert fit.diagnostics["log_evidence"] == pytest.approx(stats.betabinom.logpmf(4, 20, 2, 3))


def test_a_line_with_flat_priors_far_from_the_origin_and_its_fitted_values():
    rng = np.random.default_rng(0)
    x = np.linspace(2000, 2020, 25)
    y = rng.normal(5000 + 3 * x, 2)
    with pm.Model() as model:
        line = pm.Deterministic("line", pm.Flat("a") + pm.Flat("b") * x)
        pm.Normal("y", line, pm.math.exp(pm.Flat("log_sd")), observed=y)
    summary, found = exact(model).summary(), stats.linregress(x, y)
    assert_row(summary.loc["b"], stats.t(23, found.slope, found.stderr), 5e-3)
    middle = stats.t(23, y.mean(), found.stderr * x.std())
    assert_row(summary.loc["line[12]"], middle, 2e-2)


def test_two_far_modes_are_weighed():
    with pm.Model() as model:
        point = pm.Normal("point", 0, 10, shape=2)
        pm.Normal("y", (point[0] ** 2, point[1]), 0.5, observed=[100, 3])
        pm.Potential("tilt", 0.05 * point[0])
    grid = np.linspace(-11, 11, 400_001)
    weights = special.softmax(-(grid**2) / 200 - 2 * (grid**2 - 100) ** 2 + 0.05 * grid)
    assert exact(model).summary()["mean"].iloc[0] == pytest.approx(weights @ grid, abs=0.01)


def test_a_far_mode_that_prior_draws_miss_sets_the_sd():
    with pm.Model() as model:
        pm.NormalMixture("x", [0.9999, 0.0001], [0, 500], [1, 0.1])
    variance = 0.9999 + 0.0001 * (0.01 + 0.9999 * 500**2)
    assert exact(model).summary()["sd"].item() == pytest.approx(variance**0.5, rel=1e-3)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("free_amplitude", [False, True])
def test_a_period_is_found_alone_and_refused_beside_another_parameter(seed, free_amplitude):
    rng = np.random.default_rng(seed)
    t, true = rng.uniform(0, 700, 40), rng.uniform(5, 30)
    y = rng.normal(np.sin(2 * np.pi * t / true), 0.5)
    with pm.Model() as model:
        period = pm.LogNormal("period", np.log(20), 0.5)
        amplitude = pm.HalfNormal("amplitude", 2) if free_amplitude else 1.0
        pm.Normal("y", amplitude * pm.math.sin(2 * np.pi * t / period), 0.5, observed=y)
    fit = exact(model)
    if free_amplitude:
        assert fit.verdict == "unavailable" and "ridges" in fit.reasons[0]
    else:
        assert fit.summary().loc["period", "mean"] == pytest.approx(true, rel=0.005)


def test_a_moment_that_does_not_exist_is_not_given_a_number():
    with pm.Model() as model:
        pm.StudentT("wide", nu=1.5)
        pm.StudentT("tame", nu=5)
    summary = exact(model).summary()
    assert np.isinf(summary.loc["wide", "sd"])
    assert_row(summary.loc["tame"], stats.t(5), 5e-3)


def test_an_improper_posterior_and_a_large_model_are_unavailable():
    with pm.Model() as ridge:
        pm.Normal("y", pm.Flat("a") + pm.Flat("b"), observed=1.0)
    with pm.Model() as large:
        pm.Normal("a", shape=4)
    assert exact(ridge).verdict == "unavailable"
    assert "this model has 4" in exact(large).reasons[0]


@pytest.fixture(scope="module")
def change_point():
    counts = np.random.default_rng(2).poisson(np.where(np.arange(30) < 12, 4, 2))
    with pm.Model() as model:
        first_late = pm.DiscreteUniform("first_late", 0, 30)
        rates = pm.Exponential("rates", 1, shape=2)
        pm.Poisson("y", rates[(np.arange(30) >= first_late).astype(int)], observed=counts)
    early = np.append(0, counts.cumsum())
    shapes = 1 + np.array([early, counts.sum() - early])
    exposures = 1 + np.array([np.arange(31), 30 - np.arange(31)])
    chances = special.softmax((special.gammaln(shapes) - shapes * np.log(exposures)).sum(axis=0))
    return (
        exact(model),
        stats.rv_discrete(values=(range(31), chances)),
        shapes / exposures @ chances,
    )


def test_a_change_point_with_two_rates(change_point):
    fit, when, rates = change_point
    assert_row(fit.summary().loc["first_late"], when)
    np.testing.assert_allclose(fit.summary()["mean"].iloc[1:], rates, rtol=1e-3)
    drawn = fit.posterior.draws[:, 0]
    assert abs(drawn.mean() - when.mean()) < 4 * when.std() / len(drawn) ** 0.5


def test_a_saved_fit_needs_no_code(change_point, tmp_path):
    fit = change_point[0]
    fit.save(tmp_path / "fit.nc")
    loaded = bc.load(tmp_path / "fit.nc")
    assert loaded.summary(0.8).equals(fit.summary(0.8))
    assert loaded.posterior.exact.log_evidence == fit.posterior.exact.log_evidence
    loaded.save(tmp_path / "again.nc")
    assert bc.load(tmp_path / "again.nc").summary().equals(fit.summary())


def test_a_model_with_only_discrete_parameters_is_enumerated():
    with pm.Model() as model:
        ill = pm.Bernoulli("ill", 0.1, shape=5)
        pm.Bernoulli("test", 0.05 + 0.85 * ill, observed=[1, 1, 0, 0, 1])
    positive, negative = 0.09 / (0.09 + 0.045), 0.01 / (0.01 + 0.855)
    expected = [positive, positive, negative, negative, positive]
    np.testing.assert_allclose(bc.fit(model, seed=1).summary()["mean"], expected)
    assert "all discrete" in bc.fit(model, method="nuts").reasons[0]
