"""Rare mass that sets the sd of a probe or of a discrete variable withholds trust."""

import numpy as np
import pymc as pm
import pytest

import bayescheck as bc
from bayescheck.checks.spreads import judge_spreads
from bayescheck.core.estimate import Estimate
from bayescheck.workflow.targets import make_target


def narrow_sum(share):
    """In the rare mass each x is ordinary, but their sum is a thousand times as wide."""
    with pm.Model() as model:
        x = pm.Normal("x", shape=2)
        shares, sds = pm.Data("shares", np.array([1 - share, share])), np.array([0.001, 1.0])
        mixture = pm.NormalMixture.dist(shares, 0.0, sds)
        pm.Potential("sum", pm.logp(mixture, x.sum()))
    return model


def rare_count(share):
    """The count's far value leaves the continuous parameter as it is."""
    chances = np.zeros((2, 300))
    chances[0, :2], chances[1, -1] = 0.5, 1
    with pm.Model() as model:
        count = pm.Categorical("count", pm.Data("p", [1 - share, share] @ chances))
        pm.Normal("y", pm.Normal("x", shape=3) + pm.math.eq(count, 1), 1, observed=[0.5, 0.5, 0.5])
    return model


@pytest.mark.parametrize("method", ["importance", "nuts"])
def test_rare_mass_that_sets_only_the_sd_of_a_sum(method):
    # The sum's sd is 0.0015, where the draws show 0.001.
    fit = bc.fit(narrow_sum(3e-6), method=method, seed=1)
    assert fit.verdict == "caution" and "the sum of x" in fit.reasons[0]
    assert bc.fit(narrow_sum(1e-10), method=method, seed=1).verdict == "trusted"


@pytest.mark.parametrize("method", ["importance", "nuts"])
def test_a_rare_value_that_sets_the_sd_of_a_summed_variable(method):
    fit = bc.fit(rare_count(1e-5), method=method, seed=1)
    assert fit.verdict == "caution" and "count" in fit.reasons[0]
    assert bc.fit(rare_count(1e-8), method=method, seed=1).verdict == "trusted"


def test_flattened_chances_are_weighed_back():
    target, rng = make_target(rare_count(1e-5), None, None), np.random.default_rng(0)
    # At x = 0 the readings lie midway, so the chances are the prior's.
    states = np.column_stack([np.zeros((400, 3)), np.arange(400) % 2])
    values, log_weights = target.redrawn(states, 100, rng)
    terms = np.exp(log_weights) * (values[:, target.layout.slices["count"]].ravel() == 299)
    assert np.count_nonzero(terms) > 500
    assert abs(terms.sum() - 1e-5) < 4 * np.linalg.norm(terms)


def test_one_draw_in_which_every_label_differs():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x") + pm.Bernoulli("label", 0.5, shape=60), observed=np.zeros(60))
    target, rng = make_target(model, None, None), np.random.default_rng(0)
    arrays = {"x": rng.normal(size=4000), "label": rng.random((4000, 60)) < 0.005}
    values = target.layout.pack(arrays, 4000).reshape(4, 1000, -1)
    assert judge_spreads(Estimate("chain", values), target).verdict == "trusted"
    values[0, 0, target.layout.slices["label"]] = 1
    verdict = judge_spreads(Estimate("chain", values), target).verdict
    assert verdict == "caution" and "the sum of label" in verdict.reasons[0]
