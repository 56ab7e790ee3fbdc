"""Each figure of a ranking, against someone else's answer or against brute force."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import bayescheck as bc
from bayescheck.assess import leave_one_out
from bayescheck.assess.evidence import bridge
from bayescheck.assess.pointwise import log_predictive, smooth
from bayescheck.assess.validation import Validation
from bayescheck.core.estimate import Estimate

FLAT = {"intercept": "Flat()", "coef": "Flat()"}


def line(count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=count)
    return pd.DataFrame({"x": x, "y": 1 + 2 * x + rng.normal(size=count)})


def only(model, frame, **keywords):
    return bc.rank({"model": model}, frame, seed=1, **keywords)


def brute_force(model, frame):
    target, every = model.bind(frame), np.arange(len(frame))
    fits = (bc.fit(target.refit(np.delete(every, row)), method="exact", seed=1) for row in every)
    rows = target.table.frame
    return np.concatenate(
        [log_predictive(fit, rows.iloc[[row]], target.y[[row]]) for row, fit in enumerate(fits)]
    )


def test_leave_one_out_matches_least_squares_refits():
    frame = line(12)
    design, y, expected = np.column_stack([np.ones(12), frame["x"]]), frame["y"].to_numpy(), []
    for row in range(12):
        others = np.delete(design, row, axis=0)
        covariance = np.linalg.inv(others.T @ others)
        mean = design[row] @ covariance @ others.T @ np.delete(y, row)
        sd = np.sqrt(1 + design[row] @ covariance @ design[row])
        expected.append(stats.norm.logpdf(y[row], mean, sd))
    ranking = only(bc.Regression("y ~ x", priors=FLAT | {"sigma": 1}), frame)
    np.testing.assert_allclose(ranking.pointwise()["model"], expected, rtol=1e-9)
    figures = ranking.table().loc["model"]
    assert figures["elpd_loo_se"] == pytest.approx(np.std(expected, ddof=1) * 12**0.5)
    assert np.isnan(figures["log_evidence"])
    assert any("improper" in note for note in ranking.notes)


def test_leave_one_out_by_quadrature_is_each_refits_ratio_of_evidences():
    model, frame = bc.Regression("y ~ x"), line(12)
    target = model.bind(frame)
    without = [target.refit(np.delete(np.arange(12), row)).exact() for row in range(12)]
    expected = [target.exact().log_evidence - refit.log_evidence for refit in without]
    np.testing.assert_allclose(only(model, frame).pointwise()["model"], expected, atol=1e-4)


def test_as_many_folds_as_rows_is_brute_force():
    model, frame = bc.Regression("y ~ x"), line(12)
    scores = only(model, frame, validation="kfold", folds=12).pointwise()["model"]
    np.testing.assert_allclose(scores, brute_force(model, frame))


def test_a_row_that_psis_cannot_leave_out_is_refitted():
    model, frame = bc.Regression("y ~ x"), line(30)
    frame.loc[0] = 9.0, 8.0
    expected = brute_force(model, frame)
    unmended = only(model, frame, method="nuts", max_refits=0)
    assert unmended.models[0].verdict == "caution"
    assert unmended.pointwise()["model"][0] > expected[0] + 2
    mended = only(model, frame, method="nuts")
    assert mended.models[0].verdict == "trusted"
    assert mended.table().loc["model", "refitted_rows"] == 1

    # The error of a mean of 4,000 densities, from as many independent refitted draws.
    refit = bc.fit(model.bind(frame).refit(np.arange(1, 30)), method=bc.Exact(draws=200_000))
    intercept, slope, sigma = refit.estimate.draws.T
    densities = stats.norm.pdf(8, intercept + 9 * slope, sigma)
    se = densities.std() / densities.mean() / 4000**0.5
    assert mended.pointwise()["model"][0] == pytest.approx(expected[0], abs=4 * se)
    assert abs(mended.pointwise()["model"][0] - expected[0]) < 2


def test_psis_and_stacking_match_arviz(study_table):
    import arviz as az

    models = {name: bc.Regression(f"y ~ {name}") for name in ("x", "w", "days")}
    fits = {name: bc.fit(model, study_table, "nuts", seed=1) for name, model in models.items()}
    theirs = {name: az.loo(fit.with_log_likelihood(), reff=1.0) for name, fit in fits.items()}
    compared, ours = az.compare(theirs, round_to="none"), bc.rank(fits, max_refits=0).table()
    assert list(ours.index) == list(compared.index)
    np.testing.assert_allclose(ours["elpd_loo"], compared["elpd"], rtol=1e-9)
    np.testing.assert_allclose(ours["p_loo"], compared["p"], rtol=1e-7)
    np.testing.assert_allclose(ours["weight"], compared["weight"], atol=2e-3)
    # ArviZ divides its variances by n, and R's loo, as here, by n - 1.
    np.testing.assert_allclose(ours["elpd_diff_se"] * (39 / 40) ** 0.5, compared["dse"], rtol=1e-7)


def test_equal_weights_are_reliable():
    smoothed = smooth(np.full((1000, 2), -1.0))
    assert smoothed.reliable.all()
    np.testing.assert_allclose(np.exp(smoothed.log_weights), 1e-3)


def test_a_sample_of_rows_gives_the_whole_score_within_its_error(monkeypatch):
    fit = bc.fit(bc.Regression("y ~ x"), line(600), "importance", seed=1)
    whole = bc.rank([fit], seed=1).table().iloc[0]
    for name, value in ("MOST_WEIGHTED", 500), ("SURPRISING", 20), ("SAMPLED", 150):
        monkeypatch.setattr(leave_one_out, f"{name}_ROWS", value)
    ranking = bc.rank([fit], seed=1)
    sampled = ranking.table().iloc[0]
    assert 0 < abs(sampled["elpd_loo"] - whole["elpd_loo"]) < 4 * sampled["elpd_loo_sampling_se"]
    assert sampled["elpd_loo_sampling_se"] < whole["elpd_loo_se"] / 20
    assert any("170 of 600 rows" in note for note in ranking.notes)


def test_a_new_groups_variance_is_integrated_out(study_table):
    priors = {"intercept": 1, "group_sd[site]": 0.8}
    target = bc.Regression("events ~ (1 | site)", family="poisson", priors=priors).bind(study_table)
    estimate = Estimate("independent", np.zeros((1, 500, target.layout.size)))
    fit = bc.Fit("given", target, estimate, bc.Verdict("trusted"), 0, 0)
    rows, counts = pd.DataFrame({"site": pd.Categorical(["new"] * 3)}), np.array([0.0, 3, 12])
    expected = [
        integrate.quad(
            lambda eta, y=y: stats.poisson.pmf(y, np.exp(eta)) * stats.norm.pdf(eta, 1, 0.8), -6, 6
        )[0]
        for y in counts
    ]
    np.testing.assert_allclose(log_predictive(fit, rows, counts), np.log(expected), atol=1e-3)


def test_aic_bic_and_dic_of_a_normal_regression(study_table):
    import statsmodels.formula.api as smf

    theirs = smf.ols("y ~ x + w + site", study_table).fit()
    ours = only(bc.Regression("y ~ x + w + site"), study_table).table().iloc[0]
    # statsmodels does not count sigma, unless it is told of one more parameter.
    assert ours["aic"] == pytest.approx(theirs.aic + 2)
    assert ours["bic"] == pytest.approx(theirs.info_criteria("bic", dk_params=1))
    known = only(bc.Regression("y ~ x + w", priors=FLAT | {"sigma": 1}), study_table).table()
    # Then the deviance is its least plus a χ² on 3 degrees of freedom, and DIC is AIC.
    assert known["dic"].item() == pytest.approx(known["aic"].item(), abs=4 * 2 * (6 / 4000) ** 0.5)


def test_maximum_likelihoods_match_statsmodels(study_table):
    import statsmodels.api as sm
    import statsmodels.formula.api as smf

    rng = np.random.default_rng(0)
    frame = study_table.assign(
        ok=(study_table["passed"] == "yes") * 1,
        misses=8 - study_table["hits"],
        mark=pd.factorize(study_table["grade"])[0],
        twice=2 * study_table["x"],
        wild=study_table["x"] + rng.standard_t(2, 40),
    )
    quiet, days = {"disp": 0, "maxiter": 500}, frame["days"]
    cases = [
        (bc.Regression("ok ~ x", family="bernoulli"), smf.logit("ok ~ x", frame).fit(**quiet)),
        (
            bc.Regression("grade ~ x + w", family="categorical"),
            smf.mnlogit("mark ~ x + w", frame).fit(**quiet),
        ),
        (
            bc.Regression("hits ~ x", family="binomial", trials="n"),
            smf.glm("hits + misses ~ x", frame, family=sm.families.Binomial()).fit(),
        ),
        (
            bc.Regression("events ~ x + twice", family="poisson", offset="log(days)"),
            smf.poisson("events ~ x", frame, exposure=days).fit(**quiet),
        ),
        (
            bc.Regression("events ~ w", family="negative_binomial"),
            smf.negativebinomial("events ~ w", frame).fit(**quiet),
        ),
    ]
    for model, theirs in cases:
        height, count = model.bind(frame).maximum_likelihood()
        assert 2 * count - 2 * height == pytest.approx(theirs.aic, abs=1e-4), model

    loss = np.abs(smf.quantreg("wild ~ x", frame).fit(p_tol=1e-10).resid).mean()
    ours = bc.Regression("wild ~ x", family="laplace").bind(frame).maximum_likelihood()
    assert ours == pytest.approx((-40 * (np.log(2 * loss) + 1), 3), abs=1e-4)
    height = stats.t.logpdf(frame["wild"], *stats.t.fit(frame["wild"])).sum()
    ours = bc.Regression("wild ~ 1", family="student_t").bind(frame).maximum_likelihood()
    assert ours == pytest.approx((height, 3), abs=1e-4)


def test_no_aic_without_a_fixed_count_of_parameters_or_a_maximum(study_table):
    models = [bc.Ridge("y ~ x + w"), bc.Regression("y ~ x + (1 | site)"), bc.GP("y ~ x")]
    table = bc.rank(models, study_table, seed=1).table()
    assert table[["aic", "bic"]].isna().all(axis=None)
    assert table[["elpd_loo", "log_evidence", "dic"]].notna().all(axis=None)
    saturated = only(bc.Regression("y ~ poly(x, 3)", priors={"sigma": "Gamma(4, 4)"}), line(4))
    assert np.isnan(saturated.table()["aic"].item())


@pytest.mark.parametrize(("method", "basis"), [("importance", "importance"), ("nuts", "bridge")])
def test_sampled_evidence_matches_the_exact_within_its_error(method, basis):
    model, frame = bc.Regression("y ~ x"), line(10)
    exact = only(model, frame).table().iloc[0]
    sampled = only(model, frame, method=method, max_refits=0).table().iloc[0]
    assert sampled["evidence_basis"] == f"{basis} sampling"
    assert abs(sampled["log_evidence"] - exact["log_evidence"]) < 3 * sampled["log_evidence_se"]
    assert sampled["log_evidence_se"] < 0.02


def test_the_bridges_error_is_calibrated():
    def evaluate(points):
        return 7 + stats.loggamma.logpdf(points, 1.5).sum(axis=1), None

    rng, repeats = np.random.default_rng(0), 200
    found = [
        bridge(evaluate, np.log(rng.gamma(1.5, size=(4, 300, 5))), rng) for _ in range(repeats)
    ]
    scores = np.array([(each.log - 7) / each.se for each in found])
    assert abs(scores.mean()) < 4 / repeats**0.5
    assert abs(scores.std() - 1) < 4 / (2 * repeats) ** 0.5


def test_a_coins_evidence_is_that_of_its_sequence():
    flat, firm = bc.Coin(7, 3), bc.Coin(7, 3, priors={"theta": "Beta(2, 2)"})
    table = bc.rank({"flat": flat, "firm": firm}).table()
    assert table.loc["flat", "log_evidence"] == pytest.approx(special.betaln(8, 4))
    assert table.loc["firm", "elpd_loo"] == pytest.approx(7 * np.log(8 / 13) + 3 * np.log(4 / 13))
    assert table.loc["firm", "aic"] == pytest.approx(2 - 2 * (7 * np.log(0.7) + 3 * np.log(0.3)))


def test_a_coin_and_the_same_model_as_a_regression_have_a_bayes_factor_of_one(study_table):
    uniform = {"intercept": "Logistic(0, 1)"}
    models = [
        bc.Coin(heads="hits", trials="n"),
        bc.Regression("hits ~ 1", family="binomial", trials="n", priors=uniform),
    ]
    table = bc.rank(models, study_table, seed=1).table()
    assert np.ptp(table["log_evidence"]) > 50
    np.testing.assert_allclose(table["bayes_factor"], 1, rtol=1e-4)


@pytest.mark.parametrize("scheme", ["kfold", "split", "bootstrap", "rolling"])
def test_no_unit_is_on_both_sides_of_a_division(scheme):
    keys = np.random.default_rng(0).permutation(np.arange(120) // 3)
    plan = Validation.of(scheme, None, keys, seed=1, repeats=np.ones(len(keys)))
    for kept, left in plan.divisions():
        assert not set(keys[kept]) & set(keys[left])
        assert scheme != "rolling" or keys[kept].max() < keys[left].min()
    expected = {"kfold": 120, "split": 24, "bootstrap": 120, "rolling": 60}
    assert len(plan.scored) == expected[scheme]
