"""An outcome that follows one of several members of a family, each with some chance."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayescheck.core.arrays import Array, Tensor
from bayescheck.core.family import Family
from bayescheck.core.predictive import Latent, average, varies
from bayescheck.core.states import pick
from bayescheck.families.quantiles import point_ends

SHARE, GAP = "@share", "@gap"
# Enough halvings to close any bracket of doubles to a billionth of its width.
HALVINGS = 30
# What a family says of its outcomes, which is as true of a mixture of its members.
TRAITS = (
    *("name", "link", "mean_link", "noise", "is_discrete", "is_chance"),
    *("has_trials", "has_classes", "predicts_classes"),
)


def mixed_latent(parts: Sequence[Latent], shares: Array, weights: Array | None = None) -> Latent:
    """η is the members' average, and each has keys for its share, gap from η and parameters.

    `shares` is (draws, rows, members). Keywords from the table are kept once, as they are.
    """
    shares = np.broadcast_to(shares, (*parts[0].mean.shape[:2], len(parts)))
    eta = sum(_like(shares[..., at], part.mean) * part.mean for at, part in enumerate(parts))
    given = {name: value for name, value in parts[0].given.items() if np.ndim(value) < 2}
    for at, part in enumerate(parts):
        own = {name: value for name, value in part.given.items() if np.ndim(value) >= 2}
        own |= {SHARE: shares[..., at], GAP: part.mean - eta}
        given |= {f"{at}:{name}": value for name, value in own.items()}
    return Latent(np.asarray(eta), given=given, weights=weights)


def _members(eta: Array, given: Mapping[str, Any]) -> Iterator[tuple[Array, Array, dict[str, Any]]]:
    """Each one's share, η and keywords."""
    common = {name: value for name, value in given.items() if ":" not in name}
    members: dict[str, dict[str, Any]] = {}
    for key in (key for key in given if key not in common):
        at, _, name = key.partition(":")
        members.setdefault(at, {})[name] = given[key]
    for own in members.values():
        yield own.pop(SHARE), eta + own.pop(GAP), common | own


def _like(share: Array, values: Array) -> Array:
    return share.reshape(*share.shape, *[1] * (values.ndim - share.ndim))


class Mixed(Family):
    """It takes the keywords of `mixed_latent`. It predicts and scores, but is never fitted."""

    def __init__(self, member: Family) -> None:
        self.member = member
        vars(self).update({trait: getattr(member, trait) for trait in TRAITS})

    def pymc(self, eta: Tensor, **given: Any) -> Tensor:
        raise NotImplementedError("A model sums out its own hidden states.")

    def _averaged(self, method: str, *first: Any, eta: Array, given: Any) -> Array:
        each = (
            (share, getattr(self.member, method)(*first, own, **keywords))
            for share, own, keywords in _members(eta, given)
        )
        return np.asarray(sum(_like(share, found) * found for share, found in each))

    @np.errstate(divide="ignore")
    def log_density(self, y: Array, eta: Array, **given: Any) -> Array:
        each = [
            np.log(share) + self.member.log_density(y, own, **keywords)
            for share, own, keywords in _members(eta, given)
        ]
        return special.logsumexp(each, axis=0)

    def cdf(self, y: Array, eta: Array, **given: Any) -> Array:
        return self._averaged("cdf", y, eta=eta, given=given)

    def mean(self, eta: Array, **given: Any) -> Array:
        return self._averaged("mean", eta=eta, given=given)

    def quantile(self, level: float, eta: Array, **given: Any) -> Array:
        """It lies between the members' own."""
        ends = [self.member.quantile(level, own, **rest) for _, own, rest in _members(eta, given)]
        low, high = np.min(ends, axis=0).astype(float), np.max(ends, axis=0).astype(float)
        for _ in range(HALVINGS):
            middle = np.floor((low + high) / 2) if self.is_discrete else (low + high) / 2
            is_past = self.cdf(middle, eta, **given) >= level
            low, high = np.where(is_past, low, middle), np.where(is_past, middle, high)
        return high

    def moments(self, eta: Array, **given: Any) -> tuple[Array, Array]:
        each = [(at, *self.member.moments(own, **rest)) for at, own, rest in _members(eta, given)]
        mean = np.asarray(sum(_like(share, own) * own for share, own, _ in each))
        spreads = (_like(at, own) * (noise + (own - mean) ** 2) for at, own, noise in each)
        return mean, np.asarray(sum(spreads))

    def sample(self, eta: Array, rng: np.random.Generator, **given: Any) -> Array:
        shape = eta.shape[:-1] if self.has_classes else eta.shape
        left, drawn = rng.uniform(size=shape), np.zeros(shape)
        for share, own, keywords in _members(eta, given):
            drawn = np.where(left >= 0, self.member.sample(own, rng, **keywords), drawn)
            left = left - share
        return drawn

    def is_mass(self, y: Array) -> Array:
        return self.member.is_mass(y)

    def pit(self, y: Array, latent: Latent, rng: np.random.Generator) -> Array:
        """A row's uniform is the same for every member."""
        seed = rng.integers(2**63)
        each = (
            share * self.member.pit(y, Latent(eta, given=given), np.random.default_rng(seed))
            for share, eta, given in _members(latent.mean, latent.given)
        )
        return np.asarray(sum(each))

    def completed(self, y: Array, latent: Latent, rng: np.random.Generator) -> tuple[Array, Latent]:
        """What was not seen comes from a member that is drawn given what was."""
        if len(self.member.parts) == 1:
            return y, latent
        shares, etas, keywords = zip(*_members(latent.mean, latent.given), strict=True)
        parts = [Latent(eta, given=given) for eta, given in zip(etas, keywords, strict=True)]
        heights = [self.member.log_likelihoods(y, part.components(slice(1)))[0] for part in parts]
        chances = np.stack(shares, axis=2)
        drawn = pick(special.softmax(np.log(chances[0] + 1e-300) + np.transpose(heights), 1), rng)
        filled, full = zip(*(self.member.completed(y, part, rng) for part in parts), strict=True)
        return np.choose(drawn, filled), mixed_latent(full, chances, latent.weights)

    def simulable(self, eta: Array) -> Array:
        return self.member.simulable(eta)

    def column_names(self, classes: tuple[str, ...]) -> list[str]:
        return self.member.column_names(classes)

    def columns(self, latent: Latent, ends: Array) -> Array:
        """The outcome mixes every member of every draw, but not knowing which is noise."""
        table = self.member.columns(_flattened(latent), ends)
        if self.predicts_classes:
            return table
        names, weights = self.column_names(("", "")), latent.weights
        means = self.mean(latent.mean, **latent.given)
        noise = self.moments(latent.mean, **latent.given)[1] / latent.trials**2
        lower, upper = point_ends(means, weights, ends)
        for name, column in {
            "sd_epistemic": np.sqrt(average((means - average(means, weights)) ** 2, weights)),
            "sd_aleatoric": np.sqrt(average(noise, weights)),
            "mean_lower": lower,
            "mean_upper": upper,
        }.items():
            table[:, names.index(name)] = column
        return table

    def mean_label(self, name: str, classes: tuple[str, ...]) -> str:
        return self.member.mean_label(name, classes)

    def encode(self, outcome: pd.Series, name: str, classes: tuple[str, ...], **rest: Any) -> Array:
        return self.member.encode(outcome, name, classes, **rest)

    def centres(self, y: Array, offsets: Array, classes: tuple[str, ...], **rest: Any) -> Array:
        return self.member.centres(y, offsets, classes, **rest)

    def linearised(self, y: Array, **from_table: Any) -> Array:
        return self.member.linearised(y, **from_table)

    def _integrated(self, y: Array, latent: Latent) -> Array:
        raise NotImplementedError("A mixture's η is never left open.")


def _flattened(latent: Latent) -> Latent:
    """The member's own latent, with a component for each member of each draw."""
    shares, etas, keywords = zip(*_members(latent.mean, latent.given), strict=True)
    count = len(latent.mean)
    weights = np.concatenate(
        [at * (1 / count if latent.weights is None else latent.weights) for at in shares]
    )
    given = {
        name: np.concatenate([own[name] for own in keywords])
        if varies(value) or (count == 1 and np.ndim(value) >= 2)
        else value
        for name, value in keywords[0].items()
    }
    return Latent(np.concatenate(etas), given=given, weights=weights)
