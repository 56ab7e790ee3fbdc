"""No result is trusted on the search's word alone, nor an sd on that of the draws alone."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bayescheck as bc
from bayescheck.methods import workspace
from bayescheck.methods.diffuse import Diffuse
from bayescheck.methods.gaussian import Gaussian
from bayescheck.methods.symmetry import Symmetries
from bayescheck.methods.terrain import Basin, Terrain

SAMPLERS = ["importance", "nuts", "metropolis", "smc"]


def bumps(share, centres, sds):
    """One compiled graph serves every mixture of two normals."""
    with pm.Model() as model:
        w = pm.Data("w", np.array([1 - share, share]))
        mu, sigma = pm.Data("mu", np.array(centres, float)), pm.Data("sigma", np.array(sds, float))
        pm.NormalMixture("x", w=w, mu=mu, sigma=sigma, initval=0.5)
    return model


@pytest.fixture
def misled(monkeypatch):
    """A search that found only the mode at 20."""

    def survey(evaluate, blueprint, rng):
        found = Gaussian(np.array([20.0]), np.eye(1))
        diffuse = Diffuse.of(blueprint.scatter(128, rng), found, Symmetries())
        return Terrain((Basin(found, np.log(0.3), 0.0),), diffuse)

    monkeypatch.setattr(workspace, "survey", survey)


@pytest.mark.parametrize("method", ["importance", "nuts", "metropolis", "advi", "laplace"])
def test_a_mode_that_the_search_missed_withholds_trust(misled, method):
    fit = bc.fit(bumps(0.3, [0, 20], [1, 1]), method=method, seed=1)
    assert fit.verdict in ("caution", "untrusted")


def test_tempering_makes_up_for_the_search(misled):
    fit = bc.fit(bumps(0.3, [0, 20], [1, 1]), method="smc", seed=1)
    error = (0.3 * 0.7 / fit.diagnostics["ess_bulk_min"]) ** 0.5
    assert fit.verdict == "trusted"
    assert abs(np.mean(fit.posterior.draws > 10) - 0.3) < 4 * error


def test_a_chain_stuck_where_there_is_no_mass_is_moved():
    with pm.Model() as model:
        x = pm.Normal("x", 0, 20)
        wells = pm.math.stack([-((x - 20) ** 2) / 2, -40 - x**2 / 2])
        pm.Potential("wells", pm.math.logsumexp(wells))
    fit = bc.fit(model, method="nuts", seed=1)
    assert fit.verdict == "trusted" and "next to no mass" in " ".join(fit.notes)
    error = fit.diagnostics["ess_bulk_min"] ** -0.5
    assert abs(fit.summary()["mean"].item() - 20 / (1 + 20**-2)) < 4 * error


@pytest.mark.parametrize("method", SAMPLERS)
def test_an_sd_set_by_mass_too_rare_to_draw_is_not_trusted(method):
    # A hundred-thousandth of the mass makes the sd 3.3, where the draws show 1.
    fit = bc.fit(bumps(1e-5, [0, 0], [1, 1000]), method=method, seed=1)
    assert fit.verdict == "caution"
    assert "beyond every draw" in fit.reasons[0] or "far draws" in fit.reasons[0]


@pytest.mark.parametrize("method", SAMPLERS[:2])
def test_far_mass_that_moves_no_sd_raises_no_alarm(method):
    assert bc.fit(bumps(1e-9, [0, 0], [1, 1000]), method=method, seed=1).verdict == "trusted"


def test_a_long_tail_is_right_or_not_trusted_and_one_with_no_variance_is_noted():
    with pm.Model() as model:
        pm.LogNormal("skewed", 0, pm.Data("width", 1.7))
        pm.HalfCauchy("unbounded", 1)
    fit = bc.fit(model, method="nuts", seed=1, var_names=["skewed"])
    true_sd = np.sqrt(np.expm1(1.7**2) * np.exp(1.7**2))
    assert fit.verdict != "trusted" or abs(fit.summary()["sd"].item() / true_sd - 1) < 0.25
    fit = bc.fit(model, method="nuts", seed=1, var_names=["unbounded"])
    assert fit.verdict == "trusted" and "may be no sd" in " ".join(fit.notes)


def test_slow_chains_go_on_until_they_have_enough():
    # Trees of seven steps at most cross a long, curved ridge slowly.
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Potential("ridge", -(((pm.Flat("y") - x**2) / 0.25) ** 2) / 2)
    short = bc.fit(model, method=bc.NUTS(max_depth=3, target_accept=0.99, draws=1000), seed=1)
    assert short.verdict == "untrusted" and short.diagnostics["ess_bulk_min"] < 100
    fit = bc.fit(model, method=bc.NUTS(max_depth=3, target_accept=0.99), seed=1)
    assert fit.verdict == "trusted"
    assert fit.posterior.values.shape[:2] == (4, 4000)
    assert (
        abs(fit.summary().loc["y", "mean"] - 1) < 4 * (2 / fit.diagnostics["ess_bulk_min"]) ** 0.5
    )


def test_a_funnel_that_cannot_be_rewritten_does_not_swallow_the_chains():
    rng = np.random.default_rng(0)
    y = rng.normal(rng.normal(1, 0.7, (30, 1)), 0.7, (30, 10))
    with pm.Model() as model:
        tau, a = pm.HalfNormal("tau", 2), pm.Flat("a", shape=30)
        pm.Potential("centred", pm.logp(pm.Normal.dist(pm.Normal("mu", 0, 5), tau), a))
        pm.Normal("y", a[:, None], 0.7, observed=y)
    taus = np.linspace(0.01, 2, 200)
    covariances = (taus[:, None, None] ** 2 + 0.049) * np.eye(30) + 25
    heights = [stats.multivariate_normal.logpdf(y.mean(axis=1), cov=c) for c in covariances]
    shares = special.softmax(heights - taus**2 / 8)
    sd = np.sqrt(shares @ (taus - shares @ taus) ** 2)
    for method in "auto", "nuts":
        fit = bc.fit(model, method=method, seed=1)
        gap = fit.summary().loc["tau", "mean"] - shares @ taus
        assert fit.verdict == "trusted"
        assert abs(gap) < 4 * sd / fit.diagnostics["ess_bulk_min"] ** 0.5


def test_with_no_search_a_perfect_fit_to_one_mode_is_not_trusted():
    with pm.Model() as model:
        x = pm.Flat("x", shape=410)
        wells = pm.math.stack([-((x[:10] - 6) ** 2) / 2, -((x[:10] + 6) ** 2) / 2 + 0.1])
        pm.Potential("wells", pm.math.logsumexp(wells, axis=0).sum() - (x[10:] ** 2).sum() / 2)
    for method in "advi", "nuts":
        assert bc.fit(model, method=method, seed=1).verdict in ("caution", "untrusted")


def test_chains_from_a_start_a_million_sds_away_still_arrive():
    rng = np.random.default_rng(0)
    x = rng.normal(100, 1, (3000, 3)) * [0.1, 10, 1000]
    y = rng.normal(3e4 + x @ [1, -1, 0.5], 0.5)
    with pm.Model() as model:
        mean = pm.Normal("a", 0, 1e5) + x @ pm.Normal("b", 0, 10, shape=3)
        pm.Normal("y", mean, pm.HalfNormal("sigma", 10), observed=y)
    for method in "importance", "nuts":
        fit = bc.fit(model, method=method, seed=1)
        assert fit.verdict == "trusted" and not fit.notes


@pytest.mark.parametrize("method", ["auto", "smc"])
def test_an_improper_posterior_is_untrusted(method):
    with pm.Model() as model:
        logits = pm.Flat("slope") * np.array([-1, -2, 1, 2.0])
        pm.Bernoulli("separated", logit_p=logits, observed=[0, 0, 1, 1])
    fit = bc.fit(model, method=method, seed=1)
    assert fit.verdict == "untrusted" and "improper" in " ".join(fit.reasons)


def test_importance_is_not_trusted_where_a_scales_tail_bends():
    # The noise may be next to nothing, and then each true value is pinned to its reading.
    readings = np.random.default_rng(0).normal(0, 1.1, 30)
    with pm.Model() as model:
        true = pm.Normal("true", shape=30)
        pm.Normal("reading", true, pm.LogNormal("noise", -0.5, 0.4), observed=readings)
    fit = bc.fit(model, method="importance", seed=1)
    assert fit.verdict != "trusted" and "long tail" in " ".join(fit.reasons)
