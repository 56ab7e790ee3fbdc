"""A matplotlib figure that a notebook shows as a picture."""

import io

from matplotlib.figure import Figure


class NotebookFigure(Figure):
    """IPython draws a plain `Figure` only once pyplot has been used, and we never use it."""

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.savefig(png, format="png")
        return png.getvalue()
