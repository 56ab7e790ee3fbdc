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

MOST_CELLS, CHECKED_POINTS, GROWTH = 3000, 500, 1.2
COVERED = 0.95
# A new basis beats the aim by this factor, and gives this weight to where no row lies.
ROOM, ELSEWHERE = 0.8, 0.03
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

    @cached_property
    def error(self) -> float:
        return self._error(self.bends.T @ self.spline.bends)

    def enlarged(self, aim: float) -> Spline:
        """With the fewest bends that meet the aim, or else the most. It may be the same spline."""
        count, most = self.spline.bends.shape[1], min(self.spline.most_bends, self.bends.shape[1])
        if self.error <= aim or count >= most:
            return self.spline
        ranked = self._by_relevance()
        while count < most and self._error(ranked[:, :count]) > aim * ROOM:
            count = min(int(GROWTH * count) + 1, most)
        return self.spline.with_bends(self.bends @ ranked[:, :count])

    def _error(self, kept: Array) -> float:
        """Of keeping only these mixtures of the bends."""
        if not self._evidence:
            return 0.0
        (mean, sd, _), (true_mean, true_sd, _) = self._posterior(kept), self._whole
        return float(np.quantile(np.hypot(mean - true_mean, sd - true_sd) / true_sd, COVERED))

    def _by_relevance(self) -> Array:
        """Mixtures of the bends, first those that are largest where the curve is best known."""
        scaled = np.vstack([own.bends for own in self._evidence]) / self._whole[1][:, None]
        plain = self.spline.bent(self.bends)(self.spline.cover(self.rows))
        gram = scaled.T @ scaled / np.sum(scaled**2)
        return np.linalg.eigh(gram + ELSEWHERE * plain.T @ plain / np.sum(plain**2))[1][:, ::-1]

    @property
    def typical_sd(self) -> float:
        return self._whole[2] if self._evidence else float(self._prior[0][-1])

    @cached_property
    def _whole(self) -> tuple[Array, Array, float]:
        return self._posterior(np.eye(self.bends.shape[1]))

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

    def _posterior(self, kept: Array) -> tuple[Array, Array, float]:
        """The curves' means and sds at the checked points, and the weights' typical sd."""
        sds, heights = self._prior
        parts = []
        for own in self._evidence:
            check_time()
            precisions, vectors = np.linalg.eigh(kept.T @ own.information @ kept)
            vectors = kept @ vectors
            precisions, pull = precisions.clip(0), own.pull @ vectors
            variances = 1 / (precisions + sds[:, None] ** -2)
            gains = pull**2 * variances + np.log(variances / sds[:, None] ** 2)
            heights = heights + gains.sum(axis=1) / 2
            loadings = (own.bends @ vectors).T
            parts.append(
                (pull * variances @ loadings, variances @ loadings**2 + own.trend_variance)
            )
        means, variances = (np.hstack(moments) for moments in zip(*parts, strict=True))
        shares = special.softmax(heights)
        mean = shares @ means
        typical = float(np.exp(shares @ np.log(sds)))
        return mean, np.sqrt(shares @ (variances + (means - mean) ** 2)), typical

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
