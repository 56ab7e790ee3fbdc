"""The look of figures, and their pixels. Neither pyplot nor the user's settings are touched.

matplotlib is imported on first use, since a fit with no report has no need of it.
"""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from bayescheck.report.colours import COLOURS, GREY, INK

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from PIL.Image import Image

WIDTH = 7.8
"""Inches across the page."""
DPI = 140
PALETTE_SIZE = 128
# Tried, where installed, for the characters that DejaVu Sans lacks.
FALLBACK_FONTS = ("Noto Sans CJK JP", "Hiragino Sans", "Microsoft YaHei", "Arial Unicode MS")
SETTINGS = {
    "text.parse_math": False,
    "text.color": INK,
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.linewidth": 0.7,
    "axes.labelcolor": INK,
    "axes.prop_cycle": f"cycler(color={list(COLOURS.values())[1:]})",
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelsize": 8.5,
    "ytick.labelsize": 8.5,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "date.converter": "concise",
}


@contextmanager
def styled() -> Iterator[None]:
    import matplotlib as mpl
    from matplotlib.font_manager import fontManager

    installed = set(fontManager.get_font_names())
    fonts = ["DejaVu Sans", *(name for name in FALLBACK_FONTS if name in installed)]
    with mpl.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from")
        mpl.rcdefaults()
        mpl.rcParams.update(SETTINGS | {"font.family": fonts})  # type: ignore[arg-type]
        yield


@contextmanager
def subplots(
    rows: int = 1, columns: int = 1, *, height: float = 3.2, width: float = WIDTH, **keywords: Any
) -> Iterator[tuple["Figure", Any]]:
    """A figure in the reports' style and its axes, as from `plt.subplots`. Sizes are in inches."""
    from bayescheck.report.notebook_figure import NotebookFigure

    with styled():
        figure = NotebookFigure(figsize=(width, height), layout="constrained")
        yield figure, figure.subplots(rows, columns, **keywords)


def picture(figure: "Figure") -> "Image":
    """The figure in a few colours, which makes its PNG about a quarter of the size."""
    from PIL import Image

    with styled():
        _spell_powers_plainly(figure)
        pixels = io.BytesIO()
        figure.savefig(pixels, format="rgba", dpi=DPI, facecolor="white")
    width = int(figure.get_figwidth() * DPI + 1e-8)
    size = width, pixels.tell() // (4 * width)
    image = Image.frombytes("RGBA", size, pixels.getvalue()).convert("RGB")
    reduced = image.quantize(PALETTE_SIZE, Image.Quantize.FASTOCTREE)
    # Each entry is the mean of its pixels, so the paper would come out a shade off white.
    palette = reduced.getpalette() or []
    entries = [palette[at : at + 3] for at in range(0, len(palette), 3)]
    reduced.putpalette([255 if min(entry) > 250 else part for entry in entries for part in entry])
    return reduced


def _spell_powers_plainly(figure: "Figure") -> None:
    """A logarithmic axis writes its labels in mathtext, which is off."""
    from matplotlib.ticker import Formatter, LogFormatterMathtext, NullFormatter

    for axes in figure.axes:
        for axis in axes.xaxis, axes.yaxis:
            if isinstance(axis.get_major_formatter(), LogFormatterMathtext):
                axis.set_major_formatter(lambda value, _: Formatter.fix_minus(f"{value:g}"))
            if isinstance(axis.get_minor_formatter(), LogFormatterMathtext):
                low, high = sorted(axis.get_view_interval())
                few_powers = 0 < high / 12 < low
                axis.set_minor_formatter("{x:g}" if few_powers else NullFormatter())
