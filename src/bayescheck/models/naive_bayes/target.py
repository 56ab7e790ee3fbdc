"""Naive Bayes bound to its table."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from math import log, pi
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd
from scipy import special, stats

from bayescheck.core.arrays import Array, Json
from bayescheck.core.blueprint import Blueprint, JointMode
from bayescheck.core.capabilities import Simulation
from bayescheck.core.family import Family
from bayescheck.core.features import Features, Statistics, logits
from bayescheck.core.layout import Layout
from bayescheck.core.model import DeclaredTarget, Model
from bayescheck.core.predictive import Latent
from bayescheck.core.target import Description, Node
from bayescheck.data import Table
from bayescheck.errors import Unavailable
from bayescheck.exact.naive_bayes import Conjugate, NaiveBayesPosterior
from bayescheck.families import FAMILIES
from bayescheck.models.naive_bayes.graph import graph
from bayescheck.models.naive_bayes.priors import Priors

if TYPE_CHECKING:
    import pymc as pm

# A mode, or a draw under a sparse prior, can give a level no chance at all.
LEAST_CHANCE = 1e-300


@dataclass(frozen=True, eq=False)
class NaiveBayesTarget(DeclaredTarget):
    models_inputs: ClassVar[bool] = True
    model: Model
    table: Table
    outcome: str
    features: Features
    priors: Priors
    notes: tuple[str, ...]

    @cached_property
    def y(self) -> Array:
        return pd.Index(self.classes).get_indexer(self.table.frame[self.outcome]).astype(float)

    @property
    def family(self) -> Family:
        return FAMILIES["categorical"]

    @property
    def outcome_name(self) -> str:
        return self.outcome

    @property
    def classes(self) -> tuple[str, ...]:
        return self.features.classes

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*self.features.levels, *self.features.numbers)

    @property
    def optional_inputs(self) -> tuple[str, ...]:
        return self.inputs

    @property
    def layout(self) -> Layout:
        return self.features.layout

    @cached_property
    def prior(self) -> Conjugate:
        return self.priors.conjugate(self.features)

    @cached_property
    def statistics(self) -> Statistics:
        return self.features.statistics(self.table.frame, self.y)

    @cached_property
    def description(self) -> Description:
        features = self.features

        def node(columns: Collection[str], several: str) -> str:
            """A column may have the name of another node."""
            name = ", ".join(columns) if len(columns) < 3 else several
            return f"{name} (column)" if name in self.layout.slices else name

        outcome = node([self.outcome], "")
        nodes = [Node("share"), Node(outcome, ("share",), "observed")]
        if features.levels:
            labels = node(features.levels, "categorical features")
            nodes += [Node("chance"), Node(labels, (outcome, "chance"), "observed")]
        if features.numbers:
            numbers = node(features.numbers, "numeric features")
            nodes += [Node("sigma"), Node("mu", ("sigma",))]
            nodes.append(Node(numbers, (outcome, "mu", "sigma"), "observed"))
        return Description(
            title=f"Naive Bayes: {getattr(self.model, 'formula', outcome)}",
            priors=self.priors.shown(features),
            graph=tuple(nodes),
            rows=self.table.rows,
            notes=self.notes,
            default_priors=frozenset(self.priors.shown(features)) - frozenset(self.priors.stated),
        )

    def to_pymc(self) -> "pm.Model":
        import pymc as pm

        features, prior, frame = self.features, self.prior, self.table.frame
        y, chances = self.y.astype(int), []
        coords = {dim: labels for v in self.layout.variables for dim, labels in v.coords.items()}
        with pm.Model(coords=coords) as model:
            share = pm.Dirichlet("share", prior.concentration[0], dims="class")
            pm.Categorical("y", share, observed=y)
            blocks = np.split(prior.concentration, features.starts[:-1])[1:]
            # Names go by position, since a column's own may be anything.
            for at, (name, block) in enumerate(zip(features.levels, blocks, strict=True)):
                chances.append(chance := pm.Dirichlet(f"chance_{at}", block.T))
                codes = features.codes(frame, name)
                pm.Categorical(f"label_{at}", chance[y[codes >= 0]], observed=codes[codes >= 0])
            if chances:
                joined = pm.math.concatenate(chances, axis=1).T
                pm.Deterministic("chance", joined, dims=("level", "class"))
            if features.numbers:
                dims, x = ("feature", "class"), features.measurements(frame)
                variance = pm.InverseGamma("sigma^2", prior.shape, prior.rate, dims=dims)
                sigma = pm.Deterministic("sigma", variance**0.5, dims=dims)
                mu = pm.Normal("mu", prior.mean, sigma / np.sqrt(prior.strength), dims=dims)
                row, column = np.nonzero(~np.isnan(x))
                cell = column, y[row]
                pm.Normal("numbers", mu[cell], sigma[cell], observed=x[row, column])
        return model

    def free_variables(self, values: Array) -> dict[str, Array]:
        table, _, sigma = self.features.split(values)
        blocks = np.split(table, self.features.starts[:-1], axis=1)[1:]
        chances = {f"chance_{at}": block.transpose(0, 2, 1) for at, block in enumerate(blocks)}
        return chances | ({"sigma^2": sigma**2} if self.features.numbers else {})

    def plain(self, jacobian: float = 1.0) -> Blueprint:
        features, prior, data = self.features, self.prior, self.statistics
        free = np.concatenate([cells[:-1] for cells in features.simplexes])
        last = np.array([cells[-1] for cells in features.simplexes])
        sizes = np.bincount(features.simplex_of)
        arrays = {
            name: array.ravel()
            for name, array in (vars(prior) | vars(data)).items()
            if name != "features"
        } | {
            "simplex_of_cell": features.simplex_of,
            "simplex_of_logit": features.simplex_of[free],
            "source_of_cell": np.argsort(np.concatenate([free, last])),
            "log_sizes": np.log(sizes),
            "constant": np.array(-prior.log_normaliser - data.seen.sum() * log(2 * pi) / 2),
            "jacobian": np.array(jacobian),
        }
        # The search starts from the rows' own frequencies and moments.
        counts, seen = data.counts.ravel() + 0.5, data.seen.ravel() + 1
        centres = (np.bincount(features.simplex_of, np.log(counts)) / sizes)[features.simplex_of]
        variance = (data.squares + prior.rate).ravel() / seen
        means = np.where(data.seen > 0, data.means, prior.mean).ravel()
        start = np.concatenate([(np.log(counts) - centres)[free], np.log(variance), means])
        spread = np.sqrt(np.concatenate([1 / counts[free], 2 / seen, variance / seen]))
        size = len(start)
        return Blueprint(
            graph,
            "naive_bayes",
            arrays,
            start,
            size + self.layout.size,
            lambda outputs: outputs[:, size:],
            spread,
        )

    def mode_problem(self) -> JointMode:
        excess = self.prior.concentration + self.statistics.counts - 1
        if (excess < 0).any() or not self.features.totals(excess).all():
            raise Unavailable(
                "A level that some class never has leaves no single mode under this prior; raise "
                "alpha above 1, or use exact."
            )
        return JointMode(self.plain(jacobian=0.0))

    def exact(self) -> NaiveBayesPosterior:
        return NaiveBayesPosterior(self.prior, self.statistics, self.table.frame, self.y)

    def probes(self, values: Array) -> dict[str, Array]:
        """None, since log odds have heavy tails wherever a count is near zero."""
        return {}

    def latent(self, values: Array, rows: pd.DataFrame) -> Latent:
        """Each draw is weighted by its p(x), which makes the mixture E[p(y, x)] / E[p(x)]."""
        table, mu, sigma = self.features.split(values)
        count, length, classes = table.shape
        log_table = np.log(np.maximum(table, LEAST_CHANCE)).transpose(1, 0, 2).reshape(length, -1)
        log_joint = self.features.indicators(rows) @ log_table
        if self.features.numbers:
            # The normal's log density is quadratic in x, so one product covers every feature.
            x = self.features.measurements(rows) - self.prior.mean[:, 0]
            powers = np.hstack([~np.isnan(x), np.nan_to_num(x), np.nan_to_num(x) ** 2])
            mu, precision = mu - self.prior.mean, sigma**-2.0
            constant = -np.log(sigma) - precision * mu**2 / 2
            terms = np.concatenate([constant, precision * mu, -precision / 2], axis=1)
            log_joint += powers @ terms.transpose(1, 0, 2).reshape(powers.shape[1], -1)
        log_joint = log_joint.reshape(len(rows), count, classes).transpose(1, 0, 2)
        weights = special.softmax(np.logaddexp.reduce(log_joint, axis=2), axis=0)
        return Latent(logits(log_joint), weights=weights)

    def prior_draws(self, count: int, rng: np.random.Generator) -> Array:
        return self.prior.draws(count, rng)

    def log_priors(self, values: Array) -> dict[str, Array]:
        (table, mu, sigma), prior = self.features.split(values), self.prior
        # Each cell takes its share of the simplex's constant, Γ(Σ α) / ∏ Γ(α).
        alpha, totals = prior.concentration, self.features.totals(prior.concentration)
        constants = special.gammaln(totals) * alpha / totals - special.gammaln(alpha)
        cells = (constants + (alpha - 1) * np.log(np.maximum(table, LEAST_CHANCE))).sum(axis=2)
        terms = {"class_alpha": cells[:, 0]}
        if self.features.levels:
            terms["alpha"] = cells[:, 1:].sum(axis=1)
        means = stats.norm.logpdf(mu, prior.mean, sigma / np.sqrt(prior.strength)).sum(axis=2)
        variances = stats.invgamma.logpdf(sigma**2, prior.shape, scale=prior.rate).sum(axis=2)
        for at, name in enumerate(self.features.numbers):
            terms |= {f"mu[{name}]": means[:, at], f"sigma^2[{name}]": variances[:, at]}
        return terms

    def refit(self, positions: Array | None = None, y: Array | None = None) -> "NaiveBayesTarget":
        table = self.table_at(slice(None) if positions is None else positions)
        if y is not None:
            classes = pd.Categorical.from_codes(y.astype(int), self.classes)
            frame = table.frame.assign(
                **{self.outcome: classes if positions is None else classes[positions]}
            )
            table = replace(table, frame=frame)
        return replace(self, table=table)

    def simulate(self, rng: np.random.Generator) -> Simulation:
        """The model covers its features, so they are drawn too, in the cells that have a value."""
        features, values = self.features, self.prior_draws(1, rng)
        (table,), (mu,), (sigma,) = features.split(values)
        frame = self.table.frame.copy()
        y = rng.choice(len(self.classes), len(frame), p=table[0] / table[0].sum())
        for name, block in zip(
            features.levels, np.split(table, features.starts[:-1])[1:], strict=True
        ):
            codes = (block.cumsum(axis=0)[:-1, y] < rng.uniform(size=len(y))).sum(axis=0)
            codes[frame[name].isna()] = -1
            frame[name] = pd.Categorical.from_codes(codes, features.levels[name])
        for name, means, sds in zip(features.numbers, mu, sigma, strict=True):
            frame[name] = np.where(frame[name].isna(), np.nan, rng.normal(means[y], sds[y]))
        refitted = replace(self, table=replace(self.table, frame=frame)).refit(y=y)
        return Simulation(values, refitted, refitted)

    def state(self) -> Json:
        return {
            "outcome": self.outcome,
            "inputs": self.inputs,
            "priors": self.priors.to_json(),
            "notes": self.notes,
        }
