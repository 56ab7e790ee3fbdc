"""A user's own PyMC model, with its funnels and discrete variables taken out for the solvers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.model_graph import ModelGraph
from pymc.printing import str_for_dist

from bayescheck.core.arrays import Array, Tensor
from bayescheck.core.blueprint import Blueprint, JointMode
from bayescheck.core.capabilities import Simulating, Simulation
from bayescheck.core.layout import Layout, Variable
from bayescheck.core.target import Description, Node
from bayescheck.density.density import Density
from bayescheck.errors import Failed, InputError, Unavailable, listing, unknown
from bayescheck.exact.tabulated import Tabulated
from bayescheck.models.user.centring import Centring
from bayescheck.models.user.interpreter import substituted
from bayescheck.models.user.joint import Joint
from bayescheck.models.user.pilot import Pilot, Tunings
from bayescheck.models.user.program import Program
from bayescheck.models.user.referee import Referee
from bayescheck.models.user.simulation import require_simulable, simulate_observed
from bayescheck.models.user.symmetries import maybe_symmetric, simplexes
from bayescheck.models.user.variables import Variables

# 4,000 draws of this many numbers take 640 MB.
MOST_REPORTED = 20_000


@dataclass(frozen=True, eq=False)
class UserTarget(Simulating):
    model: pm.Model
    var_names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if not self.model.free_RVs:
            raise InputError("This PyMC model has no free parameter, so there is nothing to infer.")
        if (shown := sum(v.size for v in self.layout.variables if v.reported)) > MOST_REPORTED:
            raise InputError(
                f"This model has {shown:,} parameters and Deterministic values, above "
                f"the limit of {MOST_REPORTED:,}. Choose the ones that matter with var_names."
            )
        self._joint.require_samplers()
        log_density = self._joint.log_density(self._variables.terms)[0]
        (height,) = self._variables.at_start({"The log density": log_density})
        if not np.isfinite(height):
            raise InputError(
                f"The model's log density is {height} at its initial point. Check the data and "
                "the priors; model.debug() names the term."
            )

    @cached_property
    def _variables(self) -> Variables:
        return Variables(self.model)

    @cached_property
    def _joint(self) -> Joint:
        return Joint(self._variables, list(self._kept.values()))

    @cached_property
    def _centring(self) -> Centring:
        return Centring(self._variables)

    @cached_property
    def _kept(self) -> dict[str, Tensor]:
        """The variables to report, then the other free ones, which predictive draws need."""
        named = {v.name: v for v in (*self.model.free_RVs, *self.model.deterministics)}
        chosen = list(named if self.var_names is None else dict.fromkeys(self.var_names))
        for name in chosen:
            if name not in named:
                raise unknown("variable in var_names", name, named)
        if not chosen:
            raise InputError(f"var_names is empty. Choose from {listing(named)}.")
        chosen += [rv.name for rv in self.model.free_RVs if rv.name not in chosen]
        tensors = self._variables.expressed([named[name] for name in chosen])
        return dict(zip(chosen, tensors, strict=True))

    @cached_property
    def layout(self) -> Layout:
        variables = []
        values = self._variables.at_start(self._kept)
        for name, value in zip(self._kept, values, strict=True):
            dims = self.model.named_vars_to_dims.get(name) or (None,) * value.ndim
            coords = {}
            for axis, (dim, size) in enumerate(zip(dims, value.shape, strict=True)):
                dim = f"{name}_dim_{axis}" if dim is None or dim in coords else dim
                labels = self.model.coords.get(dim)
                coords[dim] = tuple(range(size) if labels is None else labels)
            reported = self.var_names is None or name in self.var_names
            parents = self._variables.parents([self._kept[name]])
            discrete = bool(set(parents).intersection(self._variables.discrete))
            variables.append(Variable(name, coords, reported, discrete=discrete))
        return Layout(tuple(variables))

    @property
    def _notes(self) -> tuple[str, ...]:
        changes = {
            "Samplers see {} centred only as far as the data warrant": self._centring.forms,
            "The discrete {} was summed out, and then drawn back exactly": self._joint.summed,
            "Nothing depends on the discrete {}, which was drawn last": self._joint.drawn,
        }
        return tuple(
            f"{sentence.format(listing(rv.name for rv in rvs))}; the posterior is unchanged."
            for sentence, rvs in changes.items()
            if rvs
        )

    @cached_property
    def description(self) -> Description:
        model = self.model
        roles: dict[str, Any] = (
            {rv.name: "parameter" for rv in model.free_RVs}
            | {rv.name: "observed" for rv in (*model.observed_RVs, *model.potentials)}
            | {rv.name: "deterministic" for rv in model.deterministics}
        )
        parents = ModelGraph(model).make_compute_graph()
        count = self._joint.count
        return Description(
            title=f"PyMC model with {count:,} free parameter{'s' * (count != 1)}",
            priors={rv.name: str_for_dist(rv).partition(" ~ ")[2] for rv in model.free_RVs},
            graph=tuple(
                Node(name, tuple(sorted(p for p in parents.get(name, ()) if p in roles)), role)
                for name, role in roles.items()
            ),
            notes=self._notes,
            proper=not any(map(_is_flat, model.free_RVs)),
        )

    def to_pymc(self) -> pm.Model:
        return self.model

    def plain(self) -> Blueprint:
        return self._blueprint(self._centring.as_written)

    def fast(self) -> Blueprint | None:
        return self._blueprint(self._tunings) if self._centring.forms else None

    def mode_problem(self) -> JointMode:
        """Summed variables are at their most probable, given the continuous ones' mode."""
        joint, variables = self._joint, self._variables
        if joint.drawn:
            names = listing(rv.name for rv in joint.drawn)
            raise Unavailable(f"The discrete {names} can only be drawn, so use another method.")
        log_density, chances = joint.log_density(variables.log_terms(jacobian=False))
        joint.require_gradient(log_density)
        outputs = [log_density, *(variables.symbols[rv] for rv in variables.continuous)]
        program = variables.program(outputs + ([] if chances is None else [chances.argmax(axis=0)]))
        return JointMode(
            Blueprint(
                program.graph,
                None,
                program.arrays,
                variables.start,
                joint.size + joint.blocks,
                joint.values,
                scatter=self._prior,
            )
        )

    def exact(self) -> Tabulated:
        continuous = self._variables.continuous
        is_flat = np.repeat(
            [_is_flat(rv) for rv in continuous], [self._variables.size(rv) for rv in continuous]
        )
        return Referee(self._joint, self.layout, self._kept, self._prior, is_flat).posterior()

    def require_simulable(self) -> None:
        require_simulable(self.model)

    def simulate(self, rng: np.random.Generator) -> Simulation:
        values, observing = simulate_observed(self.model, self.layout, rng)
        try:
            return Simulation(values, self, replace(self, model=observing))
        except InputError as error:
            raise Failed(f"On the simulated data: {error}") from None

    def probes(self, values: Array) -> dict[str, Array]:
        """A sum's spread rests on correlations, which the marginals do not show."""
        if self.var_names is not None:
            return {}
        return {
            f"the sum of {variable.name}": values[:, self.layout.slices[variable.name]].sum(axis=1)
            for variable in self.layout.variables
            if variable.size > 1
        }

    def redrawn(
        self, outputs: Array, count: int, rng: np.random.Generator
    ) -> tuple[Array, Array] | None:
        """Weighted values in which rare ones of the summed variables are common, if it has any."""
        return self._joint.redrawn(outputs, count, rng) if self._joint.summed else None

    @cached_property
    def _program(self) -> Program:
        """Its point ends with the noise by which the summed variables are drawn back."""
        joint, centring = self._joint, self._centring
        log_density, chances = joint.log_density(self._variables.terms, centring.prior_weights())
        joint.require_gradient(log_density)
        point = pt.tensor("point", dtype="float64", shape=(joint.size + joint.blocks,))
        values, log_jacobian = centring.forward(point)
        outputs = list(values)
        if chances is not None:
            rows, of_noise = joint.rows_drawn(chances, point[joint.size :])
            log_density, outputs = log_density + of_noise, [*outputs, rows]
        log_density, *outputs = substituted([log_density, *outputs], values)
        return Program(point, [log_density + log_jacobian, *outputs], centring.symbols)

    @cached_property
    def _tunings(self) -> Tunings:
        def density(tunings: Tunings) -> Density:
            return Density(self._bare_blueprint(tunings))

        symmetric = maybe_symmetric(self._variables, self._centring.forms)
        return Pilot(self._centring, density, symmetric).tune()

    def _prior(self, count: int, rng: np.random.Generator) -> Array:
        return self._joint.forward.prior(count, rng, self._centring)

    def _bare_blueprint(self, tunings: Tunings) -> Blueprint:
        joint, size = self._joint, self._joint.size + self._joint.blocks
        arrays = self._program.arrays | self._centring.settings(tunings)
        graph = self._program.graph
        return Blueprint(
            graph, None, arrays, np.zeros(size), size, joint.values, conditional=joint.blocks
        )

    def _blueprint(self, tunings: Tunings) -> Blueprint:
        def placed(plain: Array) -> Array:
            is_plain = tunings is self._centring.as_written
            points = plain if is_plain else self._centring.from_plain(plain, tunings)
            return np.pad(points, ((0, 0), (0, self._joint.blocks)))

        def scatter(count: int, rng: np.random.Generator) -> Array:
            return placed(self._prior(count, rng))

        return replace(
            self._bare_blueprint(tunings),
            start=placed(self._variables.start[None])[0],
            scatter=scatter,
            simplexes=simplexes(self._variables),
        )


def _is_flat(rv: Tensor) -> bool:
    return isinstance(rv.owner.op, pm.Flat | pm.HalfFlat)
