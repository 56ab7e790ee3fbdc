import numpy as np
import pandas as pd
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

import bayescheck as bc

FIXED = {"intercept": 0, "lengthscale": 1.5, "amplitude": 1, "sigma": 0.3}


def test_far_from_the_data_predictions_return_to_the_prior(exact_fit):
    summary = exact_fit.summary()
    far = exact_fit.predict(pd.DataFrame({"x": [1e4]})).iloc[0]
    variance = np.sum(summary.loc["amplitude", ["mean", "sd"]] ** 2)
    assert far["mean"] == pytest.approx(summary.loc["intercept", "mean"], abs=1e-3)
    assert far["sd_epistemic"] ** 2 == pytest.approx(
        variance + summary.loc["intercept", "sd"] ** 2, rel=1e-2
    )


@pytest.mark.parametrize("points", [12, 700])
def test_a_total_over_a_path_has_the_joint_spread(wave, points):
    data, new, draws = wave(40), pd.DataFrame({"x": np.linspace(9, 15, points)}), 4000
    fit = bc.fit(bc.GP("y ~ x", priors=FIXED), data, method="exact", seed=0)
    theirs = GaussianProcessRegressor(RBF(1.5), alpha=0.09, optimizer=None)
    mean, covariance = theirs.fit(data[["x"]], data["y"]).predict(new, return_cov=True)
    totals, sd = fit.predict_draws(new, draws, noise=False).sum(axis=1), covariance.sum() ** 0.5
    assert abs(totals.mean() - mean.sum()) < 4 * sd / draws**0.5
    assert totals.std() == pytest.approx(sd, rel=4 / (2 * draws) ** 0.5)


def test_prior_draws_follow_the_true_kernel_between_the_inducing_points(wave):
    data, rng, draws = wave(60), np.random.default_rng(0), 1500
    target = bc.GP("y ~ x", priors=FIXED | {"lengthscale": "LogNormal(-0.5, 1)"}).bind(data)
    values = target.prior_draws(draws, rng)
    f = target.latent_draws(values, target.table.frame, rng).mean
    steps = np.diff(data["x"]) / values[:, :1]
    excess = np.sum(np.diff(f) ** 2 - 2 * (1 - np.exp(-(steps**2) / 2)), axis=1)
    assert target.process.inducing.size < 50
    assert abs(excess.mean()) < 4 * excess.std() / draws**0.5
    np.testing.assert_array_equal(f, target.layout.unpack(values)["f"])


def test_a_refit_keeps_the_priors_and_the_rows_names(exact_fit):
    part = exact_fit.target.refit(np.arange(10, 40))
    assert part.description.priors == exact_fit.target.description.priors
    assert part.layout.labels[4:6] == ("f[10]", "f[11]")
