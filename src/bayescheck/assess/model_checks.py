"""Notes on whether the model suits its data. They come with every fit, so they must be cheap."""

from collections.abc import Collection

import numpy as np

from bayescheck.assess import discrepancies
from bayescheck.assess.divergence import FUNCTION
from bayescheck.assess.replicates import posterior_replicates
from bayescheck.assess.sensitivity import EFFECTS, Sensitivity, sensitivity
from bayescheck.assess.separation import has_no_limit
from bayescheck.core.arrays import Array
from bayescheck.core.capabilities import Identifiable, Predicting
from bayescheck.core.model import DeclaredTarget
from bayescheck.core.result import Result

REPLICATES, MOST_ROWS = 40, 2_000
LEAST_DRAWS = 100
# At this pull the data are at least 3.3 prior predictive sds from the prior: one chance in 1,000.
CONFLICTING_PULL = 1.65
NOTABLE_PULL = 0.5
DOMINANT_SHARE = 0.5
# The median's distance from a bound, in sds, is 0.69 for draws pressed hard against it, and 1.12
# where the data's best value is on the bound.
PRESSED = 0.85
LEAST_UNLIMITED_PULL, MOST_PROBED, PROBED_ROWS = 0.15, 6, 100_000


def can_be_checked(result: Result) -> bool:
    """A run that went astray would have its own errors blamed on the model."""
    estimate = result.estimate
    if estimate is None or not isinstance(result.target, Predicting):
        return False
    astray = result.verdict == "untrusted" and estimate.kind != "approximation"
    return not astray and "untrusted" not in estimate.concerns


def model_notes(result: Result) -> tuple[str, ...]:
    """What the design cannot tell, then what the priors do, then what the model fails to fit."""
    target = result.target
    gaps = target.gaps() if isinstance(target, Identifiable) and result.estimate else ()
    notes = [gap.sentence for gap in gaps]
    if not can_be_checked(result):
        return tuple(notes)
    held_back = False
    if len(result.posterior.draws) >= LEAST_DRAWS:
        explained = {parameter for gap in gaps for parameter in gap.parameters}
        notes += prior_notes(result, found := sensitivity(result), explained)
        held_back = bool((found.least_pull > CONFLICTING_PULL).any())
    if (family := result.declared.family).checks:
        replicates = posterior_replicates(result, REPLICATES, MOST_ROWS)
        notes += discrepancies.failed_checks(family, replicates, held_back=held_back)
    return tuple(notes)


def prior_notes(result: Result, found: Sensitivity, explained: Collection[str]) -> list[str]:
    """At most one sentence of each kind, on the worst parameter, which no later one repeats."""
    target, pull, share = result.declared, found.pull, found.share
    labels = [target.layout.labels[column] for column in found.columns]
    stated = np.array([key not in target.description.default_priors for key in found.keys], bool)
    effect = np.array([label.startswith(EFFECTS) for label in labels], bool)
    bounds = _pressed_bounds(target, found, effect)
    pulls = "pulls the estimate {towards} by about {pull:.1f} posterior sd"
    kinds = (
        (
            _unlimited(target, found, effect),
            "The data put no {side} limit on {name}, as when a predictor separates the outcome, "
            "so the prior sets its size: its sign can be read, but state a prior that you believe "
            "before you quote the figure.",
        ),
        (
            ~np.isnan(bounds),
            "The prior on {name} conflicts with the data: the posterior is pressed against its "
            "bound of {bound:g}; move the bound, unless it is certain.",
        ),
        (
            found.least_pull > CONFLICTING_PULL,
            f"The prior on {{name}} conflicts with the data: it {pulls}; check its units, or "
            "widen it.",
        ),
        (
            # A default prior is meant to hold a nuisance, such as a large nu, that data leave open.
            (found.least_share > DOMINANT_SHARE) & (stated | effect),
            "The prior sets the answer for {name} more than the data do: it gives about "
            "{share:.0%} of the posterior's precision; state one that you believe, add "
            "data, or drop a collinear term.",
        ),
        (
            (found.least_pull > NOTABLE_PULL * np.where(stated, 1, 2)) & (stated | effect),
            f"The prior on {{name}} matters to the answer: it {pulls}; state one that you "
            "believe, or widen it.",
        ),
    )
    # With classes, a label has the class after its term.
    terms = [{label, f"{label.rpartition(', ')[0]}]"} for label in labels]
    notes, unnoted = [], np.array([own.isdisjoint(explained) for own in terms], bool)
    for flagged, sentence in kinds:
        if len(places := np.flatnonzero(flagged & unnoted)):
            at = places[np.argmax(found.own[places])]
            others = f" (and {len(places) - 1:,} more)" if len(places) > 1 else ""
            side, towards = ("upper", "down") if pull[at] < 0 else ("lower", "up")
            figures = {"pull": abs(pull[at]), "share": share[at], "bound": bounds[at]}
            notes.append(
                sentence.format(name=labels[at] + others, side=side, towards=towards, **figures)
            )
            unnoted[places] = False
    return notes


def _pressed_bounds(target: DeclaredTarget, found: Sensitivity, effect: Array) -> Array:
    """The end of a stated prior's support that each parameter piles up at, or NaN."""
    bounds = np.full(len(found.columns), np.nan)
    for at, key in enumerate(found.keys):
        prior = target.model.priors.get(key) or target.model.priors.get(key.partition("[")[0])
        natural = () if effect[at] else (0, 1) if key == "theta" else (0,)
        for end in prior.support if prior else ():
            if np.isfinite(end) and end not in natural:
                draws = found.draws[:, found.columns[at]] ** (2 if key.endswith("^2") else 1)
                if abs(np.median(draws) - end) < PRESSED * draws.std():
                    bounds[at] = end
    return bounds


def _unlimited(target: DeclaredTarget, found: Sensitivity, effect: Array) -> Array:
    """Only the effects that their priors hold back most are probed, and fewer in a long table."""
    unlimited = np.zeros(len(found.columns), bool)
    if target.family.noise or FUNCTION in target.layout.slices:
        return unlimited
    size = found.least_pull * effect
    most = int(np.clip(PROBED_ROWS // len(target.y), 1, MOST_PROBED))
    for at in np.argsort(-size)[:most]:
        if size[at] > LEAST_UNLIMITED_PULL:
            side = -np.sign(found.pull[at])
            effects = found.columns[effect]
            unlimited[at] = has_no_limit(target, found.draws, found.columns[at], side, effects)
    return unlimited
