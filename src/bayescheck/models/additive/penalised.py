"""The joint mode of a lasso or a wide ridge, found in NumPy with nothing to compile."""

import numpy as np
from scipy import optimize

from bayescheck.core.arrays import Array
from bayescheck.core.blueprint import MarginalMode
from bayescheck.errors import Unavailable
from bayescheck.models.additive.active_set import Penalised
from bayescheck.terms.additive import Additive

# Past this many weights, a Hessian by differences costs more than one from the design.
MANY_WEIGHTS = 400
MOST_ALTERNATIONS = 200
# As a share of the outcome's spread. With a weight for every row, such a sigma only falls further.
COLLAPSED_SIGMA = 1e-4


def is_penalised(model: Additive) -> bool:
    linear, family, forms = model.linear, model.family, model.linear.distributions
    if family.absolute_loss or not model.is_linear or not forms <= {"Flat", "Normal", "Laplace"}:
        return False
    is_wide = linear.size > MANY_WEIGHTS
    if "Laplace" in forms:
        return family.log_concave or is_wide
    # Any other ridge may have several modes, which only a search from several starts will show.
    has_one_mode = family.log_concave and (not len(model.scalars) or linear.shrinkage.power == 1)
    return is_wide and has_one_mode and "Normal" in forms


def penalised_mode(model: Additive) -> MarginalMode:
    """A search over the family's own parameters, with the weights at their best for each."""
    joint = _Joint(model)
    near = joint.alternate()
    # About one posterior sd, so that the search stays on the hill that it starts on.
    step = (2 * model.count) ** -0.5

    def log_density(z: Array) -> float:
        joint.fit_weights(free := near + step * z)
        return joint.height(free)

    def finish(z: Array) -> Array:
        joint.fit_weights(free := near + step * z)
        weights = joint.centres + joint.moved
        return model.report(model.scalars.constrain(free)[None], weights[None])[0]

    return MarginalMode(log_density, np.zeros((1, len(near))), finish)


class _Joint:
    """The joint density, at the weights last fitted. `free` is the unconstrained scalars."""

    def __init__(self, model: Additive) -> None:
        self.model, self.scalars, priors = model, model.scalars, model.linear.priors_by_weight
        self.centres, self.widths = np.array([(0, 1) if p.is_flat else p.values for p in priors]).T
        names = np.array([prior.name for prior in priors])
        self.laplace, self.normal = names == "Laplace", names == "Normal"
        data = model.likelihood
        self.data = data.of_design(data.design, data.eta(self.centres))
        self.moved = np.zeros(len(priors))
        """The weights, less their priors' centres."""

    def fit_weights(self, free: Array) -> None:
        self.moved = self._objective(free).maximum(self.moved)

    def height(self, free: Array) -> float:
        objective = self._objective(free)
        constant = np.log(objective.absolute[self.laplace] / 2).sum()
        constant += np.log(objective.squared[self.normal] / (2 * np.pi)).sum() / 2
        constant += self.scalars.log_prior(free, jacobian=False)
        return objective.height(self.moved) + float(constant)

    def alternate(self) -> Array:
        """Near the first mode below a large sigma, by fitting the weights and scalars in turn."""
        model, free = self.model, self.scalars.unconstrain(self.scalars.resting)
        can_collapse = (
            model.noise is not None
            and not model.linear.shrinkage.power
            and len(self.moved) >= model.count
        )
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
            noise = model.noise_of(self.scalars.constrain(free))
            if can_collapse and noise < COLLAPSED_SIGMA * model.linear.unit:
                raise Unavailable(
                    "There is no mode: these priors let the weights fit every row, so sigma runs "
                    "to zero. Give a penalty, fix sigma, or use nuts."
                )
            if not gain > 1e-3:
                break
        return free

    def _objective(self, free: Array) -> Penalised:
        model, scalars = self.model, self.scalars.constrain(free)
        scales = self.widths * model.linear.stretch(model.scales(model.placed[0], scalars))
        return Penalised(
            self.data, model.given(scalars), self.laplace / scales, self.normal / scales**2
        )
