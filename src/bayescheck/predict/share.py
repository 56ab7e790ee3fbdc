"""A probability with its Monte Carlo error."""

from math import ceil, floor, log10
from typing import Self

import numpy as np

from bayescheck.core.arrays import Array


class Probability(float):
    """A float that also has `mcse`, its Monte Carlo standard error: zero if it was integrated."""

    mcse: float

    def __new__(cls, value: float, mcse: float = 0.0) -> Self:
        self = super().__new__(cls, value)
        self.mcse = float(mcse)
        return self

    @classmethod
    def of_draws(cls, holds: Array, effective: float) -> Self:
        """The share of draws that hold, which are worth `effective` independent ones.

        Where none or all do, the draws only show that it is near 0 or 1. It is then the mean under
        Jeffreys's prior, half a draw from the end.
        """
        share = float(np.mean(holds))
        if share in (0, 1):
            share = (share * effective + 0.5) / (effective + 1)
            return cls(share, (share * (1 - share) * 2 / (effective + 2)) ** 0.5)
        return cls(share, (share * (1 - share) / effective) ** 0.5)

    def __repr__(self) -> str:
        if not self.mcse:
            return super().__repr__()
        places = 1 - floor(log10(self.mcse))
        return f"{self:.{places}f} ± {ceil(self.mcse * 10**places) / 10**places:.{places}f}"
