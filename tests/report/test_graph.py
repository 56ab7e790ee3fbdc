from itertools import combinations

import numpy as np
import pandas as pd
import pymc as pm

import bayescheck as bc
from bayescheck.core.target import Node
from bayescheck.report.graph import Graph
from bayescheck.report.graph_plot import MOST_NODES


def test_a_ridge_factorises_with_its_scale_above_the_coefficients():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3)), columns=["y", "a", "b"])
    assert bc.graph(bc.Ridge("y ~ ."), data).factorisation == (
        "p(y | intercept, coef, X, sigma) p(coef | scale) p(sigma) p(scale) p(intercept)"
    )


def test_a_deterministic_gives_way_to_its_parents(tmp_path):
    with pm.Model() as model:
        mu, tau = pm.Normal("mu"), pm.HalfNormal("tau")
        theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", shape=2))
        pm.Normal("y", theta, 1, observed=[1.0, 2.0])
    graph = bc.graph(model)
    assert graph.factorisation == "p(y | mu, tau, z) p(mu) p(tau) p(z)"
    (axes,) = graph.plot(tmp_path / "graph.svg").axes
    across = {text.get_text(): text.get_position()[0] for text in axes.texts}
    assert across["mu"] == across["z"] < across["theta"] < across["y"]
    assert (tmp_path / "graph.svg").read_text().startswith("<?xml")


def test_a_large_graph_keeps_its_outcome_and_no_names_overlap():
    effects = [Node(f"effect number {at}", ("scale",)) for at in range(50)]
    outcome = Node("y", tuple(node.name for node in effects), "observed")
    figure = Graph((Node("scale"), *effects, outcome)).plot()
    figure.draw_without_rendering()
    texts = figure.axes[0].texts
    assert len(texts) == MOST_NODES
    assert "y" in [text.get_text() for text in texts]
    boxes = [text.get_window_extent() for text in texts]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
