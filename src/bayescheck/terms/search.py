"""The search for the modes of the scalars' posterior, with the weights integrated out."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy import optimize

from bayescheck.clock import check_time
from bayescheck.core.arrays import Array
from bayescheck.core.gaussian import as_dense, inverse_root
from bayescheck.families import Normal
from bayescheck.terms.additive import Additive, Mode
from bayescheck.terms.laplace import FEW_WEIGHTS, MAIN, Expansion, side_by_side, working

# Finite differences of the marginal likelihood need the inner mode to many digits.
NEWTON_TOLERANCE = 1e-11
# A mode this far below the best, in log density, is forgotten.
NEGLIGIBLE = 8.0
# In steps: the differences for a gradient and for a curvature.
NUDGE, STRIDE = 1e-5, 0.03
WIDEST = 1.5
# Slopes, in log density a step, at which a search and a pilot stop.
LEVEL, ROUGHLY_LEVEL = 0.05, 1.0
NORMAL_MAD = 0.6745
HEDGES = 5


def expand_at(
    model: Additive,
    scalars: Array,
    near: Expansion | None = None,
    tolerance: float = NEWTON_TOLERANCE,
) -> Expansion:
    likelihood, prior, given = (
        model.likelihood_at(scalars),
        model.normal_prior(scalars),
        model.given(scalars),
    )
    if (
        near is None
        and model.noise is not None
        and not model.family.is_gaussian
        and len(model.predictors) == 1
    ):
        # Heavy tails pull too weakly to cross a long distance, so least squares goes first.
        normal = Normal()
        near = replace(likelihood, family=normal, given={}, _gram=[]).expand(
            prior, {str(normal.noise): scalars[model.noise]}
        )
    return likelihood.expand(prior, given, near, tolerance)


def expand_typically(
    model: Additive, scalars: Array, near: Expansion | None = None, tolerance: float = 1e-3
) -> Expansion:
    """About weights that are typical of the posterior, which beside a second formula no mode is.

    At the mode, η passes through any isolated row and the noise there shrinks to nothing. So each
    row is counted half at one posterior sd of η above its place, and half at one below.
    """
    if len(model.predictors) == 1 or model.gaussian.size > FEW_WEIGHTS:
        return expand_at(model, scalars, near, tolerance)
    plain, prior, given = (
        model.likelihood_at(scalars),
        model.normal_prior(scalars),
        model.given(scalars),
    )
    columns, twice = (
        as_dense(side_by_side(plain.designs[MAIN])),
        np.tile(np.arange(len(plain.y)), 2),
    )
    columns = columns @ prior.weights(np.eye(len(prior.mean)))[: columns.shape[1]]
    doubled = replace(
        plain,
        designs={name: tuple(own[twice] for own in parts) for name, parts in plain.designs.items()},
        offsets={name: offset[twice] for name, offset in plain.offsets.items()},
        y=plain.y[twice],
        repeats=plain.repeats[twice] / 2,
        given={name: values[twice] for name, values in plain.given.items()},
    )
    found, slopes = None, plain.derivatives(prior.weights(prior.mean), given)
    for _ in range(HEDGES):
        root = inverse_root(prior.pulled_back(*slopes)[1] + prior.precision)[0]
        sds = np.linalg.norm(columns @ root, axis=1)
        offsets = {**doubled.offsets, MAIN: doubled.offset + np.r_[sds, -sds]}
        found = replace(doubled, offsets=offsets).expand(prior, given, found, 1e-2)
        slopes = found.gradient, found.information
    assert found is not None
    return found


class Surface:
    """The log posterior of the searched scalars. Each inner search starts where the last ended."""

    def __init__(
        self, model: Additive, *, jacobian: bool = True, near: Expansion | None = None
    ) -> None:
        self.model, self.jacobian, self.near = model, jacobian, near
        self.closed_form = next(
            filter(None, (p.term.closed_form(model) for p in model.placed)), None
        )

    def __call__(self, free: Array) -> Array:
        """At each row of `free`; -inf where it cannot be computed."""
        with np.errstate(all="ignore"):
            heights = self.model.searched.log_prior(free, jacobian=self.jacobian)
            for at, scalars in enumerate(self.model.searched.constrain(free)):
                check_time()
                try:
                    heights[at] += self._log_marginal(scalars)
                except (np.linalg.LinAlgError, RuntimeError):
                    heights[at] = -np.inf
        return np.where(np.isfinite(heights), heights, -np.inf)

    def _log_marginal(self, scalars: Array) -> float:
        if self.closed_form:
            return self.closed_form.log_marginal(scalars)
        found = expand_at(self.model, scalars, self.near)
        self.near = found if np.isfinite(found.log_marginal) else self.near
        return found.log_marginal

    def weights(self, scalars: Array) -> Array:
        """Their mode, given the scalars."""
        if self.closed_form:
            return self.closed_form.weights(scalars)
        return expand_at(self.model, scalars, self.near).weights

    def steps(self, free: Array) -> Array:
        """A move in each that changes the fit about as much as a factor of e in a scale."""
        model, scalars = self.model, self.model.searched.constrain(free)
        owned = [
            (p.term, own) for p in model.placed for stack in p.term.stacks.values() for own in stack
        ]
        return np.array(
            [owned[at][0].step(owned[at][1], scalars[at]) for at in model.searched.moving]
        )


def find_modes(surface: Surface, starts: Array, negligible: float = NEGLIGIBLE) -> tuple[Mode, ...]:
    """The best first. None is found if the density cannot be computed at any start."""
    if not starts.shape[1]:
        return (Mode(np.empty(0), np.empty(0), 0.0),)
    modes: list[Mode] = []
    for start in starts:
        steps = surface.steps(start)
        free, height = _climb(surface, start, steps, modes, LEVEL)
        is_new = not any(_is_near(free, mode) and height < mode.height + 0.5 for mode in modes)
        if is_new and height > max((m.height for m in modes), default=-np.inf) - negligible:
            modes.append(Mode(free, _widths(surface, free, steps), height))
    modes.sort(key=lambda mode: -mode.height)
    return tuple(mode for mode in modes if mode.height > modes[0].height - negligible)


@dataclass(frozen=True)
class Pilot:
    """A rough fit, which affects only speed."""

    scalars: Array
    expansion: Expansion


def fit_pilot(model: Additive) -> Pilot:
    rough = rough_fit(model)
    # Normal pseudo-observations are the data themselves, whatever the scales.
    if model.modes or model.is_gaussian or not model.has_learned_scale:
        return rough
    surface, free = Surface(model, near=rough.expansion), model.searched.unconstrain(rough.scalars)
    free = _climb(surface, free, surface.steps(free), [], ROUGHLY_LEVEL)[0]
    scalars = model.searched.constrain(free)
    return Pilot(scalars, expand_typically(model, scalars, surface.near))


def row_scores(
    model: Additive, predictor: str, scalars: Array, weights: Array
) -> tuple[Array, Array]:
    """d log p / d predictor at each training row, and its variance. Both are (rows, classes)."""
    fitted = model.latent(scalars[None], weights[None], model.rows)
    score, information = working(model.family, predictor, model.y, fitted.mean, fitted.given)
    if np.ndim(information) > score.ndim:
        information = np.diagonal(information, axis1=-2, axis2=-1)
    shape, repeats = (len(model.y), -1), model.repeats[:, None]
    information = np.broadcast_to(information, score.shape)
    return repeats * score.reshape(shape), repeats * information.reshape(shape)


def rough_fit(model: Additive, guesses: Array | None = None) -> Pilot:
    """At the best mode if one is known, and else at the guesses, with only the noise fitted."""
    searched = model.searched
    guesses = searched.resting if guesses is None else guesses
    free = model.modes[0].free if model.modes else searched.unconstrain(guesses)
    scalars = searched.constrain(free)
    found = expand_typically(model, scalars)
    if model.modes:
        return Pilot(scalars, found)
    for _ in range((1 if model.is_gaussian else 3) * (model.noise in searched.moving)):
        scalars[model.noise] = _noise(model, found)
        scalars = searched.constrain(searched.unconstrain(scalars))
        found = expand_at(model, scalars, found, 1e-3)
    return Pilot(scalars, found)


def _noise(model: Additive, found: Expansion) -> float:
    likelihood, unit, spare = model.likelihood, model.linear.unit, model.count - model.linear.size
    residuals = likelihood.y - likelihood.eta(found.weights)
    if spare < 3:
        return unit
    if model.is_gaussian:
        return max(float(np.sqrt(likelihood.repeats @ residuals**2 / spare)), 1e-9 * unit)
    return max(float(np.median(np.abs(residuals))) / NORMAL_MAD, 1e-9 * unit)


def _is_near(free: Array, mode: Mode) -> bool:
    return bool((np.abs(free - mode.free) < mode.sds).all())


def _climb(
    surface: Surface, start: Array, steps: Array, known: list[Mode], level: float
) -> tuple[Array, float]:
    stencil = np.vstack([np.zeros(len(start)), NUDGE * np.eye(len(start))])
    base = surface(start[None])[0]
    if not np.isfinite(base):
        return start, -np.inf

    def descent(moved: Array) -> tuple[float, Array]:
        heights = surface(start + steps * (moved + stencil)) - base
        if not np.isfinite(heights).all():
            return 1e6, np.zeros(len(start))
        return -heights[0], (heights[0] - heights[1:]) / NUDGE

    def stop_at_known_mode(moved: Array) -> None:
        if any(_is_near(start + steps * moved, mode) for mode in known):
            raise StopIteration

    found = optimize.minimize(
        descent,
        np.zeros(len(start)),
        jac=True,
        method="BFGS",
        callback=stop_at_known_mode,
        options={"gtol": level, "xrtol": 1e-4, "maxiter": 60},
    )
    return start + steps * found.x, float(base - found.fun)


def _widths(surface: Surface, free: Array, steps: Array) -> Array:
    """Marginal sds from the curvature, no wider than a prior would make them."""
    moves, size = np.diag(STRIDE * steps), len(free)
    pairs = list(combinations(range(size), 2))
    stencil = np.vstack([np.zeros(size), moves, -moves, *(moves[i] + moves[j] for i, j in pairs)])
    heights = surface(free + stencil)
    if not np.isfinite(heights).all():
        return steps
    up, down, both = np.split(heights[1:] - heights[0], [size, 2 * size])
    curvature = np.diag(-up - down)
    for (i, j), height in zip(pairs, both, strict=True):
        curvature[i, j] = curvature[j, i] = up[i] + up[j] - height
    eigenvalues, vectors = np.linalg.eigh(curvature / STRIDE**2)
    return steps * np.sqrt(vectors**2 @ (1 / np.maximum(eigenvalues, WIDEST**-2)))
