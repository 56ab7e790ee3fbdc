import numpy as np
import pandas as pd
import pytest

import bayescheck as bc
from bayescheck.core.estimate import Estimate


@pytest.fixture(scope="session")
def trial():
    """Three arms at six sites, with one outcome for each family."""
    rng, count = np.random.default_rng(0), 240
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=count),
            "arm": rng.choice(["placebo", "low", "high"], count),
            "site": rng.choice(list("abcdef"), count),
            "n": rng.integers(5, 40, count),
        }
    )
    eta = 0.6 * frame.x + frame.arm.map({"placebo": 0.0, "low": 0.4, "high": 0.9})
    chance = 1 / (1 + np.exp(-eta))
    return frame.assign(
        y=5 + eta + rng.normal(size=count),
        cured=np.where(rng.uniform(size=count) < chance, "yes", "no"),
        hits=rng.binomial(frame.n, chance),
        visits=rng.poisson(np.exp(1 + eta)),
        kind=rng.choice(["zebra", "ant", "moth"], count),
    )


@pytest.fixture(scope="session")
def invented():
    """A fit whose draws are made up, so that a test knows them and nothing is compiled."""

    def make(model, data, count=4000, spread=0.1, **variables):
        target, rng = model.bind(data), np.random.default_rng(1)
        size = target.layout.size
        values = rng.uniform(0.3, 1, size) * np.exp(spread * rng.normal(size=(count, size)))
        for name, draws in variables.items():
            values[:, target.layout.slices[name]] = np.reshape(draws, (count, -1))
        kind, verdict = ("chain", "trusted") if count > 1 else ("point", "point")
        return bc.Fit("made up", target, Estimate(kind, values[None]), bc.Verdict(verdict), 0.0, 1)

    return make
