"""The words of a formula, shared by its terms and the arithmetic inside them."""

import re
from typing import NamedTuple

from bayescheck.data.sources import tidy

# R's names have dots in them, and `\w` misses the vowel signs of many scripts.
_NAME = r"(?:[^\W\d]|[^\s\x00-\x7f])(?:[\w.]|[^\s\x00-\x7f])*"
_TOKEN = re.compile(
    rf"""(?P<quoted>`(?:[^`]|``)+`)
    |(?P<string>'[^'\\]*'|"[^"\\]*")
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
    |(?P<name>{_NAME})
    |(?P<sign>\*\*|//|[<>=!]=|\|\||&&|\S)""",
    re.VERBOSE,
)


class Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int

    @property
    def column(self) -> str:
        """The column that a name stands for."""
        return tidy(self.text[1:-1].replace("``", "`") if self.kind == "quoted" else self.text)


def tokenize(text: str) -> list[Token]:
    return [Token(str(m.lastgroup), m[0], m.start(), m.end()) for m in _TOKEN.finditer(text)]


def quote(column: str) -> str:
    """A column's name as a formula must spell it."""
    return column if re.fullmatch(_NAME, column) else "`" + column.replace("`", "``") + "`"


def shorten(text: str) -> str:
    return repr(text if len(text) <= 100 else text[:97] + "...")
