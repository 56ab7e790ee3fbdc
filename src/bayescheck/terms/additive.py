"""A family and its terms on the training rows: what densities, referees and modes are made from."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, sparse, special

from bayescheck.core.arrays import Array, Json
from bayescheck.core.family import Family
from bayescheck.core.gaussian import GaussianBlock, as_dense
from bayescheck.core.layout import Layout, Variable
from bayescheck.core.links import BY_SUPPORT, IDENTITY, Link
from bayescheck.core.predictive import Latent
from bayescheck.core.priors import Parameter
from bayescheck.data import triangular_factor
from bayescheck.terms.base import WORKING, Moments, Term
from bayescheck.terms.constant import Constant
from bayescheck.terms.groups import Factor, Groups
from bayescheck.terms.laplace import (
    FEW_WEIGHTS,
    MAIN,
    Likelihood,
    NormalPrior,
    distinct_rows,
    side_by_side,
)
from bayescheck.terms.linear import Linear
from bayescheck.terms.response import Response
from bayescheck.terms.scalars import Scalars
from bayescheck.terms.writer import prior_form

CELLS_A_FACTORISATION = 8_000_000


class Placed(NamedTuple):
    """A term within its model."""

    term: Term
    predictor: str | None
    """None for a parameter of the family that is a constant."""
    scalars: Mapping[str, slice]
    weights: slice
    tag: str
    """What tells its variables in PyMC from those of another term of its kind."""

    @property
    def prefix(self) -> str:
        return f"{self.predictor}." if self.predictor else ""


@dataclass(frozen=True, eq=False)
class Mode:
    """Of the searched scalars' unconstrained density, with its Jacobian."""

    free: Array
    sds: Array
    height: float

    def to_json(self) -> Json:
        return {"free": self.free.tolist(), "sds": self.sds.tolist(), "height": self.height}

    @classmethod
    def from_json(cls, stored: Json) -> "Mode":
        return cls(np.array(stored["free"]), np.array(stored["sds"]), stored["height"])


@dataclass(frozen=True, eq=False)
class Additive:
    response: Response
    predictors: Mapping[str, tuple[Term, ...]]
    """η's first. Each starts with its `Linear`."""
    constants: tuple[Constant, ...]
    rows: pd.DataFrame
    y: Array
    count: Any
    """Of the rows, each as many times as its weight. It is an int if they have none."""
    streamed_factor: Array | None = None
    """The triangular factor of [1, X, y] over a table of which `rows` is only a sample."""
    modes: tuple[Mode, ...] = field(default=(), repr=False)
    """The best first, if a term needed them to adapt."""
    frequencies: Array | None = field(default=None, repr=False)
    """How many times each row counts, if the rows have weights."""

    @property
    def repeats(self) -> Array:
        return np.ones(len(self.y)) if self.frequencies is None else self.frequencies

    @property
    def log_normaliser(self) -> float:
        return sum(constant.log_normaliser for constant in self.constants)

    @property
    def family(self) -> Family:
        return self.response.family

    @property
    def linears(self) -> list[Linear]:
        return [
            term for terms in self.predictors.values() for term in terms if isinstance(term, Linear)
        ]

    @property
    def linear(self) -> Linear:
        return self.linears[0]

    @property
    def factors(self) -> tuple[Factor, ...]:
        """The grouping factors of η."""
        return next(
            (term.factors for term in self.predictors[MAIN] if isinstance(term, Groups)), ()
        )

    @property
    def is_gaussian(self) -> bool:
        """Whether the log likelihood is quadratic in the weights."""
        return self.family.is_gaussian and len(self.predictors) == 1

    @property
    def is_linear(self) -> bool:
        """Whether the coefficients of η are its only weights."""
        return len(self.placed) == 1 + len(self.constants)

    @property
    def has_only_coefficients(self) -> bool:
        """In η and in every parameter's own formula."""
        return len(self.placed) == len(self.predictors) + len(self.constants)

    @property
    def is_approximate(self) -> bool:
        return any(placed.term.is_approximate for placed in self.placed)

    @cached_property
    def placed(self) -> list[Placed]:
        owned = [(name, term) for name, terms in self.predictors.items() for term in terms]
        count = len(self.predictors[MAIN])
        placed, scalar, weight = [], 0, 0
        for at, (name, term) in enumerate(
            [*owned[:count], *((None, c) for c in self.constants), *owned[count:]]
        ):
            stacks = {
                key: slice(scalar, scalar := scalar + len(own)) for key, own in term.stacks.items()
            }
            has_twin = (
                sum(
                    type(other) is type(term)
                    for other in (other for owner, other in owned if owner == name)
                )
                > 1
            )
            placed.append(
                Placed(
                    term,
                    name,
                    stacks,
                    slice(weight, weight := weight + term.size),
                    f"_{at}" * has_twin,
                )
            )
        return placed

    def place_of(self, term: Term) -> Placed:
        return next(placed for placed in self.placed if placed.term is term)

    def with_terms(self, change: Callable[[Term], Term], **fields: Any) -> "Additive":
        predictors = {name: tuple(map(change, terms)) for name, terms in self.predictors.items()}
        return replace(self, predictors=predictors, **fields)

    def at_rows(self, chosen: Array | slice, y: Array | None = None) -> "Additive":
        """The same priors on some of the rows, with no term adapted yet."""
        rows, y = self.rows.iloc[chosen], np.asarray(self.y if y is None else y, float)[chosen]
        model = self.with_terms(
            lambda term: term.on(rows), rows=rows, y=y, streamed_factor=None, modes=()
        )
        return model.weighted(None if self.frequencies is None else self.frequencies[chosen])

    def weighted(self, frequencies: Array | None) -> "Additive":
        count = len(self.y) if frequencies is None else float(frequencies.sum())
        return replace(self, frequencies=frequencies, count=count)

    def adapted(self) -> "Additive":
        model = self
        for at in range(len(self.placed)):
            model = model.placed[at].term.adapted(model)
        return model

    @cached_property
    def scalars(self) -> Scalars:
        """Every free one moves, in the order of the PyMC model: by stack, and then by form."""
        parameters: list[Parameter] = []
        resting, moving = [], []
        for placed in self.placed:
            for stack in placed.term.stacks.values():
                forms = {
                    at: prior_form(p.prior, p.squared)
                    for at, p in enumerate(stack)
                    if not p.is_fixed
                }
                moving += [len(parameters) + at for at in sorted(forms, key=forms.__getitem__)]
                guesses = {
                    p: p.fixed_value if p.is_fixed else placed.term.guess(p) for p in set(stack)
                }
                resting += [guesses[p] for p in stack]
                parameters += [replace(p, name=placed.prefix + p.name) for p in stack]
        return Scalars(tuple(parameters), np.array(resting), np.array(moving, int))

    @cached_property
    def searched(self) -> Scalars:
        """Those move that are not local to one weight, in their own order."""
        is_local = np.zeros(len(self.scalars.parameters), bool)
        for placed in self.placed:
            for name in set(placed.term.local).intersection(placed.scalars):
                is_local[placed.scalars[name]] = True
        return replace(
            self.scalars, moving=np.sort(self.scalars.moving[~is_local[self.scalars.moving]])
        )

    @cached_property
    def shown_scalars(self) -> Scalars:
        """In the layout's order, for a model that reports each free one as it is."""
        places = [self.layout.labels.index(parameter.name) for parameter in self.scalars.free]
        return replace(self.scalars, moving=self.scalars.moving[np.argsort(places).astype(int)])

    @cached_property
    def noise(self) -> int | None:
        """The place among the scalars of the family's noise scale, if that is one number."""
        stacks = (p.scalars.get(str(self.family.noise)) for p in self.placed if p.predictor is None)
        return next((stack.start for stack in stacks if stack), None)

    @cached_property
    def has_learned_scale(self) -> bool:
        owned = (
            p
            for placed in self.placed
            if placed.predictor is not None
            for s in placed.term.stacks.values()
            for p in s
        )
        return not all(parameter.is_fixed for parameter in owned)

    @cached_property
    def constant_links(self) -> dict[int, Link]:
        """For each free scalar of the family's constants, by its place: a scale with no bounds."""
        supports = {own.name: own.support for own in self.family.parameters}
        return {
            # A stack that is not itself a parameter holds gaps, which are positive.
            at: BY_SUPPORT.get(supports.get(stack, (0, np.inf)), IDENTITY)
            for placed in self.placed
            for stack, places in placed.scalars.items()
            for at in range(places.start, places.stop)
            if placed.predictor is None and at in self.scalars.moving
        }

    def noise_of(self, scalars: Array) -> Array:
        return (
            np.ones((*scalars.shape[:-1], 1))
            if self.noise is None
            else scalars[..., self.noise, None]
        )

    def scales(self, placed: Placed, scalars: Array) -> dict[str, Array]:
        return {name: scalars[..., at] for name, at in placed.scalars.items()} | {
            "noise": self.noise_of(scalars)
        }

    def given(self, scalars: Array) -> dict[str, Any]:
        """The family's constants."""
        return {c.stack: c.value(self.scales(self.place_of(c), scalars)) for c in self.constants}

    def _values(self, scalars: Array) -> Iterator[Array]:
        for placed in self.placed:
            term, scales = placed.term, self.scales(placed, scalars)
            for values in term.root(scales, term.arrays), term.precision(scales, term.arrays):
                yield np.empty((*scalars.shape[:-1], 0)) if values is None else values

    @cached_property
    def gaussian(self) -> GaussianBlock:
        return GaussianBlock.joined([placed.term.gaussian for placed in self.placed])

    def values(self, scalars: Array, variance: float = 1.0) -> Array:
        """What `gaussian` reads, after the leading 1."""
        parts = (
            part * (variance if at % 2 else 1) for at, part in enumerate(self._values(scalars))
        )
        return np.concatenate([np.full((*scalars.shape[:-1], 1), variance), *parts], axis=-1)

    def normal_prior(self, scalars: Array) -> NormalPrior:
        dense = self.gaussian.size <= FEW_WEIGHTS
        parts = [
            p.term.normal_prior(self.scales(p, scalars), dense=dense)
            for p in self.placed
            if p.term.size
        ]
        means, precisions, roots = zip(
            *parts or [NormalPrior(np.empty(0), *np.empty((2, 0, 0)))], strict=True
        )
        dense = dense or not (self.gaussian.is_sparse.any() or all(map(sparse.issparse, roots)))

        def joined(blocks: tuple[Any, ...]) -> Any:
            return (
                linalg.block_diag(*map(as_dense, blocks))
                if dense
                else sparse.csr_array(sparse.block_diag(blocks))
            )

        root = joined(roots) if self.gaussian.root.which.any() else None
        return NormalPrior(np.concatenate(means), joined(precisions), root)

    @property
    def is_compressed(self) -> bool:
        return self.is_gaussian and all(term.compresses for term in self.predictors[MAIN])

    @cached_property
    def kept(self) -> tuple[Array | slice, Array]:
        """The distinct rows, and how often each occurs."""
        rows, response = self.rows, self.response
        keys = [key for placed in self.placed for key in placed.term.row_keys(rows)]
        keys += [response.offsets(rows), *response.given(rows).values()]
        if self.frequencies is None:
            return distinct_rows(self.y, *keys)
        kept, repeats = distinct_rows(self.y, self.frequencies, *keys)
        return kept, repeats * self.frequencies[kept]

    @cached_property
    def likelihood(self) -> Likelihood:
        """In as few rows as hold all that it says, and without the terms' `shift`.

        Under normal noise and dense terms, those are the rows of the triangular factor of the
        designs and y, which have the same sum of squared residuals for all weights.
        """
        if self.is_compressed:
            terms, factor = self.predictors[MAIN], self._factor()
            ends = np.cumsum([term.design(self.rows[:1]).shape[1] for term in terms])
            *raw, y = np.split(factor, ends, axis=1)
            designs, known = zip(
                *(t.centred(own) for t, own in zip(terms, raw, strict=True)), strict=True
            )
            ones, spare = np.ones(len(y)), self.count - len(y)
            return Likelihood(
                self.family,
                {MAIN: designs},
                {MAIN: sum(known, 0 * ones)},
                y[:, 0],
                ones,
                rows_without_residual=spare,
            )
        (kept, repeats), by_predictor, offsets = self.kept, {}, {}
        rows = self.rows.iloc[kept]
        for name, terms in self.predictors.items():
            by_predictor[name], known = zip(
                *(term.centred(term.design(rows)) for term in terms), strict=True
            )
            offsets[name] = sum(known, self.response.offsets(rows) * (name == MAIN))
        return Likelihood(
            self.family,
            by_predictor,
            offsets,
            self.y[kept],
            repeats,
            self.response.given(rows),
            self.linear.width,
        )

    def _factor(self) -> Array:
        if self.streamed_factor is not None:
            return self.streamed_factor
        outcome, size = self.y - self.response.offsets(self.rows), self.gaussian.size + 2
        step, factor = max(CELLS_A_FACTORISATION // size, 4 * size), None
        for start in range(0, len(self.y), step):
            rows = self.rows.iloc[start : start + step]
            designs = (as_dense(term.design(rows)) for term in self.predictors[MAIN])
            whole = np.column_stack([*designs, outcome[start : start + step]])
            if self.frequencies is not None:
                whole *= np.sqrt(self.frequencies[start : start + step, None])
            whole = whole if factor is None else np.vstack([factor, whole])
            factor = triangular_factor(whole) if len(whole) > whole.shape[1] else whole
        assert factor is not None
        return factor

    def columns_at(self, rows: pd.DataFrame, scalars: Array | None = None) -> tuple[Any, Array]:
        """The columns of η's weights side by side, and the part of η that is known.

        At new rows, a term that `moves_with_scales` needs one vector of the scalars.
        """
        parts = (
            p.term.design(rows)
            if scalars is None
            else p.term.loadings(self.scales(p, scalars), rows)
            for p in self.placed
            if p.predictor == MAIN
        )
        terms = self.predictors[MAIN]
        designs, known = zip(
            *(t.centred(own) for t, own in zip(terms, parts, strict=True)), strict=True
        )
        return side_by_side(designs), sum(known, self.response.offsets(rows))

    @cached_property
    def reported_map(self) -> tuple[Any, Array]:
        """A sparse matrix and a shift that give the layout's columns, less the scalars."""
        matrices, shifts = [], []
        for term in (placed.term for placed in self.placed if placed.term.size):
            own = term.shown_weights.values()
            matrices.append(sparse.vstack([sparse.csr_array(matrix) for matrix, _ in own]))
            shifts += [shift + np.zeros(matrix.shape[0]) for matrix, shift in own]
        matrix = sparse.block_diag(matrices or [sparse.csr_array((0, 0))], "csr")
        return matrix, np.concatenate([[], *shifts])

    @property
    def rows_in_memory(self) -> int:
        """How many rows can be left out in turn: none, if the table was streamed."""
        return len(self.y) if self.streamed_factor is None else 0

    def likelihood_at(self, scalars: Array) -> Likelihood:
        offsets = dict(self.likelihood.offsets)
        for placed in self.placed:
            if placed.predictor is not None:
                offsets[placed.predictor] = offsets[placed.predictor] + placed.term.shift(
                    self.scales(placed, scalars)
                )
        return replace(self.likelihood, offsets=offsets)

    @cached_property
    def _owned_variables(self) -> list[tuple[int, Variable, Variable]]:
        """In the layout's order: each term's place, its variable, and that with its prefix."""
        ranks = {name: at for at, name in enumerate(self.predictors)}
        found = [
            ((rank == WORKING, ranks.get(p.predictor or MAIN), rank), at, own)
            for at, p in enumerate(self.placed)
            for rank, own in p.term.variables
        ]
        firsts: dict[Any, int] = {}
        for key, _, own in found:
            firsts.setdefault((key, own.name), len(firsts))
        found.sort(key=lambda entry: (entry[0], firsts[entry[0], entry[2].name]))

        def named(prefix: str, own: Variable) -> Variable:
            return replace(
                own,
                name=prefix + own.name,
                coords={prefix + dim: at for dim, at in own.coords.items()},
            )

        return [(at, own, named(self.placed[at].prefix, own)) for _, at, own in found]

    @cached_property
    def layout(self) -> Layout:
        """Terms of one kind share a variable, along its first dimension."""
        variables = []
        for _, run in groupby((whole for *_, whole in self._owned_variables), lambda v: v.name):
            first, *others = run
            for dim in list(first.coords)[: bool(others)]:
                labels = tuple(label for part in (first, *others) for label in part.coords[dim])
                first = replace(first, coords={**first.coords, dim: labels})
            variables.append(first)
        return Layout(tuple(variables))

    @cached_property
    def columns(self) -> list[dict[str, slice]]:
        """For each term, where in the layout each of its variables is."""
        columns: list[dict[str, slice]] = [{} for _ in self.placed]
        start = 0
        for at, own, _ in self._owned_variables:
            columns[at][own.name] = slice(start, start := start + own.size)
        return columns

    def report(
        self, scalars: Array, weights: Array, rng: np.random.Generator | None = None
    ) -> Array:
        """Values in the layout, from draws of both. With `rng`, they are draws of the prior."""
        values = np.empty((len(scalars), self.layout.size))
        earlier: dict[str, Array] = {}
        for placed, columns in zip(self.placed, self.columns, strict=True):
            own = self.scales(placed, scalars), weights[:, placed.weights], earlier
            earlier |= (
                placed.term.report(*own) if rng is None else placed.term.report_prior(*own, rng)
            )
            for name, at in columns.items():
                values[:, at] = earlier[name]
        return values

    def named(self, values: Array, at: int) -> dict[str, Array]:
        """Views of the variables of the term at this place, and of the family's constants."""
        owners = [*(own for own, p in enumerate(self.placed) if p.predictor is None), at]
        return {name: values[:, part] for own in owners for name, part in self.columns[own].items()}

    def unreport(self, values: Array) -> tuple[Array, Array]:
        """The inverse of `report`."""
        scalars, weights = (
            np.tile(self.scalars.resting, (len(values), 1)),
            [values[:, :0]] * len(self.placed),
        )
        # The noise is known before any scale that is a multiple of it.
        for at, placed in sorted(
            enumerate(self.placed), key=lambda pair: pair[1].predictor is not None
        ):
            scales, weights[at] = placed.term.unreport(
                self.named(values, at), self.noise_of(scalars)
            )
            for name, places in placed.scalars.items():
                scalars[:, places] = scales[name]
        return scalars, np.hstack(weights)

    def left_open(self, scalars: Array, rows: pd.DataFrame) -> Array | float:
        """The variance of η that no weight accounts for, such as a new group's."""
        return sum(
            p.term.left_open(self.scales(p, scalars), rows)
            for p in self.placed
            if p.predictor == MAIN
        )

    def prior_scalars(self, count: int, rng: np.random.Generator) -> Array:
        scalars = self.scalars.draw(count, rng)
        for constant in self.constants:
            constant.arrange(self.scales(self.place_of(constant), scalars))
        return scalars

    def prior_weights(self, scalars: Array, rng: np.random.Generator) -> Array:
        return np.hstack(
            [p.term.draw(self.scales(p, scalars), len(scalars), rng) for p in self.placed]
        )

    def latent(
        self,
        scalars: Array,
        weights: Array,
        rows: pd.DataFrame,
        rng: np.random.Generator | None = None,
        *,
        apart: bool = False,
    ) -> Latent:
        """By each term's `at`, or its `apart`."""
        sums: dict[str, Moments] = {}
        for placed in (placed for placed in self.placed if placed.predictor is not None):
            scales, name = self.scales(placed, scalars), str(placed.predictor)
            own = scales, weights[:, placed.weights], rows
            mean, variance = placed.term.apart(*own) if apart else placed.term.at(*own, rng)
            if np.ndim(shift := placed.term.shift(scales)):
                mean += shift
            if name in sums:
                mean += sums[name][0]
                variance = (
                    sums[name][1]
                    if variance is None
                    else variance + (0.0 if sums[name][1] is None else sums[name][1])
                )
            sums[name] = mean, variance
        given = self.given(scalars) | self.response.given(rows)
        for parameter in (p for p in self.family.parameters if p.name in sums):
            mean, variance = sums[parameter.name]
            if variance is not None:
                # Only η can stay open, so each draw takes a score, spread by the golden ratio.
                scores = special.ndtri((0.5 + np.arange(len(mean)) * (5**0.5 - 1) / 2) % 1)
                mean = mean + np.sqrt(variance) * scores[:, None]
            given[parameter.name] = parameter.link.inverse(mean)
        mean, variance = sums[MAIN]
        if self.response.offset:
            mean += self.response.offsets(rows)
        return Latent(mean, variance, given)
