"""Rewritten models keep their posterior. PyMC's own log density is the independent answer."""

from dataclasses import replace
from itertools import product

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.sparse
import pytensor.tensor as pt
import pytest
from scipy import sparse, special, stats

import bayescheck as bc
from bayescheck.models.user import UserTarget
from bayescheck.models.user.carry import carry
from bayescheck.models.user.interpreter import Interpreter

PATH = np.eye(4, k=1) + np.eye(4, k=-1)
Y = np.array([0.3, -1.2, 2.0, 0.7])


def root():
    return pm.LKJCholeskyCov("root", n=3, eta=2, sd_dist=pm.Exponential.dist(1))[0]


def start():
    return pm.Normal.dist(1, 2)


CENTRED = {
    "nested": lambda s: pm.StudentT(
        "x", 4, mu=pm.Normal("m", 1, s, shape=3), sigma=s, shape=(2, 3)
    ),
    "gamma": lambda s: pm.Gamma("x", s, 2, shape=3),
    "beta": lambda s: pm.Beta("x", s, 2 * s, shape=2),
    "zero sum": lambda s: pm.ZeroSumNormal("x", s, shape=4),
    "named dims": lambda s: pmd.Normal("x", 0, s, dims="unit"),
    "correlated": lambda s: pm.MvNormal("x", s, chol=root(), shape=(2, 3)),
    "a process": lambda s: pm.MvNormal("x", 1, s * np.eye(6) + np.ones((6, 6)), shape=6),
    "CAR": lambda s: pm.CAR("x", np.zeros(4), PATH, 0.5, s),
    "sparse CAR": lambda s: pm.CAR("x", np.zeros(4), sparse.csr_matrix(PATH), 0.5, s),
    "walks": lambda s: pm.GaussianRandomWalk("x", 0.1, s, init_dist=start(), shape=(2, 4)),
    "AR": lambda s: pm.AR("x", [0.1, 0.5, 0.2], s, constant=True, init_dist=start(), shape=5),
    "summed steps": lambda s: pm.Normal("y", pm.Normal("x", 0, s, shape=4).cumsum(), observed=Y),
    "summed heavy steps": lambda s: pm.Normal(
        "y", pm.Laplace("x", 0, s, shape=4).cumsum(), observed=Y
    ),
    "non-centred": lambda s: pm.Normal("y", s * pm.Normal("x", shape=2)[[0, 1, 1, 1]], observed=Y),
    "sparse design": lambda s: pm.Normal(
        "y",
        pytensor.sparse.dot(sparse.csr_matrix(np.triu(PATH) * 2), pm.Normal("x", 0, s, shape=4)),
        observed=Y,
    ),
}


def built(part):
    with pm.Model(coords={"unit": range(3)}) as model:
        part(pm.HalfNormal("s"))
    return model


def pymc_density(model):
    """Of a plain point, and of the discrete variables by name."""
    function = model.compile_logp(mode="FAST_COMPILE")
    initial = model.initial_point(random_seed=0)

    def density(point, **discrete):
        values, at = dict(discrete), 0
        for name, like in initial.items():
            if name not in discrete:
                values[name], at = point[at : at + like.size].reshape(like.shape), at + like.size
        return function(values)

    return density


def interpreted(blueprint):
    point = pt.dvector()
    data = {name: pt.constant(array) for name, array in blueprint.arrays.items()}
    height, outputs = blueprint.graph(None, point, data)
    run = Interpreter(
        [height, pt.concatenate([o.ravel() for o in outputs]), pt.grad(height, point)]
    )
    return lambda at: run({point: at})


@pytest.mark.parametrize("name", CENTRED)
def test_any_degree_of_centring_keeps_the_density(name):
    model, rng = built(CENTRED[name]), np.random.default_rng(0)
    target = UserTarget(model)
    assert "'x'" in target.description.notes[0]
    tunings = {}
    for rv, tuning in target._centring.non_centred.items():
        precision, information = rng.uniform(0, 3, (2, len(tuning.precision)))
        tunings[rv] = replace(tuning, precision=precision, information=information)
        tunings[rv].noise[:] = rng.uniform(0, 0.2, tuning.noise.shape)
        if tuning.basis is not None:
            tunings[rv] = replace(tunings[rv], basis=stats.ortho_group.rvs(4, random_state=rng))
    fast, truth = interpreted(target._blueprint(tunings)), pymc_density(model)
    z = rng.normal(0, 0.5, len(target.plain().start))
    height, plain, _ = fast(z)
    jacobian = [(fast(z + step)[1] - plain) / 1e-7 for step in 1e-7 * np.eye(len(z))]
    assert height == pytest.approx(truth(plain) + np.linalg.slogdet(jacobian)[1], abs=1e-4)
    np.testing.assert_allclose(target._centring.from_plain(plain[None], tunings)[0], z, atol=1e-9)
    assert interpreted(target.plain())(z)[0] == pytest.approx(truth(z))


@pytest.mark.parametrize(("name", "log_scale"), [("nested", -60), ("walks", -60), ("beta", 60)])
def test_rounding_makes_no_mass_far_down_a_tail(name, log_scale):
    target = UserTarget(built(CENTRED[name]))
    point = np.append(log_scale, np.full(len(target.plain().start) - 1, 30.0))
    height = interpreted(target._blueprint(target._centring.non_centred))(point)[0]
    assert not np.isfinite(height)


@pytest.mark.parametrize("backwards", [False, True])
def test_the_recurrence_has_the_right_gradient(backwards):
    rng = np.random.default_rng(0)
    pytensor.gradient.verify_grad(
        lambda *parts: carry(*parts, backwards=backwards),
        list(rng.uniform(0.2, 1, (3, 4, 2))),
        rng=rng,
        mode="FAST_COMPILE",
    )


def test_the_centred_multilevel_model_is_trusted_and_right():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(30), 10)
    y = rng.normal(rng.normal(1, 0.7, 30)[group], 0.7)
    with pm.Model() as model:
        a = pm.Normal("a", pm.Flat("mu"), pm.HalfNormal("tau", 2), shape=30)
        pm.Normal("y", a[group], pm.HalfNormal("noise", 2), observed=y)
    tau, noise = np.meshgrid(np.linspace(0.2, 1.6, 300), np.linspace(0.5, 1, 200))
    means = y.reshape(30, 10).mean(axis=1)
    within, between = np.sum((y - means[group]) ** 2), 30 * means.var()
    variance = tau**2 + noise**2 / 10
    heights = -270 * np.log(noise) - within / noise**2 / 2 - (tau**2 + noise**2) / 8
    weights = special.softmax(heights - 14.5 * np.log(variance) - between / variance / 2)
    mean = (weights * tau).sum()
    sd = (weights * (tau - mean) ** 2).sum() ** 0.5
    fit = bc.fit(model, seed=1)
    error = sd / fit.diagnostics["ess_bulk_min"] ** 0.5
    assert fit.verdict == "trusted"
    assert fit.summary().loc["tau", "mean"] == pytest.approx(mean, abs=4 * error)


def test_a_car_prior_with_sparse_links_matches_its_closed_form():
    links = np.eye(20, k=1) + np.eye(20, k=-1)
    y = np.random.default_rng(0).normal(size=20)
    with pm.Model() as model:
        field = pm.CAR("field", np.zeros(20), sparse.csr_matrix(links), 0.8, 2.0)
        pm.Normal("y", field, observed=y)
    covariance = np.linalg.inv(2 * (np.diag(links.sum(axis=0)) - 0.8 * links) + np.eye(20))
    fit = bc.fit(model, seed=1)
    errors = np.sqrt(np.diag(covariance) / fit.diagnostics["ess_bulk_min"])
    assert fit.verdict == "trusted"
    assert (np.abs(fit.summary()["mean"] - covariance @ y) < 4 * errors).all()


def labels(count=2, size=4):
    return pm.Categorical("z", pm.Dirichlet("w", np.ones(count)), shape=size)


def switches(size=4):
    return pm.Bernoulli("z", 0.3, shape=size)


# Each with the values that an element of z takes, and the most joint values of one block.
DISCRETE = {
    "labels": (lambda s: pm.Normal("y", pm.Normal("m", shape=3)[labels(3)], s, observed=Y), 3, 3),
    "labels of groups": (
        lambda s: pm.Normal("y", (s * labels(size=2))[[1, 0, 0, 0]], observed=Y),
        2,
        2,
    ),
    "labels of rows": (
        lambda s: pm.MvNormal(
            "y",
            pm.Normal("m", shape=(2, 2))[labels(size=2)],
            s * np.eye(2),
            observed=[Y[:2], Y[2:]],
        ),
        2,
        2,
    ),
    "neighbours": (lambda s: pm.Normal("y", s * pt.diff(switches()), observed=Y[1:]), 2, 16),
    "selection": (lambda s: pm.Normal("y", PATH @ (s * switches()), observed=Y), 2, 16),
    "all at once": (lambda s: pm.Normal("y", s * switches().prod(), observed=1.0), 2, 16),
    "spike and slab": (lambda s: pm.Normal("x", 0, 0.1 + s * switches()), 2, 2),
    "a potential": (lambda s: pm.Potential("p", (s * Y * switches()).sum()), 2, 2),
    "occupancy": (
        lambda s: pm.Bernoulli("y", switches() * pt.exp(-s), observed=[[1, 0, 0, 1], [0, 0, 0, 1]]),
        2,
        2,
    ),
    "abundance": (
        lambda s: pm.Binomial(
            "y", pm.Truncated("z", pm.Poisson.dist(s), upper=4, shape=2), 0.5, observed=[0, 2]
        ),
        5,
        5,
    ),
    "a slice": (
        lambda s: pm.Potential(
            "p", s * pt.as_tensor(Y)[: pm.DiscreteUniform("z", 0, 4, shape=1)[0]].sum()
        ),
        5,
        5,
    ),
    "a failed check": (
        lambda s: pm.Normal("y", s, 1 + 2 * np.array([-1, 1, 1]) * switches(3), observed=Y[1:]),
        2,
        8,
    ),
}


@pytest.mark.parametrize("name", DISCRETE)
def test_summing_out_agrees_with_listing_every_joint_value(name):
    part, count, largest = DISCRETE[name]
    model, rng = built(part), np.random.default_rng(0)
    target, truth = UserTarget(model), pymc_density(model)
    blueprint = target.plain()
    run, size = interpreted(blueprint), len(blueprint.start) - blueprint.conditional
    point = rng.normal(0, 0.5, size)
    every = np.array(list(product(range(count), repeat=model.initial_point()["z"].size)))
    heights = np.array([truth(point, z=z) for z in every])
    noise = rng.normal(size=(300, blueprint.conditional))
    results = [run(np.append(point, row)) for row in noise]
    expected = special.logsumexp(heights) + stats.norm.logpdf(noise[0]).sum()
    assert results[0][0] == pytest.approx(expected)
    assert target._joint.summation.counts.max() == largest
    drawn = target.layout.unpack(blueprint.finish(np.array([r[1] for r in results])))["z"]
    chances = special.softmax(heights)
    errors = np.sqrt(chances @ (every - chances @ every) ** 2 / len(drawn))
    assert (np.abs(drawn.mean(axis=0) - chances @ every) <= 4 * errors + 1e-9).all()


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning", "ignore:invalid value")
def test_an_imputed_category_and_a_missing_count_are_drawn_back():
    x = np.array([0, 1, 1, 0, np.nan, np.nan, 1])
    y = np.array([1, 5, 7, 2, 6, 0, np.nan])
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 1)
        exposed = pm.Bernoulli("x", 0.5, observed=x)
        pm.Poisson("y", rate * (1 + 3 * exposed), observed=y)
    pairs = np.array(list(product((0, 1), repeat=2)))
    exposures = 1 + 10 + (1 + 3 * pairs).sum(axis=1)
    chances = special.softmax(6 * np.log(1 + 3 * pairs[:, 0]) - 23 * np.log(exposures))
    mean_rate = chances @ (23 / exposures)
    fit = bc.fit(model, seed=1)
    summary = fit.summary().loc[["rate", "x[4]", "x[5]", "y[6]"]]
    errors = summary["sd"] / fit.diagnostics["ess_bulk_min"] ** 0.5
    assert fit.verdict == "trusted" and "summed out" in fit.target.description.notes[0]
    assert (
        np.abs(summary["mean"] - [mean_rate, *chances @ pairs, 4 * mean_rate]) < 4 * errors
    ).all()


def test_what_cannot_be_summed_is_refused():
    unbounded = built(lambda s: pm.Binomial("y", pm.Poisson("n", 5 + s), 0.5, observed=2))
    with pytest.raises(bc.InputError, match=r"'n' is discrete.*pm.Truncated"):
        bc.fit(unbounded)
    tied = built(lambda s: pm.Normal("y", s * switches(40).sum(), observed=1.0))
    with pytest.raises(bc.InputError, match="'z' cannot be summed out: about 1e12"):
        bc.fit(tied)


def test_a_model_that_is_random_at_a_fixed_point_is_refused():
    batches = built(
        lambda s: pm.Normal("y", s, observed=pm.Minibatch(Y, batch_size=3), total_size=4)
    )
    noisy = built(lambda s: pm.Deterministic("new", pm.Normal.dist(s)))
    for model in batches, noisy:
        with pytest.raises(bc.InputError, match="changes at random"):
            bc.fit(model)
