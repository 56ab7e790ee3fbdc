"""Four logistic formulas in a row, from an empty cache: the wait of someone building a model."""

import time
from argparse import Namespace
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.processes import call, markdown

ROWS, DISTRICTS = 1934, 60
FORMULAS = {
    "Fixed effects": "use ~ age + urban",
    "+ a group term": "use ~ age + urban + (1 | district)",
    "+ another": "use ~ age + urban + (1 | district) + (1 | children)",
    "A slope instead": "use ~ age + urban + (1 + urban | district)",
}


def survey(seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    district, children = rng.integers(DISTRICTS, size=ROWS), rng.integers(4, size=ROWS)
    age, urban = rng.normal(0, 9, ROWS), (rng.uniform(size=ROWS) < 0.3).astype(int)
    eta = -0.7 + 0.01 * age + 0.7 * urban + rng.normal(0, 0.5, DISTRICTS)[district]
    use = rng.logistic(size=ROWS) < eta + rng.normal(0, 0.5, 4)[children]
    labels = {"district": district.astype(str), "children": children.astype(str)}
    return pd.DataFrame({"use": use.astype(int), "age": age, "urban": urban} | labels)


def _by_bayescheck():
    import arviz_stats.base  # noqa: F401
    import nutpie  # noqa: F401
    import pymc  # noqa: F401

    from bayescheck import Regression, fit

    return lambda formula, table: (
        fit(Regression(formula, family="bernoulli"), table, seed=1).verdict
    )


def _by_bambi():
    import bambi
    import nutpie  # noqa: F401

    def sample(formula, table):
        model = bambi.Model(formula, table, family="bernoulli")
        model.fit(inference_method="nutpie", chains=4, cores=2, random_seed=1, progressbar=False)

    return sample


CONTENDERS = {"bayescheck": _by_bayescheck, "Bambi with nutpie": _by_bambi}


def in_turn(contender: str, seed: int) -> dict:
    fit, table, seconds, verdicts = CONTENDERS[contender](), survey(seed), [], []
    for formula in FORMULAS.values():
        started = time.perf_counter()
        verdicts.append(fit(formula, table))
        seconds.append(time.perf_counter() - started)
    return {"seconds": seconds, "verdicts": verdicts}


def new_formulas(given: Namespace) -> str:
    rows = []
    for contender in CONTENDERS:
        with TemporaryDirectory() as cache:
            found = call(
                in_turn, contender, given.seeds[0], PYTENSOR_FLAGS=f"base_compiledir={cache}"
            ).json()
        pairs = zip(found["seconds"], found["verdicts"], strict=True)
        cells = [
            f"{seconds:.1f}" + f" ({verdict})" * (verdict not in (None, "trusted"))
            for seconds, verdict in pairs
        ]
        rows.append([contender, *cells, f"{sum(found['seconds']):.1f}"])
    return markdown(["Seconds", *FORMULAS, "Total"], rows)
