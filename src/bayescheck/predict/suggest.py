"""Bayesian optimisation: the inputs at which to run the next experiment."""

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import special
from scipy.spatial import KDTree
from scipy.stats import qmc

from bayescheck.clock import check_time
from bayescheck.core.arrays import Array
from bayescheck.core.predictive import Latent, Predictive, average
from bayescheck.core.result import Result
from bayescheck.errors import InputError, unknown
from bayescheck.predict.box import Box
from bayescheck.predict.draws import generator, parameter_draws
from bayescheck.predict.pieces import piece_rows
from bayescheck.predict.prediction import Prediction, cautions

GOALS = ("maximise", "minimise")
RULES = ("expected_improvement", "thompson")
MOST_SUGGESTIONS = 100
CANDIDATES, NEAR_EACH, LEADERS = 512, 32, 4
# Each round looks again around the leaders, this share of each range away.
RADII = (0.1, 0.03, 0.01, 0.003)
DRAWS = 200
MOST_CONTENDERS = 2000
# In shares of each range: how near is the same as a row of the table, and as another suggestion.
NEAREST_TO_A_RUN, NEAREST_IN_A_BATCH = 1e-3, 4e-3
# In sds of the outcome, and of η over the table's rows.
NO_NOISE, NO_GAIN = 2e-3, 1e-4


def suggest(
    result: Result,
    bounds: Mapping[str, Sequence[object]] | None = None,
    *,
    goal: str = "maximise",
    by: str = "expected_improvement",
    count: int = 1,
    continuous: Collection[str] = (),
    level: float | None = None,
    seed: int | None = None,
) -> pd.DataFrame:
    """One row for each experiment: its inputs, the prediction there, and the expected improvement.

    Improvement is in the linear predictor, over the best posterior mean among the training rows:
    E max(η(x) - best, 0). Thompson sampling takes the optimum of one posterior path. Past the
    first, every suggestion is by Thompson sampling, which spreads a batch out. There are fewer
    rows than `count` if no other experiment is left.
    """
    goal, by = goal.replace("mize", "mise"), {"ei": RULES[0]}.get(by, by.replace("-", "_"))
    for kind, given, valid in ("goal", goal, GOALS), ("rule", by, RULES):
        if given not in valid:
            raise unknown(kind, given, valid)
    if not isinstance(count, int | np.integer) or not 1 <= count <= MOST_SUGGESTIONS:
        raise InputError(
            f"count must be a whole number from 1 to {MOST_SUGGESTIONS}, not {count!r}."
        )
    target, rng = result.declared, generator(result, seed)
    if target.family.predicts_classes:
        raise InputError("Labels have no size, so there is no best outcome to look for.")
    sign = (1 if goal == GOALS[0] else -1) * _direction(result)
    paths = count if by == "thompson" else count - 1
    if paths and result.posterior.kind == "point":
        raise InputError(
            f"Thompson sampling needs posterior draws, and {result.method} gives one point. Fit "
            "by another method, or ask for one suggestion by expected improvement."
        )
    box = Box.of(target, bounds or {}, [continuous] if isinstance(continuous, str) else continuous)
    predictive, size = _quick_predictive(result, rng), len(box.sides)
    first = predictive(box.rows(np.zeros((1, size))))
    step = piece_rows(target, len(first.mean))

    def in_pieces(function: Callable[[Latent], Array], rows: pd.DataFrame) -> Array:
        starts = range(0, len(rows), step)
        return np.concatenate([function(predictive(rows.iloc[at : at + step])) for at in starts])

    tried = target.table.frame[list(box.sides)].drop_duplicates()
    known = box.places(tried if _is_noiseless(result, first) else tried[:0], NEAREST_TO_A_RUN)
    if len(tried) > MOST_CONTENDERS:
        tried = tried.sample(MOST_CONTENDERS, random_state=rng)
    means = in_pieces(lambda eta: average(sign * eta.mean, eta.weights), box.completed(tried))
    chosen = np.empty((0, size))

    def is_new(rows: pd.DataFrame) -> Array:
        batch = (box.places(own, NEAREST_IN_A_BATCH) for own in (rows, box.rows(chosen)))
        return _is_apart(box.places(rows, NEAREST_TO_A_RUN), known) & _is_apart(*batch)

    def log_improvement(rows: pd.DataFrame) -> Array:
        return in_pieces(lambda eta: _log_expected_improvement(eta, sign, means.max()), rows)

    def where_new(unit: Array) -> Array:
        return np.where(is_new(rows := box.rows(unit)), log_improvement(rows), -np.inf)

    candidates, heights = _explore(where_new, size, rng)
    if by == "expected_improvement" and heights.max() > -np.inf:
        chosen = candidates[[np.argmax(heights)]]
    for values in parameter_draws(result, paths, rng) if paths else ():
        check_time()
        near = _around(candidates[np.argsort(-heights)[:: len(heights) // 16]], RADII[1], rng, 4)
        unit = np.vstack([_scattered(size, rng), near])
        if not len(unit := unit[is_new(box.rows(unit))]):
            break
        path = target.latent_draws(values[None], box.rows(unit), rng).mean[0]
        chosen = np.vstack([chosen, unit[np.argmax(sign * path)]])

    # A table with no suggestion still has its columns.
    rows = box.rows(chosen if len(chosen) else candidates[:1])
    predicted = Prediction(result, level).at(rows)[["mean", "sd", "mean_lower", "mean_upper"]]
    predicted["expected_improvement"] = np.exp(log_improvement(rows))
    table = box.shown(rows).merge(
        predicted, "left", left_index=True, right_index=True, suffixes=("", " (predicted)")
    )[: len(chosen)]
    gain = float(np.exp(heights.max()))
    table.attrs["notes"] = cautions(result) + _limits(
        len(chosen), count, gain, NO_GAIN * means.std()
    )
    return table


def _limits(found: int, count: int, gain: float, least: float) -> list[str]:
    if not found:
        return [
            "There is nothing left to gain: every experiment within the bounds has been run, and "
            "there is no noise. Stop, widen the bounds, or name an input as continuous."
        ]
    notes = []
    if gain <= least:
        notes.append(
            "There is nothing left to gain: no experiment within the bounds is expected to improve "
            f"on the best so far by more than {gain:.1g}. Stop, or widen the bounds."
        )
    if found < count:
        notes.append(f"Only {found} of the {count} experiments asked for are different and new.")
    return notes


def _direction(result: Result) -> int:
    """Whether the outcome rises with η or falls."""
    target = result.declared
    latent = target.latent(result.posterior.draws[:1], target.table.frame.iloc[:1])
    here, above = (target.family.mean(latent.mean + by, **latent.given) for by in (0, 1))
    return -1 if above.item() < here.item() else 1


def _is_noiseless(result: Result, latent: Latent) -> bool:
    """Whether a second run at the same inputs would say nothing new."""
    target = result.declared
    noise = latent.given.get(str(target.family.noise))
    return noise is not None and bool(np.median(noise) <= NO_NOISE * target.y.std())


def _is_apart(places: Array, others: Array) -> Array:
    return KDTree(others).query(places, p=np.inf, distance_upper_bound=1)[0] >= 1


def _quick_predictive(result: Result, rng: np.random.Generator) -> Predictive:
    """The search asks for thousands of rows, and a few hundred draws rank them well enough."""
    if result.posterior.exact is not None or result.posterior.kind == "point":
        return result.predictive
    values = parameter_draws(result, DRAWS, rng)
    return lambda rows: result.declared.latent(values, rows)


def _log_expected_improvement(eta: Latent, sign: int, best: float) -> Array:
    """For one normal, E max(η - best, 0) = sd · (z Φ(z) + φ(z)), where z = (mean - best) / sd.

    Its log still ranks the rows where, late in a search, the improvement itself underflows.
    """
    gain = sign * eta.mean - best
    least = 1e-9 * np.abs(eta.mean).max() + 1e-150
    sd = np.maximum(np.sqrt(0.0 if eta.variance is None else eta.variance), least)
    z = gain / sd
    near, far = np.maximum(z, -30), np.minimum(z, -30)
    log_shape = np.where(
        z > -30,
        np.log(near * special.ndtr(near) + np.exp(-(near**2) / 2) / np.sqrt(2 * np.pi)),
        -(far**2 + np.log(2 * np.pi)) / 2 - 2 * np.log(-far),
    )
    weights = 1 / len(gain) if eta.weights is None else eta.weights
    return np.asarray(special.logsumexp(np.log(sd) + log_shape, axis=0, b=weights))


def _explore(
    height: Callable[[Array], Array], size: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Points over the unit cube, ever denser around the highest, and their heights."""
    points = _scattered(size, rng)
    heights = height(points)
    for radius in np.repeat(RADII, 1 + size // 3):
        near = _around(points[np.argsort(-heights)[:LEADERS]], radius, rng, NEAR_EACH)
        points, heights = np.vstack([points, near]), np.append(heights, height(near))
    return points, heights


def _scattered(size: int, rng: np.random.Generator) -> Array:
    # A little wider than the cube, so that some points land on its faces.
    return np.clip(1.02 * qmc.Sobol(size, rng=rng).random(CANDIDATES) - 0.01, 0, 1)


def _around(centres: Array, radius: float, rng: np.random.Generator, each: int) -> Array:
    repeated = np.repeat(centres, each, axis=0)
    return np.clip(repeated + radius * rng.standard_normal(repeated.shape), 0, 1)
