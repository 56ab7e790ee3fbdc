"""What a term knows while its priors are settled: the stated ones, and the outcome's scale."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array
from bayescheck.core.family import FamilyParameter
from bayescheck.core.frequencies import written_out
from bayescheck.core.priors import (
    DIRICHLET,
    HORSESHOE,
    LKJ,
    Parameter,
    Prior,
    as_prior,
    make_prior,
    require_support,
)
from bayescheck.data import Design, Table
from bayescheck.errors import InputError, unknown
from bayescheck.terms.centring import ROUNDING
from bayescheck.terms.response import Response

# Weighted rows are written out to settle priors: exactly, up to so many copies.
MOST_COPIES, COPIES_A_ROW = 50_000, 4
# Priors of many numbers at once, with the only keys that take them.
JOINT_PRIORS = {
    HORSESHOE: ("coef", "The horseshoe"),
    LKJ: ("group_corr", "LKJ"),
    DIRICHLET: ("table", "Dirichlet"),
}


@dataclass(frozen=True)
class Stated:
    """The user's priors. Every key that a term asks for is valid, so no list of them is kept."""

    priors: Mapping[str, Prior]
    prefix: str = ""
    asked: dict[str, str] = field(default_factory=dict)

    def first(self, *keys: str) -> Prior | None:
        """Under the first of the keys that has one."""
        spelt = {_spaced(self.prefix + key): self.prefix + key for key in keys}
        self.asked.update(spelt)
        found = (
            (key, self.priors[each])
            for key, each in zip(keys, spelt, strict=False)
            if each in self.priors
        )
        key, prior = next(found, ("", None))
        if prior is not None and prior.name in JOINT_PRIORS:
            owner, called = JOINT_PRIORS[prior.name]
            if key != owner and (owner == "coef" or not key.startswith(owner)):
                raise InputError(f"{called} is a prior for `{owner}` as a whole, not for {key}.")
        return prior

    @classmethod
    def of(cls, priors: Mapping[str, Prior]) -> "Stated":
        return cls({_spaced(key): prior for key, prior in priors.items()})

    def require_known(self) -> None:
        for key in self.priors:
            if key not in self.asked:
                raise unknown("prior", key, self.asked.values())


def _spaced(key: str) -> str:
    """A key in one spelling, so that `amplitude[a * b]` finds `amplitude[a*b]`."""
    return key.replace(", ", ",").replace(" * ", "*").replace(",", ", ")


@dataclass(frozen=True)
class Setting:
    """Of one predictor. Sizes are on its link's scale."""

    stated: Stated
    table: Table
    design: Design
    response: Response
    classes: tuple[str, ...]
    noise: str | None
    """The family's noise scale, if this is its location and that scale is one number."""
    is_linked: bool
    """Whether the scale is a link's, rather than the outcome's own."""
    centre: float
    centre_spread: float
    """How far the classes' log odds lie from that one centre."""
    unit: float
    """The outcome's spread; 1 under a link."""
    variation: float
    """How far a curve may be expected to wander."""
    row_noise: float
    """The sd of normal noise that would tell as much as an average row."""
    kernels: Mapping[str, Callable[..., Any]]
    """The user's own."""
    parameters: tuple[FamilyParameter, ...] = ()
    """The family's, with their defaults settled."""

    def about_intercept(self) -> "Setting":
        """With nothing that stands for an intercept, the outcome's spread is taken about zero."""
        if self.design.has_intercept or self.is_linked:
            return self
        return replace(self, centre=0.0, unit=float(np.hypot(self.unit, self.centre)))

    @property
    def rows(self) -> pd.DataFrame:
        return self.table.frame

    @property
    def spread(self) -> float:
        """The unit, for a default prior that cannot do without one."""
        if not self.unit > 0:
            raise InputError(
                f"The outcome {self.response.name!r} has the same value in every row, so default "
                "priors cannot be scaled to it. Add rows, or state every prior."
            )
        return self.unit

    def scale(self, key: str, column_spread: float = 1.0) -> Parameter:
        """An sd of weights, by default as large as lets their column span the outcome's spread."""
        prior = self.stated.first(key) or make_prior("Exponential", column_spread / self.spread)
        return Parameter(key, require_support(key, prior, 0))


def as_written_out(table: Table, frequencies: Array | None) -> tuple[Table, Array | slice]:
    """The table to settle defaults on, so that no term need know of weights; and its rows."""
    if frequencies is None:
        return table, slice(None)
    chosen = written_out(frequencies, max(MOST_COPIES, COPIES_A_ROW * len(frequencies)))
    counted = replace(table.rows, used=max(round(frequencies.sum()), 1))
    return replace(table, frame=table.frame.iloc[chosen], rows=counted), chosen


def outcome_setting(
    stated: Stated,
    table: Table,
    design: Design,
    response: Response,
    y: Array,
    factor: Array | None,
    predicted: Collection[str],
    kernels: Mapping[str, Callable[..., Any]],
) -> Setting:
    """`factor` is that of a streamed table, and `predicted` the parameters that have a formula."""
    family, rows, classes = response.family, table.frame, response.classes
    offsets, noise = response.offsets(rows), None if family.noise in predicted else family.noise
    known = stated, table, design, response, response.predicted_classes, noise, not family.is_scaled
    given = response.given(rows)
    y = family.filled_in(y, offsets, classes, **given)
    if family.noise is not None:
        count = len(y) if factor is None else table.rows.used
        ones, outcome = (np.ones(count), y - offsets) if factor is None else factor[:, [0, -1]].T
        centre = float(ones @ outcome / count)
        unit = float(np.linalg.norm(outcome - centre * ones)) / count**0.5
        unit = unit if unit > ROUNDING * abs(centre) else 0.0
        return Setting(*known, centre, 0.0, unit, unit, unit, kernels, family.parameters)
    centres, spread = (
        family.centres(y, offsets, classes, **given),
        family.spread(y, offsets, **given),
    )
    parameters, some = family.settled(y, offsets, **given), slice(None, None, len(y) // 1000 + 1)
    eta = np.squeeze(centres + offsets[some, None], axis=() if family.has_classes else 1)
    typical = {
        p.name: as_prior(p.prior).quantile(0.5) if p.prior and not p.labels else p.start
        for p in parameters
    }
    curvature = family.curvature(y[some], eta, **typical, **response.given(rows[some]))
    own = np.diagonal(curvature, axis1=1, axis2=2) if family.has_classes else curvature
    return Setting(
        *known,
        float(centres.mean()),
        float(np.abs(centres - centres.mean()).max()),
        spread if family.is_scaled else 1.0,
        spread,
        float(np.mean(own)) ** -0.5,
        kernels,
        parameters,
    )


def parameter_setting(outcome: Setting, own: FamilyParameter, design: Design) -> Setting:
    """For a parameter's own formula. It is centred where it would lie as a constant."""
    typical = float(as_prior(own.prior).quantile(0.5)) or own.guess if own.prior else outcome.spread
    return replace(
        outcome,
        stated=replace(outcome.stated, prefix=f"{own.name}."),
        design=design,
        classes=(),
        noise=None,
        is_linked=True,
        centre=float(own.link.forward(typical)),
        centre_spread=0.0,
        unit=1.0,
        variation=0.5,
        row_noise=1.0,
    )


class Restoring(NamedTuple):
    """What a term is restored with, beside its own state."""

    design: Design
    classes: tuple[str, ...]
    rows: pd.DataFrame
    bases: tuple[Any, ...]
    kernels: Mapping[str, Callable[..., Any]]
