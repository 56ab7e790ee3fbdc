"""A user's own PyMC model as a target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_fn
from pymc.model_graph import ModelGraph
from pymc.printing import str_for_dist
from pytensor.compile import SharedVariable
from pytensor.gradient import NullTypeGradError
from pytensor.graph import ancestors, clone_replace, rewrite_graph
from pytensor.tensor.variable import TensorConstant

from bayescheck.core.arrays import Array, Tensor
from bayescheck.core.blueprint import Blueprint, JointMode
from bayescheck.core.layout import Layout, Variable
from bayescheck.core.target import Description, Node, Target
from bayescheck.density import Density
from bayescheck.errors import InputError, listing, unknown

# 4,000 draws of this many numbers take 640 MB.
MOST_REPORTED = 20_000
# A larger constant is data: as an argument, it leaves the compiled code good for the next data set.
LARGEST_INLINED = 16


@dataclass(frozen=True, eq=False)
class UserTarget(Target):
    model: pm.Model
    var_names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if not self.model.free_RVs:
            raise InputError("This PyMC model has no free parameter, so there is nothing to infer.")
        if discrete := [rv.name for rv in self.model.free_RVs if "float" not in rv.dtype]:
            raise InputError(
                f"NUTS and ADVI need continuous parameters, but {listing(discrete)} "
                f"{'is' if len(discrete) == 1 else 'are'} discrete. Marginalise discrete "
                "parameters out of the model, for example with pm.Mixture."
            )
        if (shown := sum(v.size for v in self.layout.variables if v.reported)) > MOST_REPORTED:
            raise InputError(
                f"This model has {shown:,} parameters and Deterministic values, above "
                f"the limit of {MOST_REPORTED:,}. Choose the ones that matter with var_names."
            )
        height = self._evaluate([self.model.logp()])[0]
        if not np.isfinite(height):
            raise InputError(
                f"The model's log density is {height} at its initial point. Check the data and "
                "the priors; model.debug() names the term."
            )

    @cached_property
    def _reported(self) -> dict[str, Tensor]:
        """The variables to report, then the other free ones, which predictive draws need."""
        named = {v.name: v for v in (*self.model.free_RVs, *self.model.deterministics)}
        chosen = list(named if self.var_names is None else dict.fromkeys(self.var_names))
        for name in chosen:
            if name not in named:
                raise unknown("variable in var_names", name, named)
        if not chosen:
            raise InputError(f"var_names is empty. Choose from {listing(named)}.")
        chosen += [rv.name for rv in self.model.free_RVs if rv.name not in chosen]
        tensors = [pt.as_tensor(named[name], allow_xtensor_conversion=True) for name in chosen]
        return dict(zip(chosen, self.model.replace_rvs_by_values(tensors), strict=True))

    @cached_property
    def _initial(self) -> dict[str, Array]:
        return self.model.initial_point(random_seed=0)

    def _evaluate(self, tensors: list[Tensor]) -> list[Array]:
        function = self.model.compile_fn(
            tensors, inputs=self.model.value_vars, mode="FAST_COMPILE", on_unused_input="ignore"
        )
        with np.errstate(all="ignore"):
            return function(self._initial)

    @cached_property
    def layout(self) -> Layout:
        variables = []
        values = self._evaluate(list(self._reported.values()))
        for name, value in zip(self._reported, values, strict=True):
            dims = self.model.named_vars_to_dims.get(name) or (None,) * value.ndim
            coords = {}
            for axis, (dim, size) in enumerate(zip(dims, value.shape, strict=True)):
                dim = f"{name}_dim_{axis}" if dim is None or dim in coords else dim
                labels = self.model.coords.get(dim)
                coords[dim] = tuple(range(size) if labels is None else labels)
            variables.append(
                Variable(name, coords, self.var_names is None or name in self.var_names)
            )
        return Layout(tuple(variables))

    @cached_property
    def description(self) -> Description:
        model = self.model
        roles: dict[str, Any] = (
            {rv.name: "parameter" for rv in model.free_RVs}
            | {rv.name: "observed" for rv in (*model.observed_RVs, *model.potentials)}
            | {rv.name: "deterministic" for rv in model.deterministics}
        )
        parents = ModelGraph(model).make_compute_graph()
        count = len(self._start)
        return Description(
            title=f"PyMC model with {count:,} free parameter{'s' * (count != 1)}",
            priors={rv.name: str_for_dist(rv).partition(" ~ ")[2] for rv in model.free_RVs},
            graph=tuple(
                Node(name, tuple(sorted(p for p in parents.get(name, ()) if p in roles)), role)
                for name, role in roles.items()
            ),
            proper=not any(isinstance(rv.owner.op, pm.Flat | pm.HalfFlat) for rv in model.free_RVs),
        )

    def to_pymc(self) -> pm.Model:
        return self.model

    def plain(self) -> Blueprint:
        return self._blueprint(self.model.logp())

    def mode_problem(self) -> JointMode:
        return JointMode(self._blueprint(self.model.logp(jacobian=False)))

    def probes(self, values: Array) -> dict[str, Array]:
        """A sum's spread rests on correlations, which the marginals do not show."""
        if self.var_names is not None:
            return {}
        return {
            f"the sum of {variable.name}": values[:, self.layout.slices[variable.name]].sum(axis=1)
            for variable in self.layout.variables
            if variable.size > 1
        }

    @cached_property
    def _start(self) -> Array:
        return self._flatten(self._initial)

    def _flatten(self, point: Mapping[str, Array]) -> Array:
        return np.concatenate([np.ravel(point[v.name]) for v in self.model.value_vars]).astype(
            float
        )

    def _blueprint(self, log_density: Tensor) -> Blueprint:
        log_density = rewrite_graph(log_density, include=("canonicalize", "stabilize"))
        try:
            pt.grad(log_density, self.model.value_vars, disconnected_inputs="ignore")
        except (NotImplementedError, NullTypeGradError) as error:
            raise InputError(
                f"NUTS and ADVI need a gradient, and this model has none: {error}"
            ) from None
        graph, arrays = self._over_one_vector([log_density])
        return Blueprint(
            lambda _, point, data: (graph(point, data)[0], [point]),
            None,
            arrays,
            self._start,
            len(self._start),
            self._values,
            scatter=self._scatter,
        )

    def _over_one_vector(self, tensors: list[Tensor]) -> tuple[Any, dict[str, Array]]:
        """The tensors as a function of a point and of their data, and that data."""
        sources = [
            variable
            for variable in ancestors(tensors)
            if isinstance(variable.type, pt.TensorType)
            and (
                isinstance(variable, SharedVariable)
                or (isinstance(variable, TensorConstant) and variable.data.size > LARGEST_INLINED)
            )
        ]
        arrays = {
            f"data{at}": np.array(v.get_value() if isinstance(v, SharedVariable) else v.data)
            for at, v in enumerate(sources)
        }

        def graph(point: Tensor, data: Mapping[str, Tensor]) -> list[Tensor]:
            symbols = {
                source: pt.specify_shape(data[key], source.type.shape)
                for key, source in zip(arrays, sources, strict=True)
            }
            start = 0
            for variable in self.model.value_vars:
                initial = self._initial[variable.name]
                part = point[start : start + initial.size]
                start += initial.size
                part = part.reshape(initial.shape).astype(variable.dtype)
                symbols[variable] = variable.type.filter_variable(part)
            return clone_replace(tensors, symbols)

        return graph, arrays

    @cached_property
    def _expansion(self) -> Density:
        """Compiled apart from the density, since Deterministics may cost more than it does."""
        graph, arrays = self._over_one_vector(list(self._reported.values()))
        outputs = partial(_outputs_only, graph)
        return Density(Blueprint(outputs, None, arrays, self._start, self.layout.size, np.asarray))

    def _values(self, points: Array) -> Array:
        return self._expansion.outputs(points)

    def _scatter(self, count: int, rng: np.random.Generator) -> Array:
        jittered = self._start + rng.normal(0, 2, (count, len(self._start)))
        if not self.description.proper:
            return jittered
        try:
            with pytensor.config.change_flags(mode="FAST_COMPILE"), np.errstate(all="ignore"):
                draw = make_initial_point_fn(model=self.model, default_strategy="prior")
                drawn = [self._flatten(draw(seed)) for seed in rng.integers(2**30, size=2 * count)]
        except NotImplementedError:
            # A custom distribution may have a density and no way to draw from it.
            return jittered
        return np.vstack([drawn, jittered[: count // 2]])


def _outputs_only(graph: Any, _: None, point: Tensor, data: Any) -> tuple[Tensor, list[Tensor]]:
    return 0.0 * point.sum(), graph(point, data)
