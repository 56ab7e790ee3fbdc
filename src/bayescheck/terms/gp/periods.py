"""A dense scan of frequencies for a learned period.

A period's posterior is a comb, with a tooth for each number of cycles that the inputs span, so no
climb from a few starts can find the tallest. A periodic kernel is a sum of harmonics, with
variances e^(-1/ℓ²) Iₕ(1/ℓ²). Its first few make a regression, whose evidence costs little at
any number of frequencies.
"""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from scipy import special

from bayescheck.clock import check_time
from bayescheck.core.arrays import Array
from bayescheck.core.batches import batches
from bayescheck.terms.additive import Additive
from bayescheck.terms.gp.kernels import LINEAR
from bayescheck.terms.gp.process import Process

HARMONICS = 5
LENGTHSCALES = (0.6, 1.5)
# Variances of the signal over that of the noise.
STRENGTHS = np.array([0.3, 3.0, 30.0, 300.0])
# For each cycle over the inputs' span. A tooth of a second harmonic is half a cycle wide.
STEPS_A_CYCLE = 12
MOST_FREQUENCIES, MOST_POINTS, FEWEST_POINTS = 12_000, 1000, 6
# The scan leaves out this much of the prior at each end, which good data can outweigh.
PRIOR_TAIL = 1e-12
MOST_PEAKS = 16


@dataclass(frozen=True, eq=False)
class Scan:
    periods: Array
    """At the tallest peaks, the best first."""
    is_exhaustive: bool
    """Whether it covered the prior, on every point, with nothing else in the kernel to mislead."""


_scans: WeakKeyDictionary[Additive, dict[int, Scan]] = WeakKeyDictionary()


def scan_periods(process: Process, at: int) -> Scan:
    """For the period that is the scalar at `at`."""
    known = _scans.setdefault(process.model, {})
    if at not in known:
        known[at] = _scan(process, at - process.theta.start)
    return known[at]


def _scan(process: Process, at: int) -> Scan:
    period, kernel, points = (
        process.term.parameters[at],
        process.term.kernel,
        process.inducing.points,
    )
    kept = np.random.default_rng(0).permutation(len(points))[:MOST_POINTS]
    x, y = points[kept, kernel.slots[at].input], process.means[kept]
    if len(np.unique(x)) < FEWEST_POINTS or not np.ptp(y):
        return Scan(np.empty(0), is_exhaustive=False)
    span = np.ptp(x)
    x = (x - x.min()) / span
    shortest, longest = period.prior.quantile(np.array([PRIOR_TAIL, 1 - PRIOR_TAIL]))
    first, last = span / longest, span / max(shortest, 1e-300)
    count = int(np.clip((last - first) * STEPS_A_CYCLE, 16, MOST_FREQUENCIES))
    step = min((last - first) / count, 1 / STEPS_A_CYCLE)
    cycles = first + step * (np.arange(count) + 0.5)
    # A density over frequencies, in which the teeth are all about as wide.
    log_prior = period.prior.log_density(span / cycles) - 2 * np.log(cycles)

    others = [part.kind for part in kernel.components]
    del others[kernel.slots[at].owner]
    # What another component would explain is taken out, both a little of it and much.
    is_flexible = bool(set(others) - {LINEAR})
    degrees = {1, min(8, len(np.unique(x)) // 6)} if is_flexible else {len(others[:1])}
    found = []
    for degree in degrees:
        wiggles = y - np.polynomial.Chebyshev.fit(x, y, degree)(x)
        heights = log_prior + _log_evidence(x, wiggles, cycles)
        padded = np.pad(heights, 1, constant_values=-np.inf)
        peaks = np.flatnonzero((heights > padded[:-2]) & (heights >= padded[2:]))
        found.append(peaks[np.argsort(-heights[peaks])][: MOST_PEAKS // len(degrees)])
    is_whole = count < MOST_FREQUENCIES or log_prior[-1] < log_prior.max() - 12
    is_alone = not is_flexible and points.shape[1] == 1
    periods = span / cycles[list(dict.fromkeys(np.concatenate(found)))]
    return Scan(periods, is_whole and is_alone and len(kept) == len(points))


def _log_evidence(x: Array, y: Array, cycles: Array) -> Array:
    """Of y on the harmonics of each frequency and a flat intercept, with the noise profiled out."""
    orders, evidence = np.arange(1, HARMONICS + 1), np.full(len(cycles), -np.inf)
    for batch in batches(len(cycles), 4 * HARMONICS * len(x)):
        check_time()
        turns = np.exp(2j * np.pi * cycles[batch, None, None] * x)
        waves = np.cumprod(np.broadcast_to(turns, (len(turns), HARMONICS, len(x))), axis=1)
        columns = np.concatenate([waves.real, waves.imag], axis=1)
        columns -= columns.mean(axis=2, keepdims=True)
        gram, pull = columns @ columns.mT, columns @ y
        for lengthscale in LENGTHSCALES:
            variances = special.ive(orders, lengthscale**-2)
            widths = np.sqrt(np.tile(variances / variances.sum(), 2))
            sizes, directions = np.linalg.eigh(widths[:, None] * gram * widths)
            squares = np.square(np.vecmat(widths * pull, directions))
            stretch = 1 + STRENGTHS[:, None, None] * np.maximum(sizes, 0)
            left = y @ y - STRENGTHS[:, None] * (squares / stretch).sum(axis=2)
            heights = -np.log(stretch).sum(axis=2) - (len(x) - 1) * np.log(np.abs(left) + 1e-300)
            evidence[batch] = np.maximum(evidence[batch], heights.max(axis=0) / 2)
    return evidence
