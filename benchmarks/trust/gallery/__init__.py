"""PyMC models as the PyMC gallery and the Stan manual teach them, written as a user would."""

from benchmarks.trust.gallery import discrete, hierarchies, mixtures, nonlinear, series

KINDS = (*hierarchies.KINDS, *series.KINDS, *discrete.KINDS, *mixtures.KINDS, *nonlinear.KINDS)
