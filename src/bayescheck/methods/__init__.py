"""The ways to compute a posterior. Each sees a target, and returns an estimate."""

from bayescheck.methods.advi import ADVI, FullRankADVI
from bayescheck.methods.base import Method
from bayescheck.methods.exact import Exact
from bayescheck.methods.importance import Importance
from bayescheck.methods.laplace import LaplaceApproximation
from bayescheck.methods.metropolis import Metropolis
from bayescheck.methods.mode import MAP
from bayescheck.methods.nuts import NUTS
from bayescheck.methods.pymc_advi import PyMCADVI
from bayescheck.methods.smc import SMC

_REGISTERED: tuple[type[Method], ...] = (
    Exact,
    NUTS,
    ADVI,
    FullRankADVI,
    Importance,
    SMC,
    PyMCADVI,
    MAP,
    LaplaceApproximation,
    Metropolis,
)
METHODS = {method.name: method for method in _REGISTERED}
