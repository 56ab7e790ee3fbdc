"""The compiled density across processes, and what it assumes of nutpie."""

import os
import subprocess
import sys

import numpy as np
import pytest

import bayescheck as bc
from bayescheck.core.blueprint import Blueprint
from bayescheck.density import Density

SCRIPT = """
import sys
import bayescheck as bc
fit = bc.fit(bc.Coin(int(sys.argv[1]), 3), method="nuts", seed=1)
print(fit.verdict, fit.summary()["mean"].item(), "pymc" in sys.modules)
"""


def start(heads, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", SCRIPT, str(heads)],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        text=True,
    )


def finish(process):
    verdict, mean, built_a_graph = process.communicate()[0].split()
    assert verdict == "trusted"
    return float(mean), built_a_graph == "True"


def test_a_cache_filled_by_two_runs_at_once_serves_new_data(tmp_path):
    cache = {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}
    racing = [start(7, PYTHONHASHSEED=seed, **cache) for seed in "12"]
    (first, built), (second, also_built) = map(finish, racing)
    assert first == second
    assert built or also_built
    mean, built = finish(start(70, **cache))
    assert not built
    assert mean == pytest.approx(71 / 75, abs=0.003)


def test_a_home_that_cannot_be_written_does_not_stop_a_run(tmp_path):
    (tmp_path / "file").touch()
    mean, _ = finish(start(7, HOME=str(tmp_path / "file" / "home"), PYTENSOR_FLAGS=""))
    assert mean == pytest.approx(8 / 12, abs=0.015)


def test_machine_code_gives_the_graphs_values_and_slopes(study_table, interpret):
    blueprint = bc.Regression("y ~ x + w").bind(study_table).fast()
    point = blueprint.start + np.linspace(-0.5, 0.5, 4)
    density, graph = Density(blueprint), interpret(blueprint)
    heights, gradients = density(np.array([point, point + np.inf]))
    slopes = [(graph(point + step)[0] - graph(point - step)[0]) / 2e-6 for step in 1e-6 * np.eye(4)]
    np.testing.assert_allclose(heights, [graph(point)[0], -np.inf])
    np.testing.assert_allclose(gradients[0], slopes, rtol=1e-5)
    np.testing.assert_allclose(density.outputs(point[None])[0], graph(point)[1])


def test_a_graph_may_take_more_than_thirty_arrays():
    def graph(_, point, data):
        return -(point**2).sum() * data["scale34"], [point]

    arrays = {f"scale{at}": np.array(float(at)) for at in range(35)}
    blueprint = Blueprint(graph, None, arrays, np.zeros(1), 1, np.asarray)
    assert Density(blueprint)(np.ones((1, 1)))[0] == -34
