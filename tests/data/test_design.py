import json

import dask.dataframe as dd
import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayescheck as bc
from bayescheck.data import Design, TableOptions, limits, load_table, new_rows, parse_formula
from bayescheck.errors import InputError

rng = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "y": rng.normal(size=120),
        "x": rng.uniform(1, 5, 120),
        "z": rng.normal(size=120),
        "a": rng.choice(["north", "east", "west"], 120),
        "b": rng.choice(["u", "v"], 120),
        "k": rng.integers(1, 3, 120),
    }
)


def fit(text, data=DATA, categories=()):
    formula = parse_formula(text)
    options = TableOptions(categories=(*categories, *formula.categorical_columns))
    table = load_table(data, formula.columns(list(data)), options)
    return Design.fit(formula, table, categories), table


@pytest.mark.parametrize(
    "right",
    [
        "x * z + a",
        "a * b",
        "a:b",
        "a / b",
        "0 + a + b",
        "0 + a:b",
        "x + x:a",
        "x:a + x:b",
        "a:b:C(k) + a",
        "(a + b + x)**2 - a",
        "log(x) + I(z**2) + {x * z} + center(x):b + scale(z)",
        "poly(x, 3) + bs(z, df=5):b",
        "cr(x, df=4, constraints='center')",
    ],
)
def test_the_design_spans_what_formulaic_spans_with_no_spare_column(right):
    design, table = fit("y ~ " + right.replace(", constraints='center'", ""))
    ours = design.matrix(table.frame)
    ours = np.column_stack([np.ones(len(ours)), ours]) if design.has_intercept else ours
    theirs = formulaic.model_matrix(right, DATA).to_numpy(dtype=float)
    rank = np.linalg.matrix_rank
    assert ours.shape[1] == rank(ours) == rank(theirs) == rank(np.hstack([ours, theirs]))


def test_labels_name_their_columns():
    design, table = fit("log(x) ~ a * z + C(k) + I(b == 'v' and z > 0) + scale(y)")
    expected = {
        "a=north": DATA.a == "north",
        "a=west": DATA.a == "west",
        "z": DATA.z,
        "k=2": DATA.k == 2,
        "I(b == 'v' and z > 0)": (DATA.b == "v") & (DATA.z > 0),
        "scale(y)": (DATA.y - DATA.y.mean()) / DATA.y.std(),
        "a=north:z": (DATA.a == "north") * DATA.z,
        "a=west:z": (DATA.a == "west") * DATA.z,
    }
    assert design.labels == tuple(expected)
    assert design.term_of[:4] + design.term_of[-1:] == ("a", "a", "z", "k", "a:z")
    assert_allclose(design.matrix(table.frame), np.column_stack(list(expected.values())))
    assert_allclose(design.outcome(table.frame), np.log(DATA.x))
    assert (design.outcome_name, design.formula.outcome.columns) == ("log(x)", ("x",))


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("k == 1 & z > 0", (DATA.k == 1) & (DATA.z > 0)),
        ("k == 1 && b == 'u'", (DATA.k == 1) & (DATA.b == "u")),
        ("x < 2 | k == 1 & z > 0", (DATA.x < 2) | ((DATA.k == 1) & (DATA.z > 0))),
        ("x < 2 || z - 1 > 0", (DATA.x < 2) | (DATA.z > 1)),
        ("!k == 1", DATA.k != 1),
        ("!x < 2 & !(k != 1 | z > 0)", (DATA.x >= 2) & (DATA.k == 1) & (DATA.z <= 0)),
    ],
)
def test_conditions_bind_as_in_r(condition, expected):
    design, table = fit(f"y ~ I({condition}) + (1 | a)")
    assert_array_equal(design.matrix(table.frame)[:, 0], expected)


@pytest.mark.parametrize("call", ["bs(x, df={})", "bs(x, df={}, degree=1)", "cr(x, df={})"])
def test_a_spline_on_tied_values_has_no_spare_column(call):
    rng = np.random.default_rng(2)
    for _ in range(40):
        values, df = rng.integers(3, 12), rng.integers(3, 9)
        x = np.repeat(np.arange(values), 1 + rng.geometric(0.3, values) ** 3)
        data = {"x": x, "y": rng.normal(size=len(x))}
        if values <= df:
            with pytest.raises(InputError, match=f"at least {df + 1} .* there are {values}"):
                fit("y ~ " + call.format(df), data)
            continue
        design, table = fit("y ~ " + call.format(df), data)
        columns = np.column_stack([np.ones(len(x)), design.matrix(table.frame)])
        assert np.linalg.matrix_rank(columns) == df + 1


def test_a_few_ties_leave_the_knots_at_the_quantiles():
    data = DATA.round(1)
    design, table = fit("y ~ bs(z, df=6)", data)
    assert_allclose(design.matrix(table.frame), formulaic.model_matrix("0 + bs(z, df=6)", data))


@pytest.mark.parametrize("text", ["y ~ . - id", "y ~ x + id - id"])
def test_a_column_that_is_taken_out_is_not_read(text):
    data = DATA[["y", "x"]].assign(id=["?", *map("n{}".format, range(1, len(DATA)))])
    for source in (data, dd.from_pandas(data, 2)):
        found = bc.fit(bc.Regression(text), source, "exact", seed=1)
        assert found.summary().index.tolist() == ["intercept", "coef[x]", "sigma"]
        assert found.target.table.rows.used == len(DATA)
    assert bc.GP(text).bind(data).inputs == ("x",)
    with pytest.raises(InputError, match="Unknown column 'idd'"):
        bc.Regression(f"{text} - idd").bind(data)


def test_awkward_names():
    names = ["km/h", "body mass", "lambda", "Größe", "$x_1$", "<b>", "Sepal.Length"]
    data = {"y": [1, 2], **{name: [1, 2] for name in names}}
    assert fit("y ~ .", data)[0].labels == tuple(names)
    design, table = fit("y ~ log2(`body mass`) + I(lambda^3 + Größe)", data)
    assert design.labels == ("log2(body mass)", "I(lambda^3 + Größe)")
    assert design.matrix(table.frame).tolist() == [[0, 2], [1, 10]]


def test_dates_count_days():
    data = {"y": [1, 2], "day": ["1970-01-02", "1970-01-11 12:00"]}
    design, table = fit("y ~ day + I(day > '1970-01-05')", data)
    assert design.matrix(table.frame).tolist() == [[1, 0], [10.5, 1]]


def test_a_saved_design_treats_new_rows_as_training_did():
    text = "y ~ a:center(z) + poly(x, 2) + bs(x, df=5) + cr(z, df=3) + (scale(x) | b:k)"
    design, table = fit(text)
    loaded = Design.from_json(json.loads(json.dumps(design.to_json())))
    [rows] = new_rows(DATA.iloc[[7]], table.schema, design.input_columns)
    assert loaded == design
    assert_allclose(loaded.matrix(rows), design.matrix(table.frame)[[7]], atol=1e-12)
    assert_allclose(loaded.groups[0].matrix(rows), design.groups[0].matrix(table.frame)[[7]])
    assert np.isfinite(loaded.matrix(rows.assign(x=50.0, z=-50.0))).all()


def test_a_saved_formula_is_checked_again():
    with pytest.raises(InputError, match="Unknown function 'open'"):
        Design.from_json(fit("y ~ x")[0].to_json() | {"formula": "y ~ open(x)"})


@pytest.mark.parametrize("right", ["a", "log(x)", "I(x > 2)", "I(a == 'east')", "bs(x, df=4)"])
def test_a_missing_input_gives_a_missing_row(right):
    design, table = fit(f"y ~ {right}")
    [rows] = new_rows({"x": [np.nan, 2], "a": [None, "west"]}, table.schema, design.input_columns)
    assert np.isnan(design.matrix(rows)).mean(axis=1).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("term", "groups"),
    [
        ("(1 | a)", {"a": ("1",)}),
        ("(x | a)", {"a": ("1", "x")}),
        ("(0 + x | a)", {"a": ("x",)}),
        ("(1 | a) + (0 + x | a) + (b | k)", {"a": ("1", "x"), "k": ("1", "b=v")}),
        ("(1 | a/b)", {"a": ("1",), "a:b": ("1",)}),
    ],
)
def test_group_terms(term, groups):
    design, _ = fit(f"y ~ {term}")
    assert {group.name: group.effects for group in design.groups} == groups
    assert design.has_intercept
    assert design.labels == ()


def test_new_groups_get_their_own_numbers():
    design, table = fit("y ~ (x | a/b)")
    new = {"a": ["west", "new", "other", "new", None], "b": ["v"] * 5, "x": range(5)}
    [rows] = new_rows(new, table.schema, design.input_columns, open_levels=["a", "b"])
    outer, inner = design.groups
    assert_array_equal(outer.index(rows), [2, 3, 4, 3, -1])
    assert_array_equal(inner.index(rows), [5, 6, 7, 6, -1])
    assert inner.levels[5] == "west:v"
    assert outer.matrix(rows).T.tolist() == [[1] * 5, [0, 1, 2, 3, 4]]


def test_a_grouping_column_is_still_a_number_outside_its_term():
    assert fit("y ~ k + (1 | k)")[0].labels == ("k",)
    assert fit("y ~ k + (1 | k:a)", categories=["k"])[0].labels == ("k=2",)


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("log(k - 1)", r"log\(k - 1\) is not a finite number in row \d+ .* k = 1"),
        ("log(a)", "'a' holds labels"),
        ("I(a == 'nort')", "Did you mean 'north'"),
        ("same", "'same' is 'one' in every"),
        ("name", "different label in each"),
        ("poly(k, 2)", "at least 3 different"),
        ("bs(x, df=2)", "Cannot compute bs"),
        ("C(name):C(x)", "limit is 5,000"),
    ],
)
def test_refusals(right, message):
    data = DATA.assign(same="one", name=[f"n{row}" for row in range(len(DATA))])
    with pytest.raises(InputError, match=message):
        design, table = fit(f"y ~ {right}", data)
        design.matrix(table.frame)


@pytest.mark.parametrize("limit", ["DESIGN_CELLS", "CATEGORY_LEVELS"])
def test_size_limits(limit, monkeypatch):
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(InputError, match="limit is 2"):
        design, table = fit("y ~ a")
        design.matrix(table.frame)
