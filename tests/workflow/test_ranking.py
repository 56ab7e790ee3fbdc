import json

import numpy as np
import pandas as pd
import pytest

import bayescheck as bc


@pytest.fixture(scope="module")
def cubic():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 80)
    return pd.DataFrame({"x": x, "y": x**3 - x + rng.normal(0, 0.5, 80)})


def polynomials(*degrees):
    return {f"degree {degree}": bc.Regression(f"y ~ poly(x, {degree})") for degree in degrees}


def test_a_cubic_rejects_low_degrees_and_does_not_prefer_the_highest(cubic):
    ranking = bc.rank(polynomials(*range(1, 11)), cubic, seed=1)
    table = ranking.table()
    assert set(table.index[-2:]) == {"degree 1", "degree 2"}
    assert all(model.is_clearly_worse for model in ranking.models[-2:])
    assert table["elpd_loo"].is_monotonic_decreasing
    assert table.loc["degree 10", "elpd_loo"] < table.loc["degree 3", "elpd_loo"]
    assert table["bic"].idxmin() == table["log_evidence"].idxmax() == "degree 3"
    assert table["weight"].sum() == pytest.approx(1)
    assert any("default priors" in note for note in ranking.notes)
    assert ranking[ranking.best].method == "exact"


@pytest.mark.parametrize("validation", ["kfold", "split", "bootstrap", "rolling"])
def test_every_validation_prefers_the_cubic(cubic, validation):
    ranking = bc.rank(polynomials(1, 3), cubic, validation=validation, folds=4, seed=1)
    assert list(ranking) == ["degree 3", "degree 1"]
    np.testing.assert_allclose(ranking.pointwise().sum(), ranking.table()["elpd_validation"])


def test_a_rolling_origin_follows_its_column(cubic):
    dated = cubic.assign(day=pd.date_range("2020-01-01", periods=80))
    forwards = bc.rank(polynomials(3), dated, validation="rolling", folds=2).pointwise()
    backwards = bc.rank(polynomials(3), dated[::-1], validation="rolling", folds=2, by="day")
    assert list(backwards.pointwise().index) == list(range(40))
    np.testing.assert_allclose(backwards.pointwise()[::-1], forwards, atol=1e-5)


def test_models_that_drop_different_rows_share_the_rest(study_table):
    frame = study_table.copy()
    frame.loc[[1, 2], "x"] = frame.loc[[2, 3], "w"] = np.nan
    priors = {"intercept": "Normal(10, 5)", "coef": "Normal(0, 1)", "sigma": 1}
    models = [bc.Regression(formula, priors=priors) for formula in ("y ~ x", "y ~ w")]
    ranking, complete = (bc.rank(models, rows, seed=1) for rows in (frame, frame.dropna()))
    pd.testing.assert_frame_equal(ranking.table(), complete.table())
    assert ranking.to_json()["rows"] == {"used": 37, "dropped": 3}
    assert "37 of 40 rows" in ranking.notes[0]
    assert not any("default priors" in note for note in ranking.notes)


def test_a_streamed_table_is_scored_on_its_sample():
    from bayescheck.data import open_table

    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(30_000, 3)), columns=["x", "w", "y"])
    frame["y"] += 0.3 * frame["x"]
    source, models = open_table(frame), [bc.Regression("y ~ x"), bc.Regression("y ~ w")]
    source.is_large = True
    ranking, whole = bc.rank(models, source, seed=1), bc.rank(models, frame, seed=1).table()
    streamed = ranking.table()
    assert "streamed" in ranking.notes[0]
    np.testing.assert_allclose(streamed[["aic", "log_evidence"]], whole[["aic", "log_evidence"]])
    for key in "elpd_loo", "elpd_diff":
        assert ((streamed[key] - whole[key]).abs() <= 3 * streamed[f"{key}_se"]).all()


def test_naive_bayes_meets_a_regression_on_the_class_alone(study_table):
    models = {
        "naive": bc.NaiveBayes("passed ~ x"),
        "logistic": bc.Regression("passed ~ x", family="bernoulli", success="no"),
    }
    table = bc.rank(models, study_table, seed=1).table()
    chances = [
        bc.fit(models["naive"].bind(study_table).refit(np.delete(np.arange(40), row)))
        .predict(study_table.iloc[[row]])[f"p[{label}]"]
        .item()
        for row, label in enumerate(study_table["passed"])
    ]
    assert table.loc["naive", "elpd_loo"] == pytest.approx(np.log(chances).sum())
    assert table.loc["naive", ["log_evidence", "aic", "bic", "dic"]].isna().all()
    assert table["bayes_factor"].isna().all()
    alike = [bc.NaiveBayes("passed ~ site", alpha=alpha) for alpha in (1, 5)]
    assert bc.rank(alike, study_table).table()["bayes_factor"].notna().all()
    unlike = [bc.NaiveBayes(formula) for formula in ("passed ~ site", "passed ~ site + x")]
    assert bc.rank(unlike, study_table).table()["bayes_factor"].isna().all()


@pytest.mark.parametrize(
    ("other", "keywords", "message"),
    [
        (bc.Regression("log(events + 1) ~ x"), {}, "different scales"),
        (bc.Regression("events ~ x", family="poisson"), {}, "a density and the other a prob"),
        (bc.Regression("events ~ z"), {}, "In events ~ z: Unknown column"),
        (3, {}, "declared models"),
        (bc.Regression("events ~ w"), {"method": "map"}, "needs a posterior"),
        (bc.Regression("events ~ w"), {"validation": "kfolds"}, "Did you mean 'kfold'"),
        (bc.Regression("events ~ w"), {"validation": "kfold", "folds": 41}, "2 to 40 folds"),
        (bc.Regression("events ~ w"), {"validation": "rolling", "by": "site"}, "numbers or dates"),
        (bc.Regression("events ~ w"), {"folds": 3}, "takes no `folds`"),
        (bc.Regression("events ~ w"), {"max_refits": -1}, "max_refits"),
    ],
)
def test_what_cannot_be_ranked_is_refused(study_table, other, keywords, message):
    with pytest.raises(bc.InputError, match=message):
        bc.rank([bc.Regression("events ~ x"), other], study_table, **keywords)


def test_different_tables_are_refused(cubic):
    model = bc.Regression("y ~ x")
    for other, message in (cubic[:50], "same rows"), (cubic[::-1], "different values of y"):
        with pytest.raises(bc.InputError, match=message):
            bc.rank([bc.fit(model, cubic), bc.fit(model, other)])


def test_a_model_without_a_result_goes_last(study_table):
    models = [bc.Regression("y ~ x + w", family="student_t"), bc.Regression("y ~ x")]
    first, last = bc.rank(models, study_table, method="exact").to_json()["models"]
    assert (first["verdict"], last["verdict"]) == ("trusted", "unavailable")
    assert last["elpd_loo"] is None


@pytest.mark.parametrize("validation", ["loo", "kfold"])
def test_a_flat_prior_cannot_predict_a_level_that_only_one_row_has(study_table, validation):
    frame = study_table.assign(kind=["rare"] + ["usual"] * 39)
    flat = bc.Regression("y ~ kind", priors={"intercept": "Flat()", "coef": "Flat()"})
    models = {"flat": flat, "proper": bc.Regression("y ~ kind")}
    first, last = bc.rank(models, frame, validation=validation, seed=1).to_json()["models"]
    assert (first["name"], first["verdict"], last["verdict"]) == ("proper", "trusted", "failed")
    assert "no finite score" in last["reasons"][0]


def test_the_report_keeps_names_as_text(cubic, tmp_path):
    models = dict(zip(["$a^$ <b>", "_[red]x"], polynomials(1, 3).values(), strict=True))
    ranking = bc.rank(models, cubic, seed=1)
    page = ranking.report(tmp_path).read_text()
    assert "&lt;b&gt;" in page
    assert "_[red]x" in repr(ranking)
    assert json.loads((tmp_path / "summary.json").read_text()) == ranking.to_json()
    assert len(list((tmp_path / "figures").iterdir())) == 2
