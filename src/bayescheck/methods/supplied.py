"""Draws that the user already has, as a result to grade or to grade by."""

from typing import Any, ClassVar

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.capabilities import Predicting
from bayescheck.core.estimate import Estimate
from bayescheck.core.layout import Variable
from bayescheck.errors import InputError, listing
from bayescheck.methods.base import Method
from bayescheck.methods.workspace import Workspace

KEPT_STATISTICS = ("diverging", "energy")


class Supplied(Method):
    """A DataTree. It counts as MCMC if it has several chains or records divergences."""

    name: ClassVar[str] = "supplied"
    title: str
    tree: Any

    @property
    def label(self) -> str:
        return self.title

    def stated(self) -> dict[str, Any]:
        return {}

    def run(self, workspace: Workspace, rng: np.random.Generator) -> Estimate:
        groups = getattr(self.tree, "children", {})
        if "posterior" not in groups:
            raise InputError(f"{self.title!r} must be a DataTree with a posterior group.")
        layout = workspace.target.layout
        posterior = groups["posterior"].to_dataset()
        if "working_posterior" in groups:
            posterior = posterior.merge(groups["working_posterior"].to_dataset())
        # Only a declared model predicts from the variables that are not reported.
        declared = isinstance(workspace.target, Predicting)
        needed = [v.name for v in layout.variables if v.reported or declared]
        if missing := [name for name in needed if name not in posterior]:
            raise InputError(
                f"The draws in {self.title!r} lack {listing(missing)}. Add them (see "
                "pm.compute_deterministics), or leave them out with var_names."
            )
        chains, draws = posterior.sizes["chain"], posterior.sizes["draw"]
        arrays = {
            v.name: self._aligned(posterior[v.name], v)
            if v.name in posterior
            else np.full((chains, draws, v.size), np.nan)
            for v in layout.variables
        }
        values = layout.pack(arrays, chains * draws).reshape(chains, draws, -1)
        recorded = groups.get("sample_stats", {})
        stats = {name: recorded[name].to_numpy() for name in KEPT_STATISTICS if name in recorded}
        kind: Any = "chain" if chains > 1 or stats else "approximation"
        return Estimate(kind, values, sample_stats=stats, remedy="refit it with nuts")

    def _aligned(self, draws: Any, variable: Variable) -> Array:
        draws = draws.transpose("chain", "draw", ...)
        if set(draws.dims[2:]) == set(variable.coords):
            draws = draws.transpose("chain", "draw", *variable.coords)
        if draws.shape[2:] != variable.shape:
            raise InputError(
                f"In {self.title!r}, {variable.name} has shape {draws.shape[2:]}, but the model "
                f"gives it {variable.shape}. These draws are of another model or other data."
            )
        for dim, labels in variable.coords.items():
            if dim in draws.indexes and draws.indexes[dim].is_unique:
                order = draws.indexes[dim].get_indexer(list(labels))
                draws = draws.isel({dim: order}) if (order >= 0).all() else draws
        return draws.to_numpy()
