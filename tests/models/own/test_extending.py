"""A family, a term or a kernel from outside the package gets every verb, and its own answers."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayescheck as bc
from bayescheck.methods import METHODS
from tests.models.own.geometric import Geometric
from tests.models.own.seasons import Seasons

NEW = {"month": [3.0]}


def curve(month):
    return np.sin(np.pi * np.asarray(month) / 6) + 0.3 * np.cos(np.pi * np.asarray(month) / 3)


@pytest.fixture(scope="module")
def table():
    rng, month = np.random.default_rng(0), np.arange(600) % 12.0
    counts = rng.geometric(1 / (1 + 5 * np.exp(curve(month)))) - 1
    return pd.DataFrame({"month": month, "n": counts, "y": rng.normal(curve(month), 0.5)})


def assert_agree(fit, reference):
    errors = (fit.summary() - reference.summary()).div(reference.summary()["sd"], axis=0)
    assert errors["mean"].abs().max() < 0.15 and errors["sd"].abs().max() < 0.15


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", ["family", "term"])
def test_every_method_fits_them(kind, method, table):
    model = bc.Regression("y ~ 1", terms=[Seasons()])
    if kind == "family":
        model = bc.Regression("n ~ sin(month * 0.5236)", family=Geometric())
    exact, fit = (bc.fit(model, table, each, seed=1) for each in ("exact", method))
    assert fit.verdict not in ("failed", "unavailable"), fit.reasons
    if fit.verdict == "trusted":
        assert_agree(fit, exact)
    elif method == "map":
        gaps = (fit.summary()["mode"] - exact.summary()["mean"]) / exact.summary()["sd"]
        assert gaps.abs().max() < 1
    else:
        assert method in ("advi", "fullrank_advi", "pymc_advi", "laplace", "metropolis"), (
            fit.reasons
        )


@pytest.fixture(scope="module")
def both(table):
    return bc.fit(bc.Regression("n ~ 1", family=Geometric(), terms=[Seasons()]), table, seed=1)


def test_the_prediction_is_that_of_a_simulation(both):
    found, rng = both.predict(NEW).iloc[0], np.random.default_rng(1)
    draws = both.idata["posterior"]
    eta = draws["intercept"].values.ravel() + (
        draws["season"].values.reshape(-1, 6) @ Seasons().columns(NEW)[0]
    )
    simulated = rng.geometric(1 / (1 + np.exp(np.repeat(eta, 100)))) - 1
    assert both.verdict == "trusted"
    # A geometric's sd has a relative error of √(2 / draws).
    assert found["sd"] == pytest.approx(simulated.std(), rel=4 * (2 / len(simulated)) ** 0.5)
    assert [found["lower"], found["upper"]] == pytest.approx(
        np.quantile(simulated, [0.025, 0.975]), abs=1
    )
    assert abs(found["mean"] - 5 * np.exp(curve(3))) < 4 * found["sd_epistemic"]


def test_they_win_a_ranking_where_they_are_right(both, table):
    rivals = {
        "right": both.target.model,
        "poisson": both.target.model.but(family="poisson"),
        "flat": both.target.model.but(terms=()),
    }
    assert bc.rank(rivals, table, seed=1).best == "right"


def test_they_are_calibrated_in_worker_processes(table):
    priors = {"intercept": "Normal(1, 0.5)", "season_sd": "LogNormal(-1, 0.3)"}
    model = bc.Regression("n ~ 1", family=Geometric(), terms=[Seasons()], priors=priors)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        result = bc.calibrate(model, table[:48], replicates=100, executor=pool, seed=1)
    assert result.verdict == "trusted"


def test_a_saved_fit_opens_with_its_draws_and_predicts_given_its_model(both, tmp_path):
    both.save(path := tmp_path / "fit.nc")
    bare = bc.load(path)
    pd.testing.assert_frame_equal(bare.summary(), both.summary())
    with pytest.raises(bc.InputError, match=r"bc.load\(path, model\)"):
        bare.predict(NEW)
    pd.testing.assert_frame_equal(bc.load(path, both.target.model).predict(NEW), both.predict(NEW))
    with pytest.raises(bc.InputError, match="not made with"):
        bc.load(path, both.target.model.but(family="poisson"))


def test_an_edited_family_is_compiled_again(table):
    def mode(size):
        class Edited(Geometric):
            def pymc(self, eta):
                return pm.NegativeBinomial.dist(mu=pm.math.exp(eta), alpha=size)

        model = bc.Regression("n ~ 1", family=Edited(), priors={"intercept": "Flat()"})
        return bc.fit(model, table, "map").diagnostics["log_density"]

    for size in 1, 3:
        chance = size / (size + table["n"].mean())
        assert mode(size) == pytest.approx(stats.nbinom.logpmf(table["n"], size, chance).sum())


class Logistic(bc.LocationScale):
    name = "logistic_noise"

    def pymc(self, eta, sigma):
        return pm.Logistic.dist(mu=eta, s=sigma)

    def scipy(self, eta, sigma):
        return stats.logistic(eta, sigma)


def test_a_noise_of_ones_own_has_scipys_maximum_likelihood(study_table):
    target, y = bc.Regression("y ~ 1", family=Logistic()).bind(study_table), study_table["y"]
    height = stats.logistic.logpdf(y, *stats.logistic.fit(y)).sum()
    assert target.maximum_likelihood() == pytest.approx((height, 2), abs=1e-4)


def test_it_works_under_a_gaussian_process(study_table):
    model = bc.GP("y ~ x", family=Logistic(), priors={"lengthscale": 3, "sigma": 0.5})
    fit = bc.fit(model, study_table, "map")
    assert fit.verdict == "point"
    assert fit.predict({"x": [3]})["sd_aleatoric"].item() == pytest.approx(0.5 * np.pi / 3**0.5)


class Mixed(bc.Continuous):
    """A normal whose mean and log sd are a vector's two entries above η and zero."""

    name, link = "shifted", bc.IDENTITY
    parameters = (
        bc.FamilyParameter(
            "shape", "Normal(0, 1)", bc.IDENTITY, (-np.inf, np.inf), 0.0, labels=("shift", "log_sd")
        ),
    )

    def pymc(self, eta, shape):
        return pm.Normal.dist(eta + shape[..., 0], pm.math.exp(shape[..., 1]))

    def scipy(self, eta, shape):
        return stats.norm(eta + shape[..., 0], np.exp(shape[..., 1]))


@pytest.mark.parametrize("method", ["exact", "nuts"])
def test_a_parameter_may_be_a_vector(method, table):
    fit, y = bc.fit(bc.Regression("y ~ 0", family=Mixed()), table, method, seed=1), table["y"]
    summary = fit.summary()
    assert list(summary.index) == ["shape[shift]", "shape[log_sd]"]
    assert (np.abs(summary["mean"] - [y.mean(), np.log(y.std())]) < 0.15 * summary["sd"]).all()
    assert fit.predict(table[:1])["sd"].item() == pytest.approx(y.std(), rel=0.01)


def test_a_kernel_of_ones_own_is_the_same_as_ours(study_table):
    def bell(xp, lags, scales, periods):
        return xp.exp(-((lags[0] / scales[0]) ** 2) / 2)

    own, ours = bc.GP("y ~ x", kernel="bell", kernels={"bell": bell}), bc.GP("y ~ x")
    assert_agree(bc.fit(own, study_table, "nuts", seed=1), bc.fit(ours, study_table, "exact"))
