"""Mixed models beside lme4 and Bambi, with a warm cache. Imports do not count."""

import subprocess
import sys
import time
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import bayescheck as bc
from benchmarks.processes import markdown, publish, study_parser

STUDIES = ("sleepstudy", "chick_weight", "chem97", "inst_eval", "verb_agg", "grouse_ticks")
# On the others, Bambi takes minutes.
FOR_BAMBI = ("sleepstudy", "verb_agg", "grouse_ticks")
LME4 = """
suppressMessages(library(lme4)); given <- commandArgs(TRUE)
rows <- read.csv(given[1], stringsAsFactors = TRUE)
for (name in given[-(1:3)]) rows[[name]] <- factor(rows[[name]])
family <- c(bernoulli = "binomial", poisson = "poisson")[given[3]]; model <- as.formula(given[2])
cat(system.time(if (is.na(family)) lmer(model, rows) else glmer(model, rows, unname(family)))[[3]])
"""
BAMBI = """
import sys, time, arviz, bambi, nutpie, pandas
path, formula, family, *labels = sys.argv[1:]
rows, started = pandas.read_csv(path), time.perf_counter()
model = bambi.Model(formula, rows, family=family.replace("normal", "gaussian"), categorical=labels)
draws = model.fit(inference_method="nutpie", chains=4, cores=2, random_seed=1, progressbar=False)
seconds, ess = time.perf_counter() - started, arviz.ess(draws.posterior)
print(f"{seconds:.1f} ({min(float(own.min()) for own in ess.data_vars.values()):,.0f})")
"""


def pupils() -> pd.DataFrame:
    """10,000 pupils with three of 1,000 teachers each, in 80 schools. A tenth change school."""
    rng = np.random.default_rng(0)
    pupil, staffed = np.repeat(np.arange(10_000), 3), np.arange(1000) % 80
    moves = (np.arange(len(pupil)) % 3 == 2) & (rng.uniform(size=len(pupil)) < 0.1)
    school = np.where(moves, rng.integers(80, size=len(pupil)), pupil % 80)
    teacher, x = (
        school + 80 * rng.integers(np.bincount(staffed)[school]),
        rng.normal(size=len(pupil)),
    )
    y = 0.5 * x + rng.normal(size=len(pupil))
    for level, sd in (pupil, 0.8), (teacher, 0.4), (school, 0.3):
        y += rng.normal(0, sd, level.max() + 1)[level]
    return pd.DataFrame({"y": y, "x": x, "pupil": pupil, "teacher": teacher, "school": school})


def last_line(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    print(done.stderr * bool(done.returncode), end="", file=sys.stderr)
    return "failed" if done.returncode else done.stdout.splitlines()[-1]


def race(name: str, path: Path, declared: dict, bambi: str | None) -> list[str]:
    formula, family, labels = (
        declared["formula"],
        declared["family"],
        declared.get("categories", []),
    )
    table, model = pd.read_csv(path), bc.Regression(formula, family=family, categories=labels)
    if family != "normal":
        bc.fit(model, table, bc.NUTS(draws=10, tune=10), seed=0)
    started = time.perf_counter()
    fit = bc.fit(model, table, seed=1)
    fit.summary()
    ours, given = time.perf_counter() - started, (str(path), formula, family, *labels)
    lme4 = last_line("Rscript", "-e", LME4, *given)
    peer = last_line(bambi, "-c", BAMBI, *given) if bambi and name in FOR_BAMBI else "–"
    return [
        f"`{name}`",
        f"{len(table):,}",
        f"{fit.method}, {fit.verdict}",
        f"{ours:.2f}",
        lme4,
        peer,
    ]


def main() -> None:
    parser = study_parser(__doc__)
    parser.add_argument("--bambi", default=sys.executable, help="a Python with Bambi; '' for none")
    given, rows = parser.parse_args(), []
    for name in STUDIES:
        declared = tomllib.loads((given.studies / name / "model.toml").read_text())
        rows.append(race(name, given.studies / name / declared["data"], declared, given.bambi))
    with TemporaryDirectory() as folder:
        pupils().to_csv(path := Path(folder) / "pupils.csv", index=False)
        formula = "y ~ x + (1 | pupil) + (1 | teacher) + (1 | school)"
        rows.append(race("pupils", path, {"formula": formula, "family": "normal"}, None))
    text = markdown(["Study", "Rows", "Result", "bayescheck", "lme4", "Bambi (least ESS)"], rows)
    print(text)
    if given.docs:
        publish(given.docs, "mixed", text)


if __name__ == "__main__":
    main()
