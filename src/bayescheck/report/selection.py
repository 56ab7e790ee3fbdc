"""Which results and parameters a figure shows, and in what line."""

from collections.abc import Mapping

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.result import Result
from bayescheck.core.study import Study
from bayescheck.report.colours import colours_of
from bayescheck.report.page import Key
from bayescheck.report.sheet import short

# One long vector, such as a latent function, may take this share of the places at first.
VARIABLE_SHARE = 2 / 3


def with_estimates(study: Study) -> dict[str, Result]:
    return {label: r for label, r in study.results.items() if r.estimate is not None}


def with_spread(study: Study) -> dict[str, Result]:
    """The results that are more than a point."""
    return {label: r for label, r in with_estimates(study).items() if r.posterior.kind != "point"}


def standard(study: Study) -> Result | None:
    """The result that sets a figure's axes: the best of those that are more than a point."""
    if study.reference is not None:
        return study.results[study.reference]
    return min(with_spread(study).values(), key=lambda r: r.verdict.rank, default=None)


def line_keys(study: Study, results: Mapping[str, Result]) -> dict[str, Key]:
    """Approximations are dashed, so that a line under theirs still shows."""
    colours, keys = colours_of(study.results), {}
    for label, result in results.items():
        kind = result.posterior.kind
        keys[label] = Key(
            short(label, 24),
            colours[label],
            "dashed" if kind == "approximation" else "dotted" if kind == "point" else "solid",
        )
    return keys


def worst_columns(study: Study, most: int) -> list[int]:
    """Where any method is furthest off; or, with nothing graded, the first of each variable."""
    layout, limits = study.target.layout, study.tolerances
    graded = [result.errors for result in study.results.values() if result.errors]
    if not graded:
        return layout.first_columns(most)
    means, ratios = (np.array([errors[key] for errors in graded]) for key in ("mean", "sd"))
    with np.errstate(all="ignore"):
        scaled = np.fmax(np.abs(means) / limits.mean, np.abs(np.log(ratios)) / limits.sd)
    badness = np.nan_to_num(scaled).max(axis=0)
    reported = [variable for variable in layout.variables if variable.reported]
    crowding = np.concatenate([_places(badness[layout.slices[v.name]]) for v in reported])
    return sorted(np.lexsort((-badness, crowding >= VARIABLE_SHARE * most))[:most].tolist())


def which_shown(study: Study, shown: int) -> str:
    """A sentence on what `worst_columns` left out, if anything."""
    count = len(study.target.layout.labels)
    if shown == count:
        return ""
    graded = any(result.errors for result in study.results.values())
    chosen = ", chosen worst first" if graded else ""
    return f"Shown are {shown} of {count:,} parameters{chosen}; the verdict covers all."


def _places(badness: Array) -> Array:
    return np.argsort(np.argsort(-badness, kind="stable"))
