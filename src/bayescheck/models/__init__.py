"""The declared models. Each turns a declaration and a table into a target."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from bayescheck.core.model import Model
from bayescheck.errors import InputError, listing, unknown
from bayescheck.models.additive import GP, Lasso, Regression, Ridge
from bayescheck.models.coin import Coin
from bayescheck.models.network import NaiveBayes, Network
from bayescheck.models.states import HMM, Mixture

_BUILT_IN: tuple[type[Model], ...] = (
    Coin,
    Regression,
    Ridge,
    Lasso,
    NaiveBayes,
    GP,
    Network,
    Mixture,
    HMM,
)
MODELS = MappingProxyType({model.kind: model for model in _BUILT_IN})


def model_from(declaration: Mapping[str, Any]) -> Model:
    """The model that plain data declares, as in a model file or a saved fit."""
    keywords = dict(declaration)
    kind = keywords.pop("model", None)
    if not isinstance(kind, str):
        raise InputError(f'Say which model this is with model = "name", one of {listing(MODELS)}.')
    if kind not in MODELS:
        raise unknown("model", kind, MODELS)
    return MODELS[kind](**keywords)
