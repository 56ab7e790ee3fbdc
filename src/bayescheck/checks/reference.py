"""A reference posterior, and the quantities on which others are graded against it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse.linalg import svds

from bayescheck.checks.chains import Mixing
from bayescheck.checks.profile import Profile
from bayescheck.core.arrays import Array
from bayescheck.core.estimate import Estimate
from bayescheck.core.target import Target

# Past this kurtosis, as for a t with 4 degrees of freedom, a sample's sd hardly converges.
HEAVY_KURTOSIS = 25.0
EXACT_DRAWS = 20_000
MOST_EXACT_NUMBERS = 4_000_000
MOST_DECOMPOSED = 300
# With fewer draws a quantity than this, the draws that chose a direction flatter its spread.
DRAWS_TO_REUSE = 300
# A smaller singular value is an exact relation among the quantities, seen through rounding.
EXACT_RELATION = 1e-9


@dataclass(frozen=True)
class Sample:
    """An estimate, with how much its draws are worth."""

    estimate: Estimate
    mixing: Mixing | None = None

    @property
    def invariant(self) -> "Sample":
        return replace(self, estimate=self.estimate.invariant)

    def profile(self, draws: Array, *, reported: bool, share: float = 1.0) -> Profile:
        """Of the reported columns, or of anything derived from the draws."""
        if self.mixing is None:
            ess = self.estimate.diagnostics.get("ess_bulk_min") or len(self.estimate.draws)
            return Profile.of(draws, ess * share, ess * share)
        bulk, tail = self.mixing.ess_bulk, self.mixing.ess_tail
        if reported:
            return Profile.of(draws, bulk, tail)
        return Profile.of(draws, bulk.min() * share, tail.min() * share)


@dataclass(frozen=True)
class Reference:
    target: Target
    title: str
    """How a sentence calls it, as in "0.4 sd from the exact posterior's"."""
    names: tuple[str, ...]
    """The reported columns, then the principal directions, then the target's probes."""
    profile: Profile
    directions: Array
    invariant: "Reference | None" = None
    """Of a symmetric posterior: the same under one labelling and sign, which shows far more."""

    @classmethod
    def of(
        cls, target: Target, sample: Sample, title: str, rng: np.random.Generator
    ) -> "Reference":
        labels, exact = target.layout.labels, sample.estimate.exact
        if exact is not None:
            count = int(np.clip(MOST_EXACT_NUMBERS // target.layout.size, 4000, EXACT_DRAWS))
            sample = Sample(Estimate("independent", exact.draws(count, rng)[None]))
        values = sample.estimate.draws
        reported = values[:, : len(labels)]
        own = sample.profile(reported, reported=True)
        own = own if exact is None else own.made_exact(exact)
        reuse = len(values) >= DRAWS_TO_REUSE * len(labels)
        chooser, judge = (reported, reported) if reuse else np.array_split(reported, 2)
        usable = np.flatnonzero(~is_heavy(own) & varies(own))
        directions = _principal_directions(chooser, usable, target.layout.distinct_columns)
        matrix = np.reshape(list(directions.values()), (len(directions), len(labels))).T
        names = [
            f"the {which} direction ({_leading(row, own, labels)})"
            for which, row in directions.items()
        ]
        along = sample.profile(judge @ matrix, reported=False, share=len(judge) / len(values))
        probes = target.probes(values)
        profile = Profile.join(
            own, along, sample.profile(_columns(probes, len(values)), reported=False)
        )
        is_folded = sample.estimate.folded is not None
        invariant = cls.of(target, sample.invariant, title, rng) if is_folded else None
        return cls(target, title, (*labels, *names, *probes), profile, matrix, invariant)

    def profile_of(self, sample: Sample) -> Profile:
        """The same quantities under another posterior."""
        values = sample.estimate.draws
        reported = values[:, : len(self.directions)]
        derived = np.hstack(
            [reported @ self.directions, _columns(self.target.probes(values), len(values))]
        )
        return Profile.join(
            sample.profile(reported, reported=True), sample.profile(derived, reported=False)
        )


def is_heavy(profile: Profile) -> Array:
    return ~np.isfinite(profile.sd) | (profile.kurtosis > HEAVY_KURTOSIS)


def varies(profile: Profile) -> Array:
    """False for a quantity that the model or the data fix, up to rounding."""
    low, _, median, _, high = profile.quantiles
    return high - low > 1e-11 * np.abs(median)


def _columns(probes: dict[str, Array], count: int) -> Array:
    return np.reshape(list(probes.values()), (len(probes), count)).T


def _principal_directions(draws: Array, usable: Array, distinct: Array) -> dict[str, Array]:
    """Of the standardised quantities, so that their units do not choose the directions.

    The narrowest is among the `distinct` columns: between a smooth function's neighbouring
    values there is nothing but jitter.
    """
    sd = draws.std(axis=0)
    usable = usable[sd[usable] > 0]
    if len(usable) < 2:
        return {}
    standard = (draws[:, usable] - draws[:, usable].mean(axis=0)) / sd[usable]
    widest, narrowest = np.zeros((2, draws.shape[1]))
    widest[usable] = svds(standard, k=1, tol=1e-3, rng=0)[2][0] / sd[usable]
    some = np.flatnonzero(np.isin(usable, distinct))
    if len(some) < 2:
        return {"widest": widest}
    some = some[np.unique(np.linspace(0, len(some) - 1, MOST_DECOMPOSED).astype(int))]
    _, singular, rows = np.linalg.svd(np.linalg.qr(standard[:, some], mode="r"), False)
    narrowest[usable[some]] = rows[singular > EXACT_RELATION * singular[0]][-1] / sd[usable[some]]
    return {"widest": widest, "narrowest": narrowest}


def _leading(direction: Array, profile: Profile, labels: tuple[str, ...]) -> str:
    loadings = np.abs(direction) * np.nan_to_num(profile.sd, posinf=0)
    first, second = np.argsort(-loadings)[:2]
    return f"led by {labels[first]} and {labels[second]}"
