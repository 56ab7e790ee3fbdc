"""ArviZ's trace, rank and energy plots and diagnostics for one method's chains."""

import warnings
from dataclasses import replace
from itertools import cycle, islice
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats
from matplotlib.axes import Axes

from bayescheck.checks.chains import TRUSTED_ESS, TRUSTED_RHAT, Mixing
from bayescheck.core.arrays import Array
from bayescheck.core.result import Result
from bayescheck.report.colours import GREY
from bayescheck.report.page import Block, Figure, Key, Table
from bayescheck.report.sheet import sheet, short, without_y

MOST_EXAMINED, MOST_LISTED, MOST_PLOTTED = 40, 10, 2
PLOTTED_DRAWS = 200
CHAIN_COLOURS = (
    "#332288",
    "#88CCEE",
    "#DDAA33",
    "#CC6677",
    "#117733",
    "#AA4499",
    "#44AA99",
    "#777777",
)
LEAST_BFMI = 0.3


def chain_blocks(label: str, result: Result, colour: str) -> list[Block]:
    # Under random labels, any chains would seem to mix. So would exact draws of what is discrete.
    result, layout = replace(result, estimate=result.posterior.invariant), result.target.layout
    values, columns = result.posterior.values, layout.continuous_columns
    columns = columns if len(columns) else np.arange(len(layout.labels))
    examined = columns[_least_mixed(values[:, :, columns])]
    mixing = Mixing.of(values[:, :, examined])
    badness = np.maximum(
        (mixing.rhat - 1) / (TRUSTED_RHAT - 1),
        TRUSTED_ESS / np.minimum(mixing.ess_bulk, mixing.ess_tail).clip(1),
    )
    order = np.argsort(-badness, kind="stable")
    plotted = examined[order[:MOST_PLOTTED]]
    blocks: list[Block] = [
        _table(result, examined, mixing, np.sort(order[:MOST_LISTED])),
        _traces_and_ranks(label, result, plotted),
    ]
    if "energy" in result.posterior.sample_stats:
        blocks.append(_energy(label, result.posterior.sample_stats["energy"], colour))
    return blocks


def _least_mixed(values: Array) -> Array:
    """A cheap first sift of many columns: the share of variance between stretches of the chains."""
    stretches = np.array_split(values, min(8, values.shape[1]), axis=1)
    between = np.concatenate([stretch.mean(axis=1) for stretch in stretches]).var(axis=0)
    within = np.mean([stretch.var(axis=1) for stretch in stretches], axis=(0, 1))
    share = between / np.maximum(between + within, np.finfo(float).tiny)
    return np.sort(np.argsort(-share, kind="stable")[:MOST_EXAMINED])


def _table(result: Result, examined: Array, mixing: Mixing, listed: Array) -> Table:
    labels, (chains, draws, _) = result.target.layout.labels, result.posterior.values.shape
    by_column = np.moveaxis(result.posterior.values[:, :, examined[listed]], 2, 0)
    with np.errstate(all="ignore"):
        mcse = array_stats.mcse(by_column)
    frame = pd.DataFrame(
        {
            "parameter": [labels[column] for column in examined[listed]],
            "R-hat": [f"{rhat:.3f}" for rhat in mixing.rhat[listed]],
            "bulk ESS": [f"{ess:,.0f}" for ess in mixing.ess_bulk[listed]],
            "tail ESS": [f"{ess:,.0f}" for ess in mixing.ess_tail[listed]],
            "MCSE of the mean": [f"{error:.2g}" for error in np.nan_to_num(mcse)],
        }
    )
    caption = (
        f"ArviZ's diagnostics of {chains} × {draws:,} draws. Trust needs R-hat at most "
        f"{TRUSTED_RHAT} and both effective sample sizes (ESS) at least {TRUSTED_ESS}."
    )
    if len(listed) < len(labels):
        caption += f" Shown are {len(listed)} of the least mixed of {len(labels):,} parameters."
    return Table(frame, caption)


def _traces_and_ranks(label: str, result: Result, columns: Array) -> Figure:
    # ArviZ's plots import pyplot, which a report with no chains can do without.
    from arviz_plots import plot_rank, plot_trace

    estimate, labels = result.posterior, result.target.layout.labels
    chains, draws, _ = estimate.values.shape
    step = -(-draws // PLOTTED_DRAWS)
    sample = {"chain": np.arange(chains), "draw": np.arange(0, draws, step)}
    posterior = xr.Dataset(
        {"value": ((*sample, "column"), estimate.values[:, ::step, columns])},
        sample | {"column": columns},
    )
    diverging = estimate.sample_stats.get("diverging", np.zeros((chains, draws)))
    any_diverged = np.add.reduceat(diverging.astype(int), sample["draw"], axis=1) > 0
    statistics = xr.Dataset({"diverging": (tuple(sample), any_diverged)}, sample)
    tree = xr.DataTree.from_dict({"posterior": posterior, "sample_stats": statistics})
    colours = list(islice(cycle(CHAIN_COLOURS), chains))
    by_chain = {"aes": {"color": ["chain"], "overlay": ["chain"]}, "color": colours}
    keys = [Key(f"chain {at}", colour) for at, colour in enumerate(colours[: len(CHAIN_COLOURS)])]
    across = 2 if chains > 1 else 1
    with sheet(across * len(columns), across, keys, height=1.8) as drawn:
        traces, ranks = drawn.axes[::across], drawn.axes[1::2] if chains > 1 else []
        bare: Any = {"title": False, "xlabel": False}
        plot_trace(
            tree,
            plot_collection=_collection(posterior, traces, **by_chain),
            visuals=bare | {"trace": {"width": 0.6}, "ticklabels": False},
        )
        if ranks:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.filterwarnings("ignore", "Dataset.to_array", FutureWarning)
                plot_rank(
                    tree,
                    plot_collection=_collection(posterior, ranks, **by_chain),
                    envelope_prob=0.99,
                    visuals=bare | {"ecdf_lines": {"width": 1.0}, "remove_axis": False},
                )
        for at, column in enumerate(columns):
            traces[at].set(title=f"Trace of {short(labels[column])}", xlabel="draw", xmargin=0)
            for axes in ranks[at : at + 1]:
                axes.set(title=f"Ranks of {short(labels[column])}", xlim=(0, 1))
                axes.set(xlabel="fractional rank", ylabel="Δ ECDF")
                # ArviZ writes its test's p-value where the lines may reach.
                axes.set_ylim(*np.multiply(axes.get_ylim(), 1.35))
                for text in axes.texts:
                    text.set(transform=axes.transAxes, position=(0.02, 0.07), size=7.5, color=GREY)
    return drawn.captioned(
        f"{label}-chains",
        f"Trace and rank plots of {label}, for the least mixed of its parameters.",
        f"One draw in {step} is shown." if step > 1 else "",
        "Traces should overlap, with no drift and no flat stretch. Each chain's ranks should stay "
        "near zero; black points mark where a chain departs from the others (p < 0.01).",
        "Ticks under a trace mark divergences." if diverging.any() else "",
    )


def _energy(label: str, energy: Array, colour: str) -> Figure:
    from arviz_plots import plot_energy

    chains, draws = energy.shape
    sample = {"chain": np.arange(chains), "draw": np.arange(draws)}
    statistics = xr.Dataset({"energy": (tuple(sample), energy)}, sample)
    facets = {"column": ["bfmi", "energy"], "energy": ["marginal", "transition"]}
    frame = xr.Dataset({"Energy": (tuple(facets), np.zeros((2, 2)))}, facets)
    keys = Key("marginal energy", GREY), Key("change between draws", colour)
    visuals: Any = {"legend": False, "face": {"alpha": 0.2}}
    bfmi = array_stats.bfmi(energy)
    with sheet(2, 2, keys, height=1.9) as drawn:
        plot_energy(
            xr.DataTree.from_dict({"sample_stats": statistics}),
            kind="kde",
            threshold=LEAST_BFMI,
            backend="matplotlib",
            plot_collection=_collection(
                frame, drawn.axes, aes={"color": ["energy"]}, color=[GREY, colour]
            ),
            visuals=visuals,
        )
        fractions, densities = drawn.axes
        fractions.set(title="Energy fraction (BFMI)", ylabel="chain", ylim=(chains - 0.5, -0.5))
        fractions.set(yticks=range(0, chains, -(-chains // 6)), xlim=(0, None))
        densities.set(title="Energy", xlabel="from its mean", ylim=(0, None))
        without_y(densities)
    return drawn.captioned(
        f"{label}-energy",
        f"Energy plot of {label}.",
        "The two densities should be about as wide as each other. A BFMI below the line at "
        f"{LEAST_BFMI} means that a chain is slow to reach the tails; the lowest here is "
        f"{np.min(bfmi):.2f}.",
    )


def _collection(data: xr.Dataset, axes: list[Axes], **aesthetics: Any) -> Any:
    """Have ArviZ draw on our axes, one for each `column`. Its own would belong to pyplot."""
    from arviz_plots import PlotCollection

    panels = {"figure": np.array(axes[0].figure, dtype=object), "plot": ("column", np.array(axes))}
    viz = xr.DataTree(xr.Dataset(panels, {"column": data["column"]}))
    return PlotCollection(data, viz, backend="matplotlib", **aesthetics)
