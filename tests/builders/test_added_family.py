"""A family that is added as one class gets its own answers, and never the normal's."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayescheck as bc
from bayescheck import families


class Logistic(families.LocationScale):
    name = "logistic_noise"

    def pymc(self, eta, sigma):
        return pm.Logistic.dist(mu=eta, s=sigma)

    def scipy(self, eta, sigma):
        return stats.logistic(eta, sigma)


LOGISTIC = Logistic()


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(families._BUILT_IN, LOGISTIC.name, LOGISTIC)


def test_its_maximum_likelihood_is_scipys(study_table):
    target = bc.Regression("y ~ 1", family=LOGISTIC.name).bind(study_table)
    y = study_table["y"]
    height = stats.logistic.logpdf(y, *stats.logistic.fit(y)).sum()
    assert target.maximum_likelihood() == pytest.approx((height, 2), abs=1e-4)


def test_it_works_under_a_gaussian_process(study_table):
    model = bc.GP("y ~ x", family=LOGISTIC.name, priors={"lengthscale": 3, "sigma": 0.5})
    fit = bc.fit(model, study_table, "map")
    assert fit.verdict == "point"
    assert fit.predict({"x": [3]})["sd_aleatoric"].item() == pytest.approx(0.5 * np.pi / 3**0.5)
