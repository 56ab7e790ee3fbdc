"""Each method's colour, the same in every figure. Readers with colour blindness tell them apart."""

from collections.abc import Iterable, Mapping
from itertools import cycle
from types import MappingProxyType

# From the palettes of Okabe and Ito, and of Paul Tol.
COLOURS: Mapping[str, str] = MappingProxyType(
    {
        "exact": "#222222",
        "nuts": "#0072B2",
        "advi": "#D55E00",
        "fullrank_advi": "#009E73",
        "importance": "#CC79A7",
        "pymc_advi": "#E69F00",
        "laplace": "#56B4E9",
        "metropolis": "#882255",
        "smc": "#332288",
        "map": "#999933",
    }
)
SPARE = ("#117733", "#AA4499", "#44AA99", "#8C510A", "#CC6677", "#777777")
INK, GREY, PALE = "#222222", "#666666", "#E4E4E4"


def colours_of(labels: Iterable[str]) -> dict[str, str]:
    """A method's own colour, and a spare one for any other label."""
    spare = cycle(SPARE)
    return {label: COLOURS.get(label) or next(spare) for label in labels}
