"""Likelihoods: how an outcome is distributed given its linear predictor η. One row each.

Every function takes η and, by keyword, the family's auxiliary parameters (and `trials`), all
broadcast together. For `categorical`, η has a last axis with one entry for each class but the
first, which is the reference.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from scipy import special, stats

from bayescheck.core.arrays import Array, Tensor

type Call = tuple[str, dict[str, Any]]
type Support = Literal["real", "binary", "successes", "count", "classes"]


@dataclass(frozen=True)
class Family:
    name: str
    support: Support
    pymc: Callable[..., Call]
    """(pytensor.tensor, η, ...) to the name and arguments of the PyMC distribution."""
    scipy: Callable[..., Call]
    """(η, ...) to the name and arguments of the SciPy distribution."""
    score: Callable[..., Array]
    """(y, η, ...) to d log p / dη."""
    information: Callable[..., Any]
    """(η, ...) to the variance of the score."""
    mean: Callable[[Array], Array] = lambda eta: eta
    """The inverse link. A binomial's mean is its rate."""
    auxiliary: tuple[str, ...] = ()
    default_priors: Mapping[str, str] = field(default_factory=dict)
    """For each auxiliary parameter but sigma, whose default is scaled to the outcome."""
    link: str = "identity"
    log_concave: bool = False
    """In η. If not, the data alone can give the weights several modes, which are searched for."""
    precise_log_density: Callable[..., Array] | None = None
    """Stands in for SciPy's where that is slow, or rounding a probability would give -inf."""
    cumulant: Callable[[Any, Tensor], Tensor] | None = None
    """(NumPy or pytensor.tensor, η) to A(η), where log p = yη - trials·A(η) + a constant.

    It spares a fast density the terms that are the same at every point.
    """

    def log_density(self, y: Array, eta: Array, **given: Any) -> Array:
        if self.precise_log_density:
            return self.precise_log_density(y, eta, **given)
        return self.call("logpdf" if self.support == "real" else "logpmf", eta, given, y)

    def call(self, function: str, eta: Array, given: dict[str, Any], *args: Any, **kw: Any) -> Any:
        """Call a function of the SciPy distribution, such as "cdf", "ppf" or "var"."""
        name, keywords = self.scipy(eta, **given)
        return getattr(getattr(stats, name), function)(*args, **keywords, **kw)

    def sample(self, eta: Array, rng: np.random.Generator, **given: Any) -> Array:
        """One outcome for each η; a class is its position among the labels."""
        if self.support == "classes":
            logits = with_reference(eta)
            return np.argmax(logits + rng.gumbel(size=logits.shape), axis=-1)
        return self.call("rvs", eta, given, size=eta.shape, random_state=rng)


def with_reference(eta: Array) -> Array:
    """Put the reference class's zero before the other classes' logits."""
    return np.concatenate([np.zeros((*eta.shape[:-1], 1)), eta], axis=-1)


def _class_probabilities(eta: Array) -> Array:
    return special.softmax(with_reference(eta), axis=-1)


def _class_log_density(y: Array, eta: Array) -> Array:
    log_probabilities = special.log_softmax(with_reference(eta), axis=-1)
    chosen = np.broadcast_to(y.astype(int), eta.shape[:-1])[..., None]
    return np.take_along_axis(log_probabilities, chosen, axis=-1)[..., 0]


def _class_score(y: Array, eta: Array) -> Array:
    return (y[..., None] == np.arange(1, eta.shape[-1] + 1)) - _class_probabilities(eta)[..., 1:]


def _class_information(eta: Array) -> Array:
    p = _class_probabilities(eta)[..., 1:]
    return p[..., :, None] * (np.eye(p.shape[-1]) - p[..., None, :])


def _class_logits(pt: Any, eta: Tensor) -> Call:
    return "Categorical", {"logit_p": pt.concatenate([pt.zeros_like(eta[:, :1]), eta], axis=1)}


def _binomial_log_density(y: Array, eta: Array, trials: Array) -> Array:
    ways = -np.log1p(trials) - special.betaln(y + 1, trials - y + 1)
    return ways + y * eta + trials * special.log_expit(-eta)


def _student_log_density(y: Array, eta: Array, sigma: Array, nu: Array) -> Array:
    width = sigma * np.sqrt(nu)
    height = -np.log(width) - special.betaln(0.5, nu / 2)
    return height - (nu + 1) / 2 * np.log1p(np.square((y - eta) / width))


def _softplus(xp: Any, eta: Tensor) -> Tensor:
    # Written so that PyTensor keeps the plain log, which is three times as fast as log1p.
    return (eta + xp.abs(eta)) / 2 + xp.log(0.5 + 0.5 * xp.exp(-xp.abs(eta))) + np.log(2)


def _bernoulli_variance(eta: Array) -> Array:
    return special.expit(eta) * special.expit(-eta)


_ROWS = (
    Family(
        "normal",
        "real",
        lambda pt, eta, sigma: ("Normal", {"mu": eta, "sigma": sigma}),
        lambda eta, sigma: ("norm", {"loc": eta, "scale": sigma}),
        score=lambda y, eta, sigma: (y - eta) / sigma**2,
        information=lambda eta, sigma: sigma**-2.0,
        auxiliary=("sigma",),
        log_concave=True,
    ),
    Family(
        "laplace",
        "real",
        lambda pt, eta, sigma: ("Laplace", {"mu": eta, "b": sigma}),
        lambda eta, sigma: ("laplace", {"loc": eta, "scale": sigma}),
        score=lambda y, eta, sigma: np.sign(y - eta) / sigma,
        information=lambda eta, sigma: sigma**-2.0,
        auxiliary=("sigma",),
        log_concave=True,
        precise_log_density=lambda y, eta, sigma: -np.abs(y - eta) / sigma - np.log(2 * sigma),
    ),
    Family(
        "student_t",
        "real",
        lambda pt, eta, sigma, nu: ("StudentT", {"nu": nu, "mu": eta, "sigma": sigma}),
        lambda eta, sigma, nu: ("t", {"df": nu, "loc": eta, "scale": sigma}),
        score=lambda y, eta, sigma, nu: (nu + 1) * (y - eta) / (nu * sigma**2 + (y - eta) ** 2),
        information=lambda eta, sigma, nu: (nu + 1) / ((nu + 3) * sigma**2),
        auxiliary=("sigma", "nu"),
        # At or below 2, a new observation would have no sd.
        default_priors={"nu": "TruncatedNormal(0, 20, lower=2.1)"},
        precise_log_density=_student_log_density,
    ),
    Family(
        "bernoulli",
        "binary",
        lambda pt, eta: ("Bernoulli", {"logit_p": eta}),
        lambda eta: ("bernoulli", {"p": special.expit(eta)}),
        score=lambda y, eta: y - special.expit(eta),
        information=_bernoulli_variance,
        mean=special.expit,
        link="logit",
        log_concave=True,
        precise_log_density=lambda y, eta: special.log_expit((2 * y - 1) * eta),
        cumulant=_softplus,
    ),
    Family(
        "binomial",
        "successes",
        lambda pt, eta, trials: ("Binomial", {"n": trials, "logit_p": eta}),
        lambda eta, trials: ("binom", {"n": np.asarray(trials, int), "p": special.expit(eta)}),
        score=lambda y, eta, trials: y - trials * special.expit(eta),
        information=lambda eta, trials: trials * _bernoulli_variance(eta),
        mean=special.expit,
        link="logit",
        log_concave=True,
        precise_log_density=_binomial_log_density,
        cumulant=_softplus,
    ),
    Family(
        "categorical",
        "classes",
        _class_logits,
        lambda eta: ("multinomial", {"n": 1, "p": _class_probabilities(eta)}),
        score=_class_score,
        information=_class_information,
        mean=_class_probabilities,
        link="softmax",
        log_concave=True,
        precise_log_density=_class_log_density,
    ),
    Family(
        "poisson",
        "count",
        lambda pt, eta: ("Poisson", {"mu": pt.exp(eta)}),
        lambda eta: ("poisson", {"mu": np.exp(eta)}),
        score=lambda y, eta: y - np.exp(eta),
        information=np.exp,
        mean=np.exp,
        link="log",
        log_concave=True,
        precise_log_density=lambda y, eta: y * eta - np.exp(eta) - special.gammaln(y + 1),
        cumulant=lambda xp, eta: xp.exp(eta),
    ),
    # The variance is μ + μ²/dispersion, so `dispersion` is PyMC's alpha and Stan's phi.
    Family(
        "negative_binomial",
        "count",
        lambda pt, eta, dispersion: ("NegativeBinomial", {"mu": pt.exp(eta), "alpha": dispersion}),
        lambda eta, dispersion: (
            "nbinom",
            {"n": dispersion, "p": special.expit(np.log(dispersion) - eta)},
        ),
        score=lambda y, eta, dispersion: (y - np.exp(eta)) / (1 + np.exp(eta) / dispersion),
        information=lambda eta, dispersion: 1 / (np.exp(-eta) + 1 / dispersion),
        mean=np.exp,
        auxiliary=("dispersion",),
        default_priors={"dispersion": "LogNormal(1, 1.5)"},
        log_concave=True,
        link="log",
    ),
)
FAMILIES: dict[str, Family] = {family.name: family for family in _ROWS}
