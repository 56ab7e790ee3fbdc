"""The posterior of any Gaussian terms under normal noise, with the weights integrated out.

Sobol points integrate over the scalars. Where the marginal likelihood is costly, they weigh an
interpolant of it, which is then tested at fresh points. The weights are a mixture of normals, over
a short rule that is drawn from those points.
"""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special, stats

from bayescheck.core.arrays import Array
from bayescheck.core.batches import batches
from bayescheck.core.posterior import ExactPosterior
from bayescheck.core.predictive import Latent
from bayescheck.errors import Unavailable
from bayescheck.exact.interpolation import Interpolant, climb
from bayescheck.exact.marginal import Marginal
from bayescheck.exact.mixtures import mixture_quantile, systematic
from bayescheck.exact.normal_equations import NormalEquations, Solved
from bayescheck.exact.peaks import find_peaks
from bayescheck.exact.sobol import Cloud, around_peaks, integrate_by_sobol
from bayescheck.progress import progress
from bayescheck.terms.additive import Additive

MOST_SCALARS = 10
LARGEST_ERROR = 0.01
# In the nanoseconds of `NormalEquations.work`: the costliest node that is never interpolated; what
# points, an interpolant and the short rule may take; and draws that are each solved for alone.
CHEAP_NODE, POINTS_WORK, INTERPOLANT_WORK, RULE_WORK, DRAWS_WORK = 6e4, 2e9, 1.5e11, 1e8, 5e8
MOST_POINTS, MOST_TERMS, MOST_NODES = 2**17, 2500, 120
TERM_AIMS, INTERPOLANT_AIM, TESTED_POINTS = (0.3, 0.02, 7e-3, 2e-3, 5e-4, 1e-4), 8e-3, 12
MOST_HELD = 45_000_000
KNOT_SCORES = np.linspace(-3.6, 3.6, 25)


class MixedPosterior(ExactPosterior):
    _weights: Array
    """Of the short rule, as are the nodes, means and sds that `_settle_rule` leaves."""

    def __init__(self, model: Additive) -> None:
        self._model, self._scalars, size = model, model.scalars, len(model.scalars)
        if size > MOST_SCALARS:
            raise Unavailable(f"{size} scales are unknown, and quadrature handles {MOST_SCALARS}.")
        self._lay_out()
        self._equations = equations = NormalEquations(model)
        self.basis = "quadrature" if size else "closed form"
        self.shares_approximation = model.is_approximate
        with np.errstate(all="ignore"), progress("Integrating over the scales") as self._advance:
            self._cloud = self._integrate() if size else self._one_point()
            self._require(self._cloud.error)
            self._shown = self._shown_at(self._cloud.points)
            self.error = self._require(max(self._cloud.error, self._settle_rule()))
        is_proper = equations.is_proper and not any(s.prior.is_flat for s in self._scalars.free)
        self.log_evidence = self._cloud.log_integral if is_proper else None

    def _lay_out(self) -> None:
        """Which reported columns are linear in the weights. The rest must be the scalars' alone."""
        model, count = self._model, len(self._model.layout.labels)
        places, blocks, shifts = (
            [np.empty(0, int)],
            [sparse.csr_array((0, model.gaussian.size))],
            [np.empty(0)],
        )
        for placed, columns in zip(model.placed, model.columns, strict=True):
            if np.any(placed.term.shift(model.scales(placed, self._scalars.resting))):
                raise Unavailable("The exact posterior needs an intercept that is a weight.")
            spread = sparse.eye_array(placed.term.size, model.gaussian.size, k=placed.weights.start)
            for name, (matrix, shift) in placed.term.shown_weights.items():
                if name in columns and columns[name].start < count:
                    places.append(np.arange(columns[name].start, columns[name].stop))
                    blocks.append(sparse.csr_array(matrix) @ spread)
                    shifts.append(shift + np.zeros(matrix.shape[0]))
        self._normal, self._shift = np.concatenate(places), np.concatenate(shifts)
        self._matrix = sparse.vstack(blocks, format="csr")
        self._others = np.setdiff1d(np.arange(count), self._normal)
        weights = np.random.default_rng(0).normal(size=(2, model.gaussian.size))
        twice = model.report(np.tile(self._scalars.resting, (2, 1)), weights)[:, self._others]
        if not np.allclose(twice[0], twice[1], rtol=1e-9, atol=0):
            raise Unavailable("A reported quantity depends on both the scales and the weights.")

    def _shown_at(self, points: Array) -> Array:
        """The reported columns that are not normal."""
        model, scalars = self._model, self._scalars.constrain(points)
        found: dict[int, Array] = {}
        earlier: dict[str, Array] = {}
        for placed, columns in zip(model.placed, model.columns, strict=True):
            no_weights = np.empty((0, placed.term.size))
            earlier |= placed.term.report(model.scales(placed, scalars), no_weights, earlier)
            found |= {
                at.start: earlier[name] for name, at in columns.items() if at.start in self._others
            }
        return np.hstack([points[:, :0], *(found[start] for start in sorted(found))])

    def _watched(self, points: Array) -> Array:
        """Not the reported ones: at a far origin, a correlation's sd rests on the rarest points."""
        return self._scalars.constrain(points)[:, self._scalars.moving]

    @staticmethod
    def _require(error: float) -> float:
        if not error <= LARGEST_ERROR:
            raise Unavailable(
                f"Quadrature failed its error check: within its budget the error may be "
                f"{error:.2g} sd, and {LARGEST_ERROR:g} is allowed."
            )
        return error

    def _log_marginal(self, points: Array) -> Array:
        self._advance(len(points))
        heights = self._equations.log_marginal(self._scalars.constrain(points))
        return np.where(np.isfinite(heights), heights, -np.inf)

    def _with_prior(self, log_marginal: Callable[[Array], Array]) -> Callable[[Array], Array]:
        def log_density(points: Array) -> Array:
            heights = self._scalars.log_prior(points) + log_marginal(points)
            return np.where(np.isfinite(heights), heights, -np.inf)

        return log_density

    def _one_point(self) -> Cloud:
        cloud = Cloud(np.empty((1, 0)), self._log_marginal(np.empty((1, 0))))
        if not np.isfinite(cloud.log_weights[0]):
            raise Unavailable("The design is too ill-conditioned for the closed form.")
        return cloud

    @property
    def _starts(self) -> Array:
        """The modes that a term has found; the usual guess; and each scalar well below that."""
        model, scalars = self._model, self._scalars
        known = (scalars.unconstrain(model.searched.constrain(mode.free)) for mode in model.modes)
        usual = scalars.unconstrain(scalars.resting)
        return np.vstack([*known, usual, usual - 3 * np.eye(len(usual)), usual - 3])

    def _integrate(self) -> Cloud:
        log_density, work = self._with_prior(self._log_marginal), self._equations.work
        if work > CHEAP_NODE:
            return self._interpolated()
        peaks = find_peaks(log_density, self._starts, np.full(len(self._scalars), 0.3))
        if not peaks:
            raise Unavailable("Quadrature found no point at which the density is finite.")
        budget = int(min(MOST_POINTS, POINTS_WORK / work))
        return integrate_by_sobol(log_density, peaks, self._watched, budget)

    def _interpolated(self) -> Cloud:
        exact, work = self._with_prior(self._log_marginal), self._equations.work
        peak = climb(exact, self._starts[0]) if len(self._model.modes) <= 1 else None
        if peak is None:
            raise Unavailable(
                "The model is too large for quadrature, unless its scales have one peak."
            )
        interpolant = Interpolant(self._log_marginal, self._scalars.free, peak)
        log_density, rng = self._with_prior(interpolant), np.random.default_rng(0)
        most, error = int(min(MOST_TERMS, INTERPOLANT_WORK / work)), np.inf
        points = peak.point + rng.normal(size=(500, len(peak.point))) @ peak.frame.T
        cloud = Cloud(points, np.zeros(len(points)))
        for aim in TERM_AIMS:
            interpolant.refine(cloud.points, cloud.weights, aim, most)
            if aim > INTERPOLANT_AIM:
                continue
            cloud = around_peaks(log_density, [peak])
            # Fresh points, with more of them in the tails than the posterior would put there.
            tempered = special.softmax(
                cloud.log_weights - 0.4 * log_density(cloud.points).clip(-1e300)
            )
            tested = rng.choice(len(tempered), TESTED_POINTS, replace=False, p=tempered)
            points = cloud.points[tested]
            misses = Cloud(points, np.log(cloud.weights[tested] / tempered[tested]))
            error = misses.moments(self._log_marginal(points) - interpolant(points))[1]
            if error < INTERPOLANT_AIM or len(interpolant.terms) >= most:
                break
        self._require(error)
        cloud = integrate_by_sobol(log_density, [peak], self._watched, MOST_POINTS // 2)
        return Cloud(cloud.points, cloud.log_weights, max(cloud.error, float(error)))

    def _settle_rule(self) -> float:
        """Choose the nodes at which the weights are solved for, and give the error that is left."""
        cloud, size, equations = self._cloud, len(self._scalars), self._equations
        moments = equations.projection(self._matrix)
        fewest = (size + 1) * (size + 2) // 2 + size
        count = int(np.clip(RULE_WORK / equations.work, fewest, max(fewest, MOST_NODES)))
        for times in 1, 2, 3:
            chosen, self._weights, rough = (
                cloud.short_rule(times * count, self._watched(cloud.points) ** 2)
                if size
                else (np.zeros(1, int), np.ones(1), np.ones(1))
            )
            self._nodes = cloud.points[chosen]
            self._held: dict[int, Solved] = {}
            self._means, variances = self._at_nodes(moments)
            self._means += self._shift
            self._sds = np.sqrt(variances)
            fine, coarse = (self._mixed(weights) for weights in (self._weights, rough))
            if (
                error := float(
                    np.max(np.abs(fine - coarse) / fine[1], initial=0, where=fine[1] != 0)
                )
            ) <= LARGEST_ERROR:
                break
        return error

    def _mixed(self, weights: Array) -> Array:
        mean = weights @ self._means
        return np.array([mean, np.sqrt(weights @ (np.square(self._means - mean) + self._sds**2))])

    def _solved(self, node: int) -> Solved:
        """Kept as far as memory allows, and further where a dense core makes it costly."""
        if node in self._held:
            return self._held[node]
        [solved] = self._equations.solved(self._scalars.constrain(self._nodes[node : node + 1]))
        room = MOST_HELD if self._equations.pattern.core else MOST_HELD // 10
        if (len(self._held) + 1) * self._equations.held <= room:
            self._held[node] = solved
        return solved

    def _at_nodes(self, moments: Callable[[Solved], Array]) -> Array:
        solved: Iterable[Solved] = map(self._solved, range(len(self._nodes)))
        if self._equations.work <= CHEAP_NODE:
            solved = self._equations.solved(self._scalars.constrain(self._nodes))
        return np.concatenate([moments(each) for each in solved], axis=1)

    def _joined(self, normal: Any, others: Any) -> Array:
        whole = np.empty((len(normal), len(self._normal) + len(self._others)))
        whole[:, self._normal], whole[:, self._others] = normal, others
        return whole

    @cached_property
    def _moments(self) -> Array:
        return self._joined(self._mixed(self._weights), self._cloud.moments(self._shown))

    def moments(self) -> tuple[Array, Array]:
        return self._moments[0].copy(), self._moments[1].copy()

    def quantiles(self, probabilities: Array) -> Array:
        wanted = np.asarray(probabilities, dtype=float)
        normal = [mixture_quantile(self._weights, self._means, self._sds, p) for p in wanted]
        others = [self._cloud.quantiles(column, wanted) for column in self._shown.T]
        return self._joined(normal, np.reshape(others, (-1, len(wanted))).T)

    def density(self, column: int, points: Array) -> Array:
        points = np.asarray(points, dtype=float)
        if column in self._others:
            levels = special.ndtr(KNOT_SCORES)
            knots = self._cloud.quantiles(self._shown[:, self._others.searchsorted(column)], levels)
            knots, first = np.unique(knots, return_index=True)
            return Marginal(knots, KNOT_SCORES[first]).density(points)
        at = int(np.argmax(self._normal == column))
        return (
            stats.norm.pdf(points[..., None], self._means[:, at], self._sds[:, at]) @ self._weights
        )

    def mode(self) -> Array | None:
        return None if len(self._scalars) else self.moments()[0]

    def predictive(self, rows: pd.DataFrame) -> Latent:
        model, scalars = self._model, self._scalars.constrain(self._nodes)
        project, (columns, known) = self._equations.projection, model.columns_at(rows)
        if any(placed.term.moves_with_scales for placed in model.placed):
            parts = [
                project(model.columns_at(rows, own)[0])(self._solved(node))
                for node, own in enumerate(scalars)
            ]
            mean, variance = np.concatenate(parts, axis=1)
        else:
            pieces = batches(len(rows), len(self._nodes) * self._equations.width // 4)
            parts = [self._at_nodes(project(columns[at])) for at in pieces]
            mean, variance = np.concatenate(parts, axis=2)
        given = model.given(scalars) | model.response.given(rows)
        variance = variance + model.left_open(scalars, rows)
        return Latent(mean + known, variance, given, self._weights[:, None])

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        """Where solving for each is too costly, a draw's weights are those at a node near it."""
        model, equations, cloud = self._model, self._equations, self._cloud
        points = cloud.points[rng.choice(len(cloud.points), count, p=cloud.weights)]
        scalars, values = self._scalars.constrain(points), np.empty((count, model.layout.size))
        if equations.work <= DRAWS_WORK / 4000 and len(self._scalars):
            done = 0
            for solved in equations.solved(scalars):
                own = slice(done, done := done + solved.nodes)
                values[own] = model.report(scalars[own], solved.draws(1, rng))
            return values
        nodes = self._nearby_nodes(points, rng)
        for node in np.unique(nodes).tolist():
            solved, mine = self._solved(node), np.flatnonzero(nodes == node)
            for some in (mine[at] for at in batches(len(mine), model.layout.size)):
                values[some] = model.report(scalars[some], solved.draws(len(some), rng))
        return values

    def _nearby_nodes(self, points: Array, rng: np.random.Generator) -> Array:
        """At random, so that each node is chosen as often as its weight says."""
        logits = self._closeness(points) + self._attractions
        return np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)

    def _closeness(self, points: Array) -> Array:
        width = np.square(self._cloud.moments(self._cloud.points)[1]).sum() / 8 or 1.0
        return -np.square(points[:, None] - self._nodes).sum(axis=2) / width

    @cached_property
    def _attractions(self) -> Array:
        """By Sinkhorn's iteration."""
        cloud = self._cloud
        few, weights = systematic(cloud.weights, 4000)
        closeness = self._closeness(cloud.points[few])
        closeness = np.exp((closeness - closeness.max(axis=1, keepdims=True)).clip(-200))
        factors = self._weights
        for _ in range(1000):
            factors = self._weights / ((weights / (closeness @ factors)) @ closeness)
        return np.log(factors)
