"""Settling a GP's kernel and priors: stated ones as they are, the rest scaled to the table."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import exp, log, prod, sqrt

import numpy as np

from bayescheck.builders.gp.kernel_text import StatedKernel
from bayescheck.builders.gp.kernels import LINEAR, PERIODIC, Component, Kernel, Slot
from bayescheck.builders.gp.observations import Observations
from bayescheck.builders.gp.process import Process
from bayescheck.builders.response import Response
from bayescheck.core.arrays import Array
from bayescheck.core.priors import FIXED, HORSESHOE, Parameter, Prior, make_prior, require_support
from bayescheck.data import Design
from bayescheck.errors import InputError, unknown

# Widths of the default priors, in spreads of the linear predictor.
INTERCEPT_WIDTH = 2.5
AMPLITUDE_WIDTH = 2.0
# However dense the inputs, 99% of a default length scale's prior is above range / FINEST.
FINEST = 50
ONE_PERCENT = 2.326
MOST_KERNEL_PARAMETERS = 40


@dataclass(frozen=True)
class Input:
    """One input as default priors see it."""

    label: str
    is_date: bool
    values: Array
    """Distinct and sorted."""

    @property
    def range(self) -> float:
        if len(self.values) < 2:
            raise InputError(
                f"The input {self.label!r} has the same value in every row, so no prior can be "
                "scaled to it. Remove it, or state the kernel's priors."
            )
        return float(np.ptp(self.values))

    @property
    def spacing(self) -> float:
        return min(self.range, float(np.median(np.diff(self.values, append=np.inf)[:-1])))

    @property
    def is_even(self) -> bool:
        """Whether the values lie on a grid, with gaps or not, as nearly as months do."""
        steps = np.diff(self.values) / self.spacing
        whole = np.maximum(steps.round(), 1)
        return bool(whole.sum() > 4 and (np.abs(steps - whole) < 0.11).all())


def settle_process(
    stated: Mapping[str, Prior],
    text: StatedKernel,
    design: Design,
    dates: set[str],
    response: Response,
    seen: Observations,
    centre: float,
) -> Process:
    inputs = [
        Input(label, label in dates, np.unique(column))
        for label, column in zip(design.labels, seen.points.T, strict=True)
    ]
    stated = {_spaced(key): prior for key, prior in stated.items()}
    kernel = _bind_kernel(text, inputs, design, stated, seen.points)
    if len(kernel.slots) > MOST_KERNEL_PARAMETERS:
        raise InputError(
            f"The kernel has {len(kernel.slots)} parameters, and the limit is "
            f"{MOST_KERNEL_PARAMETERS}. Name the inputs that each part reads, as in rbf(x, z)."
        )
    keys = [_keys(slot, kernel, text.labels, inputs) for slot in kernel.slots]
    valid = ["intercept"] if design.has_intercept else []
    valid += [*response.prior_keys, *(key for own in keys for key in own)]
    for key, prior in stated.items():
        if key not in map(_spaced, valid):
            raise unknown("prior", key, dict.fromkeys(valid))
        if prior.name == HORSESHOE:
            raise InputError(f"The horseshoe is a prior for a regression's coef, not for {key}.")
    unit = _spread(seen)

    intercept = stated.get("intercept") if design.has_intercept else make_prior(FIXED, 0)
    defaults = ["intercept"] if intercept is None else []
    if intercept is None:
        intercept = make_prior("Normal", centre, INTERCEPT_WIDTH * response.require_spread(unit))
    scalars, guesses = [Parameter("intercept", intercept)], [centre]
    for slot, own in zip(kernel.slots, keys, strict=True):
        given = next((stated[_spaced(key)] for key in own if _spaced(key) in stated), None)
        if slot.name == "period":
            given = _stated_period(text, slot, inputs[slot.input], given)
        if given is None:
            defaults.append(own[0])
            given = _default(slot, kernel, inputs, response, unit)
        if given.is_flat and slot.name != "amplitude":
            raise InputError(
                f"A flat prior on {own[0]} makes the posterior improper, since the likelihood "
                "levels off as it grows. Use a proper prior, or leave the default."
            )
        scalars.append(Parameter(own[0], require_support(own[0], given, 0)))
        if slot.name == "amplitude":
            guesses.append((unit or 1.0) / _linear_size(slot, kernel, inputs))
        else:
            guesses.append(float(given.quantile(0.5)))

    zero = make_prior(FIXED, 0)
    if response.family.name == "normal" and zero in (stated.get("sigma"), stated.get("sigma^2")):
        auxiliary: tuple[Parameter, ...] = (Parameter("sigma", zero),)
    else:
        auxiliary = response.auxiliary(stated, unit)
    defaults += [s.name for s in auxiliary if not {s.name, f"{s.name}^2"} & stated.keys()]
    guesses += [(unit or 1.0) / 3 if s.name == "sigma" else 5.0 for s in auxiliary]
    return Process(kernel, (*scalars, *auxiliary), tuple(guesses), unit or 1.0, tuple(defaults))


def _spaced(key: str) -> str:
    """A key in one spelling, so that `amplitude[a * b]` finds `amplitude[a*b]`."""
    return key.replace(", ", ",").replace(" * ", "*").replace(",", ", ")


def _spread(seen: Observations) -> float:
    return seen.family.spread(seen.y, seen.offset)


def _bind_kernel(
    text: StatedKernel,
    inputs: list[Input],
    design: Design,
    stated: Mapping[str, Prior],
    points: Array,
) -> Kernel:
    def find(name: str) -> list[int]:
        spellings = zip(design.labels, design.term_of, strict=True)
        tight = name.replace(" ", "")
        found = [
            at for at, own in enumerate(spellings) if tight in {s.replace(" ", "") for s in own}
        ]
        if not found:
            raise unknown("input of the kernel", name, dict.fromkeys(design.term_of))
        return found

    everything = range(len(inputs))
    components = tuple(
        Component(c.kind, tuple(sorted({at for n in c.inputs for at in find(n)} or everything)))
        for c in text.components
    )
    if unused := set(everything).difference(*(part.inputs for part in components)):
        raise InputError(
            f"No part of the kernel reads the input {inputs[min(unused)].label!r}. Name it in "
            "the kernel, or leave it out of the formula."
        )
    # As in a regression, a stated prior speaks of the raw inputs and a default one does not.
    centred = design.has_intercept and "intercept" not in stated
    origin = points.mean(axis=0) * centred
    several = any(part.kind == LINEAR and len(part.inputs) > 1 for part in components)
    units = np.ones(len(inputs))
    if several and not any(key.startswith("amplitude") for key in stated):
        units = np.sqrt(np.mean((points - origin) ** 2, axis=0))
        units[units == 0] = 1.0
    return Kernel(components, text.summands, tuple(origin.tolist()), tuple(units.tolist()))


def _keys(slot: Slot, kernel: Kernel, labels: list[str], inputs: list[Input]) -> list[str]:
    """The slot's name, then the other keys that may state its prior, the most specific first."""
    if slot.name == "amplitude":
        summand = "*".join(labels[part] for part in kernel.summands[slot.owner])
        spellings = [f"amplitude[{summand}]", "amplitude"]
        return spellings if len(kernel.summands) > 1 else spellings[::-1]
    siblings = [other for other in kernel.slots if other.name == slot.name]
    component, label = labels[slot.owner], inputs[slot.input].label
    index = [component] if len({other.owner for other in siblings}) > 1 else []
    if len(kernel.components[slot.owner].inputs) > 1:
        index.append(label)
    name = f"{slot.name}[{', '.join(index)}]" if index else slot.name
    indexed = [f"{slot.name}[{at}]" for at in (f"{component}, {label}", component, label)]
    return list(dict.fromkeys([name, *indexed, slot.name]))


def _stated_period(
    text: StatedKernel, slot: Slot, along: Input, prior: Prior | None
) -> Prior | None:
    component = text.components[slot.owner]
    if component.period is None:
        return prior
    if prior is not None and all(c.period for c in text.components if c.kind == PERIODIC):
        raise InputError("The period is given both in the kernel and under priors. Keep one.")
    if component.in_days and not along.is_date:
        raise InputError(
            f"The period is a duration, but the input {along.label!r} is not a date. Give the "
            "period as a number, or name the input, as in periodic(date, period='7 days')."
        )
    return make_prior(FIXED, component.period)


def _linear_size(slot: Slot, kernel: Kernel, inputs: list[Input]) -> float:
    """The typical sd of a summand whose amplitude is 1."""

    def mean_square(i: int) -> float:
        return float(np.mean((inputs[i].values - kernel.origin[i]) ** 2)) / kernel.units[i] ** 2

    parts = [kernel.components[at] for at in kernel.summands[slot.owner] if at in kernel.linear]
    squares = [sum(map(mean_square, part.inputs)) or inputs[part.inputs[0]].range for part in parts]
    return sqrt(prod(squares))


def _default(
    slot: Slot, kernel: Kernel, inputs: list[Input], response: Response, unit: float
) -> Prior:
    if slot.name == "amplitude":
        width = AMPLITUDE_WIDTH * response.require_spread(unit)
        return make_prior("HalfNormal", width / _linear_size(slot, kernel, inputs))
    along, component = inputs[slot.input], kernel.components[slot.owner]
    if slot.name == "period":
        if along.is_even:
            # On a grid, each period below two steps fits exactly as well as one above.
            width = along.range / ONE_PERCENT
            return make_prior("TruncatedNormal", 0, width, lower=2 * along.spacing)
        return _between(
            min(along.range / 8, max(4 * along.spacing, along.range / 200)), along.range
        )
    if component.kind == PERIODIC:
        return _between(exp(-1.5), exp(1.5))
    shortest = min(max(along.spacing, along.range / FINEST), along.range / 4)
    return _between(shortest, 2 * along.range * sqrt(len(component.inputs)))


def _between(lower: float, upper: float) -> Prior:
    """The log-normal with 1% of its mass beyond each end."""
    centre = round(log(lower * upper) / 2, 14) + 0.0  # Or a prior would print mu=-5.55112e-17.
    return make_prior("LogNormal", centre, log(upper / lower) / (2 * ONE_PERCENT))
