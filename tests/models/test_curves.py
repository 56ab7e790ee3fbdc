"""s(), ar1() and gp() as terms, against answers that are worked out another way."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.interpolate import make_smoothing_spline

import bayescheck as bc
from bayescheck.predict.curves import curve_band
from bayescheck.report.curve_plots import curves_figure
from bayescheck.terms.smooth import features, term


def wave(count, cycles=1.0, seed=0):
    rng = np.random.default_rng(seed)
    x, z = np.sort(rng.uniform(size=count)), rng.uniform(size=count)
    truth = np.sin(2 * np.pi * cycles * x)
    columns = {"x": x, "z": z, "arm": rng.choice(list("abc"), count), "truth": truth}
    return pd.DataFrame(columns | {"y": truth + rng.normal(0, 0.3, count)})


def exact(formula, table, **keywords):
    fit = bc.fit(bc.Regression(formula, **keywords), table, "exact", seed=0)
    assert fit.verdict == "trusted", fit.reasons
    return fit


@pytest.mark.parametrize("study", ["wage_smooth", "motorcycle"])
def test_a_smooth_agrees_with_mgcv(study, references):
    folder = references / "studies" / study
    expected = json.loads((folder / "expected.json").read_text())
    fit, curve = bc.fit(bc.read_model(folder / "model.toml"), seed=0), expected["curve"]
    found = fit.predict(pd.DataFrame(curve["at"]))
    assert fit.verdict == "trusted"
    assert (np.abs(found["mean"] - curve["mean"]) < 0.4 * np.array(curve["se"])).all()
    np.testing.assert_allclose(found["sd_epistemic"], curve["se"], rtol=0.15)
    for name, own in expected.get("coefficients", {}).items():
        assert abs(fit.summary().loc[name, "mean"] - own["estimate"]) < 0.1 * own["se"]


def test_with_its_scales_fixed_a_smooth_is_scipys_smoothing_spline():
    """The sd is the root mean square of an integrated random walk about its own straight line."""
    table, sd, sigma = wave(80), 1.5, 0.3
    x = table["x"].to_numpy()
    low, high = np.minimum.outer(x, x), np.maximum.outer(x, x)
    line = np.linalg.qr(np.c_[np.ones(80), x])[0]
    walk = low**2 * (3 * high - low) / 6
    mean_square = np.trace(walk - line @ line.T @ walk) / 80
    expected = make_smoothing_spline(x, table["y"], lam=sigma**2 * mean_square / sd**2)(x)
    found = exact("y ~ s(x)", table, priors={"smooth_sd": sd, "sigma": sigma}).predict()
    assert (np.abs(found["mean"] - expected) < term.AIMED_ERROR * found["sd_epistemic"]).all()


@pytest.mark.parametrize("formula", ["y ~ s(x)", "y ~ s(x, z)", "y ~ s(x, by=arm)"])
def test_units_origins_and_the_names_of_labels_change_nothing(formula):
    table = wave(60)
    moved = table.assign(
        x=2000 + 7 * table["x"],
        z=table["z"] / 1000 - 5,
        y=100 * table["y"] + 30,
        arm=table["arm"].map({"a": "z", "b": "m", "c": "a"}),
    )
    plain, other = (exact(formula, own).predict() for own in (table, moved))
    np.testing.assert_allclose(other["mean"], 100 * plain["mean"] + 30, atol=0.2)
    np.testing.assert_allclose(other["sd_epistemic"], 100 * plain["sd_epistemic"], rtol=0.01)


@pytest.mark.parametrize(
    "formula",
    ["y ~ s(x)", "y ~ x + s(x)", "y ~ arm + s(x) + s(x, by=arm)", "y ~ s(x, z) + s(x) + z"],
)
def test_no_two_terms_hold_the_same_trend(formula):
    model = bc.Regression(formula).bind(wave(200)).additive
    linear, smooths = model.predictors[""]
    trends = [spline.trend_columns(model.rows) for spline in smooths.bases]
    columns = np.hstack([linear.design(model.rows), *trends])
    expected = 6 if "arm" in formula else 3 if "z" in formula else 2
    assert np.linalg.matrix_rank(columns) == columns.shape[1] == expected


def test_the_intercept_is_the_average_of_the_rows():
    table = wave(100)
    intercept = exact("y ~ s(x)", table).summary().loc["intercept"]
    assert intercept["mean"] == pytest.approx(table["y"].mean(), abs=1e-3)
    assert intercept["sd"] == pytest.approx(0.3 / 10, rel=0.25)


def test_a_periodic_smooth_repeats_and_a_duration_is_its_period_for_dates():
    days = pd.date_range("2024-01-01", periods=70)
    y = np.tile([0, 1, 3, 2, 0, -2, -1], 10) + np.random.default_rng(0).normal(0, 0.1, 70)
    fit = exact("y ~ s(day, period='1 week')", pd.DataFrame({"day": days, "y": y}))
    np.testing.assert_allclose(fit.forecast(14)["mean"], [0, 1, 3, 2, 0, -2, -1] * 2, atol=0.12)


def test_a_number_as_by_gives_a_coefficient_that_varies():
    table = wave(400)
    table["y"] += (table["z"] - 1) * table["truth"]
    ends = exact("y ~ s(x, by=z)", table).predict({"x": [0.25, 0.25, 0.75], "z": [0, 1, 1]})
    assert (np.abs(ends["mean"] - [0, 1, -1]) < 3 * ends["sd_epistemic"]).all()


def test_detail_that_the_first_basis_cannot_see_is_found():
    table = wave(600, cycles=15)
    found = exact("y ~ s(x)", table).predict()
    assert table["truth"].between(found["mean_lower"], found["mean_upper"]).mean() > 0.9
    assert (found["mean"] - table["truth"]).std() < 0.12


def test_a_basis_that_limited_the_fit_is_enlarged_after_it(monkeypatch):
    monkeypatch.setattr(term, "ROUNDS", 0)
    table = wave(300, cycles=6)
    assert bc.Regression("y ~ s(x)").bind(table).description.facts["basis_size[s(x)]"] == 13
    assert exact("y ~ s(x)", table).target.description.facts["basis_size[s(x)]"] > 24


def test_a_basis_that_cannot_grow_enough_is_not_trusted(monkeypatch):
    monkeypatch.setattr(features.Features, "most_knots", 21)
    fit = bc.fit(bc.Regression("y ~ s(x)"), wave(300, cycles=8), "exact", seed=0)
    assert fit.verdict == "untrusted"
    assert "The basis of s(x) limits the curve" in fit.reasons[0]


def test_any_number_of_smooths_and_series_compiles_alike(study_table):
    formulas = "y ~ s(x) + ar1(w)", "y ~ ar1(x, by=site) + s(x, w) + ar1(days) + s(days, by=rater)"
    first, second = (bc.Regression(formula).bind(study_table).plain() for formula in formulas)
    assert first.structure == second.structure


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ s(x, k=5)", r"Unknown option of s\(\) 'k'"),
        ("y ~ s(arm)", "must be one number a row"),
        ("y ~ s(x, z, truth)", "one input or two"),
        ("y ~ s(I(x > 0.5))", "too few distinct values"),
        ("y ~ s(x, I(2 * x))", "lie on a line"),
        ("y ~ s(x, period=0)", "must be a positive number"),
        ("y ~ s(x, period='1 year')", "for dates a duration"),
        ("y ~ s(x, by='arm')", "without quotes"),
        ("y ~ s(x):arm", r"write s\(x, by=arm\)"),
        ("y ~ ar1(x, z)", "needs one time"),
        ("y ~ ar1(x, by=z)", "no series has two different times"),
    ],
)
def test_a_bad_curve_is_explained(formula, message):
    with pytest.raises(bc.InputError, match=message):
        bc.Regression(formula).bind(wave(30))


SERIES = pd.DataFrame(
    {
        "id": list("aaaaaaabbbb"),
        "t": [1, 2, 3, 3, 6, 7, 10, 2, 3, 5, 6],
        "y": [0.5, -0.2, 1.1, 0.8, -1.0, 0.3, 0.9, -0.7, 0.1, 1.4, 0.6],
    }
)
AHEAD = pd.DataFrame({"id": list("aaaaaabbcc"), "t": [0, 3, 4, 5, 11, 13, 4, 7, 1, 2]})


def covariance(first, second, correlation):
    lags = np.abs(first["t"].to_numpy()[:, None] - second["t"].to_numpy())
    return 1.44 * correlation**lags * np.equal.outer(list(first["id"]), list(second["id"]))


def series_model(correlation):
    priors = {"ar1_corr": correlation, "ar1_sd": 1.2, "sigma": 0.5, "intercept": "Normal(0, 1)"}
    return bc.Regression("y ~ ar1(t, by=id)", priors=priors)


def conditioned(correlation):
    within = 1 + covariance(SERIES, SERIES, correlation) + 0.25 * np.eye(len(SERIES))
    across = 1 + covariance(AHEAD, SERIES, correlation)
    left = 1 + covariance(AHEAD, AHEAD, correlation) - across @ np.linalg.solve(within, across.T)
    evidence = stats.multivariate_normal.logpdf(SERIES["y"], cov=within)
    return across @ np.linalg.solve(within, SERIES["y"]), left, evidence


@pytest.mark.parametrize("correlation", [0.8, -0.6])
def test_a_series_with_gaps_is_conditioned_as_its_covariance_says(correlation):
    fit = bc.fit(series_model(correlation), SERIES, "exact", seed=0)
    (mean, left, evidence), found, count = conditioned(correlation), fit.predict(AHEAD), 20_000
    assert fit.diagnostics["log_evidence"] == pytest.approx(evidence)
    np.testing.assert_allclose(found["mean"], mean, atol=1e-8)
    np.testing.assert_allclose(found["sd_epistemic"] ** 2, left.diagonal())
    paths, variances = fit.predict_draws(AHEAD, count, noise=False), left.diagonal()
    assert (np.abs(paths.mean(axis=0) - mean) < 4 * np.sqrt(variances / count)).all()
    errors = np.sqrt((left**2 + np.outer(variances, variances)) / count)
    assert (np.abs(np.cov(paths.T) - left) < 4.5 * errors).all()


def test_the_prior_draws_of_a_series_have_its_covariance():
    target, count = series_model(-0.6).bind(SERIES), 20_000
    eta = target.latent(
        target.prior_draws(count, np.random.default_rng(0)), target.table.frame
    ).mean
    error = 2.44 * (2 / count) ** 0.5
    np.testing.assert_allclose(np.cov(eta.T), 1 + covariance(SERIES, SERIES, -0.6), atol=4 * error)


def test_a_forecast_continues_each_series():
    rows = series_model(0.8).bind(SERIES)
    future = bc.fit(rows, method="exact", seed=0).forecast(2)
    assert future[["id", "t"]].to_numpy().tolist() == [["a", 11], ["a", 12], ["b", 11], ["b", 12]]


@pytest.mark.parametrize("frequency", ["D", "B", "W", "MS", "QE", "YS", "6h"])
def test_a_step_of_a_series_follows_the_calendar(frequency):
    dates = pd.date_range("2019-11-04", periods=16, freq=frequency).delete([3, 8, 9])
    target = bc.Regression("y ~ ar1(t)").bind(pd.DataFrame({"t": dates, "y": np.arange(13) % 3}))
    [series] = target.additive.predictors[""][1].series
    assert series.lags[1:].tolist() == [1, 1, 2, 1, 1, 1, 3, 1, 1, 1, 1, 1]


def test_uneven_times_allow_no_negative_correlation():
    description = bc.Regression("y ~ ar1(x)").bind(wave(30)).description
    assert description.priors["ar1_corr[x]"] == "Uniform(lower=0, upper=1)"
    assert "median gap" in description.notes[0]


def test_a_process_beside_coefficients_and_groups_is_conditioned_as_its_kernel_says():
    table, new = wave(18), pd.DataFrame({"x": [0.3, 1.4], "z": 0.5, "arm": ["a", "new"]})
    priors = {"lengthscale": 0.3, "amplitude": 1, "sigma": 0.3, "group_sd[arm]": 0.5}
    priors |= {"intercept": "Normal(0, 2)", "coef": "Normal(0, 1)"}

    def kernel(first, second):
        x, z, arm = (
            (first[k].to_numpy()[:, None], second[k].to_numpy()) for k in ("x", "z", "arm")
        )
        return 4 + z[0] * z[1] + np.exp(-np.abs(x[0] - x[1]) / 0.3) + 0.25 * (arm[0] == arm[1])

    gain = np.linalg.solve(kernel(table, table) + 0.09 * np.eye(18), kernel(table, new)).T
    found = exact("y ~ z + gp(x, kernel='matern12') + (1 | arm)", table, priors=priors).predict(new)
    left = kernel(new, new) - gain @ kernel(table, new)
    np.testing.assert_allclose(found["mean"], gain @ table["y"], atol=1e-6)
    np.testing.assert_allclose(found["sd_epistemic"] ** 2, left.diagonal(), rtol=1e-6)


def test_the_report_draws_each_curve_with_its_partial_residuals():
    table = wave(120)
    fit = exact("y ~ z + s(x)", table.assign(y=table["y"] + 5 * table["z"]))
    [drawn] = curve_band(fit, "s(x)").slices
    truth = np.sin(2 * np.pi * drawn.table.index.to_series()) - table["truth"].mean()
    assert truth.between(drawn.table["lower"], drawn.table["upper"]).mean() > 0.85
    assert np.corrcoef(drawn.residuals, table["y"])[0, 1] > 0.99
    assert curves_figure(fit).name == "curves"


def test_a_curve_for_the_noise_covers_the_quiet_and_the_noisy_stretch(references):
    table = pd.read_csv(references / "studies" / "motorcycle" / "data.csv.gz")
    model, fold = bc.Regression(["accel ~ s(times)", "sigma ~ s(times)"]), table.index % 4
    fits = [bc.fit(model, table[fold != at], seed=at) for at in range(4)]
    found = pd.concat(
        fit.predict(table[fold == at]).set_axis(table.index[fold == at])
        for at, fit in enumerate(fits)
    ).sort_index()
    is_held, is_quiet = table["accel"].between(found["lower"], found["upper"]), table["times"] < 14
    assert [fit.verdict for fit in fits] == ["trusted"] * 4
    assert is_held.groupby(is_quiet).mean().between(0.9, 0.99).all()
    assert found["sd"][is_quiet].median() < found["sd"][~is_quiet].median() / 5
