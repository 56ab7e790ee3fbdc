"""All of a predictor's calls to ar1(), end to end. Their precision is tridiagonal."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from math import log, pi
from operator import add
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayescheck.core.arrays import Array, Json, Tensor
from bayescheck.core.gaussian import Entries, GaussianBlock
from bayescheck.core.layout import Variable
from bayescheck.core.priors import Parameter
from bayescheck.core.target import Node
from bayescheck.data.design import Curve
from bayescheck.terms.ar1.series import Series, recursion
from bayescheck.terms.base import WORKING, Moments, Partial, Scales, Term
from bayescheck.terms.setting import Restoring, Setting
from bayescheck.terms.writer import Writer

FIRST_CORRELATION = 0.5


@dataclass(frozen=True, eq=False)
class Autoregressions(Term):
    """v has a variance of 1, and the weights are v times the series' sd."""

    series: tuple[Series, ...]
    name: ClassVar[str] = "ar1"
    compresses: ClassVar[bool] = False
    moves_with_scales: ClassVar[bool] = True

    @classmethod
    def of(cls, curves: Sequence[Curve], setting: Setting) -> list["Autoregressions"]:
        times = [curve.call.inputs[0].label for curve in curves]
        labels = [
            time if times.count(time) == 1 else curve.call.label.removeprefix("ar1(")[:-1]
            for time, curve in zip(times, curves, strict=True)
        ]
        series = (Series.settle(*pair, setting) for pair in zip(curves, labels, strict=True))
        return [cls(tuple(series), classes=setting.classes)]

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(name for own in self.series for name in own.curve.input_columns)

    @property
    def open_inputs(self) -> tuple[str, ...]:
        return tuple(filter(None, (own.curve.call.series for own in self.series)))

    @property
    def stacks(self) -> Mapping[str, tuple[Parameter, ...]]:
        return {
            "ar1_corr": tuple(own.correlation for own in self.series),
            "ar1_sd": tuple(own.sd for own in self.series),
        }

    def guess(self, parameter: Parameter) -> float:
        lower, upper = parameter.prior.support
        is_correlation = parameter in self.stacks["ar1_corr"] and lower < FIRST_CORRELATION < upper
        return FIRST_CORRELATION if is_correlation else super().guess(parameter)

    def on(self, rows: pd.DataFrame) -> Self:
        return replace(self, series=tuple(own.on(rows) for own in self.series))

    @cached_property
    def _starts(self) -> Array:
        return np.cumsum([0, *(len(own.points) for own in self.series)])

    @cached_property
    def _links(self) -> tuple[Array, Array, Array]:
        """Each point's call; the distinct pairs of a call and a lag; and each point's pair."""
        owners = np.repeat(np.arange(len(self.series)), np.diff(self._starts))
        lags = np.concatenate([own.lags for own in self.series])
        pairs, link = np.unique(np.column_stack([owners, lags]), axis=0, return_inverse=True)
        return owners, pairs, link.ravel()

    @cached_property
    def gaussian(self) -> GaussianBlock:
        """Neighbours of correlation ρ each gain ρ²/(1 - ρ²), and their tie is -ρ/(1 - ρ²)."""
        owners, pairs, link = self._links
        size, later = len(owners), np.flatnonzero(np.isfinite(pairs[link, 1]))
        ends, which = np.array([later - 1, later]), 1 + link[later]
        precision = [
            Entries.diagonal(size),
            Entries.of(ends, ends, which),
            Entries.of(ends, ends[::-1], which + len(pairs), -1.0),
            # Every value must be read, even that of a series' first point.
            Entries.of(0, 0, 2 * len(pairs), 0.0),
        ]
        return GaussianBlock(
            Entries.diagonal(size, 1 + owners).by_class(self.width),
            Entries.joined(precision).by_class(self.width),
            np.zeros(size * self.width),
            np.repeat(owners, self.width),
            np.ones(size * self.width, bool),
        )

    @cached_property
    def arrays(self) -> dict[str, Array]:
        _, pairs, link = self._links
        is_linked, each = np.isfinite(pairs[:, 1]), np.arange(self.size)
        return super().arrays | {
            "call": pairs[:, 0].astype(int),
            "lag": np.where(is_linked, pairs[:, 1], 1.0),
            "is_linked": is_linked.astype(float),
            "link": np.repeat(link, self.width),
            "before": (each - self.width).clip(0),
        }

    @staticmethod
    def _correlations(scales: Scales, data: Mapping[str, Any]) -> Tensor:
        return scales["ar1_corr"][..., data["call"]] ** data["lag"] * data["is_linked"]

    def root(self, scales: Scales, data: Mapping[str, Any], xp: Any = np) -> Tensor:
        return scales["ar1_sd"]

    def precision(self, scales: Scales, data: Mapping[str, Any], xp: Any = np) -> Tensor:
        near = self._correlations(scales, data)
        return xp.concatenate([near * near / (1 - near * near), near / (1 - near * near)], axis=-1)

    def write(self, writer: Writer, scales: Scales) -> Tensor:
        import pymc as pm

        data, name = writer.data, writer.named("ar1_z")
        chain = self._correlations(scales, data)[data["link"]], data["before"]
        if writer.is_compiled:
            v = writer.variable("ar1_z", "Flat", {}, data["v"])
            pm.Potential(f"{name}_prior", _log_density(v, *chain))
        else:
            v = pm.CustomDist(
                name,
                *chain,
                logp=_log_density,
                random=partial(_draw, self.width),
                support_point=lambda rv, size, near, before: 0 * near,
                signature="(n),(n)->(n)",
            )
        return scales["ar1_sd"][data["which"]] * v

    def draw(self, scales: Scales, count: int, rng: np.random.Generator) -> Array:
        data = self.arrays
        v = _draw(self.width, self._correlations(scales, data)[:, data["link"]], None, rng)
        return scales["ar1_sd"][:, data["which"]] * v

    def row_keys(self, rows: pd.DataFrame) -> list[Array]:
        return [self.row_arrays(rows)["places"].T]

    def row_arrays(self, rows: pd.DataFrame) -> dict[str, Array]:
        places = [own.points.searchsorted(own.points_of(rows)) for own in self.series]
        return {"places": np.array(places) + self._starts[:-1, None]}

    def design(self, rows: pd.DataFrame) -> Any:
        """At training rows only."""
        places = self.row_arrays(rows)["places"]
        return self._matrix(places, np.ones(places.shape))

    def _matrix(self, places: Array, loadings: Array) -> Any:
        count, starts = places.shape[1], len(places) * np.arange(places.shape[1] + 1)
        return sparse.csr_array(
            (loadings.T.ravel(), places.T.ravel(), starts), (count, self._starts[-1])
        )

    def predictor(self, data: Mapping[str, Tensor], weights: Tensor) -> Tensor:
        return weights[data["places"]].sum(axis=0)

    def _bridges(self, scales: Scales, rows: pd.DataFrame) -> Iterator[tuple[Array, Array, Array]]:
        """Each call's places, loadings and variance."""
        for at, own in enumerate(self.series):
            sd, correlation = (
                np.atleast_2d(scales[key])[:, [at]] for key in ("ar1_sd", "ar1_corr")
            )
            found = own.neighbours(own.points_of(rows))
            loadings, left = found.bridge(correlation)
            yield found.places + self._starts[at], loadings, sd**2 * left

    def loadings(self, scales: Scales, rows: pd.DataFrame) -> Any:
        places, loadings, _ = zip(*self._bridges(scales, rows), strict=True)
        return self._matrix(np.vstack(places), np.hstack(loadings)[0])

    def left_open(self, scales: Scales, rows: pd.DataFrame) -> Array | float:
        return sum(variance for *_, variance in self._bridges(scales, rows))

    def _one(
        self,
        at: int,
        scales: Scales,
        weights: Array,
        rows: pd.DataFrame,
        rng: np.random.Generator | None,
        apart: bool = False,
    ) -> Moments:
        own = self.classes_as_draws(weights)[:, self._starts[at] : self._starts[at + 1]]
        sd, correlation = (
            np.repeat(scales[key][:, [at]], self.width, axis=0) for key in ("ar1_sd", "ar1_corr")
        )
        if rng is not None:
            return self.classes_last((self.series[at].paths(sd, correlation, own, rows, rng), None))
        return self.classes_last(self.series[at].moments(sd, correlation, own, rows, apart=apart))

    def at(
        self,
        scales: Scales,
        weights: Array,
        rows: pd.DataFrame,
        rng: np.random.Generator | None = None,
        *,
        apart: bool = False,
    ) -> Moments:
        parts = [self._one(at, scales, weights, rows, rng, apart) for at in range(len(self.series))]
        variances = [variance for _, variance in parts if variance is not None]
        return reduce(add, (mean for mean, _ in parts)), reduce(
            add, variances
        ) if variances else None

    def apart(self, scales: Scales, weights: Array, rows: pd.DataFrame) -> Moments:
        return self.at(scales, weights, rows, apart=True)

    @property
    def partials(self) -> list[Partial]:
        return [
            Partial(own.curve.call.label, own.curve.input_columns, partial(self._one, at))
            for at, own in enumerate(self.series)
        ]

    @property
    def variables(self) -> list[tuple[int, Variable]]:
        points = {"ar1_point": tuple(range(self._starts[-1]))} | self.class_coords
        return [*super().variables, (WORKING, Variable("ar1", points, reported=False))]

    @cached_property
    def shown_weights(self) -> dict[str, tuple[Any, Array | float]]:
        return {"ar1": (sparse.eye_array(self.size, format="csr"), 0.0)}

    @property
    def nodes(self) -> list[Node]:
        free = [p.name for stack in self.stacks.values() for p in stack if not p.is_fixed]
        series = (Node(s.curve.call.label, (s.correlation.name, s.sd.name)) for s in self.series)
        return [*map(Node, free), *series]

    def is_default(self, key: str, stated: Collection[str]) -> bool:
        return key not in stated and key.partition("[")[0] not in stated

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(
            f"{own.correlation.name} is the correlation at a lag of {own.clock.step_text}"
            + ("." if own.clock.is_even else ", the median gap between the uneven times.")
            for own in self.series
            if own.clock.step_text != "1" or not own.clock.is_even
        )

    def state(self) -> Json:
        return {"series": [own.to_json() for own in self.series]}

    @classmethod
    def restore(cls, state: Json, given: Restoring) -> "Autoregressions":
        curves = (curve for curve in given.design.curves if curve.call.name == "ar1")
        series = (Series.from_json(*pair) for pair in zip(state["series"], curves, strict=True))
        return cls(tuple(series), classes=given.classes).on(given.rows)


def _log_density(v: Tensor, near: Tensor, before: Tensor) -> Tensor:
    import pytensor.tensor as pt

    left = 1 - near * near
    return -(pt.square(v - near * v[before]) / left + pt.log(left) + log(2 * pi)).sum() / 2


def _draw(width: int, near: Array, _: object, rng: Any = None, size: Any = None) -> Array:
    shape = near.shape if size is None else (*size, near.shape[-1])
    near = np.broadcast_to(near, shape).reshape(-1, shape[-1] // width, width).mT
    fresh = np.sqrt(1 - near**2) * rng.standard_normal(near.shape)
    return recursion(near, fresh).mT.reshape(shape)
