"""Time and peak memory on large inputs. Each job runs in a process of its own."""

import time
from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import tables
from benchmarks.processes import call, markdown

ROWS_A_GROUP = 250_000


def large_jobs(given: Namespace) -> str:
    seed, rows = given.seeds[0], round(10_000_000 * given.scale)
    new_rows, curve, units = (round(size * given.scale) for size in (1_000_000, 100_000, 3000))
    with TemporaryDirectory() as scratch:
        large, new = (str(Path(scratch) / name) for name in ("large.parquet", "new.parquet"))
        call(write_table, large, rows, seed)
        call(write_table, new, new_rows, seed + 1)
        # These two warm the compile cache.
        call(compare_file, new)
        call(audit, units, seed + 1, 5)
        jobs = {
            f"Read {rows:,} × 20 from Parquet and form XᵀX": call(read_and_multiply, large),
            "`compare` on that file": call(compare_file, large),
            f"Predict {new_rows:,} rows from 20 coefficients, `exact`": call(
                predict_file, new, "exact"
            ),
            f"GP with normal noise, {curve:,} rows, `auto`": call(fit_curve, curve, seed),
            f"`compare` on a PyMC model with {units + 2:,} parameters": call(
                audit, units, seed, None
            ),
        }
    cells = [
        [name, f"{job.json()['seconds']:.1f}", f"{job.megabytes:,.0f}", job.json()["outcome"]]
        for name, job in jobs.items()
    ]
    return markdown(["Job", "Seconds", "Peak MB", "Outcome"], cells)


def _timed(work) -> dict:
    started = time.perf_counter()
    outcome = work()
    return {"seconds": time.perf_counter() - started, "outcome": outcome}


def write_table(path: str, rows: int, seed: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng = np.random.default_rng(seed)
    slopes = rng.normal(0, 0.2, 20)

    def piece(size):
        table = tables.predictors(size, 20, rng)
        return pa.Table.from_pandas(table.assign(y=table @ slopes + rng.standard_normal(size)))

    with pq.ParquetWriter(path, piece(1).schema, use_dictionary=False) as writer:
        for start in range(0, rows, ROWS_A_GROUP):
            writer.write_table(piece(min(ROWS_A_GROUP, rows - start)))


def read_and_multiply(path: str) -> dict:
    import pyarrow.parquet as pq

    def work():
        pieces = (
            np.array([c.to_numpy() for c in b.columns]) for b in pq.ParquetFile(path).iter_batches()
        )
        sum(piece @ piece.T for piece in pieces)
        return ""

    return _timed(work)


def compare_file(path: str) -> dict:
    import nutpie  # noqa: F401

    import bayescheck as bc

    model = bc.Regression("y ~ .")
    return _timed(lambda: bc.compare(model, path, seed=1).answer)


def predict_file(path: str, method: str) -> dict:
    import bayescheck as bc

    fit = bc.fit(bc.Regression("y ~ ."), tables.regression(500, 20, 0), method, seed=1)
    return _timed(lambda: f"{fit.predict(path)['mean'].count():,} rows")


def fit_curve(rows: int, seed: int) -> dict:
    import bayescheck as bc

    table, model = tables.wave(rows, seed, "normal"), bc.GP("y ~ x")
    return _timed(lambda: bc.fit(model, table, seed=1).to_json()["answer"])


def audit(units: int, seed: int, draws: int | None) -> dict:
    """A non-centred hierarchy, whose published total mean-field gets wrong."""
    import pymc as pm

    import bayescheck as bc

    rng = np.random.default_rng(seed)
    with pm.Model() as model:
        effects = pm.Normal("mean", 0, 5) + pm.HalfNormal("sd", 2) * pm.Normal("z", shape=units)
        pm.Deterministic("total", effects.sum())
        pm.Normal("y", effects, 1, observed=rng.normal(1, 1.5, units))

    def work():
        if draws:
            return bc.fit(model, method=bc.NUTS(draws=10, tune=draws)).verdict
        result = bc.compare(model, seed=1)
        ratio = (
            result["advi"].summary().loc["total", "sd"]
            / result["nuts"].summary().loc["total", "sd"]
        )
        return f"{result.answer} ADVI's sd of the total is {ratio:.2f} times that of NUTS."

    return _timed(work)
