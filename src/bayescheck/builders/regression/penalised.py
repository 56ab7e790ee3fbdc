"""The joint mode of a lasso or a wide ridge, found in NumPy with nothing to compile."""

from dataclasses import replace

import numpy as np
from scipy import optimize

from bayescheck.builders.regression.active_set import Penalised
from bayescheck.builders.regression.linear import Linear
from bayescheck.builders.regression.ties import multiplier
from bayescheck.core.arrays import Array
from bayescheck.core.blueprint import MarginalMode
from bayescheck.errors import Unavailable

# Past this many weights, a Hessian by differences costs more than one from the design.
MANY_WEIGHTS = 400
MOST_ALTERNATIONS = 200
# Degrees of freedom, or a dispersion, from which to start.
FIRST_SHAPE = 10.0
# As a share of the outcome's spread. With a weight for every row, such a sigma only falls further.
COLLAPSED_SIGMA = 1e-4


def is_penalised(linear: Linear) -> bool:
    prior, family = linear.prior, linear.response.family
    forms = {block.form.distribution for block in prior.blocks}
    smooth = family.name != "laplace" and prior.tie != "horseshoe" and not linear.design.groups
    if not smooth or not forms <= {"Flat", "Normal", "Laplace"}:
        return False
    is_wide = len(prior.free) * linear.width > MANY_WEIGHTS
    if "Laplace" in forms:
        return family.log_concave or is_wide
    # Any other ridge may have several modes, which only a search from several starts will show.
    has_one_mode = family.log_concave and (not prior.free_scalars or prior.tie == "sigma")
    return is_wide and has_one_mode and "Normal" in forms


def penalised_mode(linear: Linear) -> MarginalMode:
    """A search over the family's own parameters, with the weights at their best for each."""
    joint = _Joint(linear)
    near = joint.alternate()
    # About one posterior sd, so that the search stays on the hill that it starts on.
    step = (2 * linear.count) ** -0.5

    def log_density(z: Array) -> float:
        joint.fit_weights(free := near + step * z)
        return joint.height(free)

    def finish(z: Array) -> Array:
        joint.fit_weights(free := near + step * z)
        weights = joint.centres + joint.moved
        return linear.report(weights[None], linear.prior.scalar_values(free))[0]

    return MarginalMode(log_density, np.zeros((1, len(near))), finish)


class _Joint:
    """The joint density, at the weights last fitted. `free` is the unconstrained scalars."""

    def __init__(self, linear: Linear) -> None:
        self.prior, self.rows = linear.prior, linear.count
        columns = np.repeat(self.prior.free, linear.width)
        priors = [self.prior.columns[column] for column in columns]
        self.centres, self.widths = np.array([(0, 1) if p.is_flat else p.values for p in priors]).T
        names = np.array([prior.name for prior in priors])
        self.laplace, self.normal = names == "Laplace", names == "Normal"
        self.tied = np.array(self.prior.tied)[columns]
        self.data = replace(linear.fixed_part, offset=linear.fixed_part.eta(self.centres))
        self.moved = np.zeros(len(columns))
        """The weights, less their priors' centres."""

    def fit_weights(self, free: Array) -> None:
        self.moved = self._objective(free).maximum(self.moved)

    def height(self, free: Array) -> float:
        objective = self._objective(free)
        constant = np.log(objective.absolute[self.laplace] / 2).sum()
        constant += np.log(objective.squared[self.normal] / (2 * np.pi)).sum() / 2
        for scalar, value in zip(self.prior.free_scalars, free, strict=True):
            constant += scalar.log_prior(value, jacobian=False)
        return objective.height(self.moved) + float(constant)

    def alternate(self) -> Array:
        """Near the first mode below a large sigma, by fitting the weights and scalars in turn."""
        free = np.array(
            [
                s.start(self.prior.unit if s.name == "sigma" else FIRST_SHAPE)
                for s in self.prior.free_scalars
            ]
        )
        can_collapse = self.prior.tie not in ("sigma", "variance") and len(self.moved) >= self.rows
        for _ in range(MOST_ALTERNATIONS if len(free) else 0):
            self.fit_weights(free)
            simplex = np.vstack([free, free - 0.1 * np.eye(len(free))])
            with np.errstate(all="ignore"):
                best = optimize.minimize(
                    lambda trial: -self.height(trial),
                    free,
                    method="Nelder-Mead",
                    options={"initial_simplex": simplex, "xatol": 1e-3, "fatol": 1e-3},
                )
            gain, free = self.height(best.x) - self.height(free), best.x
            sigma = self.prior.scalar_values(free).get("sigma", np.inf)
            if can_collapse and sigma < COLLAPSED_SIGMA * self.prior.unit:
                raise Unavailable(
                    "There is no mode: these priors let the weights fit every row, so sigma runs "
                    "to zero. Give a penalty, fix sigma, or use nuts."
                )
            if not gain > 1e-3:
                break
        return free

    def _objective(self, free: Array) -> Penalised:
        scalars = self.prior.scalar_values(free)
        scales = self.widths * np.where(self.tied, multiplier(self.prior.tie, scalars), 1)
        auxiliary = {name: scalars[name] for name in self.data.family.parameter_names}
        return Penalised(self.data, auxiliary, self.laplace / scales, self.normal / scales**2)
