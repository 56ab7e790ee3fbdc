"""An additive model bound to its table."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array, Json
from bayescheck.core.blueprint import Blueprint, JointMode, MarginalMode
from bayescheck.core.capabilities import Gap, Simulation, with_outcomes
from bayescheck.core.family import Family
from bayescheck.core.frequencies import are_whole, written_out
from bayescheck.core.layout import Layout
from bayescheck.core.model import DeclaredTarget
from bayescheck.core.posterior import ExactPosterior
from bayescheck.core.predictive import Latent
from bayescheck.core.target import Description, Node
from bayescheck.core.verdict import Verdict, worst
from bayescheck.data import Design, Table
from bayescheck.data.algebra import Inverse, column_degrees, columns_in, inverse
from bayescheck.data.evaluation import evaluate
from bayescheck.errors import InputError
from bayescheck.exact.additive import exact_posterior
from bayescheck.models.additive.densities import fast_blueprint, plain_blueprint
from bayescheck.models.additive.gaps import Gaps
from bayescheck.models.additive.levels import group_effects, variances
from bayescheck.models.additive.likelihood import maximum_likelihood
from bayescheck.models.additive.modes import mode_problem
from bayescheck.models.additive.penalties import equivalent_penalty
from bayescheck.models.additive.propriety import require_proper
from bayescheck.terms.additive import Additive, Placed
from bayescheck.terms.base import Partial
from bayescheck.terms.laplace import MAIN
from bayescheck.terms.linear import Linear
from bayescheck.terms.pymc_model import free_variables, pymc_model
from bayescheck.terms.response import SIMULATED
from bayescheck.terms.search import row_scores

if TYPE_CHECKING:
    import pymc as pm

    from bayescheck.models.additive.presets import AdditiveModel

MOST_SIMULATED_ROWS, MOST_REDRAWS = 1_000_000, 1000


@dataclass(frozen=True, eq=False)
class AdditiveTarget(DeclaredTarget):
    model: "AdditiveModel"
    table: Table
    designs: Mapping[str, Design]
    additive: Additive

    @property
    def y(self) -> Array:
        return self.additive.y

    @property
    def family(self) -> Family:
        return self.additive.family

    @property
    def outcome_name(self) -> str:
        return self.additive.response.name

    @property
    def classes(self) -> tuple[str, ...]:
        return self.additive.response.classes

    @property
    def frequencies(self) -> Array | None:
        return self.additive.frequencies

    @property
    def keywords(self) -> dict[str, Array]:
        return self.additive.response.given(self.table.frame)

    @property
    def layout(self) -> Layout:
        return self.additive.layout

    @property
    def _predictor_inputs(self) -> list[str]:
        own = (name for term in self.model.terms for name in term.inputs)
        return [*(name for design in self.designs.values() for name in design.input_columns), *own]

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self._predictor_inputs, *self.model.side_columns)))

    @property
    def open_inputs(self) -> tuple[str, ...]:
        return tuple(name for placed in self.additive.placed for name in placed.term.open_inputs)

    @cached_property
    def optional_inputs(self) -> tuple[str, ...]:
        """The columns that only give the trials, the standard errors or the limits."""
        needed = {*self._predictor_inputs, *self.model.offset_columns}
        return tuple(column for column in self.model.optional_columns if column not in needed)

    @cached_property
    def description(self) -> Description:
        model, family, order = self.additive, self.family, list(self.designs)
        stated = {*self.model.priors, *("intercept", "coef") * bool(self.model.shrinkage.size)}
        ranked, defaults = [], set()
        for placed in model.placed:
            own = {
                key.removeprefix(placed.prefix) for key in stated if key.startswith(placed.prefix)
            }
            for key, text in placed.term.priors.items():
                ranked.append(
                    (
                        (order.index(placed.predictor or MAIN), placed.term.rank_of(key)),
                        placed.prefix + key,
                        text,
                    )
                )
                defaults |= {placed.prefix + key} if placed.term.is_default(key, own) else set()
        terms = [placed.term for placed in model.placed]
        return Description(
            title=f"{family.name.replace('_', ' ').capitalize()} {self.model.title}",
            priors={key: text for _, key, text in sorted(ranked, key=lambda entry: entry[0])},
            graph=self._graph,
            rows=self.table.rows,
            notes=(
                *family.notes(self.outcome_name, self.classes),
                *self._row_notes,
                *dict.fromkeys(note for term in terms for note in term.notes),
            ),
            default_priors=frozenset(defaults),
            proper=all(term.is_proper for term in terms),
            facts=family.facts(self.classes)
            | {p.prefix + key: fact for p in model.placed for key, fact in p.term.facts.items()},
            baselines={k: at for own in model.linears for k, at in own.coding.baselines.items()},
        )

    @property
    def _row_notes(self) -> Iterator[str]:
        model, declared = self.additive, self.model
        if declared.link:
            yield f"The link is {declared.link}."
        if declared.weights:
            yield f"Each row counts {declared.weights} times, which makes {model.count:,.10g}."
        for side, text in model.response.censoring:
            count = model.repeats @ (self.keywords["censored"] == side)
            beyond = "least" if side > 0 else "most"
            yield f"Where {text} ({count:,.10g} rows), the outcome is at {beyond} its value."

    @property
    def _graph(self) -> tuple[Node, ...]:
        """The outcome depends on the family's parameters, and on all that nothing else reads."""
        model, nodes = self.additive, []
        for placed in sorted(model.placed, key=lambda placed: placed.predictor is not None):
            for node in placed.term.nodes:
                parents = (name if name == "X" else placed.prefix + name for name in node.parents)
                nodes.append(Node(placed.prefix + node.name, tuple(parents)))
        nodes += [Node("X", role="input")] * bool(self._predictor_inputs)
        names, own = [node.name for node in nodes], self.family.parameter_names
        nodes = [
            replace(node, parents=tuple(filter(names.__contains__, node.parents))) for node in nodes
        ]
        read = {name for node in nodes for name in node.parents}.difference(own)
        outcome = self.outcome_name + " (outcome)" * (self.outcome_name in names)
        direct = sorted((name for name in names if name not in read), key=own.__contains__)
        nodes.sort(key=lambda node: node.name not in read and node.name not in own)
        return *nodes, Node(outcome, tuple(direct), "observed")

    def to_pymc(self) -> "pm.Model":
        return pymc_model(self.additive)

    def free_variables(self, values: Array) -> dict[str, Array]:
        return free_variables(self.additive, values)

    def plain(self) -> Blueprint:
        return plain_blueprint(self.additive)

    def fast(self) -> Blueprint | None:
        return fast_blueprint(self.additive)

    def mode_problem(self) -> JointMode | MarginalMode:
        return mode_problem(self.additive)

    def exact(self) -> ExactPosterior:
        posterior = exact_posterior(self.additive)
        posterior.shares_approximation = self.additive.is_approximate
        return posterior

    def maximum_likelihood(self) -> tuple[float, int]:
        return maximum_likelihood(self.additive)

    def require_proper(self) -> None:
        require_proper(self.additive)

    def findings(self, values: Array) -> tuple[Mapping[str, float], tuple[str, ...]]:
        return (
            equivalent_penalty(self.additive, values)
            if self.model.shrinkage.distribution
            else ({}, ())
        )

    def fidelity(self, values: Array) -> Verdict:
        model = self.additive
        scalars = model.unreport(values)[0] if model.is_approximate else values
        return worst([placed.term.fidelity(model, scalars) for placed in model.placed])

    def refined(self, values: Array) -> Self | None:
        model = self.additive
        scalars = model.unreport(values)[0] if model.is_approximate else values
        for at in range(len(model.placed)):
            model = model.placed[at].term.refined(model, scalars) or model
        return None if model is self.additive else replace(self, additive=model)

    def latent(self, values: Array, rows: pd.DataFrame) -> Latent:
        return self.additive.latent(*self.additive.unreport(values), rows)

    def latent_draws(self, values: Array, rows: pd.DataFrame, rng: np.random.Generator) -> Latent:
        return self.additive.latent(*self.additive.unreport(values), rows, rng)

    @cached_property
    def _partials(self) -> dict[str, tuple[Placed, Partial]]:
        return {
            p.prefix + own.label: (p, own) for p in self.additive.placed for own in p.term.partials
        }

    @property
    def curves(self) -> dict[str, tuple[str, ...]]:
        return {label: own.inputs for label, (_, own) in self._partials.items()}

    def curve_draws(
        self, label: str, values: Array, rows: pd.DataFrame, rng: np.random.Generator
    ) -> Array:
        (placed, own), (scalars, weights) = self._partials[label], self.additive.unreport(values)
        scales = self.additive.scales(placed, scalars)
        return np.atleast_3d(own.at(scales, weights[:, placed.weights], rows, rng)[0])

    def working_residuals(self, label: str, values: Array) -> Array:
        means = (part.mean(axis=0) for part in self.additive.unreport(values))
        predictor = str(self._partials[label][0].predictor)
        score, information = row_scores(self.additive, predictor, *means)
        return score / np.maximum(information, 1e-150)

    def without_own_effects(self, values: Array, positions: Array) -> Latent:
        model, rows = self.additive, self.table.frame.iloc[positions]
        apart = model.latent(*model.unreport(values), rows, apart=True)
        if apart.variance is None or (is_single := model.repeats[positions] <= 1).all():
            return apart
        # A row's other copies inform its own effects.
        whole, is_single = (
            self.latent(values, rows),
            is_single.reshape(-1, *[1] * (apart.mean.ndim - 2)),
        )
        variance = np.where(
            is_single, apart.variance, 0 if whole.variance is None else whole.variance
        )
        return replace(apart, mean=np.where(is_single, apart.mean, whole.mean), variance=variance)

    def group_effects(self) -> dict[str, tuple[slice, tuple[str, ...]]]:
        return group_effects(self.additive)

    def variances(self, values: Array) -> dict[str, Array]:
        return variances(self.additive, values)

    def gaps(self) -> tuple[Gap, ...]:
        return self._gaps.all()

    def rests_on_gaps(self, rows: pd.DataFrame) -> Array:
        return self._gaps.reach(rows)

    @cached_property
    def _gaps(self) -> Gaps:
        return Gaps(self.additive, self.designs[MAIN])

    def centre(self, values: Array) -> Array:
        return self._with_coefficients(values, "from_raw")

    def uncentre(self, values: Array) -> Array:
        return self._with_coefficients(values, "to_raw")

    def _with_coefficients(self, values: Array, direction: str) -> Array:
        model, values = self.additive, values.copy()
        for at, placed in enumerate(model.placed):
            if isinstance(linear := placed.term, Linear):
                named = model.named(values, at)
                for name, moved in linear.mapped(named, getattr(linear.centres, direction)).items():
                    named[name][:] = moved
        return values

    def outcome_inverse(self) -> Inverse | None:
        design = self.designs[MAIN]
        columns = design.formula.outcome.columns
        is_date = len(columns) == 1 and self.table.schema.columns[columns[0]].kind == "date"
        return None if is_date else inverse(design.response)

    def variables_at(self, rows: pd.DataFrame) -> list[tuple[str, Array]]:
        factors = (
            f for d in self.designs.values() for f in d.coding.factors.values() if f.levels is None
        )
        variables = {node: factor for factor in factors for node in column_degrees(factor)[0]}
        kinds = self.table.schema.columns
        variables |= {
            name: factor
            for node, factor in variables.items()
            for name in columns_in(node)
            if kinds[name].kind != "category"
        }
        return [
            (columns_in(node)[0], evaluate(node, rows, factor.states, factor.expression.label))
            for node, factor in variables.items()
        ]

    def prior_draws(self, count: int, rng: np.random.Generator) -> Array:
        scalars = self.additive.prior_scalars(count, rng)
        return self.additive.report(scalars, self.additive.prior_weights(scalars, rng), rng)

    def require_simulable(self) -> None:
        weights = self.frequencies
        if weights is not None and (not are_whole(weights) or weights.sum() > MOST_SIMULATED_ROWS):
            raise InputError(
                "A table is simulated with each row written out as many times as its weight, so "
                f"the weights must be whole numbers that sum to {MOST_SIMULATED_ROWS:,} or less."
            )

    def simulate(self, rng: np.random.Generator) -> Simulation:
        """A link such as the identity for counts rules out part of the prior, which is redrawn."""
        for _ in range(MOST_REDRAWS):
            source, values = self._written_out._drawn(rng)
            latent = source.latent(values, source.table.frame)
            if self.family.allows(latent.mean):
                break
        return with_outcomes(source, values, rng, source._recorded)

    def _drawn(self, rng: np.random.Generator) -> tuple[Self, Array]:
        model, scalars = self.additive, self.additive.prior_scalars(1, rng)
        model = model.with_terms(
            lambda term: term.for_prior(model.scales(model.place_of(term), scalars), model.rows)
        )
        values = model.report(scalars, model.prior_weights(scalars, rng))
        return replace(self, additive=model), values

    def _recorded(self, full: Array) -> Self:
        y, changed = self.family.recorded(full, self.y, **self.keywords)
        rows = self.table.frame.assign(**{SIMULATED + key: at for key, at in changed.items()})
        table, model = replace(self.table, frame=rows), replace(self.additive, rows=rows)
        return replace(self, table=table, additive=model).refit(y=y)

    @cached_property
    def _written_out(self) -> Self:
        """With a row for each copy, since each has an outcome of its own."""
        if (weights := self.frequencies) is None:
            return self
        table = self.table_at(chosen := written_out(weights, MOST_SIMULATED_ROWS))
        table = replace(table, frame=table.frame.reset_index(drop=True))
        model = replace(self.additive, rows=table.frame, y=self.y[chosen]).weighted(None)
        return replace(self, table=table, additive=model).refit()

    def log_priors(self, values: Array) -> dict[str, Array]:
        model, (scalars, weights) = self.additive, self.additive.unreport(values)
        return {
            placed.prefix + key: density
            for placed in model.placed
            for key, density in placed.term.log_priors(
                model.scales(placed, scalars), weights[:, placed.weights]
            ).items()
        }

    def refit(self, positions: Array | None = None, y: Array | None = None) -> Self:
        chosen = slice(None) if positions is None else positions
        return replace(
            self, table=self.table_at(chosen), additive=self.additive.at_rows(chosen, y).adapted()
        )

    def reweighted(self, frequencies: Array) -> Self:
        model = self.additive.weighted(None if self.frequencies is None else frequencies)
        return replace(self, additive=model).refit(np.flatnonzero(frequencies))

    def state(self) -> Json:
        model = self.additive
        return {
            "classes": self.classes,
            "predictors": {
                name: {
                    "design": self.designs[name].to_json(),
                    "terms": [{"kind": t.name} | t.state() for t in terms],
                }
                for name, terms in model.predictors.items()
            },
            "constants": [constant.state() for constant in model.constants],
            "factor": None if model.streamed_factor is None else model.streamed_factor.tolist(),
            "modes": [mode.to_json() for mode in model.modes],
        }
