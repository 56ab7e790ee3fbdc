"""A family that is added as one row gets its own answers, and never the normal's."""

import numpy as np
import pytest
from scipy import stats

import bayescheck as bc
from bayescheck.core.families import FAMILIES, Family

LOGISTIC = Family(
    "logistic_noise",
    "real",
    pymc=lambda pt, eta, sigma: ("Logistic", {"mu": eta, "s": sigma}),
    scipy=lambda eta, sigma: ("logistic", {"loc": eta, "scale": sigma}),
    score=lambda y, eta, sigma: np.tanh((y - eta) / (2 * sigma)) / sigma,
    information=lambda eta, sigma: 1 / (3 * sigma**2),
    auxiliary=("sigma",),
)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(FAMILIES, LOGISTIC.name, LOGISTIC)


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
