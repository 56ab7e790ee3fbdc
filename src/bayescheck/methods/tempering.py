"""Sequential Monte Carlo: independent runs from the prior to the posterior, which then meet.

Each run raises β by as much as leaves its weights half their worth, resamples, and moves the
particles until they have forgotten their ancestors. A run can miss a narrow mode, or give it the
wrong share. So at the end all runs take proposals from one mixture that covers whatever any of
them found. That sets the shares right, and shows whether a mode was found by luck.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from bayescheck.core.arrays import Array
from bayescheck.core.estimate import LEAST_WEIGHT_ESS
from bayescheck.errors import Failed
from bayescheck.methods.clusters import cover, log_densities
from bayescheck.methods.gaussian import Gaussian
from bayescheck.methods.particles import Mover, Particles, Path
from bayescheck.methods.proposal import LIGHT, Proposal
from bayescheck.methods.weights import Weights, resampled
from bayescheck.progress import progress

RUNS, PARTICLES = 8, 500
KEPT_WORTH = 0.5
MOST_STAGES = 300
MOST_SWEEPS = 4
# With more dimensions, finding a mode is less a matter of chance than of moving well, so the runs
# carry half the particles until they meet.
FEW_DIMENSIONS = 5
# Moves end once the particles' log likelihoods correlate this little with their ancestors'.
FORGOTTEN = 0.5
MEETINGS = 8
# Rounds of so many stretches, and the chance that settled particles seem to drift in one.
STRETCHES, FALSE_DRIFT = (4, 16, 32, 64), 0.005
FARTHEST = 40
# Where this many runs found a mode, another as hard to find would rarely escape them all.
LEAST_FINDERS = 3


@dataclass(frozen=True, eq=False)
class Tempered:
    points: Array
    """(runs, particles, dimension). Relatives are neighbours, like the draws of a chain."""
    by_luck: Array
    """(runs, particles): whether a particle lies where hardly any run went on its own."""
    log_evidence: float
    log_evidence_se: float
    stages: float
    evaluations: int
    is_settled: bool
    """False if the particles were still drifting outwards at the end."""


def temper(
    path: Path,
    runs: int,
    count: int,
    known: list[Gaussian],
    rng: np.random.Generator,
    *,
    are_certain: bool,
) -> Tempered:
    """`known` are modes from elsewhere, and `are_certain` says that no luck went into them."""
    movers = [Mover(path, stream) for stream in rng.spawn(runs)]
    carried = count if len(path.diffuse.centre) <= FEW_DIMENSIONS else count // 2
    with progress("Tempering", runs + 1) as advance:
        finished = []
        for mover in movers:
            finished.append(_run(mover, carried))
            advance()
        clouds, evidences, stages = zip(*finished, strict=True)
        alone = np.array([cloud.points for cloud in clouds])
        slopes = np.vstack([cloud.slopes for cloud in clouds])
        gaussians = [*known, *cover(alone.reshape(slopes.shape), slopes, rng)]
        clouds = tuple(cloud[np.arange(count) * carried // count] for cloud in clouds)
        weights = _meet(clouds, movers, gaussians, rng)
        is_settled = _fill_tails(clouds, movers)
    points = np.array([cloud.points for cloud in clouds])
    by_luck = _found_by_luck(alone, points, gaussians, len(known) * are_certain)
    log_evidence = float(special.logsumexp(evidences) - np.log(runs))
    error = float(np.exp(np.array(evidences) - log_evidence).std(ddof=1) / np.sqrt(runs))
    if weights.ess > LEAST_WEIGHT_ESS and weights.log_mean_se < error:
        log_evidence, error = weights.log_mean, weights.log_mean_se
    return Tempered(
        points,
        by_luck,
        log_evidence + path.diffuse.symmetries.log_copies,
        error,
        float(np.mean(stages)),
        sum(mover.evaluations for mover in movers),
        is_settled,
    )


def _run(mover: Mover, count: int) -> tuple[Particles, float, int]:
    """The particles, the log evidence, and the number of stages."""
    particles = mover.path.at(mover.path.diffuse.draw(count, mover.rng))
    if np.isfinite(particles.heights).sum() < min(count // 4, 10):
        raise Failed("The log density is finite at hardly any draw of the prior; use nuts.")
    beta, log_evidence = 0.0, 0.0
    for stage in range(1, MOST_STAGES + 1):
        rise = _next_rise(particles.log_ratios, 1 - beta)
        beta, log_weights = min(beta + rise, 1.0), rise * particles.log_ratios
        log_evidence += special.logsumexp(log_weights) - np.log(count)
        particles = particles[resampled(special.softmax(log_weights), count, mover.rng)]
        ancestors = _ranks(particles.log_ratios)
        for _ in range(MOST_SWEEPS):
            mover.sweep(particles, beta)
            if ancestors @ _ranks(particles.log_ratios) < FORGOTTEN:
                break
        if beta > 1 - 1e-12:
            return particles, log_evidence, stage
    raise Failed(f"Tempering had not reached the posterior after {MOST_STAGES} stages; use nuts.")


def _next_rise(log_ratios: Array, most: float) -> float:
    gaps = log_ratios[np.isfinite(log_ratios)] - log_ratios.max()

    def excess(log_rise: float) -> float:
        weights = np.exp(np.exp(log_rise) * gaps)
        return float(weights.mean() ** 2 / np.mean(weights**2)) - KEPT_WORTH

    if excess(np.log(most)) >= 0:
        return most
    return float(
        np.exp(optimize.brentq(excess, np.log(0.1 / -gaps.min()), np.log(most), xtol=0.02))
    )


def _ranks(values: Array) -> Array:
    """Centred and of length one, so that a product of two is Spearman's correlation."""
    ranks = np.argsort(np.argsort(values)) - (len(values) - 1) / 2
    return ranks / np.linalg.norm(ranks)


def _meet(
    clouds: tuple[Particles, ...],
    movers: list[Mover],
    gaussians: list[Gaussian],
    rng: np.random.Generator,
) -> Weights:
    """Move the particles in place by proposals from the Gaussians, and weigh those proposals."""
    even = np.full(len(gaussians), 1 / len(gaussians))
    proposal, log_ratios = Proposal(tuple(gaussians), even, LIGHT), []
    for meeting in range(MEETINGS):
        offered = []
        for cloud, mover in zip(clouds, movers, strict=True):
            offer = mover.at(proposal.draw(len(cloud), rng))
            both = proposal.log_density(np.vstack([offer.points, cloud.points]))
            new, old = np.split(np.concatenate([offer.heights, cloud.heights]) - both, 2)
            cloud.accept(offer, new - old, rng)
            if meeting % 2:
                mover.sweep(cloud, 1.0)
            offered.append(offer.points)
            log_ratios.append(new)
        if meeting in (0, 2) and np.isfinite((last := np.hstack(log_ratios[-len(clouds) :])).max()):
            claims = np.log(proposal.shares)[:, None] + log_densities(gaussians, np.vstack(offered))
            shares = special.softmax(claims, axis=0) @ special.softmax(last)
            proposal = Proposal(tuple(gaussians), 0.8 * shares + 0.2 * even, LIGHT)
    return Weights.of(np.hstack(log_ratios[len(clouds) :]))


def _fill_tails(clouds: tuple[Particles, ...], movers: list[Mover]) -> bool:
    """Stretch until the particles stop drifting outwards, and say whether they did.

    Every run cuts a heavy tail short in the same way, so comparing the runs cannot show it.
    """

    def pooled() -> Array:
        return np.vstack([cloud.points for cloud in clouds])

    low, centre, high = np.quantile(pooled(), [0.25, 0.5, 0.75], axis=0)
    bulk = Gaussian(centre, high - low + 1e-150)
    for moves in STRETCHES:
        # The farthest particles point along the tails, whichever way those lie.
        before = bulk.pull(pooled())
        lengths = np.linalg.norm(before, axis=1, keepdims=True)
        directions = (before / (lengths + 1e-300))[np.argsort(-lengths[:, 0])[:FARTHEST]]
        for cloud, mover in zip(clouds, movers, strict=True):
            for _ in range(moves):
                mover.stretch(cloud, bulk, directions)
        drift = np.log1p(np.square(bulk.pull(pooled()))) - np.log1p(np.square(before))
        limit = -special.ndtri(FALSE_DRIFT / len(centre)) * np.linalg.norm(drift, axis=0)
        if (drift.sum(axis=0) <= limit).all():
            return True
    return False


def _found_by_luck(alone: Array, met: Array, gaussians: list[Gaussian], certain: int) -> Array:
    """A run has found a Gaussian if one of its particles lay within the central 99% of that."""
    size = alone.shape[2]
    finders = np.zeros(len(gaussians), int)
    for points in alone:
        squares = np.array([np.square(each.pull(points)).sum(axis=1) for each in gaussians])
        finders += (squares < special.chdtri(size, 0.01)).any(axis=1)
    finders[:certain] = len(alone)
    owners = log_densities(gaussians, met.reshape(-1, size)).argmax(axis=0)
    return (finders < min(LEAST_FINDERS, len(alone)))[owners].reshape(met.shape[:2])
