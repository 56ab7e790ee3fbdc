"""A graph is known again by its fingerprint, and never mistaken for another."""

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor.extra_ops import CumOp

from bayescheck.core.blueprint import Blueprint
from bayescheck.density import fingerprint, kernel
from bayescheck.density.density import Density


def digest(function):
    x, y = pt.dmatrix(), pt.dmatrix()
    return fingerprint.fingerprint([x, y], [function(x, y)])


def test_graphs_that_differ_in_anything_have_different_fingerprints():
    functions = [
        lambda x, y: x - y,
        lambda x, y: y - x,
        lambda x, y: x + y,
        lambda x, y: x + 0.3,
        lambda x, y: x + np.nextafter(0.3, 1),
        lambda x, y: x.sum(axis=0),
        lambda x, y: x.sum(axis=1),
        lambda x, y: x[1:],
        lambda x, y: x[:1],
        lambda x, y: pt.linalg.solve_triangular(x, y, lower=True),
        lambda x, y: pt.linalg.solve_triangular(x, y, lower=False),
    ]
    digests = [digest(function) for function in functions]
    assert None not in digests and len(set(digests)) == len(functions)
    assert digests == [digest(function) for function in functions]


class Own(CumOp):
    pass


def test_an_operation_whose_code_may_change_has_no_fingerprint():
    assert digest(lambda x, _: CumOp(axis=0)(x))
    assert digest(lambda x, _: Own(axis=0)(x)) is None


def test_a_known_graph_is_not_optimised_again(monkeypatch):
    def height():
        def graph(_, point, data):
            return -(point**2).sum(), [point]

        density = Density(Blueprint(graph, None, {}, np.zeros(1), 1, np.asarray))
        return density(np.full((1, 1), 3.0))[0]

    assert height() == -9
    monkeypatch.delattr(kernel, "_lowered")
    assert height() == -9
