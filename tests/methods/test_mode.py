"""`map` against scikit-learn and statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn import linear_model
from sklearn.datasets import load_diabetes

import bayescheck as bc

FLAT = {"intercept": "Flat()", "coef": "Flat()"}


def mode(model, table=None):
    fit = bc.fit(model, table, "map", seed=1)
    assert fit.verdict == "point", fit.reasons
    return fit.summary()["mode"]


def weights(modes):
    return modes[modes.index.str.startswith(("intercept", "coef"))].to_numpy()


@pytest.fixture(scope="module")
def diabetes():
    return load_diabetes(as_frame=True, scaled=False).frame


@pytest.mark.parametrize(
    ("prior", "heads", "expected"),
    [("Beta(2, 2)", 7, 8 / 12), ("Beta(1, 1)", 7, 0.7), ("Beta(1, 1)", 0, 0.0)],
)
def test_the_coins_mode_has_no_jacobian(prior, heads, expected):
    coin = bc.Coin(heads, 10 - heads, priors={"theta": prior})
    assert mode(coin)["theta"] == pytest.approx(expected, abs=1e-6)


def test_a_density_with_no_bound_has_no_mode():
    fit = bc.fit(bc.Coin(0, 5, priors={"theta": "Beta(0.5, 0.5)"}), method="map")
    assert fit.verdict == "unavailable"


@pytest.mark.parametrize("penalty", [0.1, 300.0])
def test_ridge_is_scikit_learns(penalty, diabetes):
    peer = linear_model.Ridge(alpha=penalty).fit(diabetes.drop(columns="target"), diabetes.target)
    ours = weights(mode(bc.Ridge("target ~ .", penalty=penalty), diabetes))
    np.testing.assert_allclose(ours, [peer.intercept_, *peer.coef_], atol=1e-6)


@pytest.mark.parametrize(("rows", "penalty"), [(442, 3e3), (442, 6e4), (442, 1e7), (8, 200.0)])
def test_the_lasso_is_scikit_learns_with_the_same_zeros(rows, penalty, diabetes):
    table = diabetes.head(rows)
    peer = linear_model.Lasso(alpha=penalty / (2 * rows), tol=1e-15, max_iter=1_000_000)
    peer.fit(table.drop(columns="target"), table.target)
    ours = weights(mode(bc.Lasso("target ~ .", penalty=penalty), table))
    assert (peer.coef_ == 0).any()
    np.testing.assert_array_equal(ours[1:] == 0, peer.coef_ == 0)
    np.testing.assert_allclose(ours, [peer.intercept_, *peer.coef_], atol=1e-6)


def test_a_path_is_scikit_learns_at_every_penalty(diabetes):
    path = bc.path(bc.Lasso("target ~ ."), diabetes)
    coefficients = path.filter(like="coef")
    assert (coefficients.iloc[0] == 0).all()
    assert (coefficients.iloc[-1] != 0).all()
    for penalty in path.index[[5, 20]]:
        peer = linear_model.Lasso(alpha=penalty / (2 * 442), tol=1e-15, max_iter=1_000_000)
        peer.fit(diabetes.drop(columns="target"), diabetes.target)
        np.testing.assert_allclose(coefficients.loc[penalty], peer.coef_, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "penalty", "alpha"),
    [
        (bc.Ridge("y ~ x + w", priors={"coef": bc.Normal(0, 2**0.5), "sigma": 2}), 2, 2),
        (bc.Ridge("y ~ x + w", priors={"coef": bc.Normal(0, 0.5**0.5), "sigma": 2}), 8, 8),
        (bc.Lasso("y ~ x", priors={"coef": bc.Laplace(0, 0.5), "sigma": 2}), 16, 16 / 80),
    ],
)
def test_a_prior_shows_its_penalty(model, penalty, alpha, study_table):
    diagnostics = bc.fit(model, study_table, "exact").diagnostics
    assert (diagnostics["penalty"], diagnostics["sklearn_alpha"]) == pytest.approx((penalty, alpha))


def test_squared_error_is_least_squares(diabetes):
    modes = mode(bc.Regression("target ~ .", priors=FLAT | {"sigma": "HalfFlat()"}), diabetes)
    peer = sm.OLS(diabetes.target, sm.add_constant(diabetes.drop(columns="target"))).fit()
    np.testing.assert_allclose(weights(modes), peer.params, atol=1e-6)
    assert modes["sigma"] ** 2 == pytest.approx(peer.ssr / 442, rel=1e-8)


def test_absolute_error_is_median_regression(diabetes):
    model = bc.Regression("target ~ .", family="laplace", priors=FLAT | {"sigma": "HalfFlat()"})
    modes, design = mode(model, diabetes), sm.add_constant(diabetes.drop(columns="target"))
    peer = linear_model.QuantileRegressor(alpha=0, fit_intercept=False).fit(design, diabetes.target)
    least = np.abs(diabetes.target - peer.predict(design)).mean()
    assert np.abs(diabetes.target - design @ weights(modes)).mean() == pytest.approx(
        least, abs=1e-6
    )
    assert modes["sigma"] == pytest.approx(least, abs=1e-5)


def test_links_are_maximum_likelihood(study_table):
    design = sm.add_constant(study_table[["x", "w"]])
    exposure = np.log(study_table.days)
    for formula, keywords, peer in [
        ("passed", {"family": "bernoulli"}, sm.Logit(study_table.passed == "yes", design)),
        ("grade", {"family": "categorical"}, sm.MNLogit(study_table.grade, design)),
        (
            "events",
            {"family": "poisson", "offset": "log(days)"},
            sm.Poisson(study_table.events, design, offset=exposure),
        ),
    ]:
        modes = mode(bc.Regression(f"{formula} ~ x + w", priors=FLAT, **keywords), study_table)
        np.testing.assert_allclose(modes, np.ravel(peer.fit(disp=0, tol=1e-12).params), atol=1e-6)


def test_group_scales_are_restricted_maximum_likelihood():
    rng = np.random.default_rng(3)
    site = rng.integers(12, size=200)
    table = pd.DataFrame({"site": site, "x": rng.normal(size=200)})
    table["y"] = 2 + table.x + rng.normal(0, 0.8, 12)[site] + rng.normal(size=200)
    priors = FLAT | {"sigma": "HalfFlat()", "group_sd[site]": "HalfFlat()"}
    modes = mode(bc.Regression("y ~ x + (1 | site)", priors=priors), table)
    peer = smf.mixedlm("y ~ x", table, groups="site").fit(reml=True, gtol=1e-9)
    np.testing.assert_allclose(weights(modes), peer.fe_params, atol=1e-6)
    assert modes["sigma"] ** 2 == pytest.approx(peer.scale, rel=1e-5)
    assert modes["group_sd[site]"] ** 2 == pytest.approx(peer.cov_re.iloc[0, 0], rel=1e-5)
    assert modes["group[site=3]"] == pytest.approx(peer.random_effects[3].item(), abs=1e-5)
