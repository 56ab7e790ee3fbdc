import json

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import bayescheck as bc
from bayescheck.predict import averaging

ARMS = {"variant": ["A", "B", "C"], "bought": [12, 1100, 19], "shown": [100, 8000, 120]}
BETAS = [stats.beta(1 + k, 1 + n - k) for k, n in zip(ARMS["bought"], ARMS["shown"], strict=True)]


@pytest.fixture(scope="module")
def arms():
    return bc.fit(bc.Coin(heads="bought", trials="shown", by="variant"), ARMS, "exact", seed=1)


@pytest.mark.parametrize(("best", "tail", "sign"), [("highest", "cdf", 1), ("lowest", "sf", -1)])
def test_the_best_of_three_arms_matches_numerical_integration(arms, best, tail, sign):
    def winning(arm, power):
        others = [getattr(beta, tail) for beta in BETAS if beta is not arm]
        return integrate.quad(
            lambda x: x**power * arm.pdf(x) * others[0](x) * others[1](x),
            0,
            0.6,
            points=[0.12, 0.16],
        )[0]

    table = arms.effects("variant", best=best).table()
    winner = sum(winning(arm, 1) for arm in BETAS)
    assert table["p_best"].tolist() == pytest.approx([winning(arm, 0) for arm in BETAS], abs=1e-5)
    losses = [sign * (winner - arm.mean()) for arm in BETAS]
    assert table["expected_loss"].tolist() == pytest.approx(losses, abs=1e-6)
    assert table["lower"].tolist() == pytest.approx([arm.ppf(0.025) for arm in BETAS], abs=1e-9)


def test_an_arms_ratio_has_the_right_tail(arms):
    row = arms.effects("variant", baseline="C").table().loc["A"]
    a, _, c = BETAS
    below, _ = integrate.quad(lambda x: c.pdf(x) * a.cdf(row.ratio_lower * x), 0, 0.6)
    assert below == pytest.approx(0.025, abs=4 * np.sqrt(0.025 / averaging.MOST_EXACT_DRAWS))
    assert row.difference == pytest.approx(a.mean() - c.mean(), abs=1e-12)
    assert row.lift == row.ratio - 1


def test_an_exact_linear_effect_is_the_coefficient(trial):
    fit = bc.fit(bc.Regression("y ~ x + arm", baseline={"arm": "placebo"}), trial, "exact", seed=1)
    row, truth = fit.effects("arm").table().loc["high"], fit.summary().loc["coef[arm=high]"]
    assert row.difference == pytest.approx(truth["mean"], abs=1e-7)
    error = 4 * 2.7 * truth.sd / np.sqrt(100_000)
    assert row.difference_upper == pytest.approx(truth.upper, abs=error)
    slope = fit.effects("x", at=[0, 2]).table()["difference"][2.0] / 2
    assert slope == pytest.approx(fit.summary()["mean"]["coef[x]"], abs=1e-7)


def by_hand(fit, data, sizes=None):
    """Each draw's average chance in the arms high, low and placebo."""
    named = fit.target.layout.unpack(fit.posterior.draws)
    slope, low, placebo = named["coef"].T
    eta = named["intercept"][:, None] + np.outer(slope, data.x)
    return [np.average(special.expit(eta.T + s), 0, sizes) for s in (0, low, placebo)]


def test_risks_are_averaged_over_the_rows(trial, invented):
    fit = invented(bc.Regression("cured ~ x + arm", family="bernoulli"), trial, spread=0.5)
    high, low, placebo = by_hand(fit, trial)
    row = fit.effects("arm", baseline="placebo", level=0.8).table().loc["low"]
    assert row["mean"] == pytest.approx(low.mean())
    assert row.difference_lower == pytest.approx(np.quantile(low - placebo, 0.1))
    assert row.ratio == pytest.approx(np.median(low / placebo))
    assert row.odds_ratio == pytest.approx(np.median(low / (1 - low) * (1 - placebo) / placebo))
    assert row.p_best == pytest.approx(((low > high) & (low > placebo)).mean())
    assert row.expected_loss == pytest.approx((np.max([high, low, placebo], 0) - low).mean())


def test_binomial_rows_count_by_their_trials(trial, invented):
    fit = invented(bc.Regression("hits ~ x + arm", family="binomial", trials="n"), trial)
    means = np.mean(by_hand(fit, trial, trial.n), axis=1)
    assert fit.effects("arm").table()["mean"].tolist() == pytest.approx(means)


def test_a_sample_of_the_rows_is_corrected_by_all_of_them(trial, invented, monkeypatch):
    fit = invented(bc.Regression("cured ~ x + arm", family="bernoulli"), trial, spread=0.002)
    whole = fit.effects("arm").table()
    monkeypatch.setattr(averaging, "MOST_STACKED_ROWS", 90)
    sampled = fit.effects("arm")
    sd = (whole["upper"] - whole["lower"]) / 4
    assert ((sampled.table()["mean"] - whole["mean"]).abs() < 0.1 * sd).all()
    assert "sample of 30 rows" in sampled.notes[0]


def test_each_class_has_its_effects(trial, invented):
    fit = invented(bc.Regression("kind ~ x + arm", family="categorical"), trial)
    effects = fit.effects("arm")
    truth = fit.predict(trial.assign(arm="low")).mean()
    assert effects.table()["mean"].xs("low", level="arm").tolist() == pytest.approx(truth.tolist())
    first = json.loads(json.dumps(effects.to_json(), allow_nan=False))["effects"][0]
    assert (first["class"], first["value"], first["p_beats_baseline"]) == ("ant", "high", None)


def test_numbers_and_dates_get_a_grid(trial, invented):
    data = trial.assign(day=pd.date_range("2020-01-01", periods=240))
    fit = invented(bc.Regression("y ~ n + day"), data)
    assert fit.effects("n").table().index.tolist() == [5, 10, 15, 20, 25, 30, 35]
    assert fit.effects("n", [20, 30], baseline=7).table().index.tolist() == [7, 20, 30]
    assert fit.effects("day").to_json()["baseline"] == "2020-04-30"


def test_a_point_has_no_intervals_and_no_winner(trial, invented):
    effects = invented(bc.Regression("y ~ x + arm"), trial, 1).effects("arm")
    assert list(effects.table()) == ["mean", "difference", "ratio", "lift"]
    assert "one point" in repr(effects)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"of": "varient"}, "Did you mean 'variant'"),
        ({"of": "shown"}, "only counts the trials"),
        ({"of": "variant", "baseline": "D"}, "'D'"),
        ({"of": "variant", "at": []}, "at least one"),
        ({"of": "variant", "best": "most"}, "highest"),
    ],
)
def test_refusals(keywords, message, arms):
    with pytest.raises(bc.InputError, match=message):
        arms.effects(**keywords)


def test_labels_stay_text_in_every_output(trial, invented, tmp_path):
    labels = {"placebo": "=1+1", "low": r"$\frac$", "high": "[red]<b>"}
    data = trial.assign(**{"$x_1$": trial.arm.map(labels)})
    fit = invented(bc.Regression("y ~ x + `$x_1$`"), data)
    effects = fit.effects("$x_1$")
    assert all(label in repr(effects) for label in labels.values())
    assert "<b>" not in effects._repr_html_()
    effects.to_csv(tmp_path / "effects.csv")
    assert pd.read_csv(tmp_path / "effects.csv")["$x_1$"].tolist() == [
        r"$\frac$",
        "'=1+1",
        "[red]<b>",
    ]
    for figure in effects.plot(), fit.plot_band("$x_1$"), fit.plot_band("x"):
        # Saving it later, under the caller's own settings, must not parse the labels either.
        figure.savefig(tmp_path / "later.png")


@pytest.mark.parametrize(
    ("suffix", "opening"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")]
)
def test_the_name_decides_a_figures_format(suffix, opening, arms, tmp_path):
    arms.effects("variant").plot(tmp_path / f"forest.{suffix}")
    assert (tmp_path / f"forest.{suffix}").read_bytes().startswith(opening)


def test_a_gaussian_process_gives_its_own_predictions_and_their_covariance():
    priors = {"intercept": 0, "lengthscale": 1, "amplitude": 1, "sigma": 0}
    fit = bc.fit(bc.GP("y ~ x", priors=priors), {"x": [0], "y": [1]}, "exact", seed=1)
    row = fit.effects("x", [1, 2]).table().loc[2.0]
    first, second = np.exp([-0.5, -2])
    sd = np.sqrt(2 - first**2 - second**2 - 2 * (first - first * second))
    assert row.difference == pytest.approx(second - first, abs=1e-9)
    error = 4 * 2.7 * sd / np.sqrt(averaging.MOST_JOINT_DRAWS)
    assert row.difference_upper == pytest.approx(second - first + 1.96 * sd, abs=error)


def test_a_classifier_with_optional_features(trial):
    data = trial.assign(x=trial.x.mask(trial.index % 7 == 0) / 10)
    fit = bc.fit(bc.NaiveBayes("kind ~ x + arm"), data, "exact", seed=1)
    table = fit.effects("arm").table()
    assert table["mean"].groupby("arm").sum().tolist() == pytest.approx([1, 1, 1])
    assert len(fit.plot_band("x").axes[0].lines[0].get_xdata()) == 200
    chances, count = fit.predict(data[:2]).to_numpy(), 8000
    shares = [np.bincount(row.astype(int)) / count for row in fit.predict_draws(data[:2], count).T]
    assert np.array(shares) == pytest.approx(chances, abs=4 * 0.5 / count**0.5)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_arms_whose_posteriors_pile_up_at_zero():
    model = bc.Coin(heads="won", trials="of", by="arm", priors={"theta": "Beta(0.1, 0.1)"})
    fit = bc.fit(model, {"arm": ["a", "b"], "won": 0, "of": [5, 500]}, "exact", seed=1)
    a, b = stats.beta(0.1, 5.1), stats.beta(0.1, 500.1)
    truth, _ = integrate.quad(lambda u: b.cdf(a.ppf(u)), 0, 1)
    assert fit.effects("arm").table()["p_best"]["a"] == pytest.approx(truth, abs=1e-4)
