"""Rankings where a row has an effect of its own, and where rows are held out together."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import bayescheck as bc
from bayescheck.assess.pointwise import pieces
from bayescheck.assess.standing import Scores, Standing
from bayescheck.core.predictive import Latent
from bayescheck.families import FAMILIES


@pytest.mark.parametrize("sd", [0.05, 1.0, 3.0])
@pytest.mark.parametrize(
    ("family", "y", "given"),
    [
        ("poisson", [0, 3, 40, 5000], {}),
        ("negative_binomial", [0, 3, 40, 5000], {"dispersion": 20.0}),
        ("binomial", [0, 30, 999, 1000], {"trials": np.full(4, 1000.0)}),
        ("bernoulli", [0, 1], {}),
        ("student_t", [1, 2, -3, 30], {"sigma": 0.3, "nu": 3.0}),
        ("laplace", [1, 2, -1], {"sigma": 0.3}),
        ("normal", [1, 2, -1], {"sigma": 0.3}),
    ],
)
def test_an_effect_is_integrated_out_as_a_fine_grid_does(family, y, given, sd):
    family, y, grid = FAMILIES[family], np.array(y, float), np.linspace(-35, 35, 140_001)[:, None]
    heights = family.log_density(y, grid, **given) + stats.norm.logpdf(grid, 1, sd)
    expected = special.logsumexp(heights, axis=0) + np.log(grid[1, 0] - grid[0, 0])
    latent = Latent(np.ones((1, len(y))), np.full((1, len(y)), sd**2), given)
    np.testing.assert_allclose(family.log_likelihoods(y, latent)[0], expected, atol=0.02)


def test_a_class_effect_is_integrated_out():
    mean, rng = np.array([[[0.5, -2.0]] * 3]), np.random.default_rng(0)
    expected = FAMILIES["categorical"].mean(mean[0, 0] + rng.normal(0, 1.2, (400_000, 2))).mean(0)
    found = FAMILIES["categorical"].log_likelihoods(np.arange(3.0), Latent(mean, 0 * mean + 1.44))
    np.testing.assert_allclose(np.exp(found[0]), expected, atol=0.005)


def test_a_poisson_with_an_effect_for_each_row_scores_as_quadrature_does():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": range(80), "y": rng.poisson(np.exp(rng.normal(2.5, 0.8, 80)))})
    models = {
        "effects": bc.Regression("y ~ (1 | id)", family="poisson"),
        "gamma": bc.Regression("y ~ 1", family="negative_binomial"),
    }
    ranking = bc.rank(models, table, seed=1)

    level, sd = np.linspace(1.9, 3.1, 41)[:, None, None], np.linspace(0.45, 1.4, 41)[:, None]
    eta = np.linspace(-3, 8, 1101)
    each = integrate.trapezoid(
        stats.norm.pdf(eta, level, sd)[:, :, None] * stats.poisson.pmf(table[["y"]], np.exp(eta)),
        eta,
    )
    centre = np.log((table["y"].sum() + 0.5) / 80)
    joint = np.log(each).sum(axis=2) + (stats.norm.logpdf(level, centre, 2.5) - sd)[..., 0]
    weights = special.softmax(joint)[..., None]
    expected = -np.log((weights / each).sum(axis=(0, 1))).sum()

    # The sum's Monte Carlo error is about √(2 parameters / ESS), and the ESS is at least 400.
    allowed = 4 * np.sqrt(2 / 400)
    found = ranking.table().loc["effects"]
    assert found["elpd_loo"] == pytest.approx(expected, abs=allowed)
    assert found["refitted_rows"] == 0
    assert az.loo(ranking["effects"].with_log_likelihood()).elpd == pytest.approx(
        expected, abs=allowed
    )
    assert "Clearly worse" not in ranking.answer


def test_a_rough_gps_values_are_integrated_out_too():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": np.arange(15.0), "y": rng.normal(size=15)})
    priors = {"lengthscale": 0.8, "amplitude": 1, "sigma": 0.05, "intercept": 0}
    fit = bc.fit(bc.GP("y ~ x", priors=priors), table, "exact", seed=1)
    (piece,) = pieces(fit)
    found = np.log(len(piece.log_likelihood)) - special.logsumexp(-piece.log_likelihood, axis=0)
    error = piece.log_likelihood.std(axis=0) / len(piece.log_likelihood) ** 0.5
    assert (np.abs(found - fit.posterior.exact.leave_one_out()) < 4.5 * error + 1e-6).all()


@pytest.fixture
def sites():
    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(10), 30)
    effects, noise = rng.normal(size=(2, 10))
    y = effects[site] + rng.normal(0, 0.5, 300)
    return pd.DataFrame({"site": site, "noise": noise[site], "y": y, "time": range(300)})


MODELS = {"without": bc.Regression("y ~ 1"), "with": bc.Regression("y ~ noise")}


@pytest.mark.parametrize(
    ("keywords", "size"),
    [
        ({"validation": "kfold", "by": "site"}, 30),
        ({"validation": "kfold", "by": "site", "folds": 3}, 30),
        ({"validation": "rolling", "by": "time"}, 15),
        ({"validation": "kfold"}, 1),
    ],
)
def test_errors_are_over_the_units_that_were_held_out(sites, keywords, size):
    ranking = bc.rank(MODELS, sites, seed=1, **keywords)
    gaps = ranking.pointwise().diff(axis=1).iloc[:, 1].to_numpy().reshape(-1, size).sum(axis=1)
    expected = gaps.std(ddof=1) * len(gaps) ** 0.5
    assert ranking.table()["elpd_diff_se"].iloc[1] == pytest.approx(expected)
    assert ranking.to_json()["held_out_units"] == len(gaps)


def test_a_few_units_call_no_model_clearly_worse(sites):
    sites = sites.assign(y=sites["y"] + 9 * (sites["time"] % 2), noise=sites["time"] % 2)
    few, many = (
        bc.rank(MODELS, sites[:rows], validation="kfold", by="site", seed=1) for rows in (120, 300)
    )
    assert "Clearly worse: without" in many.answer
    assert "Clearly worse" not in few.answer
    assert any("Only 4 independent units" in note for note in few.notes)


def test_equal_models_are_seldom_told_apart_on_few_units():
    rng, calls = np.random.default_rng(0), 0
    for _ in range(4000):
        scores = Scores(rng.normal(0, 30, 6), 6)
        figures = {"elpd_diff": -abs(scores.total), "elpd_diff_se": scores.se}
        calls += Standing("", None, None, scores, figures).is_clearly_worse
    assert calls / 4000 == pytest.approx(0.0455, abs=4 * (0.0455 / 4000) ** 0.5)
