"""What the rows of a hidden Markov model say of its states, for many draws at once."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from bayescheck.clock import check_time
from bayescheck.core.arrays import Array
from bayescheck.core.states import Sequences

BLOCK = 128
# Keeps a step that a mode rules out altogether from dividing by zero.
FLOOR = 1e-300


@dataclass(frozen=True, eq=False)
class Filter:
    """It keeps its state only between blocks of steps, so memory grows slowly with the rows."""

    sequences: Sequences
    chances: Array
    emissions: Callable[[Array], Array]
    """From positions of rows to their log densities, (draws, rows, states)."""
    _entering: list[Array] = field(default_factory=list)

    def _logs(self, block: int) -> Array:
        """(steps, draws, states), and zero in a gap."""
        check_time()
        rows = self.sequences.row_at[block * BLOCK :][:BLOCK]
        logs = np.zeros((len(rows), *self.chances[:, 0].shape))
        if (rows >= 0).any():
            logs[rows >= 0] = np.moveaxis(self.emissions(rows[rows >= 0]), 1, 0)
        return np.nan_to_num(logs, nan=-1e300).clip(-1e300)

    def _through(self, block: int) -> tuple[Array, Array]:
        """Each step's chances before and after its own row is seen."""
        if not self._entering:
            self._entering.append(self.chances[:, 0])
        while len(self._entering) <= block:
            self._through(len(self._entering) - 1)
        logs, ahead = self._logs(block), self._entering[block]
        after = np.exp(logs - logs.max(axis=2, keepdims=True))
        before, ones = np.empty_like(after), np.ones((after.shape[2], 1))
        for at, starts in enumerate(self.sequences.starts[block * BLOCK :][:BLOCK]):
            before[at] = self.chances[:, 0] if starts else ahead
            after[at] *= before[at] + FLOOR
            after[at] /= after[at] @ ones
            ahead = np.einsum("dj,djk->dk", after[at], self.chances[:, 1:])
        if len(self._entering) == block + 1:
            self._entering.append(ahead)
        return before, after

    def predicted(self, slots: Array, later: Array) -> Array:
        """(draws, rows, states), so many steps after each slot, given all that came before then."""
        found = np.empty((len(slots), *self.chances[:, 0].shape))
        for block in np.unique(slots // BLOCK):
            here, (before, after) = slots // BLOCK == block, self._through(block)
            at = slots[here] % BLOCK
            found[here] = np.where(later[here, None, None] > 0, after[at], before[at])
        for steps in np.unique(later[later > 0]):
            power = np.linalg.matrix_power(self.chances[:, 1:], steps)
            found[later == steps] = np.vecmat(found[later == steps], power)
        return np.moveaxis(found, 0, 1)

    def decoded(self) -> tuple[Array, Array]:
        """Each step's chances given every row, averaged over the draws; and the likeliest path.

        That is Viterbi's, under the posterior mean of the log of the path's joint density.
        """
        starts, moves = self.sequences.starts, self.chances[:, 1:]
        smoothed, logs = np.empty((2, len(starts), moves.shape[2]))
        ratio = None
        for block in reversed(range(-(-len(starts) // BLOCK))):
            (before, after), first = self._through(block), block * BLOCK
            for at in reversed(range(len(after))):
                if ratio is not None:
                    after[at] *= np.einsum("djk,dk->dj", moves, ratio)
                ratio = None if starts[first + at] else after[at] / (before[at] + FLOOR)
            smoothed[first:][:BLOCK] = after.mean(axis=1)
            logs[first:][:BLOCK] = self._logs(block).mean(axis=1)
        return smoothed, viterbi(logs, np.log(self.chances + FLOOR).mean(axis=0), starts)


def viterbi(logs: Array, log_chances: Array, starts: Array) -> Array:
    best, came_from = np.zeros(logs.shape[1]), np.empty(logs.shape, int)
    for at, own in enumerate(logs):
        ways = best[:, None] + (log_chances[:1] if starts[at] else log_chances[1:])
        came_from[at], best = ways.argmax(axis=0), ways.max(axis=0) + own
    path = np.full(len(logs), best.argmax())
    for at in range(len(logs) - 1, 0, -1):
        path[at - 1] = came_from[at, path[at]]
    return path
