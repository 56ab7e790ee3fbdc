"""One small class a family, on a base class for its kind of outcome."""

from collections.abc import Collection
from functools import partial
from types import MappingProxyType

from bayescheck.core.family import Family
from bayescheck.errors import InputError, listing, unknown
from bayescheck.families.classes import Bernoulli, Categorical, Classes
from bayescheck.families.counts import Binomial, Count, NegativeBinomial, Poisson, Successes
from bayescheck.families.limits import Censored, Truncated
from bayescheck.families.location import Laplace, LocationScale, Normal, StudentT
from bayescheck.families.numeric import Continuous
from bayescheck.families.ordinal import Ordinal
from bayescheck.families.positive import Exponential, Gamma, LogNormal, Weibull
from bayescheck.families.proportions import Beta, BetaBinomial
from bayescheck.families.restated import KnownErrors, Linked
from bayescheck.families.zeros import ExtraZeros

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
    "wrapped",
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
        Ordinal(),
        Gamma(),
        LogNormal(),
        Weibull(),
        Exponential(),
        Beta(),
        BetaBinomial(),
        *(ExtraZeros(base, is_hurdle=False) for base in (Poisson(), NegativeBinomial())),
        *(
            ExtraZeros(base, is_hurdle=True)
            for base in (Poisson(), NegativeBinomial(), Gamma(), LogNormal())
        ),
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
    "negbinomial": "negative_binomial",
    "nbinom2": "negative_binomial",
    "quasipoisson": "negative_binomial",
    "quasibinomial": "beta_binomial",
    "cumulative": "ordinal",
    "ordered": "ordinal",
    "polr": "ordinal",
    "zip": "zero_inflated_poisson",
    "zinb": "zero_inflated_negative_binomial",
    "zero_inflated_negbinomial": "zero_inflated_negative_binomial",
    "hurdle_negbinomial": "hurdle_negative_binomial",
    "tweedie": "hurdle_gamma",
    "survival": "weibull",
    "cox": "weibull",
}
KEYED = {
    "probit": 'family = "bernoulli" and link = "probit"',
    "tobit": 'family = "normal" and left_censored = "y == 0"',
}


def family_named(name: str) -> Family:
    if name in KEYED:
        raise InputError(f"There is no family {name!r}. Write {KEYED[name]}.")
    if name not in FAMILIES:
        raise unknown("family", name, FAMILIES, SYNONYMS)
    return FAMILIES[name]


def wrapped(
    family: Family,
    link: str | None = None,
    *,
    has_errors: bool = False,
    truncated: Collection[str] = (),
    censored: Collection[int] = (),
) -> Family:
    """The family with a declaration's other keys. Refuses those that do not suit it."""
    if has_errors:
        if family.noise is None or family.absolute_loss:
            raise InputError(f"`se` is for the normal and student_t families, not {family.name}.")
        family = KnownErrors(family)
    links = {own.name: own for own in (family.link, *family.other_links)}
    if link is not None and link not in links:
        raise InputError(f"The {family.name} family takes the link {listing(links)}, not {link!r}.")
    if link is not None and links[link] != family.link:
        family = (Ordinal if isinstance(family, Ordinal) else partial(Linked, family))(links[link])
    if (truncated or censored) and not family.has_tails:
        suited = [name for name, own in FAMILIES.items() if own.has_tails]
        raise InputError(
            f"The {family.name} family cannot be censored or truncated. These can: "
            f"{', '.join(suited)}."
        )
    family = Truncated(family, tuple(sorted(truncated))) if truncated else family
    return Censored(family, tuple(sorted(censored))) if censored else family
