"""Grading a posterior against a reference, allowing for Monte Carlo error."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayescheck.checks.reference import Reference, Sample, is_heavy, varies
from bayescheck.core.arrays import Array
from bayescheck.core.verdict import Tolerances, Verdict, worst
from bayescheck.methods.quantities import LEAST_DISCRETE_SD

# The chance that noise alone takes any figure of any quantity past its allowance.
FALSE_ALARM = 0.002
# A figure within tolerance earns no trust if this many errors would take it past the limit.
DOUBT = 3.0
NORMAL_INTERVAL = 3.92


@dataclass(frozen=True)
class Grading:
    verdict: Verdict
    noisy: bool
    """Whether only Monte Carlo error stands between it and `trusted`."""
    errors: dict[str, Array]
    """For each reported column: "mean" in reference sds, and "sd" as a ratio."""
    diagnostics: dict[str, float]


@dataclass(frozen=True)
class _Gap:
    """How far one figure of each quantity is from the reference's."""

    size: Array
    se: Array
    tolerance: float
    limit: float
    describe: Callable[[int], str]
    gravity: Array | None = None
    """By which the worst quantity is chosen, where that is not the size."""


def grade(sample: Sample, reference: Reference, tolerances: Tolerances) -> Grading:
    if reference.invariant is not None and sample.estimate.folded is not None:
        sample, reference = sample.invariant, reference.invariant
    truth, found, names = reference.profile, reference.profile_of(sample), reference.names
    # A discrete variable's quantiles move in whole steps, and can hide any error in its sd.
    is_discrete = reference.target.layout.is_discrete
    is_discrete = np.pad(is_discrete, (0, len(names) - len(is_discrete)))
    heavy = is_heavy(truth) & ~is_discrete
    graded = np.where(is_discrete, truth.sd > LEAST_DISCRETE_SD, varies(truth))
    centre, centre_se, spread, spread_se = found.centre_and_spread(heavy)
    true_centre, true_centre_se, true_spread, true_spread_se = truth.centre_and_spread(heavy)
    graded &= true_spread > 0
    unit = np.where(graded, true_spread, np.inf)
    shift, ratio = (centre - true_centre) / unit, np.where(graded, spread / unit, 1.0)
    ends = [0, -1]
    end_unit = np.maximum(unit, np.ptp(truth.quantiles, axis=0) / NORMAL_INTERVAL)
    # In a heavy tail a wide step holds little probability, so there an end is judged by that.
    end_unit = np.maximum(end_unit, truth.end_slopes * is_heavy(truth))
    end_errors = np.abs(found.quantiles - truth.quantiles)[ends] / end_unit
    end_se = np.hypot(found.quantile_se, truth.quantile_se)[ends] / end_unit
    side, each = end_errors.argmax(axis=0), np.arange(len(names))
    of = f"{reference.title}'s"

    gaps = [
        _Gap(
            np.abs(shift),
            np.hypot(centre_se, true_centre_se) / unit,
            tolerances.mean,
            tolerances.untrusted_mean,
            lambda at: (
                f"The {'median' if heavy[at] else 'mean'} of {names[at]} is "
                f"{abs(shift[at]):.2f} sd from {of}"
            ),
        ),
        _Gap(
            np.abs(ratio - 1),
            np.hypot(spread_se, ratio * true_spread_se) / unit,
            tolerances.sd,
            tolerances.untrusted_sd,
            lambda at: (
                f"The {'spread' if heavy[at] else 'sd'} of {names[at]} is {_share(ratio[at])} {of}"
            ),
            # An sd ten times too small is worse than one twice too large.
            gravity=np.abs(np.log(np.maximum(ratio, 1e-300))),
        ),
        _Gap(
            end_errors[side, each],
            end_se[side, each],
            tolerances.interval,
            np.inf,
            lambda at: (
                f"The {('lower', 'upper')[side[at]]} end of the 95% interval of {names[at]} "
                f"is {end_errors[side[at], at]:.2f} sd from {of}"
            ),
        ),
    ]
    allowance = -special.ndtri(FALSE_ALARM / (8 * max(graded.sum(), 1)))
    judged = [_judge(gap, allowance, sample.estimate.remedy) for gap in gaps]
    real = [verdict for verdict, noisy in judged if verdict != "trusted" and not noisy]
    doubts = [verdict for verdict, noisy in judged if noisy]
    # Quantiles can agree while an sd that exists does not, and the summary shows that sd.
    with np.errstate(all="ignore"):
        noise = 2 * np.hypot(found.sd_se, truth.sd_se) / truth.sd
        allowed = np.where(truth.sd_se == 0, tolerances.untrusted_sd, tolerances.sd + noise)
        stray = heavy & graded & np.isfinite(truth.sd) & (np.abs(found.sd / truth.sd - 1) > allowed)
    for at in np.flatnonzero(stray)[:1]:
        sentence = f"The sd of {names[at]} is {_share(found.sd[at] / truth.sd[at])} {of}"
        doubts.append(
            Verdict("caution", f"{sentence}, as its tails are heavy; quote its interval.")
        )
    # An interval's end says little more once a mean or an sd is clearly off.
    verdict = worst(real[:2] if "untrusted" not in real else [v for v in real if v == "untrusted"])
    reported = len(reference.directions)
    return Grading(
        verdict if real else worst(doubts[:1]),
        bool(doubts) and not real,
        {"mean": shift[:reported], "sd": ratio[:reported]},
        {
            "mean_error_max": float(np.abs(shift).max()),
            "sd_ratio_min": float(ratio.min()),
            "sd_ratio_max": float(ratio.max()),
        },
    )


def _judge(gap: _Gap, allowance: float, remedy: str) -> tuple[Verdict, bool]:
    """The verdict on one figure, and whether it rests on noise alone."""
    certain = gap.size - allowance * gap.se
    gravity = gap.size if gap.gravity is None else gap.gravity
    for grade, off in (
        ("untrusted", (gap.size > gap.limit) & (certain > gap.tolerance)),
        ("caution", (gap.size > gap.tolerance) & (certain > 0)),
    ):
        if off.any():
            at = int(np.argmax(np.where(off, gravity, -1)))
            return Verdict(grade, f"{gap.describe(at)}; {remedy}."), False
    doubt = np.maximum(gap.size / gap.tolerance, (gap.size + DOUBT * gap.se) / gap.limit)
    at = int(np.argmax(doubt))
    if doubt[at] > 1:
        noise = f"with a Monte Carlo error of {gap.se[at]:.2f} it is too noisy to tell; draw more"
        return Verdict("caution", f"{gap.describe(at)}, but {noise}."), True
    return Verdict("trusted"), False


def _share(ratio: float) -> str:
    if ratio >= 2:
        return f"{ratio:,.1f} times"
    return f"{ratio:.0%} of" if ratio >= 0.01 else f"{100 * ratio:.1g}% of"
