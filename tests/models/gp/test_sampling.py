import json

import numpy as np
import pandas as pd

import bayescheck as bc

COUNTS = bc.GP("count ~ x", family="poisson")


def test_nuts_matches_the_published_posterior(references):
    folder = references / "gp_poisson"
    fit = bc.fit(bc.read_model(folder / "model.toml"), method="nuts", seed=1)
    expected = pd.DataFrame(json.loads((folder / "expected.json").read_text())).T
    found = fit.summary().loc[expected.index]
    assert fit.verdict == "trusted"
    assert (abs(found["mean"] - expected["mean"]) < 0.1 * expected["sd"]).all()
    assert (abs(found["sd"] / expected["sd"] - 1) < 0.1).all()


def test_nuts_on_inducing_points_agrees_with_exact_on_all(wave):
    result = bc.compare(bc.GP("y ~ x"), wave(100), methods=["exact", "nuts"], seed=1)
    exact, nuts = result["exact"], result["nuts"]
    assert nuts.target.process.inducing.size < 40
    assert not exact.estimate.exact.shares_approximation
    assert nuts.verdict == "trusted"
    new = pd.DataFrame({"x": [-0.5, 5.05, 11, 40]})
    theirs, ours = exact.predict(new), nuts.predict(new)
    assert (abs(ours["mean"] - theirs["mean"]) < 0.1 * theirs["sd_epistemic"]).all()
    np.testing.assert_allclose(ours["sd_epistemic"], theirs["sd_epistemic"], rtol=0.1)


def test_counts_are_trusted_without_a_divergence(wave):
    fit = bc.fit(COUNTS, wave(100), method="nuts", seed=1)
    assert fit.verdict == "trusted"
    assert fit.diagnostics["divergences"] == 0


def test_ten_points_predict_five_hundred_and_survive_saving(wave, tmp_path):
    data = wave(10)
    fit = bc.fit(COUNTS, data, method=bc.NUTS(draws=100), seed=1)
    new = pd.DataFrame({"x": np.append(data["x"], np.linspace(-1, 11, 490))})
    latent = fit.predictive(new)
    assert np.isfinite(latent.mean).all()
    assert (latent.variance >= 0).all()
    np.testing.assert_allclose(fit.predictive(new[200:203]).mean, latent.mean[:, 200:203])
    fit.save(tmp_path / "fit.nc")
    np.testing.assert_allclose(bc.load(tmp_path / "fit.nc").predictive(new).mean, latent.mean)
