from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayescheck as bc
from bayescheck.assess.pointwise import log_predictive

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(3)
    kind = rng.integers(3, size=90)
    frame = pd.DataFrame(
        {
            "kind": np.array(["a", "b", "c"])[kind],
            "colour": np.array(["red", "green", "blue", "grey"])[rng.binomial(3, 0.35 + kind / 7)],
            "spots": np.where(rng.uniform(size=90) < 0.3 + kind / 5, "yes", "no"),
            "length": rng.normal(1000 + 3 * kind, 2 + kind),
            "mass": rng.normal(kind / 100, 0.01),
        }
    )
    frame.loc[[3, 8], "length"] = np.nan
    frame.loc[[8, 11], "colour"] = None
    return frame


def exact(formula, frame, **keywords):
    return bc.fit(bc.NaiveBayes(formula, **keywords), frame, "exact", seed=1)


def probabilities(fit, rows):
    return fit.predict(rows).filter(like="p[").to_numpy()


@pytest.mark.parametrize(("alpha", "class_alpha"), [(None, None), (0.3, 4.0)])
def test_probabilities_equal_scikit_learns(table, alpha, class_alpha):
    from sklearn.naive_bayes import CategoricalNB

    frame = table.dropna()
    codes = np.column_stack([pd.factorize(frame[name])[0] for name in ("colour", "spots")])
    counts = frame["kind"].value_counts().sort_index().to_numpy() + (class_alpha or 1)
    theirs = CategoricalNB(alpha=alpha or 1, class_prior=counts / counts.sum())
    fit = exact("kind ~ colour + spots", frame, alpha=alpha, class_alpha=class_alpha)
    expected = theirs.fit(codes, frame["kind"]).predict_proba(codes)
    np.testing.assert_allclose(probabilities(fit, frame), expected, rtol=1e-10)


def test_plain_density_less_exact_posterior_is_the_evidence(table, interpret):
    model = bc.NaiveBayes("kind ~ .", alpha=0.7, priors={"sigma^2[length]": "InverseGamma(3, 9)"})
    target = model.bind(table)
    plain, posterior = target.to_pymc(), target.exact()
    logp = plain.compile_logp(mode="FAST_COMPILE")
    without_jacobian = plain.compile_logp(jacobian=False, mode="FAST_COMPILE")
    blueprint = target.plain()
    ours, for_mode = interpret(blueprint), interpret(target.plain(jacobian=0.0))
    shapes = {name: value.shape for name, value in plain.initial_point().items()}
    ends = np.cumsum([np.prod(shape) for shape in shapes.values()])[:-1]
    for step in np.random.default_rng(0).normal(size=(3, len(blueprint.start))):
        point = blueprint.start + 2 * blueprint.spread * step
        parts = zip(shapes.items(), np.split(point, ends), strict=True)
        named = {name: part.reshape(shape) for (name, shape), part in parts}
        height, outputs = ours(point)
        assert height == pytest.approx(logp(named), rel=1e-10)
        assert for_mode(point)[0] == pytest.approx(without_jacobian(named), rel=1e-10)

        values = blueprint.finish(outputs[None])
        log_posterior = 0.0
        for name, law in posterior.laws.items():
            own = values[0, target.dag.places[name]]
            if law.vertex.levels:
                log_posterior += sum(map(stats.dirichlet.logpdf, own, law.concentration))
                continue
            (mu, sigma), strength = own.T, law.precision.ravel()
            log_posterior += stats.invgamma.logpdf(sigma**2, law.shape, scale=law.rate).sum()
            log_posterior += stats.norm.logpdf(mu, law.mean.ravel(), sigma / strength**0.5).sum()
        assert without_jacobian(named) - log_posterior == pytest.approx(posterior.log_evidence)
        of_priors = plain.compile_logp(plain.free_RVs, jacobian=False, mode="FAST_COMPILE")
        assert sum(target.log_priors(values).values())[0] == pytest.approx(of_priors(named))


def test_analytic_summaries_match_the_draws(table):
    posterior, count = bc.NaiveBayes("kind ~ .").bind(table).exact(), 100_000
    draws, (mean, sd) = posterior.draws(count, np.random.default_rng(0)), posterior.moments()
    assert np.abs((draws.mean(axis=0) - mean) / sd).max() < 4.5 / count**0.5
    assert np.abs(draws.std(axis=0) / sd - 1).max() < 4.5 * (2 / count) ** 0.5
    below = (draws < posterior.quantiles(np.array([0.1]))).mean(axis=0)
    assert np.abs(below - 0.1).max() < 4.5 * (0.09 / count) ** 0.5
    for column in 0, len(mean) - 7, len(mean) - 1:
        points = np.linspace(*posterior.quantiles(np.array([0.1, 0.8]))[:, column], 999)
        assert np.trapezoid(posterior.density(column, points), points) == pytest.approx(0.7, 1e-5)


def test_predictive_is_a_ratio_of_means_and_no_mean_of_ratios(table):
    target = bc.NaiveBayes("kind ~ .").bind(table.iloc[:15])
    posterior, rows = target.exact(), target.table.frame
    expected = target.family.mean(posterior.predictive(rows).mean[0])
    latent = target.latent(posterior.draws(100_000, np.random.default_rng(0)), rows)
    each, weights = target.family.mean(latent.mean), latent.weights[..., None]
    se = np.sqrt(np.sum(weights**2 * (each - expected) ** 2, axis=0))
    assert (np.abs(np.sum(weights * each, axis=0) - expected) < 4.5 * se).all()
    assert (np.abs(each.mean(axis=0) - expected) > 20 * se).any()


def test_a_missing_feature_is_marginalised(table):
    whole, fewer = exact("kind ~ .", table), exact("kind ~ spots + mass", table)
    expected = probabilities(fewer, table)
    blanked = table.assign(colour=None, length=np.nan)
    np.testing.assert_allclose(probabilities(whole, blanked), expected, rtol=1e-10)
    np.testing.assert_allclose(probabilities(whole, table[["spots", "mass"]]), expected, rtol=1e-10)
    assert whole.to_json()["rows"] == {"used": 90, "dropped": 0}


def test_leave_one_out_matches_refitting(table):
    fit = exact("kind ~ .", table.iloc[:20])
    target, every = fit.target, np.arange(20)
    refitted = [
        log_predictive(
            bc.fit(target.refit(np.delete(every, row)), method="exact"),
            target.table.frame.iloc[[row]],
            target.y[[row]],
        )[0]
        for row in every
    ]
    np.testing.assert_allclose(fit.estimate.exact.leave_one_out(), refitted, rtol=1e-8, atol=1e-12)


def test_methods_agree_with_the_exact_posterior(table):
    model = bc.NaiveBayes("kind ~ .", alpha=2)
    result = bc.compare(model, table, ["exact", "nuts", "advi", "map"], seed=1)
    assert result["nuts"].verdict == "trusted"
    assert 0 < result["advi"].diagnostics["kl_elbo_gap"] < np.inf
    modes = [result[name].summary()["mode"] for name in ("map", "exact")]
    np.testing.assert_allclose(*modes, rtol=1e-6)


@pytest.mark.parametrize("formula", ["kind ~ colour", "kind ~ length", "kind ~ 1"])
def test_one_kind_of_feature_is_enough(table, formula):
    result = bc.compare(bc.NaiveBayes(formula), table, ["exact", "importance"], seed=1)
    sampled, known = result["importance"].diagnostics, result["exact"].diagnostics
    assert abs(sampled["log_evidence"] - known["log_evidence"]) < 4 * sampled["log_evidence_se"]


def test_a_saved_fit_predicts_the_same(table, tmp_path):
    fit = exact("kind ~ .", table, alpha=0.5)
    fit.save(tmp_path / "fit.nc")
    loaded = bc.load(tmp_path / "fit.nc")
    np.testing.assert_array_equal(probabilities(loaded, table), probabilities(fit, table))
    assert loaded.target.description == fit.target.description


def test_units_do_not_change_the_probabilities(table):
    rescaled = table.assign(length=table["length"] * 1e6 - 3e11)
    before, after = (probabilities(exact("kind ~ .", rows), rows) for rows in (table, rescaled))
    np.testing.assert_allclose(after, before, rtol=1e-7)


def test_two_values_are_labels_and_one_value_is_left_out(table):
    coded = table.assign(spots=(table["spots"] == "yes").astype(int), batch=7)
    fit = exact("kind ~ .", coded)
    expected = probabilities(exact("kind ~ .", table), table)
    np.testing.assert_allclose(probabilities(fit, coded), expected, rtol=1e-10)
    assert "'batch'" in fit.target.description.notes[0]


def test_the_shipped_model_tells_penguins_apart():
    fit = bc.fit(bc.read_model(ROOT / "models" / "naive_bayes.toml"), seed=1)
    assert fit.method == "exact"
    assert (fit.estimate.exact.leave_one_out() > np.log(0.5)).mean() > 0.95


@pytest.mark.parametrize(
    ("formula", "keywords", "message"),
    [
        ("kind ~ colour * spots", {}, "plain columns"),
        ("kind ~ log(length)", {}, "plain columns"),
        ("mass ~ colour", {}, "2 to 50 classes"),
        ("kind ~ name", {}, "another label in every row"),
        ("kind ~ day", {}, "holds dates"),
        ("kind ~ mass", {"alpha": 0}, "greater than 0"),
        ("kind ~ mass", {"priors": {"mu": "Laplace(0, 1)"}}, "takes Normal"),
        ("kind ~ mass", {"priors": {"mu[mas]": "Normal(0, 1)"}}, r"Did you mean 'mu\[mass\]'"),
    ],
)
def test_bad_input_is_refused(table, formula, keywords, message):
    frame = table.assign(
        name=[f"bird {chr(65 + at % 26)}{chr(97 + at // 26)}" for at in range(90)],
        day=pd.date_range("2020-01-01", periods=90),
    )
    with pytest.raises(bc.InputError, match=message):
        exact(formula, frame, **keywords)


def test_a_simulation_draws_the_features_too_and_keeps_the_gaps(table):
    target = bc.NaiveBayes("kind ~ .").bind(pd.concat([table] * 50, ignore_index=True))
    drawn = target.simulate(np.random.default_rng(0))
    assert drawn.refitted.table.frame.isna().equals(target.table.frame.isna())
    mean, sd = drawn.refitted.exact().moments()
    assert (np.abs(mean - drawn.values[0]) <= 4.5 * sd).all()
