"""A grid of equal panels with fixed margins.

Fixed margins spare matplotlib its layout passes, and let the HTML page cut the picture into its
panels, to stack them on a narrow screen.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate

import matplotlib as mpl
import matplotlib.figure
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from bayescheck.report.page import Figure, Key
from bayescheck.report.style import WIDTH, styled

# All in inches.
TOP, RIGHT, KEY_ROW, KEY_MARK, CHARACTER = 0.32, 0.2, 0.24, 0.6, 0.066
WIDEST_PANEL = 5.2
STEPS = (1, 2, 2.5, 5, 10)


@dataclass(frozen=True, eq=False)
class Sheet:
    figure: matplotlib.figure.Figure
    axes: list[Axes]
    panels: tuple[tuple[float, float, float, float], ...]
    keys: tuple[Key, ...]

    def captioned(self, name: str, *sentences: str) -> Figure:
        caption = " ".join(filter(None, sentences))
        return Figure(self.figure, caption, name, panels=self.panels, keys=self.keys)


@contextmanager
def sheet(
    count: int,
    columns: int = 2,
    keys: Sequence[Key] = (),
    *,
    height: float = 2.7,
    left: float = 0.7,
    bottom: float = 0.52,
) -> Iterator[Sheet]:
    """`height` is one panel's, and `left` and `bottom` are its margins, in inches."""
    columns = min(count, columns)
    cell = min(WIDTH / columns, WIDEST_PANEL)
    widest_first = sorted((KEY_MARK + CHARACTER * len(key.label) for key in keys), reverse=True)
    keys_a_row = max(1, sum(total < cell * columns for total in accumulate(widest_first)))
    strip = KEY_ROW * -(-len(keys) // keys_a_row)
    across, down = cell * columns, strip + height * -(-count // columns)
    settings = {"axes.titley": 1.0, "axes.titlelocation": "center"}
    with styled(), mpl.rc_context(settings):  # type: ignore[arg-type]
        figure = matplotlib.figure.Figure(figsize=(across, down))
        wide, high = cell - left - RIGHT, height - TOP - bottom
        axes, panels = [], []
        for at in range(count):
            x, y = cell * (at % columns), strip + height * (at // columns)
            panels.append((x / across, y / down, (x + cell) / across, (y + height) / down))
            box = (x + left) / across, 1 - (y + TOP + high) / down, wide / across, high / down
            axes.append(panel := figure.add_axes(box))
            panel.xaxis.set_major_locator(MaxNLocator(int(wide / 0.5), steps=STEPS, min_n_ticks=3))
            panel.yaxis.set_major_locator(MaxNLocator(5, steps=STEPS, min_n_ticks=3))
            panel.xaxis.set_label_coords(0.5, -0.28 / high)
            panel.yaxis.set_label_coords((0.18 - left) / wide, 0.5)
        if keys:
            handles, labels = [_handle(key) for key in keys], [key.label for key in keys]
            figure.legend(handles, labels, loc="upper left", ncols=keys_a_row, borderaxespad=0)
        yield Sheet(figure, axes, tuple(panels), tuple(keys))


def short(text: object, width: int = 30) -> str:
    """One line of at most `width` characters. The middle goes, since names differ at their ends."""
    line = "".join(char if char.isprintable() else " " for char in str(text))
    return line if len(line) <= width else f"{line[: width // 2]}…{line[-((width - 1) // 2) :]}"


def short_names(labels: Sequence[str], width: int = 24) -> list[str]:
    """Cut to `width`, or to up to twice that where it takes more to tell the labels apart."""
    for wider in range(width, 2 * width + 1, 4):
        names = [short(label, wider) for label in labels]
        if len(set(names)) == len(set(labels)):
            break
    return names


def label_margin(labels: Sequence[str]) -> float:
    """The left margin that names along the vertical axis need."""
    return 0.3 + CHARACTER * max(map(len, labels))


def label_rows(axes: Axes, labels: Sequence[str]) -> None:
    """Name the rows 0, 1, ... from the top down."""
    axes.set_yticks(range(len(labels)), labels, color=mpl.rcParams["text.color"])
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0, pad=6)
    axes.spines["left"].set_visible(False)


def date_ticks(axes: Axes) -> None:
    """A sheet's ticks are at round numbers, which as dates are arbitrary days."""
    calendar = AutoDateLocator(minticks=3, maxticks=7)
    axes.xaxis.set(major_locator=calendar, major_formatter=ConciseDateFormatter(calendar))


def without_y(axes: Axes) -> None:
    """A density's height says nothing that its shape does not."""
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)


def _handle(key: Key) -> Artist:
    if key.mark == "area":
        return Patch(color=key.colour, lw=0)
    if key.mark == "point":
        return Line2D([], [], color=key.colour, marker="o", ms=5, ls="none")
    return Line2D([], [], color=key.colour, ls=key.mark, lw=1.8)
