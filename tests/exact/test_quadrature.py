import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from bayescheck.errors import Unavailable
from bayescheck.exact.marginal import marginal, sample
from bayescheck.exact.quadrature import integrate

LEVELS = np.array([0.005, 0.025, 0.3, 0.5, 0.975])


@pytest.mark.parametrize(
    "truth",
    [
        stats.norm(1e3, 1e-3),
        stats.norm(0, 1e6),
        stats.loggamma(0.3),
        stats.laplace(0.3),
        stats.t(3),
    ],
    ids=["narrow", "wide", "skewed", "kinked", "heavy"],
)
def test_one_dimension(truth):
    grid = integrate(lambda x: truth.logpdf(x[:, 0]), np.array([[5.0]]))
    line, sd, points = marginal(grid, lambda x: x[:, 0]), truth.std(), truth.ppf(LEVELS)
    assert grid.log_integral == pytest.approx(0, abs=1e-7)
    assert_allclose(np.ravel(grid.moments(grid.points)), [truth.mean(), sd], atol=1e-6 * sd)
    assert_allclose(line.quantile(LEVELS), points, atol=1e-4 * sd)
    assert_allclose(line.density(points), truth.pdf(points), rtol=0.02)


@pytest.mark.parametrize(("freedom", "has_mean"), [(1, False), (1.5, True), (2, True)])
def test_a_moment_that_does_not_exist_is_not_a_number(freedom, has_mean):
    grid = integrate(lambda x: stats.t.logpdf(x[:, 0], freedom), np.array([[5.0]]))
    mean, sd = grid.moments(grid.points)
    assert np.isfinite(mean[0]) == has_mean
    assert sd[0] == np.inf


def test_any_direction_of_a_strongly_correlated_normal():
    covariance = np.array([[1, 0.9999, 0.5], [0.9999, 1, 0.5], [0.5, 0.5, 1]])
    truth = stats.multivariate_normal(cov=covariance)
    grid = integrate(truth.logpdf, np.array([[5.0, 1, 100]]), whiten=True)
    draws = sample(grid, 20_000, np.random.default_rng(0))
    for direction in np.array([[1, -1, 0], [1, 1, 1], [0, 0, 1]]):
        sd = np.sqrt(direction @ covariance @ direction)
        found = marginal(grid, lambda x, direction=direction: x @ direction).quantile(LEVELS)
        assert_allclose(found / sd, stats.norm.ppf(LEVELS), atol=1e-3)
        assert stats.kstest(draws @ direction / sd, "norm").pvalue > 1e-3


def test_a_narrow_peak_far_from_the_main_one():
    def two_peaks(x):
        near, far = stats.norm.logpdf(x).sum(axis=1), stats.norm.logpdf(x, 100, 0.1).sum(axis=1)
        return np.logaddexp(np.log(0.9) + near, np.log(0.1) + far)

    grid = integrate(two_peaks, np.array([[1.0, 1], [99, 99]]))
    assert_allclose(grid.moments(grid.points)[0], 10, rtol=1e-6)
    found = marginal(grid, lambda x: x[:, 0]).quantile(np.array([0.45, 0.95]))
    assert_allclose(found, [0, 100], atol=1e-3)


def test_a_lattice_gives_the_first_axis_few_values():
    grid = integrate(lambda x: stats.norm.logpdf(x).sum(axis=1), np.zeros((1, 2)))
    draws = sample(grid, 10_000, np.random.default_rng(0), lattice=(1,))
    assert len(np.unique(draws[:, 0])) <= len(grid.axes[0])
    assert_allclose(draws.std(axis=0), 1, atol=4 / np.sqrt(20_000))


def test_a_ridge_through_the_nodes_fails_the_error_check():
    def ridge(x):
        return stats.norm.logpdf(x[:, 0]) + stats.norm.logpdf(x[:, 1], x[:, 0] ** 2, 1e-3)

    with pytest.raises(Unavailable, match=r"error may be|budget"):
        integrate(ridge, np.zeros((1, 2)), budget=50_000, whiten=True)


def test_mass_that_overflow_cuts_off_is_refused():
    with pytest.raises(Unavailable):
        integrate(lambda x: stats.gamma.logpdf(np.exp(x[:, 0]), 1e-3) + x[:, 0], np.zeros((1, 1)))


def test_the_budget_is_kept():
    asked = []

    def kinked(x):
        asked.append(len(x))
        return -np.abs(x).sum(axis=1)

    integrate(kinked, np.ones((1, 1)), budget=2000)
    assert sum(asked) <= 2000
