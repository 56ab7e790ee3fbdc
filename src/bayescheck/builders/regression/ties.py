"""Priors on coefficients whose width is a multiple of another parameter."""

from collections.abc import Mapping
from typing import Any, Literal

type Tie = Literal["sigma", "variance", "scale", "horseshoe"]

RELATIVE_SCALE = "scale_in_sigmas"
"""The horseshoe's τ / σ, on which its default prior is stated. It is reported as τ, `scale`."""


def multiplier(tie: Tie | None, scalars: Mapping[str, Any], local: Any = 1.0) -> Any:
    """What the tied widths are multiplied by, for numbers and for tensors alike.

    The regularised horseshoe's is τλc / √(c² + τ²λ²), for scale τ, local scale λ and slab c.
    """
    if tie == "horseshoe":
        scale = (
            scalars["scale"] if "scale" in scalars else scalars[RELATIVE_SCALE] * scalars["sigma"]
        )
        return ((scale * local) ** -2 + scalars["slab"] ** -2) ** -0.5
    if tie == "variance":
        return scalars["sigma"] ** 2
    return 1.0 if tie is None else scalars[tie]
