import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayescheck as bc
from bayescheck.assess.pointwise import log_predictive


def chain(count, seed=0, gap=3.0):
    rng, state = np.random.default_rng(seed), np.zeros(count, int)
    for at in range(1, count):
        state[at] = state[at - 1] if rng.uniform() < 0.8 else rng.integers(2)
    x = rng.normal(size=count)
    columns = {"y": rng.normal(gap * state), "count": rng.poisson(2 + 6 * state)}
    return pd.DataFrame({"t": np.arange(count), "x": x, "state": state + 1} | columns)


def at_a_point(target, interpret):
    """The log likelihood, the values, and those by name."""
    blueprint = target.plain(jacobian=0.0)
    step = np.random.default_rng(0).normal(0, 0.3, len(blueprint.start))
    height, outputs = interpret(blueprint)(blueprint.start + step)
    values = blueprint.finish(outputs[None])
    prior = sum(target.log_priors(values).values())[0]
    return height - prior, values, target.layout.unpack(values[0])


def hmmlearns(named):
    from hmmlearn.hmm import GaussianHMM

    model = GaussianHMM(len(named["sigma"]))
    model.startprob_, model.transmat_ = named["initial"], named["transition"]
    model.means_, model.covars_ = named["intercept"][:, None], named["sigma"][:, None] ** 2
    return model


@pytest.fixture(scope="module")
def fit():
    return bc.fit(bc.HMM("y ~ 1", time="t"), chain(200), seed=1)


def test_a_mixture_equals_scikit_learns(interpret):
    from sklearn.mixture import GaussianMixture

    target = bc.Mixture("y ~ 1", states=3).bind(chain(50))
    found, values, named = at_a_point(target, interpret)
    model, y = GaussianMixture(3, covariance_type="spherical"), target.y[:, None]
    model.weights_, model.means_ = named["share"], named["intercept"][:, None]
    model.precisions_cholesky_ = 1 / named["sigma"]
    assert (np.diff(named["intercept"]) > 0).all()
    assert found == pytest.approx(model.score_samples(y).sum())
    np.testing.assert_allclose(target.decode(values).filter(like="p["), model.predict_proba(y))


def test_an_hmm_equals_hmmlearns_on_shuffled_sequences(interpret):
    frame = chain(300).assign(id=np.repeat(["a", "b", "c"], [150, 1, 149]))
    shuffled = frame.sample(frac=1, random_state=0)
    target = bc.HMM("y ~ 1", states=3, time="t", by="id").bind(shuffled)
    found, values, named = at_a_point(target, interpret)
    model, data = hmmlearns(named), (frame[["y"]], [150, 1, 149])
    assert found == pytest.approx(model.score(*data))
    states = target.decode(values).set_axis(shuffled.index).sort_index()
    np.testing.assert_allclose(states.filter(like="p["), model.predict_proba(*data), atol=1e-10)
    np.testing.assert_array_equal(states["most_likely"], model.predict(*data) + 1)
    ahead = target.family.log_likelihoods(target.y, target.latent(values, target.table.frame))
    assert ahead.sum() == pytest.approx(found)


def test_a_gap_is_a_step_with_nothing_seen(interpret):
    frame = chain(8).assign(t=pd.date_range("2024-01-01", periods=8, freq="MS"))
    blank = frame.assign(y=frame.y.mask(frame.index.isin([3, 4])))
    for model, table in (bc.HMM("y ~ x", time="t"), blank.dropna()), (bc.HMM("y ~ x"), blank):
        target = model.bind(table)
        found, values, named = at_a_point(target, interpret)
        ahead = named["initial"]
        for row in blank.itertuples():
            mean = named["intercept"] + named["coef"][0] * row.x
            seen = 1 if np.isnan(row.y) else stats.norm.pdf(row.y, mean, named["sigma"])
            ahead = ahead * seen @ named["transition"]
        assert found == pytest.approx(np.log(ahead.sum()))
        assert len(target.decode(values)) == len(table)


def test_the_density_is_pymcs_with_its_gradient_and_symmetry(interpret):
    target = bc.HMM(["y ~ x", "sigma ~ x"], states=3).bind(chain(12))
    model, blueprint = target.to_pymc(), target.plain()
    density, rng = interpret(blueprint, gradient=True), np.random.default_rng(0)
    point, way = blueprint.start + rng.normal(0, 0.2, (2, len(blueprint.start)))
    height, _, slope = density(point)
    shapes = {name: own.shape for name, own in model.initial_point().items()}
    parts = np.split(point, np.cumsum([int(np.prod(own)) for own in shapes.values()])[:-1])
    named = {name: part.reshape(shapes[name]) for name, part in zip(shapes, parts, strict=True)}
    assert height == pytest.approx(model.compile_logp(mode="FAST_COMPILE")(named))
    rise = density(point + 1e-6 * way)[0] - density(point - 1e-6 * way)[0]
    assert slope @ way == pytest.approx(rise / 2e-6, rel=1e-5)
    assert density(blueprint.exchangeable.swap(0, 2) @ point)[0] == pytest.approx(height)


@pytest.mark.parametrize(("formula", "family"), [("y ~ x", "normal"), ("count ~ 1", "poisson")])
def test_the_enumerated_evidence_is_the_priors_mean_likelihood(formula, family):
    target = bc.HMM(formula, family=family, time="t").bind(chain(6, seed=3).drop(index=[2, 4]))
    values = target.prior_draws(200_000, np.random.default_rng(0))
    each = target.family.log_likelihoods(target.y, target.latent(values, target.table.frame))
    ratios = np.exp(each.sum(axis=1) - target.exact().log_evidence)
    assert abs(ratios.mean() - 1) < 4.5 * ratios.std() / len(ratios) ** 0.5 < 0.3


@pytest.mark.parametrize("kind", [bc.Mixture, bc.HMM])
def test_nuts_matches_exact(kind):
    model = kind("y ~ 1", priors={"intercept": "Normal(2, 3)", "sigma": "Gamma(20, 20)"})
    result = bc.compare(model, chain(12, seed=3, gap=5), ["exact", "nuts"], seed=1)
    assert (result.reference, result["nuts"].verdict) == ("exact", "trusted")


def test_states_are_recovered_and_saved(fit, tmp_path):
    assert fit.verdict == "trusted"
    assert (fit.states()["most_likely"] == chain(200)["state"]).mean() > 0.95
    fit.save(tmp_path / "fit.nc")
    loaded = bc.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.states(), fit.states())
    pd.testing.assert_frame_equal(loaded.forecast(2), fit.forecast(2))


def test_a_forecast_carries_the_last_state_forward(fit):
    values, y = fit.posterior.draws[:1], chain(200)[["y"]]
    named = fit.target.layout.unpack(values[0])
    chances = hmmlearns(named).predict_proba(y)[-1] @ np.linalg.matrix_power(named["transition"], 3)
    latent = fit.target.latent(values, pd.DataFrame({"t": [202.0]}))
    assert latent.mean[0, 0] == pytest.approx(chances @ named["intercept"])
    table, paths = fit.forecast(30), fit.predict_draws(fit.future_rows(30), 20_000, seed=1)
    assert (np.abs(paths.mean(axis=0) - table["mean"]) < 4.5 * table["sd"] / 20_000**0.5).all()
    assert np.abs((paths < table["upper"].to_numpy()).mean(axis=0) - 0.975).max() < 0.005
    assert np.corrcoef(paths[:, -2:].T)[0, 1] > 0.3


def test_held_out_rows_are_scored_one_step_ahead(fit):
    part, frame = bc.fit(fit.target.refit(np.arange(150)), seed=1), fit.target.table.frame
    found = log_predictive(part, frame.iloc[[160]], fit.target.y[[160]])[0]
    models = [hmmlearns(part.target.layout.unpack(draw)) for draw in part.posterior.draws[::20]]
    each = np.exp([own.score(frame[["y"]][:161]) - own.score(frame[["y"]][:160]) for own in models])
    assert abs(np.exp(found) - each.mean()) < 4.5 * each.std() / len(each) ** 0.5


def test_rank_chooses_the_number_of_states_forward_in_time():
    ranking = bc.rank(
        [bc.HMM("y ~ 1", states=size) for size in (1, 2)], chain(200), folds=2, seed=1
    )
    assert ranking.best == "y ~ 1 (2 states)"
    assert "rolling" in ranking.criterion
    np.testing.assert_array_equal(ranking.pointwise().index, np.arange(100, 200))


def test_ties_do_not_collapse_a_state():
    y = np.append(np.random.default_rng(0).normal(size=100), [0.5] * 6)
    fit = bc.fit(bc.Mixture("y ~ 1"), {"y": y}, method="map", seed=1)
    assert fit.summary()["mode"].filter(like="sigma").min() > 0.05


def test_exact_is_calibrated():
    target, rng = bc.HMM("y ~ 1").bind(chain(5)), np.random.default_rng(0)
    drawn = [target.simulate(rng) for _ in range(150)]
    ranks = [(own.refitted.exact().draws(99, rng) < own.values).sum(axis=0) for own in drawn]
    scores = special.ndtri((np.array(ranks) + 0.5) / 100)
    assert np.abs(scores.mean(axis=0)).max() < 4.5 / 150**0.5
    assert np.abs(scores.std(axis=0) - 1).max() < 4.5 / 300**0.5


@pytest.mark.parametrize(
    ("formula", "keywords", "message"),
    [
        ("y ~ 1", {"states": 0}, "states"),
        ("y ~ 1 + (1 | state)", {}, "plain terms"),
        ("y ~ 1", {"priors": {"intercept": "Flat()"}}, "flat prior"),
        ("y ~ 1", {"priors": {"transition": "Beta(1, 1)"}}, "Dirichlet"),
        ("y ~ 1", {"priors": {"sigma[state=1]": 1}}, "share their priors"),
        ("y ~ 1", {"time": "state"}, "repeats"),
        ("y ~ 1", {"time": "x"}, "even steps"),
        ("y ~ 1", {"by": "patient"}, "patient"),
    ],
)
def test_bad_input_is_refused(formula, keywords, message):
    with pytest.raises(bc.InputError, match=message):
        bc.HMM(formula, **keywords).bind(chain(40))
