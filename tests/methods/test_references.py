"""Published posteriors."""

import json

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayescheck as bc


def published(folder):
    return pd.DataFrame(json.loads((folder / "expected.json").read_text())).T


def assert_matches(fit, expected):
    summary = fit.summary().loc[expected.index]
    assert (np.abs(summary["mean"] - expected["mean"]) < 0.1 * expected["sd"]).all()
    assert (np.abs(summary["sd"] / expected["sd"] - 1) < 0.1).all()


@pytest.mark.parametrize("name", ["kidiq", "diamonds"])
def test_regressions(name, references):
    model, expected = bc.read_model(references / name / "model.toml"), published(references / name)
    result = bc.compare(model, seed=1)
    for method in "nuts", "fullrank_advi":
        assert result[method].verdict == "trusted"
        assert_matches(result[method], expected)

    advi = result["advi"]
    assert advi.verdict == "untrusted"
    assert "this family cannot hold the posterior" in advi.reasons[0]
    summary = advi.summary().loc[expected.index]
    assert (np.abs(summary["mean"] - expected["mean"]) < 0.1 * expected["sd"]).all()
    # The best mean-field variances are 1/Λᵢᵢ, and the priors here add next to nothing to Λ.
    target = model.bind()
    predictors = target.designs[""].matrix(target.table.frame)
    lengths = np.linalg.norm(np.column_stack([np.ones(len(predictors)), predictors]), axis=0)
    optimum = expected.loc["sigma", "mean"] / lengths
    np.testing.assert_allclose(summary["sd"].drop("sigma"), optimum, rtol=0.05)


def test_nuts_is_trusted_on_longley(references):
    result = bc.compare(bc.read_model(references / "longley" / "model.toml"), seed=1)
    assert result["nuts"].verdict == result["fullrank_advi"].verdict == "trusted"
    assert_matches(result["nuts"], published(references / "longley"))


@pytest.mark.parametrize("centred", [False, True])
def test_eight_schools_is_trusted_and_matches(centred, references):
    schools = pd.read_csv(references / "eight_schools" / "data.csv")
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        theta = (
            pm.Normal("theta", mu, tau, shape=8) if centred else mu + tau * pm.Normal("z", shape=8)
        )
        pm.Normal("y", theta, schools.se.to_numpy(), observed=schools.y.to_numpy())
    methods = "nuts", "auto", "advi", "fullrank_advi", "importance", "laplace", "metropolis"
    fits = {method: bc.fit(model, method=method, seed=1) for method in methods}
    assert fits["nuts"].verdict == fits["auto"].verdict == "trusted"
    for fit in fits.values():
        assert fit.verdict != "failed"
        if fit.verdict == "trusted":
            assert_matches(fit, published(references / "eight_schools"))
