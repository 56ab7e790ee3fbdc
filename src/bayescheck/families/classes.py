"""Outcomes that are labels. y is a label's position among them."""

from abc import abstractmethod
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayescheck.core.arrays import Array, Tensor
from bayescheck.core.family import SOFTMAX, Family
from bayescheck.core.links import with_reference
from bayescheck.core.model import as_label
from bayescheck.core.predictive import Latent, average
from bayescheck.data import find_level
from bayescheck.errors import InputError, listing, unknown
from bayescheck.families.compress import spread_out
from bayescheck.families.counts import Binomial
from bayescheck.families.integration import about_the_peak, by_strata
from bayescheck.families.numeric import COLUMNS, Moments

MOST_CLASSES = 50
LARGEST_EXPONENT = 600
# Each label that counts as a success by default, with the failure that usually goes with it.
USUAL_SUCCESSES = {
    "1": "0",
    "true": "false",
    "yes": "no",
    "y": "n",
    "heads": "tails",
    "h": "t",
    "success": "failure",
}


class _Labelled(Family):
    def classes_of(self, outcome: pd.Series, name: str, success: str | None) -> tuple[str, ...]:
        return tuple(as_labels(outcome).cat.remove_unused_categories().cat.categories)

    def encode(
        self, outcome: pd.Series, name: str, classes: tuple[str, ...], **from_table: Any
    ) -> Array:
        labels = as_labels(outcome).cat
        return pd.Index(classes).get_indexer(labels.categories)[labels.codes].astype(float)

    def column_names(self, classes: tuple[str, ...]) -> list[str]:
        return [f"p[{label}]" for label in classes]


class Bernoulli(_Labelled, Binomial):
    """The classes are the failure and then the success."""

    name = "bernoulli"
    has_trials = has_tails = False
    checks = ("bend",)

    def pymc(self, eta: Tensor) -> Tensor:
        import pymc as pm

        return pm.Bernoulli.dist(logit_p=eta)

    def base_measure(self, y: Array) -> Array:
        return np.zeros(len(y))

    def log_density(self, y: Array, eta: Array) -> Array:
        return special.log_expit((2 * y - 1) * eta)

    def check_keys(self, *, success: object, **keys: object) -> None:
        super().check_keys(success=None, **keys)

    def classes_of(self, outcome: pd.Series, name: str, success: str | None) -> tuple[str, ...]:
        if len(labels := super().classes_of(outcome, name, success)) > 2:
            raise InputError(
                f"{name!r} must hold two values at most, a success and a failure, but holds "
                f"{listing(labels)}. For more, use the family categorical, ordinal, "
                "binomial or poisson."
            )
        return _failure_and_success(labels, name, success)

    def notes(self, name: str, classes: tuple[str, ...]) -> tuple[str, ...]:
        return (f"A success is {name} = {classes[1]}, against {classes[0]}.",)

    def facts(self, classes: tuple[str, ...]) -> dict[str, str]:
        return {"success": classes[1]}

    def mean_label(self, name: str, classes: tuple[str, ...]) -> str:
        return f"P({name} = {classes[1]})"

    def column_names(self, classes: tuple[str, ...]) -> list[str]:
        return [*COLUMNS, *super().column_names(classes)]

    def columns(self, latent: Latent, ends: Array) -> Array:
        table = super().columns(latent, ends)
        return np.column_stack([table, 1 - table[:, 0], table[:, 0]])

    def _interval(self, latent: Latent, ends: Array, moments: Moments) -> Array:
        return (1 - moments[0] < ends[:, None]).astype(float)


class Classes(_Labelled):
    """Several labels, stated by `mean`, the chance of each."""

    mean_link = SOFTMAX
    is_discrete = is_chance = predicts_classes = True

    @abstractmethod
    def mean(self, eta: Array, **given: Any) -> Array: ...

    def log_density(self, y: Array, eta: Array, **given: Any) -> Array:
        return np.log(_of_class(y, self.mean(eta, **given)))

    def cdf(self, y: Array, eta: Array, **given: Any) -> Array:
        return _of_class(y, self.mean(eta, **given).cumsum(axis=-1))

    def quantile(self, level: Any, eta: Array, **given: Any) -> Array:
        return (self.mean(eta, **given).cumsum(axis=-1)[..., :-1] < level).sum(axis=-1)

    def sample(self, eta: Array, rng: np.random.Generator, **given: Any) -> Array:
        return self.quantile(rng.uniform(size=(*eta.shape, 1)), eta, **given)

    def classes_of(self, outcome: pd.Series, name: str, success: str | None) -> tuple[str, ...]:
        if not 2 <= len(labels := super().classes_of(outcome, name, success)) <= MOST_CLASSES:
            raise InputError(
                f"The {self.name} family takes 2 to {MOST_CLASSES} classes, but {name!r} has "
                f"{len(labels)}: {listing(labels)}."
            )
        return labels

    def mean_label(self, name: str, classes: tuple[str, ...]) -> str:
        return f"P({name})"

    def centres(self, y: Array, offsets: Array, classes: tuple[str, ...]) -> Array:
        return -offsets.mean(keepdims=True)

    def linearised(self, y: Array) -> Array:
        return np.zeros(len(y))

    def recessions(self, y: Array) -> tuple[Array, Array]:
        return y > 0, y < y.max()

    def columns(self, latent: Latent, ends: Array) -> Array:
        points = spread_out(latent)
        return average(self.mean(points.mean, **points.given), points.weights)

    def _integrated(self, y: Array, latent: Latent) -> Array:
        return about_the_peak(self, y, latent)


class Categorical(Classes):
    """Labels with no order. The first is the reference."""

    name = "categorical"
    link = SOFTMAX
    has_classes = log_concave = True

    def pymc(self, eta: Tensor) -> Tensor:
        import pymc as pm
        import pytensor.tensor as pt

        return pm.Categorical.dist(logit_p=with_reference(eta, pt))

    def mean(self, eta: Array) -> Array:
        return SOFTMAX.inverse(eta)

    def log_density(self, y: Array, eta: Array) -> Array:
        return _of_class(y, special.log_softmax(with_reference(eta), axis=-1))

    def score(self, y: Array, eta: Array) -> Array:
        return (y[..., None] == np.arange(1, eta.shape[-1] + 1)) - self.mean(eta)[..., 1:]

    def information(self, eta: Array) -> Array:
        p = self.mean(eta)[..., 1:]
        return p[..., :, None] * (np.eye(p.shape[-1]) - p[..., None, :])

    def sample(self, eta: Array, rng: np.random.Generator) -> Array:
        logits = with_reference(eta)
        return np.argmax(logits + rng.gumbel(size=logits.shape), axis=-1)

    def check_keys(self, *, offset: object, **keys: object) -> None:
        super().check_keys(offset=offset, **keys)
        if offset is not None:
            raise InputError("The categorical family takes no offset.")

    def notes(self, name: str, classes: tuple[str, ...]) -> tuple[str, ...]:
        return (f"The reference class is {name} = {classes[0]}.",)

    def facts(self, classes: tuple[str, ...]) -> dict[str, str]:
        return {"reference_class": classes[0]}

    def centres(self, y: Array, offsets: Array, classes: tuple[str, ...]) -> Array:
        return SOFTMAX.forward(np.bincount(y.astype(int), minlength=len(classes)) + 0.5)

    def pit(self, y: Array, latent: Latent, rng: np.random.Generator) -> Array:
        return np.full(latent.mean.shape[:2], np.nan)

    def columns(self, latent: Latent, ends: Array) -> Array:
        latent = spread_out(latent)
        # Classes go first, since reducing over a short last axis is several times slower.
        odds, peak = np.moveaxis(latent.mean, 2, 0).copy(), np.zeros(())
        if odds.max() > LARGEST_EXPONENT:
            odds -= (peak := odds.max(axis=0).clip(0))
        odds, reference = np.exp(odds, out=odds), np.exp(-peak)
        share = 1 / len(latent.mean) if latent.weights is None else latent.weights
        scale = share / (odds.sum(axis=0) + reference)
        return np.column_stack(
            [(scale * reference).sum(axis=0), np.einsum("ckn,kn->nc", odds, scale)]
        )

    def _integrated(self, y: Array, latent: Latent) -> Array:
        return by_strata(self, y, latent)


def _of_class(y: Array, by_class: Array) -> Array:
    chosen = np.broadcast_to(y.astype(int), by_class.shape[:-1])[..., None]
    return np.take_along_axis(by_class, chosen, axis=-1)[..., 0]


def _failure_and_success(
    labels: tuple[str, ...], name: str, success: str | None
) -> tuple[str, str]:
    folded = {label.casefold(): label for label in labels}
    if success is None:
        usual = [folded[key] for key in USUAL_SUCCESSES if key in folded]
        if len(labels) == 1:
            usual += [key for key, failure in USUAL_SUCCESSES.items() if failure in folded]
            if not usual:
                raise InputError(
                    f"{name!r} holds only {labels[0]!r}. Say which label is a success, "
                    'with success = "label".'
                )
        success = usual[0] if usual else labels[1]
    elif success not in labels:
        success = find_level(success, labels) or folded.get(success.casefold(), success)
    failures = [label for label in labels if label != success]
    if len(failures) == 2:
        raise unknown(f"success level of {name}", success, labels)
    other = USUAL_SUCCESSES.get(success.casefold(), f"not {success}")
    return (failures[0] if failures else other), success


def as_labels(outcome: pd.Series) -> pd.Series:
    return outcome.astype("category").cat.rename_categories(as_label)
