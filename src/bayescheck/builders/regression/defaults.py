"""Settling a regression's priors: stated ones as they are, the rest scaled to the table."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import hypot, sqrt

import numpy as np

from bayescheck.builders.regression.centring import Centring
from bayescheck.builders.regression.prior import LinearPrior
from bayescheck.builders.regression.ties import RELATIVE_SCALE, Tie
from bayescheck.builders.response import Response
from bayescheck.core.priors import HORSESHOE, Parameter, Prior, make_prior, require_support
from bayescheck.data import Design, GroupTerm
from bayescheck.errors import InputError, unknown

# A default prior lets one sd of a predictor move the outcome by this many of its own sds.
WIDTH = 2.5
# Conjugate widths count in sigmas, and the noise can be far below the outcome's spread.
CONJUGATE_WIDTH = 100.0


@dataclass(frozen=True)
class Shrinkage:
    """What a declaration says of its coefficients, beyond stated priors."""

    distribution: str | None = None
    """Normal for ridge and Laplace for the lasso."""
    penalty: float | None = None
    conjugate: bool = False


@dataclass(frozen=True)
class Scales:
    """The table as default priors see it. Without an intercept, spreads are taken about zero."""

    rows: int
    columns: Centring
    centre: float
    """Of the outcome, on the scale of the linear predictor."""
    unit: float
    centre_spread: float
    """How far the classes' log odds lie from that one centre."""
    noise: float
    """The sd of a row's noise on that scale, for a family with no sigma to learn it."""
    slope_spreads: Mapping[str, float]
    """By the key of each group sd."""


def group_sd_labels(group: GroupTerm) -> list[str]:
    return [group.name if effect == "1" else f"{group.name}:{effect}" for effect in group.effects]


def settle_priors(
    stated: Mapping[str, Prior],
    shrinkage: Shrinkage,
    design: Design,
    response: Response,
    scales: Scales,
) -> LinearPrior:
    common = stated.get("coef")
    tie = _choose_tie(common, shrinkage, response)
    _check_keys(stated, design, response, tie)
    conjugate, unit = shrinkage.conjugate, scales.unit

    def width() -> float:
        return CONJUGATE_WIDTH if conjugate else WIDTH * response.require_spread(unit)

    def spread(at: int) -> float:
        if scales.columns.spreads[at] == 0:
            raise InputError(
                f"The predictor {design.labels[at]!r} has the same value in every row, so it says "
                f"nothing and no prior can be scaled to it. Remove it, or state "
                f'"coef[{design.labels[at]}]".'
            )
        return float(scales.columns.spreads[at])

    def level() -> Prior:
        # This width pulls the count of any class by a tenth of a row at most.
        return make_prior("Normal", scales.centre, hypot(width(), 2 * scales.centre_spread))

    owns = [
        stated.get(f"coef[{label}]") or stated.get(f"coef[{term}]")
        for label, term in zip(design.labels, design.term_of, strict=True)
    ]
    on_raw_columns = shrinkage.penalty is not None or (common is not None and tie != "horseshoe")
    is_default = [own is None and not on_raw_columns for own in owns]
    anchors = set(scales.columns.anchors)

    def coefficient(at: int) -> tuple[Prior, bool]:
        if (own := owns[at]) is not None:
            return own, conjugate
        if is_default[at] and at in anchors:
            return level(), conjugate
        if tie in ("scale", "horseshoe"):
            distribution = "Normal" if tie == "horseshoe" else shrinkage.distribution
            return make_prior(str(distribution), 0, 1 / spread(at)), True
        if (penalty := shrinkage.penalty) is not None:
            ridge = shrinkage.distribution == "Normal"
            stretch = penalty**-0.5 if ridge else 2 / penalty
            return make_prior(str(shrinkage.distribution), 0, stretch), tie is not None
        return common or make_prior("Normal", 0, width() / spread(at)), conjugate

    if not design.has_intercept:
        intercept = make_prior("Fixed", 0)
    elif "intercept" in stated:
        intercept = stated["intercept"]
    elif shrinkage.penalty is not None:
        intercept = make_prior("Flat")
    else:
        intercept = level()
    pairs = [(intercept, conjugate), *map(coefficient, range(len(design.labels)))]
    if conjugate:
        _check_conjugate([prior for prior, _ in pairs], response)
        if not {"sigma", "sigma^2"} & stated.keys():
            least = response.require_spread(unit) / CONJUGATE_WIDTH
            stated = {**stated, "sigma^2": make_prior("InverseGamma", 1, least**2)}

    def positive(key: str, spread: float = 1.0) -> Parameter:
        prior = stated.get(key) or make_prior("Exponential", spread / response.require_spread(unit))
        return Parameter(key, require_support(key, prior, 0))

    scalars = [*response.auxiliary(stated, unit)]
    if tie == "scale":
        scalars.append(positive("scale"))
    if tie == "horseshoe" and common is not None:
        scalars += _horseshoe(common, stated, len(design.labels), scales, response)
    scalars += [positive(key, spread) for key, spread in scales.slope_spreads.items()]
    tied = tuple(is_tied and prior.row.width is not None for prior, is_tied in pairs)
    means, shear = scales.columns.means, scales.columns.shear.tocoo()
    centre = np.zeros_like(means) if "intercept" in stated else means
    entries = zip(shear.row.tolist(), shear.col.tolist(), shear.data.tolist(), strict=True)
    if tie in ("scale", "horseshoe") and not any(tied):
        raise InputError("There is no coefficient to shrink. Add predictors, or use Regression.")
    return LinearPrior(
        tuple(prior for prior, _ in pairs),
        tuple(centre.tolist()),
        tuple(scalars),
        tie if any(tied) else None,
        tied,
        unit or 1.0,
        tuple(entry for entry in entries if is_default[entry[0]]),
    )


def _choose_tie(common: Prior | None, shrinkage: Shrinkage, response: Response) -> Tie | None:
    if common is not None and shrinkage.penalty is not None:
        raise InputError("Give a `coef` prior or a `penalty`, not both: each sets the other.")
    if common is not None and common.name == HORSESHOE:
        if shrinkage.conjugate:
            raise InputError("The horseshoe is not conjugate. Remove conjugate = true.")
        return "horseshoe"
    if shrinkage.distribution is None:
        return "sigma" if shrinkage.conjugate else None
    if common is not None:
        if common.name != shrinkage.distribution:
            raise InputError(
                f"This model's coef prior is {shrinkage.distribution}, not {common}. "
                "For any other prior, use Regression."
            )
        return None
    if shrinkage.penalty is None:
        return "scale"
    if "sigma" not in response.family.parameter_names:
        return None
    return "sigma" if shrinkage.distribution == "Normal" else "variance"


def _check_keys(
    stated: Mapping[str, Prior], design: Design, response: Response, tie: Tie | None
) -> None:
    valid = dict.fromkeys(
        [
            *(["intercept"] if design.has_intercept else []),
            "coef",
            *response.prior_keys,
            *(["scale"] if tie in ("scale", "horseshoe") else []),
            *(f"group_sd[{label}]" for group in design.groups for label in group_sd_labels(group)),
            *(f"coef[{label}]" for label in (*design.labels, *design.term_of)),
        ]
    )
    for key, prior in stated.items():
        if key not in valid:
            raise unknown("prior", key, valid)
        if prior.name == HORSESHOE and key != "coef":
            raise InputError(f"The horseshoe is a prior for `coef` as a whole, not for {key}.")


def _check_conjugate(priors: list[Prior], response: Response) -> None:
    if response.family.name != "normal":
        raise InputError(f"conjugate = true needs the normal family, not {response.family.name}.")
    for prior in priors:
        if prior.name not in ("Normal", "Flat", "Fixed"):
            raise InputError(f"conjugate = true needs Normal or Flat coefficients, not {prior}.")


def _horseshoe(
    horseshoe: Prior, stated: Mapping[str, Prior], count: int, scales: Scales, response: Response
) -> list[Parameter]:
    """The global scale is half-Cauchy with width (nonzero / zero coefficients) · σ / √rows.

    That is the choice of Piironen and Vehtari (2017), under which `nonzero` holds at any R².
    """
    nonzero, slab, slab_nu = horseshoe.values
    share = nonzero if nonzero < 1 else nonzero / count
    if share >= 1:
        raise InputError(
            f"The horseshoe's nonzero is a share below 1, or a count below the {count} "
            f"coefficients, but is {nonzero:g}."
        )
    unit = response.require_spread(scales.unit)
    width = share / (1 - share) / sqrt(scales.rows)
    if "scale" in stated:
        scale = Parameter("scale", require_support("scale", stated["scale"], 0))
    elif "sigma" in response.family.parameter_names:
        scale = Parameter(RELATIVE_SCALE, make_prior("HalfCauchy", width))
    else:
        scale = Parameter("scale", make_prior("HalfCauchy", width * scales.noise))
    slab_prior = make_prior("InverseGamma", slab_nu / 2, slab_nu / 2 * (slab * unit) ** 2)
    return [scale, Parameter("slab", slab_prior, squared=True)]
