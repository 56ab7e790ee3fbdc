"""Time every model with every method, and every verb, through Python and the command line.

Each size has ten times the rows of the one before. A cell that grows faster than that is a fault.
"""

import argparse
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import bayescheck as bc
from benchmarks import tables
from benchmarks.processes import markdown, publish, run

METHODS = ("exact", "auto", "nuts", "advi", "fullrank_advi", "importance", "laplace", "map")
SLOW_METHODS = ("metropolis", "pymc_advi")
FAMILIES = (
    "normal",
    "laplace",
    "student_t",
    "bernoulli",
    "binomial",
    "categorical",
    "poisson",
    "negative_binomial",
)
COLUMNS = 5


def cases(rows: int, seed: int) -> dict:
    def table(family="normal", **options):
        return tables.regression(rows, COLUMNS, seed, family, **options)

    sites = {"groups": max(5, rows // 50)}
    regressions = {
        family: (bc.Regression("y ~ .", family=family), table(family))
        if family != "binomial"
        else (bc.Regression("y ~ .", family=family, trials="n"), table(family).assign(n=10))
        for family in FAMILIES
    }
    return {
        "coin": (bc.Coin(column="y"), table("bernoulli")),
        **regressions,
        "ridge": (bc.Ridge("y ~ ."), table()),
        "lasso": (bc.Lasso("y ~ ."), table()),
        "horseshoe": (bc.Regression("y ~ .", priors={"coef": "Horseshoe()"}), table(nonzero=0.5)),
        "groups": (bc.Regression("y ~ . + (1 | site)"), table(**sites)),
        "bernoulli groups": (
            bc.Regression("y ~ . + (1 | site)", family="bernoulli"),
            table("bernoulli", **sites),
        ),
        "GP": (bc.GP("y ~ x"), tables.wave(rows, seed, "normal")),
        "Poisson GP": (bc.GP("y ~ x", family="poisson"), tables.wave(rows, seed)),
        "naive Bayes": (bc.NaiveBayes("y ~ ."), table("categorical")),
    }


def seconds(clock, work, *arguments, **keywords):
    started = clock()
    result = work(*arguments, **keywords)
    return result, clock() - started


def fits(given: argparse.Namespace) -> str:
    by_size, lines = [cases(rows, given.seed) for rows in given.rows], []
    for name in given.models or by_size[0]:
        bc.fit(*by_size[0][name], bc.NUTS(draws=10, tune=10), seed=0)
        cells = []
        for method in given.methods:
            timed = [seconds(given.clock, bc.fit, *case[name], method, seed=1) for case in by_size]
            words = {"unavailable": "–", "failed": "failed"}
            cells.append(" / ".join(words.get(fit.verdict, f"{took:.2f}") for fit, took in timed))
        lines.append([name, *cells])
        print(lines[-1], file=sys.stderr, flush=True)
    return markdown(["Model", *(f"`{method}`" for method in given.methods)], lines)


def verbs(given: argparse.Namespace) -> str:
    python, shell = {}, {}
    for rows in given.rows:
        with TemporaryDirectory() as scratch:
            for times, measured in (python, _in_python), (shell, _in_the_shell):
                for verb, took in measured(given, rows, Path(scratch)).items():
                    times.setdefault(verb, []).append(f"{took:.2f}")
    lines = [
        [verb, *(" / ".join(t.get(verb, [])) for t in (python, shell))] for verb in python | shell
    ]
    return markdown(["Verb", "Python", "Command line"], lines)


def _in_python(given: argparse.Namespace, rows: int, folder: Path) -> dict[str, float]:
    model, table = cases(rows, given.seed)["normal"]
    result, times = bc.compare(model, table, seed=0), {}
    for verb, work in {
        "compare": lambda: bc.compare(model, table, seed=1),
        "report": lambda: result.report(folder / "report"),
        "predict": lambda: result["exact"].predict(table),
        "predict from draws": lambda: result["nuts"].predict(table),
        "effects": lambda: result["exact"].effects("x0"),
        "save": lambda: result["nuts"].save(folder / "nuts.nc"),
        "load": lambda: bc.load(folder / "nuts.nc"),
        "rank": lambda: bc.rank([model, bc.Regression("y ~ x0")], table, seed=1),
        "calibrate": lambda: bc.calibrate(model, table, seed=1),
    }.items():
        times[verb] = seconds(given.clock, work)[1]
    return times


def _in_the_shell(given: argparse.Namespace, rows: int, folder: Path) -> dict[str, float]:
    table, saved = folder / "table.csv", folder / "exact.nc"
    cases(rows, given.seed)["normal"][1].to_csv(table, index=False)
    models = [folder / "all.toml", folder / "one.toml"]
    for path, right in zip(models, (".", "x0"), strict=True):
        path.write_text(f'model = "regression"\ndata = "table.csv"\nformula = "y ~ {right}"\n')
    commands = {
        "compare": ("compare", models[0], "--no-report"),
        "report": ("compare", models[0], "--out", folder / "report"),
        "save": ("fit", models[0], "--out", saved),
        "predict": ("predict", saved, "--data", table),
        "effects": ("effects", saved, "--of", "x0"),
        "rank": ("rank", *models, "--no-report"),
        "calibrate": ("calibrate", models[0], "--no-report"),
    }
    times = {verb: run("-m", "bayescheck", *command).seconds for verb, command in commands.items()}
    cold = run(
        "-m", "bayescheck", *commands["compare"], PYTENSOR_FLAGS=f"base_compiledir={folder}/cache"
    )
    return times | {"compare, empty cache": cold.seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=["fits", "verbs"], default=["fits", "verbs"])
    parser.add_argument("--rows", type=int, nargs="+", default=[50, 500, 5000])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--models", nargs="+")
    parser.add_argument("--methods", nargs="+", choices=METHODS + SLOW_METHODS, default=METHODS)
    parser.add_argument(
        "--cpu",
        dest="clock",
        action="store_const",
        const=time.process_time,
        default=time.perf_counter,
        help="count CPU time in Python, on a busy machine",
    )
    parser.add_argument("--docs", type=Path, help="a page whose marked sections take the tables")
    given = parser.parse_args()
    for part in given.parts:
        print(text := {"fits": fits, "verbs": verbs}[part](given), flush=True)
        if given.docs:
            publish(given.docs, part, text)


if __name__ == "__main__":
    main()
