"""Bayesian optimisation: the inputs at which to run the next experiment."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special
from scipy.stats import qmc

from bayescheck.core.arrays import Array
from bayescheck.core.predictive import Latent, Predictive, average
from bayescheck.core.result import Result
from bayescheck.errors import InputError, unknown
from bayescheck.predict.draws import generator, parameter_draws
from bayescheck.predict.pieces import piece_rows
from bayescheck.predict.prediction import Prediction, cautions
from bayescheck.predict.settings import has_levels, input_column, levels_of, typed

GOALS = ("maximise", "minimise")
RULES = ("expected_improvement", "thompson")
MOST_SUGGESTIONS = 100
CANDIDATES, NEAR_EACH, LEADERS = 512, 32, 4
# Each round looks again around the leaders, this share of each range away.
RADII = (0.1, 0.03, 0.01, 0.003)
DRAWS = 200
MOST_CONTENDERS = 2000


@dataclass(frozen=True, eq=False)
class Box:
    """The unit cube, laid over the inputs. A column of labels takes its choices in turn."""

    ends: Mapping[str, pd.Series]
    """Each input's lower and upper bound, or its labels."""
    held: Mapping[str, pd.Series]
    """Inputs, such as an exposure, that are no part of the choice."""

    def rows(self, unit: Array) -> pd.DataFrame:
        columns = {name: one.repeat(len(unit)).array for name, one in self.held.items()}
        for (name, ends), share in zip(self.ends.items(), unit.T, strict=True):
            if has_levels(ends):
                chosen = np.minimum(share * len(ends), len(ends) - 1).astype(int)
                columns[name] = ends.iloc[chosen].array
            else:
                low, high = ends.to_numpy()
                columns[name] = np.minimum(low + (high - low) * share, high)
        return pd.DataFrame(columns)


def suggest(
    result: Result,
    bounds: Mapping[str, Sequence[object]] | None = None,
    *,
    goal: str = "maximise",
    by: str = "expected_improvement",
    count: int = 1,
    level: float | None = None,
    seed: int | None = None,
) -> pd.DataFrame:
    """One row for each experiment: its inputs, the prediction there, and the expected improvement.

    Improvement is in the linear predictor, over the best posterior mean among the training rows:
    E max(η(x) - best, 0). Thompson sampling takes the optimum of one posterior path. Past the
    first, every suggestion is by Thompson sampling, which spreads a batch out.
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
        raise InputError("Classes have no order, so there is no best outcome to look for.")
    sign = (1 if goal == GOALS[0] else -1) * _direction(result)
    paths = count if by == "thompson" else count - 1
    if paths and result.posterior.kind == "point":
        raise InputError(
            f"Thompson sampling needs posterior draws, and {result.method} gives one point. Fit "
            "by another method, or ask for one suggestion by expected improvement."
        )
    box, predictive = _box(result, bounds or {}), _quick_predictive(result, rng)
    step = piece_rows(target, len(predictive(box.rows(np.zeros((1, len(box.ends))))).mean))

    def in_pieces(function: Callable[[Latent], Array], rows: pd.DataFrame) -> Array:
        starts = range(0, len(rows), step)
        return np.concatenate([function(predictive(rows.iloc[at : at + step])) for at in starts])

    tried = target.table.frame[list(box.ends)].drop_duplicates()
    if len(tried) > MOST_CONTENDERS:
        tried = tried.sample(MOST_CONTENDERS, random_state=rng)
    tried = tried.assign(**{name: one.repeat(len(tried)).array for name, one in box.held.items()})
    best = in_pieces(lambda eta: average(sign * eta.mean, eta.weights), tried).max()

    def log_improvement(unit: Array) -> Array:
        return in_pieces(lambda eta: _log_expected_improvement(eta, sign, best), box.rows(unit))

    candidates, heights = _explore(log_improvement, len(box.ends), rng)
    chosen = [candidates[np.argmax(heights)]] if by == "expected_improvement" else []
    for values in parameter_draws(result, paths, rng) if paths else ():
        # Fresh candidates, so that two paths with one optimum still give two experiments.
        near = _around(candidates[np.argsort(-heights)[:: len(heights) // 16]], RADII[1], rng, 4)
        unit = np.vstack([_scattered(len(box.ends), rng), near])
        path = target.latent_draws(values[None], box.rows(unit), rng).mean[0]
        chosen.append(unit[np.argmax(sign * path)])

    rows = box.rows(np.array(chosen))
    predicted = Prediction(result, level).at(rows)[["mean", "sd", "mean_lower", "mean_upper"]]
    predicted["expected_improvement"] = np.exp(log_improvement(np.array(chosen)))
    table = rows[list(box.ends)].merge(
        predicted, "left", left_index=True, right_index=True, suffixes=("", " (predicted)")
    )
    table.attrs["notes"] = cautions(result)
    return table


def _direction(result: Result) -> int:
    """Whether the outcome rises with η or falls."""
    target = result.declared
    latent = target.latent(result.posterior.draws[:1], target.table.frame.iloc[:1])
    here, above = (target.family.mean(latent.mean + by, **latent.given) for by in (0, 1))
    return -1 if above.item() < here.item() else 1


def _box(result: Result, bounds: Mapping[str, Sequence[object]]) -> Box:
    target = result.declared
    side = getattr(target.model, "side_columns", ())
    names = [name for name in target.inputs if name not in side or name in bounds]
    if not names:
        raise InputError("The model has no predictors, so there is no experiment to choose.")
    ends = {}
    for name in dict.fromkeys([*names, *bounds]):
        column = input_column(target, name)
        if name not in bounds:
            ends[name] = levels_of(column) if has_levels(column) else column.agg(["min", "max"])
            continue
        stated = bounds[name]
        listed = [stated] if isinstance(stated, str) or not np.iterable(stated) else list(stated)
        ends[name] = given = typed(target, name, listed)
        if not has_levels(column):
            if len(given) > 2 or given.iloc[0] > given.iloc[-1]:
                raise InputError(
                    f"The bounds of {name!r} are a lower and then an upper one, or one value to "
                    f"hold it at, not {stated!r}."
                )
            ends[name] = given.iloc[[0, -1]]
    columns = {name: input_column(target, name) for name in target.inputs if name not in ends}
    return Box(ends, {name: c.sort_values().iloc[[len(c) // 2]] for name, c in columns.items()})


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
