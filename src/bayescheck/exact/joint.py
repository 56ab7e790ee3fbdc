"""Quadrature over every parameter of a small regression at once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from bayescheck.core.arrays import Array
from bayescheck.core.links import Link
from bayescheck.core.posterior import ExactPosterior
from bayescheck.core.predictive import Latent, normal_rule
from bayescheck.exact.leave_one_out import reweighted
from bayescheck.exact.marginal import Marginal, marginal, sample, transport
from bayescheck.exact.mixtures import fit_normals
from bayescheck.exact.quadrature import Function, integrate

CLOUD_POINTS = 2048
# A fitted mixture is used if its CDF is this close, in normal scores, at the checked levels.
MIXTURE_TOLERANCE = 0.01
CHECKED_SCORES = np.array([-2.3, -1.6, -0.7, 0.0, 0.7, 1.6, 2.3])


@dataclass(frozen=True)
class Components:
    """The weights as a mixture of normals, with the auxiliary parameters at points."""

    shares: Array | None
    means: Array
    covariances: Array | None
    auxiliary: Mapping[str, Array]


@dataclass(frozen=True)
class JointModel:
    """Coordinates are the weights and then the scalars, each unconstrained."""

    linked: Function
    """From coordinates to the weights, and then the auxiliary scalars on their links' scales."""
    report: Function
    """From coordinates to the layout."""
    log_density: Function
    is_proper: bool
    size: int
    """How many weights there are."""
    reported: tuple[Any, Array] | None
    """The matrix and shift that give the layout's first columns from the weights, where normal
    weights make η normal, and nothing else depends on them."""
    auxiliary: Mapping[str, Link]
    """The scalars that prediction needs, each with a link that leaves it unbounded."""
    latent: Callable[[Components, pd.DataFrame], Latent]
    rows: int
    log_likelihoods: Callable[[Array, Array], Array]
    """(points, positions of rows) to each row's term."""
    noise: tuple[str, int] | None
    """The name of a free noise scale, and its column in the layout."""


class JointQuadrature(ExactPosterior):
    basis = "quadrature"

    def __init__(self, model: JointModel, starts: Array, units: Array, budget: int) -> None:
        self._model, self._size = model, model.size
        self._report = model.report
        self._options: dict[str, Any] = {"units": units, "budget": budget, "whiten": True}
        self._starts = starts
        self.grid = integrate(model.log_density, starts, watch=self._report, **self._options)
        self.error = self.grid.error
        self.log_evidence = self.grid.log_integral if model.is_proper else None

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        return self.grid.moments(self._report(self.grid.points))

    def moments(self) -> tuple[Array, Array]:
        return self._moments[0].copy(), self._moments[1].copy()

    @cached_property
    def _marginals(self) -> list[Marginal]:
        def column(at: int) -> Marginal:
            return marginal(self.grid, lambda points: self._report(points)[:, at])

        return [column(at) for at in range(len(self.grid.axes))]

    def quantiles(self, probabilities: Array) -> Array:
        return np.column_stack([each.quantile(probabilities) for each in self._marginals])

    def density(self, column: int, points: Array) -> Array:
        return self._marginals[column].density(points)

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        return self._report(sample(self.grid, count, rng))

    def predictive(self, rows: pd.DataFrame) -> Latent:
        return self._model.latent(self._components, rows)

    def leave_one_out(self) -> Array | None:
        model = self._model
        if not model.rows:
            return None
        return reweighted(
            self.grid,
            model.rows,
            model.log_likelihoods,
            lambda extra: integrate(
                lambda points: model.log_density(points) + extra(points),
                self._starts,
                **self._options,
            ),
        )

    @cached_property
    def _components(self) -> Components:
        """A few normals where they fit. Otherwise, many evenly spread points."""
        nodes, weights = self._model.linked(self.grid.points), self.grid.weights
        is_light = bool(np.isfinite(self._moments[1][: self._size]).all())
        if is_light and self._model.reported:
            mixture = fit_normals(nodes, weights)
            if self._fits(*self._model.reported, *mixture):
                return self._with_auxiliary(*_fix_auxiliary(*mixture, self._size))
        cube = stats.qmc.Sobol(len(self.grid.axes), scramble=False).random(CLOUD_POINTS)
        cloud = self._model.linked(transport(self.grid, cube + 0.5 / CLOUD_POINTS))
        if is_light:
            cloud[:, : self._size] = _matched(
                cloud[:, : self._size], nodes[:, : self._size], weights
            )
        return self._with_auxiliary(None, cloud, None)

    def _fits(
        self, matrix: Array, shift: Array, shares: Array, means: Array, covariances: Array
    ) -> bool:
        size = self._size
        centres = means[:, :size] @ matrix.T + shift
        sds = np.sqrt(np.einsum("ij,kjl,il->ki", matrix, covariances[:, :size, :size], matrix))
        points = self.quantiles(special.ndtr(CHECKED_SCORES))[:, None, :size]
        scores = special.ndtri(shares @ special.ndtr((points - centres) / sds))
        return bool((np.abs(scores.T - CHECKED_SCORES) < MIXTURE_TOLERANCE).all())

    def _with_auxiliary(
        self, shares: Array | None, means: Array, covariances: Array | None
    ) -> Components:
        pairs = zip(self._model.auxiliary.items(), means[:, self._size :].T, strict=True)
        auxiliary = {name: link.inverse(linked) for (name, link), linked in pairs}
        if self._model.noise:
            noise, at = self._model.noise
            if np.isfinite(exact := np.hypot(*(moment[at] for moment in self._moments))):
                held = np.average(auxiliary[noise] ** 2, weights=shares)
                auxiliary[noise] = auxiliary[noise] * exact / np.sqrt(held)
        return Components(shares, means[:, : self._size], covariances, auxiliary)


def _fix_auxiliary(
    shares: Array, means: Array, covariances: Array, size: int
) -> tuple[Array, Array, Array]:
    """Split each normal by a Gauss rule over all coordinates but the first `size`."""
    extra = means.shape[1] - size
    if not extra:
        return shares, means, covariances
    nodes, weights = normal_rule(3 if extra == 1 else 2)
    lattice = np.array(list(product(nodes, repeat=extra)))
    lattice_weights = np.prod(list(product(weights, repeat=extra)), axis=1)
    variances, directions = np.linalg.eigh(covariances[:, size:, size:])
    slopes = covariances[:, :, size:] @ directions / np.sqrt(variances.clip(1e-12))[:, None]
    within = (covariances - slopes @ slopes.mT)[:, :size, :size]
    return (
        np.outer(shares, lattice_weights).ravel(),
        (means[:, None] + lattice @ slopes.mT).reshape(-1, means.shape[1]),
        np.repeat(within, len(lattice), axis=0),
    )


def _matched(cloud: Array, nodes: Array, weights: Array) -> Array:
    """The cloud, moved and stretched to have the mean and covariance of the weighted nodes."""

    def root(offsets: Array, shares: Array) -> Array:
        factor = np.linalg.qr(offsets * np.sqrt(shares)[:, None], mode="r")
        return factor * np.sign(np.diag(factor))[:, None]

    mean, centred = weights @ nodes, cloud - cloud.mean(axis=0)
    own = root(centred, np.full(len(cloud), 1 / len(cloud)))
    return mean + centred @ np.linalg.solve(own, root(nodes - mean, weights))
