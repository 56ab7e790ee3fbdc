"""The parameters of hidden states: each state's own, and the chances of being in them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.layout import Layout, Variable


@dataclass(frozen=True, eq=False)
class Sequences:
    """Every time step of every sequence, end to end."""

    row_at: Array
    """The row that was seen at each step, or -1."""
    starts: Array
    """Whether a sequence begins there."""


@dataclass(frozen=True, eq=False)
class States:
    """*Chances* are (draws, simplexes, states): a mixture's shares; or an HMM's initial chances,
    and then its transitions from each state."""

    within: Layout
    count: int
    is_markov: bool

    @property
    def simplexes(self) -> int:
        return 1 + self.count * self.is_markov

    @cached_property
    def layout(self) -> Layout:
        numbers = tuple(range(1, self.count + 1))
        state = {"state": tuple(f"state={number}" for number in numbers)}
        variables = [replace(own, coords={**own.coords, **state}) for own in self.within.variables]
        if self.is_markov:
            moves = {"from_state": numbers, "to_state": numbers}
            variables += [Variable("initial", state), Variable("transition", moves)]
        variables.append(Variable("share", state))
        # A lone state's chances are all 1.
        own = len(self.within.variables)
        variables[own:] = [replace(each, reported=self.count > 1) for each in variables[own:]]
        return Layout(tuple(variables))

    def split(self, values: Array) -> tuple[list[Array], Array]:
        """Each state's values in its own layout, and the chances."""
        rows, size = values.reshape(len(values), -1, self.count), self.within.size
        return list(np.moveaxis(rows[:, :size], 2, 0)), rows[:, size : size + self.simplexes]

    def ordered(self, members: list[Array], chances: Array) -> Array:
        """Values in which the states count by their first parameter, which is any intercept."""
        rows = np.concatenate([np.stack(members, axis=2), chances], axis=1)
        order, size = np.argsort(rows[:, 0], axis=1), self.within.size + 1
        rows = np.take_along_axis(rows, order[:, None], axis=2)
        if self.is_markov:
            moves = np.take_along_axis(rows[:, size:], order[:, :, None], axis=1)
            rows = np.concatenate([rows[:, :size], moves, stationary(moves)[:, None]], axis=1)
        return rows.reshape(len(rows), self.layout.size)


def stationary(moves: Array) -> Array:
    """The long-run share of each state. A trace of leakage keeps it defined for any chain."""
    size = moves.shape[-1]
    system = np.eye(size) * (1 + 1e-14) - np.nan_to_num(moves).mT + 1
    return np.linalg.solve(system, np.ones(size)).clip(0, 1)


def dirichlet(concentration: Array, rng: np.random.Generator) -> Array:
    """Along the last axis. Gammas are drawn as logs, since those of a small shape underflow."""
    logs = np.log(rng.standard_gamma(concentration + 1))
    logs -= rng.standard_exponential(concentration.shape) / concentration
    gammas = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return gammas / gammas.sum(axis=-1, keepdims=True)


def pick(chances: Array, rng: np.random.Generator) -> Array:
    """One place along the last axis, with these chances."""
    below = chances.cumsum(axis=-1)[..., :-1]
    return (below < rng.uniform(size=(*chances.shape[:-1], 1))).sum(axis=-1)
