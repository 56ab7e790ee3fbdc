"""Fits that the first release saved open with the priors and answers that they were made with."""

import json
from pathlib import Path

import pandas as pd
import pytest

import bayescheck as bc

FOLDER = Path(__file__).parent / "fixtures" / "kinds_format_1"
ANSWERS = json.loads((FOLDER / "answers.json").read_text())


@pytest.mark.parametrize("kind", ANSWERS)
def test_a_released_fit_keeps_its_meaning(kind):
    fit, saved = bc.load(FOLDER / f"{kind}.nc"), ANSWERS[kind]
    assert fit.verdict == saved["verdict"]
    assert fit.target.description.priors == saved["priors"]
    log_priors = fit.target.log_priors(fit.posterior.draws[:1])
    assert sum(terms[0] for terms in log_priors.values()) == pytest.approx(saved["log_prior"])
    # An exact posterior is integrated anew on loading, to a hundredth of an sd.
    summary = pd.DataFrame.from_dict(saved["summary"], "index")
    found = fit.summary()
    assert list(found.index) == list(summary.index)
    allowed = 0.01 * summary["sd"] if fit.method == "exact" else 1e-9
    assert (found[summary.columns] - summary).abs().le(allowed, axis=0).all(axis=None)
    predictions = pd.DataFrame(saved["predictions"])
    tolerance = 1e-3 if fit.method == "exact" else 1e-7
    pd.testing.assert_frame_equal(fit.predict(saved["new"]), predictions, rtol=tolerance)
