"""The arrays, starts and outputs that turn a GP's graphs into blueprints."""

from collections.abc import Callable
from dataclasses import replace
from math import log, pi

import numpy as np

from bayescheck.builders.gp import graphs
from bayescheck.builders.gp.approximation import PILOT, Plan
from bayescheck.builders.gp.marginal import Marginal
from bayescheck.builders.gp.periods import scan_periods
from bayescheck.builders.gp.search import Surface, dispersed_starts, learned_periods, steps_at
from bayescheck.builders.latent import LatentGaussian
from bayescheck.builders.tape import pymc_keywords, scalar_forms
from bayescheck.core.arrays import Array
from bayescheck.core.blueprint import Blueprint, Graph, MarginalMode
from bayescheck.errors import Unavailable

type Report = Callable[[Array, Array], Array]
"""From scalars and f(Z), one row a draw, to values in the target's layout."""

# Counts and classes leave the pseudo-observations a little off in the tails of θ.
LATENT_ACCEPTANCE = 0.85
# Smooth kernels have a steep wall at long length scales, and so few dimensions need few steps.
MARGINAL_ACCEPTANCE = 0.9
MODE_STARTS = 2
# In posterior sds: the unit of the search, large enough that differences outweigh rounding.
MODE_UNIT = 3.0
# Hyperparameters times points.
CHEAP_SEARCH = 300


def plain_blueprint(plan: Plan, report: Report) -> Blueprint:
    marginal = plan.marginal
    process, size = marginal.process, marginal.basis.size
    if process.noiseless:
        return _noiseless(plan, report)
    width = size + process.gaussian_intercept
    if marginal.is_normal:
        reduced = marginal.reduced
        graph, arrays = graphs.plain_normal_graph, _residuals(marginal, len(marginal.seen.y))
        arrays |= {"root": reduced.root, "values": reduced.values}
        lean: dict[str, Array] = {}
    else:
        graph, (arrays, lean) = graphs.latent_graph, _rows(marginal)
        arrays |= _pseudo(np.zeros((size, size)), np.zeros(size), np.ones(width), 1.0)
    blueprint = _blueprint(plan, graph, arrays | {"level": np.array(0.0)}, lean, report)
    start, spread = blueprint.start.copy(), np.array(blueprint.spread)
    if process.gaussian_intercept:
        start[-width], spread[-width] = process.guesses[0], process.unit
    return replace(blueprint, start=start, spread=spread, scatter=None, modes=None)


def fast_blueprint(plan: Plan, report: Report) -> Blueprint | None:
    marginal = plan.marginal
    process, basis = marginal.process, marginal.basis
    if process.noiseless:
        return None
    prior = np.ones(basis.size + process.gaussian_intercept)
    prior[: process.gaussian_intercept] = process.intercept_precision
    level = {"level": np.array(process.resting[0])}
    if not marginal.is_normal:
        sigma = float(process.given(plan.centre).get("sigma", 1.0))
        arrays, lean = _rows(marginal)
        arrays |= level | _pseudo(*marginal.quadratic(plan.centre), prior, sigma)
        blueprint = _blueprint(plan, graphs.latent_graph, arrays, lean, report)
        return replace(blueprint, target_accept=LATENT_ACCEPTANCE)

    reduced, precision = marginal.reduced, marginal.reduced.root.T @ marginal.reduced.root
    constant = -reduced.log_root
    if process.gaussian_intercept:
        constant += log(process.intercept_precision or 2 * pi) / 2
        level["intercept.precision"] = np.array(process.intercept_precision)
    one = replace(basis, chosen=basis.chosen[:1])
    for_density = (
        {"noise": reduced.noise, "values": reduced.values, "constant": np.array(constant)}
        | graphs.pair_arrays("drawn", one.pairs)
        | _pseudo(np.ones((1, 1)), np.zeros(1), np.ones(1 + process.gaussian_intercept), 1.0)
    )
    for_outputs = (
        {"noise": np.ones((1, 1)), "values": np.zeros(1)}
        | graphs.pair_arrays("pairs", one.pairs)
        | graphs.pair_arrays("drawn", basis.pairs)
        | _pseudo(precision, precision @ reduced.values, prior, 1.0)
    )
    arrays = level | for_density | _residuals(marginal, reduced.spare_rows)
    blueprint = _blueprint(plan, graphs.marginal_graph, arrays, for_outputs, report)
    if not process.hyper:
        # With nothing else to move, the samplers are left to move z.
        return blueprint
    return replace(blueprint, conditional=len(prior), target_accept=MARGINAL_ACCEPTANCE)


def mode_problem(plan: Plan, shown: Array) -> MarginalMode:
    """`shown` are the places, among the points, at which f is reported."""
    marginal = plan.marginal.closest
    process, surface = marginal.process, Surface(marginal, jacobian=False)

    def finish(free: Array) -> Array:
        scalars = process.constrain(free)
        conditional = marginal.conditional(scalars)
        scalars[0] = conditional.intercept[0]
        matrix = marginal.basis.matrix(np.concatenate([shown, plan.marginal.basis.chosen]))
        return np.concatenate([scalars[process.unknown], matrix @ conditional.inducing_mean])

    if not process.hyper:
        # Nothing is left to search over, so the search gets one coordinate that changes nothing.
        height = float(surface(np.empty((1, 0)))[0])
        return MarginalMode(
            lambda at: height - at @ at, np.zeros((1, 1)), lambda at: finish(at[:0])
        )
    # The plan's modes come from a wide search already, so more starts are added only if cheap.
    starts = [mode.free for mode in plan.modes]
    if len(process.hyper) * marginal.basis.size <= CHEAP_SEARCH:
        others = dispersed_starts(process, marginal.seen)
        starts += list(others[np.argsort(-surface(others))[: 4 * MODE_STARTS : 4]])
    # A period may be known to one part in a million, and an amplitude only to a factor of two.
    origin, unit = plan.modes[0].free, MODE_UNIT * plan.modes[0].sds
    return MarginalMode(
        lambda at: float(surface(origin + unit * at[None])[0]),
        (np.array(starts) - origin) / unit,
        lambda at: finish(origin + unit * at),
    )


def _rows(marginal: Marginal) -> tuple[dict[str, Array], dict[str, Array]]:
    """What the likelihood reads, and the same for its first row alone."""
    seen = marginal.seen
    once = np.ones(len(seen.y))
    likelihood = LatentGaussian(seen.family, None, seen.y, seen.offset, once, seen.given)
    by_row = likelihood.outcome_arrays() | {"offset": seen.offset}
    # With the long axis contiguous, both products with B run at the speed of memory.
    matrix = marginal.basis.dense.T
    first = {name: array[:1] for name, array in by_row.items()}
    return (
        by_row | {"interpolation": matrix, "point_of_row": seen.index},
        first | {"interpolation": matrix[:, :1], "point_of_row": np.zeros(1, dtype=np.int64)},
    )


def _residuals(marginal: Marginal, rows: int) -> dict[str, Array]:
    return {"leftover": np.sqrt([marginal.reduced.leftover]), "rows": np.array(float(rows))}


def _pseudo(precision: Array, pull: Array, prior: Array, sigma: float) -> dict[str, Array]:
    return {
        "pseudo.precision": precision,
        "pseudo.totals": precision.sum(axis=1),
        "pseudo.pull": pull,
        "pseudo.prior": np.diag(prior),
        "pseudo.sigma": np.array(sigma),
    }


def _blueprint(
    plan: Plan, graph: Graph, arrays: dict[str, Array], lean: dict[str, Array], report: Report
) -> Blueprint:
    process, basis = plan.marginal.process, plan.marginal.basis
    inside, hyper = process.gaussian_intercept, len(process.hyper)
    on_tape, width = process.scalars[inside:], basis.size + inside
    if inside:
        keywords = pymc_keywords(process.intercept)
        arrays = arrays | {f"intercept.{key}": np.array(value) for key, value in keywords.items()}

    def finish(outputs: Array) -> Array:
        scalars = process.constrain(outputs[:, :hyper])
        if inside:
            scalars[:, 0] = outputs[:, hyper]
        return report(scalars, outputs[:, hyper + width :])

    def place(free: Array) -> Array:
        return np.hstack([free, np.zeros((len(free), width))])

    family, intercept = plan.marginal.seen.family.name, process.intercept.name if inside else None
    blueprint = Blueprint(
        graph,
        graphs.Structure(process.kernel, scalar_forms(on_tape), family, intercept),
        arrays
        | {"priors": graphs.prior_numbers(on_tape)}
        | graphs.pair_arrays("pairs", basis.pairs),
        np.concatenate([plan.modes[0].free, np.zeros(width)]),
        hyper + width + basis.size,
        finish,
        np.concatenate([plan.modes[0].sds, np.ones(width)]),
        without_rows=lean,
    )
    return _with_starts(blueprint, plan, place)


def _noiseless(plan: Plan, report: Report) -> Blueprint:
    marginal = plan.marginal
    process, values = marginal.process, marginal.reduced.values
    if not process.unknown:
        raise Unavailable("With no noise and every scalar fixed, nothing is uncertain; use exact.")
    level, variance = marginal.conditional(plan.centre).intercept
    inside = process.gaussian_intercept

    def finish(outputs: Array) -> Array:
        scalars = process.constrain(outputs[:, inside:])
        if inside:
            scalars[:, 0] = outputs[:, 0]
        return report(scalars, np.tile(values, (len(outputs), 1)))

    def place(free: Array) -> Array:
        return np.hstack([np.full((len(free), int(inside)), level), free])

    blueprint = Blueprint(
        graphs.noiseless_graph,
        graphs.Structure(process.kernel, scalar_forms(process.scalars), "normal", None),
        {"priors": graphs.prior_numbers(process.scalars)}
        | graphs.pair_arrays("pairs", marginal.basis.pairs)
        | {"values": values},
        np.concatenate([[level] if inside else [], plan.modes[0].free]),
        len(process.unknown),
        finish,
        np.concatenate([[variance**0.5] if inside else [], plan.modes[0].sds]),
    )
    return _with_starts(blueprint, plan, place)


def _with_starts(blueprint: Blueprint, plan: Plan, place: Callable[[Array], Array]) -> Blueprint:
    """`place` makes whole points of hyperparameters."""
    process, seen = plan.marginal.process, plan.marginal.seen
    if not process.hyper:
        return blueprint
    periods = learned_periods(process)
    # On more points than the pilot's, the modes were sought among some of them only.
    is_scanned = len(periods) == 1 and len(seen.points) <= PILOT
    is_scanned = is_scanned and scan_periods(process, seen, *periods).is_exhaustive
    return replace(
        blueprint,
        scatter=lambda count, rng: place(_other_starts(plan, count, rng)),
        prior=lambda count, rng: place(_prior_draws(plan, count, rng)),
        modes=place(np.array([mode.free for mode in plan.modes])) if is_scanned else None,
    )


def _prior_draws(plan: Plan, count: int, rng: np.random.Generator) -> Array:
    """Under a flat prior, which has no draws, a hyperparameter stays near its mode."""
    process = plan.marginal.process
    free = plan.modes[0].free + rng.normal(0, 2, (count, len(process.hyper)))
    for column, at in enumerate(process.hyper):
        if not (scalar := process.scalars[at]).prior.is_flat:
            free[:, column] = scalar.unconstrain(scalar.draw(count, rng))
    return free


def _other_starts(plan: Plan, count: int, rng: np.random.Generator) -> Array:
    """The other modes that are known, then a few fresh starts: the search has been wide already."""
    process, seen = plan.marginal.process, plan.marginal.seen
    fresh = rng.permutation(dispersed_starts(process, seen))[: count // 4]
    fresh += 0.5 * steps_at(process, seen, fresh[0]) * rng.standard_normal(fresh.shape)
    for at in learned_periods(process):
        if len(periods := scan_periods(process, seen, at).periods):
            tried = [process.scalars[at].start(period) for period in periods]
            fresh[:, process.hyper.index(at)] = np.resize(tried, len(fresh))
    return np.vstack([*(mode.free for mode in plan.modes[1:]), *fresh])[:count]
