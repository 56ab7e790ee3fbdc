import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bayescheck as bc
from bayescheck.terms.gp import approximation
from bayescheck.terms.gp.inducing import Inducing


def coarsened(target, size):
    old = target.process.inducing
    inducing = Inducing.choose(old.kernel, old.points, old.envelope, 0, size)
    return replace(target, additive=target.process.with_inducing(inducing).model)


def at_best_mode(process):
    return process.conditional(process.model.searched.constrain(process.model.modes[0].free))


def fitted(process):
    conditional = at_best_mode(process)
    return conditional.intercept[0] + process.inducing.dense @ conditional.inducing_mean


@pytest.mark.parametrize("kernel", ["rbf", "matern32", "linear + matern52"])
def test_the_chosen_basis_leaves_the_posterior_as_it_was(wave, kernel):
    target = bc.GP("y ~ x", kernel=kernel).bind(wave(500))
    mean, variance = at_best_mode(target.process.completed()).at(target.process.inducing.points)
    approximate = fitted(target.process)
    assert target.process.inducing.size < 200
    assert np.max(abs(approximate - mean) / np.sqrt(variance)) < 0.05
    assert target.description.facts["approximation"]["size"] == target.process.inducing.size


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
    assert np.std(fitted(target.process) - f) < 0.07


def test_a_restored_target_reads_the_same_draws(wave):
    data = wave(700)
    target = bc.GP("y ~ x", priors={"lengthscale": 1, "amplitude": 1}).bind(data)
    values = target.exact().draws(5, np.random.default_rng(0))
    restored = target.model.restore(json.loads(json.dumps(target.state())), target.table)
    rows = pd.DataFrame({"x": [*data["x"][:20], -1, 4.4]})
    assert len(target.layout.labels) == 2 + 500
    np.testing.assert_allclose(restored.latent(values, rows).mean, target.latent(values, rows).mean)
