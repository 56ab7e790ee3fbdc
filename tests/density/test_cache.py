"""The compiled density across processes, and what it assumes of nutpie."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import event
from pytensor.link.numba.cache import compile_numba_function_src

import bayescheck as bc
from bayescheck import clock
from bayescheck.cache_location import ensure_writable_cache
from bayescheck.core.blueprint import Blueprint
from bayescheck.density.density import Density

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


USERS_MODEL = """
import bayescheck as bc
import pymc as pm
with pm.Model() as model:
    pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=[3.0, 3.0])
fit = bc.fit(model, method="map", seed=1)
print(fit.verdict, *fit.reasons or [fit.summary()["mode"].item()])
"""


def users_mode(**environment):
    command = [sys.executable, "-c", USERS_MODEL]
    ran = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert ran.stdout.startswith("point"), ran.stdout + ran.stderr
    return float(ran.stdout.split()[1])


def test_a_users_model_compiles_again_over_truncated_files(tmp_path):
    cache = {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}
    assert users_mode(**cache) == pytest.approx(2)
    files = sorted(path for path in tmp_path.rglob("*") if path.is_file())
    for at, path in enumerate(files):
        os.truncate(path, path.stat().st_size * (at % 3) // 3)
    assert users_mode(**cache) == pytest.approx(2)


@pytest.fixture
def entry(tmp_path, monkeypatch):
    """Compiles one small function through the cache, and says whether the cache had it."""
    for module in "pytensor.link.numba.cache", "bayescheck.density.faults":
        monkeypatch.setattr(f"{module}.NUMBA_CACHE_PATH", tmp_path)

    def was_cached():
        function = compile_numba_function_src("def f(x): return x + 1234.5", "f", {}, cache_key="f")
        compiled = numba.njit(cache=True)(function)
        assert compiled(1.0) == 1235.5
        return bool(compiled.stats.cache_hits)

    return was_cached


@pytest.mark.parametrize(
    ("ending", "damage"),
    [
        ("nbi", lambda content: content[:20]),
        ("nbi", lambda content: b""),
        ("nbc", lambda content: content[: len(content) // 2]),
        ("nbc", lambda content: bytes(len(content))),
        ("nbc", lambda content: content.replace(np.float64(1234.5).tobytes(), bytes(8))),
    ],
)
def test_a_damaged_entry_is_written_again(ending, damage, entry, tmp_path):
    assert not entry()
    [path] = tmp_path.glob(f"*.{ending}")
    path.write_bytes(damage(path.read_bytes()))
    assert [entry(), entry()] == [False, True]


def test_a_cache_that_cannot_be_written_costs_only_the_compile(entry, tmp_path):
    tmp_path.rmdir()
    tmp_path.touch()
    assert [entry(), entry()] == [False, False]


def test_a_stated_folder_that_cannot_be_written_is_bypassed(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.delitem(sys.modules, "pytensor")
    monkeypatch.setenv("PYTENSOR_FLAGS", f"base_compiledir={tmp_path}/usable,floatX=float64")
    ensure_writable_cache()
    assert "usable" in os.environ["PYTENSOR_FLAGS"]
    monkeypatch.setenv("PYTENSOR_FLAGS", f"base_compiledir={tmp_path}/file/x,floatX=float64")
    ensure_writable_cache()
    kept, _, folder = os.environ["PYTENSOR_FLAGS"].partition(",base_compiledir=")
    assert (kept, Path(folder).stat().st_mode & 0o777) == ("floatX=float64", 0o700)


def test_ctrl_c_stops_a_compile_and_leaves_the_next_one_sound(entry):
    def graph(_, point, data):
        return -(point**4).sum(), [point]

    class CtrlC(event.Listener):
        passes = 0

        def on_start(self, _):
            self.passes += 1
            if self.passes == 20:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                assert noticed.wait(120)

        def on_end(self, _):
            pass

    blueprint, noticed = Blueprint(graph, None, {}, np.zeros(1), 1, np.asarray), threading.Event()
    with event.install_listener("numba:run_pass", CtrlC()) as listener:
        with pytest.raises(KeyboardInterrupt):
            Density(blueprint)
        noticed.set()
        clock._wait_for_work_left_behind()
    assert listener.passes == 20
    assert Density(blueprint)(np.full((1, 1), 3.0))[0] == -81
