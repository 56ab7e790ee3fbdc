"""From terms to columns: each column of a design is a product of its factors' columns."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from math import prod

import numpy as np
import pandas as pd

from bayescheck.data import limits
from bayescheck.data.cells import bad_cell
from bayescheck.data.evaluation import require_finite
from bayescheck.data.expression import Expression
from bayescheck.data.formula import Term
from bayescheck.data.transforms import State
from bayescheck.errors import InputError, listing


def level_codes(column: pd.Series, levels: Sequence[str]) -> np.ndarray:
    """Each row's place among `levels`. Other labels count on from there, and missing is -1."""
    values = pd.Categorical(column)
    places = pd.Index(levels, dtype="str").get_indexer(values.categories)
    places[places < 0] = len(levels) + np.arange((places < 0).sum())
    return np.append(places, -1)[values.codes]


@dataclass(frozen=True)
class Factor:
    """An expression and what training fixed about it: its levels, or its basis."""

    expression: Expression
    levels: tuple[str, ...] | None = None
    states: tuple[State, ...] = ()
    basis_size: int | None = None

    def names(self, reduced: bool) -> list[str]:
        label = self.expression.label
        if self.levels is not None:
            return [f"{label}={level}" for level in self.levels[reduced:]]
        if self.basis_size is not None:
            return [f"{label}[{column + 1}]" for column in range(self.basis_size)]
        return [label]

    def width(self, reduced: bool) -> int:
        return (self.basis_size or 1) if self.levels is None else len(self.levels) - reduced

    def columns(self, frame: pd.DataFrame) -> np.ndarray:
        """One array row for each of its columns, the baseline's included."""
        if self.levels is None:
            return np.atleast_2d(self.expression.evaluate(frame, self.states).T)
        column = frame[self.expression.label]
        codes = level_codes(column, self.levels)
        if (unseen := codes >= len(self.levels)).any():
            raise bad_cell(column[unseen], f"but the model knows only {listing(self.levels)}.")
        indicators = codes == np.arange(len(self.levels))[:, None]
        return np.where(codes < 0, np.nan, indicators) if (codes < 0).any() else indicators


# Factors to multiply, each with whether its baseline is left out.
type Block = tuple[tuple[Expression, bool], ...]


@dataclass(frozen=True)
class Coding:
    """The columns for a list of terms, without the intercept's."""

    factors: Mapping[Expression, Factor]
    blocks: tuple[Block, ...]
    labels: tuple[str, ...]
    term_of: tuple[str, ...]

    @classmethod
    def of(cls, terms: Sequence[Term], factors: Mapping[Expression, Factor]) -> "Coding":
        blocks: list[Block] = []
        labels: list[str] = []
        term_of: list[str] = []
        for term, block in _full_rank_blocks(terms, factors):
            name = ":".join(factor.label for factor in term)
            width = prod(factors[factor].width(reduced) for factor, reduced in block)
            if len(labels) + width > limits.DESIGN_COLUMNS:
                raise InputError(
                    f"The term {name!r} takes the design to {len(labels) + width:,} columns, and "
                    f"the limit is {limits.DESIGN_COLUMNS:,}. Leave it out, or for a column with "
                    "many labels use a group term, as in (1 | site)."
                )
            names = [factors[factor].names(reduced) for factor, reduced in block]
            blocks.append(block)
            labels += map(":".join, product(*names))
            term_of += [name] * width
        if repeated := [label for label, count in Counter(labels).items() if count > 1]:
            raise InputError(
                f"Two terms would both be reported as {repeated[0]!r}. Remove one, or rename "
                "the column."
            )
        return cls(factors, tuple(blocks), tuple(labels), tuple(term_of))

    @property
    def baselines(self) -> dict[str, str]:
        """For each column of labels, the level that has no coefficient because it is left out."""
        reduced = (self.factors[factor] for block in self.blocks for factor, less in block if less)
        return {f.expression.label: f.levels[0] for f in reduced if f.levels is not None}

    def emptied(self) -> "Coding":
        """With no column."""
        return Coding(self.factors, (), (), ())

    @property
    def input_columns(self) -> tuple[str, ...]:
        used = (name for block in self.blocks for factor, _ in block for name in factor.columns)
        return tuple(dict.fromkeys(used))

    def matrix(self, frame: pd.DataFrame, *, with_ones: bool = False) -> np.ndarray:
        """A column for each label, column-major. A missing input gives NaN in its row."""
        out = allocate(len(frame), len(self.labels), spare=with_ones)
        out[:, : int(with_ones)] = 1
        self.fill(out[:, int(with_ones) :], frame)
        return out

    def fill(self, out: np.ndarray, frame: pd.DataFrame) -> None:
        """Write the columns into `out`, which is quickest if it is column-major."""
        used = dict.fromkeys(factor for block in self.blocks for factor, _ in block)
        values = {factor: self.factors[factor].columns(frame) for factor in used}
        place = 0
        for block in self.blocks:
            inputs = list(dict.fromkeys(name for factor, _ in block for name in factor.columns))
            for first, *rest in product(*(values[factor][reduced:] for factor, reduced in block)):
                out[:, place] = first
                if rest:
                    with np.errstate(all="ignore"):
                        out[:, place] *= prod(rest)
                    require_finite(out[:, place], frame, inputs, self.labels[place])
                place += 1


def allocate(rows: int, columns: int, spare: int = 0) -> np.ndarray:
    if rows * columns > limits.DESIGN_CELLS:
        raise InputError(
            f"The design would have {rows:,} rows by {columns:,} columns, and the limit is "
            f"{limits.DESIGN_CELLS:,} cells. Use fewer rows or terms."
        )
    return np.empty((rows, columns + spare), order="F")


def _full_rank_blocks(
    terms: Sequence[Term], factors: Mapping[Expression, Factor]
) -> Iterator[tuple[Term, Block]]:
    """Code each term so that it adds just what the earlier ones do not span, as patsy does.

    A category spans the constant and its contrasts, so a term spans one piece for each subset
    of its categories. Pieces already spanned are skipped, and a piece with the contrasts of a
    category joins the same piece without them to make that category's full set of indicators.
    """
    spanned: set[frozenset[Expression]] = set()
    for term in terms:
        categories = [factor for factor in term if factors[factor].levels is not None]
        numeric = frozenset(term).difference(categories)
        pieces: list[dict[Expression, bool]] = []
        for size in range(len(categories) + 1):
            for subset in combinations(categories, size):
                if numeric.union(subset) not in spanned:
                    spanned.add(numeric.union(subset))
                    _absorb(pieces, dict.fromkeys(numeric, False) | dict.fromkeys(subset, True))
        for piece in filter(None, pieces):
            yield term, tuple((factor, piece[factor]) for factor in term if factor in piece)


def _absorb(pieces: list[dict[Expression, bool]], new: dict[Expression, bool]) -> None:
    for piece in pieces:
        if len(new) == len(piece) + 1 and piece.items() <= new.items():
            [extra] = new.keys() - piece.keys()
            if new[extra]:
                pieces.remove(piece)
                return _absorb(pieces, new | {extra: False})
    return pieces.append(new)
