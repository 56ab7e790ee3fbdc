"""Every family against PyMC, SciPy and simulation, be it built in or written as a user would."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bayescheck as bc
from bayescheck.assess.discrepancies import failed_checks
from bayescheck.assess.replicates import Replicates
from bayescheck.core.family import LOG, LOGIT, Family, FamilyParameter
from bayescheck.core.predictive import Latent, at_rows
from bayescheck.errors import InputError
from bayescheck.families import (
    FAMILIES,
    Classes,
    Continuous,
    Count,
    LocationScale,
    family_named,
    wrapped,
)
from bayescheck.predict.columns import summarise
from bayescheck.predict.scales import Scale

DRAWS = 40_000
ENDS = np.array([0.025, 0.975])


class Geometric(Count):
    """Its mean falls as η rises, and is not the inverse link."""

    name, link = "geometric", LOGIT

    def pymc(self, eta):
        return pm.NegativeBinomial.dist(n=1, p=pm.math.sigmoid(eta))

    def scipy(self, eta):
        return stats.geom(special.expit(eta), loc=-1)


class Gumbel(LocationScale):
    name = "gumbel"

    def pymc(self, eta, sigma):
        return pm.Gumbel.dist(mu=eta, beta=sigma)

    def scipy(self, eta, sigma):
        return stats.gumbel_r(eta, sigma)


class Waiting(LocationScale):
    """Noise with an edge."""

    name = "waiting"

    def pymc(self, eta, sigma):
        return eta + pm.Exponential.dist(scale=sigma, shape=eta.shape)

    def scipy(self, eta, sigma):
        return stats.expon(eta, sigma)


class Weibull(Continuous):
    name, link = "weibull", LOG
    parameters = (FamilyParameter("shape", "LogNormal(0, 1)"),)

    def pymc(self, eta, shape):
        return pm.Weibull.dist(alpha=shape, beta=pm.math.exp(eta))

    def scipy(self, eta, shape):
        return stats.weibull_min(shape, scale=np.exp(eta))


class Beta(Continuous):
    name, link = "beta", LOGIT
    parameters = (FamilyParameter("precision", "LogNormal(2, 1)", guess=5.0),)

    def pymc(self, eta, precision):
        return pm.Beta.dist(mu=pm.math.sigmoid(eta), nu=precision)

    def scipy(self, eta, precision):
        return stats.beta(precision * special.expit(eta), precision * special.expit(-eta))


class Ordered(Classes):
    """Its parameter is a vector."""

    name, link = "ordered", LOGIT
    parameters = (FamilyParameter("cutpoint", "Normal(0, 2)"),)

    def pymc(self, eta, cutpoint):
        return pm.OrderedLogistic.dist(eta=eta, cutpoints=cutpoint)

    def mean(self, eta, cutpoint):
        return np.diff(special.expit(cutpoint - eta[..., None]), prepend=0, append=1)


WRAPPED = {
    "probit": wrapped(FAMILIES["binomial"], "probit"),
    "beta, cloglog": wrapped(FAMILIES["beta"], "cloglog"),
    "ordinal, probit": wrapped(FAMILIES["ordinal"], "probit"),
    "normal, log": wrapped(FAMILIES["normal"], "log"),
    "se": wrapped(FAMILIES["normal"], has_errors=True),
    "truncated": wrapped(FAMILIES["normal"], truncated=["lower", "upper"]),
    "truncated counts": wrapped(FAMILIES["poisson"], truncated=["lower"]),
}
OWN = {f"own {f.name}": f() for f in (Geometric, Gumbel, Weibull, Beta, Ordered)}
EVERY = {**FAMILIES, **WRAPPED, **OWN}
FROM_TABLE = {"trials": 6.0, "se": 0.7, "lower": 1.0, "upper": 4.0}
GIVEN = {"sigma": 1.5, "nu": 9.0, "dispersion": 2.0, "shape": 1.7, "precision": 6.0, "zero": 0.2}
GIVEN["cutpoint"] = np.array([-1.0, 0.8])


def each(keep=lambda family: True):
    kept = [pytest.param(family, id=name) for name, family in EVERY.items() if keep(family)]
    return pytest.mark.parametrize("family", kept)


def typical(family, name):
    """Simulation cannot find the variance of a log-normal with a wide log."""
    return 0.3 if name == "sigma" and "lognormal" in family.name else GIVEN[name]


def table_of(family, rows):
    names = (
        getattr(family, "ends", getattr(family, "keywords", ())) + ("trials",) * family.has_trials
    )
    return {name: np.full(rows, FROM_TABLE[name]) for name in names if name in FROM_TABLE}


def situation(family, rows=DRAWS):
    given = {name: GIVEN[name] for name in family.parameter_names} | table_of(family, rows)
    eta = np.tile([0.4, -0.7], (rows, 1)) if family.has_classes else np.full(rows, 0.4)
    return eta, given, family.sample(eta, np.random.default_rng(0), **given).astype(float)


def assert_is_mean(found, samples, slack=0.0):
    error = samples.std(axis=0) / len(samples) ** 0.5
    assert (np.abs(found - samples.mean(axis=0)) <= 4 * error + slack * np.abs(found) + 1e-9).all()


@each()
def test_pymc_and_numpy_give_one_density(family):
    eta, given, y = situation(family, 20)
    expected = family.log_density(y, eta, **given)
    terms = family.log_terms(pt.as_tensor(y), pt.as_tensor(eta), **given).eval(mode="FAST_COMPILE")
    assert terms + family.base_measure(y, **table_of(family, 20)) == pytest.approx(expected)
    plain = pm.logp(family.pymc(pt.as_tensor(eta), **given), y).eval(mode="FAST_COMPILE")
    assert plain == pytest.approx(expected)


@each(lambda family: hasattr(family, "written") or family.name == "negative_binomial")
def test_a_written_density_is_scipys(family):
    eta, given, y = situation(family, 20)
    expected = Family.log_density(family, y, eta, **given)
    assert family.log_density(y, eta, **given) == pytest.approx(expected)


@pytest.mark.parametrize(("trials", "precision"), [(6, 0.5), (900, 4.0), (900, 5000.0)])
def test_the_beta_binomials_cdf_is_scipys(trials, precision):
    truth, counts = stats.betabinom(trials, precision / 2, precision / 2), np.arange(trials + 1.0)
    found = FAMILIES["beta_binomial"].cdf(counts, np.zeros(1), np.array(precision), trials)
    np.testing.assert_allclose(found, truth.pmf(counts).cumsum(), atol=1e-5)


@each()
def test_the_score_is_the_log_densitys_slope(family):
    eta, given, y = situation(family)
    step = np.full(eta.shape[1:], 1e-6)
    rise = family.log_density(y, eta + step, **given) - family.log_density(y, eta - step, **given)
    score = family.score(y, eta, **given).reshape(DRAWS, -1).sum(axis=1)
    np.testing.assert_allclose(score, rise / 2e-6, atol=1e-6)


@each()
def test_the_information_is_the_scores_variance_over_samples(family):
    eta, given, y = situation(family)
    squares = family.score(y, eta, **given).reshape(DRAWS, -1)[:, 0] ** 2
    information = family.information(eta[:1], **given | table_of(family, 1))
    assert_is_mean(np.ravel(information)[0], squares, 0.02)


@each(lambda family: family.parameters and not family.predicts_classes)
def test_a_parameters_score_and_information_are_on_its_links_scale(family):
    eta, given, y = situation(family, 4000)
    for name, link in ((own.name, own.link) for own in family.parameters):
        score, information = family.working(name, y, eta, **given)
        moved = family.log_density(
            y, eta, **given | {name: link.inverse(link.forward(given[name]) + 1e-7)}
        )
        rise = moved - family.log_density(y, eta, **given)
        np.testing.assert_allclose(score, rise / 1e-7, atol=1e-4)
        # A wrapper steers by its base's information.
        if len(family.parts) == 1 or name == "zero":
            assert_is_mean(information[0], score**2, 0.02)


def posterior(family, count, *, by_row, is_open, rng):
    """Three rows: η nearly known, then as uncertain as the noise, with a skew."""
    classes = (2,) if family.has_classes else ()
    sds = np.reshape([0.02, 0.2, 0.5], (3, *[1] * len(classes)))
    eta = 0.3 + sds * (rng.gamma(25, size=(count, 3, *classes)) - 25) / 5
    given = table_of(family, 3)
    for name in family.parameter_names:
        factors = rng.lognormal([-0.3, 0, 0.6] if by_row else [0], 0.1, (count, 1 + 2 * by_row))
        given[name] = np.multiply.outer(factors, typical(family, name))
    weights = rng.dirichlet(np.full(count, 3.0))[:, None] if count < 100 else None
    return Latent(eta, np.full(eta.shape, 0.16) if is_open else None, given, weights)


def simulated(latent, count, rng):
    chances = None if latent.weights is None else latent.weights[:, 0]
    chosen = rng.choice(len(latent.mean), count, p=chances)
    eta = rng.normal(latent.mean[chosen], 0 if latent.variance is None else 0.4)
    return eta, {name: at[chosen] if at.ndim > 1 else at for name, at in latent.given.items()}


def assert_are_ends(found, samples):
    for end, at in zip(ENDS, found, strict=True):
        # Compressing 4,000 draws may add half of their own Monte Carlo error.
        error = (end * (1 - end)) ** 0.5 * (4 / len(samples) ** 0.5 + 0.5 / 4000**0.5)
        assert ((samples < at - 1e-9).mean(axis=0) < end + error).all()
        assert ((samples <= at + 1e-9).mean(axis=0) > end - error).all()


@pytest.mark.parametrize("family", [*EVERY.values(), Waiting()], ids=[*EVERY, "waiting"])
@pytest.mark.parametrize(
    ("count", "is_open", "by_row"),
    [(7, False, True), (7, True, False), (4000, False, False), (4000, True, True)],
)
def test_predictions_are_those_of_brute_force(family, count, is_open, by_row):
    rng = np.random.default_rng(1)
    latent = posterior(family, count, by_row=by_row, is_open=is_open, rng=rng)
    eta, given = simulated(latent, DRAWS, rng)
    y, table = family.sample(eta, rng, **given) / latent.trials, summarise(family, latent, ENDS)
    if family.predicts_classes:
        assert_is_mean(table, y[..., None] == np.arange(3))
        return
    mean, sd, epistemic, aleatoric = table.T[:4]
    means = family.mean(eta, **given)
    assert_is_mean(mean, y)
    assert_is_mean(sd**2, (y - mean) ** 2)
    assert_is_mean(epistemic**2, (means - mean) ** 2)
    assert_is_mean(aleatoric**2, (y - means) ** 2)
    assert_are_ends(table.T[4:6], y)
    assert_are_ends(table.T[6:8], means)


@each()
def test_a_likelihood_is_integrated_over_what_is_left_open(family):
    rng = np.random.default_rng(2)
    latent = posterior(family, 2, by_row=True, is_open=True, rng=rng)
    y = family.sample(latent.mean, rng, **latent.given)[0].astype(float)
    eta = rng.normal(latent.mean, 0.4, (5000, *latent.mean.shape))
    chances = np.exp(family.log_density(y, eta, **latent.given))
    assert_is_mean(np.exp(family.log_likelihoods(y, latent)), chances, 0.005)


@each(lambda family: not family.has_classes)
def test_the_pit_of_the_familys_own_draws_is_uniform(family):
    eta, given, y = situation(family, 4000)
    pit = family.pit(y, Latent(eta[None], given=given), np.random.default_rng(3))
    assert stats.kstest(pit[0], "uniform").pvalue > 1e-4


@each()
def test_a_rows_prediction_does_not_depend_on_its_neighbours(family):
    latent = posterior(family, 1000, by_row=True, is_open=False, rng=np.random.default_rng(4))
    alone = [summarise(family, at_rows(latent, [row]), ENDS)[0] for row in range(3)]
    np.testing.assert_allclose(alone, summarise(family, latent, ENDS), rtol=1e-9)


@each(lambda family: not family.predicts_classes)
def test_effects_average_the_familys_own_mean(family):
    rng = np.random.default_rng(5)
    latent = posterior(family, 4000, by_row=True, is_open=True, rng=rng)
    eta, given = simulated(latent, DRAWS, rng)
    y = family.sample(eta, rng, **given) / latent.trials
    assert_is_mean(Scale.of_mean(family).means(latent).mean(axis=0), y)


def test_noise_with_its_own_predictor_does_not_cancel_in_a_ratio():
    latent = Latent(np.zeros((1, 2)), given={"sigma": np.array([[0.5, 1.0]])})
    undo = bc.Regression("log(y) ~ 1").bind({"y": [1.0, 2.0]}).outcome_inverse()
    scale = Scale.of_outcome(FAMILIES["normal"], undo, latent)
    assert scale.means(latent)[0] == pytest.approx(stats.lognorm([0.5, 1.0]).mean(), rel=1e-5)


def faults(family, truth, given, true_given=None):
    """Of outcomes that follow `truth`, as a fit by `family` at the true η would see them."""
    rng, eta = np.random.default_rng(6), np.tile(np.linspace(-1, 1, 2000), (40, 1))
    observed = truth.sample(eta, rng, **(true_given or given))[0].astype(float)
    outcomes = family.sample(eta, rng, **given).astype(float)
    replicates = Replicates(observed, outcomes, Latent(eta, given=given))
    return " ".join(failed_checks(family, replicates, held_back=False))


@each(lambda family: family.checks)
def test_no_check_faults_the_familys_own_outcomes(family):
    by_row = np.tile(np.geomspace(0.3, 3, 2000), (40, 1))
    given = {name: np.multiply.outer(by_row, GIVEN[name]) for name in family.parameter_names}
    assert not faults(family, family, given | table_of(family, 2000))


def test_checks_are_against_the_familys_own_shape():
    normal, flat = FAMILIES["normal"], {"sigma": np.ones((40, 1))}
    rising = {"sigma": np.tile(np.geomspace(0.3, 3, 2000), (40, 1))}
    assert "where the prediction is high" in faults(normal, normal, flat, rising)
    assert "where the prediction is low" in faults(normal, normal, rising, flat)
    assert "skewed to the left" in faults(Waiting(), normal, flat)
    assert not faults(Waiting(), Waiting(), flat)
    wild = {"dispersion": 0.1}
    assert "overdispersion" in faults(Geometric(), FAMILIES["negative_binomial"], {}, wild)


def test_eta_is_read_off_the_outcome_whichever_way_the_mean_runs():
    y = np.array([0.0, 3.0, 40.0])
    assert Geometric().linearised(y) == pytest.approx(-np.log(y + 0.5))
    assert Geometric().centres(y, np.zeros(3), ()) == pytest.approx(-np.log(43.5 / 3))
    assert np.array(Geometric().recessions(y)).tolist() == [[1, 1, 1], [0, 1, 1]]
    assert np.array(FAMILIES["poisson"].recessions(y)).tolist() == [[0, 1, 1], [1, 1, 1]]
    binomial = FAMILIES["binomial"].recessions(y, trials=np.full(3, 40.0))
    assert np.array(binomial).tolist() == [[0, 1, 1], [1, 1, 0]]
    assert Weibull().linearised(1e9 * y[1:]) == pytest.approx(np.log(1e9 * y[1:] / np.log(2)))


@pytest.mark.parametrize(("family", "value"), [(Weibull(), -2), (Beta(), 1.5), (Geometric(), 0.5)])
def test_an_impossible_outcome_is_refused_with_its_row(family, value):
    fine = 1.0 if family.is_discrete else 0.3
    assert family.encode(pd.Series([fine]), "y", ()).tolist() == [fine]
    with pytest.raises(InputError, match=f"has {value} in row 2"):
        family.encode(pd.Series([fine, value]), "y", ())


def test_families_are_values():
    assert pickle.loads(pickle.dumps(family_named("poisson"))) == FAMILIES["poisson"] != Geometric()
    assert repr(Geometric()) == "Geometric()"
    with pytest.raises(InputError, match="Did you mean 'normal'"):
        family_named("gaussian")
