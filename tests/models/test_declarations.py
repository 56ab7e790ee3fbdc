"""Bad declarations and tables are refused with their cause, and defaults ignore units."""

import numpy as np
import pandas as pd
import pytest

import bayescheck as bc

FLAT = {"intercept": "Flat()", "coef": "Flat()"}


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda: bc.Regression("y ~ x", famly="poisson"), "Did you mean 'family'"),
        (lambda: bc.Regression("y ~ x", prior={"sigma": 1}), "Did you mean 'priors'"),
        (lambda: bc.Regression("y ~ x", family="poison"), "Did you mean 'poisson'"),
        (lambda: bc.Regression("y ~ x", family="binomial"), "trials"),
        (lambda: bc.Regression(), "needs 'formula'"),
        (lambda: bc.Ridge("y ~ x", penalty=-1), "penalty should be greater than 0"),
        (lambda: bc.Coin(heads=-1, tails=2), "heads"),
        (lambda: bc.Coin(heads=3), "tails"),
        (lambda: bc.NUTS(draw=10), "Did you mean 'draws'"),
    ],
)
def test_a_bad_declaration_is_refused_at_once(declare, cause):
    with pytest.raises(bc.InputError, match=cause):
        declare()


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (bc.Regression("y ~ days", priors={"coef[dyas]": 1}), r"Did you mean 'coef\[days\]'"),
        (bc.Regression("y ~ x", priors={"sigma": "Normal(0, 1)"}), "sigma must be positive"),
        (bc.Regression("y ~ x", priors={"sigma": 0}), "sigma must be positive"),
        (bc.Regression("y ~ x", nuts={"drawz": 5}), "Did you mean 'draws'"),
        (bc.Regression("y ~ x", nutz={"draws": 5}), "Did you mean 'nuts'"),
        (bc.Regression("y ~ x + twin", priors=FLAT), "'x', 'twin'"),
        (bc.Regression("y ~ x + n"), "'n' has the same value"),
        (bc.Regression("n ~ x"), "'n' has the same value"),
        (bc.Regression("twin ~ x"), "fits 'twin' perfectly"),
        (bc.Regression("passed ~ x"), "bernoulli"),
        (bc.Regression("grade ~ x", family="bernoulli"), "categorical"),
        (bc.Regression("passed ~ x", family="bernoulli", success="maybe"), "'maybe'"),
        (bc.Regression("y ~ x", family="poisson"), "whole numbers"),
        (bc.Regression("events ~ x", family="binomial", trials="n"), "'events' is above 'n'"),
        (bc.Regression("large ~ x", family="bernoulli", priors=FLAT), "separation"),
        (bc.Regression("large ~ x", family="categorical", priors=FLAT), "separation"),
        (bc.Regression("rare ~ rater", family="poisson", priors=FLAT), "rater=r1"),
        (bc.Ridge("y ~ x", penalty=1, priors={"coef": "Normal(0, 1)"}), "not both"),
        (bc.Lasso("y ~ x", priors={"coef": "Normal(0, 1)"}), "Laplace"),
        (bc.Coin(column="passed", priors={"theta": "Normal(0, 1)"}), "between 0 and 1"),
    ],
)
def test_a_model_that_does_not_suit_its_table_is_refused(model, cause, study_table):
    table = study_table.assign(
        twin=study_table.x,
        large=study_table.x > 3,
        rare=(study_table.events + 1) * (study_table.rater != "r1"),
    )
    with pytest.raises(bc.InputError, match=cause):
        bc.fit(model, table)


def test_one_row_is_a_message_under_default_priors_and_a_fit_under_stated_ones():
    row = pd.DataFrame({"x": [1.0], "y": [2.0]})
    with pytest.raises(bc.InputError, match="same value"):
        bc.fit(bc.Regression("y ~ x"), row)
    priors = {"intercept": "Normal(0, 1)", "coef": "Normal(0, 1)", "sigma": 1}
    means = bc.fit(bc.Regression("y ~ x", priors=priors), row).summary()["mean"]
    np.testing.assert_allclose(means, 2 / 3)


def test_identical_predictors_share_an_effect_under_proper_priors(study_table):
    means = bc.fit(bc.Regression("y ~ x + twin"), study_table.assign(twin=study_table.x)).summary()
    assert means.loc["coef[x]", "mean"] == pytest.approx(means.loc["coef[twin]", "mean"])


@pytest.mark.parametrize("kind", [bc.Regression, bc.Ridge])
def test_units_origins_and_row_order_change_nothing_else(kind, study_table):
    changed = study_table.assign(x=study_table.x * 1e4 + 1e7, y=study_table.y / 1000 - 5).iloc[::-1]
    before, after = (bc.fit(kind("y ~ x + w"), table).summary() for table in (study_table, changed))
    for name, unit in {"coef[x]": 1e-7, "coef[w]": 1e-3, "sigma": 1e-3}.items():
        np.testing.assert_allclose(
            after.loc[name, ["mean", "sd"]], unit * before.loc[name, ["mean", "sd"]], rtol=1e-4
        )


def test_outputs_name_the_success_and_the_reference_class(study_table):
    binary = bc.Regression("passed ~ x", family="bernoulli", success="No").bind(study_table)
    assert binary.description.facts == {"success": "no"}
    np.testing.assert_array_equal(binary.y, study_table.passed == "no")
    classes = bc.Regression("grade ~ x", family="categorical", baseline={"grade": "b"})
    target = classes.bind(study_table)
    assert target.description.notes == ("The reference class is grade = b.",)
    assert target.layout.labels == ("intercept[a]", "intercept[c]", "coef[x, a]", "coef[x, c]")


def test_a_dot_leaves_out_the_trials(study_table):
    model = bc.Regression("hits ~ .", family="binomial", trials="n")
    assert model.bind(study_table[["hits", "n", "x"]]).layout.labels == ("intercept", "coef[x]")


def test_counts_and_flips_are_the_same_coin(study_table):
    heads = int((study_table.passed == "yes").sum())
    counts = pd.DataFrame({"won": [heads - 2, 2], "played": [30, 10]})
    fits = [
        bc.fit(bc.Coin(heads, 40 - heads)),
        bc.fit(bc.Coin(column="passed"), study_table),
        bc.fit(bc.Coin(heads="won", trials="played"), counts),
    ]
    assert [fit.summary()["mean"].item() for fit in fits] == pytest.approx([(heads + 1) / 42] * 3)
