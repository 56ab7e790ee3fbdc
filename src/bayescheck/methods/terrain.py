"""A rough map of a density: a Gaussian around each mode that a search from the prior reaches."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.core.blueprint import Blueprint
from bayescheck.core.verdict import Verdict
from bayescheck.methods.climbing import Evaluate, climb, walk_up
from bayescheck.methods.elbo import best_start, rough_fit
from bayescheck.methods.gaussian import Gaussian

# Past this many parameters nothing dense is built, unless the user names a method that needs it.
DENSE_LIMIT = 400
STARTS = 8
MOST_MODES = 6
# A mode whose mass, times 1 + its squared distance in sds, is below this moves no moment much.
NEGLIGIBLE = 0.01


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

    @property
    def main(self) -> Gaussian:
        return self.basins[0].gaussian

    @property
    def shares(self) -> Array:
        return special.softmax([basin.log_mass for basin in self.basins])

    def coverage(self, points: Array) -> Verdict:
        """Whether draws visit every mode about as often as its mass deserves."""
        if len(self.basins) == 1:
            return Verdict("trusted")
        claims = [
            b.log_mass + b.gaussian.log_density_at(b.gaussian.pull(points)) for b in self.basins
        ]
        visits = np.bincount(np.argmax(claims, axis=0), minlength=len(claims)) / len(points)
        ratios = np.abs(np.log((visits + 1e-9) / self.shares))
        at = int(np.argmax(ratios))
        if ratios[at] < np.log(4):
            return Verdict("trusted")
        return Verdict(
            "untrusted" if self.shares[at] > 0.02 or visits[at] > 0.02 else "caution",
            f"The posterior has {len(claims)} modes, and one with about {self.shares[at]:.1%} of "
            f"the mass got {visits[at]:.1%} of the draws; use importance, which weighs the modes, "
            "or a prior that rules one out.",
        )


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
    tops = [peak.gaussian.mean]
    for point in blueprint.other_starts(STARTS, rng)[:, :dimension]:
        if len(tops) >= MOST_MODES or not np.isfinite(evaluate(point[None])[0][0]):
            continue
        top = walk_up(evaluate, basins[0].gaussian.moved(point), steps=100, gtol=1e-2)
        if not all(_valley_between(evaluate, top, known) for known in tops):
            continue
        peak = climb(evaluate, basins[0].gaussian.moved(top), rounds=4 if blueprint.smooth else 1)
        usable = peak.quadratic or (not blueprint.smooth and np.isfinite(peak.height))
        if usable and all(_valley_between(evaluate, peak.gaussian.mean, known) for known in tops):
            tops.append(peak.gaussian.mean)
            basins.append(_settle(evaluate, [peak.gaussian], rng))
    return Terrain(_distinct(basins))


def _settle(evaluate: Evaluate, candidates: list[Gaussian], rng: np.random.Generator) -> Basin:
    fit = rough_fit(evaluate, best_start(evaluate, candidates, rng), rng)
    return Basin(fit.gaussian, float(fit.path[-1]), fit.misfit)


def _valley_between(evaluate: Evaluate, first: Array, second: Array) -> bool:
    heights, _ = evaluate(first + np.linspace(0, 1, 13)[:, None] * (second - first))
    return bool(heights.min() < min(heights[0], heights[-1]) - 0.05)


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
