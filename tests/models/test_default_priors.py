"""Default priors leave the answer to the data, whatever a column's origin and unit."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special

import bayescheck as bc

HIERARCHICAL = [
    "y ~ a * b",
    "y ~ a * g",
    "y ~ a * b * c",
    "y ~ a * flag * g",
    "y ~ g / a",
    "y ~ (a + b + g)**2",
    "y ~ a + I(a**2) + I(a**3)",
    "y ~ a + b + I(a * b) + I(a * a)",
    "y ~ (a + I(a**2)) * g",
    "y ~ b + I((b / 10)**2) + a + {a * b / 3}",
    "y ~ poly(a, 3, raw=True) * flag",
    "y ~ poly(a, 2) * b",
    "y ~ bs(a, df=4) * b",
    "y ~ cr(a, df=3) * flag",
    "y ~ scale(a) * b + I(center(a)**2)",
    "y ~ 0 + g + a",
    "y ~ 0 + g * a + b",
]


def standard_table(rng, rows):
    table = pd.DataFrame({"a": rng.normal(size=rows), "b": rng.exponential(size=rows)})
    table["c"] = 0.6 * table["a"] + rng.uniform(-1, 1, rows)
    table["flag"] = rng.permutation(np.arange(rows) % 3 == 0).astype(float)
    table["g"] = rng.permutation(np.resize(["north", "north", "south", "west"], rows))
    return table


def moved(table, rng):
    """Each number in another unit, and from an origin up to 300 sds away."""
    names = ["a", "b", "c", "flag"]
    shifts = rng.choice([-1, 1], 4) * 10 ** rng.uniform(0, 2.5, 4)
    return table.assign(**((table[names] + shifts) * 10 ** rng.uniform(-3, 3, 4)))


def predictors(target):
    return target.designs[""].matrix(target.table.frame)


def signal(table, formula, rng):
    """A random function that the formula can hold, with an sd of one."""
    columns = predictors(bc.Regression(formula).bind(table.assign(y=rng.normal(size=len(table)))))
    eta = columns @ (rng.normal(size=columns.shape[1]))
    return (eta - eta.mean()) / eta.std()


@pytest.mark.parametrize("formula", HIERARCHICAL)
@pytest.mark.parametrize("kind", [bc.Regression, bc.Ridge])
def test_a_shift_or_a_change_of_unit_moves_no_prediction(formula, kind):
    rng = np.random.default_rng([1, *formula.encode()])
    table = standard_table(rng, 60)
    table["y"] = signal(table, formula, rng) + rng.normal(size=60)
    other = moved(table, rng)
    here, there = (
        bc.fit(kind(formula), rows[:40], "exact", seed=1).predict(rows) for rows in (table, other)
    )
    assert (np.abs(there["mean"] - here["mean"]) < 0.01 * here["sd_epistemic"]).all()
    np.testing.assert_allclose(there["sd_epistemic"], here["sd_epistemic"], rtol=0.01)


@pytest.mark.parametrize("formula", HIERARCHICAL)
@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_under_a_link_the_prior_of_the_predictions_is_the_same_too(formula, family):
    rng = np.random.default_rng([2, *formula.encode()])
    table = standard_table(rng, 60).assign(y=rng.integers(2, size=60))

    def prior_covariance(rows):
        model = bc.Regression(formula, family=family).bind(rows).additive
        columns = model.columns_at(model.rows)[0]
        return columns / model.linear.stand_in[1] @ columns.T

    np.testing.assert_allclose(
        prior_covariance(moved(table, rng)), prior_covariance(table), rtol=1e-5, atol=1e-4
    )


def test_uncentred_interactions_and_powers_agree_with_least_squares():
    close = 0
    for seed in range(100):
        rng = np.random.default_rng([3, seed])
        formula, rows = HIERARCHICAL[seed % len(HIERARCHICAL)], int(10 ** rng.uniform(1.7, 3))
        table = standard_table(rng, rows)
        noise = 10 ** rng.uniform(-1.5, 0.5)
        table["y"] = 50 + signal(table, formula, rng) + rng.normal(0, noise, rows)
        fit = bc.fit(bc.Regression(formula), moved(table, rng), "exact", seed=1)
        linear = fit.target.additive.linear
        design = np.c_[np.ones((rows, int(linear.has_intercept))), predictors(fit.target)]
        lengths = np.linalg.norm(design, axis=0)
        least = sm.OLS(table["y"], design / lengths).fit()
        found = fit.summary()["mean"].to_numpy()[:-1] * lengths
        close += (np.abs(found - least.params) < 0.3 * least.bse).all()
    assert close >= 98


@pytest.mark.parametrize("study", ["incinerator", "life_expectancy"])
def test_real_interactions_agree_with_r(study, references):
    folder = references / "studies" / study
    fit = bc.fit(folder / "model.toml", seed=1)
    expected = pd.DataFrame(json.loads((folder / "expected.json").read_text())["coefficients"]).T
    found = fit.summary().loc[expected.index]
    assert fit.verdict == "trusted"
    assert (np.abs(found["mean"] - expected["estimate"]) < 0.1 * expected["se"]).all()
    np.testing.assert_allclose(found["sd"], expected["se"], rtol=0.03)


def test_a_streamed_table_gets_the_same_priors():
    import dask.dataframe as dd

    rng = np.random.default_rng(4)
    table = moved(standard_table(rng, 300), rng).assign(y=rng.normal(size=300))
    model = bc.Regression("y ~ a * g + I(a**2)")
    whole, streamed = model.bind(table), model.bind(dd.from_pandas(table, npartitions=3))
    assert streamed.additive.streamed_factor is not None
    np.testing.assert_allclose(streamed.exact().moments(), whole.exact().moments(), rtol=1e-6)


def test_a_stated_prior_is_on_the_reported_coefficient_beside_centred_defaults():
    rng = np.random.default_rng(5)
    table = moved(standard_table(rng, 50), rng).assign(y=rng.normal(size=50))
    priors = {"coef[a]": "Normal(3, 0.5)", "intercept": "Normal(-1, 2)"}
    target = bc.Regression("y ~ a * b", priors=priors).bind(table)
    draws = target.prior_draws(4000, rng)[:, :2]
    assert draws.mean(axis=0) == pytest.approx([-1, 3], abs=4 * 2 / 4000**0.5)
    assert draws.std(axis=0) == pytest.approx([2, 0.5], rel=4 / 8000**0.5)


def test_a_power_that_rounding_would_hide_is_refused():
    table = {"t": 1.7e9 + np.arange(30.0), "y": np.arange(30.0) % 7}
    with pytest.raises(bc.InputError, match=r"I\(t\*\*2\).*rounding.*center"):
        bc.fit(bc.Regression("y ~ t + I(t**2)"), table)
    assert bc.fit(bc.Regression("y ~ t + I(center(t)**2)"), table, seed=1).verdict == "trusted"


@pytest.mark.parametrize("formula", ["events ~ 1", "events ~ arm", "events ~ 0 + arm"])
def test_rare_events_are_not_pulled_up(formula):
    table = {"arm": ["a", "b"], "events": [1, 2], "n": [10**6, 10**6]}
    fit = bc.fit(bc.Regression(formula, family="binomial", trials="n"), table, "exact", seed=1)
    assert fit.predict()["mean"].sum() * 10**6 == pytest.approx(3, abs=0.3)


def test_a_rare_class_is_not_pulled_up():
    table = {"kind": np.repeat(["a", "b", "c"], [20_000, 10_000, 2])}
    fit = bc.fit(bc.Regression("kind ~ 1", family="categorical"), table, "exact", seed=1)
    assert fit.predict()["p[c]"].iloc[0] * 30_002 == pytest.approx(2, abs=0.15)


@pytest.mark.parametrize("noise", [0.1, 3.0])
def test_the_horseshoe_expects_the_stated_count_at_any_noise(noise):
    """Piironen and Vehtari's effective count, Σ (1 − κ), at the prior's median scale."""
    rng, rows = np.random.default_rng(6), 200
    table = pd.DataFrame(rng.normal(size=(rows, 50))).add_prefix("x")
    table["y"] = table["x0"] + rng.normal(0, noise, rows)
    target = bc.Regression("y ~ .", priors={"coef": "Horseshoe(nonzero=2)"}).bind(table)
    draws = target.layout.unpack(target.prior_draws(4000, rng))
    reach = np.median(draws["scale"] / draws["sigma"]) * rows**0.5
    # A half-Cauchy's sample median errs by π / (2 √draws) of itself.
    assert 50 * reach / (1 + reach) == pytest.approx(2, rel=4 * np.pi / 2 / 4000**0.5)


def test_under_a_link_the_horseshoe_takes_the_noise_of_the_family():
    rng = np.random.default_rng(7)
    table = pd.DataFrame(rng.normal(size=(400, 10))).add_prefix("x").assign(y=np.arange(400) < 40)
    model = bc.Regression("y ~ .", family="bernoulli", priors={"coef": "Horseshoe(nonzero=2)"})
    chance = special.expit(np.log(40.5 / 360.5))
    expected = 2 / 8 / np.sqrt(chance * (1 - chance) * 400)
    assert model.bind(table).description.priors["scale"] == str(bc.HalfCauchy(expected))
