"""The interface of a method."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

import numpy as np

from bayescheck.core.estimate import Estimate
from bayescheck.core.options import Options
from bayescheck.methods.workspace import Workspace

MOST_DRAWS = 1_000_000


class Method(Options, ABC):
    """A way to compute a posterior, with its options. It sees a target, and never a model."""

    name: ClassVar[str]
    longest: ClassVar[int] = 16
    """The most times its draws that it is asked for. More would slow all that reads them."""

    @abstractmethod
    def run(self, workspace: Workspace, rng: np.random.Generator) -> Estimate:
        """Raises `Unavailable` or `Failed`, with the reason. It returns no partial result."""

    @property
    def label(self) -> str:
        """What its result is called."""
        return self.name

    def after(self, earlier: Estimate) -> Self:
        """The method, set to go on from an earlier result if it can."""
        return self

    def with_more_draws(self, times: int) -> Self | None:
        """The method to try when a verdict is too noisy to give, if the user set no number."""
        draws = getattr(self, "draws", None)
        if draws is None or "draws" in self.model_fields_set:
            return None
        return self.model_copy(update={"draws": times * draws})
