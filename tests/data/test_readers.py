import gzip
import subprocess
import sys

import openpyxl
import pandas as pd
import pytest

from bayescheck.data import load_table, new_rows, open_table
from bayescheck.errors import InputError

CLEAN = "Größe,site,y\n1.5,Zürich,1200\n-2.25,Genève,35000\n3,Zürich,7\n"
EXPECTED = pd.DataFrame(
    {
        "Größe": [1.5, -2.25, 3],
        "site": pd.Categorical(["Zürich", "Genève", "Zürich"]),
        "y": [1200.0, 35000, 7],
    }
)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1200", "1.200").replace("35000", "35.000"),
    "thousands commas": CLEAN.replace("1200", '"1,200"').replace("35000", '"35,000"'),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "blank lines": "\n" + CLEAN.replace("\n", "\n  \n\n"),
    "title": "Trial results\n\n" + CLEAN,
    "padded title": "Trial results,,\n,,\n" + CLEAN,
    "title of two lines": '"Trial\nresults",,\n' + CLEAN,
    "comments": "# Exported today, by hand, again\n# Source: trial\n" + CLEAN,
    "separator note": "sep=;\n" + GERMAN,
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": CLEAN.replace(",Zürich", ', "Zürich"'),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace("y,", "y"),
    "row index": "," + CLEAN.replace("\n", "\n0,", 3),
    "windows-1252": CLEAN.encode("cp1252"),
    "utf-16": CLEAN.encode("utf-16"),
}


def read(path):
    source = open_table(path)
    return load_table(source, source.columns).frame


@pytest.fixture
def write(tmp_path):
    def write(content, name="table [1].csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.mark.parametrize("name", VARIANTS)
def test_variants_give_the_clean_table(name, write):
    pd.testing.assert_frame_equal(read(write(VARIANTS[name])), EXPECTED)


def test_other_formats(write, tmp_path):
    EXPECTED.set_axis([5, 3, 9]).to_parquet(tmp_path / "t.parquet")
    EXPECTED.to_excel(tmp_path / "t.xlsx", startrow=2, startcol=1)
    write(gzip.compress(CLEAN.encode()), "t.csv.gz")
    for name in ("t.parquet", "t.xlsx", "t.csv.gz"):
        pd.testing.assert_frame_equal(read(tmp_path / name), EXPECTED)


def test_a_spreadsheet_skips_its_cover_and_counts_a_failed_formula(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About this study"])
    sheet = book.create_sheet()
    for row in (["x", "y"], [1, "1.200,5"], ["#DIV/0!", "35.000"], [3, 7]):
        sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    assert load_table(tmp_path / "t.xlsx", ["y"]).frame["y"].tolist() == [1200.5, 35000, 7]
    assert load_table(tmp_path / "t.xlsx", ["x"]).rows.by_column == {"x": {"#DIV/0!": 1}}


def test_symbols_in_utf_8_are_not_taken_for_another_encoding(write):
    assert open_table(write("€,µg,°C\n1,2,3\n")).columns == ("€", "µg", "°C")


def test_one_column_with_decimal_commas(write):
    assert read(write("y\n1,5\n2,25\n3\n"))["y"].tolist() == [1.5, 2.25, 3]


def test_labels_that_look_like_syntax_stay_labels(write):
    rows = read(write("c,y\n#f00,1\n'a,2\nb',3\nNone,4\n\"x,\ny\",5\n"))
    assert rows["c"].tolist() == ["#f00", "'a", "b'", "None", "x,\ny"]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("x,y\n1,2\n3,4\n5,6,7\n8,9\n", "t.csv", "Line 4 .* 3 cells .* '5,6,7'"),
        ("x,y\n1,2\n3,4\n5", "t.csv", "Line 4 .* 1 cells"),
        ('x,y\n1,"a\n2,b\n3,c\n', "t.csv", "never closed"),
        ("name,y\na,1\nb,2\nTotal,3\n", "t.csv", "'Total' in row 3"),
        ("x;y\n1;1,234\n2;2,500\n", "t.csv", "decimals or thousands"),
        ("x,y", "t.csv", "no rows"),
        ("", "t.csv", "empty"),
        (bytes(range(256)), "t.csv", "not text"),
        ("x,y\n1,2\n", "t.parquet", "as Parquet"),
        ("x,y\n1,2\n", "t.xlsx", "as a spreadsheet"),
    ],
)
def test_broken_files_are_explained(content, name, message, write):
    with pytest.raises(InputError, match=message):
        read(write(content, name))


def test_a_missing_file_lists_its_neighbours(write):
    with pytest.raises(InputError, match=r"does not exist.*'trial.csv'"):
        open_table(write(CLEAN, "trial.csv").with_name("trail.csv"))


def test_pieces_of_a_long_file_join_up(write):
    path = write("x\n" + "".join(f"{n}.00000000000\n" for n in range(150_000)))
    schema = load_table({"x": [1]}, ["x"]).schema
    pieces = list(new_rows(path, schema, ["x"], chunk_rows=40_000))
    assert [len(piece) for piece in pieces] == [40_000, 40_000, 40_000, 30_000]
    assert all((piece["x"] == piece.index).all() for piece in pieces)


def test_a_plain_file_loads_no_optional_library(write):
    script = (
        "import sys; from bayescheck.data import *; f = parse_formula('y ~ site');"
        "Design.fit(f, load_table(sys.argv[1], ['y', 'site']));"
        "print({'formulaic', 'charset_normalizer', 'dask', 'polars'} & set(sys.modules))"
    )
    run = subprocess.run([sys.executable, "-c", script, write(CLEAN)], capture_output=True)
    assert run.stdout.strip() == b"set()"
