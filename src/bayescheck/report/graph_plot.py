"""Drawing a directed acyclic graph in layers, from left to right."""

import os
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch
from matplotlib.path import Path

from bayescheck.core.target import Node
from bayescheck.report.colours import GREY, INK
from bayescheck.report.notebook_figure import NotebookFigure
from bayescheck.report.prediction_plots import drawn
from bayescheck.report.sheet import short

type Place = str | tuple[str, int]
"""A node, or the point at which a node's arrows pass through a later layer."""

MOST_NODES = 30
# In inches.
CHARACTER, BOX_HEIGHT, ROW, PASSING_ROW, GAP = 0.075, 0.28, 0.4, 0.16, 0.75
LOOKS = {
    "parameter": {"facecolor": "white"},
    "observed": {"facecolor": "#CFD4D9"},
    "input": {"facecolor": "#F0F2F4", "edgecolor": GREY},
    "deterministic": {"facecolor": "white", "linestyle": "dashed"},
}


def plot_graph(
    nodes: Sequence[Node],
    parents_first: Sequence[str],
    path: str | os.PathLike[str] | None,
    *,
    force: bool = False,
) -> Figure:
    """Of a large graph, only the nodes nearest to its outcomes."""
    by_name = {node.name: node for node in nodes}
    depth = dict.fromkeys(by_name, 0)
    for name in reversed(parents_first):
        for parent in by_name[name].parents:
            depth[parent] = max(depth[parent], depth[name] + 1)
    kept = sorted(by_name, key=lambda name: (by_name[name].role != "observed", depth[name]))
    shown = {name: by_name[name] for name in by_name if name in kept[:MOST_NODES]}
    layers, links = _layers(shown, depth)
    return drawn(lambda: _draw(shown, layers, links), path, force=force)


def _layers(
    nodes: dict[str, Node], depth: dict[str, int]
) -> tuple[list[list[Place]], list[tuple[Place, Place]]]:
    """Each node stands as near to the outcomes as its children allow, and beside them."""
    depths = sorted({depth[name] for name in nodes}, reverse=True)
    layer_of = {name: depths.index(depth[name]) for name in nodes}
    layers: list[list[Place]] = [
        [name for name in nodes if layer_of[name] == at] for at in range(len(depths))
    ]
    links: dict[tuple[Place, Place], None] = {}
    for node in nodes.values():
        for parent in filter(nodes.__contains__, node.parents):
            passing = [(parent, at) for at in range(layer_of[parent] + 1, layer_of[node.name])]
            for place in passing:
                if place not in layers[place[1]]:
                    layers[place[1]].append(place)
            route: list[Place] = [parent, *passing, node.name]
            links |= dict.fromkeys(pairwise(route))
    both_ways = [*links, *((end, start) for start, end in links)]
    backwards = list(pairwise(reversed(layers)))
    for fixed, moved in (*backwards, *pairwise(layers), *backwards):
        # Sorting by the mean height of its neighbours undoes most crossings.
        height = {place: (at + 0.5) / len(fixed) for at, place in enumerate(fixed)}
        pulled = {
            place: fmean(
                [height[other] for one, other in both_ways if one == place and other in height]
                or [(at + 0.5) / len(moved)]
            )
            for at, place in enumerate(moved)
        }
        moved.sort(key=pulled.__getitem__)
    return layers, list(links)


def _draw(
    nodes: dict[str, Node], layers: list[list[Place]], links: list[tuple[Place, Place]]
) -> Figure:
    spans: dict[Place, tuple[float, float, float]] = {}
    right, height = 0.1 - GAP, 0.0
    for layer in layers:
        longest = max(len(short(place)) for place in layer if isinstance(place, str))
        left, right = right + GAP, right + GAP + 0.3 + CHARACTER * longest
        rows = [ROW if isinstance(place, str) else PASSING_ROW for place in layer]
        for at, place in enumerate(layer):
            spans[place] = left, right, sum(rows) / 2 - sum(rows[:at]) - rows[at] / 2
        height = max(height, sum(rows) + 0.1)
    figure = NotebookFigure(figsize=(right + 0.1, height))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, right + 0.1), ylim=(-height / 2, height / 2))
    axes.set_axis_off()
    for place, (left, right, y) in spans.items():
        if not isinstance(place, str):
            axes.plot([left, right], [y, y], color=GREY, lw=0.9)
            continue
        role = nodes[place].role
        rounding = 0.02 if role in ("input", "deterministic") else BOX_HEIGHT / 2
        shape = f"round,pad=0,rounding_size={rounding}"
        look: dict = {"edgecolor": INK, "linewidth": 0.9} | LOOKS[role]
        corner = left, y - BOX_HEIGHT / 2
        axes.add_artist(FancyBboxPatch(corner, right - left, BOX_HEIGHT, shape, **look))
        axes.text((left + right) / 2, y, short(place), ha="center", va="center_baseline")
    for start, end in links:
        (_, x0, y0), (x1, _, y1) = spans[start], spans[end]
        bend = [(x0, y0), (x0 + 0.45 * GAP, y0), (x1 - 0.6 * GAP, y1), (x1 - 0.1, y1), (x1, y1)]
        curve = Path(bend, [Path.MOVETO, *[Path.CURVE4] * 3, Path.LINETO])
        head = "-|>" if isinstance(end, str) else "-"
        arrow = FancyArrowPatch(path=curve, arrowstyle=head, mutation_scale=9, color=GREY, lw=0.9)
        axes.add_artist(arrow)
    return figure
