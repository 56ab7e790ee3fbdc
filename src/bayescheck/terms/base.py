"""A term: columns, times weights whose prior is Gaussian, or nearly so, given a few scalars.

`scales` maps the name of each of a term's stacks of scalars to their values, along a last axis, and
"noise" to the family's noise scale, or 1. `xp` is NumPy or `pytensor.tensor`. Weights lie along a
last axis too, with classes innermost.
"""

from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayescheck.core.arrays import Array, Json, Tensor
from bayescheck.core.gaussian import Entries, GaussianBlock
from bayescheck.core.layout import Variable
from bayescheck.core.priors import Parameter
from bayescheck.core.target import Node
from bayescheck.core.verdict import Verdict
from bayescheck.terms.laplace import NormalPrior
from bayescheck.terms.writer import PriorForm, Writer

if TYPE_CHECKING:
    from bayescheck.terms.additive import Additive

type Scales = Mapping[str, Any]
type Moments = tuple[Array, Array | None]
"""A mean for each draw and row, and the variance that the draw leaves open, if any."""

# Variables are reported in this order.
COEFFICIENTS, KERNEL, FAMILY, SCALES, EFFECTS, WORKING = range(6)


class Partial(NamedTuple):
    """One curve of a term, by itself."""

    label: str
    inputs: tuple[str, ...]
    """The table's columns that it reads. It is drawn along the first."""
    at: Callable[[Scales, Array, pd.DataFrame, np.random.Generator | None], Moments]


@dataclass(frozen=True, eq=False)
class Term:
    """Settled on a table. The defaults suit a term whose v is standard normal."""

    classes: tuple[str, ...] = field(default=(), kw_only=True)
    """The class of each of a row's linear predictors; empty if it has just one."""
    name: ClassVar[str]
    scalar_rank: ClassVar[int] = SCALES
    local: ClassVar[Collection[str]] = ()
    """Stacks with a scalar for every weight, which no search moves."""
    has_weights: ClassVar[bool] = True
    empty_form: ClassVar[PriorForm] = PriorForm("Beta", ("alpha", "beta"))
    """Of a stack that holds no scalar."""
    compresses: ClassVar[bool] = True
    """Whether it adds only its dense columns times its weights, so that rows reduce by QR."""
    is_approximate: ClassVar[bool] = False
    """Whether it has a basis that `fidelity` checks."""
    moves_with_scales: ClassVar[bool] = False
    """Whether at new rows it has `loadings`, since `design` holds only at training rows."""

    @property
    def width(self) -> int:
        return len(self.classes) or 1

    @property
    def size(self) -> int:
        return self.gaussian.size

    @property
    def inputs(self) -> tuple[str, ...]:
        """The table's columns that it reads."""
        return ()

    @property
    def open_inputs(self) -> tuple[str, ...]:
        """Those that may hold levels unseen in training."""
        return ()

    @property
    def stacks(self) -> Mapping[str, tuple[Parameter, ...]]:
        """Its scalars, the fixed ones too. Each stack is one vector in the graph."""
        return {}

    @property
    def single(self) -> Collection[str]:
        """The stacks that always hold one scalar, and so broadcast in the graph."""
        return ()

    def guess(self, parameter: Parameter) -> float:
        """Where a search starts."""
        return (
            1.0
            if parameter.prior.is_flat
            else float(parameter.from_stated(parameter.prior.quantile(0.5)))
        )

    def step(self, parameter: Parameter, value: float) -> float:
        """An unconstrained move that changes the fit about as much as a factor of e in a scale."""
        return 1.0

    @cached_property
    def gaussian(self) -> GaussianBlock:
        return GaussianBlock.standard(Entries.diagonal(0), np.zeros(0, int), is_sparse=False)

    def root(self, scales: Scales, data: Mapping[str, Any], xp: Any = np) -> Tensor:
        """The values that the block's root reads, if any. `data` is `arrays`, or their symbols."""
        return None

    def precision(self, scales: Scales, data: Mapping[str, Any], xp: Any = np) -> Tensor | None:
        return None

    def normal_prior(self, scales: Scales, *, dense: bool) -> NormalPrior:
        """The block at one value of the scales."""
        block, values = (
            self.gaussian,
            (self.precision(scales, self.arrays), self.root(scales, self.arrays)),
        )
        precision, root = (
            entries.matrix(np.empty(0) if own is None else own, block.size, dense=dense)
            for entries, own in zip((block.precision, block.root), values, strict=True)
        )
        return NormalPrior(block.mean, precision, root)

    def design(self, rows: pd.DataFrame) -> Any:
        """Its columns as the table gives them, dense or sparse."""
        return np.empty((len(rows), 0))

    def centred(self, design: Any) -> tuple[Any, Array | float]:
        """The columns that the weights multiply, and what it adds to η besides.

        Both are linear in the design, which may be a triangular factor of the real one.
        """
        return design, 0.0

    def shift(self, scales: Scales) -> Any:
        """What its scalars add to η at every row."""
        return 0.0

    def row_keys(self, rows: pd.DataFrame) -> list[Array]:
        """Rows that agree in these have the same design."""
        return [self.design(rows)]

    def on(self, rows: pd.DataFrame) -> Self:
        """The same priors, with these as the training rows."""
        return self

    # The graph may depend on `structure`, and must read every number from the arrays.

    @property
    def structure(self) -> Hashable:
        return ()

    @property
    def sources(self) -> tuple[object, ...]:
        """The code that writes its graph."""
        return (type(self),)

    @cached_property
    def arrays(self) -> dict[str, Array]:
        root = self.gaussian.root
        return {
            "rows": root.rows,
            "columns": root.columns,
            "which": root.which - 1,
            "v": self.gaussian.mean,
        }

    def row_arrays(self, rows: pd.DataFrame) -> dict[str, Array]:
        # With the long axis contiguous, both products with the design run at the speed of memory.
        return {"design": self.centred(self.design(rows))[0].T}

    def write(self, writer: Writer, scales: Scales) -> Tensor:
        """Declare v in the PyMC model, and return the weights."""
        data, xp = writer.data, writer.xp
        v = writer.variable(f"{self.name}_z", "Normal", {}, like=data["v"])
        entries = self.root(scales, data, xp)[data["which"]] * v[data["columns"]]
        return xp.zeros_like(v)[data["rows"]].inc(entries)

    def predictor(self, data: Mapping[str, Tensor], weights: Tensor) -> Tensor:
        """Its part of η in the graph. With classes, the weights have a column for each."""
        return data["design"].T @ weights

    def sampled(self, scales: Scales, weights: Array) -> dict[str, Array]:
        """Draws of the variables that `write` declares, by forward substitution."""
        root, values = self.gaussian.root, self.root(scales, self.arrays)
        is_diagonal = root.rows == root.columns
        diagonal, below = root.where(is_diagonal), root.where(~is_diagonal)
        pivots = diagonal.numbers(values)[:, np.argsort(diagonal.rows)]
        v = weights / pivots
        for _ in range(np.bincount(below.rows, minlength=1).max()):
            v = (weights - _scattered(below, values, v)) / pivots
        return {f"{self.name}_z": v}

    def draw(self, scales: Scales, count: int, rng: np.random.Generator) -> Array:
        """Weights from the prior."""
        v = rng.standard_normal((count, self.size))
        return _scattered(self.gaussian.root, self.root(scales, self.arrays), v) if self.size else v

    # What is reported.

    @property
    def class_coords(self) -> dict[str, tuple[str, ...]]:
        return {"class": self.classes} if self.classes else {}

    @cached_property
    def shown_scalars(self) -> dict[str, tuple[str, list[int]]]:
        """Each variable that is simply some free scalars, with their stack and places."""
        shown: dict[str, tuple[str, list[int]]] = {}
        for stack, parameters in self.stacks.items():
            for at, parameter in enumerate(parameters):
                if not parameter.is_fixed:
                    shown.setdefault(parameter.name.partition("[")[0], (stack, []))[1].append(at)
        return shown

    @property
    def variables(self) -> list[tuple[int, Variable]]:
        """Each with its rank."""
        return self.scalar_variables

    @property
    def scalar_variables(self) -> list[tuple[int, Variable]]:
        variables = []
        for name, (stack, places) in self.shown_scalars.items():
            labels = tuple(self.stacks[stack][at].name[len(name) + 1 : -1] for at in places)
            variables.append(
                (self.scalar_rank, Variable(name, {f"{name}_of": labels} if labels[0] else {}))
            )
        return variables

    @property
    def shown_weights(self) -> dict[str, tuple[Any, Array | float]]:
        """Each variable that is a sparse matrix times the weights, plus a shift."""
        return {}

    def report(
        self, scales: Scales, weights: Any, earlier: Mapping[str, Any], xp: Any = np
    ) -> dict[str, Any]:
        """Each of its variables, flat along the last axis. `earlier` are other terms'."""
        named = {
            name: scales[stack][..., np.array(at)]
            for name, (stack, at) in self.shown_scalars.items()
        }
        return named | {
            name: times(matrix, weights, xp) + shift
            for name, (matrix, shift) in self.shown_weights.items()
        }

    def unreport(self, named: Mapping[str, Array], noise: Array) -> tuple[dict[str, Array], Array]:
        """The inverse of `report`, for draws. `noise` has a row for each."""
        scales = {
            stack: np.tile(
                [p.fixed_value if p.is_fixed else np.nan for p in parameters], (len(noise), 1)
            )
            for stack, parameters in self.stacks.items()
        }
        for name, (stack, places) in self.shown_scalars.items():
            scales[stack][:, places] = named[name]
        return scales, np.hstack([noise[:, :0], *(named[name] for name in self.shown_weights)])

    def report_prior(
        self, scales: Scales, weights: Array, earlier: Mapping[str, Array], rng: np.random.Generator
    ) -> dict[str, Array]:
        return self.report(scales, weights, earlier)

    def at(
        self,
        scales: Scales,
        weights: Array,
        rows: pd.DataFrame,
        rng: np.random.Generator | None = None,
    ) -> Moments:
        """Its part of η at any rows. Given `rng`, what is left open is drawn, jointly over them."""
        columns, known = self.centred(self.design(rows))
        eta = self.through(columns, weights)
        if np.any(known):
            eta += np.reshape(known, (-1, *[1] * (eta.ndim - 2)))
        return eta, None

    def loadings(self, scales: Scales, rows: pd.DataFrame) -> Any:
        """The columns that give its mean at any rows, at one value of the scales."""
        return self.design(rows)

    def left_open(self, scales: Scales, rows: pd.DataFrame) -> Array | float:
        """The variance that `at` gives, where that does not depend on the weights."""
        return 0.0

    def apart(self, scales: Scales, weights: Array, rows: pd.DataFrame) -> Moments:
        """The same at training rows, with any weight that no other row informs left open."""
        return self.at(scales, weights, rows)

    def through(self, columns: Any, weights: Array) -> Array:
        """Columns times each draw of the weights: (draws, rows), and then any classes."""
        return self.classes_last((self.classes_as_draws(weights) @ columns.T, None))[0]

    def classes_as_draws(self, weights: Array) -> Array:
        """Each draw's weights as a row for each class."""
        by_class = weights.reshape(len(weights), -1, self.width).mT
        return by_class.reshape(len(weights) * self.width, -1)

    def classes_last(self, moments: Moments) -> Moments:
        """Moments of such rows, as (draws, rows) and then any classes."""
        if not self.classes:
            return moments
        mean, variance = moments
        shape = len(mean) // self.width, self.width, -1
        return mean.reshape(shape).mT, None if variance is None else variance.reshape(shape).mT

    # What is said of it.

    @property
    def partials(self) -> list[Partial]:
        return []

    def key_of(self, parameter: Parameter) -> str:
        return parameter.stated_name

    @property
    def priors(self) -> dict[str, str]:
        """In force, by the key that would state each."""
        stacks = (stack for name, stack in self.stacks.items() if name not in self.local)
        return {self.key_of(p): str(p.prior) for stack in stacks for p in stack}

    def rank_of(self, key: str) -> int:
        return self.scalar_rank

    def is_default(self, key: str, stated: Collection[str]) -> bool:
        return key not in stated

    @property
    def is_proper(self) -> bool:
        return not any(p.prior.is_flat for stack in self.stacks.values() for p in stack)

    def log_priors(self, scales: Scales, weights: Array) -> dict[str, Array]:
        """Of the top-level priors. One under a learned scale is part of the model's structure."""
        densities: dict[str, Any] = {}
        for name, stack in self.stacks.items():
            for at, p in enumerate(() if name in self.local else stack):
                if not p.is_fixed:
                    density = p.prior.log_density(p.to_stated(scales[name][:, at]))
                    densities[self.key_of(p)] = densities.get(self.key_of(p), 0.0) + density
        return densities

    @property
    def nodes(self) -> list[Node]:
        """Its variables in the model's graph. The outcome depends on those that none reads."""
        scalars = [Node(name) for name in self.shown_scalars]
        return scalars + [Node(name, tuple(self.shown_scalars)) for name in self.shown_weights]

    @property
    def notes(self) -> tuple[str, ...]:
        return ()

    @property
    def facts(self) -> dict[str, object]:
        return {}

    def state(self) -> Json:
        """Plain data from which its kind restores it."""
        return {}

    # For a term that approximates itself, or knows better than a general search.

    def adapted(self, model: "Additive") -> "Additive":
        """The model, with this term suited to the outcome."""
        return model

    def fidelity(self, model: "Additive", scalars: Array) -> Verdict:
        """Whether its approximation holds at these draws of the model's scalars."""
        return Verdict("trusted")

    def refined(self, model: "Additive", scalars: Array) -> "Additive | None":
        return None

    def for_prior(self, scales: Scales, rows: pd.DataFrame) -> Self:
        """Fit to hold one draw of the prior at these scales."""
        return self

    def starts(self, model: "Additive", count: int, rng: np.random.Generator) -> Array | None:
        """Free scalars from which to look for more modes, if the prior's quantiles would not do."""
        return None

    def has_found_every_mode(self, model: "Additive") -> bool:
        return False

    def closed_form(self, model: "Additive") -> Any:
        """What gives the marginal likelihood and the weights, if Laplace's method is not needed."""
        return None


def times(matrix: Any, x: Any, xp: Any = np) -> Any:
    """A sparse matrix times the last axis."""
    if xp is np:
        return x @ matrix.T
    entries = sparse.coo_array(matrix)
    return xp.zeros(matrix.shape[0])[entries.row].inc(entries.data * x[entries.col])


def _scattered(entries: Entries, values: Any, v: Array) -> Array:
    """For each draw, the matrix at its values times its v."""
    count = len(entries.rows)
    adding = sparse.csr_array(
        (np.ones(count), (entries.rows, np.arange(count))), (v.shape[1], count)
    )
    return times(adding, entries.numbers(values) * v[:, entries.columns])
