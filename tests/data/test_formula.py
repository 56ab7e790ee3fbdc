import contextlib

import formulaic
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayescheck.data import open_table, parse_expression, parse_formula
from bayescheck.errors import InputError

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)
right_sides = st.recursive(
    st.sampled_from("abcd"),
    lambda inner: (
        st.tuples(inner, st.sampled_from("+*:"), inner).map(" ".join)
        | st.tuples(inner, st.sampled_from("+*:/"), inner).map(lambda p: "(({}){}({}))".format(*p))
        | inner.map(lambda text: f"({text} + e + f)**2")
    ),
    max_leaves=6,
)


@seeded
@given(right_sides, st.sampled_from(["", " - 1", " + 0", " - a", " - b:a"]))
def test_terms_are_those_of_formulaic(right, ending):
    text = f"y ~ {right}{ending}"
    ours = {frozenset(factor.label for factor in term) for term in parse_formula(text).terms}
    theirs = {frozenset(map(str, term.factors)) - {"1"} for term in formulaic.Formula(text).rhs}
    assert ours == theirs


@seeded
@given(st.lists(st.sampled_from([*"ab+-*/:^()|.01{}`',=[] ", "I(", "C(", "bs(", "log(", "not "])))
def test_any_text_parses_or_is_explained(pieces):
    with contextlib.suppress(InputError):
        formula = parse_formula("y ~ " + "".join(pieces))
        assert formula.columns(["y", "a", "b"])[0] == "y"


@seeded
@given(st.text(min_size=1).filter(lambda name: name.strip() not in ("", "y")))
def test_any_column_name_survives_the_dot(name):
    available = open_table({"y": [1], name: [1]}).columns
    assert parse_formula("y ~ .").columns(available) == available


def test_columns():
    available = ["a", "y", "site", "km/h", "id"]
    formula = parse_formula("log(y) ~ . - id + (1 + a | site)")
    assert formula.columns(available) == ("y", "a", "km/h", "site")
    assert formula.expand_dot(available).text == "log(y) ~ (a + `km/h` + id) - id + (1 + a | site)"
    assert parse_formula("y ~ C(a) + (1 | b/c)").categorical_columns == ("a", "b", "c")


@pytest.mark.parametrize(
    ("text", "message"),
    [("y ~ dsoe", "Did you mean 'dose'"), ("y ~ . - dsoe", "dsoe"), ("y ~ km/h", "write `km/h`")],
)
def test_unknown_columns(text, message):
    with pytest.raises(InputError, match=message):
        parse_formula(text).columns(["y", "dose", "km/h"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ print(x)", "Unknown function 'print'"),
        ("y ~ __import__('os')", "Unknown function"),
        ("y ~ np.load(x)", "Unknown function"),
        ("y ~ I((x).real)", "no meaning"),
        ("y ~ I(x[0])", "may hold only"),
        ("y ~ {[x for x in y]}", "not valid"),
        ("y ~ I(lambda: x)", "no meaning"),
        ("y ~ I(x + 'a')", "may hold only"),
        ("y ~ bs(x, _state=1)", "takes a column"),
        ("y ~ bs(x, df=9**9)", "whole number"),
        ("y ~ poly(x, 1000)", "1 to 20"),
        ("y ~ log(bs(x))", "outermost"),
        ("y ~ C(x, Treatment('a'))", "baseline"),
        ("y ~ x + offset(log(n))", "beside the formula"),
        ("y ~ x^2", r"I\(x\*\*2\)"),
        ("y ~ body mass", "backticks"),
        ("y ~ 1 | site", "in brackets"),
        ("y ~ x * (1 | site)", "only be added"),
        ("y ~ x + y", "also a predictor"),
        ("a + b ~ x", "left side"),
        ("y = x", "one ~"),
        ("y ~ log(x", "ends too soon"),
        pytest.param("y ~ " + "(" * 500 + "x" + ")" * 500, "nest", id="brackets"),
        pytest.param("y ~ I(" + "-" * 900 + "x)", "nest|not valid", id="signs"),
        pytest.param("y ~ x" + " + x" * 60_000, "characters", id="length"),
        pytest.param(f"y ~ ({'+'.join(f'x{n}' for n in range(500))})**8", "5,000", id="power"),
        pytest.param("y ~ " + "*".join(f"x{n}" for n in range(40)), "at most 8", id="order"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=message):
        parse_formula(text)


def test_a_tower_of_powers_overflows_at_once():
    with pytest.raises(InputError, match="not a finite number"):
        parse_expression("x * 9**9**9").evaluate(pd.DataFrame({"x": [1.0]}))


@pytest.mark.parametrize(
    ("text", "expected"),
    [("log2(days)", 3), ("km/h", 5), ("`km/h` * 2", 10), ("size (m)", 7), ("days / 4", 2)],
)
def test_expressions(text, expected):
    frame = pd.DataFrame({"days": [8.0], "km/h": [5.0], "size (m)": [7.0]})
    assert parse_expression(text).evaluate(frame).tolist() == [expected]
    assert parse_expression(text, frame.columns.tolist()) == parse_expression(text)
