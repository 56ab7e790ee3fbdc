"""A family as a user would write it."""

import numpy as np
import pymc as pm
from scipy import stats

import bayescheck as bc


class Geometric(bc.Count):
    """Failures before the first success, with the mean exp(η)."""

    name = "geometric"

    def pymc(self, eta):
        return pm.NegativeBinomial.dist(mu=pm.math.exp(eta), alpha=1)

    def scipy(self, eta):
        return stats.geom(1 / (1 + np.exp(eta)), loc=-1)
