"""One method's graded result on one target: the record that outputs are made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array
from bayescheck.core.capabilities import Reparameterised
from bayescheck.core.estimate import Estimate
from bayescheck.core.layout import Variable
from bayescheck.core.model import DeclaredTarget
from bayescheck.core.predictive import Predictive
from bayescheck.core.target import Target
from bayescheck.core.verdict import Verdict
from bayescheck.errors import InputError

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    method: str
    """The name of the method that ran; `auto` gives way to the one that it chose."""
    target: Target
    estimate: Estimate | None
    """None when the verdict is `failed` or `unavailable`."""
    verdict: Verdict
    seconds: float
    seed: int
    level: float = 0.95
    diagnostics: Mapping[str, Any] = field(default_factory=dict)
    """The method's, with ess_bulk_min, ess_tail_min, rhat_max and divergences for chains; and
    against a reference mean_error_max (in sds), sd_ratio_min and sd_ratio_max."""
    errors: Mapping[str, Array] = field(default_factory=dict)
    """Against a reference, for each reported column: "mean" (in sds) and "sd" (a ratio)."""
    notes: tuple[str, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    """The method's keywords that differ from their defaults."""
    setup_seconds: float = 0.0
    """Spent by the whole run on compiling and loading libraries, and left out of `seconds`."""

    @property
    def reasons(self) -> tuple[str, ...]:
        return self.verdict.reasons

    @property
    def posterior(self) -> Estimate:
        """The estimate, for work that cannot go on without one."""
        if self.estimate is None:
            raise InputError(f"{self.method} gave no result. {' '.join(self.reasons)}")
        return self.estimate

    @property
    def declared(self) -> DeclaredTarget:
        """The target, for work that needs its rows."""
        if not isinstance(self.target, DeclaredTarget):
            raise InputError(
                "This needs a declared model. For your own PyMC model, pass `fit.idata` to PyMC "
                "or ArviZ, as in pm.sample_posterior_predictive. A saved fit with your own family "
                "or term needs bc.load(path, model)."
            )
        return self.target

    @cached_property
    def predictive(self) -> Predictive:
        """η at any rows: analytic for an exact posterior, else one component a draw."""
        target, estimate = self.declared, self.posterior
        if estimate.exact is not None:
            return estimate.exact.predictive
        if estimate.kind == "point":
            return target.predictive_at_mode(estimate.draws[0])
        return lambda rows: target.latent(estimate.draws, rows)

    def summary(self, level: float | None = None) -> pd.DataFrame:
        """Mean, sd and equal-tailed interval of each parameter; or its mode, for a point."""
        estimate, labels = self.posterior, self.target.layout.labels
        draws = estimate.draws[:, : len(labels)]
        ends = interval_ends(self.level if level is None else level)
        if estimate.kind == "point":
            columns = {"mode": draws[0]}
        elif estimate.exact is not None:
            (mean, sd), (lower, upper) = estimate.exact.moments(), estimate.exact.quantiles(ends)
            columns = {"mean": mean, "sd": sd, "lower": lower, "upper": upper}
            if (mode := estimate.exact.mode()) is not None:
                columns["mode"] = mode
        else:
            lower, upper = np.quantile(draws, ends, axis=0)
            mean, sd = draws.mean(axis=0), draws.std(axis=0, ddof=1)
            columns = {"mean": mean, "sd": sd, "lower": lower, "upper": upper}
        return pd.DataFrame(columns, index=pd.Index(labels, name="parameter"))

    @cached_property
    def idata(self) -> "xr.DataTree":
        """The draws for ArviZ and PyMC. What only prediction needs is in `working_posterior`.

        `posterior` also holds every free variable of the PyMC model, since PyMC would silently
        draw a missing one from its prior.
        """
        import xarray as xr

        estimate, layout = self.posterior, self.target.layout
        chains, draws, _ = estimate.values.shape
        sample = {"chain": np.arange(chains), "draw": np.arange(draws)}
        arrays = layout.unpack(estimate.values)

        def dataset(chosen: Sequence[Variable]) -> xr.Dataset:
            return xr.Dataset(
                {v.name: ((*sample, *v.coords), arrays[v.name]) for v in chosen},
                sample | {dim: list(labels) for v in chosen for dim, labels in v.coords.items()},
            )

        working = [v for v in layout.variables if not v.reported]
        free = {v.name: v for v in working}
        if isinstance(self.target, Reparameterised):
            known, free = {v.name: v for v in layout.variables}, {}
            for name, array in self.target.free_variables(estimate.draws).items():
                arrays.setdefault(name, array.reshape(chains, draws, *array.shape[1:]))
                axes = {f"{name}_dim_{at}": tuple(range(n)) for at, n in enumerate(array.shape[1:])}
                free[name] = known.get(name) or Variable(name, axes)
        reported = {v.name: v for v in layout.variables if v.reported}
        groups = {
            "posterior": dataset(list((reported | free).values())),
            "working_posterior": dataset(working),
        }
        stats = {name: (tuple(sample), stat) for name, stat in estimate.sample_stats.items()}
        groups["sample_stats"] = xr.Dataset(stats, sample)
        return xr.DataTree.from_dict({name: data for name, data in groups.items() if data})


def interval_ends(level: float) -> Array:
    """The probabilities at the ends of an equal-tailed interval."""
    if not 0 < level < 1:
        raise InputError(f"The level must lie between 0 and 1, such as 0.95, but is {level:g}.")
    return np.array([(1 - level) / 2, (1 + level) / 2])
