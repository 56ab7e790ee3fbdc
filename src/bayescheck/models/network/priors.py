"""Each node's priors: their keys, their defaults, and the law that they make."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from bayescheck.core.dag import Cells, Vertex
from bayescheck.core.priors import DIRICHLET, Prior, make_prior
from bayescheck.errors import InputError, unknown
from bayescheck.exact.node_laws import Law, LinearLaw, Spread, TableLaw

FORMS = {"table": DIRICHLET, "sigma^2": "InverseGamma"}
# At a typical sigma, the default prior of a mean is this many of the column's sds wide.
MEAN_WIDTH = 2.5


def keys_of(vertex: Vertex, intercept: str = "intercept") -> list[str]:
    name = vertex.name
    slopes = (f"coef[{name}: {parent}]" for parent in vertex.numeric)
    numeric = [f"{intercept}[{name}]", *slopes, f"sigma^2[{name}]"]
    return [f"table[{name}]"] if vertex.levels else numeric


def kind_of(key: str) -> str:
    return key.partition("[")[0]


def default_priors(vertex: Vertex, cells: Cells) -> list[Prior]:
    """σ² has a heavy tail, and as its mean the variance that the parents leave unexplained."""
    if vertex.levels:
        return [make_prior(DIRICHLET, 1)]
    column, spread = cells[vertex.name], Spread.of(vertex, cells)
    total, count = np.nanvar(column, ddof=1), spread.seen.sum()
    sds = np.array([*(np.nanstd(cells[name], ddof=1) for name in vertex.numeric), 1])
    scatter = spread.scatter / sds / sds[:, None]
    cross = scatter[:, :-1, -1]
    explained = np.vecdot(cross, np.matvec(np.linalg.pinv(scatter[:, :-1, :-1]), cross))
    spare = np.maximum(spread.seen - len(sds), 0).sum()
    within = (scatter[:, -1, -1] - explained).sum() / max(spare, 1)
    # A column that its parents fix shows no spread of its own.
    within = within if within > 1e-12 * total else total / max(count, 1)
    width = MEAN_WIDTH * np.sqrt(total / within)
    return [
        make_prior("Normal", np.nanmean(column), width),
        *(make_prior("Normal", 0, width / sd) for sd in sds[:-1]),
        make_prior("InverseGamma", 2, within),
    ]


def settled(
    stated: Mapping[str, Prior], defaults: Mapping[str, Prior], hint: str = ""
) -> tuple[dict[str, Prior], list[str]]:
    """The prior under each key of `defaults`, and the keys that the user's priors reach."""
    known = [*dict.fromkeys(map(kind_of, defaults)), *defaults]
    for key, prior in stated.items():
        if key not in known:
            raise InputError(f"{unknown('prior', key, known)} {hint}".strip())
        if prior.name != (form := FORMS.get(kind_of(key), "Normal")):
            raise InputError(
                f"The model is conjugate, so {key} takes {form}(...), and not {prior}."
            )
    own = {key: stated.get(key, stated.get(kind_of(key))) for key in defaults}
    return {key: own[key] or defaults[key] for key in own}, [key for key in own if own[key]]


def law_of(vertex: Vertex, priors: Sequence[Prior], centres: Mapping[str, float]) -> Law:
    """`priors` follow `keys_of`. The intercept's is for parents at their `centres`, or zero."""
    size = vertex.settings
    if vertex.levels:
        return TableLaw(vertex, np.full((size, vertex.width), priors[0].values[0]))
    (mean, width), (shape, rate) = np.array([p.values for p in priors[:-1]]).T, priors[-1].values
    return LinearLaw(
        vertex,
        np.array([centres.get(name, 0.0) for name in vertex.numeric]),
        np.tile(mean, (size, 1)),
        np.tile(np.diag(width**-2.0), (size, 1, 1)),
        np.full(size, shape),
        np.full(size, rate),
    )


def shown(priors: Mapping[str, Prior], centred: Collection[str] = ()) -> dict[str, str]:
    return {
        key: str(prior).replace(")", " × sigma)" if prior.name == "Normal" else ")")
        + ", at its parents' means" * (key in centred)
        for key, prior in priors.items()
    }
