"""The exp and log of compiled code are NumPy's, over every float."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import special

from bayescheck.core.blueprint import Blueprint
from bayescheck.density.density import Density

FUNCTIONS = {
    "exp": np.exp,
    "log": np.log,
    "log1p": np.log1p,
    "sigmoid": special.expit,
    "softplus": lambda x: np.logaddexp(0, x),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_they_are_right_to_a_few_units_in_the_last_place():
    def graph(_, point, data):
        return point.sum(), [getattr(pt, name)(point) for name in FUNCTIONS]

    rng, edges = (
        np.random.default_rng(0),
        [0, 1, 5e-324, 1e-310, 709.7, 709.9, 745.1, 746, np.inf, np.nan],
    )
    sizes = np.r_[
        edges,
        10 ** rng.uniform(-320, 308, 5000),
        rng.uniform(0, 700, 5000),
        rng.uniform(0, 2, 5000),
    ]
    x = np.r_[sizes, -sizes]
    density = Density(Blueprint(graph, None, {}, x, len(FUNCTIONS) * len(x), np.asarray))
    for found, function in zip(
        density.outputs(x[None]).reshape(-1, len(x)), FUNCTIONS.values(), strict=True
    ):
        np.testing.assert_allclose(found, function(x), rtol=7e-16, atol=1e-307)
