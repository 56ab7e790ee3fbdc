"""Whether the sds of some draws can be believed.

R-hat, ESS and Pareto k go by ranks or by weights, and so miss an sd that rests on a few far
draws, or on mass too rare to be drawn at all.
"""

from dataclasses import dataclass

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.estimate import Estimate
from bayescheck.core.target import Target
from bayescheck.core.verdict import Provisional, Verdict
from bayescheck.errors import listing
from bayescheck.methods.quantities import LEAST_DISCRETE_SD, Quantities, spreads_of

# At this Monte Carlo error an sd is three errors from being a quarter off.
TRUSTED_SD_ERROR = 0.08
# One far draw of a discrete variable hides all the mass at that value, so its sd must be surer.
TRUSTED_DISCRETE_ERROR = 0.05
STRETCHES_A_CHAIN = 10
# Far mass and two such errors together may put an sd off by the first, and far mass by the rest.
TRUSTED_SHORTFALL, TRUSTED_GROWTH = 0.2, (1.06, 1.12)
MOST_MISSING = 0.2
# Far mass that is rarer than this, and raises an sd by more than that, no run can draw enough of.
DRAWABLE_SHARE, DRAWABLE_GROWTH = 2e-4, 1.5
# A variance needs a Pareto shape below a half. It is measured between these shares of the draws.
NO_VARIANCE_SHAPE = 0.55
TAIL_SHARES = np.array([0.001, 0.01, 0.08])


@dataclass(frozen=True)
class Spreads:
    verdict: Verdict
    notes: tuple[str, ...] = ()
    is_beyond_any_method: bool = False


def judge_missing_mass(estimate: Estimate, *, is_proper: bool) -> Verdict:
    if estimate.far_mass is None or estimate.far_mass.missing <= MOST_MISSING:
        return Verdict("trusted")
    cause = "a mode or a tail is missing; use smc"
    if not is_proper:
        cause = "the posterior may be improper; replace the flat priors"
    return Verdict("untrusted", f"Much of the mass lies beyond every draw, so {cause}.")


def judge_spreads(estimate: Estimate, target: Target) -> Spreads:
    quantities = Quantities.of(target, estimate.values)
    values, labels, is_discrete = quantities.values, quantities.names, quantities.is_discrete
    growth, share = np.ones((2, len(labels)))
    if estimate.far_mass is not None:
        growth, share = estimate.far_mass.growth, estimate.far_mass.share
    errors = _sd_errors(values)
    if estimate.sd_errors is not None:
        # The weights know nothing of the noise with which discrete values were drawn back.
        errors = np.maximum(estimate.sd_errors, errors * is_discrete)
    errors[spreads_of(values.reshape(-1, len(labels))) <= LEAST_DISCRETE_SD * is_discrete] = 0
    limits = np.where(is_discrete, TRUSTED_DISCRETE_ERROR, TRUSTED_SD_ERROR)
    allowed = np.clip(1 + TRUSTED_SHORTFALL - 2 * errors, *TRUSTED_GROWTH)
    # A ratio, say, has no sd to get right, and that is no fault of the method's.
    unbounded = [
        at
        for at in np.flatnonzero((errors > limits) | (growth > allowed))
        if np.isinf(growth[at]) or (not is_discrete[at] and _has_no_variance(values[..., at]))
    ]
    reported = len(target.layout.labels)
    shown = [labels[at] for at in unbounded if at < reported]
    notes = (
        f"The tails of {listing(shown)} are so long that there may be no sd; do not trust the one "
        "shown, and quote the interval instead.",
    ) * bool(shown)
    growth = np.where(np.isin(np.arange(len(growth)), unbounded), 1.0, growth)

    at = _worst(growth / allowed, reported)
    if growth[at] > allowed[at]:
        reason = (
            f"About {share[at]:.0e} of the mass lies beyond every draw, and makes the sd of "
            f"{labels[at]} about {growth[at]:,.2f} times that shown; quote its interval, which "
            "that does not affect."
        )
        is_drawable = share[at] > DRAWABLE_SHARE or growth[at] < DRAWABLE_GROWTH
        return Spreads(
            (Provisional if is_drawable else Verdict)("caution", reason), notes, not is_drawable
        )
    # Chains that wander far in their own coordinates are in doubt whatever is reported.
    own = 0.0 if estimate.points is None else _sd_errors(estimate.points).max()
    if own <= TRUSTED_SD_ERROR:
        errors[unbounded] = 0
    at = _worst(errors / limits, reported)
    if own <= TRUSTED_SD_ERROR and errors[at] <= limits[at]:
        return Spreads(Verdict("trusted"), notes)
    reason = (
        f"The spread of {labels[at]} rests on a few far draws, and is uncertain by "
        f"{max(own, errors[at]):.0%} or so; draw more"
        f"{'' if is_discrete[at] else ', or use a prior with lighter tails'}."
    )
    return Spreads(Provisional("caution", reason), notes)


def _worst(ratios: Array, reported: int) -> int:
    """A probe is named only if no reported quantity is past its limit."""
    return int(np.argmax(ratios[:reported] if (ratios[:reported] > 1).any() else ratios))


def _sd_errors(values: Array) -> Array:
    """Each column's Monte Carlo error of its sd, as a fraction, by the means of stretches."""
    centre, count = values.mean(axis=(0, 1)), STRETCHES_A_CHAIN * max(1, 4 // len(values))
    stretches = np.array_split(values, min(count, values.shape[1]), axis=1)
    variances = np.vstack([np.square(stretch - centre).mean(axis=1) for stretch in stretches])
    overall = np.maximum(variances.mean(axis=0), 1e-300)
    return (variances / overall).std(axis=0, ddof=1) / (2 * np.sqrt(len(variances)))


def _has_no_variance(draws: Array) -> bool:
    """Whether distances grow as a power throughout the tail. A far mode makes only one jump."""
    distances = np.quantile(np.abs(draws - np.median(draws)), 1 - TAIL_SHARES)
    with np.errstate(all="ignore"):
        shapes = -np.diff(np.log(distances)) / np.diff(np.log(TAIL_SHARES))
    return bool((shapes > NO_VARIANCE_SHAPE).all())
