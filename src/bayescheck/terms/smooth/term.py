"""All of a predictor's calls to s(), side by side."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayescheck.core.arrays import Array, Json, Tensor
from bayescheck.core.gaussian import Entries, GaussianBlock
from bayescheck.core.layout import Variable
from bayescheck.core.priors import Parameter, make_prior, require_support
from bayescheck.core.target import Node
from bayescheck.core.verdict import Verdict, worst
from bayescheck.data.design import Curve
from bayescheck.errors import InputError
from bayescheck.terms.additive import Additive
from bayescheck.terms.base import WORKING, Moments, Partial, Scales
from bayescheck.terms.basis import Bases
from bayescheck.terms.coefficients import WIDTH
from bayescheck.terms.search import expand_typically, rough_fit, row_scores
from bayescheck.terms.setting import Restoring, Setting
from bayescheck.terms.smooth.resolution import Resolution
from bayescheck.terms.smooth.spline import Spline

# Errors in posterior sds. The aim leaves room for what a rough fit cannot foresee.
AIMED_ERROR, TRUSTED_ERROR, UNTRUSTED_ERROR = 0.15, 0.3, 1.0
ROUNDS = 4
# A curve with many bends has an sd far above its own spread, so the prior's tail is heavy.
TAIL = 3


@dataclass(frozen=True, eq=False)
class Smooths(Bases):
    """A trend's weights have the fixed sd `trend_sd`, as a coefficient's default prior does."""

    bases: tuple[Spline, ...]
    trend_sd: float = 1.0
    name: ClassVar[str] = "smooth"
    is_approximate: ClassVar[bool] = True

    @classmethod
    def of(cls, curves: Sequence[Curve], setting: Setting) -> list["Smooths"]:
        design, rows, stated = setting.design, setting.rows, setting.stated
        others = [design.coding.matrix(rows, with_ones=design.has_intercept)]
        splines, sds = {}, []
        # A curve that all rows share takes the trend before one for each label can.
        for curve in sorted(curves, key=lambda own: (own.by is not None, len(own.call.inputs))):
            known = [*others, *_group_levels(curve, setting)]
            splines[curve.call] = spline = Spline.settle(curve, rows, known)
            others.append(spline.trend_columns(rows))
        for curve in curves:
            key = f"smooth_sd[{curve.call.label}]"
            prior = stated.first(key, "smooth_sd") or make_prior(
                "HalfStudentT", TAIL, setting.variation or setting.spread
            )
            if prior.is_flat:
                raise InputError(f"{key} needs a proper prior, such as the default.")
            sds.append(Parameter(key, require_support(key, prior, 0)))
        trend_sd = WIDTH * (setting.unit or max(float(sd.prior.quantile(0.5)) for sd in sds))
        term = cls((), tuple(sds), (), trend_sd, classes=setting.classes)
        return [term._with([splines[curve.call] for curve in curves])]

    def _with(self, splines: Sequence[Spline]) -> Self:
        return replace(self, bases=tuple(splines), counts=tuple(own.size for own in splines))

    @property
    def stacks(self) -> Mapping[str, tuple[Parameter, ...]]:
        return {"smooth_sd": self.sds}

    @cached_property
    def gaussian(self) -> GaussianBlock:
        is_bend = [np.arange(own.size) >= own.trends.shape[1] for own in self.bases]
        owners = (1 + self._owners) * np.repeat(np.concatenate(is_bend), self.width)
        root = Entries.diagonal(len(owners), 1 + owners)
        return GaussianBlock.standard(root, owners, is_sparse=False)

    @cached_property
    def arrays(self) -> dict[str, Array]:
        return super().arrays | {"trend_sd": np.array(self.trend_sd)}

    def root(self, scales: Scales, data: Mapping[str, Any], xp: Any = np) -> Tensor:
        sds = scales["smooth_sd"]
        return xp.concatenate([data["trend_sd"] * xp.ones_like(sds[..., :1]), sds], axis=-1)

    def row_keys(self, rows: pd.DataFrame) -> list[Array]:
        return [part for own in self.bases for part in (own.points(rows), own.shares(rows))]

    @property
    def variables(self) -> list[tuple[int, Variable]]:
        columns = tuple(f"{own.name} {at}" for own in self.bases for at in range(own.size))
        weights = Variable("smooth", {"smooth_column": columns} | self.class_coords, reported=False)
        return [*self.scalar_variables, (WORKING, weights)]

    @cached_property
    def shown_weights(self) -> dict[str, tuple[Any, Array | float]]:
        return {"smooth": (sparse.eye_array(self.size, format="csr"), 0.0)}

    @property
    def nodes(self) -> list[Node]:
        pairs = list(zip(self.bases, self.sds, strict=True))
        sds = [Node(sd.name) for sd in self.sds if not sd.is_fixed]
        return [*sds, *(Node(spline.name, (sd.name,)) for spline, sd in pairs)]

    def is_default(self, key: str, stated: Collection[str]) -> bool:
        return key not in stated and "smooth_sd" not in stated

    @property
    def facts(self) -> dict[str, object]:
        return {f"basis_size[{spline.name}]": spline.size for spline in self.bases}

    @property
    def partials(self) -> list[Partial]:
        def one(at: int, _: Scales, weights: Array, rows: pd.DataFrame, __: object) -> Moments:
            return self.through(self.bases[at].columns(rows), weights[:, self._owners == at]), None

        return [Partial(s.name, s.inputs, partial(one, at)) for at, s in enumerate(self.bases)]

    def _resolutions(self, model: Additive, scalars: Array, weights: Array) -> Iterator[Resolution]:
        placed = model.place_of(self)
        score, information = row_scores(model, str(placed.predictor), scalars, weights)
        # A weight that only one row informs, as in a series, is to a curve just more noise.
        for other in (other for other in model.placed if other.predictor == placed.predictor):
            given = model.scales(other, scalars[None]), weights[None, other.weights], model.rows
            if other is not placed and (found := other.term.apart(*given))[1] is not None:
                absorbed = (other.term.at(*given)[0] - found[0]).reshape(score.shape)
                shrink = 1 / (1 + information * np.reshape(found[1], score.shape))
                score, information = shrink * (score + information * absorbed), shrink * information
        for at, (spline, sd) in enumerate(zip(self.bases, self.sds, strict=True)):
            own = weights[placed.weights][self._owners == at].reshape(-1, self.width)
            yield Resolution(spline, sd, model.rows, own, score, information)

    def _at_draws(self, model: Additive, scalars: Array) -> Iterator[Resolution]:
        typical = np.median(scalars, axis=0)
        return self._resolutions(model, typical, expand_typically(model, typical).weights)

    def _replaced(self, model: Additive, splines: list[Spline]) -> Additive | None:
        if all(new is old for new, old in zip(splines, self.bases, strict=True)):
            return None
        return model.with_terms(lambda own: self._with(splines) if own is self else own)

    def adapted(self, model: Additive) -> Additive:
        """The first does so for every predictor's, since each curve changes what the others see.

        A larger basis leaves less noise, which may show that it should be larger still.
        """
        places = [at for at, placed in enumerate(model.placed) if isinstance(placed.term, Smooths)]
        scalars = model.searched.resting
        for _ in range(ROUNDS * (model.placed[places[0]].term is self)):
            pilot, fitted = rough_fit(model, scalars), model
            scalars = pilot.scalars.copy()
            for placed in (fitted.placed[at] for at in places):
                term = placed.term
                assert isinstance(term, Smooths)
                found = list(term._resolutions(fitted, pilot.scalars, pilot.expansion.weights))
                scalars[placed.scalars["smooth_sd"]] = [own.typical_sd for own in found]
                model = term._replaced(model, [own.enlarged(AIMED_ERROR) for own in found]) or model
            # Under normal noise, the sds that the rough fit had make little difference.
            if model is fitted and (
                model.is_gaussian or np.allclose(scalars, pilot.scalars, 0.5, 0)
            ):
                break
        return model

    def fidelity(self, model: Additive, scalars: Array) -> Verdict:
        verdicts = [Verdict("trusted")]
        for own in self._at_draws(model, scalars):
            if not (error := own.error) <= TRUSTED_ERROR:
                reason = (
                    f"The basis of {model.place_of(self).prefix}{own.spline.name} limits the "
                    f"curve: more than its {own.spline.size} columns would move it by {error:.2f} "
                    f"sds, where {TRUSTED_ERROR} is allowed; transform the input, or give a jump "
                    "or a cycle a term of its own."
                )
                verdicts.append(
                    Verdict("caution" if error <= UNTRUSTED_ERROR else "untrusted", reason)
                )
        return worst(verdicts)

    def refined(self, model: Additive, scalars: Array) -> Additive | None:
        splines = [
            own.spline if own.error <= TRUSTED_ERROR else own.enlarged(AIMED_ERROR)
            for own in self._at_draws(model, scalars)
        ]
        return self._replaced(model, splines)

    def for_prior(self, scales: Scales, rows: pd.DataFrame) -> Self:
        return self._with([own.with_bends(own.all_bends(rows)) for own in self.bases])

    def state(self) -> Json:
        splines = [spline.to_json() for spline in self.bases]
        return super().state() | {"splines": splines, "trend_sd": self.trend_sd}

    @classmethod
    def restore(cls, state: Json, given: Restoring) -> "Smooths":
        curves = (curve for curve in given.design.curves if curve.call.name == "s")
        sds = tuple(map(Parameter.from_json, state["sds"]))
        return cls((), sds, (), state["trend_sd"], classes=given.classes)._with(
            [Spline.from_json(*pair) for pair in zip(state["splines"], curves, strict=True)]
        )


def _group_levels(curve: Curve, setting: Setting) -> list[Array]:
    """Beside (1 | arm), the curves of s(x, by=arm) leave each arm's level to that term."""
    by, groups = curve.by, setting.design.groups
    is_grouped = by is not None and any(
        group.has_intercept and group.columns == (by.expression.node,) for group in groups
    )
    return [by.columns(setting.rows).T.astype(float)] if by and is_grouped else []
