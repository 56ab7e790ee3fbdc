from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayescheck as bc
from bayescheck.assess.pointwise import log_predictive

EDGES = ["a -> b", "a -> c", "b -> d", "c -> d"]
MIXED = ["a -> b", "a -> x", "x -> y", "b -> y"]


def labels(count, seed=0):
    rng = np.random.default_rng(seed)
    a = rng.uniform(size=count) < 0.4
    b = rng.uniform(size=count) < 0.2 + 0.6 * a
    c = rng.binomial(2, 0.7 - 0.4 * a)
    d = rng.uniform(size=count) < 0.1 + 0.4 * b + 0.2 * c
    x = rng.normal(10 + 2 * a)
    words = {name: np.where(own, "yes", "no") for name, own in {"a": a, "b": b, "d": d}.items()}
    c = np.array(["low", "mid", "high"])[c]
    return pd.DataFrame(words | {"c": c, "x": x, "y": rng.normal(b + (1 + b) * x, 0.7)})


@pytest.fixture(scope="module")
def fit():
    return bc.fit(bc.Network(EDGES), labels(300), seed=1)


@pytest.fixture(scope="module")
def mixed():
    return bc.fit(bc.Network(MIXED), labels(300), seed=1)


def with_gaps(frame, columns, share=0.25):
    rng = np.random.default_rng(5)
    return frame.assign(**{c: frame[c].mask(rng.uniform(size=len(frame)) < share) for c in columns})


def log_joint(named, a, b, x, y):
    """Of the graph MIXED, by the reported names."""
    mean = named[f"intercept[y | b={b}]"] + named[f"coef[y: x | b={b}]"] * x
    return (
        np.log(named[f"chance[a={a}]"] * named[f"chance[b={b} | a={a}]"])
        + stats.norm.logpdf(x, named[f"intercept[x | a={a}]"], named[f"sigma[x | a={a}]"])
        + stats.norm.logpdf(y, mean, named[f"sigma[y | b={b}]"])
    )


def test_queries_and_evidence_equal_pgmpys(fit):
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.inference import VariableElimination
    from pgmpy.models import DiscreteBayesianNetwork

    target, means = fit.target, fit.summary()["mean"]
    network, vertices = (
        DiscreteBayesianNetwork([e.split(" -> ") for e in EDGES]),
        target.dag.vertices,
    )
    frame, evidence = labels(300), 0.0
    for name, own in vertices.items():
        states = {each: list(vertices[each].levels) for each in own.family}
        table = means.to_numpy()[target.dag.places[name]].T
        parents = list(own.parents) or None
        network.add_cpds(TabularCPD(name, own.width, table, parents, own.shape or None, states))
        for _, rows in frame.groupby(parents) if parents else [(None, frame)]:
            counts = rows[name].value_counts().reindex(own.levels, fill_value=0)
            evidence += special.gammaln(counts + 1).sum() + special.gammaln(own.width)
            evidence -= special.gammaln(len(rows) + own.width)
    assert fit.diagnostics["log_evidence"] == pytest.approx(evidence)
    for node, given, do in [
        ("d", {}, {}),
        ("a", {"d": "yes"}, {}),
        ("c", {"d": "no", "b": "yes"}, {}),
        ("d", {}, {"b": "yes"}),
        ("a", {"d": "yes"}, {"b": "no"}),
    ]:
        cut = network.do(list(do)) if do else network
        theirs = VariableElimination(cut).query([node], given | do, show_progress=False).values
        ours = target.query(means.to_numpy()[None], node, given, do, np.array([0.1, 0.9]))
        np.testing.assert_allclose(ours["mean"], theirs, rtol=1e-10)
        if given and not do:
            predicted = fit.predict(pd.DataFrame([given]), node=node).filter(like="p[")
            np.testing.assert_allclose(predicted.iloc[0], theirs, rtol=1e-10)


def test_a_query_of_one_row_of_a_table_is_its_beta(fit):
    rows = labels(300).query("a == 'yes'")
    beta = stats.beta(1 + (rows.b == "yes").sum(), 1 + (rows.b == "no").sum())
    found = fit.query("b", given={"a": "yes"}).loc["yes"]
    assert fit.summary().loc["chance[b=yes | a=yes]", "sd"] == pytest.approx(beta.std())
    assert found["mean"] == pytest.approx(beta.mean(), abs=4.5 * beta.std() / 4000**0.5)
    assert beta.cdf(found["upper"]) == pytest.approx(0.975, abs=4.5 * (0.025 / 4000) ** 0.5)


def test_numbers_are_integrated_out(mixed):
    values, x = mixed.posterior.draws[:1], np.linspace(0, 22, 4001)
    named = dict(zip(mixed.target.layout.labels, values[0], strict=True))
    both = ["no", "yes"]
    joint = np.exp([[log_joint(named, a, b, x, 15.0) for b in both] for a in both])

    def asked(node):
        return mixed.target.query(values, node, {"y": 15.0}, {}, np.array([0.1, 0.9]))["mean"]

    np.testing.assert_allclose(asked("a"), joint.sum(axis=(1, 2)) / joint.sum(), rtol=1e-8)
    np.testing.assert_allclose(asked("x"), (joint * x).sum() / joint.sum(), rtol=1e-8)


def test_a_number_is_predicted_as_a_mixture(mixed):
    rows = pd.DataFrame({"a": ["yes", None], "b": [None, "no"], "x": [12.0, None]})
    table, draws = mixed.predict(rows), mixed.predict_draws(rows, 20_000, seed=1)
    # The prediction itself comes from 2,000 draws, but little of its spread is the parameters'.
    assert (np.abs(draws.mean(axis=0) - table["mean"]) < 4.5 * table["sd"] / 20_000**0.5).all()
    assert np.abs((draws < table["lower"].to_numpy()).mean(axis=0) - 0.025).max() < 0.005
    assert (table["sd_epistemic"] < table["sd_aleatoric"] / 4).all()
    assert list(mixed.predict(labels(3).drop(columns="a"))) == ["p[no]", "p[yes]"]


def test_a_numeric_nodes_evidence_is_a_multivariate_t():
    frame = labels(12)
    priors = {
        "intercept": "Normal(1, 2)",
        "coef": "Normal(0.5, 3)",
        "sigma^2": "InverseGamma(3, 4)",
    }
    found = bc.Network(["x -> y"], priors=priors).bind(frame).exact().log_evidence
    x, shape = frame.x.to_numpy(), np.eye(12) + 4
    of_x = stats.multivariate_t(np.ones(12), shape * 4 / 3, df=6).logpdf(x)
    of_y = stats.multivariate_t(1 + x / 2, (shape + 9 * np.outer(x, x)) * 4 / 3, df=6).logpdf(
        frame.y
    )
    assert found == pytest.approx(of_x + of_y)


def test_missing_labels_are_summed_out(interpret):
    frame = with_gaps(labels(60), "ab")
    frame.loc[0, "y"] = 300.0
    target = bc.Network(MIXED).bind(frame)
    blueprint = target.plain(jacobian=0.0)
    height, outputs = interpret(blueprint)(blueprint.start + 0.1)
    values = blueprint.finish(outputs[None])
    named = dict(zip(target.layout.labels, values[0], strict=True))
    rows = []
    for row in frame.itertuples():
        ways = product(*(["no", "yes"] if pd.isna(own) else [own] for own in (row.a, row.b)))
        rows.append(special.logsumexp([log_joint(named, *way, row.x, row.y) for way in ways]))
    assert height == pytest.approx(sum(rows) + sum(target.log_priors(values).values())[0])
    np.testing.assert_allclose(target.row_log_likelihoods(values)[0], rows)


def test_the_compiled_density_is_that_of_the_pymc_model(interpret):
    target = bc.Network(MIXED).bind(with_gaps(labels(40), "abxy"))
    model, blueprint = target.to_pymc(), target.plain()
    point, shapes = blueprint.start + 0.1, {k: v.shape for k, v in model.initial_point().items()}
    parts = np.split(point, np.cumsum([int(np.prod(s)) for s in shapes.values()])[:-1])
    named = {name: part.reshape(shapes[name]) for name, part in zip(shapes, parts, strict=True)}
    expected = model.compile_logp(mode="FAST_COMPILE")(named)
    assert interpret(blueprint)(point)[0] == pytest.approx(expected)


def test_nuts_matches_exact():
    result = bc.compare(bc.Network(MIXED), labels(200), ["exact", "nuts"], seed=1)
    assert result["nuts"].verdict == "trusted"


def test_sampling_missing_numbers_matches_integrating_them():
    frame = with_gaps(labels(80), "abxy", 0.1)
    fit = bc.fit(bc.Network(MIXED), frame, method="nuts", seed=1)
    assert fit.verdict == "trusted"
    assert fit.target.table.rows.used == 80
    # Stein's identity: the posterior mean of the integrated density's slope is zero.
    target, draws = fit.target, fit.posterior.draws
    for label in "coef[y: x | b=yes]", "intercept[x | a=no]":
        step = 1e-5 * (np.array(target.layout.labels) == label)
        above, below = (
            target.row_log_likelihoods(at).sum(axis=1) + sum(target.log_priors(at).values())
            for at in (draws + step, draws - step)
        )
        slopes = above - below
        assert abs(slopes.mean()) < 4.5 * slopes.std() / fit.diagnostics["ess_bulk_min"] ** 0.5


def test_leave_one_out_matches_refitting():
    target = bc.Network(MIXED, outcome="b").bind(labels(15))
    every, frame = np.arange(15), target.table.frame
    fits = [bc.fit(target.refit(np.delete(every, row)), method="exact") for row in every[:4]]
    again = [
        log_predictive(own, frame.iloc[[at]], target.y[[at]])[0] for at, own in enumerate(fits)
    ]
    np.testing.assert_allclose(target.exact().leave_one_out()[:4], again)


def test_graphs_are_ranked_by_evidence_and_a_lost_edge_is_named(fit, tmp_path):
    graphs = {"true": EDGES, "short": EDGES[:3], "small": EDGES[:1]}
    ranking = bc.rank({name: bc.Network(own) for name, own in graphs.items()}, labels(300), seed=1)
    table = ranking.table()
    assert list(ranking) == list(graphs)
    assert table.loc["true", "log_evidence"] == pytest.approx(fit.diagnostics["log_evidence"])
    np.testing.assert_allclose(table["elpd_diff"], table["log_bayes_factor"], atol=1e-8)
    assert any("d independent of c given b" in note for note in ranking["short"].notes)
    assert not any("contradict" in note for note in fit.notes)
    assert "could not be made" not in ranking.report(tmp_path).read_text()


def test_a_saved_fit_answers_the_same(mixed, tmp_path):
    mixed.save(tmp_path / "fit.nc")
    loaded = bc.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.query("a", {"y": 12}), mixed.query("a", {"y": 12}))
    assert loaded.target.description == mixed.target.description


def test_calibration_passes_with_a_missing_outcome():
    frame = with_gaps(labels(40), "y")
    assert bc.calibrate(bc.Network(MIXED), frame, method="exact", seed=1).verdict == "trusted"


@pytest.mark.parametrize(
    ("edges", "keywords", "message"),
    [
        (["a -> b", "b -> c", "c -> a"], {}, "cycle, a -> b -> c -> a"),
        (["a -> a"], {}, "cycle"),
        (["a - b"], {}, "parent -> child"),
        (["a -> bb"], {}, "'bb'"),
        (["x -> a"], {}, "its parents must too"),
        ([], {}, "1 to 1,000 nodes"),
        (EDGES, {"outcome": "x"}, "node"),
        (EDGES, {"priors": {"table": "Normal(0, 1)"}}, "takes Dirichlet"),
        (EDGES, {"priors": {"table[e]": "Dirichlet(1)"}}, "prior"),
    ],
)
def test_bad_graphs_are_refused(edges, keywords, message):
    with pytest.raises(bc.InputError, match=message):
        bc.Network(edges, **keywords).bind(labels(30))


@pytest.mark.parametrize(
    ("node", "given", "do", "message"),
    [
        ("e", {}, {}, "node"),
        ("d", {"a": "maybe"}, {}, "maybe"),
        ("d", {"a": "yes"}, {"a": "no"}, "impossible"),
        ("d", {"d": "yes"}, {}, "asks about"),
        ("d", {"a": None}, {}, "no value"),
    ],
)
def test_bad_queries_are_refused(fit, node, given, do, message):
    with pytest.raises(bc.InputError, match=message):
        fit.query(node, given, do)


def test_sizes_are_limited():
    rng = np.random.default_rng(0)
    roots, pairs = [f"r{i}" for i in range(20)], [(i, j) for i in range(20) for j in range(i)]
    names = [*roots, *(f"c{i}_{j}" for i, j in pairs)]
    frame = pd.DataFrame(rng.choice(["u", "v"], (40, len(names))), columns=names)
    with pytest.raises(bc.InputError, match="limit is 20,000"):
        bc.Network([f"{root} -> r0" for root in roots[1:]]).bind(frame)
    edges = [f"r{parent} -> c{i}_{j}" for i, j in pairs for parent in (i, j)]
    fit = bc.fit(bc.Network(edges), frame, method=bc.Exact(draws=10))
    with pytest.raises(bc.InputError, match="limit is 250,000"):
        fit.query("r0", dict.fromkeys(names[20:], "u"))
