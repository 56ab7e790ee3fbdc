"""Published studies against R's maximum likelihood, and eight schools against its reference."""

import json

import pandas as pd
import pytest

import bayescheck as bc

OUTCOMES = ["wine", "housing", "wage_gamma", "gasoline", "lung", "affairs"]
MIXED = ["sleepstudy", "chick_weight", "chem97", "inst_eval", "verb_agg", "grouse_ticks"]


@pytest.mark.parametrize("name", OUTCOMES + MIXED)
def test_a_default_fit_agrees_with_r(name, references):
    folder = references / "studies" / name
    expected = json.loads((folder / "expected.json").read_text())
    fit = bc.fit(bc.read_model(folder / "model.toml"), seed=1)
    assert fit.verdict == "trusted"
    summary = fit.summary()
    for label, known in expected["coefficients"].items():
        assert summary.loc[label, "mean"] == pytest.approx(known["estimate"], abs=0.4 * known["se"])
        assert summary.loc[label, "sd"] == pytest.approx(known["se"], rel=0.3)
    for label, point in expected.get("points", {}).items():
        assert summary.loc[label, "lower"] < point < summary.loc[label, "upper"]


@pytest.mark.parametrize(
    ("formula", "spread"), [("y ~ 1 + (1 | school)", "group_sd[school]"), ("y ~ 1", "sigma")]
)
def test_eight_schools_is_exact(formula, spread, references):
    table = pd.read_csv(references / "eight_schools" / "data.csv").assign(school=range(8))
    expected = json.loads((references / "eight_schools" / "expected.json").read_text())
    priors = {"intercept": "Normal(0, 5)", spread: "HalfCauchy(5)"}
    fit = bc.fit(bc.Regression(formula, se="se", priors=priors), table, seed=1)
    assert (fit.method, fit.verdict) == ("exact", "trusted")
    for label, known in ("intercept", expected["mu"]), (spread, expected["tau"]):
        # The reference has 10,000 draws.
        found = fit.summary().loc[label, ["mean", "sd"]].tolist()
        assert found == pytest.approx([known["mean"], known["sd"]], abs=0.04 * known["sd"])


def test_salamanders_agrees_with_a_long_run_of_a_plain_pymc_model(references):
    """With 23 sites, the posterior is wider than R's estimate allows for."""
    fit = bc.fit(bc.read_model(references / "studies" / "salamanders" / "model.toml"), seed=1)
    assert fit.verdict == "trusted"
    known = {
        "intercept": (1.224, 0.131),
        "coef[mined=yes]": (-1.284, 0.288),
        "zero.intercept": (-0.600, 0.124),
        "zero.coef[mined=yes]": (1.610, 0.284),
    }
    for label, (mean, sd) in known.items():
        # That run's effective sample size was 900 or more.
        found = fit.summary().loc[label, ["mean", "sd"]].tolist()
        assert found == pytest.approx([mean, sd], abs=4 * sd / 30)
