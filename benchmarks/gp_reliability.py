"""How often a latent GP is trusted at the defaults, on fresh data drawn from a GP.

python benchmarks/gp_reliability.py --sizes 100 2000 --seeds 10
"""

import argparse
import time

import numpy as np
import pandas as pd
from scipy import special

import bayescheck as bc

WAVES = 500


def simulate(family: str, rows: int, seed: int) -> pd.DataFrame:
    """A draw of an RBF process by random Fourier features, with its own length scale and size."""
    rng = np.random.default_rng([seed, rows])
    x, lengthscale, amplitude = rng.uniform(0, 10, rows), rng.uniform(0.7, 2.5), rng.uniform(0.7, 2)
    phases = np.outer(x, rng.normal(0, 1 / lengthscale, WAVES)) + rng.uniform(0, 2 * np.pi, WAVES)
    f = amplitude * np.sqrt(2 / WAVES) * np.cos(phases).sum(axis=1)
    y = rng.poisson(np.exp(1 + f)) if family == "poisson" else rng.binomial(1, special.expit(f))
    return pd.DataFrame({"x": x, "y": y})


def measure(family: str, rows: int, seed: int, method: str) -> dict[str, object]:
    data, started = simulate(family, rows, seed), time.process_time()
    fit = bc.fit(bc.GP("y ~ x", family=family), data, method=method, seed=seed)
    return {
        "family": family,
        "rows": rows,
        "seed": seed,
        "method": fit.method,
        "verdict": str(fit.verdict),
        "inducing": fit.target.layout.variables[-1].size,
        "ess": round(fit.diagnostics.get("ess_bulk_min", 0)),
        "divergences": fit.diagnostics.get("divergences", 0),
        "target_accept": fit.diagnostics.get("target_accept"),
        "cpu_seconds": round(time.process_time() - started, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 2000])
    parser.add_argument("--families", nargs="+", default=["poisson", "bernoulli"])
    parser.add_argument("--seeds", type=int, default=10, help="how many data sets of each kind")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--method", default="nuts")
    given = parser.parse_args()
    runs = []
    for family in given.families:
        for rows in given.sizes:
            for seed in range(given.first_seed, given.first_seed + given.seeds):
                runs.append(measure(family, rows, seed, given.method))
                print(*runs[-1].values(), flush=True)
    print(
        pd.DataFrame(runs)
        .groupby(["family", "rows"])
        .agg(
            runs=("seed", "size"),
            trusted=("verdict", lambda verdicts: (verdicts == "trusted").sum()),
            divergences=("divergences", "sum"),
            median_inducing=("inducing", "median"),
            median_ess=("ess", "median"),
            median_cpu_seconds=("cpu_seconds", "median"),
        )
        .to_string()
    )


if __name__ == "__main__":
    main()
