"""What the data cannot tell is said, and a sound design is left alone."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import bayescheck as bc

CELLS = list(product("AB", ["north", "south", "west"]))


def trial(empty=None):
    cells = pd.DataFrame([cell for cell in CELLS if cell != empty] * 8, columns=["arm", "site"])
    rng = np.random.default_rng(0)
    return cells.assign(x=rng.uniform(0, 10, len(cells)), y=rng.normal(size=len(cells)))


def gaps(formula, table, **keywords):
    return [gap.sentence for gap in bc.Regression(formula, **keywords).bind(table).gaps()]


@pytest.mark.parametrize("empty", CELLS)
def test_an_empty_cell_is_named_with_the_effects_that_it_leaves_open(empty):
    fit = bc.fit(bc.Regression("y ~ arm * site"), trial(empty), seed=1)
    (note,) = fit.notes
    assert f"arm = {empty[0]} with site = {empty[1]}" in note and "coef[" in note
    (warning,) = fit.predict(pd.DataFrame(CELLS, columns=["arm", "site"])).attrs["notes"]
    assert "In 1 of 6 rows" in warning and "prior alone" in warning
    assert fit.predict().attrs["notes"] == []
    assert any("prior alone" in note for note in fit.effects("arm").notes)


def test_the_effects_named_are_those_that_least_squares_cannot_estimate():
    (gap,) = bc.Regression("y ~ x + arm * site").bind(trial(("A", "west"))).gaps()
    assert gap.parameters == ("coef[site=west]", "coef[arm=B:site=west]")


@pytest.mark.parametrize("family", ["normal", "poisson"])
def test_aliased_columns_are_named(family):
    table = trial().assign(y=np.arange(48) % 5, z=lambda t: 1e6 + 1.8 * t["x"], w=np.arange(48) % 7)
    (sentence,) = gaps("y ~ x + w + z", table, family=family)
    assert (
        "intercept, coef[x] and coef[z]" in sentence
        and "aliased" in sentence
        and "coef[w]" not in sentence
    )


def test_an_aliased_column_is_not_counted_as_a_parameter():
    table = trial().assign(year=lambda t: np.where(t["arm"] == "A", 1978, 1981))
    assert bc.Regression("y ~ year + I(year**2)").bind(table).maximum_likelihood()[1] == 3


@pytest.mark.parametrize(
    ("formula", "keywords", "words"),
    [
        ("y ~ x + (1 | id)", {}, "cannot tell it from sigma"),
        ("y ~ x + (1 + x | pair)", {"family": "student_t"}, "no more rows than effects"),
        ("I(y > 0) ~ x + (1 | id)", {"family": "bernoulli"}, "group_sd[id] is not identified"),
        ("count ~ (1 | id)", {"family": "negative_binomial"}, "from dispersion"),
        ("y ~ site + (1 | site)", {}, "already give each site"),
        ("y ~ x * site + (0 + x | site)", {}, "group_sd[site:x] is not identified"),
        ("y ~ (1 | site) + (1 | town)", {}, "in the same way"),
        ("y ~ size + (1 + size | site)", {}, "size never varies within a site"),
    ],
)
def test_a_group_term_that_is_not_identified_is_named(formula, keywords, words):
    table = trial().assign(id=range(48), pair=np.arange(48) // 2, count=np.arange(48) % 5)
    table = table.assign(
        town=table["site"].str.upper(), size=table["site"].map(lambda s: ord(s[0]))
    )
    (sentence,) = gaps(formula, table, **keywords)
    assert words in sentence


@pytest.mark.parametrize(
    ("formula", "keywords"),
    [
        ("y ~ x * arm * site", {}),
        ("y ~ bs(x, df=8) + (1 + x | site)", {}),
        ("y ~ x + (1 | id)", {"priors": {"sigma": 0.5}}),
        ("count ~ (1 | id) + (1 | site / arm)", {"family": "poisson"}),
        ("y ~ year + I(year**2) + I(year**3)", {}),
    ],
)
def test_a_sound_design_has_no_gap(formula, keywords):
    table = trial().assign(id=range(48), count=np.arange(48) % 5, year=2000 + np.arange(48) % 9)
    assert gaps(formula, table, **keywords) == []


@pytest.mark.parametrize(
    ("model", "x", "counted"),
    [
        (bc.Regression("y ~ x"), [5, 11, 20, -30], "In 2 of 4 rows"),
        (bc.Regression("y ~ bs(x, df=4) + I(x**4)"), [5, 11, 20], "In 1 of 3 rows"),
        (bc.Regression("y ~ log(x)"), [5, 20, 1e-9], "In 2 of 3 rows"),
        (bc.GP("y ~ x"), [5, 20], "In 1 of 2 rows"),
        (bc.NaiveBayes("arm ~ x"), [5, None, 20], "In 1 of 3 rows"),
    ],
)
def test_rows_far_outside_the_data_are_counted(model, x, counted):
    fit = bc.fit(model, trial(), "exact", seed=1)
    (note,) = fit.predict({"x": x}).attrs["notes"]
    assert counted in note and "far outside" in note and "x (" in note
    assert any("far outside" in note for note in fit.effects("x", [5, 50]).notes)
    assert not any("far outside" in note for note in fit.effects("x").notes)


def test_new_rows_like_the_old_are_seldom_called_far():
    alarms = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(rng.normal(size=(80, 3)), columns=["y", "a", "b"])
        fit = bc.fit(bc.Regression("y ~ a + b"), table[:40], "exact", seed=1)
        alarms += bool(fit.predict(table[40:]).attrs["notes"])
    assert alarms <= 3
