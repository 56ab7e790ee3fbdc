"""Finding a density's symmetries from its gradients alone, whatever the model looks like.

At a point that every symmetry leaves in place, the gradient is left in place too. So it is zero
in the coordinates that can change sign, and equal in those that can be exchanged. Disturbing one
of them then shows which others go with it. That only suggests a map: each is kept if it leaves
the density as it was at several points of the posterior.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np
from scipy import sparse

from bayescheck.core.arrays import Array
from bayescheck.core.blueprint import Exchangeable
from bayescheck.methods.climbing import Evaluate
from bayescheck.methods.gaussian import Gaussian
from bayescheck.methods.symmetry import Relabelling, Rotation, SignFlip, Symmetries, Symmetry

MOST_LABELS = 20
MOST_TRIALS = 16
MOST_PROBED = 200
ROUNDS = 8
TEST_POINTS = 8
# Relative differences below this are rounding.
ROUNDING = 1e-9
# In sds. Between components far apart, only a slight disturbance leaves each a share of the data.
DISTURBANCES = (0.3, 0.003)


def find_symmetries(
    evaluate: Evaluate, main: Gaussian, simplexes: tuple[Array, ...], rng: np.random.Generator
) -> Symmetries:
    """Those that carry `main` across a valley, with `main` in their domain."""
    space = _Lifted.of(evaluate, main, simplexes)
    if (classes := _Classes.of(space)) is None:
        return Symmetries()
    tests = main.push(rng.standard_normal((TEST_POINTS, main.dimension)))
    tests = np.vstack([main.mean, tests])
    kept: list[Symmetry] = []
    suggested: list[Symmetry] = [*_sign_flips(space, classes, rng)]
    suggested += _relabellings(space, classes, tests, rng)
    for found in suggested:
        apart = all(_leaves(found, other.keys) and _leaves(other, found.keys) for other in kept)
        holds = apart and all(_is_symmetry(evaluate, matrix, tests) for matrix in found.maps)
        if holds and any(_crosses_a_valley(evaluate, matrix, tests) for matrix in found.maps):
            kept.append(found)
    flips = [found for found in suggested if isinstance(found, SignFlip)]
    return Symmetries(tuple(kept), _rotation(evaluate, flips, tests, rng) if kept else None)


def known_relabelling(labels: Exchangeable, main: Gaussian, rng: np.random.Generator) -> Symmetries:
    """Told by the coordinates that keep the labels farthest apart, with `main` in the domain."""
    sd = main.push(rng.standard_normal((MOST_PROBED, main.dimension))).std(axis=0)

    def least_gap(keys: Array) -> float:
        keys = keys[np.argsort(main.mean[keys])]
        return float((np.diff(main.mean[keys]) / np.hypot(sd[keys[1:]], sd[keys[:-1]])).min())

    keys = max(labels.keys, key=least_gap)
    order = np.argsort(main.mean[keys])
    maps = tuple(labels.swap(*pair) for pair in pairwise(order))
    return Symmetries((Relabelling(keys[order], maps),))


def _rotation(
    evaluate: Evaluate, flips: list[SignFlip], tests: Array, rng: np.random.Generator
) -> Rotation | None:
    """Each factor can change sign alone. Those of one length may also turn into each other."""
    columns = [np.flatnonzero(flip.maps[0].diagonal() < 0) for flip in flips]
    longest = max(map(len, columns), default=0)
    if len(columns := [column for column in columns if len(column) == longest]) < 2:
        return None
    rotation = Rotation(np.column_stack(columns))
    return rotation if _are_level(evaluate, tests, rotation.scatter(tests, rng)) else None


@dataclass(frozen=True, eq=False)
class _Lifted:
    """The coordinates, then each simplex's last log, so that relabelling only permutes them."""

    evaluate: Evaluate
    lift: sparse.csr_array
    project: sparse.csr_array
    mean: Array
    sd: Array
    can_be_key: Array

    @classmethod
    def of(cls, evaluate: Evaluate, main: Gaussian, simplexes: tuple[Array, ...]) -> "_Lifted":
        size, count = main.dimension, len(simplexes)
        places = np.concatenate([np.empty(0, int), *simplexes])
        lengths = np.array([len(simplex) for simplex in simplexes], dtype=int)
        cells = np.ones(len(places)), (np.repeat(np.arange(count), lengths), places)
        member = sparse.csr_array(cells, shape=(count, size))
        lift = sparse.vstack([sparse.eye_array(size), -member], format="csr")
        whole = sparse.hstack([member, sparse.eye_array(count)])
        means = member.T @ sparse.diags_array(1 / (lengths + 1)) @ whole
        project = sparse.csr_array(sparse.eye_array(size, size + count) - means)
        can_be_key = np.arange(size + count) < size
        can_be_key[places] = False
        return cls(evaluate, lift, project, lift @ main.mean, abs(lift) @ main.sd, can_be_key)

    def heights(self, points: Array) -> Array:
        return self.evaluate(points @ self.project.T)[0]

    def slope(self, point: Array) -> Array:
        return self.evaluate((self.project @ point)[None])[1][0] @ self.project

    def matrix(self, source: Array, signs: Array) -> sparse.csr_array:
        """The signed permutation, as a map of the density's own coordinates."""
        size = len(source)
        permutation = sparse.csr_array((signs, (np.arange(size), source)), shape=(size, size))
        return sparse.csr_array(self.project @ permutation @ self.lift)


@dataclass(frozen=True, eq=False)
class _Classes:
    """Coordinates that no gradient tells apart share a label. `centre` is left in place."""

    labels: Array
    can_flip: Array
    centre: Array

    @classmethod
    def of(cls, space: _Lifted) -> "_Classes | None":
        size = len(space.mean)
        labels, can_flip, centre = np.zeros(size, int), np.ones(size, bool), np.zeros(size)
        for _ in range(ROUNDS):
            before = labels.max(), can_flip.sum()
            if not (slope := space.slope(centre)).any() and np.isinf(space.heights(centre[None])):
                return None
            is_level = _is_level(slope)
            labels, can_flip = _split(labels, np.where(is_level, 0, slope)), can_flip & is_level
            if 0 < len(level := np.flatnonzero(can_flip)) <= MOST_PROBED:
                # Centred data also give a mean no slope at zero, but no two equal sides.
                steps = 0.7 * (level[:, None] == np.arange(size))
                sides = np.zeros((2, size))
                sides[:, level] = np.split(space.heights(centre + np.vstack([steps, -steps])), 2)
                sides = np.nan_to_num(sides, neginf=0)
                can_flip &= np.isclose(sides[0], sides[1], rtol=ROUNDING / 100, atol=0)
                labels = _split(_split(labels, sides[0]), sides[1])
            if labels.max() == size - 1 and not can_flip.any():
                return None
            averages = np.bincount(labels, space.mean) / np.bincount(labels)
            was_zero, centre = not centre.any(), np.where(can_flip, 0, averages[labels])
            if before == (labels.max(), can_flip.sum()) and not was_zero:
                break
        return cls(labels, can_flip, centre)

    def largest(self, values: Array) -> Array:
        """For each coordinate, the largest value in its class."""
        tops = np.full(self.labels.max() + 1, -np.inf)
        np.maximum.at(tops, self.labels, values)
        return tops[self.labels]


def _is_level(slope: Array) -> Array:
    return np.abs(slope) <= ROUNDING / 100 * max(np.abs(slope).max(), 1.0)


def _split(labels: Array, values: Array) -> Array:
    order = np.lexsort((values, labels))
    differs = np.abs(np.diff(values[order])) > ROUNDING * np.abs(values[order][1:])
    split = np.zeros_like(labels)
    split[order[1:]] = np.cumsum(differs | (np.diff(labels[order]) > 0))
    return split


def _sign_flips(space: _Lifted, classes: _Classes, rng: np.random.Generator) -> Iterator[SignFlip]:
    """From one coordinate, every other that gains a slope when those so far leave zero."""
    clarity = np.abs(space.mean) / space.sd * (classes.can_flip & space.can_be_key)
    generic = space.mean + space.sd * rng.standard_normal(len(clarity))
    for _ in range(MOST_TRIALS):
        if clarity[pivot := int(np.argmax(clarity))] < 1:
            return
        together = np.arange(len(clarity)) == pivot
        for _ in range(4 * ROUNDS):
            slope = space.slope(np.where(together, generic, classes.centre))
            if not (joining := classes.can_flip & ~together & ~_is_level(slope)).any():
                break
            together |= joining
        clarity[together] = 0
        flip = space.matrix(np.arange(len(clarity)), np.where(together, -1.0, 1.0))
        yield SignFlip(np.array([pivot]), float(np.sign(space.mean[pivot])), (flip,))


def _relabellings(
    space: _Lifted, classes: _Classes, tests: Array, rng: np.random.Generator
) -> Iterator[Relabelling]:
    sizes = np.bincount(classes.labels)
    candidates = []
    for label in np.flatnonzero((sizes > 1) & (sizes <= MOST_LABELS)):
        members = np.flatnonzero(classes.labels == label)
        if space.can_be_key[members].all():
            keys = members[np.argsort(space.mean[members])]
            gaps = np.diff(space.mean[keys]) / np.hypot(space.sd[keys[1:]], space.sd[keys[:-1]])
            candidates.append((gaps.min(), gaps.max(), keys))
    # Labels are best told by the coordinates that keep them farthest apart.
    candidates.sort(key=lambda candidate: -candidate[0])
    for keys in islice((keys for _, widest, keys in candidates if widest > 1), MOST_TRIALS):
        maps = []
        for at in range(len(keys) - 1):
            tries = (_exchange(space, classes, keys, at, size, rng) for size in DISTURBANCES)
            holding = (matrix for matrix in tries if _is_symmetry(space.evaluate, matrix, tests))
            if (matrix := next(holding, None)) is None:
                break
            maps.append(matrix)
        else:
            yield Relabelling(keys, tuple(maps))


def _exchange(
    space: _Lifted, classes: _Classes, keys: Array, at: int, size: float, rng: np.random.Generator
) -> sparse.csr_array:
    """The map that takes the effects of one disturbance to those of the same with two exchanged."""
    unit = -size * classes.largest(-space.sd)
    resting, effects = space.slope(classes.centre), np.zeros((2, len(unit)))
    effects[:, keys] = rng.permutation(len(keys)) + rng.uniform(0.2, 0.8, len(keys))
    effects /= len(keys)
    effects[1, keys[[at, at + 1]]] = effects[0, keys[[at + 1, at]]]
    for effect in effects:
        for _ in range(3):
            change = space.slope(classes.centre + unit * effect) - resting
            reach = classes.largest(np.abs(change))
            felt = reach > ROUNDING * np.abs(resting).max()
            felt[keys] = False
            effect[felt] += 0.3 * change[felt] / reach[felt]
    moved = np.flatnonzero(np.abs(effects[0] - effects[1]) > 1e-7)
    sizes = np.where(classes.can_flip, np.abs(effects), effects)[:, moved]
    before, after = (moved[np.lexsort((row, classes.labels[moved]))] for row in sizes)
    source, signs = np.arange(len(unit)), np.ones(len(unit))
    source[after] = before
    signs[after] -= 2 * (classes.can_flip[after] & (effects[0, before] * effects[1, after] < 0))
    return space.matrix(source, signs)


def _is_symmetry(evaluate: Evaluate, matrix: sparse.csr_array, tests: Array) -> bool:
    return _are_level(evaluate, tests, tests @ matrix.T)


def _are_level(evaluate: Evaluate, tests: Array, images: Array) -> bool:
    here, there = np.split(evaluate(np.vstack([tests, images]))[0], 2)
    return bool(np.isfinite(here).sum() > 2 and np.allclose(here, there, rtol=1e-10, atol=1e-7))


def _crosses_a_valley(evaluate: Evaluate, matrix: sparse.csr_array, tests: Array) -> bool:
    """Two groups with the same data can be exchanged too, but that makes no second mode."""
    here, halfway = np.split(evaluate(np.vstack([tests, (tests + tests @ matrix.T) / 2]))[0], 2)
    return bool((halfway < here - 0.05).any())


def _leaves(symmetry: Symmetry, keys: Array) -> bool:
    return all(np.allclose(matrix.diagonal()[keys], 1) for matrix in symmetry.maps)
