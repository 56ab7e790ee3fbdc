"""The verdict on an estimate. The rules go by its kind of draws, never by its method."""

from dataclasses import dataclass, field, replace

import numpy as np

from bayescheck.checks.chains import TRUSTED_ESS, Mixing, chain_diagnostics, judge_chains
from bayescheck.checks.grading import Grading, grade
from bayescheck.checks.reference import Reference, Sample
from bayescheck.checks.spreads import judge_missing_mass, judge_spreads
from bayescheck.core.estimate import LEAST_WEIGHT_ESS, NEARLY_EQUAL_WEIGHTS, Estimate
from bayescheck.core.target import Target
from bayescheck.core.verdict import Provisional, Tolerances, Verdict, worst

RELIABLE_K = 0.7
# Weights this even are reliable whatever k says: it fits a tail to differences that do not matter.
EVEN_WEIGHTS = 0.6
# Uneven weights understate their own error, so it must be a small part of the tolerances.
TRUSTED_MOMENT_ERROR = 0.04


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    diagnostics: dict[str, object] = field(default_factory=dict)
    grading: Grading | None = None
    wants_draws: bool = False
    """Whether too few draws are the method's only fault."""
    is_final: bool = False
    """Whether no method could do better: any doubt left lies in the posterior or the target."""
    doubts_only_sds: bool = False
    """Whether the one objection is that far mass may set an sd, which a reference can settle."""


def examine(target: Target, estimate: Estimate) -> tuple[Sample, Judgement]:
    """What an estimate shows on its own. For an approximation that is not yet a verdict."""
    labels = target.layout.labels
    diagnostics: dict[str, object] = dict(estimate.diagnostics)
    broken = np.flatnonzero(~np.isfinite(estimate.draws[:, : len(labels)]).all(axis=0))
    if len(broken):
        reason = f"Some draws of {labels[broken[0]]} are not finite; use another method."
        return Sample(estimate), Judgement(Verdict("failed", reason), diagnostics)
    verdicts, mixing, invariant = list(estimate.concerns), None, estimate.invariant
    if estimate.kind == "chain":
        mixing = Mixing.of(invariant.values[:, :, : len(labels)], target.layout.continuous_columns)
        diagnostics |= chain_diagnostics(estimate, mixing)
        verdicts += judge_chains(estimate, mixing, labels)
    elif estimate.kind == "weighted":
        verdicts.append(_judge_weights(estimate))
    elif estimate.kind == "point":
        verdicts.append(Verdict("point"))
    verdicts.append(judge_missing_mass(estimate, is_proper=target.description.proper))
    is_final, doubts_sds = False, False
    if estimate.kind in ("chain", "weighted") and worst(verdicts) == "trusted":
        spreads = judge_spreads(invariant, target)
        estimate = replace(estimate, notes=(*estimate.notes, *spreads.notes))
        is_final = spreads.is_beyond_any_method
        doubts_sds = spreads.verdict != "trusted"
        verdicts.append(spreads.verdict)
        if estimate.kind == "weighted" and not is_final:
            verdicts.append(_judge_moments(estimate))
    objections = [verdict for verdict in verdicts if verdict != "trusted"]
    if estimate.exact is None or estimate.exact.shares_approximation:
        verdicts.append(target.fidelity(estimate.draws))
    return Sample(estimate, mixing), Judgement(
        worst(verdicts),
        diagnostics,
        wants_draws=bool(objections) and all(isinstance(v, Provisional) for v in objections),
        is_final=is_final or not objections,
        doubts_only_sds=doubts_sds and sum(v != "trusted" for v in verdicts) == 1,
    )


def against(
    sample: Sample, own: Judgement, reference: Reference, tolerances: Tolerances
) -> Judgement:
    """Chains and weights get the worse of their two verdicts; an approximation, the reference's."""
    if sample.estimate.kind == "point":
        return own
    grading, alone = grade(sample, reference, tolerances), own.verdict
    if own.doubts_only_sds:
        size = len(reference.directions)
        found, true = sample.estimate.draws[:, :size].std(axis=0), reference.profile.sd[:size]
        if np.isfinite(true).all() and (np.abs(found - true) <= tolerances.sd * true).all():
            alone = Verdict("trusted")
    if sample.estimate.kind == "approximation" and alone == "untrusted":
        alone = Verdict(
            "caution" if grading.verdict == "trusted" else grading.verdict, *alone.reasons
        )
    return Judgement(
        worst([alone, grading.verdict]), own.diagnostics | grading.diagnostics, grading
    )


def uncorroborated(
    sample: Sample,
    own: Judgement,
    corrected: Reference | Verdict,
    tolerances: Tolerances,
    *,
    reliable: bool,
) -> Judgement:
    """An approximation with no reference, by the importance-corrected result or the lack of one."""
    diagnostics = sample.estimate.diagnostics
    if isinstance(corrected, Reference):
        verdict = grade(sample, corrected, tolerances).verdict
        if reliable or verdict == "untrusted":
            return Judgement(worst([own.verdict, verdict]), own.diagnostics)
        why = "importance sampling is not reliable here, even with heavier tails"
    elif _efficiency(sample.estimate) > NEARLY_EQUAL_WEIGHTS:
        return own
    elif corrected == "unavailable":
        why = "there are too many dimensions for importance sampling to tell"
    else:
        why = f"importance sampling failed ({' '.join(corrected.reasons).rstrip('.')})"
    k = diagnostics.get("pareto_k")
    figure = "" if k is None else f" (its own Pareto k is {k:.2f})"
    doubt = Verdict(
        "caution", f"It cannot be checked on its own{figure}: {why}; compare it with nuts."
    )
    return Judgement(worst([own.verdict, doubt]), own.diagnostics)


def _efficiency(estimate: Estimate) -> float:
    return (estimate.diagnostics.get("weight_ess") or 0) / (
        estimate.diagnostics.get("weight_draws") or 1
    )


def _judge_weights(estimate: Estimate) -> Verdict:
    k, ess = estimate.diagnostics["pareto_k"] or 0.0, estimate.diagnostics["weight_ess"] or 0.0
    reliable = k < RELIABLE_K or _efficiency(estimate) > EVEN_WEIGHTS
    if reliable and ess >= LEAST_WEIGHT_ESS:
        return Verdict("trusted")
    return Verdict(
        "caution" if ess >= TRUSTED_ESS else "untrusted",
        f"The importance weights are {'uneven' if reliable else 'unreliable'}, with Pareto k = "
        f"{k:.2f} and an ESS of {ess:.0f} in {estimate.diagnostics['weight_draws']:,} draws; "
        "use nuts.",
    )


def _judge_moments(estimate: Estimate) -> Verdict:
    if (error := estimate.diagnostics["moment_error"] or 0.0) <= TRUSTED_MOMENT_ERROR:
        return Verdict("trusted")
    return Verdict(
        "caution",
        f"A few far draws carry so much weight that a mean or an sd is uncertain by "
        f"{error:.2f} sd, and more of the tail may be missing; use nuts.",
    )
