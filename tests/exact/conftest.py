import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(1, 1, (40, 3)), columns=["a", "b", "c"])
    site = rng.integers(6, size=40)
    y = 2 + 0.7 * frame.a + rng.normal(size=6)[site] + rng.normal(size=40)
    return frame.assign(
        y=y,
        site=[f"s{at}" for at in site],
        day=[f"d{at % 4}" for at in range(40)],
        passed=(y > 2.7).astype(int),
        events=rng.poisson(np.exp(frame.a / 2)),
        colour=rng.choice(["red", "green", "blue"], 40),
    )


@pytest.fixture
def wide():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.normal(size=(10, 20))).add_prefix("x")
    return frame.assign(y=frame.x0 + rng.normal(size=10))


@pytest.fixture
def components(table):
    """Orthogonal columns as a CSV would hold them."""
    left, _, _ = np.linalg.svd(table[["a", "b", "c"]] - table[["a", "b", "c"]].mean(), False)
    return pd.DataFrame((5 * left).round(6), columns=["a", "b", "c"]).assign(y=table.y)
