"""Settling a GP's kernel and priors: stated ones as they are, the rest scaled to the table."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import exp, log, prod, sqrt

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.priors import FIXED, Parameter, Prior, make_prior, require_support
from bayescheck.data.coding import Coding
from bayescheck.data.design import Curve
from bayescheck.errors import InputError, unknown
from bayescheck.terms.gp.inputs import Inputs
from bayescheck.terms.gp.kernel_text import StatedKernel, parse_kernel
from bayescheck.terms.gp.kernels import LINEAR, PERIODIC, Component, Kernel, Slot
from bayescheck.terms.gp.term import GaussianProcess
from bayescheck.terms.setting import Setting

# The width of an amplitude's default prior, in spreads of the linear predictor.
AMPLITUDE_WIDTH = 2.0
# However dense the inputs, 99% of a default length scale's prior is above range / FINEST.
FINEST = 50
ONE_PERCENT = 2.326
MOST_INPUTS, MOST_KERNEL_PARAMETERS = 20, 40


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


def settle_curves(curves: Sequence[Curve], setting: Setting) -> list[GaussianProcess]:
    return [_settle_curve(curve, setting) for curve in curves]


def _settle_curve(curve: Curve, setting: Setting) -> GaussianProcess:
    """A call such as gp(x, z, kernel='matern52')."""
    options = dict(curve.call.options)
    if not isinstance(kernel := options.get("kernel", "rbf"), str):
        raise InputError(
            f"In {curve.call.label}, put the kernel in quotes, as in kernel='matern52'."
        )
    return settle_process(curve.call.label, curve.coding, kernel, setting)


def settle_process(
    label: str, columns: Coding, kernel_text: str, setting: Setting
) -> GaussianProcess:
    coding = Inputs.settle(columns, setting.rows)
    if not 1 <= len(coding.labels) <= MOST_INPUTS:
        raise InputError(
            f"A GP takes 1 to {MOST_INPUTS} inputs, as in 'y ~ x1 + x2', but the formula gives "
            f"{len(coding.labels)}."
        )
    text, points = (
        parse_kernel(kernel_text, setting.kernels),
        np.unique(coding.matrix(setting.rows), axis=0),
    )
    dates = {name for name, column in setting.table.schema.columns.items() if column.kind == "date"}
    inputs = [
        Input(name, name in dates, np.arange(2.0) if name in coding.orders else np.unique(own))
        for name, own in zip(coding.labels, points.T, strict=True)
    ]
    kernel = _bind_kernel(text, inputs, coding, setting, points, is_term=bool(label))
    if len(kernel.slots) > MOST_KERNEL_PARAMETERS:
        raise InputError(
            f"The kernel has {len(kernel.slots)} parameters, and the limit is "
            f"{MOST_KERNEL_PARAMETERS}. Name the inputs that each part reads, as in rbf(x, z)."
        )
    parameters, guesses, defaults = [], [], []
    for slot in kernel.slots:
        keys = _keys(slot, kernel, text.labels, inputs)
        if label:
            keys = [
                f"{slot.name}[{', '.join(filter(None, (label, key[len(slot.name) + 1 : -1])))}]"
                for key in keys
            ] + [slot.name]
        given = setting.stated.first(*keys)
        if slot.name == "period":
            given = _stated_period(text, slot, inputs[slot.input], given)
        if given is None:
            defaults.append(keys[0])
            given = _default(slot, kernel, inputs, setting)
        if given.is_flat and slot.name != "amplitude":
            raise InputError(
                f"A flat prior on {keys[0]} makes the posterior improper, since the likelihood "
                "levels off as it grows. Use a proper prior, or leave the default."
            )
        parameters.append(Parameter(keys[0], require_support(keys[0], given, 0)))
        if slot.name == "amplitude":
            guesses.append((setting.variation or 1.0) / _linear_size(slot, kernel, inputs))
        else:
            guesses.append(float(given.quantile(0.5)))
    term = GaussianProcess(
        label,
        coding,
        kernel,
        tuple(parameters),
        tuple(guesses),
        tuple(defaults),
        classes=setting.classes,
    )
    return term.on(setting.rows)


def _bind_kernel(
    text: StatedKernel,
    inputs: list[Input],
    coding: Inputs,
    setting: Setting,
    points: Array,
    *,
    is_term: bool,
) -> Kernel:
    def find(name: str) -> list[int]:
        spellings = zip(coding.labels, coding.term_of, strict=True)
        tight = name.replace(" ", "")
        found = [
            at for at, own in enumerate(spellings) if tight in {s.replace(" ", "") for s in own}
        ]
        if not found:
            raise unknown("input of the kernel", name, dict.fromkeys(coding.term_of))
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
    stated = setting.stated.priors
    centred = is_term or (setting.design.has_intercept and "intercept" not in stated)
    origin = points.mean(axis=0) * centred
    several = any(part.kind == LINEAR and len(part.inputs) > 1 for part in components)
    units = np.ones(len(inputs))
    if several and not any(key.startswith("amplitude") for key in stated):
        units = np.sqrt(np.mean((points - origin) ** 2, axis=0))
        units[units == 0] = 1.0
    for at, order in zip(coding.of_labels, coding.orders.values(), strict=True):
        origin[at] = centred / len(order)
    return Kernel(
        components,
        text.summands,
        tuple(origin.tolist()),
        tuple(units.tolist()),
        setting.kernels,
        coding.of_labels,
    )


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
        if i in kernel.labelled:
            return 1 - kernel.origin[i]
        return float(np.mean((inputs[i].values - kernel.origin[i]) ** 2)) / kernel.units[i] ** 2

    parts = [kernel.components[at] for at in kernel.summands[slot.owner] if at in kernel.linear]
    squares = [sum(map(mean_square, part.inputs)) or inputs[part.inputs[0]].range for part in parts]
    return sqrt(prod(squares))


def _default(slot: Slot, kernel: Kernel, inputs: list[Input], setting: Setting) -> Prior:
    if slot.name == "amplitude":
        width = AMPLITUDE_WIDTH * (setting.variation or setting.spread)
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
