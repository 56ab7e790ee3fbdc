"""The mixed model's referee, against the outcome's own n × n covariance."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayescheck as bc
from bayescheck.core.gaussian import as_dense
from bayescheck.exact import mixed
from bayescheck.exact.normal_equations import NormalEquations

SLOPES = "y ~ x + (1 + x | g)"


def table(rows=60, groups=8, others=5):
    rng = np.random.default_rng(3)
    g, h, x = np.arange(rows) % groups, rng.integers(others, size=rows), rng.normal(size=rows)
    level = rng.normal(size=groups)
    y = level[g] + (1 + 0.5 * level + 0.4 * rng.normal(size=groups))[g] * x
    y += 0.6 * rng.normal(size=others)[h] + 0.7 * rng.normal(size=rows)
    labels = {"g": g, "h": h, "top": g // 2, "arm": rng.choice(list("abc"), rows)}
    return pd.DataFrame(
        {"y": y, "x": x, "t": np.arange(rows)} | {k: v.astype(str) for k, v in labels.items()}
    )


@pytest.mark.parametrize(
    "terms",
    ["(1 + x + arm | g)", "(1 | g) + (1 | top)", "(1 + x | g) + (1 | h)", "(1 | h) + ar1(t)"],
)
def test_each_node_is_the_dense_answer(terms):
    data = table(400, 60, 30)
    model = bc.Regression(f"y ~ x + {terms}").bind(data).additive
    scalars = model.scalars.draw(3, np.random.default_rng(0))
    equations, design = NormalEquations(model), as_dense(model.columns_at(model.rows)[0])
    functionals = np.vstack([design[:5], design[5:10] + design[20:25]])
    [solved] = equations.solved(scalars)
    means, variances = equations.projection(functionals)(solved)
    draws = solved.draws(4000, np.random.default_rng(1)).reshape(3, 4000, -1) @ functionals.T
    for at, own in enumerate(scalars):
        centre, precision, root = model.normal_prior(own)
        prior = as_dense(root) @ np.linalg.solve(as_dense(precision), as_dense(root).T)
        centre = root @ centre
        whole = design @ prior @ design.T + own[model.noise] ** 2 * np.eye(len(data))
        expected = stats.multivariate_normal(design @ centre, whole).logpdf(model.y)
        assert solved.log_marginal[at] == pytest.approx(expected, rel=1e-7)
        cross = functionals @ prior @ design.T
        mean = functionals @ centre + cross @ np.linalg.solve(whole, model.y - design @ centre)
        variance = np.diag(
            functionals @ prior @ functionals.T - cross @ np.linalg.solve(whole, cross.T)
        )
        np.testing.assert_allclose([means[at], variances[at]], [mean, variance], rtol=1e-5)
        assert (np.abs(draws[at].mean(axis=0) - mean) < 4.5 * np.sqrt(variance / 4000)).all()
        np.testing.assert_allclose(draws[at].var(axis=0), variance, rtol=4.5 * (2 / 4000) ** 0.5)


def test_correlated_slopes_match_weighted_draws_of_the_prior():
    data, rng, count = table(24, 6), np.random.default_rng(0), 100_000
    priors = {"intercept": "Normal(0, 2)", "coef": "Normal(0, 2)", "group_corr[g]": "LKJ(2)"}
    priors |= dict.fromkeys(["sigma", "group_sd[g]", "group_sd[g:x]"], "Exponential(1)")
    fit = bc.fit(bc.Regression(SLOPES, priors=priors), data, "exact", seed=1)
    (sigma, first, second), rho = rng.exponential(size=(3, count)), 2 * rng.beta(2, 2, count) - 1
    x, y, same = data.x.to_numpy(), data.y.to_numpy(), np.equal.outer(*[data.g.to_numpy(int)] * 2)
    parts = np.array([np.eye(24), same, same * np.outer(x, x), same * np.add.outer(x, x)])
    whole = np.tensordot(np.c_[sigma**2, first**2, second**2, rho * first * second], parts, 1)
    whole += 4 * (1 + np.outer(x, x))
    solved = np.linalg.solve(whole, y)
    heights = -(np.linalg.slogdet(whole)[1] + solved @ y + 24 * np.log(2 * np.pi)) / 2
    weights = special.softmax(heights)
    error = 4 * np.sqrt(weights @ weights)
    drawn = {"sigma": sigma, "group_sd[g]": first, "group_sd[g:x]": second}
    for label, values in (drawn | {"group_corr[g, g:x]": rho, "coef[x]": 4 * solved @ x}).items():
        row = fit.summary().loc[label]
        assert row["mean"] == pytest.approx(weights @ values, abs=error * row["sd"])
    assert weights @ (rho < fit.summary().lower["group_corr[g, g:x]"]) == pytest.approx(
        0.025, abs=error / 5
    )
    expected = special.logsumexp(heights) - np.log(count)
    assert fit.diagnostics["log_evidence"] == pytest.approx(expected, abs=error)


def test_the_interpolant_and_shared_nodes_change_nothing(monkeypatch):
    target = bc.Regression("y ~ x + (1 | g) + (1 | h) + (1 | top)").bind(table(900, 60, 25))
    monkeypatch.setattr(mixed, "CHEAP_NODE", np.inf)
    direct = target.exact()
    monkeypatch.setattr(mixed, "CHEAP_NODE", 0)
    monkeypatch.setattr(mixed, "DRAWS_WORK", 0)
    interpolated, (mean, sd) = target.exact(), direct.moments()
    assert (
        np.abs(np.array(interpolated.moments()) - [mean, sd]) / sd
    ).max() < 2 * mixed.LARGEST_ERROR
    draws = interpolated.draws(8000, np.random.default_rng(0))
    assert (np.abs(draws.mean(axis=0) - mean) < 4.5 * sd / 8000**0.5).all()
    np.testing.assert_allclose(draws.std(axis=0), sd, rtol=0.06)


def test_calendar_years_predict_as_centred_ones_do_and_survive_saving(tmp_path):
    data = table()
    new = pd.DataFrame({"x": [-1.0, 2.0, 2.0], "g": ["0", "3", "unseen"]})
    centred, raw = (
        bc.fit(bc.Regression(SLOPES), data.assign(x=data.x + at), seed=1) for at in (0, 2010)
    )
    assert (raw.method, raw.verdict) == ("exact", "trusted")
    raw.save(tmp_path / "fit.nc")
    found = bc.load(tmp_path / "fit.nc").predict(new.assign(x=new.x + 2010))
    np.testing.assert_allclose(
        found[["mean", "sd"]], centred.predict(new)[["mean", "sd"]], atol=0.02
    )
