"""The approximations' optimisers and importance weights, and divergences from the reference."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array
from bayescheck.core.study import Study
from bayescheck.report.colours import INK, colours_of
from bayescheck.report.page import Figure, Key, Table
from bayescheck.report.selection import with_estimates
from bayescheck.report.sheet import sheet, short

type Columns = Mapping[str, tuple[str, str, str]]
"""Each diagnostic's heading and format, and what the caption says of it."""

MOST_POINTS = 200
# A path that climbs more nats than this is drawn on a logarithmic scale.
DEEP = 20
WEIGHTS: Columns = {
    "converged": ("converged", "{}", ""),
    "elbo": ("ELBO", "{:,.2f}", "A higher ELBO is a closer approximation."),
    "pareto_k": (
        "Pareto k",
        "{:.2f}",
        "Importance weights are reliable when Pareto k is below 0.7, or when their effective "
        "sample size (ESS) is near the number of draws.",
    ),
    "weight_ess": ("weight ESS", "{:,.0f}", ""),
}
DIVERGENCES: Columns = {
    "kl_to_reference": (
        "KL(fit ‖ reference)",
        "{:,.3f}",
        "Divergences in nats, between normals with each result's means and covariance. Missing "
        "part of the posterior costs little in the first direction, which ADVI minimises, and a "
        "great deal in the second.",
    ),
    "kl_from_reference": ("KL(reference ‖ fit)", "{:,.3f}", ""),
    "kl_quantities": ("over parameters", "{:,}", ""),
    "kl_elbo_gap": (
        "log evidence − ELBO",
        "{:,.3f}",
        "The log evidence less the ELBO is KL(fit ‖ posterior) whatever the posterior's shape.",
    ),
}


def figures_table(study: Study, columns: Columns, *needed: str) -> Table | None:
    """These diagnostics, for each method that has any of those `needed`."""
    results = {k: r for k, r in study.results.items() if r.diagnostics.keys() & set(needed)}
    if not results:
        return None

    def cell(value: object, form: str) -> object:
        return value if value is None or isinstance(value, bool | np.bool_) else form.format(value)

    frame, remarks = pd.DataFrame({"method": list(results)}), []
    for key, (heading, form, remark) in columns.items():
        cells = [cell(result.diagnostics.get(key), form) for result in results.values()]
        if any(value is not None for value in cells):
            frame[heading] = cells
            remarks.append(remark)
    return Table(frame, " ".join(filter(None, remarks)), colours=colours_of(study.results))


def elbo_paths(study: Study) -> Figure | None:
    recorded = {
        label: result.posterior.elbo_path for label, result in with_estimates(study).items()
    }
    paths = {
        k: path for k, path in recorded.items() if path is not None and np.isfinite(path).any()
    }
    if not paths:
        return None
    colours, evidence = colours_of(study.results), _log_evidence(study)
    curves = {label: _averaged(path) for label, path in paths.items()}
    best = max(np.nanmax(heights) for _, heights in curves.values())
    keys = [Key(short(label, 24), colours[label]) for label in paths]
    if evidence is not None:
        keys.append(Key("log evidence", INK, "dotted"))
    top = best if evidence is None else evidence
    with sheet(1, 1, keys, height=2.4, left=0.85) as drawn:
        (axes,) = drawn.axes
        for label, (steps, heights) in curves.items():
            axes.plot(steps, heights - top, "-o", color=colours[label], ms=4, markevery=[-1])
        if evidence is not None:
            axes.axhline(0, color=INK, ls="dotted", lw=1)
        deepest = max(top - min(np.nanmin(heights) for _, heights in curves.values()), 1.0)
        is_deep = bool(deepest > DEEP)
        if is_deep:
            axes.set_yscale("symlog", linthresh=1, linscale=0.6)
            decades = np.log10(deepest)
            powers = 10.0 ** np.arange(0, decades + 1, 1 + int(decades // 5))
            axes.set_yticks([0, *-powers], ["0", *(f"−{power:g}" for power in powers)])
            axes.set_ylim(-1.2 * max(powers[-1], deepest), max(0.3, 1.5 * (best - top)))
        else:
            axes.set_ylim(-1.15 * deepest, max(0.1 * deepest, 1.5 * (best - top)))
        if max(map(len, paths.values())) > 200:
            axes.set_xscale("log")
        else:
            axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        axes.minorticks_off()
        zero = "the best" if evidence is None else "log evidence"
        axes.set(xlabel="step of the optimiser", ylabel=f"ELBO − {zero}")
    return drawn.captioned(
        "elbo",
        "The ELBO's path, in nats.",
        "The scale is logarithmic below −1." if is_deep else "",
        "A path that is still rising at its end has not converged.",
        "A path that levels off below another belongs to a family that cannot hold the posterior."
        if evidence is None
        else f"No ELBO can exceed the log evidence, {evidence:,.2f}, but by sampling noise; the "
        "gap that is left is the approximation's KL divergence from the posterior.",
        "Long paths are averaged in blocks." if max(map(len, paths.values())) > MOST_POINTS else "",
    )


def _log_evidence(study: Study) -> float | None:
    exact = study.reference and study.results[study.reference].posterior.exact
    return exact.log_evidence if exact else None


def _averaged(path: Array) -> tuple[Array, Array]:
    blocks = np.array_split(np.where(np.isfinite(path), path, np.nan), min(len(path), MOST_POINTS))
    return np.cumsum([len(block) for block in blocks]), np.array([b.mean() for b in blocks])
