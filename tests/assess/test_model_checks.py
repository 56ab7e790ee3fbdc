from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayescheck as bc
from bayescheck.assess import discrepancies
from bayescheck.assess.left_out import left_out
from bayescheck.assess.model_checks import model_notes
from bayescheck.assess.replicates import posterior_replicates, prior_replicates
from bayescheck.assess.sensitivity import sensitivity

OUTCOMES = {
    "normal": lambda eta, rng: 10 + 3 * eta + rng.normal(size=len(eta)),
    "poisson": lambda eta, rng: rng.poisson(np.exp(1 + eta)),
    "bernoulli": lambda eta, rng: rng.uniform(size=len(eta)) < special.expit(eta),
}


def simulated(outcome, rows=200, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows)
    return pd.DataFrame({"x": x, "y": outcome(0.5 * x, rng)})


def exact(formula, data, **keywords):
    return bc.fit(bc.Regression(formula, **keywords), data, "exact", seed=1)


def overdispersed(eta, rng):
    """With five times the Poisson variance."""
    return rng.negative_binomial(np.exp(1.5 + eta) / 4, 0.2)


@pytest.mark.parametrize("method", ["exact", "map"])
def test_overdispersion_is_noted_in_the_terminal_and_the_json(method):
    model = bc.Regression("y ~ x", family="poisson")
    fit = bc.fit(model, simulated(overdispersed, 1000), method, seed=1)
    (note,) = fit.to_json()["notes"]
    assert "overdispersion" in note
    assert "negative_binomial" in note
    assert "overdispersion" in repr(fit)
    # The negative binomial's kurtosis of about 9 gives the ratio a standard error near 0.45.
    assert float(note.partition("vary ")[2].split()[0]) == pytest.approx(5, abs=1.4)


def test_overdispersed_successes_are_noted():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"n": 50, "y": rng.binomial(50, rng.beta(3, 3, 60))})
    assert "overdispersion" in exact("y ~ 1", data, family="binomial", trials="n").notes[0]


@pytest.mark.parametrize("baseline", ["a", "b"])
@pytest.mark.parametrize("priors", [{}, {"coef": "Normal(0, 20)", "intercept": "Normal(0, 20)"}])
def test_a_separating_group_leaves_the_size_to_the_prior(baseline, priors):
    data = pd.DataFrame({"g": [*"aaaaaabbbbbb"], "y": [0, 1, 0, 0, 1, 0, *[1] * 6]})
    fit = exact("y ~ g", data, family="bernoulli", baseline={"g": baseline}, priors=priors)
    assert any("the prior sets its size" in note for note in fit.notes)
    assert np.isfinite(fit.summary()).all(axis=None)


def test_a_strong_effect_that_does_not_separate_is_not_called_unlimited():
    data = pd.DataFrame({"g": [*"a" * 20, *"b" * 20], "y": [*[0] * 18, 1, 1, 0, 0, *[1] * 18]})
    assert model_notes(exact("y ~ g", data, family="bernoulli")) == ()


@pytest.mark.parametrize(
    ("priors", "expected"),
    [
        (
            {"coef[x]": "Normal(0, 0.15)"},
            "coef[x] conflicts with the data: it pulls the estimate down",
        ),
        ({"intercept": "Normal(0, 0.5)"}, "intercept conflicts with the data"),
        ({"coef[x]": "Normal(1.5, 0.03)"}, "sets the answer for coef[x]"),
        ({"sigma": "Uniform(0, 0.7)"}, "pressed against its bound of 0.7"),
    ],
)
def test_a_prior_that_bears_on_the_answer_is_named(priors, expected):
    data = simulated(OUTCOMES["normal"])
    if "intercept" in priors:
        priors = priors | {"sigma": 2}
    (note,) = exact("y ~ x", data, priors=priors).notes
    assert expected in note


@pytest.mark.parametrize("counts", [(7, 3), (0, 10), (500, 0), (0, 1)])
def test_a_uniform_prior_on_a_coin_is_not_remarked_on(counts):
    assert bc.fit(bc.Coin(*counts), seed=1).notes == ()


def test_share_and_pull_match_the_normal_closed_form():
    y, width = np.random.default_rng(0).normal(1, 1, 25), 0.3
    priors = {"intercept": bc.Normal(0, width), "sigma": 1}
    found = sensitivity(exact("y ~ 1", pd.DataFrame({"y": y}), priors=priors))
    precision, draws = len(y) + width**-2, len(found.draws)
    pull = -y.sum() / precision / width**2 / np.sqrt(precision)
    # The draws' sd errs by 1/√(2n); their skew, which errs by √(6/n), leaks pull into share.
    assert found.pull[0] == pytest.approx(pull, rel=4 / np.sqrt(2 * draws))
    error = abs(pull) * np.sqrt(6 / draws) / 3 + 0.3 * np.sqrt(2 / draws)
    assert found.share[0] == pytest.approx(width**-2 / precision, abs=4 * error)


@pytest.mark.parametrize("family", OUTCOMES)
def test_a_right_model_with_default_priors_is_rarely_remarked_on(family):
    tables = (simulated(OUTCOMES[family], rows, seed) for rows in (25, 200) for seed in range(20))
    assert sum(bool(model_notes(exact("y ~ x", data, family=family))) for data in tables) <= 1


def test_an_optimiser_that_stopped_short_is_not_blamed_on_the_model():
    fit = exact("y ~ x", simulated(overdispersed), family="poisson")
    unfinished = replace(fit.posterior, concerns=(bc.Verdict("untrusted", "It stopped."),))
    assert model_notes(fit)
    assert not model_notes(replace(fit, estimate=unfinished))


@pytest.mark.parametrize(
    ("check", "family", "wrong"),
    [
        (discrepancies.heavy_tails, "normal", lambda eta, rng: eta + rng.standard_t(2, len(eta))),
        (discrepancies.excess_zeros, "poisson", overdispersed),
    ],
)
def test_a_discrepancy_is_found_only_where_it_is(check, family, wrong):
    for outcome in wrong, OUTCOMES[family]:
        fit = exact("y ~ x", simulated(outcome), family=family)
        found = check(fit.target.family, posterior_replicates(fit, 200, 1000))
        assert (found is not None) == (outcome is wrong)


def bent(eta, rng):
    return 10 + 3 * eta + 4 * eta**2 + rng.normal(size=len(eta))


@pytest.mark.parametrize(
    ("family", "outcome", "words"),
    [
        (
            "normal",
            lambda eta, rng: rng.lognormal(eta) * (rng.uniform(size=200) < 0.25),
            "hurdle_gamma",
        ),
        (
            "normal",
            lambda eta, rng: rng.poisson(6, 200) * (rng.uniform(size=200) < 0.25),
            "poisson",
        ),
        ("student_t", lambda eta, rng: rng.normal(eta).clip(None, 0.5), "are 0.5"),
        ("normal", OUTCOMES["bernoulli"], "two values"),
        ("normal", lambda eta, rng: rng.lognormal(eta), "log"),
        ("normal", lambda eta, rng: 9 + eta - rng.exponential(size=200), "skewed to the left"),
        ("normal", lambda eta, rng: eta + rng.standard_t(2, 200), "student_t"),
        ("normal", lambda eta, rng: rng.normal(5 * eta, np.exp(1.5 * eta)), "noise is"),
        ("normal", bent, "bend"),
        ("poisson", lambda eta, rng: rng.poisson(np.exp(1 + eta - 3 * eta**2)), "bend"),
        ("poisson", lambda eta, rng: rng.binomial(12, 0.9, 200), "do not follow the poisson"),
    ],
)
def test_a_failed_predictive_check_is_a_note_with_a_remedy(family, outcome, words):
    table = simulated(lambda eta, rng: outcome(eta, rng) * 1.0)
    fit = bc.fit(bc.Regression("y ~ x", family=family), table, seed=1)
    assert [note for note in fit.notes if words in note]
    assert list(fit.notes) == fit.to_json()["notes"]


def test_collinear_columns_do_not_hide_the_priors_share():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(100, 1)) + rng.normal(0, 0.003, (100, 3))).add_prefix("x")
    fit = exact("y ~ x0 + x1 + x2", table.assign(y=table["x0"] + rng.normal(size=100)))
    (note,) = fit.notes
    assert "sets the answer for coef[x" in note and "collinear" in note
    design = fit.target.additive.likelihood.design[:, 1:]
    precision = np.diag(fit.target.additive.linear.stand_in[1][1:])
    covariance = np.linalg.inv(design.T @ design + precision)
    expected = np.diag(covariance @ precision @ covariance) / np.diag(covariance)
    # The other direction's χ² is noise of sd 1, and the draws' variance errs by as much.
    assert sensitivity(fit).share[1:4] == pytest.approx(expected, abs=4 * np.sqrt(4 / 2000))


def test_loo_pit_matches_the_closed_form():
    y = np.random.default_rng(0).normal(size=20)
    fit = exact("y ~ 1", pd.DataFrame({"y": y}), priors={"intercept": "Flat()", "sigma": 1})
    others = (y.sum() - y) / 19
    held = left_out(fit)
    # With 500 draws of sd 1/√19, the mean errs by about 0.012, and the PIT by 0.4 of that.
    assert held.mean == pytest.approx(others, abs=4 * 0.012)
    assert held.pit == pytest.approx(stats.norm.cdf(y, others, np.sqrt(1 + 1 / 19)), abs=4 * 0.005)


def test_loo_pit_of_small_counts_is_uniform_only_under_the_right_family():
    def evenness(outcome):
        pit = left_out(exact("y ~ x", simulated(outcome, 500), family="poisson")).pit
        return stats.kstest(pit, "uniform").pvalue

    assert evenness(lambda eta, rng: rng.poisson(np.exp(eta - 1))) > 0.001
    assert evenness(overdispersed) < 1e-6


def test_a_very_vague_prior_can_still_be_simulated():
    model = bc.Regression("y ~ x", family="poisson", priors={"coef": "Normal(0, 1000)"})
    replicates = prior_replicates(model.bind(simulated(OUTCOMES["poisson"])), 1, 50, 30)
    assert replicates.simulated.shape == (50, 30)
    assert np.isfinite(replicates.simulated).all()


def test_a_tight_prior_is_not_taken_for_separation():
    data = simulated(lambda eta, rng: OUTCOMES["bernoulli"](3 * eta, rng), 40)
    (note,) = model_notes(
        exact("y ~ x", data, family="bernoulli", priors={"coef": "Normal(0, 0.1)"})
    )
    assert "sets the answer" in note


@pytest.mark.parametrize(
    ("family", "x", "y"),
    [
        ("bernoulli", 1000.0 + np.arange(20), np.arange(20) > 12),
        ("poisson", np.arange(20) // 10, [*[0] * 10, 3, 1, 4, 1, 5, 2, 2, 6, 5, 3]),
    ],
)
def test_a_threshold_and_a_group_of_zero_counts_separate_too(family, x, y):
    (note,) = model_notes(exact("y ~ x", pd.DataFrame({"x": x, "y": y}), family=family))
    assert "no upper limit on coef[x]" in note
