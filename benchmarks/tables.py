"""Simulated tables for the speed benchmarks."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

CORRELATION = 0.9


def predictors(rows: int, columns: int, rng: np.random.Generator) -> pd.DataFrame:
    """Standard normal columns x0, x1, ... with correlation 0.9^|i - j|."""
    shocks = rng.standard_normal((rows, columns))
    shocks[:, 1:] *= np.sqrt(1 - CORRELATION**2)
    return pd.DataFrame(lfilter([1], [1, -CORRELATION], shocks, axis=1)).add_prefix("x")


def outcome(eta: np.ndarray, family: str, rng: np.random.Generator) -> np.ndarray:
    noise = rng.logistic(size=len(eta))
    return {
        "normal": lambda: eta + rng.standard_normal(len(eta)),
        "laplace": lambda: eta + rng.laplace(size=len(eta)),
        "student_t": lambda: eta + rng.standard_t(4, len(eta)),
        "bernoulli": lambda: (noise < eta).astype(int),
        "binomial": lambda: rng.binomial(10, 1 / (1 + np.exp(-eta))),
        "categorical": lambda: np.array(["low", "middle", "high"])[
            np.digitize(eta + noise, [-1, 1])
        ],
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "negative_binomial": lambda: rng.poisson(np.exp(eta) * rng.gamma(3, 1 / 3, len(eta))),
    }[family]()


def regression(
    rows: int,
    columns: int,
    seed: int,
    family: str = "normal",
    *,
    groups: int = 0,
    nonzero: float = 1,
) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    table = predictors(rows, columns, rng)
    slopes = rng.normal(0, columns**-0.5, columns) * (rng.uniform(size=columns) < nonzero)
    eta = 0.3 + table.to_numpy() @ slopes
    if groups:
        table["site"] = site = rng.permutation(rows) % groups
        eta += rng.normal(0, 0.5, groups)[site]
    return table.assign(y=outcome(eta, family, rng))


def wave(rows: int, seed: int, family: str = "poisson") -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(0, 10, rows))
    eta = 1 + np.sin(x + rng.uniform(0, 6)) + 0.4 * np.sin(0.4 * x + rng.uniform(0, 6))
    return pd.DataFrame({"x": x, "y": outcome(eta, family, rng)})
