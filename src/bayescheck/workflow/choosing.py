"""From what a user passes to methods."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from bayescheck.core.estimate import Estimate
from bayescheck.core.model import Declared, Model
from bayescheck.core.options import Options
from bayescheck.core.target import Target
from bayescheck.errors import InputError, unknown
from bayescheck.methods import METHODS, NUTS, SMC, Exact, Importance, Method
from bayescheck.methods.smc import AffordableSMC, SMCForModes

# Past this, importance weights are rarely even enough to repay the attempt.
MOST_PARAMETERS_FOR_IMPORTANCE = 120
LAST_TUNING, LAST_ACCEPTANCE = 1500, 0.98


class Auto(Options):
    """The cheapest method that passes its checks."""

    name: ClassVar[str] = "auto"

    @property
    def label(self) -> str:
        return self.name

    def candidates(self, target: Target, so_far: Mapping[str, Estimate]) -> Iterator[Method]:
        """`so_far` holds each method's latest result, and grows as the candidates run."""
        limit = {"max_parameters": MOST_PARAMETERS_FOR_IMPORTANCE}
        nuts, smc = stated_options(NUTS.name, target), stated_options(SMC.name, target)
        yield Exact(**stated_options(Exact.name, target))
        # The search may show that modes are possible, and so may the chains of either method.
        yield SMCForModes(**smc)
        for method in Importance(**(limit | stated_options(Importance.name, target))), NUTS(**nuts):
            yield method
            if SMC.name not in so_far:
                yield SMCForModes(**smc)
        if (chains := so_far.get(NUTS.name)) is not None:
            # A fifth of the rejections is about half the step.
            rate = max(LAST_ACCEPTANCE, 1 - (1 - (chains.diagnostics["target_accept"] or 0)) / 5)
            if chains.sample_stats["diverging"].any() or chains.values.shape[1] <= NUTS().draws:
                careful: dict[str, Any] = {"tune": LAST_TUNING, "target_accept": rate}
                yield NUTS(**(careful | nuts)).after(chains)
        yield AffordableSMC(**smc)


type Choice = Method | Auto
type MethodLike = str | Choice
KNOWN: dict[str, type[Choice]] = {**METHODS, Auto.name: Auto}


def stated_options(method: str, target: Target) -> dict[str, Any]:
    """What the model's declaration says under the method's name."""
    return target.model.settings.get(method, {}) if isinstance(target, Declared) else {}


def choose(method: MethodLike, target: Target, **defaults: Any) -> Choice:
    if isinstance(method, Method | Auto):
        return method
    if not isinstance(method, str):
        raise InputError(f'A method is a name such as "nuts", or bc.NUTS(...), not {method!r}.')
    if method not in KNOWN:
        raise unknown("method", method, KNOWN, {"mcmc": "nuts", "hmc": "nuts", "mle": "map"})
    return KNOWN[method](**(defaults | stated_options(method, target)))


def check_settings(model: Model) -> None:
    for name, options in model.settings.items():
        if name not in KNOWN:
            raise unknown("key", name, [*type(model).model_fields, *KNOWN])
        KNOWN[name](**options)
