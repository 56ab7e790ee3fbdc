"""Time splines beside mgcv's REML fit, and ar1() as its rows grow. It needs R with mgcv."""

import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import bayescheck as bc
from benchmarks import tables
from benchmarks.processes import markdown, publish, study_parser

MGCV = """
suppressMessages(library(mgcv)); given <- commandArgs(TRUE); rows <- read.csv(given[1])
cat(min(replicate(3, system.time(gam(as.formula(given[2]), data=rows, method="REML"))[[3]])))
"""
REPEATS = 3


def timed(formula: str, rows: pd.DataFrame, repeats: int = REPEATS) -> tuple[float, str]:
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        fit = bc.fit(bc.Regression(formula), rows, seed=1)
        seconds.append(time.perf_counter() - started)
    return min(seconds), f"{fit.method}, {fit.verdict}"


def by_mgcv(formula: str, rows: pd.DataFrame) -> float:
    with TemporaryDirectory() as folder:
        rows.to_csv(file := Path(folder) / "rows.csv", index=False)
        return float(subprocess.check_output(["Rscript", "-e", MGCV, file, formula]))


def series(count: int) -> pd.DataFrame:
    shocks = np.random.default_rng(1).standard_normal((2, count))
    y = lfilter([0.6], [1, -0.8], shocks[0]) + 0.5 * shocks[1]
    return pd.DataFrame({"t": np.arange(count), "y": y})


def main() -> None:
    parser = study_parser(__doc__)
    given = parser.parse_args()
    splines = [
        (bc.read_model(folder / "model.toml").formula, pd.read_csv(folder / "data.csv.gz"))
        for folder in (given.studies / "motorcycle", given.studies / "wage_smooth")
        if folder.is_dir()
    ]
    splines.append(("y ~ s(x)", tables.wave(100_000, 1, "normal")))
    lines = []
    for formula, rows in splines:
        (ours, result), theirs = timed(formula, rows), by_mgcv(formula, rows)
        lines.append([f"`{formula}`", f"{len(rows):,}", f"{ours:.2f}", result, f"{theirs:.2f}"])
    for count in 2_000, 20_000:
        ours, result = timed(formula := "y ~ t + ar1(t)", series(count), 1)
        lines.append([f"`{formula}`", f"{count:,}", f"{ours:.2f}", result, "–"])
    print(text := markdown(["Formula", "Rows", "Seconds", "Result", "mgcv's seconds"], lines))
    if given.docs:
        publish(given.docs, "curves", text)


if __name__ == "__main__":
    main()
