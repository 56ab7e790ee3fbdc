"""The model checks as figures: predictive distributions, calibration and prior sensitivity."""

from itertools import pairwise

import numpy as np
from arviz_stats.ecdf_utils import ecdf_pit
from matplotlib.axes import Axes
from scipy import stats

from bayescheck.assess import model_checks
from bayescheck.assess.left_out import LeftOut, left_out
from bayescheck.assess.replicates import Replicates
from bayescheck.assess.sensitivity import sensitivity
from bayescheck.core.arrays import Array
from bayescheck.core.model import DeclaredTarget
from bayescheck.core.result import Result
from bayescheck.report.colours import GREY, INK, PALE
from bayescheck.report.page import Figure, Key
from bayescheck.report.sheet import label_margin, label_rows, sheet, short, short_names

MODEL, MODEL_PALE, MODEL_PALER = "#6A51A3", "#B5A8D1", "#E1DCED"
FEW_ROWS, MOST_NAMES = 12, 12
PRIOR_CURVES, MOST_BINS = 25, 24
ENVELOPE, ENVELOPE_SIMULATIONS = 0.99, 200
BANDS = ((0.05, 0.95), MODEL_PALER), ((0.25, 0.75), MODEL_PALE)


def predictive_checks(
    target: DeclaredTarget, prior: Replicates | None, posterior: Replicates
) -> Figure:
    panels = {"Prior predictive": prior, "Posterior predictive": posterior}
    given = {title: replicates for title, replicates in panels.items() if replicates is not None}
    outcome, rows = short(target.outcome_name, 34), len(posterior.observed)
    names = [short(label, 18) for label in target.classes[:MOST_NAMES]]
    if not names and rows <= FEW_ROWS and target.frequencies is None:
        names = [f"row {row}" for row in target.table.frame.index] if rows > 1 else ["all"]
    keys = [Key("data", INK, "point"), Key("simulated, 50%", MODEL_PALE, "area")]
    keys.append(Key("simulated, 90%", MODEL_PALER, "area"))
    size = {"left": label_margin(names), "height": 1.2 + 0.22 * len(names)} if names else {}
    with sheet(len(given), 2, keys, **size) as drawn:
        for axes, (title, replicates) in zip(drawn.axes, given.items(), strict=True):
            axes.set(title=title, xlabel=outcome)
            if target.classes:
                counts = _counts(replicates, np.arange(len(names) + 1) - 0.5)
                shares = (part / len(replicates.observed) for part in counts)
                inside = _draw_intervals(axes, names, *shares)
                axes.set_xlabel(f"share of rows by {short(outcome, 24)}")
            elif names:
                inside = _draw_intervals(axes, names, replicates.observed, replicates.simulated)
            elif replicates is prior:
                is_count = target.family.is_discrete and not target.family.has_trials
                _draw_cumulative(axes, replicates, is_count)
            else:
                inside = _draw_histogram(axes, replicates)
    curves = "" if names else " (one thin curve each)"
    return drawn.captioned(
        "predictive",
        "The data against data sets simulated from the model.",
        f"Those from the prior{curves} should take in the data, and little that is absurd."
        if prior
        else "",
        "Those from the posterior should look like the data, with about nine points in ten inside "
        f"the bands; here {inside.sum()} of {len(inside)} are.",
        "Against the posterior, each censored outcome is drawn from beyond its limit."
        if "censored" in target.keywords
        else "",
        "A flat prior cannot be simulated from." if prior is None else "",
        f"Shown are the first {MOST_NAMES} classes." if len(target.classes) > MOST_NAMES else "",
        _sampled(target, rows),
    )


def _counts(replicates: Replicates, edges: Array) -> tuple[Array, Array]:
    simulated = [np.histogram(one, edges)[0] for one in replicates.simulated]
    return np.histogram(replicates.observed, edges)[0], np.array(simulated)


def _draw_intervals(axes: Axes, names: list[str], observed: Array, simulated: Array) -> Array:
    rows = np.arange(len(names))
    for ends, colour in BANDS:
        axes.hlines(rows, *np.quantile(simulated, ends, axis=0), color=colour, lw=9)
    axes.plot(observed, rows, "o", color=INK, ms=4.5)
    label_rows(axes, names)
    return _inside(observed, simulated)


def _inside(observed: Array, simulated: Array) -> Array:
    lower, upper = np.quantile(simulated, BANDS[0][0], axis=0)
    return (observed >= lower) & (observed <= upper)


def _draw_cumulative(axes: Axes, replicates: Replicates, counts: bool) -> None:
    shares = np.linspace(0, 1, 60)
    curves = np.quantile(replicates.simulated[:PRIOR_CURVES], shares, axis=1)
    axes.plot(curves, shares, color=MODEL_PALE, lw=0.6)
    axes.plot(np.quantile(replicates.observed, shares), shares, color=INK, lw=2)
    ends = [
        *np.quantile(curves, [0.02, 0.98]),
        replicates.observed.min(),
        replicates.observed.max(),
    ]
    axes.set(xlim=(min(ends), max(ends) if np.ptp(ends) else ends[0] + 1), ylim=(0, 1))
    axes.set_ylabel("share of rows below")
    if counts and max(ends) > 10:
        axes.set_xscale("symlog", linthresh=1, linscale=0.4)
        powers = 10.0 ** np.arange(1, np.log10(max(ends)), 1 + int(np.log10(max(ends)) // 6))
        axes.set_xticks([0, *powers], ["0", *(f"{power:g}" for power in powers)])
        axes.minorticks_off()


def _draw_histogram(axes: Axes, replicates: Replicates) -> Array:
    observed = replicates.observed
    ends = np.concatenate(
        [np.quantile(y, [0.003, 0.997]) for y in (observed, replicates.simulated)]
    )
    bins = int(np.clip(2 * len(observed) ** 0.4, 6, MOST_BINS))
    low, step = ends.min(), np.ptp(ends) / bins or 1.0
    # A rounded outcome needs bins of whole width too, or some would hold more values than others.
    if (observed == observed.round()).all():
        low, step = np.floor(low) - 0.5, np.ceil(step)
        bins = int((ends.max() - low) // step) + 1
    edges = low + step * np.arange(bins + 1)
    # The outer bins take in all that lies beyond them.
    found, simulated = _counts(replicates, np.array([-np.inf, *edges[1:-1], np.inf]))
    for probabilities, colour in BANDS:
        lower, upper = np.quantile(simulated, probabilities, axis=0)
        axes.stairs(upper, edges, baseline=lower, fill=True, color=colour, lw=0)
    axes.plot(edges[:-1] + step / 2, found, "o", color=INK, ms=3.5, clip_on=False)
    axes.set(
        ylabel="rows", ylim=(0, 1.05 * max(found.max(), np.quantile(simulated, 0.95, 0).max()))
    )
    return _inside(found, simulated)


def calibration(result: Result) -> Figure | str | None:
    target = result.declared
    if len(target.table.frame) <= FEW_ROWS:
        return None
    held = left_out(result)
    rows, doubtful = len(held.pit), int((~held.reliable).sum())
    has_pit = not target.family.has_classes
    if 2 * doubtful > rows or (has_pit and np.isnan(held.pit).any()):
        return (
            "There is no calibration plot: most rows bear so much on their own prediction, as they "
            "do with little or no noise, that importance weights cannot leave them out."
        )
    with sheet(1 + has_pit) as drawn:
        findings = [_draw_pit(drawn.axes[0], held.pit)] if has_pit else []
        draw = _draw_reliability if target.classes else _draw_residuals
        findings.append(draw(drawn.axes[-1], target, held))
    return drawn.captioned(
        "calibration",
        "Each row against its prediction from all the other rows (PSIS leave-one-out).",
        *findings,
        f"The weights are unreliable at {doubtful} of {rows} rows, which may look better predicted "
        "than they are."
        if doubtful
        else "",
        _sampled(target, rows),
    )


def _draw_pit(axes: Axes, pit: Array) -> str:
    x, found, lower, upper = ecdf_pit(pit, ENVELOPE, ENVELOPE_SIMULATIONS)
    axes.fill_between(x, lower - x, upper - x, color=PALE, lw=0)
    axes.plot(x, found - x, color=MODEL, lw=1.4)
    axes.set(
        title="Calibration (LOO-PIT)", xlabel="predictive quantile", ylabel="Δ ECDF", xmargin=0
    )
    half, most = (np.mean(np.abs(pit - 0.5) <= level / 2) for level in (0.5, 0.9))
    outside = ((found < lower - 1e-9) | (found > upper + 1e-9)).any()
    return (
        f"The LOO-PIT curve should stay in its {ENVELOPE:.0%} band, and "
        f"{'leaves it' if outside else 'does'}; the 50% and 90% intervals hold {half:.0%} and "
        f"{most:.0%} of the rows."
    )


def _draw_residuals(axes: Axes, target: DeclaredTarget, held: LeftOut) -> str:
    axes.axhline(0.5, color=GREY, lw=0.7)
    axes.plot(held.mean, held.pit, "o", color=MODEL_PALE, ms=2.5, mew=0)
    groups = _in_order(held.mean)
    middles = [np.median(held.mean[group]) for group in groups]
    quartiles = np.array([np.quantile(held.pit[group], [0.25, 0.5, 0.75]) for group in groups])
    axes.vlines(middles, quartiles[:, 0], quartiles[:, 2], color=MODEL, lw=1.4)
    axes.plot(middles, quartiles[:, 1], "o-", color=MODEL, ms=4, lw=1)
    if np.ptp(np.quantile(held.mean, [0, 1])) > 4 * np.ptp(np.quantile(held.mean, [0, 0.9])) > 0:
        axes.set_xscale("log" if held.mean.min() > 0 else "linear")
    axes.set(title="Residuals", ylabel="predictive quantile", ylim=(0, 1), yticks=np.arange(5) / 4)
    axes.set_xlabel(f"predicted {target.family.mean_label(short(target.outcome_name), ())}")
    return (
        "The residuals' bars should run from about 0.25 to 0.75 everywhere: a bend is a missing "
        "term, and a change in length is noise that varies."
    )


def _draw_reliability(axes: Axes, target: DeclaredTarget, held: LeftOut) -> str:
    chance, happened, event = held.mean, held.observed, short(target.classes[1], 20)
    if chance.ndim == 2:
        chance, happened = chance.max(axis=1), chance.argmax(axis=1) == held.observed
        event = "the likeliest class"
    groups = _in_order(chance)
    sizes = np.array([len(group) for group in groups])
    expected, found = (np.array([y[group].mean() for group in groups]) for y in (chance, happened))
    lower, upper = np.array(stats.binom.interval(0.9, sizes, expected.clip(0, 1))) / sizes
    axes.axline((0, 0), (1, 1), color=GREY, lw=0.7)
    axes.vlines(expected, lower, upper, color=MODEL_PALE, lw=5)
    axes.plot(expected, found, "o", color=INK, ms=4, clip_on=False)
    axes.set(title="Predicted against observed", xlim=(0, 1), ylim=(0, 1))
    axes.set(xlabel=f"predicted chance of {event}", ylabel="observed share")
    inside = int(((found >= lower - 1e-9) & (found <= upper + 1e-9)).sum())
    return (
        "Rows are grouped by their predicted chance, and each group's observed share should lie "
        f"in its 90% bar, as {inside} of {len(groups)} do."
    )


def _in_order(values: Array) -> list[Array]:
    """Groups of rows of like prediction.

    Leaving a row out moves its prediction away from its own outcome, so rows whose predictions
    hardly differ must stay together: splitting them would sort them by outcome.
    """
    order = np.argsort(values)
    ordered, count = values[order], int(np.clip(len(values) // 30, 2, 8))
    noise = 4 * np.abs(ordered).mean() / len(values)
    groups = np.array_split(np.arange(len(values)), count)
    cuts = [
        after[0]
        for before, after in pairwise(groups)
        if np.median(ordered[after]) - np.median(ordered[before]) > noise
    ]
    return np.split(order, cuts)


def prior_sensitivity(result: Result) -> Figure | None:
    found = sensitivity(result)
    if not len(found.columns):
        return None
    labels = [result.target.layout.labels[column] for column in found.columns]
    shown = np.sort(np.argsort(-np.abs(found.pull) - found.share, kind="stable")[:MOST_NAMES])
    names, rows = short_names([labels[at] for at in shown]), np.arange(len(shown))
    notable, dominant = model_checks.NOTABLE_PULL, model_checks.DOMINANT_SHARE
    reach = 1.1 * max(np.abs(found.pull).max(), 2 * notable)
    with sheet(2, height=0.95 + 0.2 * len(names), left=label_margin(names)) as drawn:
        shares, pulls = drawn.axes
        shares.set(title="Prior's share", xlabel="of the posterior's precision", xlim=(0, 1))
        pulls.set(title="Prior's pull", xlabel="in posterior sds", xlim=(-reach, reach))
        panels = (shares, found.share, (0, dominant)), (pulls, found.pull, (-notable, notable))
        for axes, values, quiet in panels:
            axes.axvspan(*quiet, color=PALE, alpha=0.6, lw=0)
            axes.hlines(rows, 0, values[shown], color=MODEL, lw=1.4)
            axes.plot(values[shown], rows, "o", color=MODEL, ms=4.5, clip_on=False)
            label_rows(axes, names)
    most, furthest = found.share.argmax(), np.abs(found.pull).argmax()
    return drawn.captioned(
        "sensitivity",
        "How much each prior bears on its parameter, by power-scaling.",
        "Inside the grey the data decide; outside it the prior narrows or moves the answer.",
        f"The largest share is {found.share[most]:.0%} ({labels[most]}), and the largest pull "
        f"{abs(found.pull[furthest]):.2f} sd ({labels[furthest]}).",
        f"Shown are the {len(shown)} most sensitive of {len(labels):,}."
        if len(shown) < len(labels)
        else "",
    )


def _sampled(target: DeclaredTarget, rows: int) -> str:
    used = target.table.rows.used
    # Counts stated in a coin's declaration are one row, however many flips they hold.
    return f"This uses a random {rows:,} of the {used:,} rows." if FEW_ROWS < rows < used else ""
