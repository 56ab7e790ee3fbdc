"""Links: from a parameter's natural scale to that of its linear predictor, and back."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayescheck.core.arrays import Array, Tensor


@dataclass(frozen=True)
class Link(ABC):
    name: str

    @abstractmethod
    def inverse(self, eta: Tensor, xp: Any = np) -> Tensor:
        """`xp` is NumPy or `pytensor.tensor`."""

    @abstractmethod
    def forward(self, value: Any) -> Array: ...

    def shifted(self, values: Array, start: Array, end: Array) -> Array:
        """The values moved on the link's scale, as far as from `start` to `end`."""
        return self.inverse(self.forward(values) + self.forward(end) - self.forward(start))


class _Identity(Link):
    def inverse(self, eta: Tensor, xp: Any = np) -> Tensor:
        return eta

    def forward(self, value: Any) -> Array:
        return value


class _Log(Link):
    def inverse(self, eta: Tensor, xp: Any = np) -> Tensor:
        return xp.exp(eta)

    def forward(self, value: Any) -> Array:
        return np.log(value)

    def shifted(self, values: Array, start: Array, end: Array) -> Array:
        return values * end / start


class _Logit(Link):
    def inverse(self, eta: Tensor, xp: Any = np) -> Tensor:
        return special.expit(eta) if xp is np else xp.sigmoid(eta)

    def forward(self, value: Any) -> Array:
        return special.logit(value)


class _Softmax(Link):
    """Classes lie along the last axis. The first is the reference, and has no predictor."""

    def inverse(self, eta: Tensor, xp: Any = np) -> Tensor:
        return (special if xp is np else xp.special).softmax(with_reference(eta, xp), axis=-1)

    def forward(self, value: Any) -> Array:
        return np.log(value[..., 1:] / value[..., :1])

    def shifted(self, values: Array, start: Array, end: Array) -> Array:
        scaled = values * end / start
        return scaled / scaled.sum(axis=-1, keepdims=True)


def with_reference(eta: Tensor, xp: Any = np) -> Tensor:
    """Put the reference class's zero before the other classes' logits."""
    return xp.concatenate([xp.zeros_like(eta[..., :1]), eta], axis=-1)


IDENTITY: Link = _Identity("identity")
LOG: Link = _Log("log")
LOGIT: Link = _Logit("logit")
SOFTMAX: Link = _Softmax("softmax")
