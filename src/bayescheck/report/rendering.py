"""A page as the files that show it: HTML, Markdown and PNGs."""

import base64
import io
import re
from collections.abc import Iterable
from math import isfinite
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import numpy as np
import pandas as pd

from bayescheck.core.verdict import BEST_FIRST
from bayescheck.report.page import Block, Figure, Page, Section, Table, as_blocks
from bayescheck.report.style import WIDTH, picture

if TYPE_CHECKING:
    from PIL.Image import Image

LONGEST_STEM = 60
UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Only what could start markup is escaped, so that the Markdown also reads well as it is.
MARKUP = re.compile(
    r"""[\\`|$@] | (?<!\ )[*~] | [*~](?!\ ) | (?<![^\W_])_ | _(?![^\W_]) | (?<=\])\( | &(?=\#?\w+;)
    | :(?=//) | (?<=www)\. | ^[-+=>\[\#] | \#$""",
    re.VERBOSE,
)
NUMERIC = re.compile(
    r"[-−+<>≈]? ?\d[\d.,e+\-−]*( ?(%|s|sd|×)| (to|±) [-−]?[\d.,e+\-]+)?|–?|reference"
)


def render(page: Page) -> dict[str, bytes]:
    """Each file's content, by its path within the report's folder."""
    from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

    views = _Views()
    blocks = views.of(as_blocks(page.sections), depth=2)
    environment = Environment(
        loader=PackageLoader("bayescheck.report"),
        autoescape=select_autoescape(["html.jinja"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"md": markdown_text, "fence": _fence, "path": quote}
    files = dict(views.files)
    for name in "report.md", "report.html":
        text = environment.get_template(f"{name}.jinja").render(page=page, blocks=blocks)
        files[name] = (UNPRINTABLE.sub(" ", text).strip() + "\n").encode()
    return files


def markdown_text(value: object) -> str:
    """One line of Markdown that shows this text, in a paragraph, heading, list or cell."""
    line = " ".join(UNPRINTABLE.sub(" ", str(value)).split())
    escaped = MARKUP.sub(r"\\\g<0>", line).replace("<", "&lt;")
    return re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", escaped)


def unique_stem(name: str, taken: set[str]) -> str:
    """A name that is safe for a file or an anchor on any system. It is added to `taken`."""
    stem = first = re.sub(r"[^a-z0-9_]+", "-", name.lower())[:LONGEST_STEM].strip("-") or "part"
    copies = 1
    while stem in taken:
        stem = f"{first}-{(copies := copies + 1)}"
    taken.add(stem)
    return stem


class _Views:
    """Blocks as the plain values that the templates show."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self._anchors: set[str] = set()
        self._stems: set[str] = set()

    def of(self, blocks: Iterable[Block], depth: int) -> list[dict[str, Any]]:
        views: list[dict[str, Any]] = []
        for block in blocks:
            view = {"kind": type(block).__name__, "block": block}
            if isinstance(block, str):
                views.append(view | {"kind": "Paragraph"})
            elif isinstance(block, Section):
                anchor = unique_stem(block.title, self._anchors)
                views.append(view | {"depth": min(depth, 6), "anchor": anchor})
                views += self.of(block.blocks, depth + 1)
            elif isinstance(block, Figure):
                views.append(view | self._figure(block))
            else:
                views.append(view | (_table(block) if isinstance(block, Table) else {}))
        return views

    def _figure(self, block: Figure) -> dict[str, Any]:
        image = picture(block.figure)
        path = f"figures/{unique_stem(block.name, self._stems)}.png"
        self.files[path] = _png(image)
        share_of_page = min(block.figure.get_figwidth() / WIDTH, 1.0)
        panels = []
        for box in block.panels or [(0.0, 0.0, 1.0, 1.0)]:
            left, top, right, bottom = np.round(np.multiply(box, image.size * 2))
            part = image.crop((left, top, right, bottom))
            content = base64.b64encode(_png(part) if block.panels else self.files[path]).decode()
            percent = int(10_000 * share_of_page * (box[2] - box[0])) / 100
            panels.append({"content": content, "size": part.size, "percent": percent})
        alternative = block.caption.partition(". ")[0]
        return {"path": path, "panels": panels, "alternative": alternative, "n": len(self._stems)}


def _png(image: "Image") -> bytes:
    content = io.BytesIO()
    image.save(content, "png")
    return content.getvalue()


def _table(table: Table) -> dict[str, Any]:
    frame = table.frame
    counts_rows = frame.index.names == [None] and frame.index.dtype.kind in "iu"
    names = [] if counts_rows else frame.index.names
    columns = [[_cell(at) for at in frame.index.get_level_values(i)] for i in range(len(names))]
    columns += [[_cell(value) for value in column] for _, column in frame.items()]
    headers = ["" if name is None else _cell(name) for name in (*names, *frame.columns)]
    return {
        "headers": headers,
        "rows": list(zip(*columns, strict=True)),
        "numeric": [all(map(NUMERIC.fullmatch, column)) for column in columns],
        "badges": [BEST_FIRST if header == "verdict" else () for header in headers],
    }


def _cell(value: Any) -> str:
    if isinstance(value, tuple):
        return " ".join(map(_cell, value))
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float | np.floating) and isfinite(value):
        return f"{value:,.0f}" if 1e4 <= abs(float(value)) < 1e12 else f"{value:z.4g}"
    return "–" if pd.isna(value) is True else str(value)


def _fence(code: str) -> str:
    """More backticks than any run in the code, so that it cannot end its own block."""
    return "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
