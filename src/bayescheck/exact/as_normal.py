"""A model that is a normal one in disguise: of log y, or of rows with known standard errors."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array
from bayescheck.core.posterior import ExactPosterior
from bayescheck.core.predictive import Latent
from bayescheck.core.priors import FIXED, Parameter, make_prior
from bayescheck.families import Normal
from bayescheck.terms.additive import Additive
from bayescheck.terms.constant import Constant


def plain_normal(model: Additive) -> tuple[Additive, Array] | None:
    """A model with the same posterior, and what each row's log likelihood is above that one's.

    Known errors become weights: a row of half the typical error counts four times.
    """
    form = model.family.as_normal(model.y, **model.response.given(model.rows))
    if form is None or len(model.predictors) > 1:
        return None
    plain = replace(model, response=replace(model.response, family=Normal(), se=None), y=form.y)
    if form.se is None:
        return plain, form.log_jacobians
    [sigma] = model.constants[0].parameters
    if not sigma.is_fixed:
        return None
    sds = np.hypot(form.se, sigma.fixed_value)
    typical = float(np.exp(np.log(sds).mean()))
    noise = Constant((Parameter(sigma.name, make_prior(FIXED, typical)),), typical)
    weights = model.repeats * (typical / sds) ** 2
    return replace(plain, constants=(noise,), frequencies=weights), np.log(typical / sds)


class Disguised(ExactPosterior):
    """The posterior of `plain_normal`, with the evidence and predictions of the model itself."""

    def __init__(self, plain: ExactPosterior, model: Additive, excess: Array) -> None:
        self._plain, self._model, self._excess = plain, model, excess
        self.basis, self.error, self.log_evidence = plain.basis, plain.error, plain.log_evidence
        if self.log_evidence is not None:
            self.log_evidence += float(model.repeats @ excess)

    def moments(self) -> tuple[Array, Array]:
        return self._plain.moments()

    def quantiles(self, probabilities: Array) -> Array:
        return self._plain.quantiles(probabilities)

    def density(self, column: int, points: Array) -> Array:
        return self._plain.density(column, points)

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        return self._plain.draws(count, rng)

    def mode(self) -> Array | None:
        return self._plain.mode()

    def predictive(self, rows: pd.DataFrame) -> Latent:
        model, latent = self._model, self._plain.predictive(rows)
        if not model.response.se:
            return latent
        return replace(
            latent, given=model.given(model.scalars.resting[None]) | model.response.given(rows)
        )

    def leave_one_out(self) -> Array | None:
        scores = None if self._model.response.se else self._plain.leave_one_out()
        return None if scores is None else scores + self._excess
