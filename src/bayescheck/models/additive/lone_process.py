"""A Gaussian process with only an intercept beside it.

Under normal noise its marginal likelihood takes one Cholesky factor, a third of the general work,
and it may have no noise at all. At a mode of the scalars, f keeps its spread.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import log, pi
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array, Tensor
from bayescheck.core.batches import batches
from bayescheck.core.blueprint import Blueprint, MarginalMode
from bayescheck.core.capabilities import Gap
from bayescheck.core.posterior import ExactPosterior
from bayescheck.core.predictive import Latent, Predictive
from bayescheck.data import Design, Table, name_rows
from bayescheck.errors import InputError, Unavailable
from bayescheck.exact.spectral import process_posterior
from bayescheck.models.additive.densities import with_modes
from bayescheck.models.additive.modes import marginal_mode
from bayescheck.models.additive.target import AdditiveTarget
from bayescheck.terms.additive import Additive
from bayescheck.terms.gp import paths
from bayescheck.terms.gp.conditional import Conditional, conditional_draws
from bayescheck.terms.gp.kernels import jittered
from bayescheck.terms.gp.process import Process
from bayescheck.terms.gp.term import GaussianProcess
from bayescheck.terms.pymc_model import (
    Writing,
    normal_rows,
    open_model,
    prior_arrays,
    sources,
    structure,
)
from bayescheck.terms.writer import Writer

if TYPE_CHECKING:
    import pymc as pm

MOST_NOISELESS_POINTS = 2000
# Smooth kernels have a steep wall at long length scales, and so few dimensions need few steps.
ACCEPTANCE = 0.9


def _lone(model: Additive) -> Process | None:
    found = (Process(model, p.term) for p in model.placed if isinstance(p.term, GaussianProcess))
    return next((process for process in found if process.is_alone), None)


def target_for(
    declared: Any, table: Table, designs: Mapping[str, Design], model: Additive
) -> AdditiveTarget:
    return (LoneProcessTarget if _lone(model) else AdditiveTarget)(declared, table, designs, model)


@dataclass(frozen=True, eq=False)
class LoneProcessTarget(AdditiveTarget):
    @cached_property
    def process(self) -> Process:
        process = _lone(self.additive)
        assert process is not None
        return process

    def to_pymc(self) -> "pm.Model":
        if not self.process.is_noiseless:
            return super().to_pymc()
        import pymc as pm

        with open_model(self.additive) as written:
            writing = Writing(
                self.additive, Writer({}).constants(prior_arrays(self.additive)), is_compiled=False
            )
            level, covariance = _level_and_covariance(self.process, writing)
            writing.weights[
                self.additive.placed.index(self.additive.place_of(self.process.term))
            ] = self.process.means - level
            writing.report()
            pm.MvNormal(
                "y",
                level * np.ones(self.process.inducing.size),
                covariance,
                observed=self.process.means,
            )
        return written

    def plain(self) -> Blueprint:
        return _marginal_blueprint(self.process) if self.process.is_noiseless else super().plain()

    def fast(self) -> Blueprint | None:
        if self.process.is_noiseless:
            return None
        # With no scalar to move, the samplers are left to move z.
        return (
            _marginal_blueprint(self.process)
            if self.additive.is_gaussian and len(self.additive.scalars)
            else super().fast()
        )

    def mode_problem(self) -> MarginalMode:
        closest, inducing = self.process.closest, self.process.inducing
        problem = marginal_mode(closest.model)

        def finish(point: Array) -> Array:
            """All but f(Z) is as the closest approximation has it."""
            values = problem.finish(point)
            kept, at_z = np.split(values, [-closest.inducing.size])
            return np.r_[kept, closest.inducing.matrix(inducing.chosen) @ at_z]

        return replace(problem, finish=finish)

    def exact(self) -> ExactPosterior:
        return process_posterior(self.process)

    def latent(self, values: Array, rows: pd.DataFrame) -> Latent:
        return self._as_reported(super().latent(values, rows), values, rows)

    def latent_draws(self, values: Array, rows: pd.DataFrame, rng: np.random.Generator) -> Latent:
        return self._as_reported(super().latent_draws(values, rows, rng), values, rows)

    def _as_reported(self, latent: Latent, values: Array, rows: pd.DataFrame) -> Latent:
        """Where f is reported, `exact` and the prior may have drawn it more finely than Z can."""
        term = self.process.term
        if len(term.shown):
            column_of = np.full(len(term.inducing.points) + 1, -1)
            column_of[term.shown] = self.layout.slices["f"].start + np.arange(len(term.shown))
            columns = column_of[term.inducing.locate(term.coding.matrix(rows))]
            offsets = self.additive.response.offsets(rows)[columns >= 0]
            latent.mean[:, columns >= 0] = values[:, columns[columns >= 0]] + offsets
        return latent

    def gaps(self) -> tuple[Gap, ...]:
        return ()

    def rests_on_gaps(self, rows: pd.DataFrame) -> Array:
        return np.zeros(len(rows), bool)

    def require_proper(self) -> None:
        """Its flat priors were refused when they were stated."""

    def predictive_at_mode(self, mode: Array) -> Predictive:
        scalars, conditional = self._given_mode(mode)

        def at(rows: pd.DataFrame) -> Latent:
            inputs = self.process.term.coding.matrix(rows)
            mean, variance = np.hstack(
                [conditional.at(inputs[b]) for b in batches(len(rows), conditional.inducing.size)]
            )
            return replace(self._latent(mean[None], scalars, rows), variance=variance[None])

        return at

    def draws_at_mode(
        self, mode: Array, rows: pd.DataFrame, count: int, rng: np.random.Generator
    ) -> Latent:
        scalars, conditional = self._given_mode(mode)
        (level, at_z), scalars = conditional.draws(count, rng), np.tile(scalars, (count, 1))
        points, at = np.unique(self.process.term.coding.matrix(rows), axis=0, return_inverse=True)
        drawn = paths.drawn(conditional.inducing, scalars[:, self.process.theta], at_z, points, rng)
        return self._latent(level[:, None] + drawn[:, at.ravel()], scalars, rows)

    def _given_mode(self, mode: Array) -> tuple[Array, Conditional]:
        scalars = self.additive.unreport(mode[None])[0]
        return scalars, self.process.closest.conditional(scalars[0])

    def _latent(self, f: Array, scalars: Array, rows: pd.DataFrame) -> Latent:
        response = self.additive.response
        return Latent(
            f + response.offsets(rows), given=self.additive.given(scalars) | response.given(rows)
        )


def _level_and_covariance(process: Process, writing: Writing) -> tuple[Tensor, Tensor]:
    """With noise, the intercept's weight is integrated out, and so is not written."""
    model, at = process.model, process.model.placed.index(process.model.place_of(process.term))
    level = writing.data["level"] if writing.writers[0].is_compiled else model.linear.fixed[0]
    if process.is_noiseless:
        writing.write_weights(0)
        level = level + writing.weights[0].sum()
    shifts = (
        p.term.shift(scales)
        for p, scales in zip(model.placed, writing.scales, strict=True)
        if p.predictor is not None
    )
    return level + sum(shifts), process.term.covariance(
        writing.scales[at], writing.writers[at].data, writing.xp
    )


def _graph(
    process: Process, _: Hashable, point: Tensor, data: Mapping[str, Tensor]
) -> tuple[Tensor, list[Tensor]]:
    import pymc as pm

    from bayescheck.density.compiler import density_graph

    with pm.Model(model=None, check_bounds=False) as written:
        writing = Writing(process.model, data, is_compiled=True)
        level, covariance = _level_and_covariance(process, writing)
        if process.is_noiseless:
            pm.Potential("y", _log_normal(covariance, data["values"] - level))
        else:
            sd, prior = writing.noise[0], [data["level_precision"]] * process.model.linear.size
            pm.Potential(
                "values",
                _log_normal(covariance + sd**2 * data["noise"], data["values"] - level, *prior),
            )
            pm.Potential(
                "rest",
                normal_rows(data["leftover"], data["rows"], sd, writing.xp) + data["constant"],
            )
            pm.Normal("z", shape=data["z"].shape)
    return density_graph(written, point, data, [])


def _marginal_blueprint(process: Process) -> Blueprint:
    """The point holds the free scalars; then the intercept if there is no noise, and else z."""
    model, reduced, size = process.model, process.reduced, process.inducing.size
    count, inside = len(model.scalars), model.linear.size
    if not count + inside:
        raise Unavailable("With no noise and every scalar fixed, nothing is uncertain; use exact.")
    arrays = prior_arrays(model) | {
        "values": reduced.values,
        "level": np.array(model.linear.fixed[0]),
    }
    blueprint = partial(
        Blueprint,
        partial(_graph, process),
        (structure(model), process.is_noiseless, inside),
        sources=(_graph, *sources(model)),
    )

    def finish(outputs: Array) -> Array:
        scalars = model.scalars.constrain(outputs[:, :count])
        if not process.is_noiseless:
            return model.report(scalars, outputs[:, count + inside + size :])
        level = outputs[:, count:] if inside else process.level(scalars)[:, None]
        return model.report(scalars, np.hstack([outputs[:, count:], reduced.values - level]))

    if process.is_noiseless:
        level, variance = process.conditional(
            model.searched.constrain(model.modes[0].free)
        ).intercept
        start, spread = (
            np.r_[np.zeros(count), [level] * inside],
            np.r_[np.ones(count), [variance**0.5] * inside],
        )
        return with_modes(blueprint(arrays, start, count + inside, finish, spread), model)

    constant = inside * log(process.level_precision or 2 * pi) / 2 if inside else 0.0
    numbers = {
        "level": model.linear.fixed[0] + model.linear.stand_in[0].sum(),
        "level_precision": process.level_precision,
        "leftover": reduced.leftover,
        "rows": reduced.spare_rows,
        "constant": constant - reduced.log_root,
    }
    z = np.zeros(2 * size + 1)
    arrays |= {"noise": reduced.noise, "z": z} | {
        key: np.array(value, float) for key, value in numbers.items()
    }
    start = np.r_[np.zeros(count), z]
    whole = blueprint(
        arrays,
        start,
        len(start),
        finish,
        conditional=len(z),
        target_accept=ACCEPTANCE,
        complete=partial(_with_f, process),
    )
    return with_modes(whole, model)


def _with_f(process: Process, points: Array) -> Array:
    """The outputs of the general graph, from the free scalars and z."""
    model, reduced, size, count = (
        process.model,
        process.reduced,
        process.inducing.size,
        len(process.model.scalars),
    )
    parts = []
    for batch in batches(len(points), 8 * size**2):
        scalars = model.scalars.constrain(points[batch, :count])
        sd, level = model.noise_of(scalars)[..., None], process.level(scalars)[:, None]
        covariance = np.array(
            [jittered(process.inducing.covariance(theta)) for theta in scalars[:, process.theta]]
        )
        failed = ~np.isfinite(covariance).all(axis=(1, 2))
        covariance[failed | ~covariance.any(axis=(1, 2))] = np.eye(size)
        own = covariance, sd**2 * reduced.noise, sd * reduced.noise_root, reduced.values - level
        shift, white, at_z = conditional_draws(
            *own, process.level_precision, points[batch, count:, None]
        )
        intercept = (level + shift)[:, : model.linear.size]
        parts.append(
            np.hstack([points[batch, :count], intercept, white[..., 0], intercept, at_z[..., 0]])
        )
        parts[-1][failed] = np.nan
    return np.vstack(parts)


def require_a_function(model: Additive) -> None:
    """Refuse rows that no function passes through, if there is to be no noise."""
    if model.noise is None or model.scalars.resting[model.noise]:
        return
    if (process := _lone(model)) is None:
        raise InputError("With sigma = 0 a GP takes no other term. Give sigma a prior.")
    if (count := len(process.inducing.points)) > MOST_NOISELESS_POINTS:
        raise InputError(
            f"With sigma = 0 nothing can be approximated, so the limit is "
            f"{MOST_NOISELESS_POINTS:,} distinct inputs, and the table has {count:,}. "
            "Allow some noise."
        )
    index = process.term.index.to_numpy()
    differs = np.abs(process.outcome - process.means[index]) > 1e-12 * np.abs(process.outcome).max()
    if differs.any():
        raise InputError(
            f"With sigma = 0, equal inputs must have equal outcomes, but {model.response.name!r} "
            f"differs between {name_rows(model.rows.index[index == index[differs][0]])}. Give "
            "sigma a prior, or average those rows."
        )


def _log_normal(covariance: Tensor, residual: Tensor, *precision: Tensor) -> Tensor:
    """log N(residual; 0, C), with a common shift of this prior precision integrated out, if given.

    Its gradient is written out, (ααᵀ - C⁻¹)/2 with α = C⁻¹·residual, since differentiating
    through Cholesky's method takes twice the work.
    """
    import pytensor.tensor as pt
    from pytensor.compile.builders import OpFromGraph

    inputs = [variable.type() for variable in (covariance, residual, *precision)]
    root, size = pt.linalg.cholesky(inputs[0]), inputs[1].shape[0]
    whitener = pt.linalg.solve_triangular(root, pt.eye(size), lower=True)
    white, inverse = whitener @ inputs[1], whitener.T @ whitener
    height = -pt.log(pt.diagonal(root)).sum() - size * log(2 * pi) / 2
    if precision:
        ones = whitener.sum(axis=1)
        total = inputs[2] + ones @ ones
        shift, along = ones @ white / total, ones @ whitener
        white, inverse = white - shift * ones, inverse - along[:, None] * (along / total)
        height -= (pt.log(total) + inputs[2] * shift**2) / 2
    alpha = white @ whitener
    outputs = [height - white @ white / 2, (alpha[:, None] * alpha - inverse) / 2, -alpha]

    def pullback(given: list[Tensor], found: list[Tensor], slopes: list[Tensor]) -> list[Tensor]:
        return [slopes[0] * found[1], slopes[0] * found[2], *map(pt.zeros_like, given[2:])]

    operation = OpFromGraph(inputs, outputs, pullback=pullback, inline=True)
    return operation(covariance, residual, *precision)[0]
