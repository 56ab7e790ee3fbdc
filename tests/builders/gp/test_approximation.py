import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bayescheck as bc
from bayescheck.builders.gp import approximation
from bayescheck.builders.gp.basis import Basis


def coarsened(target, size):
    basis = Basis.choose(target.process.kernel, target.seen.points, target.basis.envelope, 0, size)
    marginal = replace(target.plan.marginal, basis=basis)
    return replace(target, plan=replace(target.plan, marginal=marginal))


@pytest.mark.parametrize("kernel", ["rbf", "matern32", "linear + matern52"])
def test_the_chosen_basis_leaves_the_posterior_as_it_was(wave, kernel):
    target = bc.GP("y ~ x", kernel=kernel).bind(wave(500))
    marginal, centre = target.plan.marginal, target.plan.centre
    mean, variance = marginal.completed().conditional(centre).at(target.seen.points)
    approximate = target.basis.dense @ marginal.conditional(centre).inducing_mean
    assert target.basis.size < 200
    assert np.max(abs(approximate - mean) / np.sqrt(variance)) < 0.05
    assert target.description.facts["approximation"]["size"] == target.basis.size


def test_too_few_points_are_flagged_and_then_enlarged(exact_fit):
    coarse, draws = coarsened(exact_fit.target, 8), exact_fit.estimate.draws
    assert coarse.fidelity(draws) == "untrusted"
    assert "8 inducing points" in coarse.fidelity(draws).reasons[0]
    assert coarse.refined(draws).fidelity(draws) == "trusted"


def test_exact_is_flagged_when_it_shares_a_poor_basis(wave, monkeypatch):
    monkeypatch.setattr(approximation, "MOST_NORMAL", 8)
    fit = bc.fit(bc.GP("y ~ x"), wave(400), method="exact", seed=0)
    assert fit.verdict == "untrusted"


@pytest.mark.parametrize("amplitude", [1.0, 0.15])
def test_a_fast_cycle_is_not_mistaken_for_noise(amplitude):
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, 3000)
    f = amplitude * np.sin(2 * np.pi * 40 * x)
    target = bc.GP("y ~ x").bind(pd.DataFrame({"x": x, "y": f + 0.3 * rng.normal(size=3000)}))
    fitted = target.basis.dense @ target.plan.marginal.conditional(target.plan.centre).inducing_mean
    assert np.std(fitted - f) < 0.07


def test_a_restored_target_reads_the_same_draws(wave):
    data = wave(700)
    target = bc.GP("y ~ x", priors={"lengthscale": 1, "amplitude": 1}).bind(data)
    values = target.exact().draws(5, np.random.default_rng(0))
    restored = target.model.restore(json.loads(json.dumps(target.state())), target.table)
    rows = pd.DataFrame({"x": [*data["x"][:20], -1, 4.4]})
    assert len(target.layout.labels) == 2 + 500
    np.testing.assert_allclose(restored.latent(values, rows).mean, target.latent(values, rows).mean)
