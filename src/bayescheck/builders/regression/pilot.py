"""A rough Laplace fit of a regression, which affects only speed, and its marginal posterior."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from bayescheck.builders.latent import Expansion
from bayescheck.builders.regression.linear import Linear
from bayescheck.core.arrays import Array
from bayescheck.core.priors import Parameter
from bayescheck.families import FAMILIES

EVALUATIONS_PER_SCALAR = 12
NORMAL_MAD = 0.6745


@dataclass(frozen=True)
class Pilot:
    free: Array
    """The free scalars, unconstrained."""
    scalars: dict[str, float]
    expansion: Expansion


def has_learned_scale(linear: Linear) -> bool:
    return any(
        s.name not in linear.response.family.parameter_names for s in linear.prior.free_scalars
    )


def expand_at(linear: Linear, free: Array, start: Array | None, tolerance: float = 1e-3) -> Pilot:
    scalars = linear.prior.scalar_values(free)
    auxiliary = {name: scalars[name] for name in linear.response.family.parameter_names}
    expansion = linear.likelihood.expand(*linear.latent_prior(scalars), auxiliary, start, tolerance)
    return Pilot(free, scalars, expansion)


def log_marginal(linear: Linear, pilot: Pilot, *, jacobian: bool) -> float:
    pairs = zip(linear.prior.free_scalars, pilot.free, strict=True)
    priors = sum(float(scalar.log_prior(free, jacobian=jacobian)) for scalar, free in pairs)
    return pilot.expansion.log_marginal + priors


def fit_pilot(linear: Linear) -> Pilot:
    family, free_scalars = linear.response.family, linear.prior.free_scalars
    free = np.array([scalar.start(_guess(linear, scalar)) for scalar in free_scalars])
    start = None
    if family.noise and family.name != "normal":
        # Heavy tails pull too weakly to cross a long distance, so least squares goes first.
        scalars = linear.prior.scalar_values(free)
        squares = replace(linear.likelihood, family=FAMILIES["normal"])
        start = squares.expand(*linear.latent_prior(scalars), {"sigma": scalars["sigma"]}).weights
    pilot = expand_at(linear, free, start)
    if free_scalars and free_scalars[0].name == "sigma":
        for _ in range(1 if family.name == "normal" else 3):
            free = np.array([free_scalars[0].start(_noise(linear, pilot)), *free[1:]])
            pilot = expand_at(linear, free, pilot.expansion.weights)
    # Normal pseudo-observations are the data themselves, whatever the scales.
    if family.name == "normal" or not has_learned_scale(linear):
        return pilot

    def badness(trial: Array) -> float:
        nonlocal pilot
        pilot = expand_at(linear, trial, pilot.expansion.weights, tolerance=0.05)
        return -log_marginal(linear, pilot, jacobian=True)

    options = {
        "maxfev": EVALUATIONS_PER_SCALAR * len(free),
        "initial_simplex": np.vstack([free, free - np.eye(len(free))]),
        "xatol": 0.2,
        "fatol": 0.5,
    }
    best = optimize.minimize(badness, free, method="Nelder-Mead", options=options)
    return expand_at(linear, best.x, pilot.expansion.weights)


def _guess(linear: Linear, scalar: Parameter) -> float:
    if scalar.prior.is_flat or scalar.name == "sigma":
        return linear.prior.unit
    return float(scalar.from_stated(scalar.prior.quantile(0.5)))


def _noise(linear: Linear, pilot: Pilot) -> float:
    likelihood, spare = linear.likelihood, linear.count - len(linear.prior.free)
    residuals = likelihood.y - likelihood.eta(pilot.expansion.weights)
    if spare < 3:
        return linear.prior.unit
    if likelihood.family.name == "normal":
        noise = np.sqrt(likelihood.repeats @ residuals**2 / spare)
    else:
        noise = np.median(np.abs(residuals)) / NORMAL_MAD
    return max(float(noise), 1e-9 * linear.prior.unit)
