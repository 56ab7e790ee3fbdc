"""Every model under every method: a right result, an honest verdict, or a reasoned refusal."""

import numpy as np
import pytensor
import pytest

import bayescheck as bc
from bayescheck.families import FAMILIES
from bayescheck.models import MODELS
from bayescheck.workflow.choosing import KNOWN
from benchmarks import outcome_cases

CASES = {
    "coin": bc.Coin(column="passed", by="rater"),
    "normal": bc.Regression("y ~ x + w"),
    "ridge": bc.Ridge("y ~ x + w"),
    "lasso": bc.Lasso("y ~ x + w"),
    "laplace": bc.Regression("y ~ x", family="laplace"),
    "student_t": bc.Regression("y ~ x", family="student_t"),
    "bernoulli": bc.Regression("passed ~ x + w", family="bernoulli"),
    "binomial": bc.Regression("hits ~ x", family="binomial", trials="n"),
    "categorical": bc.Regression("grade ~ x", family="categorical"),
    "poisson": bc.Regression("events ~ x", family="poisson", offset="log(days)"),
    # Poisson counts leave a dispersion its prior's tail, whose sd draws cannot always vouch for.
    "negative_binomial": bc.Regression("I(5 * events) ~ x", family="negative_binomial"),
    "groups": bc.Regression("y ~ x + (1 | site)"),
    # The default prior has a second mode here, at a length scale that follows the noise.
    "gp": bc.GP("events ~ x", family="poisson", priors={"lengthscale": "LogNormal(1.5, 0.4)"}),
    "naive_bayes": bc.NaiveBayes("passed ~ x + rater"),
    "network": bc.Network(["rater -> x", "x -> y"], outcome="y"),
    "mixture": bc.Mixture("I(y + 10 * (w > 0)) ~ 1", states=2),
    "hmm": bc.HMM("I(y + 10 * (w > 0)) ~ 1", states=2, time="week"),
}
# Short runs of the two slow methods: their verdicts must then say that they are off.
SHORT = {"pymc_advi": bc.PyMCADVI(steps=20), "metropolis": bc.Metropolis(draws=250, tune=100)}


def test_the_cases_cover_every_model_and_family():
    assert {model.kind for model in CASES.values()} == set(MODELS)
    here = {getattr(model, "family", None) for model in CASES.values()}
    # The rest are in tests/outcomes, under fewer methods, since each needs a compile.
    assert here | set(outcome_cases.CASES) >= set(FAMILIES)


@pytest.mark.parametrize("name", CASES)
def test_every_method(name, study_table):
    study_table = study_table.assign(week=np.arange(len(study_table)))
    methods = [SHORT.get(method, method) for method in KNOWN]
    # Stock pm.fit would compile its own graph for each model; twenty steps are quicker without.
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        result = bc.compare(CASES[name], study_table, methods, seed=1)
    assert result["nuts"].verdict == result["auto"].verdict == "trusted"
    assert result["nuts"].diagnostics["divergences"] == 0
    truth = result[result.reference].summary()
    for method in KNOWN:
        fit = result[method]
        assert fit.verdict != "failed", fit.reasons
        assert fit.reasons or fit.verdict in ("trusted", "point")
        if fit.verdict == "unavailable":
            continue
        summary = fit.summary()
        assert list(summary.index) == list(truth.index)
        predicted = fit.predict(study_table.head(3)).filter(regex=r"^mean$|^p\[")
        assert predicted.shape[0] == 3 and predicted.notna().all(axis=None)
        # An approximation that is far off can have draws so wild that a count's mean is infinite.
        assert fit.verdict == "untrusted" or np.isfinite(predicted).all(axis=None)
        if fit.verdict == "point":
            assert (np.abs(summary["mode"] - truth["mean"]) < 2 * truth["sd"]).all()
        elif fit.verdict == "trusted":
            assert (np.abs(summary["mean"] - truth["mean"]) <= 0.15 * truth["sd"]).all()
            assert (np.abs(summary["sd"] / truth["sd"] - 1) <= 0.25).all()
    assert result["pymc_advi"].verdict == "untrusted"
