"""Label switching and sign flips are seen, reported whole, and checked under one labelling."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bayescheck as bc
from bayescheck.methods.gaussian import Gaussian
from bayescheck.methods.symmetry_search import find_symmetries

CENTRES, COUNTS, NOISE, PRIOR_SD = np.array([-9.0, -3, 3, 10]), np.array([8, 12, 16, 24]), 0.5, 8


@pytest.fixture(scope="module")
def mixture():
    """Four clusters so far apart that every row's label is known, which gives a closed form."""
    rng = np.random.default_rng(0)
    groups = [rng.normal(centre, NOISE, n) for centre, n in zip(CENTRES, COUNTS, strict=True)]
    with pm.Model() as model:
        w, mu = pm.Dirichlet("w", np.ones(4)), pm.Normal("mu", 0, PRIOR_SD, shape=4)
        pm.NormalMixture("y", w=w, mu=mu, sigma=NOISE, observed=np.concatenate(groups))
    variances = 1 / (PRIOR_SD**-2 + COUNTS / NOISE**2)
    means = variances * [group.sum() for group in groups] / NOISE**2
    evidence = sum(
        stats.multivariate_normal.logpdf(group, cov=NOISE**2 * np.eye(len(group)) + PRIOR_SD**2)
        for group in groups
    )
    evidence += special.gammaln(COUNTS + 1).sum() - special.gammaln(COUNTS.sum() + 4) + np.log(6)
    return model, means, variances, evidence + np.log(24)


@pytest.mark.parametrize("method", ["auto", "nuts", "smc"])
def test_an_unordered_mixture_of_four_normals(mixture, method):
    model, means, variances, evidence = mixture
    fit = bc.fit(model, method=method, seed=1)
    assert fit.verdict == "trusted"
    assert "label switching" in " ".join(fit.notes)
    mu, w = (fit.idata.posterior[name].to_numpy().reshape(-1, 4) for name in ("mu", "w"))
    ess, order = fit.diagnostics["ess_bulk_min"], np.argsort(mu, axis=1)
    whole_sd = np.sqrt(means.var() + variances.mean())
    assert np.abs(mu.mean(axis=0) - means.mean()).max() < 4 * whole_sd / len(mu) ** 0.5
    assert np.abs(mu.std(axis=0) / whole_sd - 1).max() < 4 / (2 * len(mu)) ** 0.5
    assert (np.abs(np.sort(mu).mean(axis=0) - means) < 4 * np.sqrt(variances / ess)).all()
    shares = stats.dirichlet(COUNTS + 1)
    gaps = np.take_along_axis(w, order, axis=1).mean(axis=0) - shares.mean()
    assert (np.abs(gaps) < 4 * np.sqrt(shares.var() / ess)).all()
    if method != "nuts":
        error = fit.diagnostics["log_evidence_se"]
        assert abs(fit.diagnostics["log_evidence"] - evidence) < 4 * error < 0.2


def test_a_fault_within_one_labelling_is_graded(mixture):
    class Narrow(bc.NUTS):
        def run(self, workspace, rng):
            estimate = super().run(workspace, rng)
            centre = estimate.folded.mean(axis=(0, 1))
            return replace(estimate, folded=(estimate.folded + centre) / 2)

    result = bc.compare(mixture[0], methods=["nuts", Narrow()], seed=1)
    assert result.table()["verdict"].tolist() == ["trusted", "untrusted"]
    assert [sum(part in note for note in result.notes) for part in ("symmetry", "mu[0] =")] == [
        1,
        1,
    ]


def test_one_factor_with_too_many_parameters_to_search():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(400, 1)) * [1, 0.8, -0.6, 0.5, 0.9] + rng.normal(0, 0.5, (400, 5))
    with pm.Model() as model:
        loading, score = pm.Normal("loading", shape=5), pm.Normal("score", shape=400)
        pm.Normal("y", score[:, None] * loading, pm.HalfNormal("noise"), observed=y)
    fit = bc.fit(model, seed=1)
    assert fit.verdict == "trusted" and "sign flip" in " ".join(fit.notes)
    drawn = fit.idata.posterior["loading"].to_numpy().reshape(-1, 5)
    assert abs(np.mean(drawn[:, 0] > 0) - 0.5) < 4 * 0.5 / len(drawn) ** 0.5
    # Tipping and Bishop's maximum of the likelihood, which this many rows make the centre.
    sizes, directions = np.linalg.eigh(y.T @ y / len(y))
    best = directions[:, -1] * np.sqrt(sizes[-1] - sizes[:-1].mean()) * np.sign(directions[0, -1])
    aligned = drawn * np.sign(drawn[:, :1])
    assert (np.abs(aligned.mean(axis=0) - best) < 0.3 * aligned.std(axis=0)).all()


def two_wells(tilt):
    """-(x² - 4)² - (y - x)² + tilt·x, which with no tilt is the same at (-x, -y)."""

    def evaluate(points):
        x, y = points.T
        slopes = [-4 * x * (x**2 - 4) + 2 * (y - x) + tilt, -2 * (y - x)]
        return -((x**2 - 4) ** 2) - (y - x) ** 2 + tilt * x, np.column_stack(slopes)

    return evaluate


@pytest.mark.parametrize(("tilt", "copies"), [(0.0, 2), (1e-4, 1)])
def test_only_an_exact_symmetry_counts(tilt, copies):
    main = Gaussian(np.array([2.0, 2.0]), np.array([0.2, 0.7]))
    found = find_symmetries(two_wells(tilt), main, (), np.random.default_rng(0))
    assert found.log_copies == pytest.approx(np.log(copies))


def test_exchangeable_parameters_with_one_mode_are_left_alone():
    def bowl(points):
        return -np.square(points - 1).sum(axis=1) / 2, 1 - points

    off_centre = Gaussian(np.array([0.0, 1.0, 2.0]), np.full(3, 0.3))
    assert not find_symmetries(bowl, off_centre, (), np.random.default_rng(0))


def test_two_free_factors_are_checked_facing_one_way():
    rng = np.random.default_rng(0)
    y = rng.normal(rng.normal(size=(300, 2)) @ rng.normal(size=(2, 5)), 0.5)
    with pm.Model() as model:
        loading = pm.Normal("loading", shape=(5, 2))
        pm.MvNormal("y", np.zeros(5), loading @ loading.T + 0.25 * np.eye(5), observed=y)
    fit = bc.fit(model, method="nuts", seed=1)
    assert fit.verdict == "trusted" and "rotation" in " ".join(fit.notes)
    drawn = fit.idata.posterior["loading"].to_numpy().reshape(-1, 5, 2)
    assert stats.kstest(np.arctan2(*drawn[:, 0].T), stats.uniform(-np.pi, 2 * np.pi).cdf)[1] > 1e-3
    sizes, directions = np.linalg.eigh(y.T @ y / len(y))
    best = directions[:, -2:] * (sizes[-2:] - 0.25) @ directions[:, -2:].T
    products = drawn @ drawn.mT
    assert (np.abs(products.mean(axis=0) - best) < 0.5 * products.std(axis=0)).all()


def test_exact_names_a_symmetry_too():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("root", 0, 3) ** 2, 1, observed=[4.2, 3.1, 4.9])
    fit = bc.fit(model, seed=1)
    assert fit.method == "exact" and "sign flip" in " ".join(fit.notes)
