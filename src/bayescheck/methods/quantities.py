"""The quantities whose sds a fit must get right with no reference to help it."""

from dataclasses import dataclass

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.target import Target

# A discrete value with a smaller sd is all but certain, and the sd says nothing more.
LEAST_DISCRETE_SD = 0.2


@dataclass(frozen=True)
class Quantities:
    """The reported columns, then the target's probes."""

    names: tuple[str, ...]
    values: Array
    """With the quantities along the last axis."""
    is_discrete: Array

    @classmethod
    def of(cls, target: Target, values: Array) -> "Quantities":
        """From values in the target's layout."""
        layout, flat = target.layout, values.reshape(-1, values.shape[-1])
        # A smooth function is reported at the rows, so predictions there would only repeat it.
        is_repeated = any(variable.landmarks for variable in layout.variables)
        probes = {} if is_repeated else target.probes(flat)
        shown = flat[:, : len(layout.labels)]
        are_whole = [np.array_equal(draws, draws.round()) for draws in probes.values()]
        joined = np.column_stack([shown, *probes.values()]) if probes else shown
        return cls(
            (*layout.labels, *probes),
            joined.reshape(*values.shape[:-1], -1),
            np.append(layout.is_discrete, are_whole).astype(bool),
        )


def spreads_of(draws: Array) -> Array:
    """Each column's sd, or zero where it varies only by rounding, as the sum of a simplex does."""
    is_fixed = np.ptp(draws, axis=0) <= 1e-9 * np.abs(draws[0])
    return np.where(is_fixed, 0.0, draws.std(axis=0))
