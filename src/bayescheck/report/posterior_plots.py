"""Every method's posterior on the same axes: one parameter at a time, then the closest pair."""

import numpy as np
from arviz_stats.base import array_stats
from matplotlib.axes import Axes
from scipy import ndimage

from bayescheck.assess.divergence import FUNCTION
from bayescheck.core.arrays import Array
from bayescheck.core.result import Result
from bayescheck.core.study import Study
from bayescheck.report import selection
from bayescheck.report.colours import PALE
from bayescheck.report.page import Figure, Key
from bayescheck.report.sheet import sheet, short, without_y

MOST_PANELS = 9
POINTS = 200
# A curve is cut off at this many times the height of the standard's.
TALLEST = 2.0
# A curve narrower than this share of its panel is drawn as a line.
SPIKE = 0.04
MOST_PAIRED = 1_000
CONTOUR_MASS = 0.9
LEAST_RIDGE = 0.5
# Contours come from a smoothed histogram of whitened draws: its reach is in sds.
REACH, BINS = 5.0, 64


def overlay(study: Study, most: int = MOST_PANELS) -> Figure | None:
    base = selection.standard(study)
    if base is None:
        return None
    results, labels = selection.with_estimates(study), study.target.layout.labels
    keys, columns = selection.line_keys(study, results), selection.worst_columns(study, most)
    across = 2 if len(columns) in (2, 4) else 3
    height = 1.95 if len(columns) > 2 else 2.4
    lines = list(keys.values())
    with sheet(len(columns), across, lines, height=height, left=0.25, bottom=0.44) as drawn:
        for axes, column in zip(drawn.axes, columns, strict=True):
            _draw_marginals(axes, column, base, {results[label]: keys[label] for label in keys})
            axes.set_title(short(labels[column], 90 // min(across, len(columns))))
    shaded = "the exact posterior" if base.posterior.exact else f"the result of {base.method}"
    look = (
        f"The shaded curve is {shaded}. A method that agrees with it lies on top of it; a taller, "
        "narrower curve claims more certainty than it has."
        if len(results) > 1
        else "Look for skew or a second peak, which a mean and an sd would hide."
    )
    shown = selection.which_shown(study, len(columns))
    return drawn.captioned("posteriors", "Each parameter's posterior density.", look, shown)


def _draw_marginals(axes: Axes, column: int, base: Result, keys: dict[Result, Key]) -> None:
    low, high = _window([result.posterior.draws[:, column] for result in (base, *keys)])
    x, height = _density(base, column, low, high)
    axes.fill_between(x, height, color=PALE, lw=0)
    # A density may be infinite at the edge of its support.
    peak = float(np.quantile(height, 0.98)) if height.any() else 1.0
    top, remarks = peak, []
    for result, key in keys.items():
        centre = float(np.median(result.posterior.draws[:, column]))
        if not low <= centre <= high:
            remarks.append((f"{key.label} at {centre:.3g}", key, centre > high))
        if np.ptp(result.posterior.draws[:, column]) == 0:
            axes.axvline(centre, color=key.colour, ls=key.mark, lw=1.6)
            continue
        curve = (x, height) if result is base else _density(result, column, low, high)
        if np.ptp(curve[0]) < SPIKE * (high - low):
            axes.axvline(centre, color=key.colour, ls=key.mark, lw=1.5)
        else:
            axes.plot(*curve, color=key.colour, ls=key.mark, lw=1.5)
        tallest = float(np.quantile(curve[1], 0.98))
        top = max(top, min(tallest, TALLEST * peak))
        if tallest > 1.15 * TALLEST * peak and low <= centre <= high:
            remarks.append((f"{key.label} ↑ ×{tallest / peak:,.0f}", key, True))
    for line, (text, key, on_right) in enumerate(remarks):
        axes.text(
            float(on_right),
            0.98 - 0.13 * line,
            text if "↑" in text else f"{text} →" if on_right else f"← {text}",
            color=key.colour,
            size=7.5,
            ha="right" if on_right else "left",
            va="top",
            transform=axes.transAxes,
            bbox={"color": "white", "alpha": 0.8, "pad": 0.5},
        )
    axes.set(xlim=(low, high), ylim=(0, 1.15 * top))
    without_y(axes)


def _window(draws: list[Array]) -> tuple[float, float]:
    """The bulk of the first, widened for each of the others that lies near it."""
    first, *others = map(_bulk, draws)
    width = first[1] - first[0] or abs(first[0]) or 1.0
    near = [ends for ends in others if np.abs(ends - first).max() < 0.7 * width]
    return np.min([first, *near]) - 0.04 * width, np.max([first, *near]) + 0.04 * width


def _bulk(draws: Array) -> Array:
    """Nearly all the draws, but no long tail."""
    least, low, high, greatest = np.quantile(draws, [0.001, 0.1, 0.9, 0.999])
    reach = 1.2 * (high - low) or np.inf
    return np.array([max(least, low - reach), min(greatest, high + reach)])


def _density(result: Result, column: int, low: float, high: float) -> tuple[Array, Array]:
    estimate, x = result.posterior, np.linspace(low, high, POINTS)
    with np.errstate(all="ignore"):
        if estimate.exact is not None:
            return x, np.nan_to_num(estimate.exact.density(column, x), posinf=0.0)
        draws, margin = estimate.draws[:, column], (high - low) / 2
        inside = (draws > low - margin) & (draws < high + margin)
        if (draws == draws.round()).all():
            return x, (draws[:, None] == x.round()).mean(axis=0)
        if len(np.unique(draws[inside])) < 5:
            return x, np.zeros(POINTS)
        centre, sd = draws[inside].mean(), draws[inside].std()
        z, height, _ = array_stats.kde((draws[inside] - centre) / sd, grid_len=256, bw="silverman")
    return centre + sd * z, np.nan_to_num(height) * inside.mean() / sd


def closest_pair(study: Study) -> Figure | None:
    base = selection.standard(study)
    if base is None or (found := _most_correlated(study, base)) is None:
        return None
    pair, correlation, searched = found
    has_ridge = abs(correlation) > LEAST_RIDGE
    results, labels = selection.with_estimates(study), study.target.layout.labels
    keys = selection.line_keys(study, results)
    first, second = (labels[column] for column in pair)
    centre, root = _whitening(base.posterior.draws[:, pair])
    correlations, missing = [], []
    with sheet(1 + has_ridge, 2, list(keys.values()), height=3.2, left=0.85) as drawn:
        plain = drawn.axes[0]
        for label, result in results.items():
            draws, key = result.posterior.draws[:, pair], keys[label]
            round_draws = np.linalg.solve(root, (draws - centre).T).T
            if not (np.abs(np.median(round_draws, axis=0)) < 4).all():
                missing.append(label)
            for axes, points in zip(drawn.axes, (draws, round_draws), strict=False):
                _draw_contour(axes, points, key, shaded=result is base)
                if 0 < round_draws.std(axis=0).max() < SPIKE:
                    axes.plot(*np.median(points, axis=0), "o", color=key.colour, ms=4, zorder=3)
            if result is not base and np.ptp(draws, axis=0).all():
                correlations.append(f"{np.corrcoef(draws.T)[0, 1]:z.3f} by {label}")
        every = [result.posterior.draws for result in (base, *results.values())]
        xlim, ylim = (_window([draws[:, column] for draws in every]) for column in pair)
        plain.set(xlim=xlim, ylim=ylim)
        plain.set(xlabel=short(first, 44), ylabel=short(second, 36))
        for whitened in drawn.axes[1:]:
            plain.set_title("As reported")
            whitened.set(title="Stretched until the shading is round", xlim=(-4, 4), ylim=(-4, 4))
            whitened.set(xlabel="along the ridge, in sds", ylabel="across the ridge, in sds")
    among = f" among {searched:,} of the parameters" if searched < len(labels) else ""
    look = "Look for lines that differ in size or shape."
    if not correlations:
        look = "A narrow ridge would mean that the data fix their combination better than either."
    elif has_ridge:
        look = (
            "Look for a line that covers only the middle of the ridge: it misses the correlation."
        )
    return drawn.captioned(
        "pair",
        f"The most correlated pair{among}, {first} and {second}.",
        ", ".join([f"Their correlation is {correlation:.3f} by {base.method}", *correlations])
        + ".",
        f"Each line encloses {CONTOUR_MASS:.0%} of a method's draws.",
        look,
        f"Centred over 4 sds away: {', '.join(missing)}." if missing else "",
    )


def _most_correlated(study: Study, base: Result) -> tuple[list[int], float, int] | None:
    labels, graph = study.target.layout.labels, study.target.description.graph
    # A function's neighbouring values, or a quantity and its formula, are correlated by design.
    computed = {FUNCTION, *(node.name for node in graph if node.role == "deterministic")}
    worst = selection.worst_columns(study, MOST_PAIRED)
    free = [column for column in worst if labels[column].partition("[")[0] not in computed]
    columns = np.array(free if len(free) > 1 else worst)
    draws = base.posterior.draws[:, columns]
    varying = np.ptp(draws, axis=0) > 0
    if varying.sum() < 2 or len(draws) < 20:
        return None
    correlations = np.triu(np.corrcoef(draws[:, varying].T), 1)
    # One quantity that only restates another has no ridge to show.
    correlations[~(np.abs(correlations) < 1 - 1e-12)] = 0
    if not correlations.any():
        return None
    at = np.unravel_index(np.abs(correlations).argmax(), correlations.shape)
    return columns[varying][list(at)].tolist(), float(correlations[at]), len(columns)


def _whitening(points: Array) -> tuple[Array, Array]:
    """The centre, and R with (points − centre) = R z for uncorrelated z, the long axis first."""
    sd, rho = points.std(axis=0), np.corrcoef(points.T)[0, 1]
    sign, lengths = np.copysign(1, rho), np.sqrt([1 + abs(rho), max(1 - abs(rho), 1e-14)])
    return points.mean(axis=0), sd[:, None] * np.array([[1, -sign], [sign, 1]]) * lengths / 2**0.5


def _draw_contour(axes: Axes, points: Array, key: Key, *, shaded: bool) -> None:
    low, high = np.array([_bulk(column) for column in points.T]).T
    bulk = points[((points >= low) & (points <= high)).all(axis=1)]
    if len(bulk) < 20 or not np.ptp(bulk, axis=0).all():
        axes.plot(*np.median(points, axis=0), "x", color=key.colour, ms=7, mew=2)
        return
    centre, root = _whitening(bulk)
    z = np.linalg.solve(root, (points - centre).T)
    edges = np.linspace(-REACH, REACH, BINS + 1)
    counts = np.histogram2d(z[0], z[1], bins=(edges, edges))[0]
    scotts_width = len(points) ** (-1 / 6)
    heights = ndimage.gaussian_filter(counts, scotts_width * BINS / (2 * REACH), mode="constant")
    # The level is set by the draws that it leaves out, so that smoothing does not widen the line.
    at_draws = ndimage.map_coordinates(heights, (z + REACH) * BINS / (2 * REACH) - 0.5, order=1)
    level = max(np.quantile(at_draws, 1 - CONTOUR_MASS), 1e-3 * heights.max())
    middles = (edges[1:] + edges[:-1]) / 2
    grid = np.stack(np.meshgrid(middles, middles, indexing="ij"), axis=-1) @ root.T + centre
    surface = grid[..., 0], grid[..., 1], heights
    if shaded:
        axes.contourf(*surface, [level, np.inf], colors=PALE, zorder=0)
    axes.contour(*surface, [level], colors=key.colour, linestyles=key.mark, linewidths=1.5)
