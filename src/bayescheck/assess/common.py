"""Putting models on the same rows and the same outcome, or refusing to."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array
from bayescheck.core.capabilities import Predicting, Tallied
from bayescheck.core.model import DeclaredTarget
from bayescheck.data import name_rows
from bayescheck.errors import InputError

# Outcomes that differ by less than this share of their spread were only rounded differently.
ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class Common:
    targets: dict[str, DeclaredTarget]
    """All hold the same rows, unless they were streamed."""
    positions: dict[str, Array]
    """Where the rows to score are in each target's table."""
    index: Array
    """The same rows in the user's table."""
    rows: int
    dropped: int
    notes: tuple[str, ...]


def on_common_rows(targets: Mapping[str, DeclaredTarget]) -> Common:
    targets = {
        name: target.untallied() if isinstance(target, Tallied) else target
        for name, target in targets.items()
    }
    indexes = {name: target.table.frame.index for name, target in targets.items()}
    counts = {name: target.table.rows for name, target in targets.items()}
    (first, count), *others = counts.items()
    whole = count.used + count.dropped
    for name, other in others:
        if other.used + other.dropped != whole:
            raise InputError(
                f"{first} has a table of {whole:,} rows and {name} one of "
                f"{other.used + other.dropped:,}. Models are ranked on the same rows: give them "
                "all one table."
            )
    shared = reduce(np.intersect1d, indexes.values(), indexes[first].to_numpy())
    if not len(shared):
        raise InputError(
            "No row is complete for all the models. Rank fewer of them, or fill in the values."
        )
    positions = {name: index.get_indexer(pd.Index(shared)) for name, index in indexes.items()}
    for name, _ in others:
        _require_same_outcome(first, name, targets, positions, shared)
    if any(is_streamed(target) for target in targets.values()):
        for name, other in others:
            if other != count:
                raise InputError(
                    f"{first} and {name} drop different rows for missing values, and the table is "
                    "too large to hold. Remove its incomplete rows first."
                )
        note = (
            f"The table was streamed, so scores are scaled up from a sample of {len(shared):,} of "
            f"its {count.used:,} rows, and their standard errors include that."
        )
        notes = tuple(filter(None, (count.sentence(), note)))
        return Common(targets, positions, shared, count.used, count.dropped, notes)
    reduced = [name for name, index in indexes.items() if len(index) > len(shared)]
    targets |= {name: targets[name].refit(positions[name]) for name in reduced}
    sentence = count.sentence()
    if reduced:
        columns = dict.fromkeys(column for own in counts.values() for column in own.by_column)
        sentence = (
            f"The models drop different rows for missing values in {', '.join(columns)}, so all "
            f"are fitted and ranked on the {len(shared):,} of {whole:,} rows that they share."
        )
    every = dict.fromkeys(targets, np.arange(len(shared)))
    notes = (sentence,) if sentence else ()
    return Common(targets, every, shared, len(shared), whole - len(shared), notes)


def repeats(target: Predicting) -> Array:
    return np.ones(len(target.y)) if target.frequencies is None else target.frequencies


def is_streamed(target: DeclaredTarget) -> bool:
    return target.table.rows.used > len(target.table.frame)


def _require_same_outcome(
    first: str,
    second: str,
    targets: Mapping[str, DeclaredTarget],
    positions: Mapping[str, Array],
    shared: Array,
) -> None:
    one, other = targets[first], targets[second]
    y, z = one.y[positions[first]], other.y[positions[second]]
    if one.classes and other.classes:
        same_class = pd.Index(other.classes).get_indexer(pd.Index(one.classes))
        differs = same_class[y.astype(int)] != z
    else:
        differs = np.abs(y - z) > ROUNDING * y.std()
    if differs.any() and one.outcome_name != other.outcome_name:
        raise InputError(
            f"{first} predicts {one.outcome_name} and {second} predicts {other.outcome_name}. "
            "Scores of different outcomes, or of one on different scales, cannot be compared: "
            "give the models the same left side."
        )
    own = positions[first], positions[second]
    if not np.array_equal(repeats(one)[own[0]], repeats(other)[own[1]]):
        raise InputError(
            f"{first} and {second} weigh the rows differently. Give them one `weights`."
        )
    sides, others = (
        t.keywords.get("censored", 0 * t.y)[at] for t, at in zip((one, other), own, strict=True)
    )
    if not np.array_equal(sides, others):
        raise InputError(
            f"{first} and {second} censor different rows, and a censored row's probability cannot "
            "be compared with a density. Give them the same censoring."
        )
    if (one.family.is_mass(y) != other.family.is_mass(z)).any():
        raise InputError(
            f"{first} is {one.family.name} and {second} is {other.family.name}: one gives "
            f"{one.outcome_name} a density and the other a probability, which cannot be compared. "
            "Rank families for measurements apart from those for counts and classes."
        )
    if differs.any():
        raise InputError(
            f"{first} and {second} have different values of {one.outcome_name} in "
            f"{name_rows(shared[differs])}. Models are ranked on the same outcome: give them all "
            "one table."
        )
