"""A log density described without compiling it, and the forms that a search for a mode takes."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayescheck.core.arrays import Array, Tensor

type Graph = Callable[[Any, Tensor, Mapping[str, Tensor]], tuple[Tensor, list[Tensor]]]


@dataclass(frozen=True)
class Exchangeable:
    """Labels that are known to leave a density as it is, however they are permuted."""

    keys: Array
    """(parameters, labels): the coordinates that only change places, so can tell labels apart."""
    swap: Callable[[int, int], Any]
    """The sparse matrix that exchanges two labels in a point."""


@dataclass(frozen=True)
class Blueprint:
    """A log density over one vector of unconstrained coordinates.

    `graph(structure, point, data)` returns the log density and a list of outputs, which are
    flattened and joined: first the point in the plain model's coordinates (the unconstrained
    variables of `to_pymc`, in order), then whatever `finish` needs.

    The graph sees `arrays` only as symbols of unknown shape. Its machine code is cached under
    `structure`, and so serves every table and every value of the priors, and cannot be stale.
    """

    graph: Graph
    structure: Hashable
    """Plain data whose repr tells graphs apart. None: the graph is built anew, as its own key."""
    arrays: Mapping[str, Array]
    """float64 or int64."""
    start: Array
    """The model's initial point. Some chains start within `spread` of it, whatever is found."""
    output_size: int
    finish: Callable[[Array], Array]
    """From outputs, one row a point, to values in the target's layout."""
    spread: Array | float = 1.0
    scatter: Callable[[int, np.random.Generator], Array] | None = None
    """Draws of the prior, or points as dispersed, from which searches and tempering set out.

    Rows that are not finite are ignored. None only where there is known to be one mode.
    """
    smooth: bool = True
    """False where the density has kinks, so that a Hessian says little about its width."""
    conditional: int = 0
    """How many last coordinates are exactly standard normal and independent of the rest."""
    leading_scales: int = 0
    """How many first coordinates are scales, if the rest are all nearly standard normal; else 0."""
    target_accept: float = 0.8
    """The acceptance rate at which NUTS should first try this geometry."""
    sources: tuple[object, ...] = ()
    """The code that writes the graph, if that is more than `graph` and what its module imports."""
    change: Any = None
    """The plan of a change of variables, which the graph finds under "solver"."""
    complete: Callable[[Array], Array] | None = None
    """What makes the outputs, where the graph gives only what they are made from."""
    for_leapfrog: Mapping[str, Array] = field(default_factory=dict)
    """Stand-ins for NUTS alone, which may change the gradient but never the density."""
    simplexes: tuple[Array, ...] = ()
    """The places of each simplex's coordinates: its centred logs, all but the last."""
    prior: Callable[[int, np.random.Generator], Array] | None = None
    """Draws of the prior, where `scatter` gives better starts for a search than those."""
    modes: Array | None = None
    """Every mode that holds any mass, the best first, where an exhaustive scan has found them."""
    exchangeable: Exchangeable | None = None

    @property
    def data_size(self) -> int:
        """A measure of what a gradient costs that, unlike a clock, is the same on every run."""
        return sum(map(np.size, self.arrays.values())) + (self.change.size if self.change else 0)

    @property
    def is_arbitrary(self) -> bool:
        """Whether the graph is a user's own, of whose shape nothing is known."""
        return self.structure is None

    def other_starts(self, count: int, rng: np.random.Generator) -> Array:
        """About `count` scattered starts, or none where there is only one mode."""
        return self.scatter(count, rng) if self.scatter else np.empty((0, len(self.start)))


@dataclass(frozen=True)
class Kinks:
    """Terms -Σ weightᵢ |matrixᵢ·point - locationᵢ| in a log density."""

    matrix: Array
    locations: Array
    weights: Callable[[Array], Array]
    """At a point, since a weight may depend on the noise."""


@dataclass(frozen=True)
class JointMode:
    """Maximise a density in the plain model's coordinates that leaves out the Jacobian."""

    blueprint: Blueprint
    kinks: Kinks | None = None


@dataclass(frozen=True)
class MarginalMode:
    """Maximise the hyperparameters' marginal posterior, since a learned scale has no joint mode."""

    log_density: Callable[[Array], float]
    """Of unconstrained hyperparameters, without the Jacobian."""
    starts: Array
    """(starts, hyperparameters), the most plausible first."""
    finish: Callable[[Array], Array]
    """From hyperparameters to values in the layout, the rest at their conditional mode."""
