"""From what a user passes to methods."""

from typing import Any, ClassVar

from bayescheck.core.model import DeclaredTarget, Model
from bayescheck.core.options import Options
from bayescheck.core.target import Target
from bayescheck.errors import InputError, unknown
from bayescheck.methods import METHODS, NUTS, Exact, Importance, Method

# Past this, importance weights are rarely even enough to repay the attempt.
MOST_PARAMETERS_FOR_IMPORTANCE = 120
LAST_RESORT: dict[str, Any] = {"draws": 4000, "tune": 1500, "target_accept": 0.98}


class Auto(Options):
    """The cheapest method that passes its checks. Its budget is one run of each candidate."""

    name: ClassVar[str] = "auto"

    @property
    def label(self) -> str:
        return self.name

    def candidates(self, target: Target) -> list[Method]:
        limit = {"max_parameters": MOST_PARAMETERS_FOR_IMPORTANCE}
        nuts = stated_options(NUTS.name, target)
        return [
            Exact(**stated_options(Exact.name, target)),
            Importance(**(limit | stated_options(Importance.name, target))),
            NUTS(**nuts),
            NUTS(**(LAST_RESORT | nuts)),
        ]


type Choice = Method | Auto
type MethodLike = str | Choice
KNOWN: dict[str, type[Choice]] = {**METHODS, Auto.name: Auto}


def stated_options(method: str, target: Target) -> dict[str, Any]:
    """What the model's declaration says under the method's name."""
    return target.model.settings.get(method, {}) if isinstance(target, DeclaredTarget) else {}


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
