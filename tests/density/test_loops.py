"""A graph written as loops gives what PyTensor's own Python code gives, with its gradient."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from bayescheck.core.blueprint import Blueprint
from bayescheck.density.density import Density

RNG = np.random.default_rng(0)
ARRAYS = {
    "matrix": RNG.normal(size=(5, 7)),
    "places": np.array([6, 0, -1, 3, 3]),
    "grid": RNG.integers(-7, 7, (2, 5)),
    "nothing": np.empty(0, np.int64),
    "three": np.array(3),
}


def views(x, d):
    table = d["matrix"] * x
    return [
        x[::-2],
        x[-3:],
        x[d["three"]],
        x[d["three"] : 99],
        table.T,
        table[1:, ::2],
        table[2],
        table[:, -1],
        x[None, :, None] * x,
        *pt.split(x, [2, 0, 5], n_splits=3),
    ]


def gathers(x, d):
    table = d["matrix"] * x
    return [
        x[d["places"]],
        x[d["grid"]],
        x[d["nothing"]].sum(),
        table.T[d["places"]],
        table[:, d["places"]],
        x[pt.argmax(x)],
        x[pt.argsort(x)],
    ]


def changes(x, d):
    shared = pt.exp(x)
    return [
        shared[d["places"]].inc(x[:5]),
        shared[1:3].set(x[4]),
        shared,
        pt.zeros(7)[d["grid"]].inc(pt.stack([x[:5], x[2:] ** 2])),
        pt.zeros_like(x)[:2].inc(x[2:4])[1:].inc(1.5)[0].set(x[6]),
        (d["matrix"].T * x[:, None])[d["places"][:2]].set(x[:5]),
        pt.concatenate([x[::2], [2.0], x[d["nothing"]], pt.stack([x[0], x[1]])]),
    ]


def sums(x, d):
    table = pt.sin(d["matrix"] * x)
    return [
        table.sum(),
        table.sum(axis=0),
        table.sum(axis=1),
        table.mean(),
        table.max(axis=1),
        (table > -0.9).all(axis=0),
        (x > 0).sum(),
        d["matrix"] @ x,
        x[:5] @ d["matrix"],
        table @ table.T,
        pt.logsumexp(table, axis=0),
        x.cumsum(),
    ]


def numbers(x, d):
    small, signs = (10 * x).astype("int8"), x > 0
    return [
        small * small,
        small // 3,
        small % 3,
        small / 4,
        signs + signs,
        signs * x,
        ~signs,
        x ** d["three"],
        abs(x) ** 0.5,
        d["places"] ** 2,
        pt.switch(signs, small, x),
        pt.sign(x),
        pt.maximum(x, 0),
        pt.clip(x, -1, 1),
        pt.gammaln(3 + abs(x)),
        pt.expm1(x),
        pt.log1p(x**2),
        pt.sigmoid(40 * x),
        x.astype("float32") * 2,
    ]


@pytest.mark.parametrize("write", [views, gathers, changes, sums, numbers])
def test_values_and_gradients_are_pytensors(write):
    def graph(_, point, data):
        outputs = [pt.cast(output, "float64") for output in write(point, data)]
        return sum((at + 1) * pt.cos(output).sum() for at, output in enumerate(outputs)), outputs

    point = pt.dvector()
    height, outputs = graph(None, point, {name: pt.constant(a) for name, a in ARRAYS.items()})
    wanted = [
        height,
        pt.grad(height, point),
        pt.concatenate([output.ravel() for output in outputs]),
    ]
    interpreted = pytensor.function([point], wanted, pytensor.compile.Mode("py", "None"))
    points = np.random.default_rng(1).normal(size=(3, 7))
    heights, gradients, values = map(np.array, zip(*map(interpreted, points), strict=True))
    density = Density(Blueprint(graph, None, ARRAYS, points[0], values.shape[1], np.asarray))
    for found, expected in zip(
        (*density(points), density.outputs(points)), (heights, gradients, values), strict=True
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-9)


def test_lengths_that_disagree_give_no_number():
    def graph(_, point, data):
        return (point * data["matrix"][:, 0]).sum(), [point]

    density = Density(Blueprint(graph, None, ARRAYS, np.zeros(7), 7, np.asarray))
    assert density(np.ones((1, 7)))[0] == -np.inf
