"""One change of variables for all of a model's centred variables, whose settings are data.

The same compiled graph therefore serves every degree of centring, and the model as it was written.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pytensor.tensor as pt

from bayescheck.core.arrays import Array, Tensor
from bayescheck.models.user.forms import Chain, Pseudo, Rotated
from bayescheck.models.user.interpreter import substituted
from bayescheck.models.user.program import Program
from bayescheck.models.user.recognition import centred_variables
from bayescheck.models.user.variables import Variables

MOST_NOISE_SCALES = 12
# An element whose sd is a smaller share of its value rounds to its location. Its prior would then
# be flat in z, and so hold infinite mass.
RESOLUTION = 1e-14

type Settings = dict[str, Array]


@dataclass(frozen=True)
class Tuning:
    """One variable's settings."""

    rewritten: float
    """1, or 0 for the variable as it was written."""
    prior: float
    """1, or 0 to leave out its prior and so see what the rest of the model says of it."""
    precision: Array
    information: Array
    noise: Array
    """Three rows p, k and θ₀, with a column for each of `Centring.noise_scales`, θ. The
    pseudo-observations' variance is multiplied by 1 + Σ p·(exp(k·(θ - θ₀)) - 1)."""
    basis: Array | None = None

    @property
    def packed(self) -> Array:
        parts = (self.noise.ravel(), self.precision, self.information)
        return np.concatenate([[self.rewritten, self.prior], *parts])


class Centring:
    def __init__(self, variables: Variables) -> None:
        self.variables, self.forms = variables, centred_variables(variables)
        self.noise_scales = np.array(
            [
                at
                for rv, places in variables.slices.items()
                if rv not in self.forms and variables.transforms(rv) and variables.size(rv) <= 3
                for at in range(places.start, places.stop)
            ][:MOST_NOISE_SCALES],
            dtype=int,
        )
        self.symbols = {
            name: pt.tensor(name, dtype="float64", shape=array.shape)
            for name, array in self.settings(self.as_written).items()
        }

    @cached_property
    def as_written(self) -> dict[Tensor, Tuning]:
        tunings = {}
        for rv, form in self.forms.items():
            size = self.variables.size(rv)
            basis = np.eye(size) if isinstance(form, Rotated) else None
            # The rewritten value is not used but must be finite, which an explosive chain's is
            # only with pseudo-observations to hold it.
            noise = np.zeros((3, len(self.noise_scales)))
            tunings[rv] = Tuning(0.0, 1.0, np.ones(size), np.zeros(size), noise, basis)
        return tunings

    @cached_property
    def non_centred(self) -> dict[Tensor, Tuning]:
        return {
            rv: replace(tuning, rewritten=1.0, precision=0 * tuning.precision)
            for rv, tuning in self.as_written.items()
        }

    @staticmethod
    def settings(tunings: dict[Tensor, Tuning]) -> Settings:
        listed = list(enumerate(tunings.values()))
        bases = {f"basis{at}": tuning.basis for at, tuning in listed if tuning.basis is not None}
        return {f"tuning{at}": tuning.packed for at, tuning in listed} | bases

    def forward(self, point: Tensor) -> tuple[dict[Tensor, Tensor], Tensor]:
        """What each symbol is at a point in the new coordinates, and the log Jacobian."""
        values, log_jacobian = self.variables.split(point, self.variables.continuous), pt.zeros(())
        for rv, form in self.forms.items():
            symbol, (rewritten, pseudo) = self.variables.symbols[rv], self._pseudo(rv, point)
            x, slopes = substituted(form.forward(symbol, pseudo), values)
            blend = rewritten * x + (1 - rewritten) * values[symbol]
            values[symbol] = symbol.type.filter_variable(blend.astype(symbol.dtype))
            is_lost = pt.gt(rewritten * RESOLUTION * abs(x), slopes)
            log_jacobian += pt.switch(is_lost, -np.inf, rewritten * pt.log(slopes)).sum()
        return values, log_jacobian

    def prior_weights(self) -> dict[Tensor, Tensor]:
        return {rv: self.symbols[f"tuning{at}"][1] for at, rv in enumerate(self.forms)}

    def to_plain(self, points: Array, tunings: dict[Tensor, Tuning]) -> Array:
        return self._to_plain(points, self.settings(tunings))

    def from_plain(self, points: Array, tunings: dict[Tensor, Tuning]) -> Array:
        return self._from_plain(points, self.settings(tunings))

    def scales(self, points: Array, rv: Tensor) -> list[Array]:
        """At plain points: each element's prior sd, or 1 in a chain; and what multiplies it."""
        return np.split(self._scales[rv](points), 2, axis=1)

    @cached_property
    def _point(self) -> Tensor:
        return pt.tensor("point", dtype="float64", shape=self.variables.start.shape)

    @cached_property
    def _to_plain(self) -> Program:
        return Program(self._point, list(self.forward(self._point)[0].values()), self.symbols)

    @cached_property
    def _from_plain(self) -> Program:
        values = self.variables.split(self._point, self.variables.continuous)
        coordinates = dict(values)
        for rv, form in self.forms.items():
            symbol, (rewritten, pseudo) = self.variables.symbols[rv], self._pseudo(rv, self._point)
            (z,) = substituted([form.backward(symbol, pseudo)], values)
            coordinates[symbol] = pt.switch(rewritten, z, values[symbol])
        return Program(self._point, list(coordinates.values()), self.symbols)

    @cached_property
    def _scales(self) -> dict[Tensor, Program]:
        programs = {}
        for rv, form in self.forms.items():
            parts = (1.0 if isinstance(form, Chain) else form.scale, getattr(form, "factor", 1.0))
            zeros = pt.zeros(self.variables.symbols[rv].type.shape)
            programs[rv] = self.variables.program([part + zeros for part in parts])
        return programs

    def _pseudo(self, rv: Tensor, point: Tensor) -> tuple[Tensor, Pseudo]:
        at, count = list(self.forms).index(rv), len(self.noise_scales)
        packed, shape = self.symbols[f"tuning{at}"], self.variables.symbols[rv].type.shape
        share, power, origin = (packed[2 + row * count :][:count] for row in range(3))
        growth = pt.expm1(power * (point[self.noise_scales] - origin))
        variance = 1 + (share * growth).sum() if count else 1.0
        first, size = 2 + 3 * count, self.variables.size(rv)
        precision, information = (
            packed[start : start + size].reshape(shape) / variance
            for start in (first, first + size)
        )
        return packed[0], Pseudo(precision, information, self.symbols.get(f"basis{at}"))
