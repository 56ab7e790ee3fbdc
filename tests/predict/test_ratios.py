"""`ratio` and `lift` are of the outcome itself, whatever the left side does to it."""

import numpy as np
import pandas as pd
import pytest

import bayescheck as bc


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, arm = rng.normal(size=300), np.resize(["a", "b"], 300)
    y = np.exp(0.5 + 0.3 * x + 0.5 * (arm == "b") + rng.normal(0, 0.4, 300))
    return pd.DataFrame({"x": x, "arm": arm, "y": y, "n": rng.uniform(1, 2, 300)})


def effects(left, table):
    fit = bc.fit(bc.Regression(f"{left} ~ x + arm"), table, seed=1)
    return fit, fit.effects("arm").table().loc["b"]


@pytest.mark.parametrize(
    ("left", "base"),
    [("log(y)", np.e), ("log10(100 * y)", 10), ("log2(y / 1e6)", 2), ("log(y / n)", np.e)],
)
def test_under_a_logarithm_the_ratio_is_the_coefficients_antilog_in_any_unit(left, base, table):
    fit, found = effects(left, table)
    own = fit.summary().loc["coef[arm=b]"]
    # From 4,000 draws or more, a 2.5% point errs by 0.04 sd.
    np.testing.assert_allclose(
        np.log(found[["ratio", "ratio_lower", "ratio_upper"]]) / np.log(base),
        own[["mean", "lower", "upper"]],
        atol=4 * 0.043 * own["sd"],
    )
    assert found["lift"] == pytest.approx(found["ratio"] - 1)
    assert found["difference"] == pytest.approx(own["mean"])


@pytest.mark.parametrize(
    ("left", "undo"),
    [
        ("sqrt(y)", lambda z, y: z**2),
        ("log1p(y)", lambda z, y: np.expm1(z)),
        ("log(y + 3)", lambda z, y: np.exp(z) - 3),
        ("scale(y)", lambda z, y: z * y.std() + y.mean()),
        ("scale(log(y))", lambda z, y: np.exp(z * np.log(y).std() + np.log(y).mean())),
        ("I(32 - 1.8 * y)", lambda z, y: (32 - z) / 1.8),
        ("I(y**(1/3))", lambda z, y: z**3),
        ("log(y / (20 - y))", lambda z, y: 20 / (1 + np.exp(-z))),
    ],
)
def test_the_ratio_is_that_of_simulated_outcomes(left, undo, table):
    fit, found = effects(left, table)
    a, b = (
        undo(fit.predict_draws(table.assign(arm=arm), 4000, seed=seed), table["y"]).mean(axis=1)
        for seed, arm in enumerate("ab")
    )
    error = np.hypot(a.std() / a.mean(), b.std() / b.mean()) / 4000**0.5
    assert found["ratio"] == pytest.approx(b.mean() / a.mean(), rel=4 * 1.6 * error)


@pytest.mark.parametrize("left", ["I(log(y) + log(n) + 9)", "I(sin(y) + 5)", "I(sqrt(y) + y)"])
def test_a_scale_with_no_zero_and_no_inverse_has_no_ratio(left, table):
    assert not {"ratio", "lift"} & set(effects(left, table)[1].index)


def test_a_real_wage_ratio_is_the_same_in_dollars_and_cents(references):
    wages = pd.read_csv(references / "studies" / "wage_gamma" / "data.csv.gz")
    for unit in 1, 100:
        model = bc.Regression("log(wage) ~ age + education")
        fit = bc.fit(model, wages.assign(wage=wages["wage"] * unit), seed=1)
        assert fit.effects("education").table()["ratio"].iloc[-1] == pytest.approx(1.72, abs=0.01)
