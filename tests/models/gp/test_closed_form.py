import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, DotProduct, ExpSineSquared, Matern

import bayescheck as bc

pytestmark = pytest.mark.filterwarnings("ignore:divide by zero:RuntimeWarning:sklearn")

AMPLITUDE, SIGMA = 1.3, 0.25
SCALE = ConstantKernel(AMPLITUDE**2)
KERNELS = {
    "rbf": SCALE * RBF(0.8),
    "matern12": SCALE * Matern(0.8, nu=0.5),
    "matern32": SCALE * Matern(0.8, nu=1.5),
    "matern52": SCALE * Matern(0.8, nu=2.5),
    "periodic(period=3)": SCALE * ExpSineSquared(0.8, 3),
    "linear": SCALE * DotProduct(0),
    "linear + matern32 + periodic(period=3) * rbf": SCALE
    * (DotProduct(0) + Matern(0.8, nu=1.5) + ExpSineSquared(0.8, 3) * RBF(0.8)),
    "(rbf + linear) * matern52": SCALE * (RBF(0.8) + DotProduct(0)) * Matern(0.8, nu=2.5),
}


def assert_matches(model, data, kernel, inputs, method="exact"):
    theirs = GaussianProcessRegressor(kernel, alpha=SIGMA**2, optimizer=None)
    theirs.fit(data[inputs], data["y"])
    new = pd.concat([data[inputs][:5], data[inputs] * 1.3 - 1], ignore_index=True)
    mean, sd = theirs.predict(new, return_std=True)
    fit = bc.fit(model, data, method=method, seed=0)
    ours = fit.predict(new)
    np.testing.assert_allclose(ours["mean"], mean, atol=1e-7, rtol=0)
    np.testing.assert_allclose(ours["sd_epistemic"], sd, atol=1e-7, rtol=0)
    if method == "exact":
        evidence = theirs.log_marginal_likelihood_value_
        assert fit.diagnostics["log_evidence"] == pytest.approx(evidence, abs=1e-7)
        np.testing.assert_allclose(fit.summary()["sd"]["f[0]":"f[4]"], sd[:5], atol=1e-7, rtol=0)


@pytest.mark.parametrize("method", ["exact", "map"])
@pytest.mark.parametrize("text", KERNELS)
def test_fixed_hyperparameters_match_scikit_learn(wave, text, method):
    priors = {"intercept": 0, "amplitude": AMPLITUDE, "sigma": SIGMA}
    priors |= {"lengthscale": 0.8} if text != "linear" else {}
    data = pd.concat([wave(70), wave(70)[:4].assign(y=0.5)], ignore_index=True)
    assert_matches(bc.GP("y ~ x", kernel=text, priors=priors), data, KERNELS[text], ["x"], method)


def test_each_input_has_its_own_length_scale(wave):
    priors = {"lengthscale[x]": 2, "lengthscale[z]": 0.5, "amplitude": AMPLITUDE, "sigma": SIGMA}
    model = bc.GP("y ~ 0 + x + z", kernel="matern32", priors=priors)
    assert_matches(model, wave(40), SCALE * Matern([2, 0.5], nu=1.5), ["x", "z"])


def test_a_normal_intercept_is_a_constant_kernel(wave):
    priors = {"intercept": "Normal(0, 2)", "lengthscale": 1, "amplitude": AMPLITUDE, "sigma": SIGMA}
    assert_matches(
        bc.GP("y ~ x", priors=priors), wave(30), ConstantKernel(4) + SCALE * RBF(), ["x"]
    )


def test_one_noiseless_point():
    model = bc.GP("y ~ x", priors={"intercept": 0, "lengthscale": 1, "amplitude": 1, "sigma": 0})
    fit = bc.fit(model, pd.DataFrame({"x": [0.0], "y": [1.0]}))
    x = np.array([0.0, 1, 2])
    table = fit.predict(pd.DataFrame({"x": x}))
    assert (fit.method, fit.verdict) == ("exact", "trusted")
    np.testing.assert_allclose(table["mean"], np.exp(-(x**2) / 2), atol=1e-9, rtol=0)
    np.testing.assert_allclose(table["sd"], np.sqrt(1 - np.exp(-(x**2))), atol=1e-9, rtol=0)


def test_quadrature_matches_a_plain_sum(wave):
    data = wave(12)
    priors = {"intercept": "Normal(0, 1)", "lengthscale": "Gamma(6, 4)", "sigma": "Gamma(6, 15)"}
    fit = bc.fit(bc.GP("y ~ x", priors=priors | {"amplitude": 1}), data, method="exact", seed=0)
    logs = np.linspace(-3.5, 2.5, 70)
    lengths, sigmas = (grid.ravel() for grid in np.meshgrid(np.exp(logs), np.exp(logs - 1)))
    x = data[["x"]].to_numpy()
    mass = [
        stats.multivariate_normal.pdf(data["y"], cov=1 + RBF(length)(x) + sigma**2 * np.eye(12))
        for length, sigma in zip(lengths, sigmas, strict=True)
    ]
    mass *= stats.gamma.pdf(lengths, 6, scale=1 / 4) * stats.gamma.pdf(sigmas, 6, scale=1 / 15)
    mass *= lengths * sigmas * (logs[1] - logs[0]) ** 2
    assert fit.diagnostics["log_evidence"] == pytest.approx(np.log(mass.sum()), abs=1e-3)
    for name, nodes in ("lengthscale", lengths), ("sigma", sigmas):
        found = fit.summary().loc[name]
        assert abs(found["mean"] - np.average(nodes, weights=mass)) < 1e-3 * found["sd"]


def test_leaving_one_out_equals_refitting(wave):
    data = wave(15)
    priors = {"intercept": "Normal(0, 1)", "lengthscale": 1, "amplitude": 1, "sigma": 0.3}
    model = bc.GP("y ~ x", priors=priors)
    whole, rest = model.bind(data).exact(), model.bind(data.drop(4)).exact()
    assert whole.leave_one_out()[4] == pytest.approx(whole.log_evidence - rest.log_evidence)


def test_map_is_the_marginal_likelihoods_maximum(wave):
    data = wave(20)
    priors = {"intercept": 0, "lengthscale": "Uniform(0.05, 20)"}
    model = bc.GP("y ~ x", priors=priors | {"amplitude": "HalfFlat()", "sigma": SIGMA})
    mode = bc.fit(model, data, method="map", seed=0).summary()["mode"]
    theirs = GaussianProcessRegressor(ConstantKernel() * RBF(), alpha=SIGMA**2)
    variance, length = np.exp(theirs.fit(data[["x"]], data["y"]).kernel_.theta)
    np.testing.assert_allclose(mode[:2], [length, variance**0.5], rtol=1e-4)


def test_map_reports_a_second_mode():
    x = np.linspace(0, 10, 20)
    data = pd.DataFrame({"x": x, "y": 0.3 * x + 0.6 * np.sin(3 * x)})
    priors = {"lengthscale": "LogNormal(0.7, 1.5)", "sigma": "LogNormal(-1, 0.35)"}
    fit = bc.fit(bc.GP("y ~ x", priors=priors), data, method="map", seed=0)
    assert any("second mode" in note for note in fit.notes)


def test_an_unknown_period_is_found():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 50, 80)
    data = pd.DataFrame({"x": x, "y": np.sin(2 * np.pi * x / 3.7) + 0.2 * rng.normal(size=80)})
    fit = bc.fit(bc.GP("y ~ x", kernel="periodic"), data, method="map", seed=0)
    assert fit.summary().loc["period", "mode"] == pytest.approx(3.7, abs=0.02)
