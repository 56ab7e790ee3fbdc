import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import bayescheck as bc


@pytest.fixture(scope="module")
def made_up(trial, invented):
    return invented(bc.Regression("y ~ x + I(x > 1) + arm"), trial, spread=0.5)


@pytest.mark.parametrize(
    ("statement", "truth"),
    [
        ("theta > 0.5", stats.beta.sf(0.5, 9, 5)),
        ("0.4 < theta <= 0.7", np.ptp(stats.beta.cdf([0.4, 0.7], 9, 5))),
        ("1 - 2 * theta > 0.5", stats.beta.cdf(0.25, 9, 5)),
        ("theta > -1", 1),
        ("theta > 0.6 and theta < 0.5", 0),
    ],
)
def test_one_exact_parameter_is_integrated(statement, truth):
    fit = bc.fit(bc.Coin(7, 3, priors={"theta": "Beta(2, 2)"}), method="exact")
    assert fit.probability(statement) == pytest.approx(truth, abs=1e-9)


def test_two_arms_are_integrated():
    data = {"arm": ["a", "b"], "won": [30, 4000], "of": [100, 10_000]}
    fit = bc.fit(bc.Coin(heads="won", trials="of", by="arm"), data, "exact")
    a, b = stats.beta(31, 71), stats.beta(4001, 6001)
    truth, _ = integrate.quad(lambda x: b.pdf(x) * a.cdf(x - 0.05), 0.35, 0.45)
    assert fit.probability("theta[arm=b] - theta[arm=a] > 0.05") == pytest.approx(truth, abs=1e-5)


def test_two_exact_coefficients_keep_their_correlation(trial):
    priors = {"coef": "Normal(0, 1)", "sigma": 3}
    data = trial.assign(z=trial.x + trial.n / 50)
    fit = bc.fit(bc.Regression("y ~ 0 + x + z", priors=priors), data, "exact", seed=1)
    design, contrast = data[["x", "z"]].to_numpy(), np.array([1, 1])
    covariance = np.linalg.inv(np.eye(2) + design.T @ design / 9)
    total = stats.norm(
        contrast @ covariance @ design.T @ data.y / 9, np.sqrt(contrast @ covariance @ contrast)
    )
    found = fit.probability(f"coef[x] + coef[z] > {total.ppf(0.3)}")
    assert found == pytest.approx(0.7, abs=4 * np.sqrt(0.21 / 1e6))


def test_labels_may_hold_signs(made_up):
    draws = dict(zip(made_up.target.layout.labels, made_up.posterior.draws.T, strict=True))
    [step] = [label for label in draws if ">" in label]
    truth = (draws[step] > draws["coef[arm=low]"]) & (draws["sigma"] < 0.7)
    assert 0 < made_up.probability(f"{step}>coef[arm=low] and sigma<.7") == truth.mean()


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("coef[xx] > 0", r"Did you mean 'coef\[x\]'"),
        ("sigmas > 0", "Unknown parameter 'sigmas'"),
        ("sigma", "compares nothing"),
        ("sigma >", "missing"),
        ("sigma == 1", "none of"),
        ("1 > 0", "no parameter"),
        ("sigma * intercept > 0", "multiplies"),
        ("print(1) > 0", "Unknown parameter 'print'"),
    ],
)
def test_refusals(statement, message, made_up):
    with pytest.raises(bc.InputError, match=message):
        made_up.probability(statement)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.lists(st.sampled_from(["sigma", "coef[x]", *"<>+-*( 01.", " and ", "e", "]"]), max_size=7)
)
def test_any_text_gives_a_probability_or_a_message(made_up, words):
    try:
        assert 0 <= made_up.probability("".join(words)) <= 1
    except bc.InputError as error:
        assert "Write it like" in str(error) or "Choose from" in str(error)


def test_a_point_has_no_probabilities(trial, invented):
    with pytest.raises(bc.InputError, match="one point"):
        invented(bc.Regression("y ~ x"), trial, 1).probability("coef[x] > 0")


@pytest.mark.parametrize("method", ["nuts", "importance"])
def test_the_stated_error_is_the_spread_between_seeds(method):
    fits = [bc.fit(bc.Coin(7, 3), method=method, seed=seed) for seed in range(30)]
    found = [fit.probability("theta > 0.6") for fit in fits]
    stated = np.mean([chance.mcse for chance in found])
    # Stratified resampling may do better than is stated, but never worse.
    assert stated / 3 < np.std(found, ddof=1) < stated * (1 + 4 / np.sqrt(2 * 29))
    assert "±" in str(found[0]) and float(f"{found[0]:.6f}") == pytest.approx(found[0], abs=1e-6)


def test_draws_never_give_a_bare_zero_or_one():
    fit = bc.fit(bc.Coin(70, 30), method="nuts", seed=1)
    low, high = fit.probability("theta < 0.1"), fit.probability("theta > 0.1")
    assert 0 < low < 2e-3 and high == pytest.approx(1 - low) and low.mcse > low
    assert bc.fit(bc.Coin(70, 30), seed=1).probability("theta < 0.6").mcse == 0
