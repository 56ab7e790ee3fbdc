"""Whether a spline's basis limits its curve.

With the other terms at their mode, each row gives a normal pseudo-observation of the curve. From
those the curve's posterior is worked out twice, with its sd integrated out: on the bends that are
kept, and on all of them. The sd is learned afresh, so detail that the kept bends cannot see, and
that has therefore left their sd small, is found too. The error is the distance between the two, in
mean and sd and as a share of the second's sd, that few of the inputs exceed.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special
from scipy.spatial import KDTree

from bayescheck.clock import check_time
from bayescheck.core.arrays import Array
from bayescheck.core.layout import evenly
from bayescheck.core.priors import Parameter
from bayescheck.terms.smooth.spline import Spline

MOST_CELLS, CHECKED_POINTS, GROWTH = 3000, 200, 1.25
COVERED = 0.95
# Of the sd's prior median.
TRIED_SDS = np.geomspace(1e-4, 1e6, 200)


class Evidence(NamedTuple):
    """What some rows say of one level's curve, with the trend integrated out."""

    information: Array
    pull: Array
    bends: Array
    """At the checked points, less the trend that the rows would fit to them."""
    trend_variance: Array


@dataclass(frozen=True, eq=False)
class Resolution:
    spline: Spline
    sd: Parameter
    rows: pd.DataFrame
    weights: Array
    """(columns, classes), at their mode."""
    score: Array
    information: Array
    """Both (rows, classes)."""

    @cached_property
    def bends(self) -> Array:
        return self.spline.all_bends(self.rows)

    def error(self, count: int) -> float:
        """Of keeping so many bends."""
        if count >= self.bends.shape[1] or not self._evidence:
            return 0.0
        (mean, sd), (true_mean, true_sd) = self._posterior(count), self._whole
        return float(np.quantile(np.hypot(mean - true_mean, sd - true_sd) / true_sd, COVERED))

    def enlarged(self, aim: float) -> Spline:
        """With the fewest bends that meet the aim, or else the most. It may be the same spline."""
        kept = count = self.spline.bends.shape[1]
        while count < self.spline.most_bends and self.error(count) > aim:
            count = min(int(GROWTH * count) + 1, self.spline.most_bends)
        return self.spline if count == kept else self.spline.with_bends(self.bends[:, :count])

    @cached_property
    def _whole(self) -> tuple[Array, Array]:
        return self._posterior(self.bends.shape[1])

    @cached_property
    def _evidence(self) -> list[Evidence]:
        return list(self._by_level())

    def _by_level(self) -> Iterator[Evidence]:
        spline, points = self.spline, self.spline.points(self.rows)
        levels = np.split(self.weights[spline.trends.shape[1] :], spline.levels)
        bent = spline.bent(self.bends)
        for share, weights in zip(spline.shares(self.rows).T, levels, strict=True):
            if not len(own := np.flatnonzero(share)):
                continue
            cell, centres = _cells(points[own])
            trend, bends = spline.features.trend(centres), bent(centres)
            fitted, checked = spline.kept(centres) @ weights, evenly(len(centres), CHECKED_POINTS)
            for at in range(weights.shape[1]):
                check_time()
                precision = np.bincount(cell, share[own] ** 2 * self.information[own, at])
                pull = np.bincount(cell, share[own] * self.score[own, at])
                pull += precision * fitted[:, at]
                covariance = np.linalg.pinv(trend.T * precision @ trend, hermitian=True)
                left = bends - trend @ (covariance @ (trend.T * precision @ bends))
                variance = np.sum(trend[checked] @ covariance * trend[checked], axis=1)
                if variance.all():
                    yield Evidence(left.T * precision @ left, pull @ left, left[checked], variance)

    def _posterior(self, count: int) -> tuple[Array, Array]:
        """The curves' means and sds at the checked points."""
        sds, heights = self._prior
        parts = []
        for own in self._evidence:
            check_time()
            precisions, vectors = np.linalg.eigh(own.information[:count, :count])
            precisions, pull = precisions.clip(0), own.pull[:count] @ vectors
            variances = 1 / (precisions + sds[:, None] ** -2)
            gains = pull**2 * variances + np.log(variances / sds[:, None] ** 2)
            heights = heights + gains.sum(axis=1) / 2
            loadings = (own.bends[:, :count] @ vectors).T
            parts.append(
                (pull * variances @ loadings, variances @ loadings**2 + own.trend_variance)
            )
        means, variances = (np.hstack(moments) for moments in zip(*parts, strict=True))
        shares = special.softmax(heights)
        mean = shares @ means
        return mean, np.sqrt(shares @ (variances + (means - mean) ** 2))

    @cached_property
    def _prior(self) -> tuple[Array, Array]:
        """Values of the sd, and the log of each one's share."""
        if self.sd.is_fixed:
            return np.array([self.sd.fixed_value]), np.zeros(1)
        prior = self.sd.prior
        sds = float(prior.quantile(0.5)) * TRIED_SDS
        sds = np.append(
            sds[(prior.support[0] < sds) & (sds < prior.support[1])], prior.quantile(0.5)
        )
        return sds, prior.log_density(sds) + np.log(sds)


def _cells(points: Array) -> tuple[Array, Array]:
    """Each point's cell, and the cells' centres. Of very many points, neighbours share one."""
    distinct, cell = np.unique(points, axis=0, return_inverse=True)
    if len(distinct) <= MOST_CELLS:
        return cell.ravel(), distinct
    ranks = np.argsort(KDTree(distinct, leafsize=1).indices)
    # A power of two, so that no cell straddles one of the tree's first splits.
    cell = (ranks * 2 ** int(np.log2(MOST_CELLS)) // len(distinct))[cell.ravel()]
    sums = np.column_stack([np.bincount(cell, column) for column in points.T])
    return cell, sums / np.bincount(cell)[:, None]
