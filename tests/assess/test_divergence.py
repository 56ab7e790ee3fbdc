import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bayescheck as bc
from bayescheck.assess.divergence import MOST_QUANTITIES, with_divergences
from bayescheck.core.estimate import Estimate
from bayescheck.core.layout import Layout, Variable
from bayescheck.core.result import Result


def test_one_dimension_matches_the_integral():
    p, q = stats.norm(1, 2), stats.norm(-0.5, 0.7)
    expected = integrate.quad(lambda x: p.pdf(x) * (p.logpdf(x) - q.logpdf(x)), -30, 30)[0]
    assert bc.kl_normal(bc.Normal(1, 2), bc.Normal(-0.5, 0.7)) == pytest.approx(expected)
    assert bc.kl_normal((1, 4), (-0.5, 0.49)) == pytest.approx(expected)
    assert bc.kl_normal(bc.Normal(-0.5, 0.7), bc.Normal(1, 2)) != pytest.approx(expected)
    assert bc.kl_normal(bc.Normal(1, 2), bc.Normal(1, 2)) == 0


@pytest.mark.parametrize(
    "wrong", [bc.Laplace(0, 1), (0, -1), ([0, 0], [[1, 0.5], [0, 1]]), ([0, 0], np.eye(2)), 3]
)
def test_anything_but_a_matching_normal_is_refused(wrong):
    with pytest.raises(bc.InputError, match="normal"):
        bc.kl_normal(wrong, bc.Normal(0, 1))


def test_mean_field_loses_half_log_of_one_less_rho_squared():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(1.5, 1, 50), "y": rng.normal(size=50)})
    priors = {"intercept": "Normal(0, 1)", "coef": "Normal(0, 1)", "sigma": 1}
    result = bc.compare(bc.Regression("y ~ x", priors=priors), frame, seed=1)
    design = np.column_stack([np.ones(50), frame["x"]])
    precision = np.eye(2) + design.T @ design
    rho_squared = precision[0, 1] ** 2 / precision[0, 0] / precision[1, 1]
    expected = -np.log(1 - rho_squared) / 2
    mean_field = (np.zeros(2), np.diag(1 / precision.diagonal()))
    posterior = (np.zeros(2), np.linalg.inv(precision))
    assert bc.kl_normal(mean_field, posterior) == pytest.approx(expected)

    advi = result.to_json()["methods"]["advi"]["diagnostics"]
    assert advi["kl_elbo_gap"] == pytest.approx(expected, abs=1e-5)
    # The reference's covariance comes from 4,000 draws: each variance is off by √(2 / 4,000).
    noise, reverse = 4 * (2 / 4000) ** 0.5, bc.kl_normal(posterior, mean_field)
    assert advi["kl_to_reference"] == pytest.approx(expected, abs=noise * (rho_squared / 2) ** 0.5)
    assert advi["kl_from_reference"] == pytest.approx(reverse, abs=noise * reverse)
    assert result.table().loc["fullrank_advi", "kl_elbo_gap"] < 1e-5
    assert result.table().loc["nuts", "kl_to_reference"] < 0.01


def divergences(reference, other, kind="independent"):
    class Target:
        layout = Layout((Variable("w", {"at": tuple(range(reference.shape[1]))}),))

    results = {
        name: Result(name, Target(), Estimate(own, draws[None]), bc.Verdict("trusted"), 0, 0)
        for name, own, draws in (("reference", "independent", reference), ("fit", kind, other))
    }
    return with_divergences(results, "reference")["fit"].diagnostics


@pytest.mark.parametrize("memory", [0.0, 0.7])
def test_sampling_bias_is_taken_out(memory):
    from scipy.signal import lfilter

    reference, noise = np.random.default_rng(0).normal(size=(2, 4000, 300))
    chain = lfilter([(1 - memory**2) ** 0.5], [1, -memory], noise, axis=0)
    found = divergences(reference, chain, "chain")
    effective = 4000 * (1 - memory**2) / (1 + memory**2)
    bias = MOST_QUANTITIES**2 / 4 * (1 / 4000 + 1 / effective)
    assert found["kl_quantities"] == MOST_QUANTITIES
    assert max(found["kl_to_reference"], found["kl_from_reference"]) < bias / 8


def test_exact_relations_constants_and_heavy_tails_are_left_out():
    rng = np.random.default_rng(0)

    def draws(shift):
        a, b = rng.normal(shift, 1, 4000), rng.normal(0, 1e-6, 4000)
        return np.column_stack([a, 1 - a, b, np.full(4000, 3.0), rng.standard_cauchy(4000)])

    found = divergences(draws(0), draws(1))
    assert found["kl_quantities"] == 2
    assert found["kl_to_reference"] == pytest.approx(0.5, abs=4 * (2.5 / 4000) ** 0.5)


def test_too_few_draws_give_no_divergence():
    assert divergences(*np.random.default_rng(0).normal(size=(2, 100, 50))) == {}
