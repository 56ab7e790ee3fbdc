import os
import signal
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from bayescheck.cores import single_threaded_blas


@pytest.fixture(autouse=True, scope="session")
def one_blas_thread():
    """The test workers already fill the cores, and BLAS threads would spin against them."""
    with single_threaded_blas():
        yield


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_raises():
    """A shell's background job ignores Ctrl-C, and the tests of it would wait for ever."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="module")
def unchanged_environment():
    """A Dask cluster leaves its workers' variables in ours, where later subprocesses find them."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(scope="session")
def references():
    """The folder of published posteriors, which is kept beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "references"
    if not folder.is_dir():
        pytest.skip("the published reference posteriors are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def study_table():
    """Forty rows with an outcome for every family, two numbers and three grouping columns."""
    rng = np.random.default_rng(5)
    count = 40
    x, w = rng.normal(3, 2, count), rng.normal(0, 1, count)
    site = rng.permutation(np.arange(count) % 5)
    eta = 0.4 * (x - 3) - 0.5 * w + rng.normal(0, 0.5, 5)[site]
    chance = 1 / (1 + np.exp(-eta))
    return pd.DataFrame(
        {
            "x": x,
            "w": w,
            "site": [f"s{at}" for at in site],
            "rater": rng.permutation([f"r{at % 3}" for at in range(count)]),
            "days": rng.uniform(1, 3, count),
            "n": np.full(count, 8),
            "y": 10 + eta + rng.normal(0, 1, count),
            "passed": np.where(rng.uniform(size=count) < chance, "yes", "no"),
            "hits": rng.binomial(8, chance),
            "events": rng.poisson(np.exp(1 + eta)),
            "grade": np.array(["c", "a", "b"])[
                np.digitize(eta + rng.logistic(size=count), [-1, 1])
            ],
        }
    )


@pytest.fixture(scope="session")
def interpret():
    """A blueprint as a function from a point to (log density, outputs), without compiling it."""

    def function_of(blueprint, gradient=False):
        import pytensor
        import pytensor.tensor as pt

        from bayescheck.density.solver import solver_table

        point, arrays, held = pt.dvector("point"), dict(blueprint.arrays), None
        if blueprint.change is not None:
            arrays["solver"], held = solver_table(blueprint.change)
        data = {
            name: pt.tensor(dtype=a.dtype.name, shape=(None,) * a.ndim)
            for name, a in arrays.items()
        }
        height, outputs = blueprint.graph(blueprint.structure, point, data)
        joined = pt.concatenate([pt.as_tensor(output).ravel() for output in outputs])
        mode = pytensor.compile.Mode("py", "None").including("inline_ofg_expansion")
        wanted = [height, joined, *([pt.grad(height, point)] * gradient)]
        function = pytensor.function(
            [point, *data.values()], wanted, mode, on_unused_input="ignore"
        )

        def at(point, _=held):
            height, outputs, *slope = function(point, *arrays.values())
            return height, (blueprint.complete or np.asarray)(outputs[None])[0], *slope

        return at

    return function_of
