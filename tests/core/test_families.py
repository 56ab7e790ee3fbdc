import numpy as np
import pytest

from bayescheck.core.families import FAMILIES

GIVEN = {"sigma": 1.5, "nu": 5.0, "dispersion": 2.0}
DRAWS = 40_000


def situation(family):
    given = {name: GIVEN[name] for name in family.auxiliary}
    given |= {"trials": 6} if family.support == "successes" else {}
    eta = np.tile([0.4, -0.7], (DRAWS, 1)) if family.support == "classes" else np.full(DRAWS, 0.4)
    return eta, given, family.sample(eta, np.random.default_rng(0), **given)


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_the_score_is_the_log_densitys_slope(family):
    eta, given, y = situation(family)
    step = np.full(eta.shape[1:], 1e-6)
    rise = family.log_density(y, eta + step, **given) - family.log_density(y, eta - step, **given)
    score = family.score(y, eta, **given).reshape(DRAWS, -1).sum(axis=1)
    np.testing.assert_allclose(score, rise / 2e-6, atol=1e-6)


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_the_information_is_the_scores_variance_over_samples(family):
    eta, given, y = situation(family)
    squares = family.score(y, eta, **given).reshape(DRAWS, -1)[:, 0] ** 2
    information = np.ravel(family.information(eta, **given))[0]
    assert abs(squares.mean() - information) <= 4 * squares.std() / DRAWS**0.5 + 1e-12


@pytest.mark.parametrize("name", ["laplace", "bernoulli", "binomial"])
def test_a_precise_log_density_is_scipys(name):
    family = FAMILIES[name]
    eta, given, y = situation(family)
    expected = family.call("logpdf" if name == "laplace" else "logpmf", eta, given, y)
    np.testing.assert_allclose(family.log_density(y, eta, **given), expected, rtol=1e-10)
