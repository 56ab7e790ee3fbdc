"""Hidden states on a few rows, by listing every way to assign them.

Given an assignment, the chances are Dirichlet, and each state is a model of its own rows. That is
integrated over a grid of one scalar, with any normal weights in closed form. Ordering the states
has no closed form, so summaries come from many independent draws.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from math import pi

import numpy as np
import pandas as pd
from scipy import special

from bayescheck.clock import check_time
from bayescheck.core.arrays import Array
from bayescheck.core.posterior import ExactPosterior
from bayescheck.core.predictive import Latent
from bayescheck.core.priors import Parameter
from bayescheck.core.states import Sequences, States, dirichlet
from bayescheck.errors import Unavailable
from bayescheck.exact.marginal import Marginal
from bayescheck.exact.tabulated import marginal_of_draws
from bayescheck.terms.additive import Additive
from bayescheck.terms.laplace import MAIN

MOST_ROWS, MOST_ASSIGNMENTS, MOST_CELLS, CELLS_AT_ONCE = 16, 2**21, 2**27, 2**21
SUMMARY_DRAWS, PREDICTIVE_DRAWS = 400_000, 4000
NODES, TAIL = (401, 1601, 6401), 1e-10
# A grid is fine enough if every fourth node gives the same log integrals to within this.
COARSE, TOLERANCE = 4, 1e-3


class _Member(ABC):
    """One state's model. A *mask* is (subsets, rows), and 1 at the rows that the state holds."""

    def __init__(self, model: Additive, scalar: Parameter | None, nodes: int) -> None:
        self.model, self.scalar = model, scalar
        self.free, self.step, self.log_prior = np.zeros(1), 0.0, np.zeros(1)
        if scalar is not None:
            with np.errstate(all="ignore"):
                ends = scalar.prior.unconstrain(scalar.prior.quantile(np.array([TAIL, 1 - TAIL])))
            if not (np.abs(ends) < 1e100).all():
                raise Unavailable(f"The prior of {scalar.name} is too vague for a grid; use nuts.")
            self.free, self.step = np.linspace(float(ends[0]), float(ends[1]), nodes, retstep=True)
            self.log_prior = scalar.log_prior(self.free) + np.log(abs(self.step))

    @abstractmethod
    def heights(self, masks: Array) -> Array:
        """(subsets, nodes): the log likelihood, with any other weights integrated out."""

    @abstractmethod
    def values(self, masks: Array, subset: Array, free: Array, rng: np.random.Generator) -> Array:
        """Draws in the state's layout, each for one of the subsets and a value of the scalar."""

    def _weighted(self, masks: Array) -> Array:
        check_time()
        with np.errstate(all="ignore"):
            return np.nan_to_num(self.heights(masks) + self.log_prior, nan=-np.inf)

    def _blocks(self, count: int) -> list[Array]:
        return np.array_split(np.arange(count), 1 + count * len(self.free) // CELLS_AT_ONCE)

    def integrals(self, masks: Array) -> tuple[Array, Array]:
        """Each subset's log evidence, and how far the grid may have put it off."""
        found = []
        for block in self._blocks(len(masks)):
            heights = self._weighted(masks[block])
            top = heights.max(axis=1)
            weights = np.exp(heights - top[:, None])
            total = weights.sum(axis=1)
            doubt = np.abs(COARSE * weights[:, ::COARSE].sum(axis=1) - total)
            doubt += weights[:, [0, -1]].sum(axis=1)
            found.append([top + np.log(total), doubt / total * (self.scalar is not None)])
        logs, doubts = np.concatenate(found, axis=1)
        return logs, doubts

    def draws(self, masks: Array, subset: Array, rng: np.random.Generator) -> Array:
        node, levels = np.empty(len(subset), int), rng.uniform(size=len(subset))
        for block in self._blocks(len(masks)):
            # Each subset's distribution function is raised by its place, so one search serves all.
            below = special.softmax(self._weighted(masks[block]), axis=1).cumsum(axis=1)
            below = below.clip(max=1) + block[:, None]
            own = (subset >= block[0]) & (subset <= block[-1])
            node[own] = np.searchsorted(below.ravel(), subset[own] + levels[own]) % len(self.free)
        free = self.free[node] + self.step * rng.uniform(-0.5, 0.5, len(node))
        return self.values(masks, subset, free, rng)


class _Lone(_Member):
    """Any family, with one free parameter."""

    def _values(self, free: Array) -> Array:
        assert self.scalar is not None
        return self.scalar.constrain(free)[:, None]

    @cached_property
    def _rows(self) -> Array:
        model = self.model
        latent = model.latent(*model.unreport(self._values(self.free)), model.rows)
        return np.nan_to_num(model.family.log_likelihoods(model.y, latent), nan=-1e300).clip(-1e300)

    def heights(self, masks: Array) -> Array:
        return masks @ self._rows.T

    def values(self, masks: Array, subset: Array, free: Array, rng: np.random.Generator) -> Array:
        return self._values(free)


class _Normal(_Member):
    """Normal noise and normal weights. In the axes of a subset's design, those are independent."""

    def _axes(self, masks: Array) -> tuple[Array, Array, Array, Array]:
        """Eigenvalues, eigenvectors, the residuals' projections, and their sum of squares."""
        model, (mean, precision) = self.model, self.model.linear.stand_in
        design, known = model.columns_at(model.rows)
        gap, design = model.y - known - design @ mean, design / np.sqrt(precision)
        sizes, axes = np.linalg.eigh(np.einsum("sn,ni,nj->sij", masks, design, design))
        return sizes.clip(0), axes, np.vecmat(masks * gap @ design, axes), masks @ gap**2

    def _scalars(self, free: Array) -> Array:
        return self.model.scalars.constrain(free[:, None][:, : len(self.model.scalars)])

    def heights(self, masks: Array) -> Array:
        variance = self.model.noise_of(self._scalars(self.free))[:, 0] ** 2
        sizes, _, along, squares = self._axes(masks)
        total = masks.sum(axis=1)[:, None] * np.log(2 * pi * variance) + squares[:, None] / variance
        for size, own in zip(sizes.T[..., None], along.T[..., None], strict=True):
            total += np.log1p(size / variance) - own**2 / (size + variance) / variance
        return -total / 2

    def values(self, masks: Array, subset: Array, free: Array, rng: np.random.Generator) -> Array:
        scalars, (mean, precision) = self._scalars(free), self.model.linear.stand_in
        variance = self.model.noise_of(scalars) ** 2
        sizes, axes, along, _ = (part[subset] for part in self._axes(masks))
        noise = np.sqrt(variance / (sizes + variance)) * rng.standard_normal(sizes.shape)
        weights = np.matvec(axes, along / (sizes + variance) + noise) / np.sqrt(precision)
        return self.model.report(scalars, mean + weights)


def _member(model: Additive, nodes: int) -> _Member:
    linear, scalars = model.linear, model.scalars.free
    if list(model.predictors) == [MAIN]:
        if model.is_gaussian and linear.distributions <= {"Normal"} and len(scalars) <= 1:
            return _Normal(model, next(iter(scalars), None), nodes)
        if model.layout.size == 1:
            own = scalars or [Parameter(model.layout.labels[0], linear.priors_by_weight[0])]
            return _Lone(model, own[0], nodes)
    raise Unavailable(
        "Listing the states needs normal noise with Normal priors on the coefficients, or one "
        "free parameter in each state; use nuts or smc."
    )


class Enumerated(ExactPosterior):
    basis = "quadrature"
    # Of a mean, in sds: three Monte Carlo errors.
    error = 3 / SUMMARY_DRAWS**0.5

    def __init__(
        self,
        model: Additive,
        states: States,
        concentration: Array,
        sequences: Sequences,
        latent: Callable[[Array, pd.DataFrame], Latent],
    ) -> None:
        """In a mixture, every row starts a sequence."""
        rows, steps, size = len(model.y), len(sequences.row_at), states.count
        if rows > MOST_ROWS or steps > 64 or size**steps > MOST_ASSIGNMENTS:
            raise Unavailable(
                f"Exact lists every assignment of states, for {MOST_ROWS} rows and "
                f"{MOST_ASSIGNMENTS:,} assignments at most; use nuts or smc."
            )
        self.states, self.concentration, self.sequences = states, concentration, sequences
        self.latent, self.masks = latent, (np.arange(2**rows)[:, None] >> np.arange(rows)) & 1
        subsets, counts = self._tallies(np.arange(size**steps))
        log_prior = np.zeros(len(subsets))
        for own, seen in zip(concentration, np.moveaxis(counts, 1, 0), strict=True):
            rising = special.gammaln(np.arange(steps + 1)[:, None] + [own[0], own.sum()])
            rising -= rising[0]
            log_prior += rising[seen, 0].sum(axis=1) - rising[seen.sum(axis=1), 1]
        for nodes in (nodes for nodes in NODES if nodes * 2**rows <= MOST_CELLS):
            self.member = _member(model, nodes)
            logs, doubts = self.member.integrals(self.masks)
            heights = log_prior + logs[subsets].sum(axis=1)
            self.log_evidence, self.weights = (
                float(special.logsumexp(heights)),
                special.softmax(heights),
            )
            if self.weights @ doubts[subsets].sum(axis=1) < TOLERANCE:
                return
        raise Unavailable("No grid over the prior resolves a state's posterior; use nuts or smc.")

    def _tallies(self, assignments: Array) -> tuple[Array, Array]:
        """From their numbers: each state's rows as bits, and the counts for each simplex."""
        size, every = self.states.count, np.arange(len(assignments))
        subsets = np.zeros((len(every), size), np.int32)
        counts, before = np.zeros((len(every), *self.concentration.shape), np.int8), every * 0
        for row, starts in zip(self.sequences.row_at, self.sequences.starts, strict=True):
            assignments, state = np.divmod(assignments, size)
            subsets[every, state] += 1 << row if row >= 0 else 0
            counts[every, 0 if starts else 1 + before, state] += 1
            before = state
        return subsets, counts

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        subsets, counts = self._tallies(rng.choice(len(self.weights), count, p=self.weights))
        used, subset = np.unique(subsets.T.ravel(), return_inverse=True)
        members = np.split(self.member.draws(self.masks[used], subset, rng), self.states.count)
        return self.states.ordered(members, dirichlet(self.concentration + counts, rng))

    @cached_property
    def _summary(self) -> tuple[Array, Array, list[Marginal], Array]:
        draws = self.draws(SUMMARY_DRAWS, np.random.default_rng(0))
        shown = draws[:, : len(self.states.layout.labels)]
        marginals = [marginal_of_draws(column) for column in shown.T]
        return shown.mean(axis=0), shown.std(axis=0), marginals, draws[:PREDICTIVE_DRAWS].copy()

    def moments(self) -> tuple[Array, Array]:
        return self._summary[:2]

    def quantiles(self, probabilities: Array) -> Array:
        return np.column_stack([marginal.quantile(probabilities) for marginal in self._summary[2]])

    def density(self, column: int, points: Array) -> Array:
        return self._summary[2][column].density(points)

    def predictive(self, rows: pd.DataFrame) -> Latent:
        return self.latent(self._summary[3], rows)
