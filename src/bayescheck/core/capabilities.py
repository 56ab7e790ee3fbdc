"""What only some targets can do. Generic code asks for the capability, never for the model."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array
from bayescheck.core.model import DeclaredTarget
from bayescheck.core.predictive import Latent
from bayescheck.data.algebra import Inverse
from bayescheck.errors import Failed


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

    def untallied(self) -> DeclaredTarget:
        """The same data, in rows that can be left out one at a time."""

    def log_orderings(self) -> float:
        """What turns the evidence for the sequence into that for the rows' counts."""


@runtime_checkable
class IndependentArms(Protocol):
    """A target whose parameters are independent chances, each the mean of its own rows."""

    def arm_of(self, rows: pd.DataFrame) -> Array: ...


@dataclass(frozen=True)
class Simulation:
    """One draw from the prior, and a table drawn given it."""

    values: Array
    source: DeclaredTarget
    """The target whose layout `values` follows, with the inputs of the simulated table."""
    refitted: DeclaredTarget


def with_outcomes(source: DeclaredTarget, values: Array, rng: np.random.Generator) -> Simulation:
    """Draw an outcome at each of the target's rows, given one row of values."""
    latent = source.latent_draws(values, source.table.frame, rng)
    try:
        y = source.family.sample(latent.mean, rng, **latent.given)[0]
    except ValueError:
        y = np.array(np.nan)
    if not np.isfinite(y).all():
        raise Failed("The prior gave an outcome too large to simulate; narrow the priors.")
    return Simulation(values, source, source.refit(y=y))


@runtime_checkable
class Simulating(Protocol):
    """A target for which drawing parameters and then outcomes in place is not a simulation."""

    def simulate(self, rng: np.random.Generator) -> Simulation: ...
