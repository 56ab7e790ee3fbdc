"""Hierarchical models, all written centred."""

import numpy as np
import pymc as pm
import pytensor.sparse
from scipy import linalg, sparse, special, stats
from scipy.interpolate import BSpline

from bayescheck.core.arrays import Array
from benchmarks.trust.case import Case, Draws, Rng, log_uniform
from benchmarks.trust.sampled_truths import (
    by_hamiltonian,
    linear_given_scales,
    log_beta,
    log_half_normal,
    mixed,
    total,
)
from benchmarks.trust.truths import (
    log_exponential,
    log_normal,
    on_grid,
)


def _indicators(group: Array) -> Array:
    return np.eye(group.max() + 1)[group]


def _scales(*parts: tuple[Array | float, int]) -> Array:
    """Each scale repeated for its block of coefficients."""
    columns = np.broadcast_arrays(*(scale for scale, _ in parts))
    return np.repeat(np.hstack(columns), [count for _, count in parts], axis=1)


def _half_normals(*log_scales: Array) -> Array:
    return sum(log_half_normal(scale, 2) for scale in log_scales)


def centred_multilevel(rng: Rng) -> Case:
    group = np.repeat(np.arange(30), 10)
    y = rng.normal(rng.normal(1, log_uniform(rng, 0.1, 1.5), 30)[group], 0.7)
    with pm.Model() as model:
        a = pm.Normal("a", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 2), shape=30)
        pm.Normal("y", a[group], pm.HalfNormal("sigma", 2), observed=y)

    def truth(rng: Rng) -> Draws:
        design = np.column_stack([np.ones(300), _indicators(group)])
        theta, w = linear_given_scales(
            y, design, lambda t: _scales((5, 1), (np.exp(t), 30)), _half_normals, np.zeros(2), rng
        )
        sigma, tau = np.exp(theta)
        return {"mu": w[:, 0], "a": w[:, :1] + w[:, 1:], "tau": tau, "sigma": sigma}

    return Case(model, None, truth)


def radon(rng: Rng) -> Case:
    """Counties of very unequal size, with a predictor at each level."""
    county = np.append(np.arange(20), rng.choice(20, 100, p=rng.dirichlet(np.full(20, 0.5))))
    uranium, floor = rng.normal(size=20), rng.binomial(1, 0.3, 120).astype(float)
    y = rng.normal(rng.normal(1.5 + 0.7 * uranium, 0.2)[county] - 0.6 * floor, 0.7)
    with pm.Model() as model:
        g = pm.Normal("g", 0, 10, shape=3)
        a = pm.Normal("a", g[0] + g[1] * uranium, pm.HalfNormal("tau", 2), shape=20)
        pm.Normal("y", a[county] + g[2] * floor, pm.HalfNormal("sigma", 2), observed=y)

    def truth(rng: Rng) -> Draws:
        design = np.column_stack([np.ones(120), uranium[county], floor, _indicators(county)])
        theta, w = linear_given_scales(
            y, design, lambda t: _scales((10, 3), (np.exp(t), 20)), _half_normals, np.zeros(2), rng
        )
        a = w[:, :1] + w[:, 1:2] * uranium + w[:, 3:]
        return {"g": w[:, :3], "a": a, "sigma": np.exp(theta[0]), "tau": np.exp(theta[1])}

    return Case(model, None, truth)


def nested_levels(rng: Rng) -> Case:
    school, room = np.repeat(np.arange(6), 3), np.repeat(np.arange(18), 5)
    means = rng.normal(rng.normal(0, log_uniform(rng, 0.2, 2), 6)[school], log_uniform(rng, 0.2, 1))
    y = rng.normal(means[room], 1)
    with pm.Model() as model:
        sd = pm.HalfNormal("sd", 2, shape=3)
        schools = pm.Normal("schools", pm.Normal("mu", 0, 5), sd[1], shape=6)
        pm.Normal("y", pm.Normal("rooms", schools[school], sd[2])[room], sd[0], observed=y)

    def truth(rng: Rng) -> Draws:
        design = np.column_stack([np.ones(90), _indicators(school[room]), _indicators(room)])
        theta, w = linear_given_scales(
            y,
            design,
            lambda s, r: _scales((5, 1), (np.exp(s), 6), (np.exp(r), 18)),
            _half_normals,
            np.zeros(3),
            rng,
        )
        schools = w[:, :1] + w[:, 1:7]
        rooms = schools[:, school] + w[:, 7:]
        return {"sd": np.exp(theta).T, "mu": w[:, 0], "schools": schools, "rooms": rooms}

    return Case(model, None, truth)


def crossed_effects(rng: Rng) -> Case:
    """Few raters beside an intercept, and items whose effects sum to zero."""
    rater, item = np.divmod(np.arange(60), 12)
    y = rng.normal(3 + rng.normal(0, 1, 5)[rater] + rng.normal(0, 0.4, 12)[item], 0.6)
    with pm.Model() as model:
        raters = pm.Normal("raters", 0, pm.HalfNormal("rater_sd", 2), shape=5)
        items = pm.ZeroSumNormal("items", pm.HalfNormal("item_sd", 2), shape=12)
        mean = pm.Normal("mu", 0, 5) + raters[rater] + items[item]
        pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=y)

    def truth(rng: Rng) -> Draws:
        centre = np.eye(12) - 1 / 12
        design = np.column_stack([np.ones(60), _indicators(rater), centre[item]])
        theta, w = linear_given_scales(
            y,
            design,
            lambda r, i: _scales((5, 1), (np.exp(r), 5), (np.exp(i), 12)),
            _half_normals,
            np.zeros(3),
            rng,
        )
        scales = dict(zip(("sigma", "rater_sd", "item_sd"), np.exp(theta), strict=True))
        return scales | {"mu": w[:, 0], "raters": w[:, 1:6], "items": w[:, 6:] @ centre}

    return Case(model, None, truth)


def correlated_slopes(rng: Rng) -> Case:
    """The cafés: intercepts and slopes under an LKJ prior."""
    cafe, afternoon = np.repeat(np.arange(12), 8), np.tile([0.0, 1.0], 48)
    effects = rng.multivariate_normal([3.5, -1], [[1, -0.2], [-0.2, 0.16]], 12)
    y = rng.normal(effects[cafe, 0] + effects[cafe, 1] * afternoon, 0.5)
    with pm.Model() as model:
        root, corr, sd = pm.LKJCholeskyCov("root", n=2, eta=2, sd_dist=pm.HalfNormal.dist(2))
        pm.Deterministic("rho", corr[0, 1])
        pm.Deterministic("sd", sd)
        ab = pm.MvNormal("ab", pm.Normal("mu", 0, 5, shape=2), chol=root, shape=(12, 2))
        pm.Normal("y", ab[cafe, 0] + ab[cafe, 1] * afternoon, pm.HalfNormal("sigma", 2), observed=y)

    def root_of(first: Array, second: Array, logit: Array) -> Array:
        rho, factor = np.tanh(logit / 2), np.zeros((len(first), 26, 26))
        a, b = np.arange(2, 26, 2), np.arange(3, 26, 2)
        factor[:, [0, 1], [0, 1]], factor[:, a, a] = 5, np.exp(first)
        factor[:, b, a], factor[:, b, b] = (
            np.exp(second) * rho,
            np.exp(second) * (1 - rho**2) ** 0.5,
        )
        return factor

    def truth(rng: Rng) -> Draws:
        own = np.column_stack([np.ones(96), afternoon])
        design = np.hstack([own, (_indicators(cafe)[..., None] * own[:, None]).reshape(96, 24)])
        theta, w = linear_given_scales(
            y,
            design,
            root_of,
            lambda *t: _half_normals(*t[:3]) + log_beta(t[3], 2, 2),
            np.zeros(4),
            rng,
        )
        scales = {"sigma": np.exp(theta[0]), "sd": np.exp(theta[1:3]).T}
        ab = np.tile(w[:, :2], 12) + w[:, 2:]
        return scales | {"rho": np.tanh(theta[3] / 2), "mu": w[:, :2], "ab": ab}

    return Case(model, None, truth, var_names=("mu", "sd", "rho", "sigma", "ab"))


def penalised_spline(rng: Rng) -> Case:
    """With its basis as a sparse matrix."""
    x = np.sort(rng.uniform(0, 1, 60))
    y = rng.normal(log_uniform(rng, 0.2, 2) * np.sin(7 * x), 0.4)
    basis = BSpline.design_matrix(x, np.arange(-3, 13) / 9, 3).toarray()
    with pm.Model() as model:
        w = pm.Normal("w", 0, pm.HalfNormal("tau", 2), shape=12)
        curve = pm.Normal("level", 0, 5) + pytensor.sparse.dot(sparse.csr_matrix(basis), w)
        pm.Normal("y", curve, pm.HalfNormal("sigma", 2), observed=y)

    def truth(rng: Rng) -> Draws:
        design = np.column_stack([np.ones(60), basis])
        theta, w = linear_given_scales(
            y, design, lambda t: _scales((5, 1), (np.exp(t), 12)), _half_normals, np.zeros(2), rng
        )
        return {"level": w[:, 0], "w": w[:, 1:], "sigma": np.exp(theta[0]), "tau": np.exp(theta[1])}

    return Case(model, None, truth)


def centred_horseshoe(rng: Rng) -> Case:
    x = rng.normal(size=(50, 8))
    y = rng.normal(x[:, :2] @ [2, -1], 1)
    with pm.Model() as model:
        scales = pm.HalfCauchy("tau", 1) * pm.HalfCauchy("local", 1, shape=8)
        pm.Normal("y", x @ pm.Normal("beta", 0, scales), 1, observed=y)

    def truth(rng: Rng) -> Draws:
        """Gibbs sampling, with each half-Cauchy as a mixture of inverse gammas."""
        local, shared, kept = np.ones((100, 8)), np.ones((100, 1)), []
        for _ in range(900):
            precision = x.T @ x + np.eye(8) / (local * shared)[..., None]
            noise = np.linalg.cholesky(precision) @ rng.standard_normal((100, 8, 1))
            beta = np.linalg.solve(precision, (x.T @ y)[:, None] + noise)[..., 0]
            rate = rng.exponential(size=local.shape) / (1 + 1 / local) + beta**2 / shared / 2
            local = rate / rng.exponential(size=local.shape)
            rate = (
                rng.exponential(size=shared.shape) / (1 + 1 / shared) + total(beta**2 / local) / 2
            )
            shared = rate / rng.gamma(4.5, size=shared.shape)
            kept.append(beta)
        return {"beta": mixed(np.array(kept[200:]))}

    return Case(model, None, truth, var_names=("beta",))


def batting_averages(rng: Rng) -> Case:
    hits = rng.binomial(45, rng.beta(*log_uniform(rng, 20, 300) * np.array([0.27, 0.73]), 18))
    with pm.Model() as model:
        mean, kappa = pm.Uniform("mean", 0, 1), pm.math.exp(pm.Exponential("log_kappa", 1.5))
        chances = pm.Beta("chances", mean * kappa, (1 - mean) * kappa, shape=18)
        pm.Binomial("y", 45, chances, observed=hits)

    def shapes(logit: Array, t: Array) -> Array:
        return np.exp(np.exp(t)) * special.expit(np.array([logit, -logit]))

    def log_density(logit: Array, t: Array) -> Array:
        a, b = shapes(logit, t)
        fit = total(special.betaln(a + hits, b + 45 - hits) - special.betaln(a, b))
        return (fit + log_beta(logit, 1, 1) + log_exponential(t, 1 / 1.5))[:, 0]

    def truth(rng: Rng) -> Draws:
        logit, t = on_grid(log_density, [(-3, 1), (-3, 3)], rng, {2: 80})
        a, b = shapes(logit, t)[..., None]
        chances = rng.beta(a + hits, b + 45 - hits)
        return {"mean": special.expit(logit), "log_kappa": np.exp(t), "chances": chances}

    return Case(model, None, truth)


def pump_failures(rng: Rng) -> Case:
    hours = np.exp(rng.uniform(0, 4.5, 20))
    failures = rng.poisson(hours * rng.gamma(1.5, 0.5, 20))
    with pm.Model() as model:
        rates = pm.Gamma("rates", pm.Exponential("a", 1), pm.Exponential("b", 1), shape=20)
        pm.Poisson("y", rates * hours, observed=failures)

    def log_density(log_a: Array, log_b: Array) -> Array:
        a, b = np.exp(log_a), np.exp(log_b)
        fit = total(stats.nbinom.logpmf(failures, a, b / (b + hours)))
        return (fit + log_exponential(log_a, 1) + log_exponential(log_b, 1))[:, 0]

    def truth(rng: Rng) -> Draws:
        a, b = np.exp(on_grid(log_density, [(-4, 4)] * 2, rng, {2: 80}))
        return {"a": a, "b": b, "rates": rng.gamma(a[:, None] + failures) / (b[:, None] + hours)}

    return Case(model, None, truth)


def hierarchical_logistic(rng: Rng) -> Case:
    """The tadpoles' tanks."""
    trials = rng.choice([5, 10, 25], 20)
    alive = rng.binomial(trials, special.expit(rng.normal(1, log_uniform(rng, 0.2, 1.5), 20)))
    with pm.Model() as model:
        a = pm.Normal("a", pm.Normal("mu", 0, 1.5), pm.Exponential("tau", 1), shape=20)
        pm.Binomial("y", trials, logit_p=a, observed=alive)

    def log_density(z: Array, mu: Array, t: Array) -> tuple[Array, Array]:
        a = mu + np.exp(t) * z
        fit = total(alive * a - trials * np.logaddexp(0, a))
        slopes = np.exp(t) * (alive - trials * special.expit(a))
        return fit + log_normal(mu, 0, 1.5) + log_exponential(t, 1), slopes

    def truth(rng: Rng) -> Draws:
        (mu, t), z = by_hamiltonian(log_density, np.array([1.0, 0.0]), 20, rng)
        return {"mu": mu, "tau": np.exp(t), "a": (mu + np.exp(t) * z.T).T}

    return Case(model, None, truth)


def item_response(rng: Rng) -> Case:
    """A Rasch model."""
    right = rng.binomial(1, special.expit(rng.normal(size=(20, 1)) - rng.normal(size=5)))
    with pm.Model() as model:
        ability = pm.Normal("ability", 0, pm.HalfNormal("tau", 2), shape=20)
        difficulty = pm.Normal("difficulty", 0, 2, shape=5)
        pm.Bernoulli("y", logit_p=ability[:, None] - difficulty, observed=right)

    def log_density(z: Array, t: Array) -> tuple[Array, Array]:
        chances = special.expit((np.exp(t) * z[:, :20])[..., None] - 2 * z[:, None, 20:])
        fit = total(np.log(np.where(right, chances, 1 - chances)).sum(axis=2))
        misses = right - chances
        slopes = np.hstack([np.exp(t) * misses.sum(axis=2), -2 * misses.sum(axis=1)])
        return fit + log_half_normal(t, 2), slopes

    def truth(rng: Rng) -> Draws:
        (t,), z = by_hamiltonian(log_density, np.zeros(1), 25, rng)
        tau = np.exp(t)
        return {"tau": tau, "ability": tau[:, None] * z[:, :20], "difficulty": 2 * z[:, 20:]}

    return Case(model, None, truth)


def disease_map(rng: Rng) -> Case:
    """Counts on a lattice, under a conditional autoregression."""
    row, column = np.divmod(np.arange(20), 5)
    links = 1.0 * (np.abs(row - row[:, None]) + np.abs(column - column[:, None]) == 1)
    expected = rng.uniform(3, 15, 20)
    cases = rng.poisson(
        expected * np.exp(0.4 * np.sin(row + rng.uniform(0, 6)) + rng.normal(0, 0.2, 20))
    )
    with pm.Model() as model:
        tau, alpha = pm.Gamma("tau", 2, 0.5), pm.Beta("alpha", 2, 2)
        field = pm.CAR("field", np.zeros(20), links, alpha, tau)
        pm.Poisson("y", expected * pm.math.exp(pm.Normal("level", 0, 1) + field), observed=cases)
    roots, vectors = linalg.eigh(links, np.diag(links.sum(axis=0)))

    def sds(t: Array, logit: Array) -> Array:
        return (np.exp(t) * (1 - special.expit(logit) * roots)) ** -0.5

    def log_density(z: Array, level: Array, t: Array, logit: Array) -> tuple[Array, Array]:
        eta = level + (sds(t, logit) * z) @ vectors.T
        prior = log_normal(level, 0, 1) + 2 * t - np.exp(t) / 2 + log_beta(logit, 2, 2)
        means = expected * np.exp(eta)
        return total(cases * eta - means) + prior, sds(t, logit) * ((cases - means) @ vectors)

    def truth(rng: Rng) -> Draws:
        (level, t, logit), z = by_hamiltonian(log_density, np.array([0.0, 1, 0]), 20, rng)
        field = (sds(t[:, None], logit[:, None]) * z) @ vectors.T
        return {"level": level, "tau": np.exp(t), "alpha": special.expit(logit), "field": field}

    return Case(model, None, truth)


KINDS = (
    centred_multilevel,
    radon,
    nested_levels,
    crossed_effects,
    correlated_slopes,
    penalised_spline,
    centred_horseshoe,
    batting_averages,
    pump_failures,
    hierarchical_logistic,
    item_response,
    disease_map,
)
