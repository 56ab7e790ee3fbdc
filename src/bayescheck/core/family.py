"""How an outcome is distributed, given its linear predictor η and the family's own parameters.

`given` holds those parameters on their natural scale, and any keywords from the table, such as
`trials`. They all broadcast with η, but for the last axis of a parameter that is a vector.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from math import inf
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayescheck.core.arrays import Array, Tensor
from bayescheck.core.links import IDENTITY, LOG, LOGIT, SOFTMAX, Link
from bayescheck.core.predictive import Latent, at_rows
from bayescheck.core.priors import as_prior, make_prior
from bayescheck.errors import InputError

__all__ = ["IDENTITY", "LOG", "LOGIT", "SOFTMAX", "Family", "FamilyParameter", "Link"]

STEP = 1e-5
# An expectation over the outcome is taken at these quantiles, which is good to 2%.
LEVELS = special.ndtr(np.linspace(-4.8, 4.8, 25))
TABULATED_POINTS = 256


@dataclass(frozen=True)
class FamilyParameter:
    name: str
    prior: str | None = None
    """The default. None is an exponential whose mean is the outcome's spread."""
    link: Link = LOG
    """The scale of its own predictor, if it is given a formula."""
    support: tuple[float, float] = (0, inf)
    guess: Any = 1.0
    """Where searches start. A noise scale starts from the residuals instead."""
    limit: float = 30.0
    """A value at which the family is its plain limit."""
    power: float = 1.0
    """The power of it in which the noise is nearly linear, so that like draws can be averaged."""
    labels: tuple[str, ...] = ()
    """Those of its entries, if it is a vector. Each has the prior."""
    is_ordered: bool = False
    """Whether it is a rising vector, with an entry between each two classes."""
    is_scale: bool = False
    """Whether the likelihood falls as a power of it, so that a flat prior can be proper."""

    @property
    def start(self) -> Any:
        """The guess, as the family takes it."""
        return np.full(len(self.labels), self.guess) if self.labels else self.guess

    def about(self, typical: float) -> "FamilyParameter":
        """With its log-normal default, and its guess, moved to this median."""
        prior = make_prior("LogNormal", float(np.log(typical)), as_prior(self.prior).values[1])
        return replace(self, prior=prior.text(), guess=float(typical))


class NormalForm(NamedTuple):
    """The outcome as one that is η plus normal noise, of variance sigma² + se²."""

    y: Array
    log_jacobians: Array
    se: Array | None = None


class Family(ABC):
    """Subclass one of the kinds in `bayescheck.families`. Instances are values, and never change.

    `log_density`, `cdf`, `quantile`, `moments` and `sample` come from `scipy`, and all else from
    them. So a family that SciPy lacks, or that wraps another, gives those five instead.
    """

    name: str
    link: Link
    other_links: tuple[Link, ...] = ()
    """Those that `link = ...` may name."""
    parameters: tuple[FamilyParameter, ...] = ()
    noise: str | None = None
    """The parameter that is the scale of additive noise on η, if there is one."""
    is_gaussian = False
    """Whether y is η plus normal noise, to which closed forms apply."""
    log_concave = False
    """In η. If not, the data alone can give the weights several modes, which are searched for."""
    absolute_loss = False
    """Whether the log density has a kink at y = η."""
    is_scaled = False
    """Whether η has no natural unit, so that default priors are scaled by `spread`."""
    is_ordered = False
    """Whether its classes have an order, with `cutpoints` between them."""
    is_lifetime = False
    """Whether the outcome is a time to an event, to be checked by its survival curve."""
    has_tails = False
    """Whether it can be censored or truncated."""
    is_discrete = False
    has_trials = False
    has_classes = False
    """Whether η has a last axis, with an entry for each class but the first."""
    predicts_classes = False
    """Whether the mean has a last axis, with the chance of each class."""
    is_chance = False
    """Whether the mean is a probability, and so has odds."""
    mean_link: Link = IDENTITY
    """A scale on which any shift keeps the mean within its range."""
    checks: tuple[str, ...] = ()
    """The model checks that apply, by their names in `assess.discrepancies`."""
    wider: str | None = None
    """What to do about an outcome that varies more than the family allows."""

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__qualname__}({fields})"

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return tuple(parameter.name for parameter in self.parameters)

    @property
    def parts(self) -> tuple["Family", ...]:
        """Itself, and any that it wraps."""
        return (self,)

    @abstractmethod
    def pymc(self, eta: Tensor, **given: Any) -> Tensor:
        """An unregistered distribution, such as `pm.Poisson.dist(...)`."""

    def observe(self, y: Array, eta: Tensor, **given: Any) -> Tensor:
        """The distribution of these outcomes as they were recorded."""
        return self.pymc(eta, **given)

    def log_terms(self, y: Tensor, eta: Tensor, **given: Any) -> Tensor:
        """Each row's log density as a graph, less `base_measure`."""
        import pymc as pm

        outcome = self.pymc(eta, **given)
        return pm.logp(outcome, y.astype(outcome.dtype))

    def base_measure(self, y: Array, **from_table: Any) -> Array:
        """What `log_terms` leaves out, since it is the same at every point."""
        return np.zeros(len(y))

    def scipy(self, eta: Array, **given: Any) -> Any:
        """A frozen distribution, such as `stats.poisson(...)`."""
        raise NotImplementedError(f"The {self.name} family needs a method `scipy`.")

    def log_density(self, y: Array, eta: Array, **given: Any) -> Array:
        outcome = self.scipy(eta, **given)
        return outcome.logpmf(y) if self.is_discrete else outcome.logpdf(y)

    def cdf(self, y: Array, eta: Array, **given: Any) -> Array:
        return self.scipy(eta, **given).cdf(y)

    def quantile(self, level: Any, eta: Array, **given: Any) -> Array:
        return self.scipy(eta, **given).ppf(level)

    def mass_and_density(self, y: Array, eta: Array, **given: Any) -> tuple[Array, Array]:
        return self.cdf(y, eta, **given), np.exp(self.log_density(y, eta, **given))

    def log_tail(self, xp: Any, y: Tensor, eta: Tensor, above: bool, **given: Any) -> Tensor:
        """log P(Y > y), or else log P(Y ≤ y). `xp` is NumPy or `pytensor.tensor`."""
        if xp is np:
            return getattr(self.scipy(eta, **given), "logsf" if above else "logcdf")(y)
        import pymc as pm

        outcome = self.pymc(eta, **given)
        return (pm.logccdf if above else pm.logcdf)(outcome, y.astype(outcome.dtype))

    def tail_quantile(self, chance: Array, eta: Array, **given: Any) -> Array:
        """The value that is passed with this chance."""
        return self.scipy(eta, **given).isf(chance)

    def is_mass(self, y: Array) -> Array:
        """Whether each row's likelihood is a probability, rather than a density."""
        return np.full(len(y), self.is_discrete)

    def as_normal(self, y: Array, **from_table: Any) -> NormalForm | None:
        """For a family that is the normal in disguise."""
        return None

    def moments(self, eta: Array, **given: Any) -> tuple[Array, Array]:
        """The mean and variance of y."""
        mean, variance = self.scipy(eta, **given).stats(moments="mv")
        # SciPy gives NaN for tails so heavy that there is no mean.
        return mean, np.where(np.isnan(variance), np.inf, variance)

    def sample(self, eta: Array, rng: np.random.Generator, **given: Any) -> Array:
        """One outcome for each η. A class is its position among the labels."""
        return self.scipy(eta, **given).rvs(size=eta.shape, random_state=rng)

    def mean(self, eta: Array, **given: Any) -> Array:
        """The mean function, which with trials is the rate."""
        return self.moments(eta, **given)[0] / given.get("trials", 1)

    def unit(self, eta: Array, **given: Any) -> Array | float:
        """A change in η that is neither lost on the distribution nor overwhelms it."""
        return 1.0

    def score(self, y: Array, eta: Array, **given: Any) -> Array:
        """d log p / dη."""
        step = STEP * self.unit(eta, **given)
        above, below = (self.log_density(y, eta + by, **given) for by in (step, -step))
        return (above - below) / (2 * step)

    def information(self, eta: Array, **given: Any) -> Array:
        """The variance of the score."""
        if np.size(eta) > TABULATED_POINTS and all(np.size(at) == 1 for at in given.values()):
            grid = np.quantile(eta, np.linspace(0, 1, TABULATED_POINTS))
            return np.exp(np.interp(eta, grid, np.log(self.information(grid, **given).ravel())))
        return self._mean_square(lambda y: self.score(y, eta, **given), eta, given)

    def curvature(self, y: Array, eta: Array, **given: Any) -> Array:
        """What Newton's method takes for −d² log p / dη². It is positive."""
        return self.information(eta, **given)

    def score_for(self, name: str, y: Array, eta: Array, **given: Any) -> Array:
        """The score for a scalar parameter, on the scale of its link."""
        link = self.parameters[self.parameter_names.index(name)].link
        moved = [{name: link.inverse(link.forward(given[name]) + by)} for by in (STEP, -STEP)]
        above, below = (self.log_density(y, eta, **given | change) for change in moved)
        return (above - below) / (2 * STEP)

    def information_for(self, name: str, eta: Array, **given: Any) -> Array:
        return self._mean_square(lambda y: self.score_for(name, y, eta, **given), eta, given)

    def working(self, name: str, y: Array, eta: Array, **given: Any) -> tuple[Array, Array]:
        """The score and information for a scalar parameter."""
        score = self.score_for(name, y, eta, **given)
        return score, np.broadcast_to(self.information_for(name, eta, **given), np.shape(score))

    @np.errstate(all="ignore")
    def _mean_square(self, score: Callable[[Array], Array], eta: Array, given: Any) -> Array:
        """Each node has the mass that lies nearest to it, so a few distinct counts are summed."""
        nodes = (self.quantile(level, eta, **given) for level in (*LEVELS, LEVELS[-1]))
        total, reached = np.zeros(()), np.zeros(())
        for node, following in pairwise(nodes):
            before, reached = reached, self.cdf((node + following) / 2, eta, **given)
            total = total + np.nan_to_num((reached - before) * score(node) ** 2, posinf=0, neginf=0)
        return np.maximum(total, np.finfo(float).tiny)

    def check_keys(self, *, trials: object, success: object, offset: object) -> None:
        """Refuse a declaration whose keys do not suit the family."""
        if trials is not None and not self.has_trials:
            raise InputError(f"`trials` is for the binomial family, not {self.name}.")
        if success is not None:
            raise InputError(f"`success` is for the bernoulli family, not {self.name}.")

    def classes_of(self, outcome: pd.Series, name: str, success: str | None) -> tuple[str, ...]:
        """The label of each value of y, or none if the outcome is a number."""
        return ()

    @abstractmethod
    def encode(
        self, outcome: pd.Series, name: str, classes: tuple[str, ...], **from_table: Any
    ) -> Array:
        """The outcome as the family takes it. A value that it cannot give is refused."""

    def notes(self, name: str, classes: tuple[str, ...]) -> tuple[str, ...]:
        return ()

    def facts(self, classes: tuple[str, ...]) -> dict[str, Any]:
        return {}

    def mean_label(self, name: str, classes: tuple[str, ...]) -> str:
        """What the mean function is, fit for an axis."""
        return name

    @abstractmethod
    def centres(
        self, y: Array, offsets: Array, classes: tuple[str, ...], **from_table: Any
    ) -> Array:
        """Where each of a row's linear predictors lies, less the offsets."""

    def spread(self, y: Array, offsets: Array, **from_table: Any) -> float:
        """How far η may be expected to vary."""
        return 1.0

    def settled(self, y: Array, offsets: Array, **from_table: Any) -> tuple[FamilyParameter, ...]:
        """Its parameters, with default priors and guesses that suit this outcome."""
        return self.parameters

    def cutpoints(self, y: Array, classes: int) -> Array:
        """If `is_ordered`, those that give each label its share of the rows at η = 0."""
        raise NotImplementedError

    def filled_in(self, y: Array, offsets: Array, classes: Any, **from_table: Any) -> Array:
        """The outcome that default priors are scaled to, with a guess at any that was not seen."""
        return y

    def completed(self, y: Array, latent: Latent, rng: np.random.Generator) -> tuple[Array, Latent]:
        """The outcome with a draw of any that was not seen, and η as it bears on that."""
        return y, latent

    def recorded(self, full: Array, like: Array, **from_table: Any) -> tuple[Array, dict[str, Any]]:
        """Simulated outcomes as a study `like` this would record them, and the keywords changed."""
        return full, {}

    @abstractmethod
    def linearised(self, y: Array, **from_table: Any) -> Array:
        """y roughly on the scale of η."""

    def recessions(self, y: Array, **from_table: Any) -> tuple[Array, Array] | None:
        """The rows that forbid η to fall without bound, and those that forbid it to rise.

        None where no outcome can be separated, since every row forbids both.
        """
        return None

    def allows(self, eta: Array) -> bool:
        """Whether every one of these gives a mean that the outcome can have."""
        return True

    def simulable(self, eta: Array) -> Array:
        """η drawn in from where a vague prior may put it, to where outcomes can be drawn."""
        return eta

    def pit(self, y: Array, latent: Latent, rng: np.random.Generator) -> Array:
        """P(Y < y) + u P(Y = y) at each point of η, with one uniform u for each row."""
        below = self.cdf(y, latent.mean, **latent.given)
        if not (is_mass := self.is_mass(y)).any():
            return below
        chance = np.where(is_mass, np.exp(self.log_density(y, latent.mean, **latent.given)), 0)
        return below - rng.uniform(size=len(y)) * chance

    @abstractmethod
    def column_names(self, classes: tuple[str, ...]) -> list[str]: ...

    @abstractmethod
    def columns(self, latent: Latent, ends: Array) -> Array:
        """(n, columns) of a prediction, whose intervals end at the two levels `ends`."""

    @np.errstate(all="ignore")
    def log_likelihoods(self, y: Array, latent: Latent) -> Array:
        """log ∫ p(y | η) N(η | mean, variance) dη, for each component and row."""
        found = self.log_density(y, latent.mean, **latent.given)
        if latent.variance is not None:
            variance = np.broadcast_to(latent.variance, latent.mean.shape).clip(1e-24)
            rows = np.flatnonzero(latent.open_rows)
            part = at_rows(replace(latent, variance=variance), rows)
            found[:, rows] = self._integrated(y[rows], part)
        return found

    @abstractmethod
    def _integrated(self, y: Array, latent: Latent) -> Array:
        """`log_likelihoods` where every variance is positive."""
