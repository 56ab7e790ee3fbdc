"""Hidden states as a PyMC model: each state is an additive model, and the states are summed out."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from math import log
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse, special

from bayescheck.core.arrays import Array, Tensor
from bayescheck.core.blueprint import Blueprint, Exchangeable
from bayescheck.core.priors import Prior
from bayescheck.core.states import Sequences, States, dirichlet
from bayescheck.models.states.starts import ROUNDS, Lines
from bayescheck.terms.additive import Additive
from bayescheck.terms.pymc_model import Writing, prior_arrays, row_arrays, sources, structure
from bayescheck.terms.writer import Writer

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True, eq=False)
class Written:
    """A point holds each state's scalars and weights, and then each simplex's free logits.

    Every state has the same priors, so the density is the same under any relabelling. The states
    are put in order only as they are reported.
    """

    model: Additive
    states: States
    concentration: Array
    sequences: Sequences

    @cached_property
    def arrays(self) -> dict[str, Array]:
        own, size = self.concentration, self.states.count
        normalisers = special.gammaln(own.sum(axis=1)).sum() - special.gammaln(own).sum()
        arrays = {
            "concentration": own.ravel(),
            "normalisers": np.array(normalisers),
            "logits": np.zeros(len(own) * (size - 1)),
        }
        if self.states.is_markov:
            arrays |= {key: steps.astype(int) for key, steps in vars(self.sequences).items()}
        rows = row_arrays(self.model, reduced=False)
        # The constant holds what normalises one state's priors, and every state has those.
        arrays["constant"] = np.array(rows["constant"] + (size - 1) * self.model.log_normaliser)
        return prior_arrays(self.model) | rows | arrays

    def _members(self, data: Mapping[str, Tensor]) -> list[Writing]:
        import pymc as pm

        members = []
        for state in range(self.states.count):
            with pm.Model(f"member_{state}"):
                members.append(Writing(self.model, data, is_compiled=True))
                members[-1].write_all_weights()
        return members

    def _log_likelihood(self, members: list[Writing], log_chances: Tensor) -> Tensor:
        from bayescheck.density.forward import forward

        data, xp = members[0].data, members[0].xp
        arguments = (member.arguments() for member in members)
        each = [self.model.family.log_terms(data["y"], eta, **given) for eta, given in arguments]
        if self.states.is_markov:
            return forward(each, log_chances, data["row_at"], data["starts"]) + data["constant"]
        each = [own + log_chances[at] for at, own in enumerate(each)]
        return (data["repeats"] * reduce(xp.logaddexp, each)).sum() + data["constant"]

    def graph(
        self, _: Hashable, point: Tensor, data: Mapping[str, Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """The compiler takes vectors, so the simplexes are written out under PyMC's transform."""
        import pymc as pm

        from bayescheck.density.compiler import density_graph

        size, count = self.states.count, self.states.simplexes
        with pm.Model(model=None, check_bounds=False) as model:
            members = self._members(data)
            xp, free = members[0].xp, Writer(data).variable("logits", "Flat", {}, data["logits"])
            free = free.reshape((count, size - 1))
            logits = xp.concatenate([free, -free.sum(axis=1, keepdims=True)], axis=1)
            log_chances = (logits - xp.log(xp.exp(logits).sum(axis=1, keepdims=True))).ravel()
            powers = data["concentration"] - 1 + data["jacobian"]
            constant = data["normalisers"] + data["jacobian"] * count * log(size)
            pm.Potential("chances", (powers * log_chances).sum() + constant)
            pm.Potential("y", self._log_likelihood(members, log_chances))
        weights = [own for member in members for own in member.weights.values()]
        return density_graph(model, point, data, [*weights, xp.exp(log_chances)])

    def pymc(self) -> "pm.Model":
        import pymc as pm

        states, layout = self.states, self.states.layout
        coords = {dim: labels for v in layout.variables for dim, labels in v.coords.items()}
        with pm.Model(model=None, coords=coords) as model:
            members = self._members(Writer({}).constants(self.arrays))
            xp, size = members[0].xp, states.count
            chances = pm.Dirichlet("chances", self.concentration) if size > 1 else xp.ones((2, 1))
            pm.Potential("y", self._log_likelihood(members, xp.log(chances).ravel()))
            rows = xp.stack([self._reported(member) for member in members], axis=1)
            order = xp.argsort(rows[0])
            parts = [rows[:, order], chances[:1, order]]
            if states.is_markov:
                moves = chances[1:][order][:, order]
                parts += [moves, xp.linalg.solve(xp.eye(size) - moves.T + 1, xp.ones(size))]
            values = xp.concatenate([part.ravel() for part in parts])
            for variable in layout.variables:
                own = values[layout.slices[variable.name]].reshape(variable.shape)
                pm.Deterministic(variable.name, own, dims=tuple(variable.coords))
        return model

    def _reported(self, member: Writing) -> Tensor:
        parts: dict[int, Tensor] = {}
        for at, placed in enumerate(self.model.placed):
            named = placed.term.report(member.scales[at], member.weights.get(at), {}, member.xp)
            parts |= {
                own.start: named[name].ravel() for name, own in self.model.columns[at].items()
            }
        return member.xp.concatenate([parts[start] for start in sorted(parts)])

    @cached_property
    def _priors(self) -> list[Prior]:
        """Of each weight."""
        return [prior for linear in self.model.linears for prior in linear.priors_by_weight]

    def _points(self, scalars: Array, weights: Array, chances: Array) -> Array:
        """From each state's scalars and weights, (draws × states, ...), and the chances."""
        moving = zip(self.model.scalars.free, scalars[:, self.model.scalars.moving].T, strict=True)
        with np.errstate(all="ignore"):
            columns = [parameter.unconstrain(own) for parameter, own in moving]
            columns += [p.unconstrain(own) for p, own in zip(self._priors, weights.T, strict=True)]
            logs = np.log(chances)
            logits = (logs - logs.mean(axis=2, keepdims=True))[..., :-1]
        return np.hstack([own.reshape(len(chances), -1) for own in (np.transpose(columns), logits)])

    def prior(self, count: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        scalars = self.model.prior_scalars(count * self.states.count, rng)
        chances = dirichlet(np.tile(self.concentration, (count, 1, 1)), rng)
        return scalars, self.model.prior_weights(scalars, rng), chances

    def _from_lines(self, fits: list[tuple[Array, float]]) -> Array:
        model, size = self.model, self.states.count
        scalars = np.tile(model.scalars.resting, (len(fits) * size, 1))
        if model.noise is not None:
            scalars[:, model.noise] = np.repeat([sd for _, sd in fits], size)
        weights = np.tile([prior.quantile(0.5) for prior in self._priors], (len(scalars), 1))
        weights[:, : model.linear.size] = np.vstack([own for own, _ in fits])
        return self._points(scalars, weights, np.ones((len(fits), *self.concentration.shape)))

    def _swap(self, first: int, second: int) -> sparse.csr_array:
        """The linear map of a point that exchanges two states."""
        size, block = self.states.count, len(self.model.scalars) + self.model.gaussian.size
        swap = np.eye(size)
        swap[[first, second]] = swap[[second, first]]
        of_logits = (swap @ np.vstack([np.eye(size - 1), -np.ones(size - 1)]))[:-1]
        parts = [sparse.csr_array(np.kron(swap, np.eye(block))), of_logits]
        return sparse.block_diag(parts + [np.kron(swap, of_logits)] * self.states.is_markov, "csr")

    def blueprint(self, jacobian: float) -> Blueprint:
        model, states, size = self.model, self.states, self.states.count
        scalars, weights, lines = len(model.scalars), model.gaussian.size, Lines.of(model, size)
        blocks = np.arange(size * (scalars + weights)).reshape(size, -1)
        dimension = blocks.size + len(self.arrays["logits"])

        def finish(outputs: Array) -> Array:
            *own, chances = np.split(
                outputs[:, dimension:], weights * np.arange(1, size + 1), axis=1
            )
            members = [
                model.report(model.scalars.constrain(outputs[:, block[:scalars]]), drawn)
                for block, drawn in zip(blocks, own, strict=True)
            ]
            return states.ordered(members, chances.reshape(len(outputs), states.simplexes, size))

        def prior(count: int, rng: np.random.Generator) -> Array:
            return self._points(*self.prior(count, rng))

        def scatter(count: int, rng: np.random.Generator) -> Array:
            points = prior(count, rng)
            if lines is not None:
                fits = [lines.fitted(rng, int(rng.integers(ROUNDS // 2))) for _ in points[::2]]
                points[::2] = self._from_lines(fits) + 0.1 * spread * rng.normal(size=dimension)
            return points

        # States that start alike would stay so, since that is a saddle.
        draws = prior(64, np.random.default_rng(0))
        middle, start = np.nanmedian(draws, axis=0), draws[np.isfinite(draws).all(axis=1).argmax()]
        spread = np.nanmedian(np.abs(draws - middle), axis=0) / 4
        start = middle + (start - middle) / 4
        if lines is not None:
            fitted = self._from_lines([lines.best()])[0]
            start = np.where(np.isfinite(fitted), fitted, start)
        return Blueprint(
            self.graph,
            (structure(model), size, states.is_markov),
            self.arrays | {"jacobian": np.array(jacobian)},
            start,
            dimension + size * (weights + states.simplexes),
            finish,
            spread,
            scatter if size > 1 else None,
            smooth=not model.family.absolute_loss,
            sources=(Written, *sources(model)),
            prior=prior,
            exchangeable=Exchangeable(blocks.T, self._swap) if size > 1 else None,
        )
