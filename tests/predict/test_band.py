import numpy as np
import pytest

import bayescheck as bc
from bayescheck.predict import band


def test_the_other_inputs_are_typical_unless_set(trial, invented):
    fit = invented(bc.Regression("y ~ x + n + arm"), trial)
    found = band(fit, "x", at={"n": 7}, points=5)
    commonest = trial.arm.value_counts().index[0]
    assert found.held == {"n": "7", "arm": commonest}
    new = {"x": np.linspace(trial.x.min(), trial.x.max(), 5), "n": 7, "arm": commonest}
    assert found.table.to_numpy() == pytest.approx(fit.predict(new).to_numpy())
    assert float(band(fit, "arm").held["n"]) == np.sort(trial.n)[119]


def test_a_binomials_data_are_rates(trial, invented):
    fit = invented(bc.Regression("hits ~ x", family="binomial", trials="n"), trial)
    assert band(fit, "x").observed.to_numpy() == pytest.approx(trial.hits / trial.n)


def test_each_class_gets_an_interval(trial, invented):
    fit = invented(bc.Regression("kind ~ arm", family="categorical"), trial)
    row = band(fit, "arm").table.loc["low"]
    drawn = fit.predict_draws({"arm": ["low"]}, 4000, noise=False)[:, 0, 1]
    assert (drawn <= row["upper[moth]"]).mean() == pytest.approx(0.975, abs=1 / 2000)


def test_a_figure_needs_a_known_format(trial, invented, tmp_path):
    with pytest.raises(bc.InputError, match=r"\.png, \.svg or \.pdf"):
        invented(bc.Regression("y ~ x"), trial).plot_band("x", tmp_path / "band.docx")
    assert not list(tmp_path.iterdir())
