"""What a method returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from bayescheck.core.arrays import Array
from bayescheck.core.posterior import ExactPosterior
from bayescheck.core.verdict import Verdict

type Kind = Literal["independent", "chain", "weighted", "approximation", "point"]

# Importance weights that are worth fewer draws than this earn no trust.
LEAST_WEIGHT_ESS = 1000
# With this share of their draws as their ESS, they show that an approximation needs no correction.
NEARLY_EQUAL_WEIGHTS = 0.99


@dataclass(frozen=True)
class FarMass:
    """What the density shows beyond the draws, for each reported column and probe."""

    growth: Array
    """The factor by which it would raise the sd. Infinite where there is no variance."""
    share: Array
    """The mass that does so."""
    missing: float
    """The most mass beyond the range of any one column, as a multiple of that of the draws."""


@dataclass(frozen=True)
class Estimate:
    """Draws, and what the method knows of their quality. Checks go by `kind`, never by method."""

    kind: Kind
    values: Array
    """(chains, draws, layout.size), equally weighted: weighted draws arrive resampled."""
    diagnostics: Mapping[str, float | int | bool | None] = field(default_factory=dict)
    """Such as elbo, pareto_k, weight_ess, converged, log_evidence and log_evidence_se."""
    sample_stats: Mapping[str, Array] = field(default_factory=dict)
    """(chains, draws) each, under ArviZ's names."""
    elbo_path: Array | None = None
    """The ELBO after each step of the optimiser."""
    exact: ExactPosterior | None = None
    concerns: tuple[Verdict, ...] = ()
    """What only the method can know, such as an optimiser that did not converge."""
    notes: tuple[str, ...] = ()
    findings: tuple[str, ...] = ()
    """Notes with figures in them, which a comparison gives for one of its methods only."""
    remedy: str = "use nuts"
    """What to do if the result is off although the method ran as it should."""
    points: Array | None = None
    """Chains in the fast density's coordinates, which bridge sampling needs. They are not saved."""
    folded: Array | None = None
    """Of a symmetric posterior: `values` under one labelling and sign, on which checks are made."""
    far_mass: FarMass | None = None
    sd_errors: Array | None = None
    """Each reported column's and probe's, as a fraction, where the weights show them better."""
    state: object = None
    """What the method needs to go on from here."""

    @property
    def invariant(self) -> "Estimate":
        """The same under one labelling and sign."""
        return self if self.folded is None else replace(self, values=self.folded, folded=None)

    @property
    def draws(self) -> Array:
        """(all draws, layout.size)."""
        chains, draws, size = self.values.shape
        return self.values.reshape(chains * draws, size)
