"""`map` for lassos and ridges with more columns than rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn import linear_model

import bayescheck as bc
from bayescheck.models.additive import densities


@pytest.fixture(autouse=True)
def no_dense_work(monkeypatch):
    """A pilot fit factorises a matrix over all the columns, which is what took a minute."""
    monkeypatch.setattr(densities, "fit_pilot", lambda *_: pytest.fail("it fitted a pilot"))


def wide(rows, columns, shared=0.0):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(rows, columns)) + shared * rng.normal(size=(rows, 1))
    return x, 3 + x[:, :5].sum(axis=1) + rng.normal(size=rows)


def fitted(model, x, y):
    return bc.fit(model, pd.DataFrame(x).add_prefix("x").assign(y=y), "map", seed=1)


def weights(fit):
    assert fit.verdict == "point", fit.reasons
    return fit.summary()["mode"].filter(regex="intercept|coef").to_numpy()


@pytest.mark.parametrize(
    ("rows", "columns", "shared", "penalty"), [(500, 4000, 0, 100.0), (40, 300, 1, 0.5)]
)
def test_a_wide_lasso_is_scikit_learns(rows, columns, shared, penalty):
    x, y = wide(rows, columns, shared)
    peer = linear_model.Lasso(penalty / (2 * rows), tol=1e-14, max_iter=1_000_000).fit(x, y)
    ours = weights(fitted(bc.Lasso("y ~ .", penalty=penalty), x, y))
    np.testing.assert_array_equal(ours[1:] == 0, peer.coef_ == 0)
    np.testing.assert_allclose(ours, [peer.intercept_, *peer.coef_], atol=1e-7)


def test_a_wide_ridge_is_scikit_learns():
    x, y = wide(50, 2100)
    peer = linear_model.Ridge(10.0).fit(x, y)
    ours = weights(fitted(bc.Ridge("y ~ .", penalty=10), x, y))
    np.testing.assert_allclose(ours, [peer.intercept_, *peer.coef_], atol=1e-8)


@pytest.mark.parametrize("family", ["bernoulli", "poisson", "categorical"])
def test_a_wide_lasso_with_a_link_meets_the_conditions_for_a_maximum(family):
    x, signal = wide(80, 2100)
    y = {
        "bernoulli": (signal > 3).astype(int),
        "poisson": np.round(np.exp(signal / 2)),
        "categorical": np.digitize(signal, [2, 4]),
    }[family]
    found = weights(fitted(bc.Lasso("y ~ .", family=family, penalty=8), x, y)).reshape(2101, -1)
    eta = found[0] + x @ found[1:]
    if family == "categorical":
        residuals = (np.eye(3)[y] - special.softmax(np.pad(eta, ((0, 0), (1, 0))), axis=1))[:, 1:]
    else:
        residuals = y[:, None] - (special.expit if family == "bernoulli" else np.exp)(eta)
    pulls, used = 2 * x.T @ residuals, found[1:] != 0
    assert used.sum() > 5
    np.testing.assert_allclose(residuals.sum(axis=0), 0, atol=1e-6)
    np.testing.assert_allclose(pulls[used], 8 * np.sign(found[1:][used]), atol=1e-6)
    assert np.abs(pulls[~used]).max() < 8


def test_a_stated_prior_off_zero_holds_weights_at_its_centre_and_gives_the_joint_density():
    x, y = wide(60, 8)
    priors = {"intercept": "Normal(0, 10)", "coef": "Laplace(0.1, 0.05)", "sigma": "HalfNormal(2)"}
    fit = fitted(bc.Lasso("y ~ .", priors=priors), x, y)

    def joint(at):
        return (
            stats.norm.logpdf(y, at[0] + x @ at[1:-1], at[-1]).sum()
            + stats.norm.logpdf(at[0], 0, 10)
            + stats.laplace.logpdf(at[1:-1], 0.1, 0.05).sum()
            + stats.halfnorm.logpdf(at[-1], scale=2)
        )

    mode = fit.summary()["mode"].to_numpy()
    assert (mode == 0.1).any()
    assert fit.diagnostics["log_density"] == pytest.approx(joint(mode), abs=1e-9)
    nudges = 1e-5 * np.vstack([np.eye(10), -np.eye(10)])
    assert all(joint(mode + nudge) < joint(mode) for nudge in nudges)


def test_equal_columns_share_the_weight_that_one_would_have():
    x, y = wide(60, 6)
    alone = weights(fitted(bc.Lasso("y ~ .", penalty=10), x, y))
    twice = weights(fitted(bc.Lasso("y ~ .", penalty=10), np.hstack([x, x]), y))
    np.testing.assert_allclose(twice[1:7] + twice[7:], alone[1:], atol=1e-7)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (bc.Lasso("y ~ ."), "learned scale"),
        (bc.Regression("y ~ ."), "above the limit of 2,000"),
        (bc.Lasso("y ~ .", priors={"coef": "Laplace(0, 5)"}), "sigma runs to zero"),
    ],
)
def test_what_has_no_mode_to_find_is_refused_before_any_dense_work(model, reason):
    fit = fitted(model, *wide(30, 2100))
    assert fit.verdict == "unavailable"
    assert reason in fit.reasons[0]
