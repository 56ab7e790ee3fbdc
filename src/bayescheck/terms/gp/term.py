"""A Gaussian process as a term. Its weights are f at the inducing points Z, with mean zero."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import lapack

from bayescheck.core.arrays import Array, Json, Tensor
from bayescheck.core.gaussian import Entries, GaussianBlock
from bayescheck.core.layout import Variable, evenly
from bayescheck.core.priors import Parameter
from bayescheck.core.target import Node
from bayescheck.core.verdict import Verdict
from bayescheck.terms.base import EFFECTS, KERNEL, WORKING, Moments, Partial, Scales, Term
from bayescheck.terms.gp import approximation, paths, starts
from bayescheck.terms.gp.inducing import Envelope, Inducing, far_apart
from bayescheck.terms.gp.inputs import Inputs
from bayescheck.terms.gp.kernels import JITTER, Kernel, Pairs, jittered
from bayescheck.terms.gp.process import Process
from bayescheck.terms.laplace import NormalPrior
from bayescheck.terms.setting import Restoring
from bayescheck.terms.writer import Writer

if TYPE_CHECKING:
    from bayescheck.terms.additive import Additive

MOST_REPORTED_ROWS, LANDMARKS = 500, 4
MOST_SIMULATED_POINTS = 2000


@dataclass(frozen=True, eq=False)
class GaussianProcess(Term):
    label: str
    """Such as gp(x). Empty for the `GP` model, which also reports f with the intercept in it."""
    coding: Inputs
    kernel: Kernel
    parameters: tuple[Parameter, ...]
    """The kernel's θ."""
    guesses: tuple[float, ...]
    defaults: tuple[str, ...]
    """The scalars whose priors the user left to us."""
    fixed_level: float = 0.0
    """The intercept, if it is fixed."""
    inducing: Inducing = field(default=None, repr=False)  # type: ignore[assignment]
    index: pd.Series = field(default=None, repr=False)
    """Each training row's place among the distinct inputs."""
    name: ClassVar[str] = "gp"
    scalar_rank: ClassVar[int] = KERNEL
    is_approximate: ClassVar[bool] = True
    moves_with_scales: ClassVar[bool] = True

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.coding.input_columns

    @cached_property
    def stacks(self) -> Mapping[str, tuple[Parameter, ...]]:
        runs = groupby(self.parameters, lambda parameter: parameter.name.partition("[")[0])
        return {name: tuple(run) for name, run in runs}

    def theta(self, scales: Scales, xp: Any = np) -> Any:
        return xp.concatenate([scales[name] for name in self.stacks], axis=-1)

    def _thetas(self, scales: Scales) -> Array:
        """For each row of `classes_as_draws`."""
        return np.repeat(self.theta(scales), self.width, axis=0)

    def guess(self, parameter: Parameter) -> float:
        return self.guesses[self.parameters.index(parameter)]

    def step(self, parameter: Parameter, value: float) -> float:
        slot = self.kernel.slots[self.parameters.index(parameter)]
        if slot.name != "period":
            return 1.0
        return value / max(4 * np.ptp(self.inducing.points[:, slot.input]), 4 * value)

    def on(self, rows: pd.DataFrame) -> Self:
        """With inducing points that will do until it has adapted."""
        points, index = np.unique(self.coding.matrix(rows) + 0.0, axis=0, return_inverse=True)
        inducing = approximation.provisional(self, np.ascontiguousarray(points))
        return replace(self, inducing=inducing, index=pd.Series(index.ravel(), rows.index))

    @cached_property
    def gaussian(self) -> GaussianBlock:
        size = self.inducing.size
        rows, columns = np.tril_indices(size)
        return GaussianBlock.standard(
            Entries.of(rows, columns, 1 + rows * size + columns).by_class(self.width),
            np.zeros(self.size, int),
            is_sparse=False,
        )

    @property
    def size(self) -> int:
        return self.inducing.size * self.width

    @property
    def structure(self) -> Hashable:
        return self.kernel

    @property
    def sources(self) -> tuple[object, ...]:
        return type(self), *self.kernel.own.values()

    @cached_property
    def arrays(self) -> dict[str, Array]:
        pairs = self.inducing.pairs
        products = {"products": np.array([*pairs.products.values()])} if pairs.products else {}
        return products | {
            "lags": np.array(pairs.lags),
            "index": pairs.index,
            "v": np.zeros(self.size),
        }

    def covariance(self, scales: Scales, data: Mapping[str, Any], xp: Any) -> Tensor:
        """Of f(Z), at one value of the scales."""
        inputs = range(1 + max(max(part.inputs) for part in self.kernel.components))
        products = {part: data["products"][at] for at, part in enumerate(self.kernel.linear)}
        pairs = Pairs([data["lags"][at] for at in inputs], products, data["index"])
        return jittered(self.kernel.covariance(self.theta(scales, xp), pairs, xp), xp)

    def root(self, scales: Scales, data: Mapping[str, Any], xp: Any = np) -> Tensor:
        if xp is not np:
            return xp.linalg.cholesky(self.covariance(scales, data, xp)).ravel()
        thetas = self.theta(scales)
        roots = np.empty((*thetas.shape[:-1], self.inducing.size**2))
        for at in np.ndindex(thetas.shape[:-1]):
            root, failed = lapack.dpotrf(jittered(self.inducing.covariance(thetas[at])), lower=True)
            roots[at] = np.nan if failed else root.ravel()
        return roots

    def normal_prior(self, scales: Scales, *, dense: bool) -> NormalPrior:
        """With a root of few columns, which is nearer to the covariance than the jitter is."""
        covariance = self.inducing.covariance(self.theta(scales))
        if not np.isfinite(covariance).all():
            raise np.linalg.LinAlgError
        least = JITTER / 100 * covariance.diagonal().mean()
        factor, pivots, rank, _ = lapack.dpstrf(covariance, tol=least, lower=True)
        root = np.empty((len(covariance), rank))
        root[pivots - 1] = np.tril(factor[:, :rank])
        root = np.kron(root, np.eye(self.width)) if self.classes else root
        return NormalPrior(np.zeros(root.shape[1]), np.eye(root.shape[1]), root)

    def write(self, writer: Writer, scales: Scales) -> Tensor:
        root = writer.xp.linalg.cholesky(self.covariance(scales, writer.data, writer.xp))
        if writer.shown is None:
            z = writer.variable("f_z", "Normal", {}, writer.data["v"])
            return (root @ z.reshape((root.shape[0], -1))).ravel() if self.classes else root @ z
        from bayescheck.terms.gp.whitened import whitened_normal

        root = writer.xp.linalg.kron(root, np.eye(self.width)) if self.classes else root
        shown = writer.shown.get(name := writer.named("f_inducing"))
        return whitened_normal(name, writer.data["v"], root, shown and tuple(shown.coords))

    def sampled(self, scales: Scales, weights: Array) -> dict[str, Array]:
        return {"f_inducing": weights}

    def draw(self, scales: Scales, count: int, rng: np.random.Generator) -> Array:
        drawn = paths.from_prior(self.inducing, self._thetas(scales), rng)
        return self.classes_last((drawn, None))[0].reshape(count, -1)

    def row_keys(self, rows: pd.DataFrame) -> list[Array]:
        return [self.coding.matrix(rows)]

    def design(self, rows: pd.DataFrame) -> Any:
        """At training rows only."""
        places = self.inducing.locate(self.coding.matrix(rows))
        if self.inducing.envelope is None:
            return sparse.eye_array(self.inducing.size, format="csr")[places]
        distinct, at = np.unique(places, return_inverse=True)
        return self.inducing.matrix(distinct)[at]

    def row_arrays(self, rows: pd.DataFrame) -> dict[str, Array]:
        return {
            "design": self.inducing.dense.T,
            "point": self.inducing.locate(self.coding.matrix(rows)),
        }

    def predictor(self, data: Mapping[str, Tensor], weights: Tensor) -> Tensor:
        return super().predictor(data, weights)[data["point"]]

    @cached_property
    def shown(self) -> pd.Series:
        """The rows at which f is reported, and their places among the points."""
        return self.index.iloc[evenly(len(self.index), 0 if self.label else MOST_REPORTED_ROWS)]

    @cached_property
    def _at_shown(self) -> Array:
        return self.inducing.matrix(self.shown.to_numpy())

    @property
    def variables(self) -> list[tuple[int, Variable]]:
        names = tuple(f"{self.label} {at}" if self.label else at for at in range(self.size))
        found = [
            *super().variables,
            (WORKING, Variable("f_inducing", {"inducing": names}, reported=False)),
        ]
        if self.label:
            return found
        landmarks = far_apart(self.inducing.points[self.shown], LANDMARKS)
        return [
            *found,
            (
                EFFECTS,
                Variable("f", {"row": tuple(self.shown.index.tolist())}, landmarks=landmarks),
            ),
        ]

    @property
    def shown_weights(self) -> dict[str, tuple[Any, Array | float]]:
        return {"f_inducing": (sparse.eye_array(self.size, format="csr"), 0.0)}

    def report(
        self, scales: Scales, weights: Any, earlier: Mapping[str, Any], xp: Any = np
    ) -> dict[str, Any]:
        named = super().report(scales, weights, earlier, xp)
        return (
            named
            if self.label
            else named
            | {"f": earlier.get("intercept", self.fixed_level) + weights @ self._at_shown.T}
        )

    def report_prior(
        self, scales: Scales, weights: Array, earlier: Mapping[str, Array], rng: np.random.Generator
    ) -> dict[str, Array]:
        """Under the true kernel, since Z was chosen for the posterior's length scales."""
        named, inducing, shown = (
            self.report(scales, weights, earlier),
            self.inducing,
            self.shown.to_numpy(),
        )
        if len(between := np.flatnonzero(~np.isin(shown, inducing.chosen))):
            places, at = np.unique(shown[between], return_inverse=True)
            drawn = paths.drawn(inducing, self.theta(scales), weights, inducing.points[places], rng)
            named["f"][:, between] = earlier.get("intercept", self.fixed_level) + drawn[:, at]
        return named

    def at(
        self,
        scales: Scales,
        weights: Array,
        rows: pd.DataFrame,
        rng: np.random.Generator | None = None,
    ) -> Moments:
        """At a training input, f is what the likelihood saw. Elsewhere it continues from f(Z)."""
        inducing, thetas, inputs = self.inducing, self._thetas(scales), self.coding.matrix(rows)
        points, at = np.unique(inputs, axis=0, return_inverse=True)
        weights = self.classes_as_draws(weights)
        places, mean, variance = (
            inducing.locate(points),
            np.empty((len(weights), len(points))),
            None,
        )
        for own, matrix in inducing.blocks(np.flatnonzero(places >= 0), places):
            mean[:, own] = weights @ matrix.T
        if (new := places < 0).any() and rng is None:
            variance = np.zeros_like(mean)
            mean[:, new], variance[:, new] = paths.continued(inducing, thetas, weights, points[new])
        elif new.any() and rng is not None:
            mean[:, new] = paths.drawn(inducing, thetas, weights, points[new], rng)
        at = at.ravel()
        return self.classes_last((mean[:, at], None if variance is None else variance[:, at]))

    def loadings(self, scales: Scales, rows: pd.DataFrame) -> Array:
        inducing, inputs = self.inducing, self.coding.matrix(rows)
        places, matrix = inducing.locate(inputs), np.empty((len(rows), inducing.size))
        matrix[places >= 0] = inducing.matrix(places[places >= 0])
        if (new := places < 0).any():
            thetas = np.tile(self.theta(scales), (inducing.size, 1))
            matrix[new] = paths.continued(inducing, thetas, np.eye(inducing.size), inputs[new])[0].T
        return matrix

    def left_open(self, scales: Scales, rows: pd.DataFrame) -> Array | float:
        variance = self.at(scales, np.zeros((len(scales["noise"]), self.size)), rows)[1]
        return 0.0 if variance is None else variance

    @property
    def partials(self) -> list[Partial]:
        return [Partial(self.label, self.inputs, self.at)] if self.label else []

    def apart(self, scales: Scales, weights: Array, rows: pd.DataFrame) -> Moments:
        """Under an approximation, f is smooth enough that no value is one row's own."""
        (mean, _), places = (
            self.at(scales, weights, rows),
            self.inducing.locate(self.coding.matrix(rows)),
        )
        if self.inducing.envelope is not None or not len(
            alone := np.flatnonzero(self.counts[places] == 1)
        ):
            return mean, None
        own = self._thetas(scales), self.classes_as_draws(weights), places[alone]
        shift, left = self.classes_last(paths.given_the_rest(self.inducing, *own))
        variance = np.zeros_like(mean)
        mean[:, alone], variance[:, alone] = mean[:, alone] + shift, left
        return mean, variance

    @cached_property
    def counts(self) -> Array:
        """Of the training rows at each point."""
        return np.bincount(self.index)

    def is_default(self, key: str, stated: Collection[str]) -> bool:
        return key in self.defaults

    @property
    def nodes(self) -> list[Node]:
        if not self.label:
            return [
                *map(Node, self.shown_scalars),
                Node("f", ("intercept", *self.shown_scalars, "X")),
            ]
        free = tuple(parameter.name for parameter in self.parameters if not parameter.is_fixed)
        return [*map(Node, free), Node(self.label, free)]

    @property
    def notes(self) -> tuple[str, ...]:
        notes, kernel = [], self.kernel
        if self.inducing.envelope is not None:
            notes.append(
                f"{self.label or 'f'} is approximated from {self.inducing.size:,} inducing points "
                f"among the {len(self.inducing.points):,} distinct inputs, and each verdict covers "
                "the error of that."
            )
        if 0 < len(self.shown) < len(self.index):
            notes.append(
                f"f is reported at {len(self.shown)} evenly spaced rows; predict gives the others."
            )
        if kernel.linear and any(kernel.origin):
            notes.append("The linear kernel measures each input from its mean.")
        if kernel.linear and set(kernel.units) != {1.0}:
            notes.append("The linear kernel measures each input in its own spread.")
        return tuple(notes)

    @property
    def facts(self) -> dict[str, object]:
        used = (
            None
            if self.inducing.envelope is None
            else {"kind": "inducing points", "size": self.inducing.size}
        )
        return {f"approximation[{self.label}]" if self.label else "approximation": used}

    def adapted(self, model: "Additive") -> "Additive":
        return approximation.planned(Process(model, self))

    def fidelity(self, model: "Additive", scalars: Array) -> Verdict:
        return approximation.fidelity(Process(model, self), scalars)

    def refined(self, model: "Additive", scalars: Array) -> "Additive | None":
        is_enough = self.fidelity(model, scalars) == "trusted"
        return None if is_enough else approximation.enlarged(Process(model, self), scalars)

    def for_prior(self, scales: Scales, rows: pd.DataFrame) -> Self:
        """A drawn kernel may be rougher than the data's."""
        points, drawn = self.inducing.points, Envelope(self.theta(scales), np.ones(1))
        if len(points) <= MOST_SIMULATED_POINTS:
            return replace(self, inducing=Inducing.complete(self.kernel, points))
        return replace(
            self, inducing=Inducing.choose(self.kernel, points, drawn, 0.0, MOST_SIMULATED_POINTS)
        )

    def starts(self, model: "Additive", count: int, rng: np.random.Generator) -> Array:
        return starts.fresh_starts(Process(model, self), count, rng)

    def has_found_every_mode(self, model: "Additive") -> bool:
        return starts.is_scanned(Process(model, self))

    def closed_form(self, model: "Additive") -> Process | None:
        process = Process(model, self)
        return process if process.is_alone and model.is_gaussian else None

    def state(self) -> Json:
        return {
            "label": self.label,
            "orders": self.coding.orders,
            "kernel": self.kernel.to_json(),
            "parameters": [parameter.to_json() for parameter in self.parameters],
            "guesses": self.guesses,
            "defaults": self.defaults,
            "fixed_level": self.fixed_level,
            "inducing": self.inducing.to_json(),
        }

    @classmethod
    def restore(cls, state: Json, given: Restoring) -> "GaussianProcess":
        design, rows = given.design, given.rows
        codings = {"": design.coding} | {curve.call.label: curve.coding for curve in design.curves}
        kernel, parameters = (
            Kernel.from_json(state["kernel"], given.kernels),
            tuple(map(Parameter.from_json, state["parameters"])),
        )
        rest = tuple(state["guesses"]), tuple(state["defaults"]), state["fixed_level"]
        coding = Inputs.of(codings[state["label"]], state["orders"])
        term = cls(state["label"], coding, kernel, parameters, *rest, classes=given.classes).on(
            rows
        )
        return replace(
            term, inducing=Inducing.from_json(state["inducing"], kernel, term.inducing.points)
        )
