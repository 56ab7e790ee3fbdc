"""A table has one decimal mark and one order of dates, and new rows follow them."""

import json

import pandas as pd
import pytest

from bayescheck.data import (
    Schema,
    load_table,
    new_rows,
    parse_formula,
    stream_regression,
    streaming,
)
from bayescheck.errors import InputError

GERMAN = "preis;km\n5335,41;2.671\n120,5;950\n"


@pytest.fixture
def write(tmp_path):
    def write(text):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.csv"
        path.write_text(text)
        return path

    return write


def saved_schema(source, columns):
    return Schema.from_json(json.loads(json.dumps(load_table(source, columns).schema.to_json())))


@pytest.mark.parametrize(
    ("text", "columns", "expected"),
    [
        (GERMAN, ["km", "preis"], [2671, 950]),
        (GERMAN, ["km"], [2671, 950]),
        ("x;z\n1.234;12,5\n2.500;3\n", ["x"], [1234, 2500]),
        ("x\tcodes\ty\n1.234\t1,2\t0.5\n2.500\t3\t1\n", ["x", "y"], [1.234, 2.5]),
        ("x\tcodes\ty\n1.234\t1,2\t0.5\n2.500\t3\t1\n", ["x"], [1.234, 2.5]),
        ("x\tcodes\n1.234\t1,2\n2.500\t1,2,3\n", ["x"], [1.234, 2.5]),
        ('x,z\n"1,234",2.5\n"2,500",1\n', ["x"], [1234, 2500]),
        ("x,z\n1.234,1\n950,1\n", ["x"], [1.234, 950]),
        ("x;z\n1,234;0,5\n2,500;1\n", ["x", "z"], [1.234, 2.5]),
        ("x;z\n2.5;0,5\n1.500;1\n", ["x", "z"], [2.5, 1.5]),
    ],
)
def test_other_columns_settle_the_mark(text, columns, expected, write):
    assert load_table(write(text), columns).frame[columns[0]].tolist() == expected


@pytest.mark.parametrize(
    "text",
    [
        "x\tcodes\n1.234\t1,2\n2.500\t3\n",
        "x;codes\n1.234;1,2\n2.500;3\n",
        "x\tdepths\n1.234\t120,35\n2.500\t7,12\n",
        "x;section\n1,234;1.2\n2,500;1.3\n",
        "x;a;b\n1.234;1234,5;1234.5\n",
        "x;z\n1.200;1\n950;1\n",
    ],
)
def test_a_doubtful_mark_is_refused(text, write):
    with pytest.raises(InputError, match="decimals or thousands"):
        load_table(write(text), ["x"])


@pytest.mark.parametrize(
    ("training", "new", "expected"),
    [
        (GERMAN, "km\n950\n1.500\n", [950, 1500]),
        (GERMAN, "km;id\n1.500;1\n", [1500]),
        (GERMAN, "km\n1,500\n", [1.5]),
        (GERMAN, "km,id\n1.500,1\n2.5,2\n", [1.5, 2.5]),
        ("preis;km\n5335,41;7\n", "km\n1.500\n", [1500]),
        ("preis,km\n1.5,2.5\n", "km\n950\n1.500\n", [950, 1.5]),
        ("preis,km\n1.5,2.5\n", "km;id\n1.500;1\n", [1.5]),
    ],
)
def test_new_rows_follow_the_training_table_unless_they_show(training, new, expected, write):
    schema = saved_schema(write(training), ["preis", "km"])
    assert pd.concat(new_rows(write(new), schema, ["km"], chunk_rows=1))["km"].tolist() == expected


@pytest.mark.parametrize(
    ("training", "new"),
    [(GERMAN, "km,id\n1.500,1\n"), ("preis,km\n1.5,2.5\n", "km;id\n1,500;1\n")],
)
def test_new_rows_with_another_separator_must_show_their_mark(training, new, write):
    with pytest.raises(InputError, match="decimals or thousands"):
        list(new_rows(write(new), saved_schema(write(training), ["preis", "km"]), ["km"]))


def test_another_column_settles_the_order_of_dates(write):
    table = load_table(write("start,end\n01/02/2024,25/02/2024\n"), ["start"])
    assert table.frame["start"][0] == pd.Timestamp("2024-02-01")


def test_the_last_row_settles_the_order_of_every_piece(write):
    schema = saved_schema({"day": ["12/25/2024"]}, ["day"])
    path = write("day\n" + "01/12/2024\n" * 60_000 + "25/12/2024\n")
    assert set(pd.concat(new_rows(path, schema, ["day"]))["day"].dt.month) == {12}


@pytest.mark.parametrize(
    ("first", "last", "message"),
    [("25/12/2024", "12/25/2024", "day first"), ("2.5", "2,5", "Use one mark")],
)
def test_pieces_cannot_disagree(first, last, message, write):
    path = write(f"c;z\n{first};1\n{last};1\n")
    with pytest.raises(InputError, match=f"row 2 .*{message}"):
        list(new_rows(path, load_table({"c": [first]}, ["c"]).schema, ["c"], chunk_rows=1))


@pytest.mark.parametrize(
    "cells",
    [
        ("01/12/2024", "02/12/2024", "25/12/2024"),
        ("2024-12-01", "02/12/2024", "25/12/2024"),
        ("7", "1.200", "2,5"),
        ("1,200", "1,300", "2,5"),
    ],
)
def test_a_streamed_file_is_read_as_a_loaded_one(cells, write, monkeypatch):
    monkeypatch.setattr(streaming, "CHUNK_CELLS", 1)
    monkeypatch.setattr("bayescheck.data.sources.LOOK_CELLS", 1)
    path = write("y;c\n" + f"1;{cells[0]}\n" * 1500 + f"2;{cells[1]}\n" * 1500 + f"3;{cells[2]}\n")
    streamed = stream_regression(path, parse_formula("y ~ c")).table
    pd.testing.assert_frame_equal(streamed.frame, load_table(path, ["y", "c"]).frame)
