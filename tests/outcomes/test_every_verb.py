"""Every family and row key, declared, through the verbs that need no compiling."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import bayescheck as bc
from bayescheck.density.density import Density
from bayescheck.errors import InputError
from bayescheck.report.outcome_plots import kaplan_meier
from benchmarks.outcome_cases import CASES, outcomes

TABLE = outcomes(60)


def declared(name, right="x", **more):
    outcome, keys = CASES[name]
    return bc.Regression(f"{outcome} ~ {right}", **keys | more)


@pytest.mark.parametrize("name", CASES)
def test_an_exact_fit_predicts_its_own_draws_and_survives_a_file(name, tmp_path):
    fit, new = bc.fit(declared(name, "1"), TABLE, "exact", seed=1), TABLE[:1]
    assert fit.verdict == "trusted"
    predicted, draws = fit.predict(new).iloc[0], fit.predict_draws(new, 20_000)[:, 0]
    if fit.target.family.predicts_classes:
        found, draws = predicted["p[1]"], draws == 1
    else:
        found = predicted["mean"]
        assert (draws < predicted["lower"]).mean() < 0.03 > (draws > predicted["upper"]).mean()
    assert abs(found - draws.mean()) < 4 * draws.std() / len(draws) ** 0.5
    assert np.isfinite(bc.rank([fit]).table()["elpd_loo"]).all()
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_series_equal(bc.load(tmp_path / "fit.nc").predict(new).iloc[0], predicted)


def tobit(t, eta, sigma):
    y = t["floored"]
    return np.where(y == 0, stats.norm.logcdf(0, eta, sigma), stats.norm.logpdf(y, eta, sigma))


def lifetimes(t, eta, shape):
    time = stats.weibull_min(shape, scale=np.exp(eta))
    return np.where(t["alive"], time.logsf(t["time"]), time.logpdf(t["time"]))


def truncated(t, eta, sigma):
    return stats.truncnorm.logpdf(t["above"], -eta / sigma, np.inf, eta, sigma)


def hurdle(t, eta, zero):
    counts = stats.poisson(np.exp(eta))
    above = (1 - zero) * counts.pmf(t["caught"]) / counts.sf(0)
    return np.log(np.where(t["caught"] > 0, above, zero))


def inflated(t, eta, zero):
    return np.log(
        zero * (t["caught"] == 0) + (1 - zero) * stats.poisson.pmf(t["caught"], np.exp(eta))
    )


def errors(t, eta, sigma):
    return stats.norm.logpdf(t["y"], eta, np.hypot(t["se"], sigma))


ORACLES = {
    "left_censored": tobit,
    "right_censored": lifetimes,
    "truncated": truncated,
    "hurdle_poisson": hurdle,
    "zero_inflated_poisson": inflated,
    "se and sigma": errors,
}


@pytest.mark.parametrize("name", ORACLES)
def test_the_highest_likelihood_is_that_of_scipys_densities(name):
    def loss(at):
        return -ORACLES[name](TABLE, at[0] + at[1] * TABLE["x"], at[2]).sum()

    limits = [(-3, 3), (-3, 3), (0.01, 0.99 if "poisson" in name else 5)]
    best = optimize.minimize(loss, [0.5, 0.5, 0.5], bounds=limits, method="Nelder-Mead")
    assert declared(name).bind(TABLE).maximum_likelihood() == (
        pytest.approx(-best.fun, abs=1e-3),
        3,
    )


@pytest.mark.parametrize("name", ["ordinal", "right_censored"])
def test_the_compiled_posterior_of_weighted_rows_is_the_exact_one(name):
    model = declared(name, weights="copies")
    result = bc.compare(model, TABLE, ["exact", "importance"], seed=1)
    assert result["importance"].verdict == "trusted"
    density = Density(model.bind(TABLE).plain())
    point = np.random.default_rng(0).normal(0, 0.3, (1, density.size))
    steps = 1e-6 * np.eye(density.size)
    slopes = (density(point + steps)[0] - density(point - steps)[0]) / 2e-6
    np.testing.assert_allclose(density(point)[1][0], slopes, rtol=1e-5)


@pytest.mark.parametrize(
    ("formula", "keys"),
    [
        ("y ~ scale(x) * passed + (1 | site)", {}),
        ("grade ~ x", {"family": "ordinal"}),
        ("time ~ x", CASES["right_censored"][1]),
    ],
)
def test_a_weight_is_the_row_written_that_many_times(formula, keys):
    table = TABLE.assign(copies=np.r_[0, TABLE["copies"][1:]])
    long = table.loc[table.index.repeat(table["copies"])].reset_index(drop=True)
    fits = [
        bc.fit(bc.Regression(formula, **keys, **more), rows, "exact", seed=1)
        for rows, more in ((table, {"weights": "copies"}), (long, {}))
    ]
    assert fits[0].target.description.priors == fits[1].target.description.priors
    pd.testing.assert_frame_equal(*(fit.summary() for fit in fits), atol=1e-3)
    figures = ["elpd_loo", "elpd_loo_se", "log_evidence"]
    np.testing.assert_allclose(*(bc.rank([fit]).table()[figures] for fit in fits), rtol=1e-4)


def test_folds_and_effects_count_each_copy():
    long = TABLE.loc[TABLE.index.repeat(TABLE["copies"])].reset_index(drop=True)
    model = bc.Regression("y ~ x + passed")
    fits = [bc.fit(model.but(weights="copies"), TABLE, seed=1), bc.fit(model, long, seed=1)]
    ranked = (bc.rank([fit], validation="kfold", folds=3, seed=1).table() for fit in fits)
    np.testing.assert_allclose(*(each["elpd_validation"] for each in ranked), rtol=1e-4)
    np.testing.assert_allclose(*(fit.effects("x", [0]).frame["mean"] for fit in fits), rtol=1e-4)


def test_lognormal_is_the_normal_model_of_the_log():
    models = declared("lognormal", "x + (1 | site)"), bc.Regression("log(cost) ~ x + (1 | site)")
    fits = [bc.fit(model, TABLE, "exact", seed=1) for model in models]
    pd.testing.assert_frame_equal(*(fit.summary() for fit in fits), atol=1e-4)
    own, of_logs = (bc.rank([fit]).table()[["elpd_loo", "log_evidence"]].to_numpy() for fit in fits)
    np.testing.assert_allclose(own, of_logs - np.log(TABLE["cost"]).sum(), atol=1e-3)


def test_known_errors_give_the_precision_weighted_mean_and_its_evidence():
    fit = bc.fit(declared("se", "1", priors={"intercept": "Normal(0, 2)"}), TABLE, seed=1)
    precision = (TABLE["se"] ** -2).sum() + 1 / 4
    expected = (TABLE["estimate"] / TABLE["se"] ** 2).sum() / precision, precision**-0.5
    assert fit.method == "exact"
    assert fit.summary().loc["intercept", ["mean", "sd"]].tolist() == pytest.approx(expected)
    evidence = stats.multivariate_normal.logpdf(
        TABLE["estimate"], cov=np.diag(TABLE["se"] ** 2) + 4
    )
    assert bc.rank([fit]).table()["log_evidence"].iloc[0] == pytest.approx(evidence)


def test_stated_cutpoints_are_independent_given_their_order():
    fit = bc.fit(declared("ordinal, stated", "1"), TABLE, "exact", seed=1)
    low, high = np.meshgrid(*[np.linspace(-4, 4, 801)] * 2)
    chances = np.diff(special.expit([low, high]), axis=0, prepend=0, append=1).clip(0)
    joint = np.prod(chances.T ** np.bincount(TABLE["grade"]), axis=-1).T
    joint *= 2 * stats.norm.pdf(low, 0, 2) * stats.norm.pdf(high, 0, 2) * 0.01**2
    means = [np.average(each, weights=joint) for each in (low, high)]
    assert fit.summary()["mean"].tolist() == pytest.approx(means, abs=1e-3)
    assert bc.rank([fit]).table()["log_evidence"].iloc[0] == pytest.approx(np.log(joint.sum()))


@pytest.mark.parametrize("name", ["ordinal", "gamma", "right_censored", "se"])
def test_no_unit_or_origin_moves_a_default_fit(name):
    moved = TABLE.assign(x=2000 + 7 * TABLE["x"])
    moved[["cost", "time", "estimate", "se"]] *= 1e4
    one, other = (bc.fit(declared(name), t, seed=1).predict(t[:2]) for t in (TABLE, moved))
    np.testing.assert_allclose(one * (1 if name == "ordinal" else 1e4), other, rtol=5e-3)


def test_survival_is_the_share_of_uncensored_draws_that_last():
    fit, new = bc.fit(declared("right_censored"), TABLE, seed=1), {"x": [-1.0, 1.0]}
    lasting = (fit.predict_draws(new, 20_000)[..., None] > [0, 1, 3]).mean(axis=0).ravel()
    np.testing.assert_allclose(fit.survival(new, [0, 1, 3])["mean"], lasting, atol=4 * 0.5 / 141)
    times, found = kaplan_meier(TABLE["time"], ~TABLE["alive"], np.ones(60), np.zeros(60))
    known = stats.ecdf(stats.CensoredData.right_censored(TABLE["time"], TABLE["alive"]))
    np.testing.assert_allclose(found, known.sf.evaluate(times))


def test_a_simulated_table_is_censored_anew_and_has_a_row_for_each_copy():
    target = declared("left_censored", weights="copies").bind(TABLE)
    again = target.simulate(np.random.default_rng(1)).refitted
    assert len(again.y) == TABLE["copies"].sum() and again.y.min() == 0
    np.testing.assert_array_equal(again.keywords["censored"] != 0, again.y == 0)


def test_hidden_states_refuse_the_row_keys_that_they_would_ignore():
    with pytest.raises(InputError, match="do not take `weights`"):
        bc.Mixture("y ~ 1", weights="copies").bind(TABLE)


def test_labels_take_their_order_from_the_table_or_the_model():
    words = ["low", "mid", "high"]
    table = TABLE.assign(grade=np.array(words)[TABLE["grade"]])
    ordered = table.astype({"grade": pd.CategoricalDtype(words, ordered=True)})
    for target in declared("ordinal").bind(ordered), declared("ordinal", order=words).bind(table):
        assert target.layout.labels == ("coef[x]", "cutpoint[low|mid]", "cutpoint[mid|high]")
    with pytest.raises(InputError, match="no order"):
        declared("ordinal").bind(table)


@pytest.mark.parametrize(
    ("formula", "keys", "message"),
    [
        ("spent ~ x", {"family": "gamma"}, r"has 0 in row \d+.*hurdle_gamma"),
        ("I(n / 12) ~ x", {"family": "beta"}, "has 1 in row 1.*beta_binomial"),
        ("y ~ x", {"truncated": {"lower": 0}}, "in row .*rule out"),
        ("seen ~ x", {"family": "poisson", "truncated": {"lower": 0}}, "lower = 1"),
        ("y ~ x", {"weights": "x"}, "zero or more"),
        ("y ~ x", {"right_censored": "copies"}, "0 and 1"),
        ("y ~ x", {"link": "probit"}, "takes the link"),
        ("cost ~ x", {"family": "gamma", "se": "se"}, "normal and student_t"),
        ("grade ~ x", {"family": "ordinal", "order": [0, 1]}, "leaves out"),
        ("grade ~ x", {"family": "cumulative"}, "Did you mean 'ordinal'"),
        ("cbind(hits, n - hits) ~ x", {}, "trials ="),
        ("hits | trials(n) ~ x", {}, "trials ="),
        ("Surv(time, alive) ~ x", {}, "right_censored"),
        ("y ~ ns(x, 3)", {}, r"cr\(x"),
    ],
)
def test_what_cannot_be_is_refused_with_what_to_write(formula, keys, message):
    with pytest.raises(InputError, match=message):
        bc.Regression(formula, **keys).bind(TABLE)


def test_an_exact_fit_of_censored_rows_passes_calibration():
    with ThreadPoolExecutor(1) as pool:
        model = declared("right_censored", "1", family="exponential")
        found = bc.calibrate(model, TABLE, "exact", replicates=60, seed=1, executor=pool)
    assert found.fit_verdicts == {"trusted": 60}
    assert found.verdict.reasons[0].startswith("No test failed")
