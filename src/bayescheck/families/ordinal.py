"""Labels in order: P(y ≤ k) = F(cutpoint[k] − η), where F is the inverse link."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayescheck.core.arrays import Array, Tensor
from bayescheck.core.family import LOGIT, FamilyParameter, Link
from bayescheck.core.links import CLOGLOG, PROBIT
from bayescheck.core.symbolic import log_rest, log_sigmoid
from bayescheck.data import as_number, find_level, name_rows
from bayescheck.errors import InputError, listing
from bayescheck.families.classes import Classes, as_labels

# Log odds that stand for certainty, beyond the first cutpoint and the last.
CERTAIN = 1e4


class Ordinal(Classes):
    name = "ordinal"
    other_links = (PROBIT, CLOGLOG)
    parameters = (FamilyParameter("cutpoint", support=(-np.inf, np.inf), is_ordered=True),)
    log_concave = is_ordered = True
    checks = ("bend",)

    def __init__(self, link: Link = LOGIT) -> None:
        self.link = link

    def pymc(self, eta: Tensor, cutpoint: Tensor) -> Tensor:
        import pymc as pm
        import pytensor.tensor as pt

        below = self.link.inverse(cutpoint - eta[:, None], pt)
        ends = pt.zeros_like(eta)[:, None]
        return pm.Categorical.dist(p=pt.diff(pt.concatenate([ends, below, ends + 1], 1), axis=1))

    def log_terms(self, y: Tensor, eta: Tensor, cutpoint: Tensor) -> Tensor:
        import pytensor.tensor as pt

        place = y.astype("int64")
        if self.link == LOGIT:
            padded = pt.concatenate([[-CERTAIN], cutpoint, [CERTAIN]])
            inside = log_rest(padded[:-1] - padded[1:], pt)[place]
            return _between(pt, padded[place] - eta, padded[place + 1] - eta, inside)
        padded = pt.concatenate([cutpoint[:1], cutpoint, cutpoint[-1:]])
        low, high = (LOGIT.of(self.link, padded[place + up] - eta, pt) for up in (0, 1))
        low, high = pt.where(y > 0, low, -CERTAIN), pt.where(y < cutpoint.size, high, CERTAIN)
        return _between(pt, low, high, log_rest(low - high, pt))

    def _bounds(self, y: Array, eta: Array, cutpoint: Array) -> tuple[Array, Array]:
        """The cutpoints on either side of each label, less η."""
        edge = np.full((*cutpoint.shape[:-1], 1), np.inf)
        padded = np.concatenate([-edge, cutpoint, edge], axis=-1)
        shape = np.broadcast(y, padded[..., 0]).shape
        padded = np.broadcast_to(padded, (*shape, padded.shape[-1]))
        place = np.broadcast_to(y.astype(int), shape)[..., None]
        low, high = (np.take_along_axis(padded, place + up, axis=-1)[..., 0] for up in (0, 1))
        return low - eta, high - eta

    @np.errstate(all="ignore")
    def log_density(self, y: Array, eta: Array, cutpoint: Array) -> Array:
        low, high = (LOGIT.of(self.link, end) for end in self._bounds(y, eta, cutpoint))
        found = _between(np, low, high, log_rest(low - high, np))
        return np.where(np.isnan(found), -np.inf, found)

    def cdf(self, y: Array, eta: Array, cutpoint: Array) -> Array:
        return self.link.inverse(self._bounds(y, eta, cutpoint)[1])

    def mean(self, eta: Array, cutpoint: Array) -> Array:
        return np.diff(self.link.inverse(cutpoint - eta[..., None]), prepend=0, append=1).clip(0)

    @np.errstate(all="ignore")
    def score(self, y: Array, eta: Array, cutpoint: Array) -> Array:
        height = self.log_density(y, eta, cutpoint)
        low, high = (
            np.where(np.isfinite(end), np.exp(self.link.log_slope(end) - height), 0)
            for end in self._bounds(y, eta, cutpoint)
        )
        return low - high

    @np.errstate(all="ignore")
    def information(self, eta: Array, cutpoint: Array) -> Array:
        slopes = np.diff(np.exp(self.link.log_slope(cutpoint - eta[..., None])), 1, -1, 0, 0)
        return np.nan_to_num(slopes**2 / self.mean(eta, cutpoint), posinf=0).sum(axis=-1) + 1e-300

    def classes_of(self, outcome: pd.Series, name: str, success: str | None) -> tuple[str, ...]:
        labels = super().classes_of(outcome, name, success)
        if isinstance(outcome.dtype, pd.CategoricalDtype) and outcome.cat.ordered:
            return tuple(outcome.cat.categories)
        if None in (numbers := [as_number(label) for label in labels]):
            raise InputError(
                f"The labels of {name!r} have no order that can be read from them. State it from "
                f"lowest to highest, as in order = {list(labels[:6])}."
            )
        return tuple(labels[at] for at in np.argsort(np.array(numbers)))

    def notes(self, name: str, classes: tuple[str, ...]) -> tuple[str, ...]:
        return (f"The order of {name} is {' < '.join(classes)}; positive effects raise it.",)

    def facts(self, classes: tuple[str, ...]) -> dict[str, Any]:
        return {"order": list(classes)}

    def cutpoints(self, y: Array, classes: int) -> Array:
        counts = np.bincount(y.astype(int), minlength=classes) + 0.5
        return self.link.forward(counts.cumsum()[:-1] / counts.sum())

    def settled(self, y: Array, offsets: Array) -> tuple[FamilyParameter, ...]:
        """The guess is for the labels that occur, with the middle cutpoint at zero."""
        cutpoints = self.cutpoints(y, int(max(y.max(), 1)) + 1)
        return (
            replace(self.parameters[0], guess=cutpoints - cutpoints[np.abs(cutpoints).argmin()]),
        )

    def centres(self, y: Array, offsets: Array, classes: tuple[str, ...]) -> Array:
        """With the cutpoint nearest to the middle taken as zero."""
        cutpoints = self.cutpoints(y, len(classes))
        return -cutpoints[[np.abs(cutpoints).argmin()]] - offsets.mean()

    def linearised(self, y: Array) -> Array:
        return special.logit((y + 0.5) / (y.max() + 1))


def _between(xp: Any, low: Tensor, high: Tensor, inside: Tensor) -> Tensor:
    """σ(high) − σ(low) = σ(high) σ(−low) (1 − e^(low − high)), which loses no digits."""
    return log_sigmoid(high, xp) + log_sigmoid(-low, xp) + inside


def in_order(outcome: pd.Series, name: str, order: tuple[str, ...]) -> pd.Series:
    """The outcome as ordered labels, spelt as the table spells them. Some may never occur."""
    labels = as_labels(outcome).cat.remove_unused_categories()
    present = list(labels.cat.categories)
    spelt = [find_level(label, present) or label for label in order]
    if len(set(spelt)) < len(spelt):
        raise InputError(f"`order` names a label twice: {listing(order)}.")
    if len(stray := labels[~labels.isin(spelt)]):
        raise InputError(
            f"{name!r} has {stray.iloc[0]!r} in {name_rows(stray.index[:1])}, which `order` "
            f"leaves out. It lists {listing(order)}."
        )
    return labels.cat.set_categories(spelt, ordered=True)
