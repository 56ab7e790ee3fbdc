"""From draws in the fast density's coordinates to an estimate."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.estimate import Estimate, Kind
from bayescheck.core.layout import Layout
from bayescheck.errors import listing
from bayescheck.methods.far_mass import far_mass
from bayescheck.methods.symmetry import Relabelling, Symmetry
from bayescheck.methods.symmetry_search import MOST_LABELS
from bayescheck.methods.workspace import Workspace

if TYPE_CHECKING:
    from bayescheck.density.density import Density

MOST_QUOTED = 8


def estimate_from(
    workspace: Workspace, kind: Kind, points: Array, rng: np.random.Generator, **fields: Any
) -> Estimate:
    """`points` are (chains, draws, dimension), and folded."""
    density, flat = workspace.fast, points.reshape(-1, points.shape[2])
    values = density.values(flat, rng)
    keeps_points = kind == "chain" and workspace.terrain.main.is_dense
    estimate = Estimate(
        kind,
        values.reshape(*points.shape[:2], -1),
        points=points if keeps_points else None,
        far_mass=far_mass(workspace, flat, values, rng),
        **fields,
    )
    return unfolded(workspace, estimate, flat, rng)


def unfolded(
    workspace: Workspace, estimate: Estimate, points: Array, rng: np.random.Generator
) -> Estimate:
    """The whole of a symmetric posterior, from the estimate at these folded points."""
    density, symmetries = workspace.fast, workspace.terrain.symmetries
    if not symmetries:
        return estimate
    layout, rotation = workspace.target.layout, symmetries.rotation
    if rotation is not None:
        aligned = density.values(rotation.align(points), rng).reshape(estimate.values.shape)
        estimate = replace(estimate, values=aligned, points=None)
    described = (
        _describe(each, density, layout, points, estimate.draws) for each in symmetries.each
    )
    pairs = [pair for pair in described if pair is not None]
    notes = [note for note, _ in pairs]
    if rotation is not None:
        notes.append(
            f"The posterior has a symmetry, a rotation: its {rotation.block.shape[1]} factors can "
            "be turned into each other. The summary averages over that too, and the checks are of "
            "draws turned to face one way. Make the loadings triangular to fix the factors."
        )
    return replace(
        estimate,
        values=density.values(symmetries.unfold(points, rng), rng).reshape(estimate.values.shape),
        folded=estimate.values,
        notes=(*estimate.notes, *dict.fromkeys(notes)),
        findings=tuple(figures for _, figures in pairs if figures),
    )


def _describe(
    symmetry: Symmetry, density: "Density", layout: Layout, points: Array, folded: Array
) -> tuple[str, str] | None:
    """A note, and figures under one copy. None if the symmetry moves nothing that is reported."""
    images = np.vstack([points[:1], *(points[:1] @ matrix.T for matrix in symmetry.maps)])
    values = density.values(images)[:, : len(layout.labels)]
    changes = np.ptp(values, axis=0) > 1e-6 * folded[:, : len(layout.labels)].std(axis=0)
    moved = [v for v in layout.variables if v.reported and changes[layout.slices[v.name]].any()]
    if not moved:
        return None
    # What tells the copies apart most clearly is quoted, from short variables before long ones.
    clarity = np.ptp(values, axis=0) / (folded[:, : len(changes)].std(axis=0) + 1e-300)
    quotable = sorted(
        (v for v in moved if not v.discrete),
        key=lambda v: (v.size > MOST_LABELS, -clarity[layout.slices[v.name]].max()),
    )
    columns = [at for v in quotable for at in range(layout.size)[layout.slices[v.name]]]
    quoted = ", ".join(
        f"{layout.labels[at]} = {folded[:, at].mean():.3g} ± {folded[:, at].std():.2g}"
        for at in [at for at in columns if changes[at]][:MOST_QUOTED]
    )
    names = listing(v.name for v in moved)
    if isinstance(symmetry, Relabelling):
        found = f"label switching: its {len(symmetry.keys)} components can be exchanged in {names}"
        copies, one, cure = "labellings", "labelling", "Order the components"
    else:
        found = f"a sign flip: the sign can be reversed in {names}"
        copies, one, cure = "signs", "sign", "Keep one of them positive"
    note = (
        f"The posterior has a symmetry, {found} with no change in density. The summary averages "
        f"over the {copies}, and the checks are of what does not depend on them. {cure} to "
        f"report one {one} instead."
    )
    return note, quoted and f"Under one {one}, {quoted}."
