"""What people try first, and the mistakes that they make."""

import re

import pandas as pd
import pytest

import bayescheck as bc


@pytest.mark.parametrize(
    ("model", "advice"),
    [("sales.csv", "--data sales.csv"), ("fit.nc", "bc.load"), ("y ~ x", "bc.Regression")],
)
def test_something_else_in_the_models_place_is_named(model, advice):
    with pytest.raises(bc.InputError, match=advice):
        bc.fit(model)


@pytest.mark.parametrize(("line", "advice"), [("draws = 50", "[nuts]"), ("seed = 1", "--seed")])
def test_a_misplaced_key_is_told_where_to_go(line, advice, tmp_path):
    (tmp_path / "m.toml").write_text(f'model = "coin"\nheads = 7\ntails = 3\n{line}\n')
    with pytest.raises(bc.InputError, match=re.escape(advice)):
        bc.read_model(tmp_path / "m.toml")


@pytest.mark.parametrize(
    ("family", "advice"),
    [("Gaussian", "mean 'normal'"), ("logit", "mean 'bernoulli'"), ("binomial", "bernoulli")],
)
def test_another_tools_family_leads_to_ours(family, advice):
    with pytest.raises(bc.InputError, match=advice):
        bc.Regression("y ~ x", family=family)


def test_a_fit_tells_of_dropped_rows_once(study_table):
    gappy = study_table.assign(x=study_table["x"].where(study_table.index > 1))
    fit = bc.fit(bc.Regression("y ~ x"), gappy, seed=1)
    assert any("Dropped 2 of 40" in note for note in fit.notes)
    assert repr(fit).count("Dropped") == 1


@pytest.mark.parametrize(
    ("formula", "baselines"),
    [("y ~ rater + site", {"rater": "r1", "site": "s0"}), ("y ~ 0 + rater", {})],
)
def test_outputs_name_the_level_that_has_no_coefficient(formula, baselines, study_table, tmp_path):
    model = bc.Regression(formula, baseline={"rater": "r1"})
    bc.fit(model, study_table, seed=1).save(tmp_path / "fit.nc")
    fit = bc.load(tmp_path / "fit.nc")
    assert fit.to_json()["baselines"] == baselines
    assert ("compared with rater = r1, site = s0." in repr(fit)) == bool(baselines)


def test_new_rows_may_be_a_list_of_dicts(study_table):
    fit = bc.fit(bc.Regression("y ~ x + rater"), study_table, seed=1)
    rows = [{"x": 1, "rater": "r2"}, {"rater": "r0", "x": 4}]
    pd.testing.assert_frame_equal(fit.predict(rows), fit.predict(pd.DataFrame(rows)))


def test_with_no_result_nothing_is_said_to_be_judged(study_table):
    model = bc.Regression("y ~ x")
    comparison = bc.compare(model, study_table, ["exact", "exact"], seed=1, time_limit=1e-9)
    assert comparison.answer == "There is no result from exact and exact_2."
