"""The compiled densities against ones written out separately, on the reported parameters."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

import bayescheck as bc
from bayescheck.density.density import Density


def normal(x, mean, sd):
    return stats.norm.logpdf(x, mean, sd).sum()


def exponential(x, mean):
    return stats.expon.logpdf(x, scale=mean).sum()


def default_coefficients(p, columns, centre, unit, prefix=""):
    at_means = p[f"{prefix}intercept"] + columns.mean(axis=0) @ p[f"{prefix}coef"]
    prior = normal(at_means, centre, 2.5 * unit) + normal(
        p[f"{prefix}coef"], 0, 2.5 * unit / columns.std(axis=0)
    )
    return p[f"{prefix}intercept"] + columns @ p[f"{prefix}coef"], prior


def site(table):
    return table["site"].str[1].astype(int).to_numpy()


def regression(p, t):
    y = t["y"].to_numpy()
    eta, prior = default_coefficients(p, t[["x", "w"]].to_numpy(), y.mean(), y.std())
    return prior + exponential(p["sigma"], y.std()) + normal(y, eta, p["sigma"])


def lasso(p, t):
    x, y = t[["x", "w"]].to_numpy(), t["y"].to_numpy()
    prior = stats.laplace.logpdf(p["coef"], 0, p["scale"] / x.std(axis=0)).sum()
    prior += normal(p["intercept"] + x.mean(axis=0) @ p["coef"], y.mean(), 2.5 * y.std())
    return (
        prior
        + exponential([p["sigma"], p["scale"]], y.std())
        + normal(y, p["intercept"] + x @ p["coef"], p["sigma"])
    )


def horseshoe(p, t):
    x, y = t[["x", "w"]].to_numpy(), t["y"].to_numpy()
    both = p["scale"] * p["local_scale"]
    prior = normal(p["coef"], 0, both * p["slab"] / np.hypot(both, p["slab"]) / x.std(axis=0))
    prior += stats.halfcauchy.logpdf(p["scale"], scale=0.25 * p["sigma"] / len(y) ** 0.5)
    prior += stats.halfcauchy.logpdf(p["local_scale"]).sum() + exponential(p["sigma"], y.std())
    prior += stats.invgamma.logpdf(p["slab"] ** 2, 2, scale=2 * (2 * y.std()) ** 2) + np.log(
        2 * p["slab"]
    )
    prior += normal(p["intercept"] + x.mean(axis=0) @ p["coef"], y.mean(), 2.5 * y.std())
    return prior + normal(y, p["intercept"] + x @ p["coef"], p["sigma"])


def three_slopes(p, t):
    """LKJ(3) has the density det(R)², up to a constant."""
    correlation = np.eye(3)
    correlation[[1, 2, 2], [0, 0, 1]] = correlation[[0, 0, 1], [1, 2, 2]] = p["group_corr"]
    covariance = correlation * np.outer(p["group_sd"], p["group_sd"])
    effects, columns = p["group"].reshape(3, 5).T, np.c_[np.ones(len(t)), t[["x", "w"]]]
    prior = stats.multivariate_normal.logpdf(effects, cov=covariance).sum() + normal(
        p["intercept"], 1, 2
    )
    prior += 2 * np.log(np.linalg.det(correlation)) + exponential(
        p["group_sd"], 1 / np.r_[1, columns.std(axis=0)[1:]]
    )
    eta = p["intercept"] + (effects[site(t)] * columns).sum(axis=1)
    return prior + stats.poisson.logpmf(t["events"], np.exp(eta) * t["days"]).sum()


def classes(p, t):
    eta = np.c_[np.zeros(len(t)), p["intercept"] + p["group"][site(t)]]
    chosen = special.log_softmax(eta, axis=1)[np.arange(len(t)), t["grade"].map("abc".index)]
    return (
        normal(p["intercept"], 0, 1)
        + normal(p["group"], 0, p["group_sd"])
        + exponential(p["group_sd"], 1)
        + chosen.sum()
    )


def varying_noise(p, t):
    y = t["y"].to_numpy()
    eta, prior = default_coefficients(p, t[["x"]].to_numpy(), y.mean(), y.std())
    log_sd, of_noise = default_coefficients(p, t[["w"]].to_numpy(), np.log(y.std()), 1, "sigma.")
    return prior + of_noise + normal(y, eta, np.exp(log_sd))


def process_and_groups(p, t):
    points, index = np.unique(t["days"].round(), return_inverse=True)
    kernel = p["amplitude"] ** 2 * np.exp(-np.abs(points - points[:, None]) / p["lengthscale"])
    prior = stats.multivariate_normal.logpdf(p["f_inducing"], cov=kernel) + normal(
        p["intercept"], 0, 1
    )
    prior += exponential([p["lengthscale"], p["amplitude"], p["group_sd"]], 1) + normal(
        p["group"], 0, p["group_sd"]
    )
    eta = p["intercept"] + p["f_inducing"][index] + p["group"][site(t)]
    return prior + stats.binom.logpmf(t["hits"], t["n"], special.expit(eta)).sum()


def series(p, t):
    times, index = np.unique(t["days"].round(), return_inverse=True)
    kernel = p["ar1_sd"] ** 2 * p["ar1_corr"] ** np.abs(times - times[:, None])
    prior = stats.multivariate_normal.logpdf(p["ar1"], cov=kernel) + np.log(1 / 2)
    prior += normal(p["intercept"], 0, 1) + exponential(p["ar1_sd"], 1)
    return prior + stats.poisson.logpmf(t["events"], np.exp(p["intercept"] + p["ar1"][index])).sum()


UNIT = "Exponential(1)"
CASES = {
    regression: bc.Regression("y ~ x + w"),
    lasso: bc.Lasso("y ~ x + w"),
    horseshoe: bc.Regression("y ~ x + w", priors={"coef": "Horseshoe()"}),
    three_slopes: bc.Regression(
        "events ~ (1 + x + w | site)",
        family="poisson",
        offset="log(days)",
        priors={"intercept": "Normal(1, 2)", "group_corr[site]": "LKJ(3)"},
    ),
    classes: bc.Regression(
        "grade ~ (1 | site)", family="categorical", priors={"intercept": "Normal(0, 1)"}
    ),
    varying_noise: bc.Regression(["y ~ x", "sigma ~ w"]),
    series: bc.Regression(
        "events ~ ar1(whole)",
        family="poisson",
        priors={"intercept": "Normal(0, 1)", "ar1_sd": UNIT},
    ),
    process_and_groups: bc.Regression(
        "hits ~ gp(whole, kernel='matern12') + (1 | site)",
        family="binomial",
        trials="n",
        priors={"intercept": "Normal(0, 1)", "lengthscale": UNIT, "amplitude[gp(whole)]": UNIT},
    ),
}
REDUNDANT = ("centred_group_sd", "group_partial")


@pytest.mark.parametrize("oracle", CASES, ids=lambda oracle: oracle.__name__)
def test_the_compiled_density_and_its_gradient_are_the_oracles(oracle, study_table):
    target = CASES[oracle].bind(study_table.assign(whole=study_table["days"].round()))
    layout, density = target.layout, Density(replace(target.fast(), conditional=0))
    kept = np.repeat(
        [v.name not in REDUNDANT for v in layout.variables], [v.size for v in layout.variables]
    )
    steps, gaps = 1e-5 * np.eye(density.size), []
    for point in density.blueprint.start + np.random.default_rng(0).normal(
        0, 0.4, (3, density.size)
    ):
        (height,), (gradient,) = density(point[None])
        slopes = (density(point + steps)[0] - density(point - steps)[0]) / 2e-5
        np.testing.assert_allclose(gradient, slopes, rtol=1e-5, atol=1e-5)
        jacobian = (density.values(point + steps) - density.values(point - steps))[:, kept] / 2e-5
        named = layout.unpack(density.values(point[None])[0])
        gaps.append(height - np.linalg.slogdet(jacobian)[1] - np.sum(oracle(named, study_table)))
    np.testing.assert_allclose(gaps, gaps[0] if oracle is three_slopes else 0, atol=1e-5)


def test_a_new_formula_of_known_kinds_has_the_same_compiled_code(study_table):
    formulas = [
        "passed ~ x + (1 | site)",
        "passed ~ 0 + (1 | rater)",
        "passed ~ (1 | rater) + w * x + (1 | site)",
        "passed ~ rater + (1 + x + w | site) + (1 + days || rater)",
    ]
    targets = [bc.Regression(formula, family="bernoulli").bind(study_table) for formula in formulas]
    kernels = {Density(each)._kernel.address for t in targets for each in (t.plain(), t.fast())}
    assert len(kernels) == 1
