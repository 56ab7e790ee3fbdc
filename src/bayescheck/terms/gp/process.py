"""A Gaussian process within its model: what the other terms and the rows say of it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.gaussian import as_dense, inverse_root
from bayescheck.terms.additive import Additive, Mode
from bayescheck.terms.gp.conditional import Conditional, Reduced
from bayescheck.terms.gp.inducing import Inducing
from bayescheck.terms.search import NEWTON_TOLERANCE, expand_typically

if TYPE_CHECKING:
    from bayescheck.terms.gp.term import GaussianProcess

# No observation is taken to say less than this, in precisions of the outcome's own spread.
LEAST_INFORMATION = 1e-9
# The most points on which the true kernel is used, with and without unknown scalars.
MOST_TO_SEARCH, MOST_TO_CONDITION = 300, 2000


@dataclass(frozen=True, eq=False)
class Process:
    """Here f includes the intercept. Beside other terms, it is taken to have a flat one."""

    model: Additive
    term: "GaussianProcess"

    @property
    def inducing(self) -> Inducing:
        return self.term.inducing

    @cached_property
    def theta(self) -> slice:
        stacks = list(self.model.place_of(self.term).scalars.values())
        return slice(stacks[0].start, stacks[-1].stop)

    def positions(self, name: str) -> list[int]:
        """Where the length scales, the amplitudes or the periods are among the scalars."""
        return [
            at
            for at, slot in enumerate(self.term.kernel.slots, self.theta.start)
            if slot.name == name
        ]

    @cached_property
    def is_alone(self) -> bool:
        """Whether it and a normal, flat or scalar intercept make the whole model."""
        model, linear = self.model, self.model.linear
        is_plain = (
            not (linear.coding.labels or linear.classes)
            and linear.gaussian.is_exact
            and not any(linear.shrunk)
        )
        return (
            is_plain
            and len(model.predictors) == 1
            and model.frequencies is None
            and not model.family.predicts_classes
            and all(p.term in (linear, self.term) for p in model.placed if p.term.size)
        )

    @property
    def is_noiseless(self) -> bool:
        return self.model.noise is not None and not self.model.scalars.resting[self.model.noise]

    @property
    def level_precision(self) -> float:
        """Of the intercept's prior. Infinite where that is given, being fixed or a scalar."""
        if not self.is_alone:
            return 0.0
        return float(self.model.linear.stand_in[1][0]) if self.model.linear.size else np.inf

    def level(self, scalars: Array) -> Array:
        """The intercept where it is given, and else its prior's mean."""
        model, linear = self.model, self.model.linear
        shifts = sum(
            p.term.shift(model.scales(p, np.atleast_2d(scalars)))
            for p in model.placed
            if p.predictor is not None
        )
        level = linear.fixed[0] + linear.stand_in[0].sum() + shifts if self.is_alone else 0.0
        return np.broadcast_to(level, (len(np.atleast_2d(scalars)), 1)).reshape(scalars.shape[:-1])

    @cached_property
    def outcome(self) -> Array:
        """y less the offset."""
        return self.model.y - self.model.response.offsets(self.model.rows)

    @cached_property
    def means(self) -> Array:
        """Of that, at each point."""
        return np.bincount(self.term.index, self.outcome) / self.term.counts

    @cached_property
    def reduced(self) -> Reduced:
        within = float(np.sum((self.outcome - self.means[self.term.index]) ** 2))
        return Reduced.of(self.inducing, self.means, self.term.counts, within)

    def with_inducing(self, inducing: Inducing, modes: tuple[Mode, ...] | None = None) -> "Process":
        term = replace(self.term, inducing=inducing)
        modes = self.model.modes if modes is None else modes
        return Process(
            self.model.with_terms(lambda own: term if own is self.term else own, modes=modes), term
        )

    def at_rows(self, chosen: Array) -> "Process":
        model = self.model.at_rows(chosen)
        at = [placed.term for placed in self.model.placed].index(self.term)
        return Process(model, model.placed[at].term)  # type: ignore[arg-type]

    def completed(self) -> "Process":
        """The same with no approximation."""
        if self.inducing.envelope is None:
            return self
        return self.with_inducing(Inducing.complete(self.term.kernel, self.inducing.points))

    @cached_property
    def closest(self) -> "Process":
        """For work that needs few evaluations: with no approximation where that is cheap."""
        most = MOST_TO_SEARCH if len(self.model.searched) else MOST_TO_CONDITION
        return (
            self.completed()
            if self.model.is_gaussian and len(self.inducing.points) <= most
            else self
        )

    def conditional(self, scalars: Array) -> Conditional:
        model, level = self.model, float(self.level(scalars))
        if self.is_alone and model.is_gaussian:
            values, root = self.reduced.values, scalars[model.noise] * self.reduced.noise_root
            noise = scalars[model.noise] ** 2 * self.reduced.noise
        else:
            found, own = (
                expand_typically(model, scalars, tolerance=NEWTON_TOLERANCE),
                model.place_of(self.term).weights,
            )
            # Of several classes, the one that the rows say most of.
            known = found.information.diagonal()[own].reshape(-1, self.term.width).sum(axis=0)
            own = slice(own.start + int(known.argmax()), own.stop, self.term.width)
            floor = LEAST_INFORMATION / model.linear.unit**2 * np.eye(self.inducing.size)
            root = inverse_root(as_dense(found.information[own][:, own]) + floor)[0]
            fitted = found.weights[0] if self.is_alone and model.linear.size else level
            values, noise = (
                fitted + found.weights[own] + root @ (root.T @ found.gradient[own]),
                root @ root.T,
            )
        is_given = not len(model.searched)
        return Conditional(
            self.inducing,
            scalars[self.theta],
            level,
            self.level_precision,
            values,
            noise,
            root,
            is_given,
        )

    def log_marginal(self, scalars: Array) -> float:
        """Where it is alone under normal noise."""
        return self.conditional(scalars).log_marginal + float(
            self.reduced.log_rest(scalars[self.model.noise])
        )

    def weights(self, scalars: Array) -> Array:
        conditional = self.conditional(scalars)
        return np.r_[
            [conditional.intercept[0]][: self.model.linear.size], conditional.inducing_mean
        ]
