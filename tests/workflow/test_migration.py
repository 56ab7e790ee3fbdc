import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayescheck as bc
from bayescheck.data import parse_expression
from bayescheck.workflow.migration import _bracketed

FIXTURES = Path(__file__).parent / "fixtures"


def test_a_fit_of_format_1_predicts_what_it_did_then(tmp_path):
    then = json.loads((FIXTURES / "format_1_meanings.json").read_text())
    loaded = bc.load(FIXTURES / "format_1_meanings.nc")
    loaded.save(tmp_path / "again.nc")
    for fit in (loaded, bc.load(tmp_path / "again.nc")):
        found = fit.predict(then["new"])
        assert_allclose(found[["mean", "sd"]], pd.DataFrame(then["predicted"]), rtol=1e-6)
        names = ["coef[I(s == (1 & m) == 0)]", "coef[size=medium]", "coef[size=small]"]
        assert set(names) <= set(fit.summary().index)
        assert names[0] in fit.target.model.priors


@pytest.mark.parametrize(
    "text",
    [
        "a == 1 & b == 0",
        "a | b > c",
        "not a & b",
        "a | b and c",
        "(a == 1) & (b == 0) | c",
        "a < (b | c == a & c) | b",
        "abs(a & b != c) & c == 0",
    ],
)
def test_brackets_keep_the_meaning_that_python_gives(text):
    rows = pd.DataFrame(np.indices((2, 2, 2)).reshape(3, -1).T, columns=[*"abc"])
    expected = [eval(text, {}, row) for row in rows.to_dict("records")]
    expression = parse_expression(_bracketed(f"I({text})"))
    assert expression.evaluate(rows).tolist() == expected


def test_a_formula_that_means_the_same_is_left_alone():
    text = "y ~ I((a > 1) & (b < 2)) + bs(a | b, df=4) + I(c == 'R&D') + (1 + `a|b` | g)"
    assert _bracketed(text) == text
