"""Convergence of Markov chains, by ArviZ's R-hat and effective sample sizes."""

from dataclasses import dataclass

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.estimate import Estimate
from bayescheck.core.verdict import Provisional, Verdict
from bayescheck.progress import progress

TRUSTED_RHAT, UNTRUSTED_RHAT = 1.01, 1.05
TRUSTED_ESS, UNTRUSTED_ESS = 400, 100
UNTRUSTED_DIVERGENT_SHARE = 0.01
# Chains that disagree by more than this are in different modes, unless each one drifts.
SLOW_RHAT = 1.3
COLUMNS_A_PIECE = 50


@dataclass(frozen=True)
class Mixing:
    """For each reported column. A column that never varies has an R-hat of 1 and a full ESS."""

    rhat: Array
    ess_bulk: Array
    ess_tail: Array

    @classmethod
    def of(cls, values: Array, continuous: Array | None = None) -> "Mixing":
        """From (chains, draws, columns). Other columns are drawn exactly given the `continuous`."""
        from arviz_stats.base import array_stats

        chains, draws, size = values.shape
        rhat, bulk, tail = np.ones(size), *np.full((2, size), float(chains * draws))
        varying = np.flatnonzero(np.ptp(values, axis=(0, 1)) > 0)
        if continuous is not None and np.isin(varying, continuous).any():
            varying = np.intersect1d(varying, continuous)
        with progress("Checking the chains", len(varying)) as advance, np.errstate(all="ignore"):
            for start in range(0, len(varying), COLUMNS_A_PIECE):
                at = varying[start : start + COLUMNS_A_PIECE]
                piece = np.ascontiguousarray(np.moveaxis(values[:, :, at], 2, 0))
                # One chain is split in two, which still shows whether it drifts.
                halves = (
                    piece[..., : draws // 2 * 2].reshape(len(at), 2, -1) if chains == 1 else piece
                )
                rhat[at] = array_stats.rhat(halves)
                bulk[at] = array_stats.ess(piece, method="bulk")
                tail[at] = array_stats.ess(piece, method="tail", prob=0.05)
                advance(len(at))
        if not len(varying):
            rhat[:], bulk[:], tail[:] = np.inf, 1.0, 1.0
        return cls(
            np.nan_to_num(rhat, nan=np.inf, posinf=np.inf), np.nan_to_num(bulk), np.nan_to_num(tail)
        )


def chain_diagnostics(estimate: Estimate, mixing: Mixing) -> dict[str, float | int]:
    stats = estimate.sample_stats
    counted = {"divergences": "diverging", "max_depth_hits": "reached_max_treedepth"}
    return {
        "ess_bulk_min": float(mixing.ess_bulk.min()),
        "ess_tail_min": float(mixing.ess_tail.min()),
        "rhat_max": float(mixing.rhat.max()),
    } | {key: int(stats[name].sum()) for key, name in counted.items() if name in stats}


def judge_chains(estimate: Estimate, mixing: Mixing, labels: tuple[str, ...]) -> list[Verdict]:
    """Every objection to them."""
    verdicts: list[Verdict] = []
    at = int(np.argmax(mixing.rhat))
    if (rhat := mixing.rhat[at]) > TRUSTED_RHAT:
        is_slow = rhat < SLOW_RHAT or _drifts(estimate.invariant.values[:, :, at])
        found = f"R-hat is {rhat:.3f}" if np.isfinite(rhat) else "A chain never moved"
        verdicts.append(
            (Provisional if is_slow else Verdict)(
                "untrusted" if rhat > UNTRUSTED_RHAT else "caution",
                f"{found} for {labels[at]}, so the chains disagree; run them longer, and if that "
                "does not help look for a second mode.",
            )
        )
    ess = np.minimum(mixing.ess_bulk, mixing.ess_tail)
    at = int(np.argmin(ess))
    if ess[at] < TRUSTED_ESS:
        which = "bulk" if ess[at] == mixing.ess_bulk[at] else "tail"
        verdicts.append(
            Provisional(
                "untrusted" if ess[at] < UNTRUSTED_ESS else "caution",
                f"The {which} ESS of {labels[at]} is {ess[at]:.0f}, below {TRUSTED_ESS}; "
                "draw more.",
            )
        )
    diverging = estimate.sample_stats.get("diverging", np.zeros(1))
    if diverging.any():
        verdicts.append(
            Verdict(
                "untrusted" if diverging.mean() > UNTRUSTED_DIVERGENT_SHARE else "caution",
                f"{int(diverging.sum())} of {diverging.size:,} transitions diverged, so part of "
                "the posterior may be missing; raise target_accept, or reparameterise a funnel.",
            )
        )
    if len(estimate.values) == 1:
        verdicts.append(Verdict("caution", "One chain cannot show a second mode; run four."))
    return verdicts


def _drifts(draws: Array) -> bool:
    """Whether the chains move, but have few effective draws even about their own means."""
    centred = draws - draws.mean(axis=1, keepdims=True)
    moves = np.ptp(draws, axis=1).all()
    return bool(moves and Mixing.of(centred[..., None]).ess_bulk[0] < UNTRUSTED_ESS)
