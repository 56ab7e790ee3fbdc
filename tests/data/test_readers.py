import gzip
import subprocess
import sys

import openpyxl
import pandas as pd
import pytest

import bayescheck as bc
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
    "comment between rows": CLEAN.replace("\n3,", "\n# checked\n3,"),
    "last cell ends in a newline": CLEAN.replace(",7\n", ',"7\n"\n'),
    "write.table": '"Größe" "site" "y"\n"1" 1.5 "Zürich" 1200\n"2" -2.25 "Genève" 35000\n'
    '"3" 3 "Zürich" 7\n',
    "write.table with tabs": "Größe\tsite\ty\na\t1.5\tZürich\t1200\nb\t-2.25\tGenève\t35000\n"
    "c\t3\tZürich\t7\n",
    "single spaces": CLEAN.replace(",", " "),
    "lined up": "  " + CLEAN.replace(",", "    ").replace("\n", " \n "),
    "details of the export": "Account,12\nPeriod,2024\n\n" + CLEAN,
    "group names": "Sample,,Result\n" + CLEAN,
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
        ('g,y\na,1\n",2\nb,3\n",4\nc,5\n', "t.csv", "row 2 .* never closed"),
        ('y,g\n1,a\n2,"\n3,"\n4,b\n', "t.csv", "row 2 .* never closed"),
        ('x,g,y\r\n1,"big,2\r\n3,b,4\r\n5,12",6\r\n', "t.csv", "row 1 .* never closed"),
        ('g,y\na,1\n",2\nb,3\n', "t.csv", "never closed"),
        ('g\na\n"b\nc\n', "t.csv", "never closed"),
        ("x,y\n1,2,5\n2,3,5\n", "t.csv", "3 cells"),
        ("name,y\na,1\nb,2\nTotal,3\n", "t.csv", "'Total' in row 3"),
        ("x;y\n1;1,234\n2;2,500\n", "t.csv", "decimals or thousands"),
        ("x,y\n1,2\n".encode("utf-16-le"), "t.csv", "not text"),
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


def test_a_stray_quote_is_found_in_a_column_that_no_model_reads(write):
    rows = [f"{n},ok,{n}\n" for n in range(2000)]
    rows[900], rows[1500] = '900,",900\n', '1500,",1500\n'
    with pytest.raises(InputError, match=r"row 901 .* never closed"):
        load_table(write("x,note,y\n" + "".join(rows)), ["x", "y"])


def test_cells_may_hold_lines_and_marks(write):
    notes = ["1 Main St,\nTown,\nUK", "a, b\nc", '12" pipe', "done\n"]
    frame = pd.DataFrame({"x": range(4), "y": range(4), "note": notes})
    for columns in (["x", "y", "note"], ["x", "note", "y"], ["note", "x"]):
        rows = read(write(frame[columns].to_csv(index=False)))
        assert rows["note"].tolist() == [note.strip() for note in notes]


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("# id,x,y\nA1,1.5,2\nA2,2.5,3\n", ("# id", "x", "y")),
        ("# made today\n# id\tx\nA1\t1.5\nA2\t2.5\n", ("# id", "x")),
        ("# x y\n1.5e+00 2\n2.5e+00 3\n", ("x", "y")),
        ("# Source: a, b, c\nland,2023,2024\nA,1,2\nB,3,4\n", ("land", "2023", "2024")),
        (",a,n\nr1,x,2019\nr2,z,5000\n", ("a", "n")),
        ("start date\n1 Jan 2024\n2 Jan 2024\n", ("start date",)),
        ("full name\nAda King\nAlan Kay\n", ("full name",)),
    ],
)
def test_headers(content, columns, write):
    rows = read(write(content))
    assert (tuple(rows), len(rows)) == (columns, 2)


@pytest.mark.parametrize(
    ("encoding", "labels"), [("cp932", ["大阪", "東京"]), ("cp949", ["부산", "서울"])]
)
def test_another_encoding_is_named_and_serves_new_rows(encoding, labels, write, tmp_path):
    text = "city,y\n" + "".join(f"{labels[n % 2]},{n}\n" for n in range(8))
    path = write(text.encode(encoding))
    try:
        unnamed = load_table(path, ["city"]).rows.sentence()
    except InputError as error:
        unnamed = str(error)
    assert "Windows-1252" in unnamed
    assert "--encoding" in unnamed
    fit = bc.fit(bc.Regression("y ~ city", encoding=encoding), path, "exact", seed=1)
    assert f"coef[city={labels[1]}]" in fit.summary().index
    assert any(encoding in note for note in fit.notes)
    fit.save(tmp_path / "fit.nc")
    for new in (path, write(text, "unicode.csv")):
        means = bc.load(tmp_path / "fit.nc").predict(new)["mean"]
        assert means.tolist() == pytest.approx(fit.predict()["mean"].tolist())


def test_windows_1252_is_read_however_late_or_dense_its_signs(write):
    table = load_table(write(("y\n" + "1\n" * 600_000 + "£2\n").encode("cp1252")), ["y"])
    assert table.frame["y"].iloc[-1] == 2
    assert "Windows-1252" in table.rows.sentence()
    assert read(write("y\n£1\n£2\n".encode("cp1252")))["y"].tolist() == [1, 2]
    assert load_table(write(CLEAN.encode("utf-16")), ["y"]).rows.sentence() is None


def test_a_wrong_encoding_is_explained(write):
    with pytest.raises(InputError, match="Unknown encoding 'zip'"):
        bc.Regression("y ~ x", encoding="zip")
    with pytest.raises(InputError, match="in the encoding ascii"):
        open_table(write(CLEAN), "ascii")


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
        "print({'formulaic', 'bs4', 'dask', 'polars'} & set(sys.modules))"
    )
    plain = write("y,site\n1,north\n2,south\n")
    run = subprocess.run([sys.executable, "-c", script, plain], capture_output=True)
    assert run.stdout.strip() == b"set()"
