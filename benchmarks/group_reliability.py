"""How often NUTS is trusted on group effects at the defaults, and how well intervals cover."""

import argparse

import numpy as np
import pandas as pd

import bayescheck as bc
from benchmarks import tables
from benchmarks.processes import markdown

ROWS_A_GROUP = 5
SITES, ROWS_A_SITE, INTRACLASS_CORRELATION, EFFECT = 12, 40, 0.1, 0.3


def reliability(family: str, groups: int, seeds: range) -> list[str]:
    model = bc.Regression("y ~ x0 + (1 | site)", family=family)
    rows = max(100, ROWS_A_GROUP * groups)
    fits = [
        bc.fit(model, tables.regression(rows, 1, seed, family, groups=groups), "nuts", seed=seed)
        for seed in seeds
    ]
    trusted = sum(fit.verdict == "trusted" for fit in fits)
    divergences = sum(fit.diagnostics["divergences"] for fit in fits)
    return [family, f"{groups:,}", f"{rows:,}", f"{trusted} of {len(fits)}", str(divergences)]


def covers(seed: int) -> bool:
    """Whether the 95% interval of a treatment given to whole sites holds its true effect."""
    rng = np.random.default_rng(seed)
    site = np.repeat(np.arange(SITES), ROWS_A_SITE)
    between = rng.normal(0, INTRACLASS_CORRELATION**0.5, SITES)[site]
    within = rng.normal(0, (1 - INTRACLASS_CORRELATION) ** 0.5, len(site))
    table = pd.DataFrame({"site": site, "treated": site % 2})
    table["y"] = EFFECT * table.treated + between + within
    fit = bc.fit(bc.Regression("y ~ treated + (1 | site)"), table, seed=seed)
    lower, upper = fit.summary().loc["coef[treated]", ["lower", "upper"]]
    return lower <= EFFECT <= upper


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", type=int, nargs="+", default=[5, 50, 1000])
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--trials", type=int, default=200)
    given = parser.parse_args()
    covered = sum(covers(given.first_seed + at) for at in range(given.trials))
    print(f"The treatment's interval held the truth in {covered} of {given.trials}.", flush=True)
    seeds = range(given.first_seed, given.first_seed + 10)
    rows = [reliability(f, count, seeds) for f in ("normal", "bernoulli") for count in given.groups]
    print(markdown(["Family", "Groups", "Rows", "Trusted", "Divergences"], rows))


if __name__ == "__main__":
    main()
