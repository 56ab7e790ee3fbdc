"""Changes of variables that take the funnel out of a location-scale prior.

Each element has a pseudo-observation, which stands for what the rest of the model says of it. With
its precision h, a normal prior of sd σ keeps the share w = 1 / (1 + hσ²) of the say, and

    x = w·(μ + σ²·information) + σ·√w·z

makes z standard normal at every σ. It is non-centred at h = 0, and centred as h grows. The
Jacobian is kept, so the posterior is the same whatever the pseudo-observations and the prior are.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt

from bayescheck.core.arrays import Tensor
from bayescheck.models.user.carry import carry

# For a small matrix in each of many groups, a solver's calls would cost more than the whole model.
LARGEST_UNROLLED = 5


@dataclass(frozen=True)
class Pseudo:
    """Pseudo-observations, shaped like their variable."""

    precision: Tensor
    information: Tensor
    """The precision times the observation."""
    basis: Tensor | None = None


@dataclass(frozen=True)
class Form(ABC):
    location: Tensor
    scale: Tensor
    """Each element's prior sd, given the elements before it."""

    @property
    def tensors(self) -> list[Tensor]:
        return [value for value in vars(self).values() if isinstance(value, pt.TensorVariable)]

    @abstractmethod
    def forward(self, z: Tensor, pseudo: Pseudo) -> tuple[Tensor, Tensor]:
        """The variable, and the diagonal of the Jacobian."""

    @abstractmethod
    def backward(self, x: Tensor, pseudo: Pseudo) -> Tensor: ...


def conditional(location: Tensor, scale: Tensor, pseudo: Pseudo) -> tuple[Tensor, Tensor]:
    share = 1 / (1 + pseudo.precision * scale**2)
    return share * (location + scale**2 * pseudo.information), scale * pt.sqrt(share)


class Independent(Form):
    def forward(self, z: Tensor, pseudo: Pseudo) -> tuple[Tensor, Tensor]:
        mean, sd = conditional(self.location, self.scale, pseudo)
        return mean + sd * z, sd

    def backward(self, x: Tensor, pseudo: Pseudo) -> Tensor:
        mean, sd = conditional(self.location, self.scale, pseudo)
        return (x - mean) / sd


@dataclass(frozen=True)
class Scaled(Form):
    """A variable that was written non-centred. The pseudo-observations are of factor × variable.

    Where the data are strong, that makes a funnel of its own, which centring removes.
    """

    factor: Tensor

    def forward(self, z: Tensor, pseudo: Pseudo) -> tuple[Tensor, Tensor]:
        return Independent(self.location, self.scale).forward(z, self._own(pseudo))

    def backward(self, x: Tensor, pseudo: Pseudo) -> Tensor:
        return Independent(self.location, self.scale).backward(x, self._own(pseudo))

    def _own(self, pseudo: Pseudo) -> Pseudo:
        return Pseudo(pseudo.precision * self.factor**2, pseudo.information * self.factor)


class Rotated(Form):
    """A vector with one scale, which the data see only in combinations, as in a spline.

    The prior is the same in every orthogonal basis, so we take the one that parts the data's say.
    """

    def forward(self, z: Tensor, pseudo: Pseudo) -> tuple[Tensor, Tensor]:
        turned, sd = self._turned(z, pseudo).forward(z, pseudo)
        return pseudo.basis @ turned, sd

    def backward(self, x: Tensor, pseudo: Pseudo) -> Tensor:
        return self._turned(x, pseudo).backward(x @ pseudo.basis, pseudo)

    def _turned(self, like: Tensor, pseudo: Pseudo) -> Independent:
        return Independent(pt.broadcast_to(self.location, like.shape) @ pseudo.basis, self.scale)


@dataclass(frozen=True)
class Correlated(Form):
    """Along the last axis, each element is conditioned on those before it."""

    root: Tensor
    """The Cholesky factor of the covariance."""

    def forward(self, z: Tensor, pseudo: Pseudo) -> tuple[Tensor, Tensor]:
        # With x = location + root·e, row j reads: root_jj e_j + (1 - w_j) Σ root_jk e_k = step_j.
        mean, sd = conditional(self.location, self.scale, pseudo)
        given_up = 1 - (sd / self.scale) ** 2
        size, step = z.type.shape[-1], mean - self.location + sd * z
        earlier = self.root * np.tri(size, k=-1)
        if size > LARGEST_UNROLLED:
            white = _solve(self.root + (given_up[..., None] - 1) * earlier, step)
        else:
            # Each pass settles one more element, and the last one's own value is not needed.
            white = step / self.scale
            for _ in range(size - 2):
                white = (step - given_up * _times(earlier, white)) / self.scale
        return self.location + step + (1 - given_up) * _times(earlier, white), sd

    def backward(self, x: Tensor, pseudo: Pseudo) -> Tensor:
        expected = x - self.scale * _solve(self.root, x - self.location)
        return Independent(expected, self.scale).backward(x, pseudo)


def _times(matrix: Tensor, vector: Tensor) -> Tensor:
    return (matrix * vector[..., None, :]).sum(axis=-1)


def _solve(lower: Tensor, vector: Tensor) -> Tensor:
    return pt.linalg.solve_triangular(lower, vector, lower=True, b_ndim=1)


@dataclass(frozen=True)
class Chain(Form):
    """xₜ = location + memory·xₜ₋₁ + scale·noise, with time first in all three.

    A backward information filter gathers what the later pseudo-observations say of each time.
    """

    memory: Tensor
    axis: int
    """Of time, in the variable."""

    def forward(self, z: Tensor, pseudo: Pseudo) -> tuple[Tensor, Tensor]:
        shift, gain, sd = self._steps(z, pseudo)
        step = shift + sd * self._by_time(z, z)
        return self._as_variable(step + gain * carry(step, gain), z), self._as_variable(sd, z)

    def backward(self, x: Tensor, pseudo: Pseudo) -> Tensor:
        shift, gain, sd = self._steps(x, pseudo)
        now = self._by_time(x, x)
        return self._as_variable((now - shift - gain * pt.roll(now, 1, axis=0)) / sd, x)

    def _steps(self, like: Tensor, pseudo: Pseudo) -> tuple[Tensor, Tensor, Tensor]:
        location, scale, memory = (
            pt.broadcast_to(part, self._shape(like)).reshape(self._matrix_shape(like))
            for part in (self.location, self.scale, self.memory)
        )
        precision = self._by_time(pseudo.precision, like)
        information = self._by_time(pseudo.information, like)
        variance = scale**2
        alone = 1 / (1 + variance * precision)
        precision += carry(
            memory**2 * alone * precision, (memory * alone) ** 2, variance * alone, backwards=True
        )
        gain = memory / (1 + variance * precision)
        information += carry(gain * (information - precision * location), gain, backwards=True)
        shift, sd = conditional(location, scale, Pseudo(precision, information))
        return shift, gain, sd

    def _shape(self, like: Tensor) -> tuple[int, ...]:
        sizes = list(like.type.shape)
        return (sizes.pop(self.axis), *sizes)

    def _matrix_shape(self, like: Tensor) -> tuple[int, int]:
        times, *others = self._shape(like)
        return times, int(np.prod(others))

    def _by_time(self, tensor: Tensor, like: Tensor) -> Tensor:
        return pt.moveaxis(tensor, self.axis, 0).reshape(self._matrix_shape(like))

    def _as_variable(self, matrix: Tensor, like: Tensor) -> Tensor:
        return pt.moveaxis(matrix.reshape(self._shape(like)), 0, self.axis)


class Increments(Chain):
    """The steps of a walk that was built by a cumulative sum, on which the data bear."""

    def forward(self, z: Tensor, pseudo: Pseudo) -> tuple[Tensor, Tensor]:
        shift, gain, sd = self._steps(z, pseudo)
        step = shift + sd * z[:, None]
        return (step + (gain - 1) * carry(step, gain))[:, 0], sd[:, 0]

    def backward(self, x: Tensor, pseudo: Pseudo) -> Tensor:
        return super().backward(pt.specify_shape(pt.cumsum(x), x.type.shape), pseudo)
