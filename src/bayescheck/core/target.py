"""The target: a model bound to its data. It is all that a method or a check sees of a model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from bayescheck.core.arrays import Array
from bayescheck.core.blueprint import Blueprint, JointMode, MarginalMode
from bayescheck.core.layout import Layout
from bayescheck.core.posterior import ExactPosterior
from bayescheck.core.verdict import Verdict
from bayescheck.data import RowCount
from bayescheck.errors import Unavailable

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True)
class Node:
    """A variable in the model's graph."""

    name: str
    parents: tuple[str, ...] = ()
    role: Literal["parameter", "observed", "input", "deterministic"] = "parameter"


@dataclass(frozen=True)
class Description:
    """What every output says of the model. All of it may hold the user's text."""

    title: str
    """Such as "Normal regression: y ~ x"."""
    priors: Mapping[str, str]
    """The priors in force, by the key that would state them."""
    graph: tuple[Node, ...]
    rows: RowCount | None = None
    notes: tuple[str, ...] = ()
    """Sentences that a reader needs, such as which level counts as a success."""
    default_priors: frozenset[str] = frozenset()
    """The keys of `priors` that the user left to us."""
    proper: bool = True
    """False when a prior is flat, so that there is no evidence and no prior draw."""
    facts: Mapping[str, object] = field(default_factory=dict)
    """What the notes say, for programs: it goes into the JSON."""
    baselines: Mapping[str, str] = field(default_factory=dict)
    """The level of each column of labels that its coefficients are measured from."""

    @property
    def baseline_sentence(self) -> str:
        levels = ", ".join(f"{column} = {level}" for column, level in self.baselines.items())
        return levels and f"Levels are compared with {levels}."

    @property
    def marked_priors(self) -> list[tuple[str, str]]:
        """Each key with its prior, which says so if it is a default."""
        return [
            (key, f"{prior} (default)" if key in self.default_priors else prior)
            for key, prior in self.priors.items()
        ]


class Target(ABC):
    @property
    @abstractmethod
    def layout(self) -> Layout: ...

    @property
    @abstractmethod
    def description(self) -> Description: ...

    @abstractmethod
    def to_pymc(self) -> "pm.Model":
        """The plain model, which defines the truth."""

    @abstractmethod
    def plain(self) -> Blueprint:
        """The plain model's density, over its own unconstrained variables."""

    def fast(self) -> Blueprint | None:
        """The same posterior in coordinates that are easier to explore, if there are any."""
        return None

    @abstractmethod
    def mode_problem(self) -> JointMode | MarginalMode:
        """Raises `Unavailable` where no mode can be had."""

    def exact(self) -> ExactPosterior:
        raise Unavailable("No closed form is known for this model.")

    def probes(self, values: Array) -> dict[str, Array]:
        """More quantities to grade, by a name fit for a sentence, each with one entry a draw."""
        return {}

    def fidelity(self, values: Array) -> Verdict:
        """Whether an approximation inside the target itself holds at these draws."""
        return Verdict("trusted")

    def refined(self, values: Array) -> "Target | None":
        """A more accurate target, if `fidelity` failed at these draws and there is room for one."""
        return None

    def findings(self, values: Array) -> tuple[Mapping[str, float], tuple[str, ...]]:
        """Figures derived from a result, such as the equivalent penalty, and notes on them."""
        return {}, ()
