"""A rough map of a density: a Gaussian around each mode that a search from the prior reaches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from math import log

import numpy as np
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.core.blueprint import Blueprint
from bayescheck.core.verdict import Verdict, worst
from bayescheck.methods.climbing import Evaluate, Peak, climb, walk_up
from bayescheck.methods.elbo import best_start, rough_fit
from bayescheck.methods.gaussian import Gaussian, matched_draws
from bayescheck.methods.scouting import scout

type Report = Callable[[Array], Array]
"""From points to the quantities that the user reads."""

# Past this many parameters nothing dense is built, unless the user names a method that needs it.
DENSE_LIMIT = 400
STARTS = 8
MOST_MODES = 10
DRAWS_A_MODE = 64
# Scouting costs about as much as a batch of importance draws, so it is for small problems.
SCOUTS = 64
MOST_SCOUTED_DIMENSIONS, MOST_SCOUTED_NUMBERS = 30, 20_000
# A mode whose mass, times 1 + its squared distance in sds, is below this moves no moment much.
NEGLIGIBLE = 0.002
# A climb from the centre of the mass that gains this much log density has found a funnel's neck.
FUNNEL_RISE = 10.0
# Chains cannot be believed in a neck whose log scale they spread over more than this.
DEEPEST_NECK = log(8)


@dataclass(frozen=True)
class Basin:
    gaussian: Gaussian
    log_mass: float
    """Its ELBO."""
    misfit: float


@dataclass(frozen=True)
class Terrain:
    basins: tuple[Basin, ...]
    """The heaviest first."""
    has_funnel: bool = False
    neck: int | None = None
    """The coordinate, a log scale, along which the density rises without bound."""

    @property
    def main(self) -> Gaussian:
        return self.basins[0].gaussian

    @property
    def shares(self) -> Array:
        return special.softmax([basin.log_mass for basin in self.basins])

    def coverage(self, points: Array, report: Report) -> Verdict:
        """Whether chains went wherever the map shows mass."""
        return worst([self._modes_visited(points, report), self._neck_visited(points)])

    def _neck_visited(self, points: Array) -> Verdict:
        """Small steps end the divergences in a funnel, but still stop short of its neck."""
        if (
            self.neck is None
            or np.ptp(np.quantile(points[:, self.neck], [0.025, 0.975])) < DEEPEST_NECK
        ):
            return Verdict("trusted")
        return Verdict(
            "caution",
            "The posterior is a funnel whose neck holds mass that chains cannot reach, even with "
            "no divergence; write the group effects non-centred, as scale × standard normal.",
        )

    def _modes_visited(self, points: Array, report: Report) -> Verdict:
        if len(self.basins) == 1:
            return Verdict("trusted")
        claims = [
            b.log_mass + b.gaussian.log_density_at(b.gaussian.pull(points)) for b in self.basins
        ]
        visits = np.bincount(np.argmax(claims, axis=0), minlength=len(claims)) / len(points)
        error = self._error_of(visits, report)
        if error < 0.1:
            return Verdict("trusted")
        at = int(np.argmax(np.abs(np.log((visits + 1e-9) / self.shares))))
        return Verdict(
            "untrusted" if error > 0.3 else "caution",
            f"The posterior has {len(claims)} modes, and one with about "
            f"{100 * self.shares[at]:.2g}% of the mass got {visits[at]:.1%} of the draws; use "
            "importance, which weighs the modes, or a prior that rules one out.",
        )

    def _error_of(self, visits: Array, report: Report) -> float:
        """How far these shares of the modes put an sd off, as a fraction, or a mean, in two sds."""
        z = matched_draws(DRAWS_A_MODE, self.main.dimension, np.random.default_rng(0))
        values = np.vstack([report(basin.gaussian.push(z)) for basin in self.basins])
        true, found = (
            Gaussian.of(values, np.repeat(shares, len(z)) / len(z), dense=False)
            for shares in (self.shares, visits)
        )
        errors = np.abs([(found.mean - true.mean) / 2, found.sd - true.sd])
        varies = true.sd > 1e-9 * np.abs(true.mean)
        return float((errors[:, varies] / true.sd[varies]).max(initial=0))


def survey(
    evaluate: Evaluate, blueprint: Blueprint, dimension: int, rng: np.random.Generator
) -> Terrain:
    spread = np.broadcast_to(blueprint.spread, len(blueprint.start))[:dimension]
    start = Gaussian(blueprint.start[:dimension], np.array(spread, dtype=float))
    if dimension > DENSE_LIMIT:
        return Terrain((_settle(evaluate, [start], rng),))
    start = Gaussian(start.mean, start.matrix)
    peak = climb(evaluate, start, rounds=4 if blueprint.smooth else 1)
    # A funnel has no mode and a kink no curvature, and then the given start is the better one.
    basins = [_settle(evaluate, [peak.gaussian] if peak.quadratic else [peak.gaussian, start], rng)]
    tops, height = [peak.gaussian.mean], peak.height
    for point in _other_starts(evaluate, blueprint, basins[0].gaussian, tops, rng):
        top = walk_up(evaluate, basins[0].gaussian.moved(point), steps=100, gtol=1e-2)
        if not _is_apart(evaluate, top, tops):
            continue
        peak = climb(evaluate, basins[0].gaussian.moved(top), rounds=4 if blueprint.smooth else 1)
        usable = peak.quadratic or (not blueprint.smooth and np.isfinite(peak.height))
        if usable and _is_apart(evaluate, peak.gaussian.mean, tops):
            basins.append(_settle_in_place(evaluate, peak, tops, rng))
            tops.append(peak.gaussian.mean)
            if len(tops) == MOST_MODES:
                break
    terrain = Terrain(_distinct(basins))
    return _with_funnel(evaluate, terrain, height) if blueprint.smooth else terrain


def _other_starts(
    evaluate: Evaluate,
    blueprint: Blueprint,
    main: Gaussian,
    tops: list[Array],
    rng: np.random.Generator,
) -> Iterator[Array]:
    """Scouts' finds that are apart from `tops`, which grows meanwhile; then a few raw starts."""
    if blueprint.scatter is None:
        return
    numbers = sum(np.size(array) for array in blueprint.arrays.values())
    if main.dimension <= MOST_SCOUTED_DIMENSIONS and numbers <= MOST_SCOUTED_NUMBERS:
        with np.errstate(all="ignore"):
            ends = scout(evaluate, blueprint.scatter(SCOUTS, rng)[:, : main.dimension], main)
        # Most scouts end on a known top, which their distance from it shows at no cost.
        far = (
            end
            for end in ends
            if np.linalg.norm(main.pull(np.array(tops)) - main.pull(end), axis=1).min() > 1
        )
        yield from islice((end for end in far if _is_apart(evaluate, end, tops)), MOST_MODES)
    starts = blueprint.scatter(STARTS, rng)[:, : main.dimension]
    yield from starts[np.isfinite(evaluate(starts)[0])]


def _with_funnel(evaluate: Evaluate, terrain: Terrain, first_height: float) -> Terrain:
    main = terrain.main
    centre = evaluate(main.mean[None])[0][0]
    if -np.inf < first_height < centre + FUNNEL_RISE:
        return terrain
    # A neck behind a ridge, which only the first start fell into, holds little mass.
    peak = climb(evaluate, main, rounds=2)
    if -np.inf < peak.height < centre + FUNNEL_RISE:
        return terrain
    moved = (peak.gaussian.mean - main.mean) / main.sd
    at = int(np.argmax(np.abs(moved)))
    return Terrain(terrain.basins, True, at if moved[at] < 0 and not peak.quadratic else None)


def _settle_in_place(
    evaluate: Evaluate, peak: Peak, others: list[Array], rng: np.random.Generator
) -> Basin:
    """A variational fit may slide off a slight mode, which then keeps its own curvature."""
    basin, at_peak = _settle(evaluate, [peak.gaussian], rng), peak.gaussian
    gaps = np.linalg.norm(
        at_peak.pull(np.array([at_peak.mean, *others])) - at_peak.pull(basin.gaussian.mean), axis=1
    )
    if not peak.quadratic or np.argmin(gaps) == 0:
        return basin
    centre = at_peak.log_density_at(np.zeros((1, at_peak.dimension)))[0]
    return Basin(at_peak, peak.height - centre, basin.misfit)


def _settle(evaluate: Evaluate, candidates: list[Gaussian], rng: np.random.Generator) -> Basin:
    fit = rough_fit(evaluate, best_start(evaluate, candidates, rng), rng)
    return Basin(fit.gaussian, float(fit.path[-1]), fit.misfit)


def _is_apart(evaluate: Evaluate, point: Array, tops: list[Array]) -> bool:
    """Whether a valley crosses the straight line to every top."""
    lines = np.linspace(np.array(tops), point, 13)
    heights = evaluate(lines.reshape(-1, len(point)))[0].reshape(len(lines), -1)
    return bool((heights.min(axis=0) < np.minimum(heights[0], heights[-1]) - 0.05).all())


def _distinct(basins: list[Basin]) -> tuple[Basin, ...]:
    kept: list[Basin] = []
    for basin in sorted(basins, key=lambda basin: -basin.log_mass):
        squared = [np.sum(other.gaussian.pull(basin.gaussian.mean) ** 2) for other in kept]
        wider = [np.max(basin.gaussian.sd / other.gaussian.sd) ** 2 for other in kept]
        if not kept or (
            min(squared) > 4
            and np.exp(basin.log_mass - kept[0].log_mass) * (squared[0] + wider[0]) > NEGLIGIBLE
        ):
            kept.append(basin)
    return tuple(kept)
