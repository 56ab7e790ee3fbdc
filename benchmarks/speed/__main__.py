"""Time bayescheck and its peers in turn, on an otherwise idle machine, and print the tables."""

import argparse
from pathlib import Path

from benchmarks.processes import ROOT, machine, publish
from benchmarks.speed.closed_forms import closed_forms
from benchmarks.speed.contenders import PEERS
from benchmarks.speed.large_jobs import large_jobs
from benchmarks.speed.new_formulas import new_formulas
from benchmarks.speed.races import ENTRIES, sampling, second_fit, variational
from benchmarks.speed.whole_processes import whole_processes

PARTS = {
    part.__name__: part
    for part in (
        new_formulas,
        sampling,
        second_fit,
        variational,
        closed_forms,
        whole_processes,
        large_jobs,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--workloads", nargs="+", choices=ENTRIES, default=list(ENTRIES))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every number of rows")
    parser.add_argument(
        "--limit", type=float, default=25, help="seconds for a peer after the first"
    )
    parser.add_argument(
        "--posteriordb",
        default=str(ROOT.parent / "shared" / "references"),
        help="a folder with posteriordb's kidiq/ and diamonds/, each as data.csv and model.toml",
    )
    parser.add_argument("--docs", type=Path, help="a page whose marked sections take the tables")
    given = parser.parse_args()

    if not Path(given.posteriordb).is_dir():
        print(f"There is no folder {given.posteriordb}, so kidiq and diamonds are left out.")
        given.workloads = [name for name in given.workloads if name not in ("kidiq", "diamonds")]
        needs = second_fit, variational, whole_processes
        given.parts = [name for name in given.parts if PARTS[name] not in needs]
    for name in ("machine", *given.parts):
        text = machine() if name == "machine" else PARTS[name](given)
        print(text, flush=True)
        if given.docs:
            publish(given.docs, name, text)


if __name__ == "__main__":
    main()
