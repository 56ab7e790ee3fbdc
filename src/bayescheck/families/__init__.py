"""One small class a family, on a base class for its kind of outcome."""

from types import MappingProxyType

from bayescheck.core.family import Family
from bayescheck.errors import unknown
from bayescheck.families.classes import Bernoulli, Categorical, Classes
from bayescheck.families.counts import Binomial, Count, NegativeBinomial, Poisson, Successes
from bayescheck.families.location import Laplace, LocationScale, Normal, StudentT
from bayescheck.families.numeric import Continuous

__all__ = [
    "FAMILIES",
    "Bernoulli",
    "Binomial",
    "Categorical",
    "Classes",
    "Continuous",
    "Count",
    "Laplace",
    "LocationScale",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "StudentT",
    "Successes",
    "family_named",
]

_BUILT_IN: dict[str, Family] = {
    family.name: family
    for family in (
        Normal(),
        Laplace(),
        StudentT(),
        Bernoulli(),
        Binomial(),
        Categorical(),
        Poisson(),
        NegativeBinomial(),
    )
}
FAMILIES = MappingProxyType(_BUILT_IN)
SYNONYMS = {
    "gaussian": "normal",
    "linear": "normal",
    "t": "student_t",
    "robust": "student_t",
    "logistic": "bernoulli",
    "binary": "bernoulli",
    "multinomial": "categorical",
    "softmax": "categorical",
    "negbin": "negative_binomial",
}


def family_named(name: str) -> Family:
    if name not in FAMILIES:
        raise unknown("family", name, FAMILIES, SYNONYMS)
    return FAMILIES[name]
