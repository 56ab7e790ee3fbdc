"""The search for modes, from the model's start and from draws of the prior."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.blueprint import Blueprint
from bayescheck.methods.climbing import Evaluate, Peak, climb, walk_up
from bayescheck.methods.diffuse import Diffuse
from bayescheck.methods.elbo import best_start, rough_fit
from bayescheck.methods.gaussian import Gaussian
from bayescheck.methods.scouting import FAR, HOPELESS, Screen, scout
from bayescheck.methods.symmetry import Symmetries
from bayescheck.methods.symmetry_search import find_symmetries, known_relabelling
from bayescheck.methods.terrain import DENSE_LIMIT, Basin, Terrain

STARTS = 8
# Past this, coordinates that are whitened already do not repay a dense fit.
MOST_WHITENED = 120
MOST_MODES = 10
# With this many tops, however low, there are likely to be more than any search has met.
RUGGED_TOPS = 5
# Scouting costs about as much as a batch of importance draws, so it is for small problems.
SCOUTS = 64
MOST_SCOUTED_DIMENSIONS, MOST_SCOUTED_NUMBERS = 30, 20_000
# A mode whose mass, times 1 + its squared distance in sds, is below this moves no moment much.
NEGLIGIBLE = 0.002
# A climb from the centre of the mass that gains this much log density has found a funnel's neck.
FUNNEL_RISE = 10.0


def initial_region(blueprint: Blueprint) -> Gaussian:
    size = len(blueprint.start) - blueprint.conditional
    spread = np.broadcast_to(blueprint.spread, len(blueprint.start))[:size]
    return Gaussian(blueprint.start[:size], np.array(spread, dtype=float))


def survey(evaluate: Evaluate, blueprint: Blueprint, rng: np.random.Generator) -> Terrain:
    region = initial_region(blueprint)
    size, peak = region.dimension, None
    if size > (MOST_WHITENED if blueprint.leading_scales else DENSE_LIMIT):
        first = _settle(evaluate, [region], rng)
    else:
        # A symmetric model's own start is a saddle, from which no climb moves.
        nudge = rng.uniform(-0.1, 0.1, size) if blueprint.is_arbitrary else np.zeros(size)
        start = Gaussian(region.push(nudge), region.matrix)
        peak = climb(evaluate, start, rounds=4 if blueprint.smooth else 1)
        # A funnel has no mode and a kink no curvature, and then the given start is the better one.
        first = _settle(evaluate, [peak.gaussian, start][: 2 - peak.quadratic], rng)

    if blueprint.scatter is None or peak is None:
        symmetric = blueprint.scatter is not None
        symmetries = _symmetries(evaluate, blueprint, first, rng) if symmetric else Symmetries()
        terrain = Terrain((first,), Diffuse.of(np.empty((0, size)), region, symmetries))
    else:
        terrain = _search(evaluate, blueprint, _Top(peak, first), rng)
    if peak is None or not blueprint.smooth:
        return terrain
    return _with_funnel(evaluate, terrain, peak.height)


def _search(
    evaluate: Evaluate, blueprint: Blueprint, first: "_Top", rng: np.random.Generator
) -> Terrain:
    draws = _scattered(blueprint, SCOUTS * (1 + blueprint.is_arbitrary), rng)
    symmetries = _symmetries(evaluate, blueprint, first.basin, rng)
    search = _Search(evaluate, blueprint, symmetries, [first], rng)
    terrain = search.run(draws)
    if terrain.basins[0] is first.basin:
        return terrain
    # The first climb may have ended where two components coincide, and so could not be told apart.
    better = _symmetries(evaluate, blueprint, terrain.basins[0], rng)
    if better.key_sets == symmetries.key_sets:
        return terrain
    best = next(top for top in search.tops if top.basin is terrain.basins[0])
    return _Search(evaluate, blueprint, better, [replace(best, visits=1)], rng).run(draws)


def _symmetries(
    evaluate: Evaluate, blueprint: Blueprint, basin: Basin, rng: np.random.Generator
) -> Symmetries:
    if blueprint.exchangeable is not None:
        return known_relabelling(blueprint.exchangeable, basin.gaussian, rng)
    return find_symmetries(evaluate, basin.gaussian, blueprint.simplexes, rng)


def _scattered(blueprint: Blueprint, count: int, rng: np.random.Generator) -> Array:
    return _usable(blueprint.other_starts(count, rng), blueprint)


def _usable(draws: Array, blueprint: Blueprint) -> Array:
    draws = draws[:, : len(blueprint.start) - blueprint.conditional]
    return draws[np.isfinite(draws).all(axis=1)]


@dataclass
class _Top:
    peak: Peak
    basin: Basin
    visits: int = 1


@dataclass
class _Search:
    evaluate: Evaluate
    blueprint: Blueprint
    symmetries: Symmetries
    tops: list[_Top]
    rng: np.random.Generator

    @property
    def main(self) -> Gaussian:
        return self.tops[0].basin.gaussian

    def run(self, draws: Array) -> Terrain:
        blueprint, screen = self.blueprint, None
        wide = draws
        if blueprint.prior is not None:
            wide = _usable(blueprint.prior(2 * SCOUTS, self.rng), blueprint)
        diffuse = Diffuse.of(wide, initial_region(blueprint), self.symmetries)
        is_small = self.main.dimension <= MOST_SCOUTED_DIMENSIONS
        if is_small and (blueprint.is_arbitrary or blueprint.modes is not None):
            screen = Screen.of(self.evaluate, diffuse, blueprint.data_size, self.rng)
        for point in self._starts(draws, screen):
            if len(self.tops) >= MOST_MODES + RUGGED_TOPS:
                break
            self._climb_from(point)
        basins = _distinct([top.basin for top in self.tops])
        seldom = any(top.visits < 2 for top in self.tops if any(top.basin is b for b in basins))
        is_rugged = len(self.tops) >= RUGGED_TOPS or (seldom and len(self.tops) > 1)
        if blueprint.modes is not None:
            is_rugged = len(basins) > MOST_MODES or _has_a_plateau(basins, screen)
        return Terrain(basins, diffuse, is_rugged, screen)

    def _starts(self, draws: Array, screen: Screen | None) -> Iterator[Array]:
        """Known modes; scouts' finds that are apart from the tops so far; then a few raw starts."""
        blueprint, main = self.blueprint, self.main
        if blueprint.modes is not None:
            yield from blueprint.modes[1:, : main.dimension]
            return
        is_small = main.dimension <= MOST_SCOUTED_DIMENSIONS
        if is_small and blueprint.data_size <= MOST_SCOUTED_NUMBERS:
            promising = draws[:0]
            if screen is not None:
                promising = np.vstack([screen.highest(SCOUTS), screen.weightiest(main, SCOUTS)])
            with np.errstate(all="ignore"):
                ends = self.symmetries.fold(scout(self.evaluate, draws, promising, main))
            climbs = 0
            for end in ends:
                # Most scouts end on a known top, which their distance from it shows at no cost.
                gaps = np.linalg.norm(main.pull(self._places) - main.pull(end), axis=1)
                if gaps.min() < 1:
                    self.tops[np.argmin(gaps)].visits += 1
                elif climbs < MOST_MODES and not self._visit(end):
                    climbs += 1
                    yield end
        if blueprint.is_arbitrary:
            jitter = self.rng.uniform(-2, 2, (STARTS // 2, main.dimension))
            starts = np.vstack([draws[:STARTS], initial_region(blueprint).push(jitter)])
        else:
            starts = _scattered(blueprint, STARTS, self.rng)
        yield from starts[np.isfinite(self.evaluate(starts)[0])]

    @property
    def _places(self) -> Array:
        return self.symmetries.fold(np.array([top.peak.gaussian.mean for top in self.tops]))

    def _climb_from(self, point: Array) -> None:
        evaluate, main, smooth = self.evaluate, self.main, self.blueprint.smooth
        top = self.symmetries.fold(walk_up(evaluate, main.moved(point), steps=100, gtol=1e-2))
        if self._visit(top):
            return
        peak = climb(evaluate, main.moved(top), rounds=4 if smooth else 1)
        if (
            folded := self.symmetries.fold(peak.gaussian.mean)
        ).tolist() != peak.gaussian.mean.tolist():
            peak = climb(evaluate, main.moved(folded), rounds=4 if smooth else 1)
        usable = peak.quadratic or (not smooth and np.isfinite(peak.height))
        if usable and not self._visit(peak.gaussian.mean):
            heaviest = max(top.basin.log_mass for top in self.tops)
            matters = _log_mass_at(peak) > heaviest - HOPELESS or not peak.quadratic
            roughly = Basin(peak.gaussian, _log_mass_at(peak), 0.0)
            self.tops.append(_Top(peak, self._settle_in_place(peak) if matters else roughly))

    def _visit(self, point: Array) -> bool:
        """Count a visit to a top that no valley parts from the point, if there is one."""
        lines = np.linspace(self._places, point, 13)
        heights = self.evaluate(lines.reshape(-1, len(point)))[0].reshape(len(lines), -1)
        joined = np.flatnonzero(~(heights.min(axis=0) < np.minimum(heights[0], heights[-1]) - 0.05))
        for at in joined[:1]:
            self.tops[at].visits += 1
        return bool(len(joined))

    def _settle_in_place(self, peak: Peak) -> Basin:
        """A variational fit may slide off a slight mode, which then keeps its own curvature."""
        basin, at_peak = _settle(self.evaluate, [peak.gaussian], self.rng), peak.gaussian
        places = at_peak.pull(np.vstack([at_peak.mean, self._places]))
        gaps = np.linalg.norm(places - at_peak.pull(basin.gaussian.mean), axis=1)
        if not peak.quadratic or np.argmin(gaps) == 0:
            return basin
        return Basin(at_peak, _log_mass_at(peak), basin.misfit)


def _has_a_plateau(basins: tuple[Basin, ...], screen: Screen | None) -> bool:
    """Whether mass lies far from every mode, as when a faint cycle could have any period."""
    if screen is None:
        return False
    squares = np.min([np.square(b.gaussian.pull(screen.points)).sum(axis=1) for b in basins], 0)
    far = np.logaddexp.reduce(screen.log_weights[squares > FAR**2], initial=-np.inf)
    return bool(far > basins[0].log_mass + np.log(NEGLIGIBLE))


def _log_mass_at(peak: Peak) -> float:
    """By Laplace's method."""
    return peak.height - peak.gaussian.log_density_at(np.zeros((1, peak.gaussian.dimension)))[0]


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
    neck = at if moved[at] < 0 and not peak.quadratic else None
    return replace(terrain, has_funnel=True, neck=neck)


def _settle(evaluate: Evaluate, candidates: list[Gaussian], rng: np.random.Generator) -> Basin:
    fit = rough_fit(evaluate, best_start(evaluate, candidates, rng), rng)
    return Basin(fit.gaussian, float(fit.path[-1]), fit.misfit)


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
