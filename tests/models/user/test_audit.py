"""Auditing a user's own PyMC model."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import bayescheck as bc


def hierarchy(size):
    """Normal effects about a common mean: a Gaussian posterior, so the truth is known."""
    observed = np.random.default_rng(0).normal(1, 2, size)
    with pm.Model(coords={"unit": [f"u{at}" for at in range(size)]}) as model:
        mean = pm.Normal("mean", 0, 3)
        effect = pm.Normal("effect", mean, 1, dims="unit")
        pm.Deterministic("total", effect.sum())
        pm.Normal("y", effect, 2, observed=observed)
    precision = np.diag([1 / 9 + size, *[1.25] * size])
    precision[0, 1:] = precision[1:, 0] = -1
    covariance = np.linalg.inv(precision)
    return model, covariance @ [0, *observed / 4], covariance


@pytest.fixture(scope="module")
def small():
    return hierarchy(20)


def as_tree(draws, chains=4):
    draws = draws.reshape(chains, -1, draws.shape[-1])
    units = [f"u{at}" for at in range(draws.shape[-1] - 1)]
    variables = {
        "mean": (("chain", "draw"), draws[..., 0]),
        "effect": (("chain", "draw", "unit"), draws[..., 1:]),
        "total": (("chain", "draw"), draws[..., 1:].sum(axis=-1)),
    }
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables, {"unit": units})})


def test_mean_field_is_flagged_for_a_total_that_it_gets_wrong(small):
    model, mean, covariance = small
    result = bc.compare(model, seed=1)
    total, sd = result["nuts"].summary().loc["total"], covariance[1:, 1:].sum() ** 0.5
    assert result.to_json()["reference"] == {"method": "nuts", "basis": "sampled"}
    assert (
        abs(total["mean"] - mean[1:].sum())
        < 4 * sd / result["nuts"].diagnostics["ess_bulk_min"] ** 0.5
    )
    assert result["fullrank_advi"].verdict == "trusted"
    assert result["advi"].verdict == "untrusted"
    assert list(result["nuts"].idata.posterior.unit.values[:2]) == ["u0", "u1"]


def test_only_named_quantities_are_graded_and_by_the_users_tolerances(small):
    options = {"methods": ["nuts", "advi"], "var_names": ["total"], "seed": 1}
    strict = bc.compare(small[0], **options)["advi"]
    assert list(strict.summary().index) == ["total"]
    assert strict.verdict == "untrusted"
    assert "total" in strict.reasons[0]
    loose = bc.Tolerances(sd=0.7, untrusted_sd=0.9, interval=2)
    assert bc.compare(small[0], tolerances=loose, **options)["advi"].verdict == "trusted"


def test_existing_draws_serve_as_the_reference_and_as_fits(small):
    model, mean, covariance = small
    right, again = np.random.default_rng(1).multivariate_normal(mean, covariance, (2, 8000))
    reordered = as_tree(again).isel(unit=slice(None, None, -1))
    fits = {"reordered": reordered, "narrow": as_tree(mean + (again - mean) / 2, chains=1)}
    result = bc.compare(model, methods=["advi"], reference=as_tree(right), fits=fits, seed=1)
    assert result.reference == "reference"
    assert result.table()["verdict"].to_dict() == {
        "reference": "trusted",
        "reordered": "trusted",
        "narrow": "untrusted",
        "advi": "untrusted",
    }
    with pytest.raises(bc.InputError, match="shape"):
        bc.compare(model, reference=as_tree(right[:, :5]))


def test_a_time_limit_fails_a_method_and_gives_no_partial_result(small):
    fit = bc.fit(small[0], method=bc.NUTS(draws=1_000_000), time_limit=0.5)
    assert fit.verdict == "failed"
    assert "time limit" in fit.reasons[0]
    with pytest.raises(bc.InputError, match="no result"):
        fit.summary()


def test_nothing_dense_is_built_for_many_parameters_unless_named():
    model, mean, covariance = hierarchy(450)
    result = bc.compare(model, var_names=["mean", "total"], seed=1)
    assert result.table()["verdict"].tolist() == [
        "unavailable",
        "trusted",
        "untrusted",
        "unavailable",
    ]
    assert result["nuts"].summary().loc["mean", "sd"] == pytest.approx(
        covariance[0, 0] ** 0.5, rel=0.1
    )
    assert result["advi"].summary().loc["mean", "mean"] == pytest.approx(mean[0], abs=0.01)


def test_a_second_mode_is_weighed_or_reported():
    with pm.Model() as model:
        pm.NormalMixture("x", w=[0.7, 0.3], mu=[-8.0, 8.0], sigma=[0.5, 0.5])
    truth = stats.Mixture(
        [stats.Normal(mu=at, sigma=0.5) for at in (-8.0, 8.0)], weights=[0.7, 0.3]
    )
    fit = bc.fit(model, seed=1)
    assert fit.verdict == "trusted"
    assert fit.summary()["mean"].item() == pytest.approx(
        truth.mean(), abs=0.1 * truth.standard_deviation()
    )
    for method in "nuts", "advi", "laplace":
        assert bc.fit(model, method=method, seed=1).verdict == "untrusted"


def test_unknown_names_are_refused(small):
    with pytest.raises(bc.InputError, match="Did you mean 'total'"):
        bc.compare(small[0], var_names=["totl"])


def test_free_variables_that_were_not_chosen_are_kept_unreported(small):
    fit = bc.fit(small[0], var_names=["total"], seed=1)
    kept = fit.idata["working_posterior"]
    assert list(fit.summary().index) == ["total"]
    assert kept["effect"].dims == ("chain", "draw", "unit") and "mean" in kept
    np.testing.assert_allclose(kept["effect"].sum("unit"), fit.idata["posterior"]["total"])
