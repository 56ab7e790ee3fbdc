import json
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayescheck as bc
from bayescheck.cli.app import main
from bayescheck.core.estimate import Estimate
from bayescheck.cores import available_cores
from bayescheck.errors import Failed
from bayescheck.models.user import simulation
from bayescheck.workflow.calibration_replicates import simulate
from bayescheck.workflow.targets import make_target

MODELS = Path(__file__).parents[2] / "models"
MODEL = bc.Regression("y ~ a + b")
CONJUGATE = bc.Regression("y ~ a + b", conjugate=True)
COIN = bc.Coin(heads=3, tails=9)


class Biased(bc.NUTS):
    def run(self, workspace, rng):
        estimate = super().run(workspace, rng)
        shift = [0, 0, 0, 0.8 * estimate.draws[:, 3].std()]
        return replace(estimate, values=estimate.values + shift)


class ClosedForm(bc.Exact):
    def run(self, workspace, rng):
        refitted = workspace.target.to_pymc()
        y = refitted.rvs_to_values[refitted["y"]].eval(mode="FAST_COMPILE")
        return Estimate("independent", rng.normal(y.sum() / 4, 0.5, (1, 1000, 1)))


@pytest.fixture(scope="module")
def correlated():
    rng = np.random.default_rng(0)
    a, noise, apart = rng.normal(size=(3, 30))
    return pd.DataFrame({"a": a, "b": a + 0.2 * apart, "y": a + noise})


@pytest.fixture(scope="module")
def here():
    with ThreadPoolExecutor(1) as executor:
        yield executor


def test_exact_passes(correlated):
    result = bc.calibrate(MODEL, correlated, "exact", replicates=100, seed=1)
    assert result.verdict == "trusted"
    assert {"sigma", "the average prediction", "the log likelihood"} <= set(result.ranks)
    assert "at most 1% of the time" in " ".join(repr(result).split())


def test_nuts_passes(correlated, here):
    method = bc.NUTS(draws=200, chains=2)
    result = bc.calibrate(MODEL, correlated, method, replicates=100, seed=1, executor=here)
    assert result.verdict == "trusted"


def test_mean_field_fails_on_a_correlated_regression(correlated, here):
    result = bc.calibrate(MODEL, correlated, "advi", replicates=30, seed=1, executor=here)
    assert result.verdict == "untrusted" and "too narrow" in result.reasons[0]
    assert result.table().loc["coef[a]", "coverage"] < 0.7


def test_a_sampler_with_a_planted_bias_fails(correlated, here):
    method = Biased(draws=200, chains=2)
    result = bc.calibrate(MODEL, correlated, method, replicates=60, seed=1, executor=here)
    assert result.verdict == "untrusted"
    assert not result.table().loc["sigma", "passed"]


def test_predictions_show_lost_correlations_that_the_parameters_hide(correlated):
    class Shuffled(bc.Exact):
        def run(self, workspace, rng):
            estimate = super().run(workspace, rng)
            return replace(estimate, values=rng.permuted(estimate.values, axis=1))

    passed = bc.calibrate(CONJUGATE, correlated, Shuffled(), replicates=50, seed=1).table()[
        "passed"
    ]
    assert passed[:4].all() and not passed[4:].all()


def test_the_likelihood_shows_a_method_that_ignores_the_data():
    class Prior(bc.Exact):
        def run(self, workspace, rng):
            values = workspace.target.prior_draws(self.draws, rng)[None]
            return replace(super().run(workspace, rng), values=values)

    passed = bc.calibrate(COIN, method=Prior(), replicates=100, seed=1).table()["passed"]
    assert passed.to_dict() == {"theta": True, "the log likelihood": False}


def test_a_gp_with_exact_passes(correlated):
    priors = {"lengthscale": 1.0, "amplitude": 1.0}
    model = bc.GP("y ~ a", kernel="matern32", priors=priors)
    result = bc.calibrate(model, correlated[:12], "exact", replicates=30, seed=1)
    assert len(result.ranks) == 30 and result.table()["passed"].all()


def test_a_pymc_model_is_simulated_from_its_own_prior(here):
    import pymc as pm

    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=np.full(3, 50.0))

    result = bc.calibrate(model, method=ClosedForm(), replicates=20, seed=1, executor=here)
    assert result.ranks.shape == (20, 1) and result.table()["passed"].all()


def test_failed_replicates_are_counted():
    class Fragile(bc.Exact):
        def run(self, workspace, rng):
            if workspace.target.y[0] < 6:
                raise Failed("Too few heads.")
            return super().run(workspace, rng)

    result = bc.calibrate(COIN, method=Fragile(), replicates=100, seed=1)
    counts = result.to_json()["replicates"]
    assert counts["failures"] == {"Too few heads.": 100 - counts["ranked"]}
    assert result.verdict == "untrusted" and "Too few heads." in result.reasons[0]


def test_a_time_limit_that_leaves_no_result_is_a_failure(tmp_path):
    result = bc.calibrate(COIN, seed=1, time_limit=1e-9)
    assert result.verdict == "failed" and "time limit" in repr(result)
    assert "time limit" in result.report(tmp_path).read_text()


@pytest.mark.parametrize(
    ("model", "keywords", "words"),
    [
        (MODEL.but(priors={"intercept": "Flat()"}), {}, "'intercept' is improper"),
        (MODEL, {"method": "map"}, "no ranks"),
        (MODEL, {"replicates": 3}, "replicates must be"),
        (MODEL, {"executor": 4}, "executor must be"),
    ],
)
def test_refusals(correlated, model, keywords, words):
    with pytest.raises(bc.InputError, match=words):
        bc.calibrate(model, correlated, **keywords)


def test_ranks_do_not_depend_on_the_executor(correlated):
    from distributed import Client, LocalCluster

    def ranks(executor):
        return bc.calibrate(MODEL, correlated, replicates=12, seed=1, executor=executor).ranks

    expected = ranks(None)
    with ProcessPoolExecutor(1, get_context("spawn")) as processes:
        pd.testing.assert_frame_equal(ranks(processes), expected, check_exact=True)
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster,
        Client(cluster) as c,
    ):
        pd.testing.assert_frame_equal(ranks(c), expected, check_exact=True)


@pytest.mark.skipif(available_cores() < 2, reason="one core never starts processes")
def test_local_processes_work_from_a_script_with_no_main_guard(tmp_path, monkeypatch):
    script = """
import os
import bayescheck as bc
from bayescheck.cores import available_cores
from bayescheck.errors import Failed
from bayescheck.workflow import calibration_pool

calibration_pool.SECONDS_WORTH_PROCESSES, parent = 0, os.getpid()

class Telling(bc.Exact):
    def run(self, workspace, rng):
        if os.getpid() != parent:
            raise Failed(f"a worker on {available_cores()} core")
        return super().run(workspace, rng)

print(bc.calibrate(bc.Coin(heads=3, tails=9), method=Telling(), replicates=10).failures)
"""
    (path := tmp_path / "script.py").write_text(script)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)  # A Dask cluster leaves it at 1.
    done = subprocess.run([sys.executable, path], capture_output=True, text=True, check=True)
    assert done.stdout == "{'a worker on 1 core': 4}\n"


def test_the_command_writes_json_and_a_report(correlated, tmp_path, capsys):
    correlated.rename(columns={"a": "<b>$x_1$"}).to_csv(data := tmp_path / "rows.csv", index=False)
    words = ["calibrate", "--formula", "y ~ .", "--data", str(data), "--out", str(tmp_path / "out")]
    with pytest.raises(SystemExit) as ended:
        main([*words, "--replicates", "15", "--seed", "1", "--json", "--strict"])
    printed = json.loads(capsys.readouterr().out)
    assert (ended.value.code, printed["verdict"]) == (1, "caution")
    assert printed == json.loads((tmp_path / "out/summary.json").read_text())
    assert {path.name for path in (tmp_path / "out/figures").iterdir()} == {
        "ranks.png",
        "coverage.png",
    }
    assert "<b>$x_1$" not in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize("path", sorted(MODELS.glob("*.toml")), ids=lambda path: path.stem)
def test_every_shipped_model_can_be_simulated_and_refitted(path):
    true, refitted = simulate(bc.read_model(path).bind(), np.random.default_rng(1))
    assert set(refitted.layout.labels) <= set(true)
    assert np.isfinite(np.concatenate(list(true.values()))).all()


@pytest.mark.parametrize("name", ["latent_gp", "naive_bayes"])
def test_a_model_whose_refit_differs_in_form_is_calibrated(name, here):
    result = bc.calibrate(MODELS / f"{name}.toml", replicates=20, seed=1, executor=here)
    assert len(result.ranks) == 20 and result.table()["passed"].all()


def test_a_transform_that_confines_the_prior_is_simulated_within_it():
    import pymc as pm

    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        pair = pm.Normal("pair", 0, 1, shape=2, transform=ordered, initval=[-1, 1])
        positive = pm.Normal("positive", 0, 1, transform=pm.distributions.transforms.log, initval=1)
        pm.Normal("y", pair + positive, 1, observed=[0.0, 0.0])
    target, rng = make_target(model, None), np.random.default_rng(0)
    draw = simulation._prior_sampler(model, [pair, positive], rng)
    kept = np.array([np.hstack(each) for each in (draw() for _ in range(4000)) if each])
    expected = [-(np.pi**-0.5), np.pi**-0.5, (2 / np.pi) ** 0.5]
    assert kept.mean(axis=0) == pytest.approx(expected, abs=4 * 0.83 / len(kept) ** 0.5)
    true, refitted = simulate(target, rng)
    assert true["pair[0]"] < true["pair[1]"]
    np.testing.assert_equal(refitted.model.initial_point(), model.initial_point())
    assert model.rvs_to_initial_values[positive] is not None


def test_a_transform_that_draws_never_meet_is_refused(monkeypatch):
    import pymc as pm

    monkeypatch.setattr(simulation, "TRIED_DRAWS", 200)
    with pm.Model() as model:
        shares = pm.Normal(
            "shares", shape=3, transform=pm.distributions.transforms.ZeroSumTransform([-1])
        )
        pm.Normal("y", shares, 1, observed=np.zeros(3))
    with pytest.raises(bc.InputError, match="'shares' confines"):
        bc.calibrate(model)
