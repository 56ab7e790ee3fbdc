"""Kullback-Leibler divergence: between normals, and between a fit and its reference."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import inf

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, special

from bayescheck.checks.reference import EXACT_RELATION, HEAVY_KURTOSIS
from bayescheck.core.arrays import Array
from bayescheck.core.estimate import Estimate
from bayescheck.core.layout import Layout
from bayescheck.core.priors import Prior
from bayescheck.core.result import Result
from bayescheck.errors import InputError

type Normal = Prior | tuple[ArrayLike, ArrayLike]

FUNCTION = "f"
MOST_QUANTITIES = 100
MOST_DRAWS = 8000
DRAWS_A_QUANTITY = 10
BATCHES = 40


def kl_normal(p: Normal, q: Normal) -> float:
    """KL(p ‖ q) in nats. Each is `bc.Normal(mu, sigma)`, or a pair (mean, covariance).

    KL = ½ [tr(Σq⁻¹Σp) + (μp - μq)ᵀ Σq⁻¹ (μp - μq) - d + log det Σq - log det Σp].
    """
    (mean_p, root_p), (mean_q, root_q) = _mean_and_root(p), _mean_and_root(q)
    if len(mean_p) != len(mean_q):
        raise InputError(f"The normals have {len(mean_p)} and {len(mean_q)} dimensions.")
    return _divergence(_Moments(mean_p, root_p), _Moments(mean_q, root_q))


def with_divergences[R: Result](results: Mapping[str, R], reference: str | None) -> dict[str, R]:
    """The results, with their divergences from the reference among their diagnostics.

    `kl_to_reference` is KL(fit ‖ reference) and `kl_from_reference` the reverse, both between
    Gaussians with the same moments over `kl_quantities` parameters. `kl_elbo_gap` is
    log evidence - ELBO, which is KL(fit ‖ posterior) whatever the posterior's shape.
    """
    others = [
        label
        for label, result in results.items()
        if label != reference and result.estimate is not None and result.estimate.kind != "point"
    ]
    if reference is None or not others:
        return dict(results)
    standard = results[reference].posterior
    frame = _Frame.of(standard, results[reference].target.layout)
    log_evidence = None if standard.exact is None else standard.exact.log_evidence
    theirs, changed = frame.moments(standard), {}
    for label in others:
        result = results[label]
        figures: dict[str, float] = {}
        if theirs is not None and (ours := frame.moments(result.posterior)) is not None:
            figures |= {
                "kl_to_reference": _divergence(ours, theirs),
                "kl_from_reference": _divergence(theirs, ours),
                "kl_quantities": len(ours.mean),
            }
        if log_evidence is not None and (elbo := result.diagnostics.get("elbo")) is not None:
            figures["kl_elbo_gap"] = max(log_evidence - elbo, 0.0)
        changed[label] = replace(result, diagnostics={**result.diagnostics, **figures})
    return {**results, **changed}


@dataclass(frozen=True, eq=False)
class _Moments:
    mean: Array
    root: Array
    """Lower triangular, with root · rootᵀ the covariance."""
    draws: float = inf
    """How many independent draws the moments are worth."""

    @property
    def log_determinant(self) -> float:
        """Of the covariance, less the bias that a Wishart matrix has."""
        size, draws = len(self.mean), self.draws
        plain = 2 * np.log(np.abs(self.root.diagonal())).sum()
        if draws == inf:
            return float(plain)
        halves = (draws - 1 - np.arange(size)) / 2
        return float(plain - special.digamma(halves).sum() + size * np.log((draws - 1) / 2))


def _divergence(p: _Moments, q: _Moments) -> float:
    """Each term is the unbiased estimate, so that equal posteriors give zero but for noise."""
    size = len(p.mean)
    spread = np.sum(linalg.solve_triangular(q.root, p.root, lower=True) ** 2)
    shift = np.sum(linalg.solve_triangular(q.root, p.mean - q.mean, lower=True) ** 2)
    shrink = 1 - (size + 1) / (q.draws - 1)
    squares = shrink * (spread * (1 - 1 / p.draws) + shift) - size / q.draws
    return max(float(squares - size + q.log_determinant - p.log_determinant) / 2, 0.0)


@dataclass(frozen=True, eq=False)
class _Frame:
    """The directions in which the reference varies, scaled to unit variance."""

    columns: Array
    centre: Array
    whitening: Array

    @classmethod
    def of(cls, reference: Estimate, layout: Layout) -> "_Frame":
        columns = _evenly(layout.distinct_columns, MOST_QUANTITIES)
        draws = _evenly(reference.draws, MOST_DRAWS)[:, columns]
        centre, sd = draws.mean(axis=0), draws.std(axis=0)
        with np.errstate(all="ignore"):
            standard = (draws - centre) / sd
            kurtosis = np.square(np.square(standard)).mean(axis=0)
        usable = (sd > 1e-11 * np.abs(centre)) & (kurtosis < HEAVY_KURTOSIS)
        if reference.exact is not None:
            usable &= np.isfinite(reference.exact.moments()[1][columns])
        if not usable.any():
            return cls(columns[usable], centre[usable], np.empty((0, 0)))
        _, singular, rows = np.linalg.svd(_upper(standard[:, usable]), full_matrices=False)
        kept = singular > EXACT_RELATION * singular[0]
        return cls(
            columns[usable], centre[usable], rows[kept].T / singular[kept] / sd[usable, None]
        )

    def moments(self, estimate: Estimate) -> _Moments | None:
        """None where the draws are too few, or too nearly degenerate, to have a covariance."""
        size = self.whitening.shape[1]
        draws = (
            _evenly(estimate.draws, MOST_DRAWS)[:, self.columns] - self.centre
        ) @ self.whitening
        if not size or len(draws) < max(DRAWS_A_QUANTITY * size, 2 * BATCHES):
            return None
        mean = draws.mean(axis=0)
        root = _upper(draws - mean).T
        if not (np.isfinite(root).all() and root.diagonal().all()):
            return None
        # An approximation's draws are made to have its moments, and so carry no noise.
        if estimate.kind == "approximation":
            return _Moments(mean, root)
        worth = _effective_draws(draws - mean, estimate)
        return _Moments(mean, root, worth) if worth > 2 * size + 10 else None


def _effective_draws(centred: Array, estimate: Estimate) -> float:
    """For a covariance. Chains and heavy tails both make products noisier than a normal's."""
    z = centred / centred.std(axis=0)
    products = z * np.roll(z, 1, axis=1) if z.shape[1] > 2 else z**2 / 2**0.5
    if estimate.kind == "chain":
        size = len(z) // BATCHES
        batches = products[: size * BATCHES].reshape(BATCHES, size, -1).mean(axis=1)
        return float(BATCHES / batches.var(axis=0, ddof=1).mean())
    distinct = min(len(z), estimate.diagnostics.get("ess_bulk_min") or len(z))
    return float(distinct / products.var(axis=0).mean())


def _evenly(array: Array, most: int) -> Array:
    return array if len(array) <= most else array[np.linspace(0, len(array) - 1, most).astype(int)]


def _upper(centred: Array) -> Array:
    """By QR, which keeps narrow directions that a covariance would lose to rounding."""
    return np.linalg.qr(centred, mode="r") / np.sqrt(len(centred) - 1)


def _mean_and_root(normal: Normal) -> tuple[Array, Array]:
    if isinstance(normal, Prior) and normal.name == "Normal":
        return np.array(normal.values[:1]), np.array([normal.values[1:]])
    try:
        mean, covariance = (np.asarray(part, dtype=float) for part in normal)  # type: ignore[union-attr]
        mean, covariance = np.atleast_1d(mean), np.atleast_2d(covariance)
        root = linalg.cholesky(covariance, lower=True)
        sd = np.sqrt(covariance.diagonal())
        symmetric = (np.abs(covariance - covariance.T) <= 1e-8 * np.outer(sd, sd)).all()
        if symmetric and mean.shape == (len(root),) and np.isfinite(mean).all():
            return mean, root
    except (TypeError, ValueError):
        pass
    raise InputError(
        "A normal is bc.Normal(mu, sigma), or a pair of a mean and a symmetric, positive definite "
        f"covariance of the same size, not {normal!r}."
    )
