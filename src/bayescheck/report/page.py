"""One description of a page, from which both its HTML and its Markdown are made.

Every string in it is plain text, and is escaped for wherever it is shown.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

import pandas as pd

from bayescheck.errors import InputError

if TYPE_CHECKING:
    import matplotlib.figure

type Block = str | Bullets | Code | Link | Table | Figure | Section
"""A string is a paragraph."""


@dataclass(frozen=True, init=False)
class Bullets:
    items: tuple[str, ...]

    def __init__(self, items: Iterable[str]) -> None:
        object.__setattr__(self, "items", (items,) if isinstance(items, str) else tuple(items))


@dataclass(frozen=True)
class Code:
    text: str
    language: str = ""


@dataclass(frozen=True)
class Link:
    """A line that leads to a file, by its path from the report's folder."""

    text: str
    path: str


@dataclass(frozen=True, eq=False)
class Table:
    """A frame, with its index unless that only counts rows. Floats get four significant digits."""

    frame: pd.DataFrame
    caption: str = ""
    _: KW_ONLY
    colours: Mapping[str, str] = field(default_factory=dict)
    """A swatch for each first cell that is named here."""


class Key(NamedTuple):
    """An entry of a legend."""

    label: str
    colour: str
    mark: Literal["solid", "dashed", "dotted", "area", "point"] = "solid"


@dataclass(frozen=True, eq=False)
class Figure:
    """A matplotlib figure, with a caption that says what to look for."""

    figure: "matplotlib.figure.Figure"
    caption: str
    name: str = "figure"
    """The stem of its file in figures/. A number is added where several share one."""
    _: KW_ONLY
    panels: tuple[tuple[float, float, float, float], ...] = ()
    """Left, top, right and bottom, as fractions, of parts that a narrow screen may stack."""
    keys: tuple[Key, ...] = ()
    """The legend, where it is drawn outside the panels."""

    def __post_init__(self) -> None:
        if not hasattr(self.figure, "savefig"):
            raise InputError(f"Figure takes a matplotlib figure, not {type(self.figure).__name__}.")


@dataclass(frozen=True, init=False, eq=False)
class Section:
    """A heading and its blocks. A list among them is spread out, and None is left out."""

    title: str
    blocks: tuple[Block, ...]

    def __init__(self, title: str, *blocks: Block | Iterable[Block | None] | None) -> None:
        object.__setattr__(self, "title", title)
        object.__setattr__(self, "blocks", as_blocks(blocks))


@dataclass(frozen=True, eq=False)
class Page:
    title: str
    lead: str = ""
    """The answer, in a sentence or two."""
    sections: Sequence[Block] = ()
    subtitle: str = ""


def as_blocks(given: object) -> tuple[Block, ...]:
    return tuple(_spread(given))


def _spread(given: object) -> Iterator[Block]:
    if isinstance(given, str | Bullets | Code | Link | Table | Figure | Section):
        if given:
            yield given
    elif isinstance(given, pd.DataFrame):
        yield Table(given)
    elif isinstance(given, list | tuple | Iterator):
        for item in given:
            yield from _spread(item)
    elif given is not None:
        raise InputError(
            f"A page cannot hold a {type(given).__module__}.{type(given).__name__}. Use text, "
            "or bc.Bullets, bc.Code, bc.Link, bc.Table, bc.Figure(figure, caption) or bc.Section."
        )
