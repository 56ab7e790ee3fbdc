"""Drawing a model's variables forward, each given its parents."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import Ordered

from bayescheck.clock import check_time
from bayescheck.core.arrays import Array, Tensor
from bayescheck.models.user.centring import Centring
from bayescheck.models.user.forms import Chain
from bayescheck.models.user.interpreter import Interpreter
from bayescheck.models.user.variables import Variables

# A variable that cannot be drawn, such as a flat one, is scattered this far about its start.
JITTER = 2.0


class Forward:
    """A row holds the unconstrained values of `order`, which are all the free variables."""

    def __init__(self, variables: Variables, order: Sequence[Tensor]) -> None:
        self.variables, self.order, self.places = variables, order, variables.places(order)
        self._samplers: dict[Tensor, Interpreter] = {}

    def fill(self, rows: Array, rv: Tensor, rng: np.random.Generator) -> None:
        """Draw one variable in every row. Raises NotImplementedError if PyMC cannot."""
        if rv not in self._samplers:
            self._samplers[rv] = Interpreter(self.variables.expressed([self._value(rv)], rv))
        run = self._samplers[rv]
        parents = self.variables.parents(run.outputs)
        for row in rows:
            check_time()
            try:
                row[self.places[rv]] = np.ravel(run(self._given(row, parents), rng)[0])
            except (ValueError, np.linalg.LinAlgError):
                # A parent far out in its prior's tail can overflow a parameter.
                row[self.places[rv]] = np.nan

    def prior(self, count: int, rng: np.random.Generator, centring: Centring) -> Array:
        """Points in the plain coordinates. A chain gets normal steps, whatever its own are."""
        size = len(self.variables.start)
        rows = np.tile(self.variables.flatten(self.variables.initial, self.order), (count, 1))
        for rv in self._ancestors_of_the_point:
            part = rows[:, self.places[rv]]
            if type(centring.forms.get(rv)) is Chain:
                part[:] = rng.standard_normal(part.shape)
                alone = centring.as_written | {rv: centring.non_centred[rv]}
                part[:] = centring.to_plain(rows[:, :size], alone)[:, self.places[rv]]
                continue
            try:
                self.fill(rows, rv, rng)
            except NotImplementedError:
                part += rng.normal(0, JITTER, part.shape) * ("float" in rv.dtype)
        return rows[:, :size]

    @cached_property
    def _ancestors_of_the_point(self) -> list[Tensor]:
        needed = set(self.variables.continuous)
        for rv in reversed(self.variables.symbols):
            if rv in needed:
                needed.update(self.variables.parents([self.variables.terms[rv]]))
        return [rv for rv in self.variables.symbols if rv in needed]

    def _given(self, row: Array, parents: Sequence[Tensor]) -> Mapping[Tensor, Array]:
        values = np.concatenate([[], *(row[self.places[rv]] for rv in parents)])
        with np.errstate(invalid="ignore"):
            return self.variables.split(values, parents)

    def _value(self, rv: Tensor) -> Tensor:
        transform = self.variables.model.rvs_to_transforms.get(rv)
        if transform is None:
            return rv
        value = rv
        for order in self.variables.transforms(rv):
            if isinstance(order, Ordered):
                value = pt.sort(rv, axis=-1)[..., :: 1 if order.ascending else -1]
        return transform.forward(value, *rv.owner.inputs)
