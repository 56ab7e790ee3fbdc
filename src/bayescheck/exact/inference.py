"""Variable elimination in a network, for many draws and rows at once.

Unknown numbers are integrated out first, for each setting of the labels that govern them. That
leaves factors over labels alone, which opt_einsum contracts.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import log, pi, prod
from typing import Any, NamedTuple

import numpy as np
import opt_einsum
from scipy import special

from bayescheck.clock import check_time
from bayescheck.core.arrays import Array
from bayescheck.core.dag import Cells, Dag, Vertex, is_known, linked
from bayescheck.core.predictive import Latent
from bayescheck.errors import InputError, listing
from bayescheck.exact.node_laws import LEAST_CHANCE, Law
from bayescheck.families.mixed import mixed_latent

MOST_CONTRACTED_CELLS = 250_000
BATCH_CELLS = 2_000_000
# Rarer patterns of gaps share one contraction, since each takes milliseconds to plan.
FEWEST_ROWS_APART = 50

type Axes = tuple[str, ...]


class Answer(NamedTuple):
    """Each is (draws, rows, cases). A case is a label, or for a number one normal of a mixture."""

    log_joint: Array
    """Of the case and all that the row holds."""
    mean: Array
    sd: Array


@dataclass(frozen=True, eq=False)
class Question:
    """What rows say of `node`. They must agree on which numbers with children are known."""

    dag: Dag
    node: str | None
    cells: Cells
    """Without the node, or any column that no row holds."""
    cut: Collection[str] = ()
    """Nodes that were set by force, and so have no factor."""
    laws: Mapping[str, Law] = field(default_factory=dict)
    """If given, each factor is averaged over its law, in place of being taken at draws."""

    @cached_property
    def _vertices(self) -> list[Vertex]:
        return self.dag.ancestry([*self.cells, *filter(None, [self.node])], self.cut)

    @cached_property
    def _free(self) -> dict[str, int]:
        """The labels that are summed over, with their sizes."""
        gapped = {n for n, at in self.cells.items() if n in self.dag.inner and (at < 0).any()}
        return {
            vertex.name: len(vertex.levels)
            for vertex in self._vertices
            if vertex.levels and (vertex.name not in self.cells or vertex.name in gapped)
        }

    @cached_property
    def unknown_numbers(self) -> set[str]:
        return {v.name for v in self._vertices if not v.levels and v.name not in self.cells}

    @cached_property
    def _factors(self) -> list[tuple[Axes, list[str], list[Vertex]]]:
        """Its labels, the numbers that are integrated out of it, and its nodes."""
        factors = []
        scopes = {v.name: self.unknown_numbers.intersection(v.family) for v in self._vertices}
        for unknown, names in linked(scopes):
            members = [self.dag.vertices[name] for name in names]
            axes = {name for member in members for name in member.family if name in self._free}
            factors.append((tuple(sorted(axes)), sorted(unknown), members))
        return factors

    @cached_property
    def _kept(self) -> Axes:
        if self.node in self._free:
            return (str(self.node),)
        return next((axes for axes, unknown, _ in self._factors if self.node in unknown), ())

    @cached_property
    def _plan(self) -> tuple[list[Axes], str, Any, int]:
        """The scopes, their equation, the order of contraction and the largest table on the way."""
        scopes = list(dict.fromkeys([(), *(axes for axes, *_ in self._factors)]))
        letters = {name: opt_einsum.get_symbol(at + 2) for at, name in enumerate(self._free)}
        *inputs, output = (
            "ab" + "".join(map(letters.__getitem__, s)) for s in [*scopes, self._kept]
        )
        equation = f"{','.join(inputs)}->{output}"
        shapes = [(1, 1, *self._shape(axes)) for axes in scopes]
        path, found = opt_einsum.contract_path(equation, *shapes, shapes=True, optimize="greedy")
        sizes = [prod(self._shape(axes)) * max(len(own), 1) ** 2 for axes, own, _ in self._factors]
        largest = max([int(found.largest_intermediate), *sizes])
        if largest > MOST_CONTRACTED_CELLS:
            raise InputError(
                f"Summing out {listing(self._free)} needs a table of {largest:,} cells, and the "
                f"limit is {MOST_CONTRACTED_CELLS:,}. Give more of them, or use fewer edges."
            )
        return scopes, equation, path, largest

    def _shape(self, axes: Axes) -> tuple[int, ...]:
        return tuple(self._free[name] for name in axes)

    def answer(self, values: Array, count: int) -> Answer:
        """For `count` rows, at each draw in `values`."""
        batch = max(1, BATCH_CELLS // self._plan[-1])
        rows = min(count, batch)
        draws, cases = max(1, batch // rows), prod(self._shape(self._kept))
        found = np.empty((1 + 2 * (self.node in self.unknown_numbers), len(values), count, cases))
        for first in range(0, len(values), draws):
            for start in range(0, count, rows):
                check_time()
                cells = {name: at[start : start + rows] for name, at in self.cells.items()}
                parts = self._contracted(values[first : first + draws], cells)
                for whole, part in zip(found, parts, strict=True):
                    whole[first : first + draws, start : start + rows] = part.reshape(
                        *part.shape[:2], cases
                    )
        return Answer(found[0], found[-2:][0], found[-1])

    @np.errstate(divide="ignore")
    def _contracted(self, values: Array, cells: Cells) -> list[Array]:
        scopes, equation, path, _ = self._plan
        logs = {axes: np.zeros((1, 1, *self._shape(axes))) for axes in scopes}
        moments: list[Array] = []
        for axes, unknown, members in self._factors:
            grid = self._grid(axes, members, cells)
            if unknown or not (members[0].levels or self.laws):
                factor, own = self._normals(values, grid, unknown, members)
                moments += own
            else:
                factor = self._single(values, grid, members[0], cells)
            logs[axes] = logs[axes] + factor
        tops = [own.max(axis=tuple(range(2, own.ndim)), keepdims=True) for own in logs.values()]
        scaled = [np.exp(own - top) for own, top in zip(logs.values(), tops, strict=True)]
        if scopes == [(), self._kept]:
            # Nothing is left to sum, so odds past the range of a float stay exact.
            log_joint = logs[self._kept] - tops[1]
        else:
            total = opt_einsum.contract(equation, *scaled, optimize=path)
            log_joint = np.log(np.maximum(total, np.finfo(float).tiny))
        shift = sum(top.reshape(*top.shape[:2], *[1] * len(self._kept)) for top in tops)
        return [*np.broadcast_arrays(log_joint + shift, *moments)]

    def _grid(self, axes: Axes, members: list[Vertex], cells: Cells) -> dict[str, Array]:
        """Cells that broadcast to (rows, *axes). A number to integrate out is zero."""
        _, *ranges = np.ix_([0], *map(range, self._shape(axes)))
        names = {name for member in members for name in member.family}
        return {
            name: cells.get(name, np.zeros(1)).reshape(-1, *[1] * len(axes)) for name in names
        } | dict(zip(axes, ranges, strict=True))

    def _single(self, values: Array, grid: Cells, vertex: Vertex, cells: Cells) -> Array:
        own = grid[vertex.name]
        if self.laws:
            factor = self.laws[vertex.name].log_predictive(grid)[None]
        else:
            table = np.log(np.maximum(values[:, self.dag.places[vertex.name]], LEAST_CHANCE))
            factor = table[:, vertex.setting(grid), own]
        if vertex.name in self._free and vertex.name in cells:
            seen = cells[vertex.name].reshape(-1, *[1] * (own.ndim - 1))
            return np.where((seen < 0) | (seen == own), factor, -np.inf)
        return factor if (known := is_known(own)).all() else np.where(known, factor, 0.0)

    def _normals(
        self, values: Array, grid: Cells, unknown: list[str], members: list[Vertex]
    ) -> tuple[Array, list[Array]]:
        """The log integral of the members' densities; and the node's mean and sd, if it is here.

        A member's standardised residual is gap + slopes·unknown, so this is least squares.
        """
        gaps, slopes, height = [], [], np.zeros(())
        for vertex in members:
            own = values[:, self.dag.places[vertex.name]][:, vertex.setting(grid)]
            known, sigma = is_known(grid[vertex.name]), own[..., -1]
            weights = {name: -own[..., at] for at, name in enumerate(vertex.numeric, 1)}
            gap = np.nan_to_num(grid[vertex.name]) - own[..., 0]
            gap = sum((weight * grid[name] for name, weight in weights.items()), gap)
            # A row that lacks a childless number has no residual for it.
            scale = (known if not known.all() else 1) / sigma
            gaps.append(gap * scale)
            slopes += [(weights | {vertex.name: 1.0}).get(name, 0.0) * scale for name in unknown]
            height = height - (scale > 0) * (np.log(sigma) + log(2 * pi) / 2)
        if not unknown:
            return height - gaps[0] ** 2 / 2, []
        gap, design = (np.stack(np.broadcast_arrays(*own), axis=-1) for own in (gaps, slopes))
        design = design.reshape(*design.shape[:-1], len(members), len(unknown))
        covariance = np.linalg.inv(design.mT @ design)
        mean = -np.matvec(covariance, np.vecmat(gap, design))
        squares = np.square(gap + np.matvec(design, mean)).sum(axis=-1)
        height = height + (np.linalg.slogdet(2 * pi * covariance)[1] - squares) / 2
        if self.node not in unknown:
            return height, []
        at = unknown.index(str(self.node))
        return height, [mean[..., at], np.sqrt(covariance[..., at, at])]


def questions(dag: Dag, node: str | None, cells: Cells) -> Iterator[tuple[Array, Question]]:
    """The rows in groups that can be answered together."""
    count = len(next(iter(cells.values())))
    known = {n: seen for n, at in cells.items() if n != node and (seen := is_known(at)).any()}
    varying = [name for name in known if name in dag.inner and not known[name].all()]
    groups = [np.arange(count)]
    if varying:
        patterns = np.column_stack([known[name] for name in varying]).astype(np.int8)
        _, group, sizes = np.unique(patterns, axis=0, return_inverse=True, return_counts=True)
        is_label = [bool(dag.vertices[name].levels) for name in varying]
        patterns[np.ix_(sizes[group] < FEWEST_ROWS_APART, is_label)] = 2
        groups = alike(patterns)
    for rows in groups:
        held = {name: cells[name][rows] for name, seen in known.items() if seen[rows].any()}
        yield rows, Question(dag, node, held)


def alike(patterns: Array) -> list[Array]:
    """The positions of each set of equal rows."""
    _, group, sizes = np.unique(patterns, axis=0, return_inverse=True, return_counts=True)
    return np.split(np.argsort(group, kind="stable"), sizes.cumsum()[:-1])


def answers(dag: Dag, node: str | None, cells: Cells, values: Array) -> Answer:
    """For rows with any gaps. Those with fewer cases are padded with impossible ones."""
    parts = [(rows, own.answer(values, len(rows))) for rows, own in questions(dag, node, cells)]
    if len(parts) == 1:
        return parts[0][1]
    cases = max(answer.log_joint.shape[2] for _, answer in parts)
    shape = len(values), sum(len(rows) for rows, _ in parts), cases
    whole = Answer(np.full(shape, -np.inf), np.zeros(shape), np.ones(shape))
    for rows, answer in parts:
        for padded, part in zip(whole, answer, strict=True):
            padded[:, rows, : part.shape[2]] = part
    return whole


def latent_of(dag: Dag, node: str, cells: Cells, values: Array) -> Latent:
    """Each draw is weighted by its p(x), which makes the mixture E[p(y, x)] / E[p(x)]."""
    log_joint, mean, sd = answers(dag, node, cells, values)
    log_rest = np.logaddexp.reduce(log_joint, axis=2)
    weights = special.softmax(log_rest, axis=0)
    if dag.vertices[node].levels:
        return Latent(logits(log_joint), weights=weights)
    parts = [Latent(mean[..., at], given={"sigma": sd[..., at]}) for at in range(mean.shape[2])]
    return mixed_latent(parts, np.exp(log_joint - log_rest[..., None]), weights)


def logits(log_joint: Array) -> Array:
    """From log p(y, x), with classes last, to each class's log odds against the first."""
    return log_joint[..., 1:] - log_joint[..., :1]
