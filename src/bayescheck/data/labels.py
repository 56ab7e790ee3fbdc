"""Category labels: which cells are missing, which are the same label, and their order."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from bayescheck.data.sources import tidy

# Case matters here: "Na" is sodium, "Nan" is a name, and "None" is a treatment arm.
MISSING_LABELS = frozenset(
    {"", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NaT", "NULL", "null", r"\N", "?", "-"}
    | {"#N/A", "#REF!", "#DIV/0!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"}
)
# Among numbers or dates these cannot be labels, so any case will do.
MISSING_VALUES = frozenset(
    {spelling.lower() for spelling in MISSING_LABELS}
    | {"none", "nil", "missing", "unknown", "n.a.", "(blank)", ".", "..", "--", "–", "—"}
)
TRUTH = {"no": False, "yes": True, "false": False, "true": True}

_PLACE = re.compile(r"[A-Z]{2}|(?i:africa|apac|asia|emea|europe|latam)")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_INVISIBLE = re.compile("[\0\u00ad\u200b\u200e\u200f\ufeff]")
_WHOLE = re.compile(r"(-?[0-9]+)\.0*")


def as_number(label: str) -> float | None:
    return float(label) if _NUMBER.fullmatch(label) else None


def spell(value: object) -> str:
    """A cell as a label, the same whether it arrived as 2, 2.0 or "2.0"."""
    text = tidy(str(value))
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else text


def is_missing_label(label: str, stated: Collection[str]) -> bool:
    """Stating the blank cell makes the stated spellings the only ones."""
    return label in stated or ("" not in stated and label in MISSING_LABELS)


def levels_among(spellings: Iterable[str], stated_missing: Collection[str]) -> list[str]:
    """The levels that a column's distinct cells stand for, sorted by number or else by text."""
    cells = set(spellings).difference(stated_missing)
    labels = {cell for cell in cells if not is_missing_label(cell, stated_missing)}
    folded = {label.lower() for label in labels}
    if folded <= TRUTH.keys():
        pair = ("false", "true") if folded <= {"false", "true"} else ("no", "yes")
        return sorted({pair[TRUTH[label]] for label in folded})
    if "NA" in cells and any(map(_PLACE.fullmatch, labels)):
        labels.add("NA")
    if "-" in cells and "+" in cells:
        labels.add("-")
    if all(map(_NUMBER.fullmatch, labels)):
        return sorted(labels, key=lambda label: (float(label), label))
    return sorted(labels)


def in_order(levels: Sequence[str], order: Sequence[str]) -> list[str]:
    """The levels that `order` spells, and then any others."""
    places = [place for place in find_levels(order, levels) if place >= 0]
    return list(dict.fromkeys([*(levels[place] for place in places), *levels]))


def near_twins(levels: Iterable[str]) -> tuple[str, str] | None:
    """Two labels that differ only in case, spacing, an invisible character or a final full stop."""
    seen: dict[str, str] = {}
    for level in levels:
        plain = _INVISIBLE.sub("", unicodedata.normalize("NFKC", level))
        key = " ".join(plain.casefold().rstrip(".").split())
        # Pairs of letters are codes, such as the genotypes AA, Aa and aa.
        if len(key) != 2 and seen.setdefault(key, level) != level:
            return seen[key], level
    return None


def find_levels(labels: Iterable[str], levels: Sequence[str]) -> list[int]:
    """The place of each label among the levels, or -1.

    A yes/no column also takes true/false and 1/0, and 0.50 finds the level 0.5.
    """
    places = {level: place for place, level in enumerate(levels)}
    found = {label: places.get(label, -1) for label in labels}
    if -1 in found.values():
        meanings = [_meaning(level) for level in levels]
        by_meaning = {meaning: place for place, meaning in enumerate(meanings)}
        # Levels such as 1.1 and 1.10 are told apart by their spelling alone.
        if len(by_meaning) == len(levels):
            found = {
                label: place if place >= 0 else by_meaning.get(_meaning(label), -1)
                for label, place in found.items()
            }
    return [found[label] for label in labels]


def _meaning(label: str) -> object:
    number = as_number(label)
    # A float cannot tell long identifiers apart.
    if number is not None and abs(number) < 1e15:
        return number
    return TRUTH.get(label.lower(), label)


def find_level(value: object, levels: Sequence[str]) -> str | None:
    """The level that a user means by `value`, such as "yes" for "Yes" or True."""
    [place] = find_levels([spell(value)], levels)
    return levels[place] if place >= 0 else None
