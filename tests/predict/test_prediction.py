import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayescheck as bc
from bayescheck.families.numeric import COLUMNS

MODELS = {
    "normal": bc.Regression("y ~ x + arm + (1 | site)"),
    "student_t": bc.Regression("y ~ x + arm", family="student_t", priors={"nu": 4}),
    "bernoulli": bc.Regression("cured ~ x + (1 | site)", family="bernoulli"),
    "binomial": bc.Regression("hits ~ x + arm", family="binomial", trials="n"),
    "negative_binomial": bc.Regression("visits ~ x + (1 | site)", family="negative_binomial"),
    "categorical": bc.Regression("kind ~ x + (1 | site)", family="categorical"),
}


def peak_bytes(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_the_worked_example():
    model = bc.Regression("y ~ 0 + x", priors={"coef": "Normal(0, 1)", "sigma": 1})
    found = bc.fit(model, {"x": [1, 2], "y": [2, 3]}, "exact").predict({"x": [3]}).iloc[0]
    expected = [4, 2.5**0.5, 1.5**0.5, 1]
    expected += [*stats.norm.interval(0.95, 4, 2.5**0.5), *stats.norm.interval(0.95, 4, 1.5**0.5)]
    assert list(found.index) == list(COLUMNS)
    assert found.to_numpy() == pytest.approx(expected, abs=1e-9)


def flat_fit(data):
    priors = {"intercept": "Flat()", "coef": "Flat()", "sigma": "HalfFlat()"}
    return bc.fit(bc.Regression("y ~ x", priors=priors), data, "exact", seed=1)


def test_flat_priors_give_students_interval(trial):
    data, row = trial[:12], np.array([1, 2.5])
    design = np.column_stack([np.ones(12), data.x])
    weights, (squares,), *_ = np.linalg.lstsq(design, data.y)
    # A flat prior on sigma, rather than on its logarithm, costs one degree of freedom.
    freedom, leverage = 12 - 2 - 1, row @ np.linalg.inv(design.T @ design) @ row
    new = stats.t(freedom, row @ weights, np.sqrt(squares / freedom * (1 + leverage)))
    mean = stats.t(freedom, row @ weights, np.sqrt(squares / freedom * leverage))
    found = flat_fit(data).predict({"x": [2.5]}, level=0.9).iloc[0]
    assert found[["sd", "sd_epistemic"]].tolist() == pytest.approx([new.std(), mean.std()], 1e-6)
    assert found["lower":].tolist() == pytest.approx(
        [*new.interval(0.9), *mean.interval(0.9)], 1e-6
    )


def test_a_variance_that_does_not_exist_is_infinite(trial):
    found = flat_fit(trial[:5]).predict({"x": [0.0]})
    assert np.isinf(found[["sd", "sd_epistemic", "sd_aleatoric"]]).all(axis=None)
    assert np.isfinite(found[["mean", "lower", "upper"]]).all(axis=None)
    assert "too heavy" in found.attrs["notes"][0]


def test_a_coin_predicts_its_beta_binomial():
    fit = bc.fit(bc.Coin(heads=7, trials=10, priors={"theta": "Beta(2, 2)"}), method="exact")
    found = fit.predict({"trials": [40]}).iloc[0]
    flips, theta = stats.betabinom(40, 9, 5), stats.beta(9, 5)
    assert found[["mean", "sd", "sd_epistemic"]].tolist() == pytest.approx(
        [9 / 14, flips.std() / 40, theta.std()], abs=1e-9
    )
    ends = [*np.divide(flips.interval(0.95), 40), *theta.interval(0.95)]
    assert found["lower":].tolist() == pytest.approx(ends, abs=1e-9)


def test_intervals_cover_95_percent_of_new_data():
    """With parameters drawn from the prior, coverage is exactly the level on average."""
    rng, repeats = np.random.default_rng(4), 200
    priors = {"intercept": "Normal(0, 1)", "coef": "Normal(0, 1)", "sigma^2": "InverseGamma(3, 2)"}
    model, covered = bc.Regression("y ~ x", conjugate=True, priors=priors), []
    for _ in range(repeats):
        sigma, x = np.sqrt(2 / rng.gamma(3)), rng.normal(size=6) * [1, 1, 1, 1, 1, 3]
        mean = sigma * (rng.normal() + rng.normal() * x)
        y = rng.normal(mean, sigma)
        row = bc.fit(model, {"x": x[:5], "y": y[:5]}, "exact", seed=1).predict({"x": x[5:]}).iloc[0]
        covered.append([row.lower < y[5] < row.upper, row.mean_lower < mean[5] < row.mean_upper])
    assert np.mean(covered, axis=0) == pytest.approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / repeats))


@pytest.mark.parametrize("method", ["exact", "nuts", "advi", "fullrank_advi", "importance", "map"])
def test_any_number_of_rows_without_an_outcome_from_any_method(method, trial):
    model = bc.Regression("y ~ x")
    fit, exact = (bc.fit(model, trial[:16], name, seed=1) for name in (method, "exact"))
    for count in 1, 16, 18:
        new = pd.DataFrame({"x": np.linspace(2, -2, count)})
        found, truth = fit.predict(new), exact.predict(new)
        assert found.index.equals(new.index)
        # 0.3 sd is where a fit's mean stops being worth any trust.
        assert ((found["mean"] - truth["mean"]).abs() < 0.3 * truth["sd_epistemic"]).all()


@pytest.mark.parametrize("family", MODELS)
def test_a_row_does_not_depend_on_the_others(family, trial, invented):
    fit = invented(MODELS[family], trial)
    new = trial[:9].assign(site=["a", "new", "b", "b", "other", "new", "c", "d", "a"])
    alone = pd.concat([fit.predict(new[at : at + 1]) for at in range(9)])
    pd.testing.assert_frame_equal(fit.predict(new), alone, rtol=1e-11)
    pd.testing.assert_frame_equal(fit.predict(new.iloc[[3, 0, 3, 3]]), alone.iloc[[3, 0, 3, 3]])


def test_a_missing_input_gives_a_blank_row_in_its_place(trial, invented):
    new = pd.DataFrame({"x": [1, None, 2, 3], "arm": ["low", "low", "high", "NA"]}, list("bbac"))
    with pytest.warns(UserWarning, match="2 of 4 rows miss an input"):
        found = invented(MODELS["student_t"], trial).predict(new)
    assert list(found.index) == list("bbac")
    assert found.isna().sum(axis=1).tolist() == [0, 8, 0, 8]
    assert found.attrs["blank_rows"] == 2


def test_an_unseen_category_is_refused_and_an_unseen_group_is_wider(trial, invented):
    fit = invented(MODELS["normal"], trial)
    with pytest.raises(bc.InputError, match=r"'arm'.*'huge'"):
        fit.predict({"x": 0, "arm": ["huge"], "site": "a"})
    found = fit.predict({"x": 0, "arm": "high", "site": ["elsewhere"]}).iloc[0]
    named = fit.target.layout.unpack(fit.posterior.draws)
    variance = named["intercept"].var() + (named["group_sd"] ** 2).mean()
    assert found["sd_epistemic"] == pytest.approx(np.sqrt(variance))


def test_chances_are_under_the_right_labels(trial, invented):
    model = bc.Regression("kind ~ 1", family="categorical")
    found = invented(model, trial, 1, intercept=[1, 2]).predict(trial[:2])
    assert list(found) == ["p[ant]", "p[moth]", "p[zebra]"]
    assert found.iloc[1].tolist() == pytest.approx(special.softmax([0, 1, 2]))
    model = bc.Regression("cured ~ 1", family="bernoulli", success="no")
    found = invented(model, trial, 1, intercept=5).predict(trial[:1]).iloc[0]
    assert found["mean"] == found["p[no]"] == pytest.approx(special.expit(5))
    assert found[["lower", "upper", "p[yes]"]].tolist() == pytest.approx([1, 1, special.expit(-5)])


def test_a_binomial_row_without_trials_is_one_trial(trial, invented):
    fit, new = invented(MODELS["binomial"], trial), {"x": 0, "arm": "low"}
    found = fit.predict(new | {"n": [1, None, 100]})
    assert (
        found.iloc[0].tolist() == found.iloc[1].tolist() == pytest.approx(fit.predict(new).iloc[0])
    )
    assert found["sd_aleatoric"][2] == pytest.approx(found["sd_aleatoric"][0] / 10)


@pytest.mark.parametrize("trials", ["hits + misses", "`n`"])
def test_columns_that_only_count_trials_may_be_left_out(trials, trial, invented):
    model = MODELS["binomial"].but(trials=trials)
    fit, new = invented(model, trial.assign(misses=trial.n - trial.hits)), {"x": 0, "arm": "low"}
    one_trial = fit.predict(new | {"hits": 0, "misses": 1, "n": 1})
    pd.testing.assert_frame_equal(fit.predict(new), one_trial)


def test_trials_that_are_also_an_offset_are_needed(trial, invented):
    fit = invented(MODELS["binomial"].but(offset="log(n)"), trial)
    with pytest.raises(bc.InputError, match=r"lack a column.*'n'"):
        fit.predict({"x": 0, "arm": "low"})


def test_training_rows_keep_their_positions(trial, invented):
    fit = invented(MODELS["student_t"], trial.assign(y=trial.y.mask(trial.index == 1)), 1)
    assert fit.predict().index[:3].tolist() == [0, 2, 3]
    assert "one point" in fit.predict().attrs["notes"][0]


def test_45000_rows_of_four_classes_fit_in_a_gigabyte(invented):
    rng = np.random.default_rng(5)
    new = pd.DataFrame(rng.normal(size=(45_000, 12))).add_prefix("x")
    data = new[:200].assign(y=rng.choice(list("abcd"), 200))
    fit = invented(bc.Regression("y ~ .", family="categorical"), data)
    found, peak = peak_bytes(lambda: fit.predict(new))
    assert peak < 500e6
    pd.testing.assert_frame_equal(found[44_000:], fit.predict(new[44_000:]), rtol=1e-12)


def test_memory_does_not_grow_with_the_rows_but_for_the_result():
    rng = np.random.default_rng(6)
    new = pd.DataFrame(rng.normal(size=(200_000, 20))).add_prefix("x")
    fit = bc.fit(bc.Regression("y ~ ."), new[:500].assign(y=rng.normal(size=500)), "exact")
    (_, half), (_, whole) = (peak_bytes(lambda n=n: fit.predict(new[:n])) for n in (100_000, None))
    assert half + 9 * max(whole - half, 0) < 500e6


def test_the_worked_gaussian_process():
    priors = {"intercept": 0, "lengthscale": 1, "amplitude": 1, "sigma": 0}
    fit = bc.fit(bc.GP("y ~ x", priors=priors), {"x": [0], "y": [1]}, "exact")
    found, x = fit.predict({"x": [0, 1, 2]}), np.arange(3)
    assert found["mean"].tolist() == pytest.approx(np.exp(-(x**2) / 2), abs=1e-9)
    assert (found["sd"] ** 2).tolist() == pytest.approx(1 - np.exp(-(x**2)), abs=1e-9)


def test_a_gaussian_process_covers_95_percent_of_new_data():
    rng, repeats, covered = np.random.default_rng(7), 200, []
    model = bc.GP("y ~ x", priors={"intercept": 0, "lengthscale": 1, "amplitude": 1, "sigma": 0.3})
    for _ in range(repeats):
        x = rng.uniform(0, 6, 7)
        y = rng.multivariate_normal(
            0 * x, np.exp(-(np.subtract.outer(x, x) ** 2) / 2) + 0.09 * np.eye(7)
        )
        fit = bc.fit(model, {"x": x[:6], "y": y[:6]}, bc.Exact(draws=10), seed=1)
        row = fit.predict({"x": x[6:]}).iloc[0]
        covered.append(row.lower < y[6] < row.upper)
    assert np.mean(covered) == pytest.approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / repeats))


def test_a_latent_gaussian_process_predicts_at_and_between_its_inputs(invented):
    data = {"x": np.arange(10.0), "k": [0, 1, 3, 2, 5, 4, 2, 1, 0, 1]}
    fit = invented(bc.GP("k ~ x", family="poisson"), data, 300)
    found = fit.predict({"x": np.r_[data["x"], np.linspace(-2, 12, 490)]})
    assert np.isfinite(found).all(axis=None)
    assert (found >= 0).all(axis=None)
    at_inputs = np.exp(fit.target.latent(fit.posterior.draws, fit.target.table.frame).mean)
    assert found["mean"][:10].tolist() == pytest.approx(at_inputs.mean(axis=0), rel=1e-4)
