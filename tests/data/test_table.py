import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayescheck.data import (
    RowCount,
    Schema,
    TableOptions,
    find_level,
    load_table,
    new_rows,
    open_table,
)
from bayescheck.errors import InputError


def load(data, **options):
    source = open_table(data)
    return load_table(source, source.columns, TableOptions(**options))


def column(cells, **options):
    return load({"c": cells}, **options).frame["c"]


def levels(cells, **options):
    return load({"c": cells}, **options).schema.columns["c"].levels


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.astype({"site": object}),
        lambda frame: frame.astype({"site": "string", "n": "Int64", "ok": "boolean"}),
        lambda frame: frame.astype({"site": pd.CategoricalDtype(["west", "unused", "east"])}),
        lambda frame: frame.astype({"ok": "category", "n": "float32"}),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype(object),
        lambda frame: frame.astype("str"),
        lambda frame: frame.set_axis([7, 7, 3, 3]),
        lambda frame: frame.assign(day=frame["day"].dt.date),
        lambda frame: frame.assign(day=frame["day"].dt.tz_localize("UTC")),
        lambda frame: frame.to_dict("list"),
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).cast({"site": pl.Categorical, "day": pl.Date}).lazy(),
    ],
)
def test_every_container_gives_the_same_table(convert):
    frame = pd.DataFrame(
        {
            "site": ["west", "east", None, "west"],
            "n": [1, 2, 3, 4],
            "ok": [True, False, True, True],
            "day": pd.date_range("2024-01-30", periods=4),
        }
    )
    expected = pd.DataFrame(
        {
            "site": pd.Categorical(["west", "east", "west"]),
            "n": [1.0, 2.0, 4.0],
            "ok": pd.Categorical(["true", "false", "true"]),
            "day": np.array(["2024-01-30", "2024-01-31", "2024-02-02"], "datetime64[us]"),
        },
        index=[0, 1, 3],
    )
    pd.testing.assert_frame_equal(load(convert(frame)).frame, expected)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["Yes", "NO", " yes "], ("no", "yes")),
        (["TRUE", "False", "NA"], ("false", "true")),
        (["YES", "NO", "NA"], ("no", "yes")),
        (["None", "drug", ""], ("None", "drug")),
        (["male", "female", "NA", "N/A", "?"], ("female", "male")),
        (["EU", "NA", "APAC"], ("APAC", "EU", "NA")),
        (["Na", "K", "Cl"], ("Cl", "K", "Na")),
        (["+", "-"], ("+", "-")),
        (["AA", "Aa", "aa"], ("AA", "Aa", "aa")),
        (["Gene\u0300ve", "Gen\u00e8ve"], ("Genève",)),
        (["(2)", "(1)"], ("(1)", "(2)")),
        (["CAD2", "CAD1", "#REF!"], ("CAD1", "CAD2")),
        (["10 mg", "20 mg", "10 mg"], ("10 mg", "20 mg")),
    ],
)
def test_labels(cells, expected):
    assert levels(cells) == expected


def test_stating_the_blank_cell_keeps_every_other_label():
    assert levels(["NA", "other", ""], missing=[""]) == ("NA", "other")


@pytest.mark.parametrize("cells", [[10, 2, 1], [10.0, 2.0, 1.0], ["10", "2.0", "1", "NA"]])
def test_numeric_labels_sort_as_numbers(cells):
    assert levels(cells, categories=["c"]) == ("1", "2", "10")


def test_numbers_of_the_category_dtype_are_labels():
    assert levels(pd.Categorical([10, None, 2])) == ("2", "10")


def test_baseline_comes_first():
    assert levels(["a", "c", "b"], baseline={"c": "b"}) == ("b", "a", "c")
    assert levels([1, 2], baseline={"c": 2}) == ("2", "1")
    assert find_level(True, ("no", "yes")) == "yes"
    with pytest.raises(InputError, match="Did you mean 'placebo'"):
        levels(["drug", "placebo"], baseline={"c": "placbo"})


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "2", "-0,25"], [1.5, 2, -0.25]),
        (["1,234.5", "2,000"], [1234.5, 2000]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1\u202f234,5", "1'000"], [1234.5, 1000]),
        (["1.234", "2.000"], [1.234, 2]),
        (["−1.5", "(2.5)", "1e3"], [-1.5, -2.5, 1000]),
        (["$1.50", "-$2"], [1.5, -2]),
        (["$1,200", "$950"], [1200, 950]),
        (["£1,200", "£2,500"], [1200, 2500]),
        (["1,200", "950"], [1200, 950]),
        (["(200)", "300", "($1,200)"], [-200, 300, -1200]),
        (["USD 1.50", "USD 2", "-USD 3"], [1.5, 2, -3]),
        (["12,50 kr", "1 200 kr"], [12.5, 1200]),
        (["R$ 5,25", "R$ 1.000"], [5.25, 1000]),
        (["₹1,23,456", "₹950"], [123456, 950]),
        (["1", "n/a", "None", ".", "NULL", 2.5], [1, 2.5]),
    ],
)
def test_numbers(cells, expected):
    assert column(cells).tolist() == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "2024-02-01T00:00:00Z"],
        ["31/01/2024", "01/02/2024"],
        ["1/31/24", "2/1/24"],
        ["1/31/2024 12:00 AM", "2/1/2024 0:00"],
        ["31.01.2024", "01.02.2024"],
        ["2024/01/31", "2024/02/01"],
        ["31 Jan 2024", "February 1, 2024"],
        ["31-Jan-24", "2024-02-01 01:00+01:00"],
        ["31/01/2024", "2024-02"],
        ["2024 Jan 31", "2024 Feb"],
        ["Wed, 31 Jan 24 00:00", "2024-February"],
    ],
)
def test_dates(cells):
    assert column(cells).tolist() == [pd.Timestamp("2024-01-31"), pd.Timestamp("2024-02-01")]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["11", "13", "12 kg", "14"], "'12 kg' in row 3 .*not a number"),
        ([f"{n}%" for n in range(20)], "'0%' in row 1 .*unit"),
        ([*(f"{n}.5%" for n in range(200)), "pending"], "'0.5%' in row 1 .*unit"),
        (["5%", "10%"] * 9, "'5%' in row 1 .*unit"),
        (["$1.50", "€2.50", "£3"] * 9, "unit or sign"),
        ([*(f"XAF {n}.50" for n in range(20)), "free"], "unit or sign"),
        ([*(f"{n} m2" for n in range(20)), "tbd"], "unit or sign"),
        (["0", "1"] * 20 + ["pending", "lost", "void"], "'pending' in row 41"),
        (["2024-01-01 10:00 EST", "2024-01-02 10:00 EST"] * 9, "date or time"),
        ([f"{2000 + n}Q1" for n in range(20)], "date or time"),
        ([f"{n}. März 2024" for n in range(1, 20)], "date or time"),
        ([f"{n}:30" for n in range(20)], "date or time"),
        (["1/15/45", "7/4/77"], "'1/15/45' in row 1 .*century is ambiguous"),
        (["24-01-15", "23-12-01"], "a short year"),
        (["15-Jan-62", "4-Jul-99"], "century is ambiguous"),
        ([1.0, np.inf], "row 2 .*infinite"),
        (["1", "-inf"], "row 2 .*infinite"),
        (["1,234", "2,500"], "decimals or thousands"),
        (["1,5", "2.5", "3.5"], "'1,5' in row 1"),
        (["01/02/2024", "03/04/2024"], "day or the month"),
        (["13/02/2024", "02/13/2024"], "month first"),
        (["2024-01-01", "2024-02-30"], "'2024-02-30' in row 2 .*not a date"),
        (["2024-01-01", "2024-01-02", "today"], "'today' in row 3"),
        (["Male", "male", "female"], "'Male', 'male'"),
        (["male\u200b", "male"], "spelled two ways"),
        (["NA", ""], "No usable rows"),
        ([], "no rows"),
        (np.ones((2, 2)), "flat array"),
    ],
)
def test_doubtful_columns_are_refused(cells, message):
    with pytest.raises(InputError, match=message):
        column(cells)


def test_two_digit_years_do_not_depend_on_today():
    assert column(["7/14/70", "1/1/05"]).dt.year.tolist() == [1970, 2005]


@pytest.mark.parametrize("form", ["E{}.9", "Site {}", "{}-24", "P-00{}", "v1.{}", "Market {}"])
def test_names_with_digits_stay_labels(form):
    assert len(levels([form.format(n) for n in range(10, 40)])) == 30


def test_dropped_rows_are_counted_by_column_and_spelling():
    data = {"x": ["1", "NA", "", "-999.0", "5", "6"], "g": ["a", "z", None, "a", "b", "a"]}
    table = load(data, missing=["-999"])
    assert table.rows == RowCount(3, 3, {"x": {"NA": 1, "": 1, "-999": 1}, "g": {"": 1}})
    assert table.rows.sentence() == (
        "Dropped 3 of 6 rows for missing values in x (1 blank, 1 '-999', 1 'NA'), g (1 blank)."
    )
    assert table.frame.index.tolist() == [0, 4, 5]
    assert table.schema.columns["g"].levels == ("a", "b")
    assert RowCount.from_json(json.loads(json.dumps(table.rows.to_json()))) == table.rows
    assert Schema.from_json(json.loads(json.dumps(table.schema.to_json()))) == table.schema
    assert RowCount(3).sentence() is None


def test_dates_written_as_numbers_are_pointed_out():
    for days in ([45292, 45323], [20240101, 20240201]):
        assert "dates: 'order date'." in load({"order date": days, "pay": days}).rows.sentence()


def test_only_used_columns_drop_rows():
    data = {"x": [1, 2], "kept": [np.nan, 1], "unused": [np.inf, np.nan]}
    table = load_table(data, ["x", "kept"], keep_missing=["kept"])
    assert table.rows == RowCount(2)
    assert table.frame["kept"].isna().tolist() == [True, False]


def test_the_table_does_not_share_the_users_memory():
    values = np.arange(3.0)
    table = load(pd.DataFrame({"x": values}, copy=False))
    values[0] = 9
    assert table.frame["x"][0] == 0


def test_a_repeated_name_matters_only_if_it_is_used():
    frame = pd.DataFrame([[1, 2, 3]], columns=["a", "a ", "b"])
    assert load_table(frame, ["b"]).frame["b"].tolist() == [3]
    with pytest.raises(InputError, match="2 columns named 'a'"):
        load_table(frame, ["a"])


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.data())
def test_row_order_changes_nothing(data):
    labels = st.sampled_from(["b", "a", "None", "NA", "EU", "", "c"])
    numbers = st.sampled_from(["1", "2,5", "NA", "", "1.000"])
    rows = [("a", "0,5"), *data.draw(st.lists(st.tuples(labels, numbers), max_size=8))]
    order = data.draw(st.permutations(range(len(rows))))
    frame = pd.DataFrame(rows, columns=["g", "x"])
    table, shuffled = load(frame), load(frame.iloc[order])
    assert (shuffled.schema, shuffled.rows) == (table.schema, table.rows)
    restored = shuffled.frame.set_axis(np.array(order)[shuffled.frame.index]).sort_index()
    pd.testing.assert_frame_equal(restored, table.frame)


class TestNewRows:
    table = load({"x": [1, 2, 3], "g": ["b", "a", "b"], "ok": ["yes", "no", "no"]}, missing=[-9])

    def read(self, data, **options):
        return list(new_rows(data, self.table.schema, list(data), **options))

    def test_nothing_is_dropped(self):
        pieces = self.read({"x": [-9, 5, 6], "g": ["b", "NA", "b"], "ok": [1, 0, 1]}, chunk_rows=2)
        assert [piece.index.tolist() for piece in pieces] == [[0, 1], [2]]
        rows = pd.concat(pieces)
        assert rows["x"].isna().tolist() == [True, False, False]
        assert rows["g"].cat.codes.tolist() == [1, -1, 1]
        assert rows["ok"].tolist() == ["yes", "no", "yes"]

    def test_a_clean_frame_comes_back_unchanged(self):
        pd.testing.assert_frame_equal(self.read(self.table.frame)[0], self.table.frame)

    def test_an_unseen_label_is_named(self):
        with pytest.raises(InputError, match=r"'g' has 'z' in row 3 .*'a', 'b'"):
            self.read({"g": ["a", "b", "z"]}, chunk_rows=2)

    def test_a_new_group_keeps_its_place_across_pieces(self):
        pieces = self.read({"g": ["z", "a", "c", "z"]}, open_levels=["g"], chunk_rows=2)
        assert [piece["g"].cat.codes.tolist() for piece in pieces] == [[2, 0], [3, 2]]

    def test_absent_columns(self):
        [rows] = new_rows({"other": [1, 2]}, self.table.schema, ["x"], optional=["x"])
        assert rows.shape == (2, 0)
        with pytest.raises(InputError, match=r"lack a column.*'x'"):
            new_rows({"other": [1]}, self.table.schema, ["x"])

    def test_dates_follow_the_order_of_the_training_table(self):
        schema = load({"day": ["31/01/2024"]}).schema
        [rows] = new_rows({"day": ["01/02/2024"]}, schema, ["day"])
        assert rows["day"][0] == pd.Timestamp("2024-02-01")
