"""Published studies beside Bambi, or the calibration of every family and row key."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

import bayescheck as bc
from benchmarks.outcome_cases import CASES, outcomes
from benchmarks.processes import markdown, publish, study_parser

# Bambi has no frequency weights for an ordered outcome, so it gets those rows written out.
BAMBI = """
import json, sys, time
import arviz as az, bambi, pandas as pd
for file, formulas, options in json.loads(sys.argv[1]):
    rows = pd.read_csv(file)
    if order := options.pop("order", None):
        name = formulas[0].split()[0]
        rows[name] = pd.Categorical(rows[name].astype(str), order, ordered=True)
    if "Freq" in rows:
        rows = rows.loc[rows.index.repeat(rows["Freq"])].reset_index(drop=True)
    if side := options.pop("side", None):
        rows["side"] = rows.eval(side[0]).map({True: side[1], False: "none"})
    started = time.perf_counter(), time.process_time()
    try:
        model = bambi.Model(bambi.Formula(*formulas), rows, **options)
        tree = model.fit(inference_method="nutpie", chains=4, random_seed=1, progressbar=False)
        seconds = time.perf_counter() - started[0], time.process_time() - started[1]
        ess = min(float(each.min()) for each in az.ess(tree.posterior).data_vars.values())
        print("result", json.dumps([*seconds, ess]), flush=True)
    except Exception as error:
        print("result", json.dumps(type(error).__name__), flush=True)
"""
STUDIES = {
    "wine": (
        ["rating ~ temp + contact + (1 | judge)"],
        {"family": "cumulative", "order": list("12345")},
    ),
    "housing": (
        ["Sat ~ Infl + Type + Cont"],
        {"family": "cumulative", "order": ["Low", "Medium", "High"]},
    ),
    "salamanders": (
        ["count ~ mined + (1 | site)", "psi ~ mined"],
        {"family": "zero_inflated_poisson"},
    ),
    "wage_gamma": (["wage ~ age + education"], {"family": "gamma", "link": "log"}),
    "gasoline": (["`yield` ~ temp + pressure"], {"family": "beta"}),
    "lung": (
        ["censored(time, side) ~ age + sex"],
        {"family": "weibull", "side": ["status == 1", "right"]},
    ),
    "affairs": (
        ["censored(affairs, side) ~ age + yearsmarried + rating"],
        {"side": ["affairs == 0", "left"]},
    ),
}


def ours(folder: Path) -> tuple[list[float], str]:
    """The second fit, which finds its compiled code in the cache."""
    model = bc.read_model(folder / "model.toml")
    bc.fit(model, seed=0)
    started = time.perf_counter(), time.process_time()
    fit = bc.fit(model, seed=1)
    seconds = time.perf_counter() - started[0], time.process_time() - started[1]
    figures, count = fit.diagnostics, len(fit.posterior.draws)
    # Resampling adds its own error to that of the weights.
    ess = figures.get("ess_bulk_min") or 1 / (1 / count + 1 / figures["weight_ess"])
    return [*seconds, ess], f"{fit.method}, {fit.verdict}"


def race(studies: Path, python: str) -> str:
    jobs = [(str(studies / name / "data.csv.gz"), *own) for name, own in STUDIES.items()]
    output = subprocess.check_output([python, "-c", BAMBI, json.dumps(jobs)], text=True)
    peers = [json.loads(line[7:]) for line in output.splitlines() if line.startswith("result ")]
    lines = []
    for name, peer in zip(STUDIES, peers, strict=True):
        (wall, cpu, ess), result = ours(studies / name)
        theirs = [f"fails ({peer})", "–", "–"]
        if isinstance(peer, list):
            rates = peer[2] / peer[0], peer[2] / peer[1]
            theirs = [f"{rates[0]:,.0f}", f"{ess / wall / rates[0]:.1f}×"]
            theirs.append(f"{ess / cpu / rates[1]:.1f}×")
        lines.append([f"`{name}`", result, f"{ess / wall:,.0f}", *theirs])
    return markdown(["Study", "Result", "ESS a second", "Bambi's", "Ratio", "By CPU time"], lines)


def calibrations(table: pd.DataFrame, replicates: int) -> str:
    lines = []
    for name, (outcome, keys) in CASES.items():
        model = bc.Regression(f"{outcome} ~ x", **keys)
        found = bc.calibrate(model, table, replicates=replicates, seed=1)
        lines.append([name, str(found.verdict)])
        print(*lines[-1], file=sys.stderr)
    return markdown(["Model", "Calibration"], lines)


def main() -> None:
    parser = study_parser(__doc__)
    parser.add_argument("--peer", default=sys.executable, help="a Python that has Bambi and nutpie")
    parser.add_argument("--calibrate", type=int, metavar="REPLICATES", help="in place of the race")
    given = parser.parse_args()
    if given.calibrate:
        print(calibrations(outcomes(60), given.calibrate))
        return
    print(text := race(given.studies, given.peer))
    if given.docs:
        publish(given.docs, "outcomes", text)


if __name__ == "__main__":
    main()
