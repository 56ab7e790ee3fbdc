"""The columns of a mixture, against a search over every one of its components."""

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

from bayescheck.core.predictive import Latent
from bayescheck.families import FAMILIES
from bayescheck.families.numeric import COLUMNS
from bayescheck.predict.columns import summarise

ENDS = np.array([0.025, 0.975])
DRAWS = 4000
# The Monte Carlo error of a 2.5% point from 4,000 independent draws, in sds.
MONTE_CARLO = np.sqrt(0.025 * 0.975 / DRAWS) / stats.norm.pdf(1.96)


def columns(family, latent):
    return dict(zip(COLUMNS, summarise(FAMILIES[family], latent, ENDS).T, strict=False))


def root(cdf, end):
    return optimize.brentq(lambda y: cdf(y) - end, -1e4, 1e4, xtol=1e-13)


def test_a_weighted_mixture_is_solved_to_nine_digits():
    means, variances = np.array([[-3.0], [0.5], [9.0]]), np.array([[0.2], [4.0], [0.01]])
    sigma, weights = np.array([[0.1], [1.0], [3.0]]), np.array([[0.5], [0.47], [0.03]])
    found = columns("normal", Latent(means, variances, {"sigma": sigma}, weights))
    for names, sd in (
        (("lower", "upper"), np.sqrt(variances + sigma**2)),
        (("mean_lower", "mean_upper"), np.sqrt(variances)),
    ):
        for name, end in zip(names, ENDS, strict=True):
            truth = root(lambda y, sd=sd: (weights * stats.norm.cdf(y, means, sd)).sum(), end)
            assert found[name] == pytest.approx(truth, abs=1e-9)
    mean = (weights * means).sum()
    second = (weights * (means**2 + variances + sigma**2)).sum()
    assert found["sd"] == pytest.approx(np.sqrt(second - mean**2), rel=1e-12)


@pytest.mark.parametrize("family", ["normal", "laplace", "student_t"])
@pytest.mark.parametrize("leverage", [0.02, 0.45, 1.0, 30.0])
@pytest.mark.parametrize("freedom", [5, 200])
def test_compressed_draws_add_little_to_the_monte_carlo_error(family, leverage, freedom):
    rng = np.random.default_rng(0)
    sigma = np.sqrt(freedom / rng.chisquare(freedom, (DRAWS, 1)))
    skewed = (rng.gamma(4, size=(DRAWS, 1)) - 4) / 2
    eta = 100 + leverage * sigma * skewed
    given = {"sigma": sigma}
    if family == "student_t":
        given["nu"] = 2.5 + rng.gamma(3, 2, (DRAWS, 1))
    found = columns(family, Latent(eta, given=given))
    truth = [root(lambda y: FAMILIES[family].scipy(eta, **given).cdf(y).mean(), e) for e in ENDS]
    errors = (np.r_[found["lower"], found["upper"]] - truth) / found["sd"]
    assert np.abs(errors).max() < MONTE_CARLO / 2
    assert found["sd_aleatoric"] ** 2 == pytest.approx(
        FAMILIES[family].scipy(eta, **given).var().mean()
    )
    assert np.r_[found["mean_lower"], found["mean_upper"]] == pytest.approx(np.quantile(eta, ENDS))


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "binomial"])
@pytest.mark.parametrize(("centre", "spread"), [(-2, 0.3), (1, 0.05), (2, 0.6), (6, 0.2)])
def test_count_ends_match_the_summed_probabilities(family, centre, spread):
    rng = np.random.default_rng(1)
    eta = rng.normal(centre, spread, (1000, 1))
    given = {
        "poisson": {},
        "negative_binomial": {"dispersion": rng.lognormal(2, 0.3, (1000, 1))},
        "binomial": {"trials": np.array([60.0])},
    }[family]
    counts, trials = np.arange(3000.0 if centre > 5 else 200), given.get("trials", 1)
    mass = FAMILIES[family].scipy(eta, **given).pmf(counts).mean(axis=0)
    sd = np.sqrt(mass @ counts**2 - (mass @ counts) ** 2)
    found = columns(family, Latent(eta, given=given))
    ends = np.r_[found["lower"], found["upper"]] * trials
    assert ends == pytest.approx(np.searchsorted(mass.cumsum(), ENDS), abs=sd * MONTE_CARLO / 2)
    assert found["mean"] * trials == pytest.approx(mass @ counts, rel=1e-4)
    assert found["sd"] * trials == pytest.approx(sd, rel=1e-3)


def test_variance_left_open_passes_through_the_link():
    latent = Latent(np.array([[1.0]]), np.array([[0.49]]))
    rate = stats.lognorm(0.7, scale=np.e)
    found = columns("poisson", latent)
    assert np.r_[found["mean"], found["sd_epistemic"]] == pytest.approx([rate.mean(), rate.std()])
    assert np.r_[found["mean_lower"], found["mean_upper"]] == pytest.approx(rate.ppf(ENDS))
    chance, _ = integrate.quad(lambda x: special.expit(x) * stats.norm.pdf(x, 1, 0.7), -9, 9)
    assert columns("bernoulli", latent)["mean"] == pytest.approx(chance, abs=1e-5)


def test_many_normal_components_with_unequal_variances():
    rng = np.random.default_rng(2)
    eta, left = rng.normal(0, 0.5, (DRAWS, 1)), rng.lognormal(0, 1.2, (DRAWS, 1))
    found = columns("normal", Latent(eta, left, {"sigma": np.full((DRAWS, 1), 0.3)}))
    for name, variance in ("upper", left + 0.09), ("mean_upper", left):
        truth = root(lambda y, v=variance: stats.norm.cdf(y, eta, np.sqrt(v)).mean(), 0.975)
        assert abs(found[name] - truth) / found["sd"] < MONTE_CARLO / 2


def test_class_weights_may_differ_by_row():
    logits = np.array([[[0.0, 800.0], [1.0, 0.0]], [[0.0, 0.0], [0.0, -1.0]]])
    weights = np.array([[0.25, 1.0], [0.75, 0.0]])
    found = summarise(FAMILIES["categorical"], Latent(logits, weights=weights), ENDS)
    assert found == pytest.approx(np.array([[0.25, 0.25, 0.5], special.softmax([0, 1, 0])]))


def test_no_noise_and_no_variance_give_a_point():
    latent = Latent(np.array([[1.0, 2.0]]), np.array([[0.0, -1e-17]]), {"sigma": np.zeros((1, 1))})
    found = columns("normal", latent)
    assert found["sd"].tolist() == [0, 0]
    assert found["lower"].tolist() == found["mean_upper"].tolist() == [1, 2]


def test_student_noise_without_a_variance_has_no_sd():
    given = {"sigma": np.ones((2, 1)), "nu": np.array([[1.9], [8.0]])}
    found = columns("student_t", Latent(np.array([[0.0], [1.0]]), given=given))
    assert found["sd"] == found["sd_aleatoric"] == np.inf
    assert np.isfinite([found["sd_epistemic"], found["lower"], found["upper"]]).all()


def test_an_average_that_one_draw_sets_is_not_reported():
    eta = np.random.default_rng(3).normal(size=(DRAWS, 2)) * [0.1, 40]
    found = columns("poisson", Latent(eta))
    assert np.isinf(found["mean"]).tolist() == np.isinf(found["sd"]).tolist() == [False, True]
    assert not np.isnan(list(found.values())).any()
