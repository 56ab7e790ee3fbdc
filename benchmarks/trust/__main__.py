"""Run the trust benchmark: python -m benchmarks.trust --seeds 100 101 --out results.jsonl

Records are appended as they come, and a run that was cut short goes on where it stopped.
"""

import argparse
import json
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from benchmarks.trust.measuring import KINDS, run_kind
from benchmarks.trust.tables import markdown

METHODS = ("auto", "exact", "importance", "smc", "nuts", "advi", "fullrank_advi", "laplace")
SLOW_METHODS = ("metropolis", "pymc_advi")
# Stock pm.fit compiles anew for every table.
KINDS_FOR_SLOW_METHODS = (
    "plenty_of_rows",
    "few_rows",
    "strong_correlation",
    "wild_scales",
    "prior_in_conflict",
    "coin_with_few_heads",
    "balanced_logistic",
    "separation",
    "zero_counts",
    "large_counts",
    "outliers",
    "two_modes",
)
SLOW_KINDS = ("gp_counts",)
BETWEEN_MARKS = re.compile(r"(?<=<!-- measured -->\n).*(?=<!-- end -->)", re.DOTALL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", required=True)
    parser.add_argument(
        "--slow-seeds", type=int, nargs="*", default=[], help="for the slow methods and kinds"
    )
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS), metavar="KIND")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--out", type=Path, required=True, help="the records, one JSON a line")
    parser.add_argument("--truths", type=Path, help="a folder that keeps truths between runs")
    parser.add_argument("--docs", type=Path, help="a page whose marked section takes the tables")
    parser.add_argument("--jobs", type=int, default=1, help="how many kinds to run at once")
    given = parser.parse_args()

    given.out.touch()
    if given.truths:
        given.truths.mkdir(parents=True, exist_ok=True)
    done = {(record["kind"], record["seed"], record["method"]) for record in _read(given.out)}
    plan = [
        (s, kind, given.methods) for s in given.seeds for kind in KINDS if kind not in SLOW_KINDS
    ]
    for seed in given.slow_seeds:
        plan += [(seed, kind, SLOW_METHODS) for kind in KINDS_FOR_SLOW_METHODS]
        plan += [(seed, kind, given.methods) for kind in SLOW_KINDS]
    # One process runs all of a kind's seeds, so that it compiles once.
    work: dict[str, list[tuple[int, list[str]]]] = {kind: [] for kind in given.kinds}
    for seed, kind, methods in plan:
        left = [method for method in methods if (kind, seed, method) not in done]
        if left and kind in work:
            work[kind].append((seed, left))
    with ProcessPoolExecutor(given.jobs, get_context("spawn")) as pool:
        list(pool.map(partial(run_kind, out=given.out, truths=given.truths), work, work.values()))
    print(tables := markdown(_read(given.out)))
    if given.docs:
        page = given.docs.read_text(encoding="utf-8")
        given.docs.write_text(BETWEEN_MARKS.sub(lambda _: tables, page), encoding="utf-8")


def _read(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()]


if __name__ == "__main__":
    main()
