import numpy as np
import pandas as pd
import pytest

import bayescheck as bc
from bayescheck.predict import pieces


def test_draws_are_joint_and_agree_with_predict(trial):
    fit = bc.fit(bc.Regression("y ~ x"), trial[:20], "exact", seed=1)
    new, count = {"x": [3.0, 3.0]}, 40_000
    table, drawn = fit.predict(new).iloc[0], fit.predict_draws(new, count)
    assert drawn.mean(axis=0) == pytest.approx(table["mean"], abs=4 * table.sd / count**0.5)
    # Two observations at one point share the mean function, and nothing else.
    shared = (table.sd_epistemic / table.sd) ** 2
    assert np.corrcoef(drawn.T)[0, 1] == pytest.approx(shared, abs=4 / count**0.5)
    means = fit.predict_draws(new, count, noise=False)
    assert means[:, 0] == pytest.approx(means[:, 1])
    assert (means[:, 0] < table.mean_lower).mean() == pytest.approx(0.025, abs=0.64 / count**0.5)


def test_the_seed_decides_the_draws(trial, invented):
    fit = invented(bc.Regression("visits ~ x", family="poisson"), trial)
    assert np.array_equal(fit.predict_draws(), fit.predict_draws(seed=fit.seed))
    assert not np.array_equal(fit.predict_draws(), fit.predict_draws(seed=2))


def test_rows_of_a_new_group_share_its_effect_across_chunks(trial, invented, monkeypatch):
    monkeypatch.setattr(pieces, "CHUNK_ROWS", 2)
    fit = invented(bc.Regression("y ~ 1 + (1 | site)"), trial)
    drawn = fit.predict_draws({"site": ["new", None, "other", "new"]}, 50, noise=False)
    assert np.array_equal(drawn[:, 0], drawn[:, 3])
    assert np.isnan(drawn[:, 1]).all()
    assert (drawn[:, 0] != drawn[:, 2]).all()


def test_classes_and_rates(trial, invented):
    fit = invented(bc.Regression("kind ~ x", family="categorical"), trial)
    shares = np.bincount(fit.predict_draws(trial[:1], 4000)[:, 0].astype(int)) / 4000
    assert shares == pytest.approx(fit.predict(trial[:1]).iloc[0], abs=4 * 0.5 / 4000**0.5)
    assert fit.predict_draws(trial[:2], 5, noise=False).shape == (5, 2, 3)
    fit = invented(bc.Regression("hits ~ x", family="binomial", trials="n"), trial)
    assert set(fit.predict_draws({"x": [0], "n": [2]}).ravel()) == {0, 0.5, 1}


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({"draws": 10**7}, "2 rows at most"), ({"draws": 0}, "from 1 up"), ({"seed": -1}, "seed")],
)
def test_refusals(keywords, message, trial, invented):
    with pytest.raises(bc.InputError, match=message):
        invented(bc.Regression("y ~ x"), trial).predict_draws(
            pd.DataFrame({"x": [1, 2, 3]}), **keywords
        )
