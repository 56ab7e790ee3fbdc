"""A GP's log densities. f(Z) = intercept + L·weights, where K = LLᵀ and the weights are N(0, 1).

Where the data are strong, the weights and the hyperparameters form a funnel. Given Gaussian
pseudo-observations of f(Z) with precision A, the weights have a conditional mean m(θ) and precision
RRᵀ = I + LᵀAL. So the samplers move z, with weights = m(θ) + R⁻ᵀz, which is close to standard
normal at every θ. This is a change of variables: poor pseudo-observations cost speed, not accuracy.
"""

from collections.abc import Mapping, Sequence
from math import log, pi
from typing import Any, NamedTuple

import numpy as np

from bayescheck.builders.gp.kernels import Kernel, Pairs, jittered
from bayescheck.builders.tape import Form, Tape, pymc_keywords
from bayescheck.core.arrays import Array, Tensor
from bayescheck.core.priors import Parameter
from bayescheck.families import FAMILIES


class Structure(NamedTuple):
    kernel: Kernel
    forms: tuple[Form, ...]
    family: str
    intercept: str | None
    """Normal or Flat where the intercept is the first weight; None where it is the first scalar."""


def pair_arrays(prefix: str, pairs: Pairs) -> dict[str, Array]:
    products = (
        {f"{prefix}.products": np.array([*pairs.products.values()])} if pairs.products else {}
    )
    return products | {f"{prefix}.lags": np.array(pairs.lags), f"{prefix}.index": pairs.index}


def prior_numbers(parameters: Sequence[Parameter]) -> Array:
    """Every prior's keywords in one vector, since a graph can take only so many arrays."""
    return np.array([value for p in parameters for value in pymc_keywords(p.prior).values()])


class _Reader:
    """The scalars of a point, with their priors on the tape."""

    def __init__(self, structure: Structure, point: Tensor, data: Mapping[str, Tensor]) -> None:
        keys = [f"scalar{at}.{key}" for at, form in enumerate(structure.forms) for key in form.keys]
        numbers = {key: data["priors"][at] for at, key in enumerate(keys)}
        self.structure, self.data = structure, data
        self.tape = Tape(point, {**data, **numbers, "jacobian": 1.0})
        scalars = self.tape.scalars(structure.forms)
        self.level = data["level"] if structure.intercept else scalars.pop(0)
        count = len(structure.kernel.slots)
        self.theta = scalars[:count]
        self.given = dict(
            zip(FAMILIES[structure.family].parameter_names, scalars[count:], strict=True)
        )
        self.rest = point[self.tape.position :]

    def covariance(self, prefix: str) -> Tensor:
        import pytensor.tensor as pt

        kernel, data = self.structure.kernel, self.data
        inputs = range(1 + max(max(part.inputs) for part in kernel.components))
        pairs = Pairs(
            [data[f"{prefix}.lags"][at] for at in inputs],
            {part: data[f"{prefix}.products"][at] for at, part in enumerate(kernel.linear)},
            data[f"{prefix}.index"],
        )
        return jittered(kernel.covariance(self.theta, pairs, pt), pt)

    def loadings(self, covariance: Tensor) -> Tensor:
        """[1, L] or L: how the weights make f(Z)."""
        import pytensor.tensor as pt

        root = pt.linalg.cholesky(covariance)
        if not self.structure.intercept:
            return root
        return pt.concatenate([pt.ones((root.shape[0], 1)), root], axis=1)

    def conditioned(self, loadings: Tensor, z: Tensor, strength: Any) -> tuple[Tensor, Tensor]:
        """The weights at z, and the log Jacobian, under pseudo-observations of this strength."""
        import pytensor.tensor as pt

        data = self.data
        precision = strength * (loadings.T @ (data["pseudo.precision"] @ loadings))
        root = pt.linalg.cholesky(precision + data["pseudo.prior"])
        pull = strength * ((data["pseudo.pull"] - self.level * data["pseudo.totals"]) @ loadings)
        inner = pt.linalg.solve_triangular(root, pull, lower=True, b_ndim=1) + z
        weights = pt.linalg.solve_triangular(root.T, inner, lower=False, b_ndim=1)
        return weights, -pt.log(pt.diagonal(root)).sum()

    def add_prior(self, weights: Tensor) -> None:
        if self.structure.intercept == "Normal":
            keywords = {key: self.data[f"intercept.{key}"] for key in ("mu", "sigma")}
            self.tape.prior("Normal", keywords, self.level + weights[0])
        self.add_standard_normal(weights[1:] if self.structure.intercept else weights)

    def add_standard_normal(self, z: Tensor) -> None:
        self.tape.add(-(z**2 + log(2 * pi)) / 2)

    def result(self, loadings: Tensor, weights: Tensor) -> tuple[Tensor, list[Tensor]]:
        plain = [self.level + weights[0], weights[1:]] if self.structure.intercept else [weights]
        return self.tape.log_density, [*self.tape.plain, *plain, self.level + loadings @ weights]


def latent_graph(
    structure: Structure, point: Tensor, data: Mapping[str, Tensor]
) -> tuple[Tensor, list[Tensor]]:
    """Any family. With no pseudo-observations, z is the weights, and this is the plain model."""
    read = _Reader(structure, point, data)
    loadings = read.loadings(read.covariance("pairs"))
    strength = (data["pseudo.sigma"] / read.given["sigma"]) ** 2 if "sigma" in read.given else 1.0
    weights, log_jacobian = read.conditioned(loadings, read.rest, strength)
    read.tape.add(log_jacobian)
    read.add_prior(weights)
    at_points = (read.level + loadings @ weights) @ data["interpolation"]
    read.tape.observe(
        structure.family, at_points[data["point_of_row"]] + data["offset"], read.given
    )
    return read.result(loadings, weights)


def plain_normal_graph(
    structure: Structure, point: Tensor, data: Mapping[str, Tensor]
) -> tuple[Tensor, list[Tensor]]:
    import pytensor.tensor as pt

    read = _Reader(structure, point, data)
    loadings = read.loadings(read.covariance("pairs"))
    read.add_prior(read.rest)
    residuals = data["root"] @ (read.level + loadings @ read.rest - data["values"])
    read.tape.observe_residuals(pt.concatenate([residuals, data["leftover"]]), read.given["sigma"])
    return read.result(loadings, read.rest)


def marginal_graph(
    structure: Structure, point: Tensor, data: Mapping[str, Tensor]
) -> tuple[Tensor, list[Tensor]]:
    """Normal noise: z is exactly standard normal, and the rest is the marginal likelihood.

    The density and the outputs read separate arrays, so each can be run without the other's cost.
    """
    import pytensor.tensor as pt

    read = _Reader(structure, point, data)
    sigma = read.given["sigma"]
    total = read.covariance("pairs") + sigma**2 * data["noise"]
    prior = [data["intercept.precision"]] if structure.intercept else []
    read.tape.add(_log_normal(total, data["values"] - read.level, *prior) + data["constant"])
    read.tape.observe_residuals(data["leftover"], sigma)
    read.add_standard_normal(read.rest)

    covariance = read.covariance("drawn")
    loadings = read.loadings(covariance)
    # Noise below the rounding error of LᵀAL would lose the identity that is added to it.
    floor = 1e-14 * data["pseudo.totals"].sum() * pt.diagonal(covariance).mean()
    weights, _ = read.conditioned(loadings, read.rest[: loadings.shape[1]], 1 / (sigma**2 + floor))
    return read.result(loadings, weights)


def noiseless_graph(
    structure: Structure, point: Tensor, data: Mapping[str, Tensor]
) -> tuple[Tensor, list[Tensor]]:
    """f(Z) is the data, and the intercept is one of the scalars."""
    read = _Reader(structure, point, data)
    read.tape.add(_log_normal(read.covariance("pairs"), data["values"] - read.level))
    return read.tape.log_density, read.tape.plain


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
