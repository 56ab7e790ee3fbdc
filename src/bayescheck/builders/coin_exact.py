"""The coin's exact posterior."""

from bayescheck.core.posterior import ExactPosterior
from bayescheck.errors import Unavailable


def exact_coin(*_: object) -> ExactPosterior:
    raise Unavailable("No closed form applies to this coin.")
