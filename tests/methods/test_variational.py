"""ADVI reaches the ELBO's optimum, and says so when it has not."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes

import bayescheck as bc

KNOWN_NOISE = {"intercept": "Normal(0, 1)", "coef": "Normal(0, 1)", "sigma": 1}


def test_priors_never_go_stale_within_a_process():
    for strength in 10, 1:
        coin = bc.Coin(5, 5, priors={"theta": bc.Beta(strength, strength)})
        result = bc.compare(
            coin, methods="exact,nuts,advi,fullrank_advi,importance,laplace", seed=1
        )
        sd = (0.25 / (2 * strength + 11)) ** 0.5
        for method in result:
            assert result[method].summary()["sd"].item() == pytest.approx(sd, rel=0.1)


def test_converged_advi_on_the_coin_is_trusted_whatever_pareto_k_says():
    fit = bc.fit(bc.Coin(7, 3, priors={"theta": "Beta(2, 2)"}), method="advi", seed=1)
    assert fit.diagnostics["pareto_k"] > 0.7
    assert fit.verdict == "trusted"
    assert fit.summary()["sd"].item() == pytest.approx((45 / 2940) ** 0.5, rel=0.02)


@pytest.mark.parametrize("shift", [0, 1000])
def test_advi_converges_wherever_the_data_lie_or_says_that_it_did_not(shift):
    table = pd.DataFrame({"y": np.random.default_rng(0).normal(2 + shift, 1, 100)})
    model = bc.Regression("y ~ 1")
    result = bc.compare(model, table, ["exact", "advi"], seed=1)
    assert result["advi"].verdict == "trusted"
    assert np.abs(result["advi"].errors["mean"]).max() < 0.1
    starved = bc.fit(model, table, bc.ADVI(max_steps=1), seed=1)
    assert starved.verdict == "untrusted"
    assert "did not converge" in starved.reasons[0]


def test_mean_field_on_a_gaussian_loses_what_theory_says():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"x": rng.normal(2, 1, 30), "y": rng.normal(size=30)})
    design = np.column_stack([np.ones(30), table.x])
    covariance = np.linalg.inv(np.eye(2) + design.T @ design)
    left = 1 - covariance[0, 1] ** 2 / covariance.diagonal().prod()
    result = bc.compare(bc.Regression("y ~ x", priors=KNOWN_NOISE), table, seed=1)
    evidence = result["exact"].diagnostics["log_evidence"]
    np.testing.assert_allclose(result["advi"].errors["sd"], left**0.5, rtol=1e-3)
    assert evidence - result["advi"].diagnostics["elbo"] == pytest.approx(
        -np.log(left) / 2, abs=1e-4
    )
    assert result["fullrank_advi"].diagnostics["elbo"] == pytest.approx(evidence, abs=1e-4)


@pytest.mark.parametrize("alone", [True, False])
def test_mild_correlation_among_many_coefficients_is_caught(alone):
    size = 60
    covariance = 0.01 * (0.85 * np.eye(size) + 0.15)
    design = np.linalg.cholesky(np.linalg.inv(covariance) - np.eye(size)).T
    table = (
        pd.DataFrame(design).add_prefix("x").assign(y=np.random.default_rng(2).normal(size=size))
    )
    model = bc.Regression("y ~ 0 + .", priors={"coef": "Normal(0, 1)", "sigma": 1})
    fit = (
        bc.fit(model, table, "advi", seed=1) if alone else bc.compare(model, table, seed=1)["advi"]
    )
    np.testing.assert_allclose(fit.summary()["sd"], 0.093, atol=0.001)
    assert fit.verdict == "untrusted"


def test_advi_recovers_a_large_logistic_regression():
    rng = np.random.default_rng(3)
    predictors, slopes = rng.normal(size=(100_000, 7)), np.linspace(-1, 1, 7)
    table = pd.DataFrame(predictors).add_prefix("x")
    table["y"] = rng.logistic(size=len(table)) < predictors @ slopes
    model = bc.Regression("y ~ .", family="bernoulli")
    summary = bc.fit(model, table, bc.ADVI(draws=500), seed=1).summary()
    assert (np.abs(summary["mean"] - [0, *slopes]) < 5 * summary["sd"]).all()


@pytest.mark.parametrize("kind", [bc.Ridge, bc.Lasso])
def test_nuts_learns_a_scale_on_diabetes_without_diverging(kind):
    fit = bc.fit(
        kind("target ~ ."), load_diabetes(as_frame=True, scaled=False).frame, "nuts", seed=1
    )
    assert fit.verdict == "trusted"
    assert fit.diagnostics["divergences"] == 0
