"""Kernels: one row each, written once for NumPy and PyTensor."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property, reduce
from math import pi, sqrt
from operator import add, mul
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from bayescheck.core.arrays import Array, Json

# The variance added to a covariance matrix's diagonal, as a share of that diagonal's mean.
JITTER = 1e-10


def _squared_distance(lags: Sequence[Any], scales: Sequence[Any]) -> Any:
    return reduce(add, ((lag / scale) ** 2 for lag, scale in zip(lags, scales, strict=True)))


def _distance(xp: Any, lags: Sequence[Any], scales: Sequence[Any]) -> Any:
    if len(lags) == 1:
        return lags[0] / scales[0]
    # The square root has no gradient at zero, and every diagonal is there.
    return xp.sqrt(_squared_distance(lags, scales) + 1e-40)


def _rbf(xp: Any, lags: Sequence[Any], scales: Sequence[Any], _: Sequence[Any]) -> Any:
    """exp(-r²/2), where r² = Σ (lag/ℓ)²."""
    return xp.exp(-0.5 * _squared_distance(lags, scales))


def _matern12(xp: Any, lags: Sequence[Any], scales: Sequence[Any], _: Sequence[Any]) -> Any:
    """exp(-r)."""
    return xp.exp(-_distance(xp, lags, scales))


def _matern32(xp: Any, lags: Sequence[Any], scales: Sequence[Any], _: Sequence[Any]) -> Any:
    """(1 + s) exp(-s), where s = √3 r."""
    s = sqrt(3) * _distance(xp, lags, scales)
    return (1 + s) * xp.exp(-s)


def _matern52(xp: Any, lags: Sequence[Any], scales: Sequence[Any], _: Sequence[Any]) -> Any:
    """(1 + s + s²/3) exp(-s), where s = √5 r."""
    s = sqrt(5) * _distance(xp, lags, scales)
    return (1 + s + s * s / 3) * xp.exp(-s)


def _periodic(xp: Any, lags: Sequence[Any], scales: Sequence[Any], periods: Sequence[Any]) -> Any:
    """exp(-2 Σ sin²(π lag/period)/ℓ²), a product over the inputs. Its ℓ has no unit."""
    sines = [xp.sin(pi * lag / period) for lag, period in zip(lags, periods, strict=True)]
    return xp.exp(-2 * _squared_distance(sines, scales))


LINEAR, PERIODIC = "linear", "periodic"
CORRELATIONS: Mapping[str, Callable[..., Any]] = MappingProxyType(
    {
        "rbf": _rbf,
        "matern12": _matern12,
        "matern32": _matern32,
        "matern52": _matern52,
        PERIODIC: _periodic,
    }
)


class Component(NamedTuple):
    kind: str
    inputs: tuple[int, ...]


class Slot(NamedTuple):
    """One number in θ. `owner` is a summand for an amplitude, and otherwise a component."""

    name: str
    owner: int
    input: int = -1


@dataclass(frozen=True)
class Pairs:
    """What a kernel reads of some pairs of points, whatever its hyperparameters."""

    lags: Sequence[Any]
    """|x - x'| for each input."""
    products: Mapping[int, Any]
    """x·x' for each linear component."""
    index: Any = None
    """Where each pair's lags are, if each distinct one is listed only once."""

    def compacted(self) -> "Pairs":
        """For many evaluations: n evenly spaced points have n distinct lags among n² pairs."""
        if len(self.lags) == 1:
            distinct, index = np.unique(self.lags[0], return_inverse=True)
            return Pairs([distinct], self.products, index)
        rows = np.stack([lag.ravel() for lag in self.lags], axis=1)
        as_bytes = rows.view(np.dtype((np.void, rows.strides[0]))).ravel()
        _, first, index = np.unique(as_bytes, return_index=True, return_inverse=True)
        return Pairs(list(rows[first].T.copy()), self.products, index.reshape(self.lags[0].shape))


@dataclass(frozen=True)
class Kernel:
    """Σ amplitude² Π components. Its repr and equality are those of its form alone."""

    components: tuple[Component, ...]
    summands: tuple[tuple[int, ...], ...]
    origin: tuple[float, ...] = field(default=(), repr=False, compare=False)
    units: tuple[float, ...] = field(default=(), repr=False, compare=False)
    """A linear component reads each input as (x - origin) / unit. Of labels, it is 1 for two
    that are equal, less the origin."""
    own: Mapping[str, Callable[..., Any]] = field(default_factory=dict, repr=False, compare=False)
    """The user's correlation functions."""
    labelled: tuple[int, ...] = ()
    """The inputs, always the last, that number labels. Any two labels lie 1 apart."""

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        """The order of θ: length scales, amplitudes, periods."""
        each = [(part.kind, at, i) for at, part in enumerate(self.components) for i in part.inputs]
        return (
            *(Slot("lengthscale", at, i) for kind, at, i in each if kind != LINEAR),
            *(Slot("amplitude", at) for at in range(len(self.summands))),
            *(
                Slot("period", at, i)
                for kind, at, i in each
                if kind == PERIODIC and i not in self.labelled
            ),
        )

    @cached_property
    def linear(self) -> tuple[int, ...]:
        return tuple(at for at, part in enumerate(self.components) if part.kind == LINEAR)

    def pairs(self, first: Array, second: Array) -> Pairs:
        """Each row of `first` with each row of `second`."""
        return self._paired(first[:, None], second[None])

    def diagonal(self, points: Array) -> Pairs:
        """Each point with itself."""
        return self._paired(points, points)

    def covariance(self, theta: Any, pairs: Pairs, xp: Any = np) -> Any:
        own: dict[tuple[str, int], list[Any]] = {}
        for at, slot in enumerate(self.slots):
            own.setdefault((slot.name, slot.owner), []).append(theta[at])
        for at, (kind, inputs) in enumerate(self.components):
            if kind == PERIODIC:
                # Labels have no cycle, and lie as far apart as any two values can.
                own.setdefault(("period", at), []).extend(2.0 for i in inputs if i in self.labelled)
        correlations = {
            at: (self.own.get(kind) or CORRELATIONS[kind])(
                xp, [pairs.lags[i] for i in inputs], own["lengthscale", at], own.get(("period", at))
            )
            for at, (kind, inputs) in enumerate(self.components)
            if kind != LINEAR
        }

        def spread(by_lag: Any) -> Any:
            if pairs.index is None or by_lag.ndim == 0:
                return by_lag
            return by_lag[pairs.index.ravel()].reshape(pairs.index.shape)

        # Summands with the same linear factors are added up while they are still short.
        by_factors: dict[tuple[int, ...], list[Any]] = {}
        for at, summand in enumerate(self.summands):
            variance = xp.square(own["amplitude", at][0])
            stationary = [correlations[part] for part in summand if part in correlations]
            factors = tuple(part for part in summand if part not in correlations)
            by_factors.setdefault(factors, []).append(reduce(mul, stationary, variance))
        terms = (
            reduce(mul, (pairs.products[part] for part in factors), spread(reduce(add, short)))
            for factors, short in by_factors.items()
        )
        return reduce(add, terms)

    def average(self, thetas: Array, weights: Array, pairs: Pairs) -> Array:
        """Σ weight · covariance(θ), which is itself a kernel."""
        weighted = zip(thetas, weights, strict=True)
        return reduce(add, (weight * self.covariance(theta, pairs) for theta, weight in weighted))

    def to_json(self) -> Json:
        return {
            field.name: getattr(self, field.name) for field in fields(self) if field.name != "own"
        }

    @classmethod
    def from_json(cls, stored: Json, own: Mapping[str, Callable[..., Any]]) -> "Kernel":
        components = tuple(Component(kind, tuple(inputs)) for kind, inputs in stored["components"])
        summands = tuple(map(tuple, stored["summands"]))
        scaling, labelled = (tuple(stored["origin"]), tuple(stored["units"])), stored["labelled"]
        return cls(components, summands, *scaling, own, tuple(labelled))

    def _paired(self, first: Array, second: Array) -> Pairs:
        def product(i: int) -> Array:
            origin, unit = self.origin[i], self.units[i]
            if i in self.labelled:
                return (first[..., i] == second[..., i]) - origin
            return (first[..., i] - origin) * (second[..., i] - origin) / unit**2

        lags = (np.abs(first[..., i] - second[..., i]) for i in range(first.shape[-1]))
        return Pairs(
            [np.sign(lag) if i in self.labelled else lag for i, lag in enumerate(lags)],
            {at: reduce(add, map(product, self.components[at].inputs)) for at in self.linear},
        )


def jittered(covariance: Any, xp: Any = np) -> Any:
    """A covariance matrix that Cholesky's method can factorise, in any unit."""
    if xp is np:
        covariance = covariance.copy()
        covariance.flat[:: len(covariance) + 1] += JITTER * covariance.diagonal().mean()
        return covariance
    return covariance + JITTER * xp.diagonal(covariance).mean() * xp.eye(covariance.shape[0])
