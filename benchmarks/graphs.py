"""Time a large network's fit and query, and an HMM beside the same model in PyMC's scan."""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import bayescheck as bc
from benchmarks.processes import markdown, publish

NODES, NETWORK_ROWS, STATES, HMM_ROWS = 30, 100_000, 3, 10_000
# A gradient through scan takes so long that the rival gets one short chain, whose early
# trajectories are kept from running to hundreds of steps.
RIVAL_TUNING, RIVAL_DRAWS, RIVAL_DEPTH = 100, 150, 4


def network() -> dict[str, str]:
    rng, codes, edges = np.random.default_rng(1), {}, []
    for at in range(NODES):
        parents = rng.choice(at, min(at, 2), replace=False)
        setting = sum((codes[f"n{own}"] * 3**place for place, own in enumerate(parents)), 0)
        below = rng.dirichlet(np.ones(3), 9).cumsum(axis=1)[setting, :2]
        codes[f"n{at}"] = (below < rng.uniform(size=(NETWORK_ROWS, 1))).sum(axis=1)
        edges += [f"n{own} -> n{at}" for own in parents]
    rows = pd.DataFrame({name: np.array(["a", "b", "c"])[own] for name, own in codes.items()})
    bc.fit(bc.Network(edges), rows[:100], seed=1)
    started, used = time.perf_counter(), time.process_time()
    fit = bc.fit(bc.Network(edges), rows, seed=1)
    fit.query("n3", given={"n29": "a", "n28": "b", "n27": "c"}, do={"n10": "a"})
    job = f"Network of {NODES} nodes on {NETWORK_ROWS:,} rows, and a query"
    return _row(job, f"{fit.method}, {fit.verdict}", started, used)


def _row(
    job: str, how: str, started: float, used: float, ess: float | None = None
) -> dict[str, str]:
    seconds, cpu = time.perf_counter() - started, time.process_time() - used
    rate = "" if ess is None else f"{ess / cpu:,.1f}"
    times = {"Seconds": f"{seconds:.2f}", "CPU seconds": f"{cpu:.2f}"}
    print(f"{job}: {how}, {cpu:.1f} CPU seconds {rate}", file=sys.stderr)
    return {"Job": job, "By": how, **times, "Least ESS a CPU second": rate}


def regimes() -> pd.DataFrame:
    rng = np.random.default_rng(1)
    moves = rng.uniform(size=HMM_ROWS) < 0.15
    state = rng.integers(STATES, size=HMM_ROWS + 1)[moves.cumsum()]
    return pd.DataFrame({"y": rng.normal(3.0 * state)})


def ours(rows: pd.DataFrame, method: str) -> dict[str, str]:
    model = bc.HMM("y ~ 1", states=STATES)
    bc.fit(model, rows[:500], method="laplace", seed=1)
    started, used = time.perf_counter(), time.process_time()
    fit = bc.fit(model, rows, method=method, seed=1)
    ess = fit.diagnostics.get("ess_bulk_min") or fit.diagnostics["weight_ess"]
    job = f"HMM of {STATES} states on {HMM_ROWS:,} rows"
    return _row(job, f"{fit.method}, {fit.verdict}", started, used, ess)


def by_scan(rows: pd.DataFrame) -> dict[str, str]:
    """With our priors, started at the true means, and less the time to compile."""
    import arviz as az
    import nutpie
    import pymc as pm
    import pytensor
    import pytensor.tensor as pt

    y, priors = rows.y.to_numpy(), bc.HMM("y ~ 1", states=STATES).bind(rows).within.additive
    with pm.Model() as model:
        mean = pm.Normal(
            "mean",
            *priors.linear.columns[0].values,
            shape=STATES,
            transform=pm.distributions.transforms.ordered,
            initval=3.0 * np.arange(STATES),
        )
        sigma = pm.InverseGamma("sigma", *priors.scalars.free[0].prior.values, shape=STATES)
        initial = pm.Dirichlet("initial", np.ones(STATES))
        moves = pm.Dirichlet("moves", np.ones((STATES, STATES)))
        seen = pm.logp(pm.Normal.dist(mean, sigma), y[:, None])
        heights = pytensor.scan(
            lambda own, before, logs: own + pt.logsumexp(before[:, None] + logs, axis=0),
            seen[1:],
            pt.log(initial) + seen[0],
            pt.log(moves),
            return_updates=False,
        )
        pm.Potential("y", pt.logsumexp(heights[-1]))
    compiled = nutpie.compile_pymc_model(model, jitter_rvs=set())
    started, used = time.perf_counter(), time.process_time()
    trace = nutpie.sample(
        compiled,
        draws=RIVAL_DRAWS,
        tune=RIVAL_TUNING,
        chains=1,
        maxdepth=RIVAL_DEPTH,
        seed=1,
        progress_bar=False,
    )
    sizes = az.ess(trace, var_names=["mean", "sigma", "initial", "moves"])
    ess = min(float(own.min()) for own in sizes.data_vars.values())
    return _row("The same in PyMC's scan", "nutpie", started, used, ess)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--docs", type=Path, help="a page whose marked section takes the table")
    given, rows = parser.parse_args(), regimes()
    table = [network(), ours(rows, "nuts"), ours(rows, "auto"), by_scan(rows)]
    print(text := markdown(list(table[0]), [list(line.values()) for line in table]))
    if given.docs:
        publish(given.docs, "graphs", text)


if __name__ == "__main__":
    main()
