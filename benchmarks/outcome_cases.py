"""A simulated table for every family and row key, each made without bayescheck."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special


def outcomes(rows: int, seed: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    x, site = rng.normal(size=rows), rng.integers(6, size=rows)
    eta = 0.5 + 0.5 * x
    mean, chance, kept = np.exp(eta), special.expit(eta), rng.uniform(size=rows) > 0.3
    time, end = mean * rng.weibull(1.5, rows), rng.exponential(4, rows)
    noise, se, cost = rng.normal(size=rows), rng.uniform(0.3, 1, rows), rng.gamma(3, mean / 3)
    events = rng.poisson(2 * mean)
    columns = {
        "y": eta + noise,
        "floored": np.maximum(eta + noise, 0),
        "above": eta - special.ndtri(rng.uniform(size=rows) * special.ndtr(eta)),
        "estimate": eta + se * noise,
        "cost": cost,
        "spent": cost * kept,
        "time": np.minimum(time, end),
        "alive": end < time,
        "share": rng.beta(8 * chance, 8 * (1 - chance)),
        "hits": rng.binomial(12, rng.beta(5 * chance, 5 * (1 - chance))),
        "passed": eta + noise > 0,
        "grade": np.digitize(eta + rng.logistic(size=rows), [-0.5, 1.2]),
        "events": events,
        "caught": events * kept,
        "seen": np.maximum(events, 1),
    }
    known = {"x": x, "site": site, "se": se, "n": 12, "copies": rng.integers(1, 4, rows)}
    return pd.DataFrame(columns | known)


# By name: the outcome, and the declaration's keys.
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    name: (outcome, {"family": name})
    for outcome, names in {
        "grade": ["ordinal"],
        "cost": ["gamma", "lognormal", "weibull", "exponential"],
        "share": ["beta"],
        "caught": [
            f"{kind}_{base}"
            for kind in ("zero_inflated", "hurdle")
            for base in ("poisson", "negative_binomial")
        ],
        "spent": ["hurdle_gamma", "hurdle_lognormal"],
    }.items()
    for name in names
} | {
    "beta_binomial": ("hits", {"family": "beta_binomial", "trials": "n"}),
    "probit": ("passed", {"family": "bernoulli", "link": "probit"}),
    "ordinal, cloglog": ("grade", {"family": "ordinal", "link": "cloglog"}),
    "ordinal, stated": ("grade", {"family": "ordinal", "priors": {"cutpoint": "Normal(0, 2)"}}),
    "normal, log": ("cost", {"link": "log"}),
    "weights": ("y", {"weights": "copies"}),
    "se": ("estimate", {"se": "se"}),
    "se and sigma": ("y", {"se": "se", "priors": {"sigma": "HalfNormal(1)"}}),
    "left_censored": ("floored", {"left_censored": "floored == 0"}),
    "right_censored": ("time", {"family": "weibull", "right_censored": "alive"}),
    "truncated": ("above", {"truncated": {"lower": 0}}),
    "truncated counts": ("seen", {"family": "poisson", "truncated": {"lower": 1}}),
}
