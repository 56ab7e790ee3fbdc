"""The graph of the coin's log density: Σ heads·log θ + tails·log(1 - θ), and the prior."""

from collections.abc import Mapping

from bayescheck.builders.tape import Form, Tape
from bayescheck.core.arrays import Tensor


def graph(form: Form, point: Tensor, data: Mapping[str, Tensor]) -> tuple[Tensor, list[Tensor]]:
    import pytensor.tensor as pt

    tape = Tape(point, data)
    theta = tape.prior(form.distribution, tape.keywords("theta", form), point)
    tape.add(data["heads"] * pt.log(theta) + data["tails"] * pt.log1p(-theta))
    return tape.log_density, [point, theta]
