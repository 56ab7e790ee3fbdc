"""Quadrature of a density of which nothing is known but draws from its prior.

A grid's error check cannot see a peak that lies between its nodes. So the prior's range is scanned
first, by scattered points and along dense lines, and a density with many ridges is refused.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import signal, spatial, special
from scipy.stats import qmc

from bayescheck.core.arrays import Array
from bayescheck.errors import Unavailable
from bayescheck.exact.peaks import find_peaks
from bayescheck.exact.quadrature import FEWEST_NODES, Function

# By dimension, as powers of two: the scattered points, and the points on a line.
SCATTERED = {1: 8, 2: 12, 3: 13}
ON_A_LINE = {1: 15, 2: 11, 3: 11}
RANDOM_LINES = 3
ON_A_WIDE_LINE, FAR_STARTS = 1024, 4
NEIGHBOURS, MOST_STARTS = 12, 40
FARTHEST_SCORE = 4.5
# Where a prior is flat, the scan reaches this many times as far.
FLAT_REACH = 1e6
LEAST_PROMINENCE = 0.5
# In one dimension the line is the whole space, so it need only resolve its ridges.
MOST_RIDGES, FEWEST_POINTS_A_RIDGE = {1: 500, 2: 6, 3: 6}, 8


@dataclass(frozen=True)
class Range:
    """Each coordinate's prior, as a map from normal scores."""

    ordered: Array
    """Prior draws, with each column sorted."""
    is_flat: Array

    def at(self, scores: Array) -> Array:
        known = special.ndtri((np.arange(len(self.ordered)) + 0.5) / len(self.ordered))
        # Few knots, since the gaps between single draws would leave holes in the scan.
        knots = np.arange(-2.5, 3, 0.5)
        columns = []
        for score, draws, flat in zip(scores.T, self.ordered.T, self.is_flat, strict=True):
            places = np.interp(knots, known, draws)
            slopes = np.where(score < 0, places[2] - places[0], places[-1] - places[-3])
            near = np.interp(score, knots, places) + slopes * (score - score.clip(-2.5, 2.5))
            far = places[5] + np.sinh(score * np.arcsinh(FLAT_REACH) / FARTHEST_SCORE)
            columns.append(far if flat else near)
        return np.column_stack(columns)

    @property
    def units(self) -> Array:
        return np.subtract(*np.quantile(self.ordered, [0.6, 0.4], axis=0))


def scan_cost(size: int) -> int:
    """How many points the scan and the smallest grid evaluate."""
    lines = size * (1 + RANDOM_LINES) if size > 1 else 1
    on_lines = lines * 2 ** ON_A_LINE[size] + size * ON_A_WIDE_LINE
    return 2 ** SCATTERED[size] + on_lines + FEWEST_NODES[size]


def peaks_by_scanning(log_density: Function, draws: Array, is_flat: Array) -> tuple[Array, Array]:
    """Starts for `integrate` on every peak, and a guess at each coordinate's sd."""
    draws = draws[np.isfinite(draws).all(axis=1)]
    if len(draws) < 50:
        raise Unavailable("Quadrature scans the prior's range, and too few prior draws are finite.")
    size, prior = draws.shape[1], Range(np.sort(draws, axis=0), is_flat)
    uniform = qmc.Sobol(size, rng=0).random_base2(SCATTERED[size])
    scores = (1.5 * special.ndtri(uniform)).clip(-FARTHEST_SCORE, FARTHEST_SCORE)
    points = prior.at(scores)
    heights = log_density(points)
    near = spatial.KDTree(uniform).query(uniform, NEIGHBOURS)[1]
    tops = np.flatnonzero(np.isfinite(heights) & (heights >= heights[near].max(axis=1)))
    starts = np.vstack([points[tops[np.argsort(-heights[tops])[:MOST_STARTS]]], draws[:4]])
    units = np.minimum(prior.units, 0.3 * np.maximum(prior.units, 1))
    peaks = find_peaks(log_density, starts, units) if np.isfinite(heights).any() else []
    if not peaks:
        raise Unavailable("Quadrature found no point at which the density is finite.")
    steps = np.linspace(-FARTHEST_SCORE, FARTHEST_SCORE, 2 ** ON_A_LINE[size])
    scores_along = np.repeat(steps[:, None], size, axis=1)
    along = prior.at(scores_along)
    found = [np.array([peak.point for peak in peaks])]
    for through in (peaks[0].point, *draws[: RANDOM_LINES * (size > 1)]):
        for axis in np.eye(size, dtype=bool):
            line = np.where(axis, along, through)
            ridges = _ridges(log_density(line))
            _require_few(ridges, size)
            found.append(line[ridges])
    # A prior may have a far mode that none of its draws fell in.
    wide = replace(prior, is_flat=np.ones(size)).at(scores_along[:: len(steps) // ON_A_WIDE_LINE])
    for axis in np.eye(size, dtype=bool):
        line = np.where(axis, wide, peaks[0].point)
        heights = log_density(line)
        ridges = _ridges(heights)
        found.append(line[ridges[np.argsort(-heights[ridges])[:FAR_STARTS]]])
    return np.vstack(found), np.linalg.norm(peaks[0].frame, axis=1)


def _ridges(heights: Array) -> Array:
    heights = heights.clip(-1e300)
    # Far down a tail, rounding alone makes ridges.
    return signal.find_peaks(heights, prominence=LEAST_PROMINENCE + 1e-9 * np.abs(heights))[0]


def _require_few(ridges: Array, size: int) -> None:
    crowded = size == 1 and (np.diff(ridges) < FEWEST_POINTS_A_RIDGE).any()
    if len(ridges) > MOST_RIDGES[size] or crowded:
        raise Unavailable(
            f"The posterior has {len(ridges):,} ridges along one line, so a grid could miss a "
            "narrow mode; use smc."
        )
