"""Every blueprint is the model that `to_pymc` gives, in other coordinates or on fewer rows."""

import json

import numpy as np
import pytest
from pytensor.compile import Mode
from scipy import stats

import bayescheck as bc
from bayescheck.density import elimination

INTERPRETED = Mode(linker="py", optimizer=None)
MODELS = {
    "coin": bc.Coin(heads=7, tails=3, priors={"theta": "Beta(2, 2)"}),
    "arms": bc.Coin(column="passed", by="rater", priors={"theta": "Uniform(0.1, 0.9)"}),
    "defaults": bc.Regression("y ~ x * w + rater"),
    "no intercept": bc.Regression("y ~ 0 + x", priors={"sigma": 1.5}),
    "only sigma": bc.Regression("y ~ x", priors={"intercept": 9, "coef": 0.3}),
    "mixed priors": bc.Regression(
        "y ~ x + w + days + rater",
        priors={
            "intercept": "StudentT(3, 8, 10)",
            "coef[x]": "HalfNormal(2)",
            "coef[w]": -0.5,
            "coef[days]": "TruncatedNormal(0, 1, upper=2)",
            "coef[rater]": "Cauchy(0, 1)",
            "sigma": "HalfStudentT(3, 10)",
        },
    ),
    "centred classes": bc.Regression("grade ~ x * w", family="categorical"),
    "centred horseshoe": bc.Regression("y ~ x * w + days", priors={"coef": "Horseshoe()"}),
    "partly centred": bc.Regression(
        "y ~ x * w * days", priors={"coef[w]": 1, "coef[x]": "Laplace(0, 1)"}
    ),
    "conjugate": bc.Regression("y ~ x + w", conjugate=True),
    "ridge": bc.Ridge("y ~ x + w"),
    "ridge penalty": bc.Ridge("y ~ x + w", penalty=3),
    "lasso": bc.Lasso("y ~ x + w"),
    "lasso penalty": bc.Lasso("y ~ x + w", penalty=3),
    "horseshoe": bc.Regression("y ~ x + w + days", priors={"coef": "Horseshoe()"}),
    "laplace": bc.Regression("y ~ x", family="laplace"),
    "student_t": bc.Regression("y ~ x", family="student_t"),
    "bernoulli": bc.Regression("passed ~ rater", family="bernoulli"),
    "binomial": bc.Regression("hits ~ x", family="binomial", trials="n"),
    "categorical": bc.Ridge("grade ~ x + w", family="categorical"),
    "poisson": bc.Regression("events ~ x", family="poisson", offset="log(days)"),
    "negative_binomial": bc.Regression("events ~ x", family="negative_binomial"),
    "intercepts": bc.Regression("y ~ x + (1 | site)"),
    "only groups": bc.Regression("y ~ 0 + (1 | site)"),
    "slopes": bc.Regression("y ~ x + (1 + x + w | site) + (1 | rater)"),
    "bounded with groups": bc.Regression("y ~ x + (1 | site)", priors={"coef": "HalfNormal(1)"}),
    "class groups": bc.Regression("grade ~ x + (1 + w | site)", family="categorical"),
    "shrunk with groups": bc.Lasso("events ~ x + w + (1 | site)", family="poisson"),
    "independent slopes": bc.Regression("y ~ x + (1 + x || site)", priors={"group_sd[site]": 0.4}),
    "nested": bc.Regression("passed ~ x + (1 + w | site / rater)", family="bernoulli"),
    "varying noise": bc.Regression(["y ~ x + (1 | site)", "sigma ~ w + (1 | site)"]),
    "varying dispersion": bc.Regression(
        ["events ~ x", "dispersion ~ 1"], family="negative_binomial"
    ),
    "gp": bc.GP("y ~ x + w", kernel="matern32(x) + linear(w) * periodic(x, period=3)"),
    "gp flat": bc.GP("y ~ x + w", kernel="matern12", priors={"intercept": "Flat()"}),
    "gp level": bc.GP("y ~ x", kernel="matern32", priors={"intercept": "StudentT(3, 9, 2)"}),
    "gp student_t": bc.GP("y ~ x", family="student_t", priors={"intercept": "StudentT(3, 0, 1)"}),
    "gp binomial": bc.GP("hits ~ x", family="binomial", trials="n", priors={"intercept": 0}),
    "gp counts": bc.GP("events ~ x", family="negative_binomial", offset="log(days)"),
    "gp noiseless": bc.GP("y ~ x", kernel="matern12", priors={"sigma": 0}),
    "gp and groups": bc.Regression("y ~ w + gp(x) + (1 | site)"),
    "smooths": bc.Regression("y ~ s(x, by=rater) + s(w, period=3) + (1 | site)"),
    "surface": bc.Regression(["y ~ s(x, w)", "sigma ~ s(days)"]),
    "class curves": bc.Regression("grade ~ s(x) + ar1(w, by=rater)", family="categorical"),
    "series": bc.Regression("y ~ x + ar1(w, by=site) + ar1(x) + (1 | site)"),
    "gp labels": bc.GP("y ~ x * rater", kernel="linear + periodic"),
    "gp laplace": bc.Regression("y ~ gp(x, kernel='matern32')", family="laplace"),
    "gp classes": bc.Regression("grade ~ gp(x, kernel='matern32')", family="categorical"),
    "two gps": bc.Regression("events ~ gp(x) + gp(w, kernel='matern52')", family="poisson"),
}


def bind(name, table):
    return MODELS[name].bind(None if name == "coin" else table)


def as_pymc_point(model, vector):
    point, start, initial = {}, 0, model.initial_point()
    for variable in model.value_vars:
        shape = initial[variable.name].shape
        size = int(np.prod(shape))
        point[variable.name] = vector[start : start + size].reshape(shape)
        start += size
    assert start == len(vector)
    return point


@pytest.mark.parametrize("name", MODELS)
def test_plain_density_and_reported_values_are_pymcs(name, study_table, interpret):
    target = bind(name, study_table)
    model, blueprint = target.to_pymc(), target.plain()
    names = [variable.name for variable in target.layout.variables]
    outputs = [model.logp(), *model.replace_rvs_by_values([model[name] for name in names])]
    pymc = model.compile_fn(
        outputs, inputs=model.value_vars, mode=INTERPRETED, on_unused_input="ignore"
    )
    ours = interpret(blueprint)
    for point in np.random.default_rng(0).normal(0, 0.4, (2, len(blueprint.start))):
        height, *values = pymc(as_pymc_point(model, point))
        our_height, our_outputs = ours(point)
        assert our_height == pytest.approx(height, rel=1e-8)
        np.testing.assert_allclose(our_outputs[: len(point)], point, atol=1e-10)
        expected = np.concatenate([np.ravel(value) for value in values])
        np.testing.assert_allclose(blueprint.finish(our_outputs[None])[0], expected, atol=1e-7)


def assert_is_a_change_of_variables(target, interpret):
    blueprint = target.fast()
    fast, plain = interpret(blueprint, gradient=True), interpret(target.plain())
    size, rng = len(target.plain().start), np.random.default_rng(1)
    point = blueprint.start + blueprint.spread * rng.normal(0, 0.5, len(blueprint.start))
    height, outputs, gradient = fast(point)
    steps = 1e-5 * np.eye(len(point))
    above, below = ([fast(point + sign * step) for step in steps] for sign in (1, -1))
    slopes = [(up[0] - down[0]) / 2e-5 for up, down in zip(above, below, strict=True)]
    np.testing.assert_allclose(gradient, slopes, rtol=1e-3, atol=1e-3)
    jacobian = np.array(
        [(up[1] - down[1])[:size] / 2e-5 for up, down in zip(above, below, strict=True)]
    )
    if len(point) > size:
        # More z than weights: their image is normal, with the covariance that the Jacobian gives.
        count = len(point) - blueprint.conditional
        centre = np.r_[point[:count], np.zeros(blueprint.conditional)]
        weights = stats.multivariate_normal(
            fast(centre)[1][count:size], jacobian[count:, count:].T @ jacobian[count:, count:]
        )
        marginal = height - stats.norm.logpdf(point[count:]).sum()
        assert marginal + weights.logpdf(outputs[count:size]) == pytest.approx(
            plain(outputs[:size])[0], abs=1e-4
        )
        return
    expected = plain(outputs[:size])[0] + np.linalg.slogdet(jacobian)[1]
    assert height == pytest.approx(expected, abs=1e-4)
    if blueprint.conditional:
        z = point[-blueprint.conditional :]
        centre = np.concatenate([point[: -blueprint.conditional], 0 * z])
        assert height == pytest.approx(fast(centre)[0] - z @ z / 2, abs=1e-7)


@pytest.mark.parametrize("name", [n for n in MODELS if n not in ("coin", "arms", "gp noiseless")])
def test_fast_density_is_a_change_of_variables(name, study_table, interpret):
    assert_is_a_change_of_variables(bind(name, study_table), interpret)


@pytest.mark.parametrize("room", [1, 4])
@pytest.mark.parametrize("name", ["slopes", "horseshoe", "shrunk with groups"])
def test_blocks_too_large_to_factorise(name, room, study_table, interpret, monkeypatch):
    monkeypatch.setattr(elimination, "WIDEST_BORDER", room)
    assert_is_a_change_of_variables(bind(name, study_table), interpret)


@pytest.mark.parametrize(
    "name", ["intercepts", "slopes", "independent slopes", "horseshoe", "gp and groups"]
)
def test_normal_noise_integrates_the_weights_out(name, study_table):
    target = bind(name, study_table)
    assert target.fast().conditional == target.additive.gaussian.size


@pytest.mark.parametrize(
    "name", [name for name in MODELS if "penalty" not in name and "flat" not in name]
)
def test_prior_draws_predict_and_survive_a_restore(name, study_table):
    target = bind(name, study_table)
    values = target.prior_draws(5, np.random.default_rng(2))
    restored = target.model.restore(json.loads(json.dumps(target.state())), target.table)
    rows = target.table.frame
    assert values.shape == (5, target.layout.size)
    assert all(np.isfinite(terms).all() for terms in target.log_priors(values).values())
    np.testing.assert_array_equal(
        restored.latent(values, rows).mean, target.latent(values, rows).mean
    )
    assert restored.description == target.description
