"""Every route to a prediction gives the same answer, for every kind of model and every method."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayescheck as bc

MODELS = {
    "coin": bc.Coin(heads="hits", trials="n", by="rater"),
    "naive_bayes": bc.NaiveBayes("grade ~ x + rater"),
    "interaction": bc.Regression("y ~ x * rater + I(x**2)"),
    "conjugate": bc.Regression("y ~ x + rater", conjugate=True),
    "mixed priors": bc.Regression("y ~ x * rater", priors={"coef[x]": "Flat()", "intercept": 9}),
    "ridge": bc.Ridge("y ~ x + rater"),
    "horseshoe": bc.Regression("y ~ x + w + rater", priors={"coef": "Horseshoe()"}),
    "groups": bc.Regression("y ~ x + rater + (1 + w | site)"),
    "student_t": bc.Regression("y ~ x + rater", family="student_t"),
    "bernoulli": bc.Regression("passed ~ x", family="bernoulli"),
    "binomial": bc.Regression("hits ~ x", family="binomial", trials="n"),
    "poisson": bc.Regression("events ~ x", family="poisson", offset="log(days)"),
    "negative_binomial": bc.Regression("events ~ x", family="negative_binomial"),
    "categorical": bc.Regression("grade ~ x * w", family="categorical"),
    "gp": bc.GP("y ~ x"),
    "gp in two inputs": bc.GP("y ~ x + w", kernel="matern32"),
    "gp for counts": bc.GP("events ~ x", family="poisson"),
}
# What a method returns differs only by its kind, so the slow ones are tried on one model each.
CASES = [
    *((name, "auto") for name in MODELS),
    *((name, "map") for name in ("coin", "interaction", "groups", "gp", "gp for counts")),
    *(
        ("interaction", method)
        for method in ("nuts", "advi", "fullrank_advi", "laplace", "importance", "smc")
    ),
    ("coin", "metropolis"),
    ("coin", "pymc_advi"),
]
ERRORS, DRAWS = 4.5, 1000


def assert_same_mean_and_sd(draws, mean, sd):
    """Each within its Monte Carlo error; the variance's comes from the draws' fourth moment."""
    mean, sd = np.asarray(mean), np.asarray(sd)
    squares, rounding = (draws - mean) ** 2, 1e-7 * (1 + np.abs(mean))
    assert (np.abs(draws.mean(0) - mean) <= ERRORS * sd / len(draws) ** 0.5 + rounding).all()
    error = np.maximum(squares.std(0), sd**2) / len(draws) ** 0.5
    assert (np.abs(squares.mean(0) - sd**2) <= ERRORS * error + rounding).all()


def by_pymc(fit, model, name):
    """One replicate for each of about DRAWS posterior draws. A point is used that many times."""
    posterior = fit.idata["posterior"].to_dataset()
    each = -(-DRAWS // posterior.sizes["chain"])
    chosen = np.linspace(0, posterior.sizes["draw"] - 1, each).astype(int)
    posterior = posterior.isel(draw=chosen).assign_coords(draw=range(each))
    assert {rv.name for rv in model.free_RVs} <= set(posterior)
    found = pm.sample_posterior_predictive(
        posterior, model, random_seed=1, progressbar=False, compile_kwargs={"mode": "FAST_COMPILE"}
    )["posterior_predictive"][name].to_numpy()
    return found.reshape(-1, *found.shape[2:])


@pytest.mark.filterwarnings("ignore:The effect of Potentials")
@pytest.mark.parametrize(("name", "method"), CASES)
def test_all_routes_agree(name, method, study_table, tmp_path):
    model, table = MODELS[name], study_table
    fit = bc.fit(model, table, method, seed=1)
    of = "rater" if "rater" in fit.target.inputs else "x"
    new = table[:4].assign(x=[0.2, 1.0, 3.3, 6.0], site=["s0", "s1", "new", "new"])
    predicted = fit.predict(new)

    fit.save(tmp_path / "fit.nc")
    loaded = bc.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.predict(new), predicted, rtol=1e-6)
    assert loaded.idata["posterior"].to_dataset().equals(fit.idata["posterior"].to_dataset())

    effects = fit.effects(of, ["r1"] if of == "rater" else [2.0]).table()
    everyone = fit.predict(table.assign(**{of: "r1" if of == "rater" else 2.0}))
    if "mean" not in predicted:
        labels = np.arange(len(fit.target.classes))
        chances = predicted.to_numpy()
        drawn = fit.predict_draws(new, DRAWS)[..., None] == labels
        assert_same_mean_and_sd(drawn, chances, np.sqrt(chances * (1 - chances)))
        np.testing.assert_allclose(effects["mean"], everyone.mean(), atol=0.01)
        simulated = by_pymc(loaded, model.to_pymc(table), "y")[:, :4, None] == labels
        shares = fit.predict(
            table[:4].assign(x=None, rater=None) if name == "naive_bayes" else table[:4]
        ).to_numpy()
        assert_same_mean_and_sd(simulated, shares, np.sqrt(shares * (1 - shares)))
        return

    assert_same_mean_and_sd(fit.predict_draws(new, DRAWS), predicted["mean"], predicted["sd"])
    means = fit.predict_draws(new, DRAWS, noise=False)
    assert_same_mean_and_sd(means, predicted["mean"], predicted["sd_epistemic"])
    if method != "map" or name.startswith("gp"):
        far = new.assign(x=[-4.0, -2.0, 8.0, 11.0])
        ends, drawn = fit.predict(far, 0.5), fit.predict_draws(far, DRAWS, noise=False)
        inside = (drawn > ends["mean_lower"].to_numpy()) & (drawn < ends["mean_upper"].to_numpy())
        assert_same_mean_and_sd(inside, np.full(4, 0.5), np.full(4, 0.5))
    allowed = ERRORS * everyone["sd_epistemic"].mean() / DRAWS**0.5 + 1e-6
    assert effects["mean"].item() == pytest.approx(everyone["mean"].mean(), abs=allowed)

    if name == "coin":
        totals = table.groupby("rater", as_index=False)["n"].sum()
        own, simulated = fit.predict(totals), by_pymc(loaded, model.to_pymc(table), "heads")
        assert_same_mean_and_sd(simulated / totals["n"].to_numpy(), own["mean"], own["sd"])
    elif not (method == "map" and name.startswith("gp")):  # Its one draw holds no spread of f.
        written = fit.target.to_pymc() if name.startswith("gp") else model.to_pymc(table)
        own, simulated = fit.predict(), by_pymc(loaded, written, "y")
        trials = 8 if name == "binomial" else 1
        assert_same_mean_and_sd(simulated / trials, own["mean"], own["sd"])


@pytest.mark.parametrize("saved", [False, True])
def test_pymc_predicts_from_a_fit_that_reports_only_some_variables(saved, tmp_path):
    y = np.random.default_rng(0).normal(4, 3, 30)
    with pm.Model() as model:
        centre = pm.Normal("centre", 0, 15)
        pm.Deterministic("twice", 2 * centre)
        pm.Normal("y", centre, 3, observed=y)
    fit = bc.fit(model, var_names=["twice"], seed=1)
    if saved:
        fit.save(tmp_path / "fit.nc")
        fit = bc.load(tmp_path / "fit.nc")
    variance = 1 / (30 / 9 + 1 / 225)
    assert list(fit.summary().index) == ["twice"]
    simulated = by_pymc(fit, model, "y")[:, :3]
    assert_same_mean_and_sd(simulated, variance * y.sum() / 9, np.sqrt(9 + variance))
