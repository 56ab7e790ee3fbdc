import io
import json

import numpy as np
import pandas as pd
import pytest

import bayescheck as bc
from bayescheck.cli import main

FIXED = {"intercept": 0, "lengthscale": 1, "amplitude": 1, "sigma": 0.05}


@pytest.fixture(scope="module")
def sine():
    x = np.array([0.0, 0.8, 2.3, 3.1, 4.0, 5.4, 6.0])
    return bc.fit(bc.GP("y ~ x", priors=FIXED), pd.DataFrame({"x": x, "y": np.sin(x)}), seed=0)


def series(values):
    data = pd.DataFrame({"t": values, "y": np.sin(np.arange(len(values)))})
    return bc.fit(bc.GP("y ~ t", priors=FIXED), data, method=bc.Exact(draws=10), seed=0)


@pytest.mark.parametrize(("goal", "sign"), [("maximise", 1), ("minimise", -1)])
def test_expected_improvement_peaks_where_simulation_says(sine, goal, sign):
    grid, draws = pd.DataFrame({"x": np.linspace(0, 6, 121)}), 20_000
    best = (sign * sine.predict()["mean"]).max()
    gains = np.maximum(sign * sine.predict_draws(grid, draws, noise=False) - best, 0)
    peak, found = gains.mean(axis=0).argmax(), sine.suggest(goal=goal).iloc[0]
    assert found["x"] == pytest.approx(grid["x"][peak], abs=0.06)
    error = gains[:, peak].std() / draws**0.5
    assert abs(found["expected_improvement"] - gains[:, peak].mean()) < 4 * error


def test_thompson_sampling_spreads_over_the_plausible_optima(sine):
    found = sine.suggest({"x": (0.5, 3)}, by="thompson", count=12)["x"]
    assert found.between(0.5, 3).all()
    assert found.nunique() == 12
    assert abs(found.median() - np.pi / 2) < 0.2


def test_labels_and_dates_can_be_chosen():
    days = pd.date_range("2024-01-01", periods=8)
    data = pd.DataFrame({"day": days, "arm": ["a", "b"] * 4, "y": [0, 2, 0, 2.1, 0, 2.2, 0, 2]})
    fit = bc.fit(bc.GP("y ~ day + arm", priors=FIXED), data, seed=0)
    found = fit.suggest({"day": ("2024-01-02", "2024-01-06")}).iloc[0]
    assert found["arm"] == "b"
    assert days[1] <= found["day"] <= days[5]


def test_the_search_is_on_the_scale_of_the_formulas_transform():
    rate = np.logspace(-6, 2, 9)
    data = pd.DataFrame({"rate": rate, "y": np.exp(-(np.log10(rate / 3e-5) ** 2) / 4)})
    fit = bc.fit(bc.GP("y ~ log10(rate)", priors=FIXED), data, seed=0)
    assert 1.5e-5 < fit.suggest()["rate"][0] < 6e-5


def rising(x):
    priors = FIXED | {"sigma": 0, "lengthscale": 6, "amplitude": 5}
    return bc.fit(bc.GP("y ~ x", priors=priors), pd.DataFrame({"x": x, "y": x}), seed=0)


@pytest.mark.parametrize("by", ["expected_improvement", "thompson"])
def test_an_optimum_on_a_bound_is_not_run_again(by):
    x = np.linspace(0, 5.5, 8)
    found = rising(x).suggest(count=5, by=by)
    assert len(found) == 5
    assert np.diff(np.sort([*found["x"], *x])).min() > 0.005
    assert "nothing left to gain" in " ".join(found.attrs["notes"])


def test_whole_numbers_stay_whole_until_none_is_left():
    fit = rising([0, 1, 3, 5])
    found = fit.suggest(count=4)
    assert sorted(found["x"]) == [2, 4]
    assert found["x"].dtype == np.int64
    assert "Only 2 of the 4" in found.attrs["notes"][-1]
    none = fit.suggest({"x": (0, 1.5)})
    assert none.empty
    assert "nothing left to gain" in none.attrs["notes"][-1]
    assert 0 < fit.suggest({"x": (0, 1)}, continuous=["x"])["x"][0] < 1


def test_with_room_to_improve_nothing_is_noted(sine):
    assert not sine.suggest().attrs["notes"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"bounds": {"x": (3, 1)}}, "lower and then an upper"),
        ({"bounds": {"w": (0, 1)}}, "Unknown predictor 'w'"),
        ({"goal": "best"}, "Unknown goal"),
        ({"count": 0}, "whole number"),
    ],
)
def test_a_bad_request_is_explained(sine, keywords, message):
    with pytest.raises(bc.InputError, match=message):
        sine.suggest(**keywords)


@pytest.mark.parametrize("frequency", ["D", "W", "B", "6h", "MS", "ME", "QE", "YS"])
def test_dates_continue_by_the_calendar_across_gaps(frequency):
    dates = pd.date_range("2019-11-04", periods=22, freq=frequency)
    future = series(dates[:16].delete([3, 8, 9])).future_rows(6)
    assert future["t"].tolist() == dates[16:].tolist()


@pytest.mark.parametrize(("frequency", "day"), [("BMS", 1), ("BME", 31)])
def test_working_days_at_a_months_edge_continue_by_months(frequency, day):
    future = series(pd.date_range("2021-01-01", periods=12, freq=frequency)).future_rows(1)
    assert future["t"][0] == pd.Timestamp(2022, 1, day)


def test_rounded_numbers_continue():
    years = 1990 + np.arange(30) / 12
    future = series(np.delete(years[:24], 5).round(3)).future_rows(6)
    np.testing.assert_allclose(future["t"], years[24:], atol=1e-3)


def test_uneven_steps_have_no_horizon():
    with pytest.raises(bc.InputError, match="even steps"):
        series([0, 0.37, 1.2, 1.61, 3.05]).future_rows(2)


def run(capsys, *words):
    with pytest.raises(SystemExit) as ending:
        main(list(map(str, words)))
    assert not ending.value.code
    return capsys.readouterr().out


def test_the_command_line_forecasts_and_suggests(sine, tmp_path, capsys):
    monthly = series(pd.date_range("2020-01-01", periods=6, freq="MS"))
    monthly.save(tmp_path / "monthly.nc")
    table = pd.read_csv(
        io.StringIO(run(capsys, "predict", tmp_path / "monthly.nc", "--horizon", 2))
    )
    assert table["t"].tolist() == ["2020-07-01", "2020-08-01"]
    np.testing.assert_allclose(table["sd"], monthly.forecast(2)["sd"])

    sine.save(tmp_path / "sine.nc")
    text = run(capsys, "suggest", tmp_path / "sine.nc", "--minimise", "--bounds", "x=3,6", "--json")
    expected = sine.suggest({"x": (3, 6)}, goal="minimise")["x"][0]
    assert json.loads(text)["suggestions"][0]["x"] == pytest.approx(expected)
