import json
import tomllib

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from bayescheck.errors import Unavailable
from bayescheck.models import Lasso, Regression, Ridge

LEVELS = np.array([0.025, 0.5, 0.975])
ABC = "y ~ a + b + c"
STATED = {"intercept": "Normal(1, 3)", "coef": "Normal(0.2, 0.5)"}
FLAT = {"intercept": "Flat()", "coef": "Flat()"}
SPARSE = {"sigma": 1, "coef": "Laplace(0, 0.15)"}
MODELS = {
    "known noise": (Regression(ABC, priors={"sigma": 1, "coef[b]": 0.5}), "table"),
    "conjugate": (Regression(ABC, conjugate=True), "table"),
    "defaults": (Regression(ABC), "table"),
    "penalty": (Ridge(ABC, penalty=3, priors={"intercept": "Normal(0, 5)"}), "table"),
    "learned ridge": (Ridge(ABC), "table"),
    "wide ridge": (Ridge("y ~ ."), "wide"),
    "groups": (Regression("y ~ a + (1 | site)"), "table"),
    "slopes": (Regression("y ~ a + (1 + a || site)", priors={"sigma": 1}), "table"),
    "orthogonal lasso": (Lasso(ABC, priors=SPARSE), "components"),
    "uncentred lasso": (Lasso("y ~ b", priors=SPARSE), "table"),
    "correlated lasso": (Lasso("y ~ 0 + b + c", priors=SPARSE), "table"),
    "learned lasso": (Lasso("y ~ 0 + a", priors={"sigma": 2}), "table"),
    "bounded": (Regression("y ~ b", priors={"coef": "HalfNormal(1)", "sigma": 1}), "table"),
    "logistic": (Regression("passed ~ a", family="bernoulli"), "table"),
    "counts": (Regression("events ~ 1", family="negative_binomial"), "table"),
    "robust": (Regression("y ~ a", family="student_t", priors={"nu": 4}), "table"),
    "classes": (Regression("colour ~ 1", family="categorical"), "table"),
}


@pytest.fixture
def target(request):
    model, data = MODELS[request.param]
    return model.bind(request.getfixturevalue(data))


def each(*names):
    return pytest.mark.parametrize("target", names or MODELS, indirect=True)


def mixture_moments(latent):
    weights = np.full(len(latent.mean), 1 / len(latent.mean))
    weights = weights[:, None] if latent.weights is None else latent.weights
    weights = weights[..., None] if latent.mean.ndim == 3 else weights
    mean = (weights * latent.mean).sum(axis=0)
    within = 0 if latent.variance is None else latent.variance
    return mean, (weights * ((latent.mean - mean) ** 2 + within)).sum(axis=0)


def test_worked_example():
    model = Regression("y ~ 0 + x", priors={"coef": "Normal(0, 1)", "sigma": 1})
    exact = model.bind(pd.DataFrame({"x": [1.0, 2], "y": [2.0, 3]})).exact()
    assert exact.basis == "closed form"
    assert_allclose(np.ravel(exact.moments()), [4 / 3, 6**-0.5], rtol=1e-12)
    at_three = mixture_moments(exact.predictive(pd.DataFrame({"x": [3.0]})))
    assert_allclose(np.ravel(at_three), [4, 1.5], rtol=1e-12)


@pytest.mark.parametrize(("name", "tolerance"), [("longley", 1e-9), ("kidiq", 0.04)])
def test_published_posteriors(references, name, tolerance):
    declared = tomllib.loads((references / name / "model.toml").read_text())
    model = Regression(declared["formula"], priors=declared["priors"])
    target = model.bind(references / name / "data.csv")
    expected = pd.DataFrame(json.loads((references / name / "expected.json").read_text()))
    mean, sd = expected[list(target.layout.labels)].to_numpy()
    exact = target.exact()
    assert exact.log_evidence is None
    # kidiq's values are sampled, with errors near 0.01 sd.
    scale = np.abs(mean) if name == "longley" else sd
    assert (np.abs(exact.moments()[0] - mean) < tolerance * scale).all()
    assert_allclose(exact.moments()[1], sd, rtol=tolerance)


def test_more_columns_than_rows_match_the_dense_formulas(wide):
    exact = Ridge("y ~ 0 + .", priors={"coef": "Normal(0, 2)", "sigma": 0.5}).bind(wide).exact()
    x = wide.drop(columns="y").to_numpy()
    covariance = np.linalg.inv(x.T @ x / 0.25 + np.eye(20) / 4)
    expected = covariance @ x.T @ wide.y / 0.25, np.sqrt(np.diag(covariance))
    assert_allclose(exact.moments(), expected, rtol=1e-9)
    outcome = stats.multivariate_normal(cov=4 * x @ x.T + 0.25 * np.eye(10))
    assert exact.log_evidence == pytest.approx(outcome.logpdf(wide.y), abs=1e-9)
    missed = pd.DataFrame(np.linalg.svd(x)[2][10:]).add_prefix("x")
    assert_allclose(exact.predictive(missed).variance, 4, rtol=1e-9)


def test_identical_columns_share_their_effect(table):
    priors = {"sigma": 1, "coef": "Normal(0, 1e6)"}
    mean, sd = (
        Regression("y ~ a + twin", priors=priors).bind(table.assign(twin=table.a)).exact().moments()
    )
    assert_allclose(mean[1:], np.polyfit(table.a, table.y, 1)[0] / 2, rtol=1e-6)
    assert_allclose(sd[1:], 1e6 / np.sqrt(2), rtol=1e-9)


def test_columns_of_vastly_different_lengths(table):
    def moments(unit):
        priors = STATED | {"sigma": 1, "coef[a]": f"Normal(0, {1e9 / unit})"}
        return np.array(
            Regression(ABC, priors=priors).bind(table.assign(a=table.a * unit)).exact().moments()
        )

    flat = Regression(ABC, priors=STATED | {"sigma": 1, "coef[a]": "Flat()"}).bind(table).exact()
    assert_allclose(moments(1e12) * [1, 1e12, 1, 1], flat.moments(), rtol=1e-9)


def test_conjugate_posterior_is_the_plain_density_over_the_evidence(table):
    priors = STATED | {"sigma^2": "InverseGamma(3, 2)"}
    target = Regression(
        "y ~ 0 + a", conjugate=True, priors={k: v for k, v in priors.items() if k != "intercept"}
    ).bind(table)
    exact, plain = target.exact(), target.to_pymc()
    assert exact.basis == "closed form"
    log_density = plain.compile_logp(jacobian=False, mode="FAST_COMPILE")
    (variance_name,) = set(plain.initial_point()) - {"coef"}
    mean, precision = exact.moments()[0][0], table.a @ table.a + 4
    for weight, sigma in exact.draws(4, np.random.default_rng(0)):
        posterior = stats.norm.logpdf(weight, mean, sigma / np.sqrt(precision))
        posterior += np.log(exact.density(1, np.array(sigma)) / (2 * sigma))
        joint = log_density({"coef": np.array([weight]), variance_name: np.log(sigma**2)})
        assert joint - posterior == pytest.approx(exact.log_evidence, abs=1e-9)


def test_lasso_posterior_is_the_plain_density_over_the_evidence(components):
    target = Lasso(ABC, priors=SPARSE | {"intercept": "Normal(1, 3)"}).bind(components)
    exact = target.exact()
    assert exact.basis == "closed form"
    log_density = target.to_pymc().compile_logp(mode="FAST_COMPILE")
    for draw in exact.draws(4, np.random.default_rng(0)):
        posterior = sum(np.log(exact.density(at, value)) for at, value in enumerate(draw))
        joint = log_density({"intercept": draw[0], "coef": draw[1:]})
        # The columns are rounded to six places.
        assert joint - posterior == pytest.approx(exact.log_evidence, abs=1e-5)


def test_lasso_mode_is_scikit_learns(components):
    from sklearn.linear_model import Lasso as Reference

    mode = Lasso(ABC, penalty=8, priors={"sigma": 1}).bind(components).exact().mode()
    reference = Reference(alpha=8 / 80, tol=1e-12).fit(components[["a", "b", "c"]], components.y)
    assert_allclose(mode, [reference.intercept_, *reference.coef_], rtol=1e-8)


@pytest.mark.parametrize("rows", [2, 40, 4000])
def test_conjugate_closed_form_matches_quadrature(table, rows):
    target = Regression(ABC, conjugate=True).bind(table.sample(rows, replace=True, random_state=1))
    exact = target.exact()
    by_quadrature = exact._mixture
    assert exact.log_evidence == pytest.approx(by_quadrature.log_evidence, abs=1e-8)
    assert_allclose(exact.moments(), by_quadrature.moments(), rtol=1e-7)
    assert_allclose(exact.quantiles(LEVELS), by_quadrature.quantiles(LEVELS), rtol=1e-5)


@pytest.mark.parametrize(
    ("sigma", "rows", "has_mean", "has_sd"),
    [
        ({"sigma^2": "InverseGamma(0.4, 1)"}, 2, False, False),
        ({"sigma^2": "InverseGamma(0.4, 1)"}, 3, True, False),
        ({"sigma^2": "InverseGamma(0.4, 1)"}, 4, True, True),
        ({"sigma": "HalfCauchy(1)"}, 2, False, False),
        ({"sigma": "HalfCauchy(1)"}, 3, True, False),
        ({"sigma": "HalfCauchy(1)"}, 4, True, True),
    ],
)
def test_heavy_tails_have_no_moment(table, sigma, rows, has_mean, has_sd):
    exact = Regression("y ~ a", priors=FLAT | sigma).bind(table[:rows]).exact()
    mean, sd = exact.moments()
    assert (np.isfinite(mean) == has_mean).all()
    assert (np.isfinite(sd) == has_sd).all()
    assert np.isfinite(exact.quantiles(LEVELS)).all()


def test_a_random_intercept_matches_a_dense_normal_under_cubature(table):
    priors = STATED | {"sigma": "HalfNormal(2)", "group_sd[site]": "Exponential(1)"}
    exact = Regression("y ~ a + (1 | site)", priors=priors).bind(table).exact()
    same = (table.site.to_numpy()[:, None] == table.site.to_numpy()).astype(float)
    fixed, residual = (
        9 + 0.25 * np.outer(table.a, table.a),
        (table.y - 1 - 0.2 * table.a).to_numpy(),
    )

    def integrands(scales):
        sigma, tau = scales.T[:, :, None, None]
        covariance = fixed + tau**2 * same + sigma**2 * np.eye(40)
        solved = np.linalg.solve(covariance, residual)
        density = -(solved @ residual + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2
        density += stats.halfnorm.logpdf(scales[:, 0], scale=2) - scales[:, 1]
        slope = 0.2 + 0.25 * solved @ table.a.to_numpy()
        return np.exp(density - exact.log_evidence)[:, None] * np.c_[slope**0, slope, scales]

    found = integrate.cubature(integrands, [0.3, 0], [3, 20], rtol=1e-7).estimate
    assert_allclose(found, [1, *exact.moments()[0][1:4]], rtol=1e-6)


def test_an_unseen_group_adds_its_variance(table):
    exact = Regression("y ~ 1 + (1 | site)").bind(table).exact()
    mean, sd = exact.moments()
    found = mixture_moments(exact.predictive(pd.DataFrame({"site": ["new"]})))
    assert_allclose(np.ravel(found), [mean[0], sd[0] ** 2 + sd[2] ** 2 + mean[2] ** 2], rtol=1e-6)


def test_a_prior_in_conflict_with_the_data_gives_two_peaks():
    y = np.array([9.8, 10.1, 10.3])
    priors = {"intercept": "Cauchy(0, 0.01)", "sigma": 1, "nu": 2}
    exact = (
        Regression("y ~ 1", family="student_t", priors=priors).bind(pd.DataFrame({"y": y})).exact()
    )

    def density(w):
        return (
            stats.cauchy.pdf(w, 0, 0.01) * stats.t.pdf(y - w, 2).prod() / np.exp(exact.log_evidence)
        )

    for level, end in zip([1e-4, 0.5], exact.quantiles(np.array([1e-4, 0.5]))[:, 0], strict=True):
        breaks = [at for at in (-1, 0, 1) if at < end]
        assert integrate.quad(density, -100, end, points=breaks)[0] == pytest.approx(
            level, rel=2e-3
        )


@each("logistic", "counts", "robust", "classes", "bounded", "correlated lasso", "learned lasso")
def test_joint_evidence_is_the_mean_likelihood_under_the_prior(target):
    target = target.refit(np.arange(4))
    draws, rows = target.prior_draws(100_000, np.random.default_rng(0)), target.table.frame
    latent = target.latent(draws, rows)
    likelihood = np.exp(
        target.family.log_density(target.y, latent.mean, **latent.given).sum(axis=1)
    )
    error = likelihood.std() / np.sqrt(len(draws))
    assert np.exp(target.exact().log_evidence) == pytest.approx(likelihood.mean(), abs=4 * error)


@each()
def test_draws_agree_with_moments_quantiles_density_and_prediction(target):
    exact, count, rows = target.exact(), 40_000, target.table.frame[:3]
    draws, (mean, sd) = exact.draws(count, np.random.default_rng(0)), exact.moments()
    eta, (eta_mean, eta_variance) = (
        target.latent(draws, rows).mean,
        mixture_moments(exact.predictive(rows)),
    )
    ends = exact.quantiles(LEVELS)
    for values, expected in [
        (draws, mean),
        ((draws - mean) ** 2, sd**2),
        (draws[:, None] < ends, LEVELS[:, None]),
        (eta, eta_mean),
        ((eta - eta_mean) ** 2, eta_variance),
    ]:
        errors = (values.mean(axis=0) - expected) / values.std(axis=0) * np.sqrt(count)
        assert np.abs(errors[np.isfinite(errors)]).max() < 4.5
    for column in 0, -1 % len(mean):
        points = np.linspace(*ends[:2, column], 2000)
        assert np.trapezoid(exact.density(column, points), points) == pytest.approx(0.475, abs=1e-3)


@pytest.mark.parametrize(
    ("target", "tolerance"),
    [("defaults", 1e-4), ("learned ridge", 1e-4), ("logistic", 5e-3), ("orthogonal lasso", 0.05)],
    indirect=["target"],
)
def test_predictions_few_components_keep_the_interval(target, tolerance):
    """Where the other predictors are zero, η is the intercept, or it and one coefficient."""
    exact, origin = target.exact(), target.table.frame[:1].assign(a=0.0, b=0.0, c=0.0)
    far = 1e6
    for rows, column, unit in (origin, 0, 1), (origin.assign(a=far), 1, far):
        latent = exact.predictive(rows)
        assert len(latent.mean) <= 60
        z = (unit * exact.quantiles(LEVELS)[:, column] - latent.mean) / np.sqrt(latent.variance)
        reached = latent.weights[:, 0] @ special.ndtr(z)
        assert_allclose(special.ndtri(reached), special.ndtri(LEVELS), atol=tolerance)


@each("known noise", "conjugate", "defaults", "wide ridge", "groups", "logistic")
def test_leave_one_out_matches_refitting(target):
    exact, positions = target.exact(), np.arange(len(target.y))
    without = [target.refit(np.delete(positions, row)).exact().log_evidence for row in range(3)]
    assert_allclose(exact.leave_one_out()[:3], exact.log_evidence - np.array(without), atol=1e-3)


def test_leaving_out_a_gross_outlier(table):
    target = Regression("y ~ a").bind(table.assign(y=np.r_[1000, table.y[1:]]))
    exact, without = target.exact(), target.refit(np.arange(1, 40)).exact()
    assert exact.leave_one_out()[0] == pytest.approx(exact.log_evidence - without.log_evidence)


@pytest.mark.parametrize("name", ["defaults", "conjugate", "learned ridge", "groups", "robust"])
def test_units_change_the_posterior_only_by_those_units(table, name):
    model = MODELS[name][0]
    plain, scaled = model.bind(table), model.bind(table.assign(y=table.y * 1e-8, a=table.a * 1e6))
    units = np.where(np.array(plain.layout.labels) == "coef[a]", 1e-14, 1e-8)
    plain, scaled = plain.exact(), scaled.exact()
    assert_allclose(np.array(scaled.moments()) / units, plain.moments(), rtol=1e-6)
    assert scaled.log_evidence == pytest.approx(plain.log_evidence + 40 * np.log(1e8))


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (Lasso(ABC, priors=SPARSE), "orthogonal"),
        (Lasso(ABC), "fixed sigma"),
        (Regression(ABC, priors={"intercept": "StudentT(3, 0, 5)"}), "StudentT"),
        (Regression("passed ~ a + b + c", family="bernoulli"), "3 free parameters, not 4"),
        (Regression("passed ~ (1 | site)", family="bernoulli"), "group effects"),
    ],
)
def test_the_reason_when_there_is_no_exact_posterior(table, model, reason):
    with pytest.raises(Unavailable, match=reason):
        model.bind(table).exact()


def test_many_distinct_rows_are_refused_before_any_work():
    rng = np.random.default_rng(0)
    many = pd.DataFrame(rng.normal(size=(5000, 2)), columns=["a", "b"])
    target = Regression("y ~ a + b", family="poisson").bind(many.assign(y=rng.poisson(2, 5000)))
    with pytest.raises(Unavailable, match="too large"):
        target.exact()


def test_flat_priors_predict_students_t_far_into_the_tails(table):
    few = table[:12]
    exact = (
        Regression("y ~ 1", priors={"intercept": "Flat()", "sigma": "HalfFlat()"}).bind(few).exact()
    )
    latent = exact.predictive(few[:1])
    truth = stats.t(10, few.y.mean(), np.sqrt(few.y.var() * 11 / 10 * (1 + 1 / 12)))
    points = truth.ppf([1e-6, 0.01, 0.3, 0.9])
    sds = np.sqrt(latent.variance + latent.given["sigma"] ** 2)
    found = latent.weights[:, 0] @ stats.norm.pdf(points, latent.mean, sds)
    assert_allclose(found, truth.pdf(points), rtol=1e-6)


def test_a_cloud_of_points_keeps_the_interval(table):
    exact = Regression("y ~ b", priors={"coef": "HalfNormal(1)"}).bind(table).exact()
    latent = exact.predictive(pd.DataFrame({"b": [0.0, 1e6]}))
    assert latent.variance is None
    found = np.quantile(latent.mean, LEVELS, axis=0) / [1, 1e6]
    assert np.abs((found - exact.quantiles(LEVELS)[:, :2]) / exact.moments()[1][:2]).max() < 0.05


def test_crossed_groups_with_costly_nodes_draw_from_the_posterior():
    rng = np.random.default_rng(0)
    crossed = pd.DataFrame(rng.integers(80, size=(600, 2)), columns=["u", "v"]).astype(str)
    priors = {"group_sd[u]": 1, "group_sd[v]": 0.5}
    target = Regression("y ~ (1 | u) + (1 | v)", priors=priors)
    exact = target.bind(crossed.assign(y=rng.normal(size=600))).exact()
    assert exact.conditional.lattice
    (mean, sd), draws = exact.moments(), exact.draws(4000, rng)
    assert np.abs((draws.mean(axis=0) - mean) / sd).max() < 4.5 / np.sqrt(4000)
    assert np.abs(draws.std(axis=0) / sd - 1).max() < 4.5 / np.sqrt(8000)
