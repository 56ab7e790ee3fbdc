"""Settling the coefficients' priors: stated ones as they are, the rest scaled to the table."""

from dataclasses import dataclass
from math import hypot

import numpy as np

from bayescheck.core.priors import HORSESHOE, Prior, make_prior
from bayescheck.errors import InputError
from bayescheck.terms.centring import Centres, Centring
from bayescheck.terms.linear import Linear
from bayescheck.terms.setting import Setting
from bayescheck.terms.shrinkage import Horseshoe, Learned, Shrinkage

# A default prior lets one sd of a predictor move the outcome by this many of its own sds.
WIDTH = 2.5
# Conjugate widths count in sigmas, and the noise can be far below the outcome's spread.
CONJUGATE_WIDTH = 100.0


@dataclass(frozen=True)
class Penalty:
    """What a preset says of its coefficients, beyond stated priors."""

    distribution: str | None = None
    """Normal for ridge and Laplace for the lasso."""
    size: float | None = None
    conjugate: bool = False


def settle_linear(setting: Setting, columns: Centring, penalty: Penalty) -> Linear:
    design, stated, conjugate = setting.design, setting.stated, penalty.conjugate
    intercept = stated.first("intercept") if design.has_intercept else make_prior("Fixed", 0)
    common = stated.first("coef") if design.labels or not design.curves else None
    shrinkage = _shrinkage(common, penalty, setting)
    owns = [
        stated.first(f"coef[{label}]", f"coef[{term}]")
        for label, term in zip(design.labels, design.term_of, strict=True)
    ]
    on_raw_columns = penalty.size is not None or (common is not None and not shrinkage.is_local)
    is_default = [own is None and not on_raw_columns for own in owns]
    anchors = set(columns.anchors)
    if len(anchors) == len(owns) and (shrinkage.is_local or penalty.distribution):
        # With nothing else in the formula, the levels themselves are what is to be shrunk.
        anchors = set()

    def width() -> float:
        return CONJUGATE_WIDTH if conjugate else WIDTH * setting.spread

    def spread(at: int) -> float:
        if columns.spreads[at] == 0:
            raise InputError(
                f"The predictor {design.labels[at]!r} has the same value in every row, so it says "
                f"nothing and no prior can be scaled to it. Remove it, or state "
                f'"{stated.prefix}coef[{design.labels[at]}]".'
            )
        return float(columns.spreads[at])

    def level() -> Prior:
        # This width pulls the count of any class by a tenth of a row at most.
        return make_prior("Normal", setting.centre, hypot(width(), 2 * setting.centre_spread))

    def coefficient(at: int) -> tuple[Prior, bool]:
        if (own := owns[at]) is not None:
            return own, conjugate
        if is_default[at] and at in anchors:
            return level(), conjugate
        if shrinkage.is_learned:
            distribution = "Normal" if shrinkage.is_local else str(penalty.distribution)
            return make_prior(distribution, 0, 1 / spread(at)), True
        if penalty.size is not None:
            stretch = penalty.size**-0.5 if penalty.distribution == "Normal" else 2 / penalty.size
            return make_prior(str(penalty.distribution), 0, stretch), shrinkage.power > 0
        return common or make_prior("Normal", 0, width() / spread(at)), conjugate

    first = intercept or (make_prior("Flat") if penalty.size is not None else level())
    pairs = [(first, conjugate), *map(coefficient, range(len(owns)))]
    for prior, _ in pairs if conjugate else ():
        if prior.name not in ("Normal", "Flat", "Fixed"):
            raise InputError(f"conjugate = true needs Normal or Flat coefficients, not {prior}.")
    shrunk = tuple(is_shrunk and prior.row.width is not None for prior, is_shrunk in pairs)
    if shrinkage.is_learned and not any(shrunk):
        raise InputError("There is no coefficient to shrink. Add predictors, or use Regression.")
    centres = Centres.of(columns, is_default, has_means=intercept is None)
    return Linear(
        design.coding,
        design.has_intercept,
        tuple(prior for prior, _ in pairs),
        shrunk,
        setting.unit or 1.0,
        centres,
        shrinkage if any(shrunk) else Shrinkage(),
        classes=setting.classes,
    )


def conjugate_noise(setting: Setting) -> Prior:
    """The default prior of the noise's variance under `conjugate`."""
    return make_prior("InverseGamma", 1, np.square(setting.spread / CONJUGATE_WIDTH).item())


def _shrinkage(common: Prior | None, penalty: Penalty, setting: Setting) -> Shrinkage:
    if common is not None and penalty.size is not None:
        raise InputError("Give a `coef` prior or a `penalty`, not both: each sets the other.")
    if common is not None and common.name == HORSESHOE:
        if penalty.conjugate:
            raise InputError("The horseshoe is not conjugate. Remove conjugate = true.")
        return Horseshoe.settle(common, setting)
    if penalty.distribution is None:
        return Shrinkage(setting.noise, int(penalty.conjugate))
    if common is not None:
        if common.name != penalty.distribution:
            raise InputError(
                f"This model's coef prior is {penalty.distribution}, not {common}. "
                "For any other prior, use Regression."
            )
        return Shrinkage()
    if penalty.size is None:
        return Learned(scalars=(setting.scale("scale"),))
    power = 1 if penalty.distribution == "Normal" else 2
    return Shrinkage(setting.noise, power if setting.noise else 0)
