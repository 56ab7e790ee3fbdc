"""What only some targets can do. Generic code asks for the capability, never for the model."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol, Self, runtime_checkable

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array
from bayescheck.core.family import Family
from bayescheck.core.predictive import Latent, Predictive
from bayescheck.core.target import Target
from bayescheck.data import Table
from bayescheck.data.algebra import Inverse
from bayescheck.errors import Failed, Unavailable

PROBED_ROWS = 8


class Predicting(Target):
    """A target whose rows each have an outcome that follows a family, given η.

    `rows` is always a frame of complete, cleaned rows: part of `table.frame`, or new ones.
    """

    table: Table
    """The columns in use. Of a streamed table it holds a sample, though `rows` counts all."""
    models_inputs: ClassVar[bool] = False
    """Whether the likelihood covers the inputs too, as naive Bayes's does."""

    @property
    @abstractmethod
    def y(self) -> Array:
        """The outcome at the table's rows, as the family takes it; classes count from 0."""

    @property
    @abstractmethod
    def family(self) -> Family: ...

    @property
    @abstractmethod
    def outcome_name(self) -> str: ...

    @property
    @abstractmethod
    def classes(self) -> tuple[str, ...]:
        """The label of each value of y for a binary or categorical outcome; else empty."""

    @property
    @abstractmethod
    def inputs(self) -> tuple[str, ...]:
        """The table's columns that prediction reads."""

    @property
    def mean_label(self) -> str:
        return self.family.mean_label(self.outcome_name, self.classes)

    @property
    def members(self) -> int:
        """About how many distributions the outcome mixes at one draw, each of which takes room."""
        return 1

    @property
    def frequencies(self) -> Array | None:
        """How many times each of the table's rows counts, if they have weights."""
        return None

    @property
    def keywords(self) -> dict[str, Array]:
        """The family's keywords that come from the table's rows."""
        return {}

    @property
    def open_inputs(self) -> tuple[str, ...]:
        """Inputs that may hold levels unseen in training."""
        return ()

    @property
    def optional_inputs(self) -> tuple[str, ...]:
        """Inputs that prediction can do without, be it a cell or the whole column."""
        return ()

    @abstractmethod
    def latent(self, values: Array, rows: pd.DataFrame) -> Latent:
        """η at the rows, with one component for each row of `values`."""

    def latent_draws(self, values: Array, rows: pd.DataFrame, rng: np.random.Generator) -> Latent:
        """Like `latent`, with what each draw leaves open drawn jointly over the rows."""
        return self.latent(values, rows)

    def predictive_at_mode(self, mode: Array) -> Predictive:
        """Prediction from a point estimate."""
        return lambda rows: self.latent(mode[None], rows)

    def probes(self, values: Array) -> dict[str, Array]:
        frame = self.table.frame
        if not self.inputs:
            return {}
        positions = np.unique(np.linspace(0, len(frame) - 1, PROBED_ROWS).astype(int))
        rows = frame.iloc[positions]
        eta = self.latent(values, rows).mean.reshape(len(values), len(rows), -1)
        classes = (
            [f" for class {label}" for label in self.classes[1:]] if eta.shape[2] > 1 else [""]
        )
        named = {"the average prediction": eta.mean(axis=1)} | {
            f"the prediction at row {row}": eta[:, at] for at, row in enumerate(rows.index)
        }
        return {
            name + suffix: draws[:, at]
            for name, draws in named.items()
            for at, suffix in enumerate(classes)
        }


class Refitting(Predicting):
    """A target that can be scored on rows that it has not seen."""

    @abstractmethod
    def refit(self, positions: Array | None = None, y: Array | None = None) -> Self:
        """The same priors and transforms on some of the rows, or on another outcome for all."""

    def reweighted(self, frequencies: Array) -> Self:
        """The same priors, with each row counted so many times. With no weights, that is 0 or 1."""
        return self.refit(np.flatnonzero(frequencies))

    def maximum_likelihood(self) -> tuple[float, int]:
        """The highest log likelihood of the rows, and how many parameters were free to reach it."""
        raise Unavailable("this model has no fixed number of parameters")

    def table_at(self, chosen: Array | slice) -> Table:
        """The table of a refit on some of the rows."""
        frame = self.table.frame.iloc[chosen]
        return replace(self.table, frame=frame, rows=replace(self.table.rows, used=len(frame)))


class KnownPriors(Target):
    @abstractmethod
    def prior_draws(self, count: int, rng: np.random.Generator) -> Array:
        """Values drawn from the prior, which must be proper."""

    @abstractmethod
    def log_priors(self, values: Array) -> dict[str, Array]:
        """The log density at each draw of every top-level prior, by its key in the description."""


@dataclass(frozen=True)
class Simulation:
    """One draw from the prior, and data drawn given it."""

    values: Array
    source: Target
    """The target whose layout `values` follows, with the inputs of the simulated data."""
    refitted: Target


class Simulating(Target):
    @abstractmethod
    def simulate(self, rng: np.random.Generator) -> Simulation: ...

    def require_simulable(self) -> None:
        """Raise `InputError` if proper priors are not enough."""


@runtime_checkable
class Reparameterised(Protocol):
    def free_variables(self, values: Array) -> dict[str, Array]:
        """Draws of the variables that `to_pymc` samples, where they are not the reported ones."""


@runtime_checkable
class CentredPriors(Protocol):
    def centre(self, values: Array) -> Array:
        """Values in which each parameter gives way to the quantity that its prior is placed on."""

    def uncentre(self, values: Array) -> Array: ...


@runtime_checkable
class OwnEffects(Protocol):
    def without_own_effects(self, values: Array, positions: Array) -> Latent:
        """η at training rows, with any effect that no other row informs left as a variance."""


@runtime_checkable
class OpenAtMode(Protocol):
    def draws_at_mode(
        self, mode: Array, rows: pd.DataFrame, count: int, rng: np.random.Generator
    ) -> Latent:
        """Joint draws of η over the rows, from what `predictive_at_mode` leaves uncertain."""


@runtime_checkable
class Transformed(Protocol):
    """A target that sees its columns through a formula."""

    def outcome_inverse(self) -> Inverse | None:
        """None if the left side cannot be undone and has no true zero."""

    def variables_at(self, rows: pd.DataFrame) -> list[tuple[str, Array]]:
        """Each numeric column, and each function such as log(x), with the name of its column."""


@runtime_checkable
class Curved(Protocol):
    """A target whose predictors hold curves, such as s(x)."""

    @property
    def curves(self) -> Mapping[str, tuple[str, ...]]:
        """The columns that each reads, by its label."""

    def curve_draws(
        self, label: str, values: Array, rows: pd.DataFrame, rng: np.random.Generator
    ) -> Array:
        """(draws, rows, classes), jointly over the rows."""

    def working_residuals(self, label: str, values: Array) -> Array:
        """(training rows, classes), on the scale of its predictor, at the draws' mean."""


@dataclass(frozen=True)
class Gap:
    """Something that no outcome could reveal, given the design."""

    sentence: str
    parameters: tuple[str, ...]


@runtime_checkable
class Identifiable(Protocol):
    def gaps(self) -> tuple[Gap, ...]: ...

    def rests_on_gaps(self, rows: pd.DataFrame) -> Array:
        """Whether each row's prediction moves with an effect that only the prior sets."""


@runtime_checkable
class MaybeImproper(Protocol):
    def require_proper(self) -> None:
        """Raise `InputError` if flat priors leave these rows with no posterior."""


@runtime_checkable
class Tallied(Protocol):
    """A target whose rows count the outcomes of a sequence. Its evidence is the sequence's."""

    def untallied(self) -> Self:
        """The same data, in rows that can be left out one at a time."""

    def log_orderings(self) -> float:
        """What turns the evidence for the sequence into that for the rows' counts."""


@runtime_checkable
class IndependentArms(Protocol):
    """A target whose parameters are independent chances, each the mean of its own rows."""

    def arm_of(self, rows: pd.DataFrame) -> Array: ...


def with_outcomes(
    source: Refitting,
    values: Array,
    rng: np.random.Generator,
    refit: Callable[[Array], Target] | None = None,
) -> Simulation:
    """Draw an outcome at each of the target's rows, given one row of values."""
    latent = source.latent_draws(values, source.table.frame, rng)
    try:
        y = source.family.sample(latent.mean, rng, **latent.given)[0]
    except ValueError:
        y = np.array(np.nan)
    if not np.isfinite(y).all():
        raise Failed("The prior gave an outcome too large to simulate; narrow the priors.")
    return Simulation(values, source, refit(y.astype(float)) if refit else source.refit(y=y))


@runtime_checkable
class Queryable(Protocol):
    """A target that models all of its columns, and so can be asked about any."""

    @property
    def nodes(self) -> tuple[str, ...]: ...

    def about(self, node: str) -> Predicting:
        """The same posterior, with that node as its outcome."""

    def query(
        self,
        values: Array,
        node: str,
        given: Mapping[str, object],
        do: Mapping[str, object],
        ends: Array,
    ) -> pd.DataFrame: ...


@runtime_checkable
class WholeRows(Protocol):
    """A target that favours no column, so that its like are ranked by their evidence."""

    def row_log_likelihoods(self, values: Array) -> Array:
        """(draws, rows), of all that each row holds."""

    def covering(self, frame: pd.DataFrame) -> Refitting:
        """With every other column of the frame, which has its rows, as an independent node."""

    def outcome_beside(self, columns: Collection[str]) -> str:
        """What to predict for rows that hold these columns."""


@runtime_checkable
class HiddenStates(Protocol):
    def decode(self, values: Array) -> pd.DataFrame:
        """For each row of the user's table, each state's chance and the likeliest one."""


@runtime_checkable
class Sequential(Protocol):
    """A target that predicts each row from earlier ones, and so is scored forward in time."""

    def times(self) -> Array:
        """Of its rows."""


@runtime_checkable
class Grouped(Protocol):
    def group_effects(self) -> dict[str, tuple[slice, tuple[str, ...]]]:
        """For each effect that varies by group: its columns in the layout, and their levels."""

    def variances(self, values: Array) -> dict[str, Array]:
        """Draws of what each grouping factor, and any normal noise, adds to a row's variance."""
