"""A network's posterior where no gap hides a parent: each node's law is updated on its own."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.core.dag import Cells, Dag
from bayescheck.core.posterior import ExactPosterior
from bayescheck.core.predictive import Latent
from bayescheck.exact.inference import latent_of, logits, questions
from bayescheck.exact.node_laws import Law

PREDICTIVE_DRAWS = 2000


def laid_out(dag: Dag, parts: Iterable[Array], *leading: int) -> Array:
    """Values in the layout, from (*leading, settings, width) for each node in order."""
    values = np.empty((dag.layout.size, *leading))
    for name, part in zip(dag.vertices, parts, strict=True):
        values[dag.places[name]] = np.moveaxis(part, (-2, -1), (0, 1))
    return np.moveaxis(values, 0, -1)


class NetworkPosterior(ExactPosterior):
    basis = "closed form"

    def __init__(self, dag: Dag, priors: Mapping[str, Law], cells: Cells, outcome: str) -> None:
        self.dag, self.cells, self.outcome = dag, cells, outcome
        self.laws = {name: priors[name].updated(cells) for name in dag.vertices}
        self.log_evidence = sum(
            law.log_normaliser - priors[name].log_normaliser for name, law in self.laws.items()
        )

    def moments(self) -> tuple[Array, Array]:
        means, sds = zip(*(law.moments() for law in self.laws.values()), strict=True)
        return laid_out(self.dag, means), laid_out(self.dag, sds)

    def quantiles(self, probabilities: Array) -> Array:
        at = np.asarray(probabilities)[:, None, None]
        parts = (
            np.concatenate([family.ppf(at, *own) for family, _, own in law.marginals()], axis=2)
            for law in self.laws.values()
        )
        return laid_out(self.dag, parts, len(at))

    def density(self, column: int, points: Array) -> Array:
        for name, law in self.laws.items():
            for family, columns, arguments in law.marginals():
                if (here := self.dag.places[name][:, columns] == column).any():
                    own = (np.broadcast_to(each, here.shape)[here][0] for each in arguments)
                    return family.pdf(points, *own)
        raise IndexError(column)

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        return laid_out(self.dag, (law.draws(count, rng) for law in self.laws.values()), count)

    def mode(self) -> Array | None:
        modes = [mode for law in self.laws.values() if (mode := law.mode()) is not None]
        return laid_out(self.dag, modes) if len(modes) == len(self.laws) else None

    @cached_property
    def _some_draws(self) -> Array:
        return self.draws(PREDICTIVE_DRAWS, np.random.default_rng(0))

    def predictive(self, rows: pd.DataFrame) -> Latent:
        """A number, being no multilinear function of the parameters, is predicted from draws."""
        cells = self.dag.cells(rows)
        if not self.dag.vertices[self.outcome].levels:
            return latent_of(self.dag, self.outcome, cells, self._some_draws)
        return Latent(logits(self._log_joint(cells))[None])

    def _log_joint(self, cells: Cells) -> Array:
        """log E[p(y, x)], (rows, classes). The factors are independent, so averaged apart."""
        log_joint = np.empty((len(cells[self.outcome]), self.dag.vertices[self.outcome].width))
        for rows, question in questions(self.dag, self.outcome, cells):
            if not question.unknown_numbers:
                averaged = replace(question, laws=self.laws).answer(np.empty((1, 0)), len(rows))
                log_joint[rows] = averaged.log_joint[0]
                continue
            for part in np.array_split(rows, -(-len(rows) // 500)):
                own = replace(question, cells={name: cells[name][part] for name in question.cells})
                each = own.answer(self._some_draws, len(part)).log_joint
                log_joint[part] = special.logsumexp(each, axis=0, b=1 / len(each))
        return log_joint

    def leave_one_out(self) -> Array | None:
        """log p(yᵢ | xᵢ, the other rows). Without a row, only its own class's term changes."""
        y, vertex = self.cells[self.outcome], self.dag.vertices[self.outcome]
        if not vertex.levels or (y < 0).any():
            return None
        log_joint, every = self._log_joint(self.cells), np.arange(len(y))
        table = self.laws[self.outcome]
        for law in (law for law in self.laws.values() if self.outcome in law.vertex.family):
            rows, own = law.vertex.complete(self.cells)
            without, within = (law.log_predictive(own, left_out=out) for out in (True, False))
            if law is table:
                # The total falls for every class alike, and so the others' share of it grows.
                without, within = (special.logit(np.exp(chance)) for chance in (without, within))
            log_joint[every[rows], y[rows]] += without - within
        return special.log_softmax(log_joint, axis=1)[every, y]
