"""One axis of a quadrature grid: even steps in u, stretched to reach far tails in a few nodes."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, floor

import numpy as np
from scipy.optimize.elementwise import find_root

from bayescheck.core.arrays import Array

# Steps are nearly even within this many sds of a peak, and grow geometrically beyond.
EVEN_WITHIN = 3.0
FIRST_STEP = 0.4
FIRST_REACH = 5.0


@dataclass(frozen=True)
class Axis:
    """Nodes at u = step · (first, ..., last), where u(x) = Σ c asinh((x - centre) / (c width)).

    The sum has a term for each peak, so that nodes crowd about all of them.
    """

    centres: Array
    widths: Array
    step: float = FIRST_STEP
    first: int = 0
    last: int = 0

    @classmethod
    def covering(cls, centres: Array, sds: Array, widths: Array) -> "Axis":
        """An axis that spans each peak's `sds` and resolves its `widths`."""
        axis = cls(centres[:1], widths[:1])
        for centre, width in zip(centres[1:], widths[1:], strict=True):
            if axis.slope(centre) > 2 * width:
                axis = cls(np.append(axis.centres, centre), np.append(axis.widths, width))
        low = axis.flatten(centres - FIRST_REACH * sds).min()
        high = axis.flatten(centres + FIRST_REACH * sds).max()
        return replace(axis, first=floor(low / axis.step), last=ceil(high / axis.step))

    def __len__(self) -> int:
        return self.last - self.first + 1

    @cached_property
    def nodes(self) -> Array:
        return self.at(np.arange(len(self)))

    def halved(self) -> "Axis":
        return replace(self, step=self.step / 2, first=2 * self.first, last=2 * self.last)

    def widened(self, below: int, above: int) -> "Axis":
        return replace(self, first=self.first - below, last=self.last + above)

    def at(self, index: Array) -> Array:
        """x at positions counted from the first node, which need not be whole."""
        u = (self.first + index) * self.step
        even_share = np.sinh(u[..., None] / (EVEN_WITHIN * len(self.centres)))
        each = self.centres + EVEN_WITHIN * self.widths * even_share
        if len(self.centres) == 1:
            return each[..., 0]
        # Some term of the sum is at most an even share of u, and some at least that.
        margin = self.widths.min() + 1e-9 * np.abs(each).max(axis=-1)
        bracket = each.min(axis=-1) - margin, each.max(axis=-1) + margin
        return find_root(lambda x, u: self.flatten(x) - u, bracket, args=(u,)).x

    def flatten(self, x: Array) -> Array:
        """u(x)."""
        scaled = (x[..., None] - self.centres) / (EVEN_WITHIN * self.widths)
        return EVEN_WITHIN * np.arcsinh(scaled).sum(axis=-1)

    def slope(self, x: Array) -> Array:
        """dx/du."""
        each = np.hypot(self.widths, (x[..., None] - self.centres) / EVEN_WITHIN)
        return 1 / (1 / each).sum(axis=-1)
