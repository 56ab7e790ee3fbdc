import numpy as np
import pandas as pd
import pytest

import bayescheck as bc


@pytest.fixture(scope="session")
def wave():
    """`wave(rows)`: one smooth function, seen through each family."""

    def make(rows, seed=0):
        rng = np.random.default_rng(seed)
        x = np.sort(rng.uniform(0, 10, rows))
        f = np.sin(x) + 0.3 * np.cos(2.3 * x)
        return pd.DataFrame(
            {
                "x": x,
                "z": rng.uniform(-1, 1, rows),
                "y": f + 0.3 * rng.normal(size=rows),
                "count": rng.poisson(np.exp(1 + f)),
                "hit": rng.binomial(1, 1 / (1 + np.exp(-2 * f))),
                "trials": 30,
                "days": rng.uniform(1, 2, rows),
            }
        )

    return make


@pytest.fixture(scope="session")
def exact_fit(wave):
    return bc.fit(bc.GP("y ~ x"), wave(60), method="exact", seed=1)
