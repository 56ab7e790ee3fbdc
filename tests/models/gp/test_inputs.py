import numpy as np
import pandas as pd
import pytest

import bayescheck as bc

FIXED = {"intercept": 0, "amplitude": 1, "sigma": 0.2}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, z, kind = rng.uniform(0, 5, 18), rng.uniform(0, 5, 18), rng.choice(list("abc"), 18)
    y = np.sin(x) + (kind == "a") + rng.normal(0, 0.2, 18)
    return pd.DataFrame({"x": x, "z": z, "kind": kind, "y": y})


def assert_has_the_kernel(model, table, kernel):
    expected = kernel @ np.linalg.solve(kernel + 0.04 * np.eye(len(table)), table["y"])
    np.testing.assert_allclose(bc.fit(model, table, seed=0).predict()["mean"], expected, atol=1e-7)


def lags(column):
    return column.to_numpy()[:, None] - column.to_numpy()


def test_any_two_labels_lie_one_apart(table):
    model = bc.GP("y ~ x + kind", priors=FIXED | {"lengthscale[x]": 1, "lengthscale[kind]": 2})
    differs = np.not_equal.outer(list(table["kind"]), list(table["kind"]))
    assert_has_the_kernel(model, table, np.exp(-(lags(table["x"]) ** 2 + differs / 4) / 2))


@pytest.mark.parametrize(
    ("formula", "kernel"), [("y ~ x + kind", "rbf"), ("y ~ x * kind", "linear + matern32(x)")]
)
def test_renaming_labels_changes_nothing(table, formula, kernel):
    renamed = table.assign(kind=table["kind"].map({"a": "z", "b": "m", "c": "a"}))
    model = bc.GP(formula, kernel=kernel)
    first, second = (bc.fit(model, own, "map", seed=0).predict() for own in (table, renamed))
    pd.testing.assert_frame_equal(first, second, rtol=1e-9)


def test_an_unknown_label_is_refused(table):
    fit = bc.fit(bc.GP("y ~ x + kind", priors=FIXED | {"lengthscale": 1}), table, seed=0)
    with pytest.raises(bc.InputError, match="not fitted on"):
        fit.predict({"x": [1], "kind": ["d"]})


def test_periodic_on_several_inputs_is_a_product_with_a_period_for_each(table):
    own = {"lengthscale[x]": 0.8, "lengthscale[z]": 1.5, "period[x]": 2, "period[z]": 3}
    squares = np.sin(np.pi * lags(table["x"]) / 2) ** 2 / 0.64
    squares += np.sin(np.pi * lags(table["z"]) / 3) ** 2 / 2.25
    model = bc.GP("y ~ x + z", kernel="periodic", priors=FIXED | own)
    assert_has_the_kernel(model, table, np.exp(-2 * squares))
