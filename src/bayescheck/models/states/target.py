"""A mixture and a hidden Markov model, bound to their table."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import special, stats

from bayescheck.core.arrays import Array, Json
from bayescheck.core.blueprint import Blueprint, JointMode
from bayescheck.core.capabilities import Simulation, with_outcomes
from bayescheck.core.family import Family
from bayescheck.core.layout import Layout, evenly
from bayescheck.core.model import DeclaredTarget
from bayescheck.core.predictive import Latent
from bayescheck.core.priors import Prior
from bayescheck.core.states import Sequences, States, pick
from bayescheck.core.target import Description, Node
from bayescheck.data import Table
from bayescheck.data.algebra import Inverse
from bayescheck.errors import InputError, Unavailable
from bayescheck.exact.node_laws import LEAST_CHANCE
from bayescheck.exact.states import Enumerated
from bayescheck.families.mixed import Mixed, mixed_latent
from bayescheck.models.additive.target import AdditiveTarget
from bayescheck.models.states.density import Written
from bayescheck.models.states.filtering import Filter
from bayescheck.models.states.timeline import Timeline

if TYPE_CHECKING:
    import pymc as pm

    from bayescheck.models.states.model import Mixture

DECODED_DRAWS, DECODED_ROWS = 1000, 2000


@dataclass(frozen=True, eq=False)
class MixtureTarget(DeclaredTarget):
    is_markov: ClassVar[bool] = False
    model: "Mixture"
    table: Table
    within: AdditiveTarget
    """The model of any one state."""
    priors: Mapping[str, Prior]
    """Of the chances."""

    @cached_property
    def states(self) -> States:
        return States(self.within.layout, self.model.states, self.is_markov)

    @property
    def layout(self) -> Layout:
        return self.states.layout

    @property
    def y(self) -> Array:
        return self.within.y

    @property
    def family(self) -> Family:
        return Mixed(self.within.family)

    @property
    def members(self) -> int:
        return self.states.count

    @property
    def outcome_name(self) -> str:
        return self.within.outcome_name

    @property
    def classes(self) -> tuple[str, ...]:
        return self.within.classes

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.within.inputs

    @property
    def optional_inputs(self) -> tuple[str, ...]:
        return self.within.optional_inputs

    @property
    def frequencies(self) -> Array | None:
        return self.within.frequencies

    @property
    def keywords(self) -> dict[str, Array]:
        return self.within.keywords

    def outcome_inverse(self) -> Inverse | None:
        return self.within.outcome_inverse()

    def variables_at(self, rows: pd.DataFrame) -> list[tuple[str, Array]]:
        return self.within.variables_at(rows)

    @cached_property
    def description(self) -> Description:
        own, size = self.within.description, self.states.count
        *nodes, outcome = own.graph
        state = "state" + " (hidden)" * (outcome.name == "state")
        nodes += [*map(Node, self.priors), Node(state, tuple(self.priors))]
        kind = "hidden Markov model" if self.is_markov else "mixture"
        title = f"{kind} of {size} state{'s' * (size > 1)}: {', '.join(self.model.formulas)}"
        return replace(
            own,
            title=f"{self.within.family.name.replace('_', ' ').capitalize()} {title}",
            priors={**own.priors, **{key: str(prior) for key, prior in self.priors.items()}},
            graph=(*nodes, replace(outcome, parents=(*outcome.parents, state))),
            default_priors=own.default_priors | (self.priors.keys() - self.model.priors.keys()),
        )

    @cached_property
    def concentration(self) -> Array:
        first, *moves = (prior.values[0] for prior in self.priors.values())
        return np.outer([first, *moves * self.states.count], np.ones(self.states.count))

    @cached_property
    def sequences(self) -> Sequences:
        return Sequences(np.arange(len(self.y)), np.ones(len(self.y), bool))

    @cached_property
    def _written(self) -> Written:
        return Written(self.within.additive, self.states, self.concentration, self.sequences)

    def to_pymc(self) -> "pm.Model":
        return self._written.pymc()

    def plain(self, jacobian: float = 1.0) -> Blueprint:
        return self._written.blueprint(jacobian)

    def mode_problem(self) -> JointMode:
        if (self.concentration < 1).any():
            raise Unavailable("A Dirichlet prior below 1 leaves no mode; use nuts.")
        return JointMode(self.plain(jacobian=0.0))

    def exact(self) -> Enumerated:
        if self.frequencies is not None:
            raise Unavailable("Exact lists the states of unweighted rows only; use nuts.")
        model = self.within.additive
        return Enumerated(model, self.states, self.concentration, self.sequences, self.latent)

    def _mixed(self, values: Array, rows: pd.DataFrame, shares: Array) -> Latent:
        members = self.states.split(values)[0]
        return mixed_latent([self.within.latent(own, rows) for own in members], shares)

    def latent(self, values: Array, rows: pd.DataFrame) -> Latent:
        return self._mixed(values, rows, self.states.split(values)[1])

    def emissions(self, source: AdditiveTarget, values: Array, positions: Array) -> Array:
        """The log density of some of the source's rows in each state, (draws, rows, states)."""
        rows, y = source.table.frame.iloc[positions], source.y[positions]
        latents = (source.latent(own, rows) for own in self.states.split(values)[0])
        return np.stack([source.family.log_likelihoods(y, own) for own in latents], axis=2)

    def _decoded(self, values: Array, size: int) -> tuple[Array, Array]:
        """For each of the `size` rows of the user's table. One that was dropped has the shares."""
        shares, every = self.states.split(values)[1], np.arange(len(self.y))
        chances = np.tile(shares.mean(axis=0), (size, 1))
        for part in np.array_split(every, 1 + len(every) // DECODED_ROWS):
            heights = self.emissions(self.within, values, part) + np.log(shares + LEAST_CHANCE)
            chances[self.table.frame.index[part]] = special.softmax(heights, axis=2).mean(axis=0)
        return chances, chances.argmax(axis=1)

    def decode(self, values: Array) -> pd.DataFrame:
        rows = self.table.rows
        size = max(rows.used + rows.dropped, self.table.frame.index.max() + 1)
        chances, likeliest = self._decoded(values[evenly(len(values), DECODED_DRAWS)], size)
        table = pd.DataFrame(chances, columns=[f"p[{at + 1}]" for at in range(self.states.count)])
        return table.assign(most_likely=likeliest + 1)

    def prior_draws(self, count: int, rng: np.random.Generator) -> Array:
        *own, chances = self._written.prior(count, rng)
        members = np.split(self.within.additive.report(own[0], own[1]), self.states.count)
        return self.states.ordered(members, chances)

    def log_priors(self, values: Array) -> dict[str, Array]:
        members, chances = self.states.split(values)
        terms: dict[str, Array] = {}
        for own in map(self.within.log_priors, members):
            terms = {key: terms.get(key, 0) + density for key, density in own.items()}
        keys = list(self.priors)
        for at, concentration in enumerate(self.concentration if self.states.count > 1 else ()):
            own_chances, key = chances[:, at].clip(LEAST_CHANCE, 1).T, keys[min(at, 1)]
            terms[key] = terms.get(key, 0) + stats.dirichlet.logpdf(own_chances, concentration)
        return terms

    def refit(self, positions: Array | None = None, y: Array | None = None) -> Self:
        within = self.within.refit(positions, y)
        return replace(self, table=within.table, within=within)

    def reweighted(self, frequencies: Array) -> Self:
        within = self.within.reweighted(frequencies)
        return replace(self, table=within.table, within=within)

    def require_simulable(self) -> None:
        if self.model.weights or self.model.right_censored or self.model.left_censored:
            raise InputError("Hidden states cannot be calibrated on weighted or censored rows.")

    def state(self) -> Json:
        return {"within": self.within.state()}


@dataclass(frozen=True, eq=False)
class MarkovTarget(MixtureTarget):
    """A row is predicted from every earlier row of its sequence, and from no later one."""

    is_markov: ClassVar[bool] = True
    timeline: Timeline
    history: AdditiveTarget
    """All the rows. A refit learns from some, but still predicts from the whole past."""
    _filters: dict[bytes, Filter] = field(default_factory=dict, init=False)

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.within.inputs, self.timeline.time)))

    @property
    def open_inputs(self) -> tuple[str, ...]:
        return (self.timeline.by,) if self.timeline.by else ()

    @cached_property
    def sequences(self) -> Sequences:
        return self.timeline.sequences(self.table.frame)

    def times(self) -> Array:
        return self.timeline.steps[
            pd.Index(self.timeline.index).get_indexer(self.table.frame.index)
        ]

    def probes(self, values: Array) -> dict[str, Array]:
        """None, since each would take a pass over every row at every draw."""
        return {}

    def _filter(self, values: Array) -> Filter:
        """The last one is kept, since rows are asked for in pieces."""
        if (key := values.tobytes()) not in self._filters:
            self._filters.clear()
            self._filters[key] = Filter(
                self.timeline.sequences(self.history.table.frame),
                self.states.split(values)[1],
                partial(self.emissions, self.history, values.copy()),
            )
        return self._filters[key]

    def _shares(self, values: Array, slots: Array, later: Array) -> Array:
        """With no past to go by, a row has the long-run shares."""
        shares = np.repeat(values[:, None, self.layout.slices["share"]], len(slots), axis=1)
        shares[:, slots >= 0] = self._filter(values).predicted(slots[slots >= 0], later[slots >= 0])
        return shares

    def latent(self, values: Array, rows: pd.DataFrame) -> Latent:
        return self._mixed(values, rows, self._shares(values, *self.timeline.locate(rows)))

    def latent_draws(self, values: Array, rows: pd.DataFrame, rng: np.random.Generator) -> Latent:
        """The rows past the end of a sequence follow one path of states in each draw."""
        (slots, later), every = self.timeline.locate(rows), np.arange(len(values))
        shares, moves = self._shares(values, slots, later), self.states.split(values)[1][:, 1:]
        before = None
        for at in (at for at in np.lexsort((later, slots)) if slots[at] >= 0 and later[at]):
            if before is not None and slots[before] == slots[at]:
                power = np.linalg.matrix_power(moves, later[at] - later[before])
                shares[:, at] = power[every, shares[:, before].argmax(axis=1)]
            shares[:, at], before = np.eye(self.states.count)[pick(shares[:, at], rng)], at
        return self._mixed(values, rows, shares)

    def _decoded(self, values: Array, size: int) -> tuple[Array, Array]:
        """A row with no place in a sequence has the long-run shares."""
        line, (smoothed, path) = self.timeline, self._filter(values).decoded()
        size = max(size, line.index.max() + 1)
        chances = np.tile(values[:, self.layout.slices["share"]].mean(axis=0), (size, 1))
        likeliest = chances.argmax(axis=1)
        chances[line.index], likeliest[line.index] = smoothed[line.slots], path[line.slots]
        return chances, likeliest

    def refit(self, positions: Array | None = None, y: Array | None = None) -> Self:
        target = super().refit(positions, y)
        return target if y is None else replace(target, history=self.within.refit(y=y))

    def simulate(self, rng: np.random.Generator) -> Simulation:
        values, sequences = self.prior_draws(1, rng), self.sequences
        members, [chances] = self.states.split(values)
        # Each step's move from every state is drawn at once, and the path then reads its own.
        moves = pick(np.broadcast_to(chances, (len(sequences.starts), *chances.shape)), rng)
        path, state = np.empty(len(self.y), int), 0
        for row, starts, move in zip(sequences.row_at, sequences.starts, moves, strict=True):
            state = move[0 if starts else 1 + state]
            if row >= 0:
                path[row] = state
        drawn = [with_outcomes(self.within, own, rng).refitted for own in members]
        refitted = self.refit(y=np.choose(path, [own.y for own in drawn]))  # type: ignore[attr-defined]
        return Simulation(values, refitted, refitted)

    def state(self) -> Json:
        return super().state() | {"timeline": self.timeline.to_json()}
