"""Closed forms and modes beside scikit-learn, in one warm process."""

import timeit
from argparse import Namespace

import numpy as np

from benchmarks import tables
from benchmarks.processes import markdown

FLAT = {"intercept": "Flat()", "coef": "Flat()"}


def closed_forms(given: Namespace) -> str:
    from sklearn import gaussian_process, linear_model

    import bayescheck as bc

    seed, rows = given.seeds[0], round(20_000 * given.scale)
    linear, binary = (
        tables.regression(rows, 20, seed),
        tables.regression(rows, 20, seed, "bernoulli"),
    )
    curve = tables.wave(round(500 * given.scale), seed, "normal")
    fixed = {"intercept": 0, "lengthscale": 1.5, "amplitude": 1, "sigma": 1}
    kernel = gaussian_process.kernels.RBF(1.5)
    races = [
        ("ridge, `exact`", bc.Ridge("y ~ .", penalty=50), "exact", linear, linear_model.Ridge(50)),
        (
            "lasso, `map`",
            bc.Lasso("y ~ .", penalty=0.02 * rows),
            "map",
            linear,
            linear_model.Lasso(0.01, tol=1e-10, precompute=True),
        ),
        (
            "logistic, `map`",
            bc.Regression("y ~ .", family="bernoulli", priors=FLAT),
            "map",
            binary,
            linear_model.LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-10),
        ),
        (
            "GP, `exact`",
            bc.GP("y ~ x", priors=fixed),
            "exact",
            curve,
            gaussian_process.GaussianProcessRegressor(kernel, alpha=1, optimizer=None),
        ),
    ]
    return markdown(
        ["Work", "bayescheck", "scikit-learn", "Its time over ours"],
        [_race(*race) for race in races],
    )


def _race(title, model, method, table, peer) -> list[str]:
    import bayescheck as bc

    inputs = table.drop(columns="y")
    calls = (lambda: bc.fit(model, table, method, seed=1)), (lambda: peer.fit(inputs, table.y))
    fit, _ = (call() for call in calls)
    expected = (
        peer.predict_proba(inputs[:50])[:, 1]
        if hasattr(peer, "classes_")
        else peer.predict(inputs[:50])
    )
    np.testing.assert_allclose(fit.predict(inputs[:50])["mean"], expected, atol=1e-5)
    ours, theirs = (min(timeit.repeat(call, number=1, repeat=3)) for call in calls)
    size = f"{len(table):,} × {inputs.shape[1]}"
    return [
        f"{title}, {size}",
        f"{1000 * ours:.0f} ms",
        f"{1000 * theirs:.0f} ms",
        f"{theirs / ours:.2f}×",
    ]
