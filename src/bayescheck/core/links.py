"""Links: from a parameter's natural scale to that of its linear predictor, and back."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayescheck.core.arrays import Array, Tensor
from bayescheck.core.symbolic import log_normal_cdf, log_rest, log_sigmoid


@dataclass(frozen=True)
class Link(ABC):
    name: str

    @abstractmethod
    def inverse(self, eta: Tensor, xp: Any = np) -> Tensor:
        """`xp` is NumPy or `pytensor.tensor`."""

    @abstractmethod
    def forward(self, value: Any) -> Array: ...

    def log_value(self, eta: Tensor, xp: Any = np) -> Tensor:
        return xp.log(self.inverse(eta, xp))

    def log_odds(self, eta: Tensor, xp: Any = np) -> Tensor:
        return (log_value := self.log_value(eta, xp)) - log_rest(log_value, xp)

    def log_slope(self, eta: Array) -> Array:
        """Of the inverse."""
        raise NotImplementedError

    def of(self, other: "Link", eta: Tensor, xp: Any = np) -> Tensor:
        """This link of the other's inverse, with no digits lost on the way."""
        raise NotImplementedError

    def shifted(self, values: Array, start: Array, end: Array) -> Array:
        """The values moved on the link's scale, as far as from `start` to `end`."""
        return self.inverse(self.forward(values) + self.forward(end) - self.forward(start))


class _Identity(Link):
    def inverse(self, eta: Tensor, xp: Any = np) -> Tensor:
        return eta

    def forward(self, value: Any) -> Array:
        return value

    def log_slope(self, eta: Array) -> Array:
        return np.zeros(np.shape(eta))

    def of(self, other: Link, eta: Tensor, xp: Any = np) -> Tensor:
        return other.inverse(eta, xp)


class _Log(Link):
    def inverse(self, eta: Tensor, xp: Any = np) -> Tensor:
        return xp.exp(eta)

    def forward(self, value: Any) -> Array:
        return np.log(value)

    def log_value(self, eta: Tensor, xp: Any = np) -> Tensor:
        return eta

    def log_slope(self, eta: Array) -> Array:
        return eta

    def of(self, other: Link, eta: Tensor, xp: Any = np) -> Tensor:
        return other.log_value(eta, xp)

    def shifted(self, values: Array, start: Array, end: Array) -> Array:
        return values * end / start


class _Logit(Link):
    def inverse(self, eta: Tensor, xp: Any = np) -> Tensor:
        return special.expit(eta) if xp is np else xp.sigmoid(eta)

    def forward(self, value: Any) -> Array:
        return special.logit(value)

    def log_odds(self, eta: Tensor, xp: Any = np) -> Tensor:
        return eta

    def log_slope(self, eta: Array) -> Array:
        return log_sigmoid(eta, np) + log_sigmoid(-eta, np)

    def of(self, other: Link, eta: Tensor, xp: Any = np) -> Tensor:
        return other.log_odds(eta, xp)


class _Probit(Link):
    def inverse(self, eta: Tensor, xp: Any = np) -> Tensor:
        return special.ndtr(eta) if xp is np else xp.erfc(-eta * 0.5**0.5) / 2

    def forward(self, value: Any) -> Array:
        return special.ndtri(value)

    def log_odds(self, eta: Tensor, xp: Any = np) -> Tensor:
        return log_normal_cdf(eta, xp) - log_normal_cdf(-eta, xp)

    def log_slope(self, eta: Array) -> Array:
        return -(eta**2 + np.log(2 * np.pi)) / 2


class _ComplementaryLogLog(Link):
    def inverse(self, eta: Tensor, xp: Any = np) -> Tensor:
        return -xp.expm1(-xp.exp(eta))

    def forward(self, value: Any) -> Array:
        return np.log(-np.log1p(-value))

    def log_odds(self, eta: Tensor, xp: Any = np) -> Tensor:
        return log_rest(-xp.exp(eta), xp) + xp.exp(eta)

    def log_slope(self, eta: Array) -> Array:
        return eta - np.exp(eta)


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
PROBIT: Link = _Probit("probit")
CLOGLOG: Link = _ComplementaryLogLog("cloglog")
SOFTMAX: Link = _Softmax("softmax")
BY_SUPPORT = {(0.0, 1.0): LOGIT, (0.0, np.inf): LOG}
