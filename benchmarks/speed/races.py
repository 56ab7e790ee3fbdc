"""Fits timed side by side. A time counts only once the fit has passed its accuracy check."""

import sys
from argparse import Namespace
from functools import cache

import numpy as np

from benchmarks.processes import call, markdown
from benchmarks.speed.contenders import PEERS, fit_once, truth

USUAL_PEERS = ("low-rank", "default", "bambi", "numpyro")
ENTRIES = {
    "kidiq": (("nuts",), USUAL_PEERS),
    "diamonds": (("nuts",), USUAL_PEERS),
    "linear": (("nuts",), USUAL_PEERS),
    "logistic": (("nuts", "auto"), USUAL_PEERS),
    "lasso": (("nuts",), ("low-rank", "default", "numpyro")),
    "groups": (("nuts",), ("bambi", "low-rank", "low-rank-centred")),
    "gp": (("nuts",), ("low-rank", "low-rank-centred", "default", "numpyro")),
}
REHEARSAL_SEED = 999_999
IMPORT_SECONDS = 5


@cache
def _truth(name: str, seed: int, scale: float, folder: str) -> dict:
    return call(truth, name, seed, scale, folder).json()


def measure(
    contender: str, name: str, seeds: list[int], given: Namespace, limit: float = 900
) -> dict | None:
    """Rehearse on other data to warm the disk cache, then time a new process."""
    print(f"{name}: {contender}", file=sys.stderr, flush=True)
    where = given.scale, given.posteriordb
    if contender != "numpyro":  # JAX keeps no disk cache by default.
        call(fit_once, contender, name, [REHEARSAL_SEED], *where, True)
    finished = call(fit_once, contender, name, seeds, *where, False, limit=limit + IMPORT_SECONDS)
    if finished is None:
        return None
    result, true = finished.json(), _truth(name, seeds[-1], *where)
    shared = [key for key in true["mean"] if key in result["mean"]]
    mean, sd, true_mean, true_sd = (
        np.concatenate([source[figure][key] for key in shared])
        for source in (result, true)
        for figure in ("mean", "sd")
    )
    error, ratios = np.max(np.abs(mean - true_mean) / true_sd), sd / true_sd
    noise = 4 / np.sqrt(max(result.get("ess") or 4000, 100))
    accurate = error <= max(0.1, noise) and np.abs(ratios - 1).max() <= max(0.1, 1.5 * noise)
    return result | {
        "process": finished.seconds,
        "error": error,
        "ratios": ratios,
        "accurate": accurate,
    }


def _rate(result: dict | None) -> float:
    return result["ess"] / result["seconds"] if result and result["accurate"] else 0.0


def _cells(result: dict | None, limit: float) -> list[str]:
    if result is None:
        return [f"stopped at {limit:.0f}", "", "", "", ""]
    divergent = "" if result["divergences"] is None else str(result["divergences"])
    rate = (
        f"{_rate(result):,.0f}" if result["accurate"] else f"inaccurate ({result['error']:.2f} sd)"
    )
    return [
        f"{result['seconds']:.2f}",
        f"{result['process']:.1f}",
        f"{result['ess']:,.0f}",
        divergent,
        rate,
    ]


def sampling(given: Namespace) -> str:
    rows = []
    for name, seed in ((name, seed) for name in given.workloads for seed in given.seeds):
        methods, peers = ENTRIES[name]
        # The first peer, usually the best, always runs to the end.
        limits = {
            peer: given.limit if at else 900
            for at, peer in enumerate(peers)
            if not at or peer in given.peers
        }
        ours = {method: measure(method, name, [seed], given) for method in methods}
        theirs = {peer: measure(peer, name, [seed], given, limit) for peer, limit in limits.items()}
        best, title = max(map(_rate, theirs.values())), ours["nuts"]["title"]
        for method, result in ours.items():
            ran = f" ({result['ran']})" * (result["ran"] != method)
            ratio = f"**{_rate(result) / best:.1f}×**" if best else "no accurate peer"
            rows.append([title, f"**bayescheck {method}**{ran}", *_cells(result, 900), ratio])
            title = ""
        rows += [
            ["", PEERS[peer], *_cells(result, limits[peer]), ""] for peer, result in theirs.items()
        ]
    header = [
        "Posterior",
        "Fit by",
        "Seconds",
        "Whole process",
        "ESS",
        "Divergent",
        "ESS/s",
        "Over the best peer",
    ]
    return markdown(header, rows)


def second_fit(given: Namespace) -> str:
    seeds = [given.seeds[0] + 1, given.seeds[0]]
    results = {
        name: measure(name, "kidiq", seeds, given) for name in ("nuts", "default", "low-rank")
    }
    rows = [
        [
            PEERS.get(name, "**bayescheck nuts**"),
            f"{result['seconds']:.2f}",
            f"{_rate(result):,.0f}",
            f"{_rate(results['nuts']) / _rate(result):.1f}×" * (name != "nuts"),
        ]
        for name, result in results.items()
    ]
    return markdown(["Second fit by", "Seconds", "ESS/s", "Ours over it"], rows)


def variational(given: Namespace) -> str:
    rows = []
    for name in (name for name in ("kidiq", "diamonds") if name in given.workloads):
        for method in "advi", "fullrank_advi":
            ours, stock = (
                measure(c, name, given.seeds[:1], given) for c in (method, f"pm.{method}")
            )
            cells = [
                f"{r['seconds']:.2f} s; {r['error']:.2f}; "
                f"{r['ratios'].min():.2f} to {r['ratios'].max():.2f}"
                for r in (ours, stock)
            ]
            rows.append([name, f"`{method}`", *cells, f"{ours['seconds'] / stock['seconds']:.2f}"])
    return markdown(["Posterior", "Method", "bayescheck", "`pm.fit`", "Share of its time"], rows)
