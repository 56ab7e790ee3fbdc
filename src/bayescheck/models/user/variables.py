"""A PyMC model's free variables as symbols of fixed shape, and its graphs in terms of them."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import PartialObservedRV
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.transforms import ChainedTransform
from pytensor.graph import rewrite_graph
from pytensor.graph.traversal import graph_inputs

from bayescheck.core.arrays import Array, Tensor
from bayescheck.density.compiler import expressed, log_terms
from bayescheck.errors import InputError
from bayescheck.models.user.interpreter import Interpreter, inlined, substituted, without_checks
from bayescheck.models.user.program import Program
from bayescheck.models.user.sparse import with_dense_products


class Variables:
    """A symbol stands for a variable's unconstrained value. A point holds the continuous ones."""

    def __init__(self, model: pm.Model) -> None:
        self.model = model
        expressions = make_initial_point_expression(
            free_rvs=model.free_RVs,
            rvs_to_transforms=model.rvs_to_transforms,
            initval_strategies=model.rvs_to_initial_values,
            return_transformed=True,
        )
        initial = Interpreter(_simplified(expressions))({}, np.random.default_rng(0))
        self.symbols: dict[Tensor, Tensor] = {}
        self.initial: dict[Tensor, Array] = {}
        for rv, value in zip(model.free_RVs, map(np.asarray, initial), strict=True):
            self.symbols[rv] = pt.tensor(name=rv.name, dtype=rv.dtype, shape=value.shape)
            self.initial[self.symbols[rv]] = value
        self.continuous = [rv for rv in model.free_RVs if "float" in rv.dtype]
        self.discrete = [rv for rv in model.free_RVs if "float" not in rv.dtype]
        self.slices = self.places(self.continuous)
        self.start = self.flatten(self.initial, self.continuous)

    def size(self, rv: Tensor) -> int:
        return self.initial[self.symbols[rv]].size

    def places(self, rvs: Sequence[Tensor]) -> dict[Tensor, slice]:
        """Where each variable lies in a vector that holds them side by side."""
        ends = np.cumsum([self.size(rv) for rv in rvs], dtype=int).tolist()
        return {rv: slice(end - self.size(rv), end) for rv, end in zip(rvs, ends, strict=True)}

    def flatten(self, values: Mapping[Tensor, Array], rvs: Sequence[Tensor]) -> Array:
        return np.concatenate([[], *(np.ravel(values[self.symbols[rv]]) for rv in rvs)])

    def split(self, vector: Tensor, rvs: Sequence[Tensor]) -> dict[Tensor, Tensor]:
        """Each variable's symbol, with its part of a symbolic or a NumPy vector."""
        return {
            self.symbols[rv]: vector[at].reshape(self.symbols[rv].type.shape).astype(rv.dtype)
            for rv, at in self.places(rvs).items()
        }

    def program(self, tensors: Sequence[Tensor]) -> Program:
        """Tensors of the continuous symbols, as a function of a plain point."""
        point = pt.tensor("point", dtype="float64", shape=self.start.shape)
        return Program(point, substituted(tensors, self.split(point, self.continuous)))

    def parents(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """The free variables whose symbols the tensors read."""
        read = set(graph_inputs(tensors))
        return [rv for rv, symbol in self.symbols.items() if symbol in read]

    def transforms(self, rv: Tensor) -> list[object]:
        transform = self.model.rvs_to_transforms.get(rv)
        if isinstance(transform, ChainedTransform | pm.distributions.transforms.Chain):
            return list(transform.transform_list)
        return [] if transform is None else [transform]

    def expressed(self, tensors: Sequence[Tensor], drawn: Tensor | None = None) -> list[Tensor]:
        """Graphs of the model's variables, in terms of symbols. `drawn` stays random."""
        return _simplified(expressed(self.model, tensors, self.symbols, drawn))

    def at_start(self, tensors: Mapping[str, Tensor]) -> list[Array]:
        """Their values at the initial point, which must not be random."""
        run = Interpreter(without_checks(inlined(list(tensors.values()))))
        first, second = (run(self.initial, np.random.default_rng(seed)) for seed in (0, 1))
        for name, value, again in zip(tensors, first, second, strict=True):
            if not np.array_equal(value, again, equal_nan=True):
                raise InputError(
                    f"{name} changes at random while the parameters stay the same, as with a "
                    "Minibatch, a Simulator or a `.dist()` used as a value. Use all the data, and "
                    "give every random variable a name."
                )
        return first

    def log_terms(self, *, jacobian: bool) -> dict[Tensor, Tensor]:
        """The log density of each variable and Potential, element by element."""
        terms = log_terms(self.model, self.symbols, jacobian=jacobian)
        lowered = dict(zip(terms, _simplified(list(terms.values())), strict=True))
        for rv in self.discrete:
            # PyMC joins missing values to the observed ones, then picks the observed terms out.
            if (
                isinstance(rv.owner.op, PartialObservedRV)
                and rv.owner.inputs[0].owner.op.ndim_supp == 0
            ):
                symbol, seen = self.symbols[rv], rv.owner.outputs[0]
                (lowered[seen],) = substituted(
                    [lowered[seen]], {symbol: pt.constant(self.initial[symbol])}
                )
        return lowered

    @cached_property
    def terms(self) -> dict[Tensor, Tensor]:
        return self.log_terms(jacobian=True)


def _simplified(tensors: Sequence[Tensor]) -> list[Tensor]:
    # Stabilising must come before the gradient, but must leave in the views that stop one.
    return rewrite_graph(
        with_dense_products([pt.as_tensor(t, allow_xtensor_conversion=True) for t in tensors]),
        include=("lower_xtensor", "canonicalize", "stabilize"),
        exclude=("local_view_op",),
        clone=True,
    )
