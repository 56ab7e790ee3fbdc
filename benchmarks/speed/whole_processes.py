"""The command line from start to exit, beside a plain PyMC script."""

from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.processes import markdown, run
from benchmarks.speed.races import REHEARSAL_SEED
from benchmarks.speed.workloads import workload

SCRIPT = Path(__file__).with_name("plain_script.py")


def whole_processes(given: Namespace) -> str:
    model = Path(given.posteriordb) / "kidiq" / "model.toml"
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)

        def table(seed: int) -> Path:
            path = folder / f"{seed}.csv"
            workload("kidiq", seed, given.scale, given.posteriordb).table.to_csv(path, index=False)
            return path

        def exact(seed):
            return ("-m", "bayescheck", "fit", model, "--data", table(seed), "--method", "exact"), (
                SCRIPT,
                table(seed),
            )

        def compare(seed):
            ours = (
                "-m",
                "bayescheck",
                "compare",
                model,
                "--data",
                table(seed),
                "--out",
                folder / "report",
            )
            return ours, (SCRIPT, table(seed), folder)

        def timed(commands):
            # Each side has a cache of its own, which is empty the first time.
            caches = (f"base_compiledir={folder / side}" for side in ("ours", "theirs"))
            return [
                run(*command, PYTENSOR_FLAGS=cache).seconds
                for command, cache in zip(commands, caches, strict=True)
            ]

        seed = given.seeds[0]
        races = {
            "`compare` with its report, empty cache": timed(compare(REHEARSAL_SEED)),
            "`compare` with its report": timed(compare(seed)),
            "`fit --method exact`, against sampling alone": timed(exact(seed + 1)),
            "`--help`, against `import pymc, arviz`": timed(
                [("-m", "bayescheck", "--help"), ("-c", "import pymc, arviz")]
            ),
        }
    rows = [
        [name, f"{ours:.2f} s", f"{theirs:.2f} s", f"{ours / theirs:.2f}"]
        for name, (ours, theirs) in races.items()
    ]
    return markdown(["Command", "bayescheck", "Plain script", "Share of its time"], rows)
