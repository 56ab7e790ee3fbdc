"""NUTS under a Laplace prior, where trajectories follow a rounded gradient."""

import threading
from dataclasses import replace

import numpy as np
import pandas as pd

import bayescheck as bc
from bayescheck.cores import one_core
from bayescheck.density.density import Density

LASSO = bc.Lasso("y ~ 0 + .", priors={"coef": "Laplace(0, 0.3)", "sigma": 1})


def orthogonal_table():
    rng = np.random.default_rng(0)
    columns = 2 * np.linalg.qr(rng.normal(size=(30, 6)))[0]
    return pd.DataFrame(columns).add_prefix("x").assign(y=columns[:, 0] + rng.normal(size=30))


def test_rounding_changes_the_gradient_and_not_the_density():
    blueprint = LASSO.bind(orthogonal_table()).fast()
    rounded = replace(blueprint, arrays={**blueprint.arrays, **blueprint.for_leapfrog})
    points = np.random.default_rng(1).normal(size=(50, 6))
    (heights, slopes), (same, others) = (Density(each)(points) for each in (blueprint, rounded))
    np.testing.assert_allclose(same, heights, rtol=1e-12)
    assert np.abs(others - slopes).max() > 0.1


def test_the_draws_keep_the_exact_posteriors_peak():
    result = bc.compare(LASSO, orthogonal_table(), ["exact", bc.NUTS(draws=10_000)], seed=1)
    assert result.basis == "closed form"
    assert result["nuts"].verdict == "trusted"
    near = np.linspace(-0.05, 0.05, 201)
    exact, draws = result["exact"].posterior.exact, result["nuts"].posterior.draws
    expected = np.mean([np.trapezoid(exact.density(at, near), near) for at in range(6)])
    # Sampling the rounded density instead would lower this share by about a tenth.
    shares = (np.abs(draws) < 0.05).mean(axis=1).reshape(40, -1).mean(axis=1)
    assert abs(shares.mean() - expected) < 4 * shares.std() / np.sqrt(40) < 0.05 * expected


def test_a_high_acceptance_rate_does_not_shrink_the_step_to_nothing():
    fit = bc.fit(LASSO, orthogonal_table(), bc.NUTS(target_accept=0.99, draws=200), seed=1)
    assert fit.diagnostics["max_depth_hits"] == 0


def test_no_more_chains_run_at_once_than_there_are_cores(monkeypatch):
    import nutpie

    started, sample = [], nutpie.sample

    def recording(*arguments, **options):
        started.append(threading.get_ident())
        return sample(*arguments, **options)

    free = bc.fit(bc.Coin(7, 3), method="nuts", seed=1)
    monkeypatch.setattr(nutpie, "sample", recording)
    with one_core():
        confined = bc.fit(bc.Coin(7, 3), method="nuts", seed=1)
    # Each thread waits for its chain before it starts another.
    assert len(started) == 4 and len(set(started)) == 1
    assert (confined.posterior.values == free.posterior.values).all()
