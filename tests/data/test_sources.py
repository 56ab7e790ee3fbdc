"""One table through every source, with every row accounted for."""

import gzip
import sys

import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from distributed import Client
from numpy.testing import assert_allclose

from bayescheck import clock
from bayescheck.data import (
    TableOptions,
    load_table,
    new_rows,
    open_table,
    parse_formula,
    stream_regression,
)
from bayescheck.errors import Failed, InputError

LABELS = ["Zürich", "a,b", "c;d", 'say "hi"', "two\nlines", "None", "Average", "#5", "x y", "€"]
IDS = [1234567890123456001, 1234567890123456002, 1234567890123456003]


def random_table(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(20, 90)
    frame = pd.DataFrame(
        {
            "x": (rng.normal(size=size) * 10.0 ** rng.integers(-2, 6)).round(rng.integers(2, 6)),
            "ratio": rng.integers(1000, 9999, size) / 1000,
            "n": rng.integers(0, 5000, size).astype(float),
            "site": rng.choice(rng.choice(LABELS, 4, replace=False), size),
            "day": pd.Timestamp("2019-01-01") + pd.to_timedelta(rng.integers(0, 999, size), "D"),
        }
    )
    frame = frame.mask(rng.random(frame.shape) < 0.05)
    return frame[rng.permutation(frame.columns)]


def every_source(frame, folder):
    def file(name, write):
        write(folder / name)
        return folder / name

    def text(name, **options):
        return file(name, lambda path: frame.to_csv(path, index=False, **options))

    yield "pandas", frame
    yield "dict", frame.to_dict("list")
    yield "records", frame.to_dict("records")
    yield "polars", pl.from_pandas(frame)
    yield "dask", dd.from_pandas(frame, npartitions=3)
    yield "csv", text("t.csv")
    yield "gzip", text("t.csv.gz", na_rep="NA", quoting=1)
    yield "tsv", text("t.tsv", sep="\t", date_format="%m/%d/%Y", encoding="utf-16")
    german = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y", "encoding": "cp1252"}
    yield "german", text("de.csv", lineterminator="\r\n", **german)
    yield "british", text("uk.csv", date_format="%d/%m/%y", float_format="%.5f")
    yield "parquet", file("t.parquet", lambda path: frame.to_parquet(path, row_group_size=7))
    yield "folder", file("parts", dd.from_pandas(frame, npartitions=12).to_parquet)
    yield "workbook", file("t.xlsx", frame.to_excel)
    yield "stata", file("t.dta", lambda path: pyreadstat.write_dta(frame, path))
    yield "spss", file("t.sav", lambda path: pyreadstat.write_sav(frame, path))
    yield "sas", file("t.sas7bdat", lambda path: pyreadstat.write_sas7bdat(frame, path))
    yield "transport", file("t.xpt", lambda path: pyreadstat.write_xport(frame, path))


@pytest.mark.parametrize("seed", range(6))
def test_a_table_reads_back_the_same_from_every_source(seed, tmp_path):
    frame = random_table(seed)
    whole = frame.astype({"site": "category", "day": "datetime64[us]"})
    complete = whole.dropna().assign(site=lambda rows: rows.site.cat.remove_unused_categories())
    for name, source in every_source(frame, tmp_path):
        table = load_table(source, list(frame))
        streamed = stream_regression(source, parse_formula("x ~ ratio + n + site + day")).table
        for found in (table, streamed):
            assert (found.rows.used, found.rows.dropped) == (
                len(complete),
                len(frame) - len(complete),
            )
            pd.testing.assert_frame_equal(found.frame[list(frame)], complete, rtol=1e-14, obj=name)
        pieces = new_rows(source, table.schema, ["x", "ratio", "n", "day"], chunk_rows=16)
        rows = pd.concat(pieces)
        pd.testing.assert_frame_equal(rows, whole[list(rows)], rtol=1e-14, obj=name)


def test_dask_folders_on_a_cluster_give_every_row(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(12_000, 5)))
    frame.columns = ["x0", "x1", "x2", "x3", "y"]
    frame.loc[::100, "x0"] = np.nan
    for part in range(24):
        rows = frame.iloc[500 * part : 500 * (part + 1)]
        rows.to_parquet(tmp_path / f"{part:02}.parquet", index=False)
        rows.to_csv(tmp_path / f"{part:02}.csv", index=False)
    parquet, text = dd.read_parquet(tmp_path), dd.read_csv(tmp_path / "*.csv", blocksize=30_000)
    cases = [(parquet, frame), (text, frame), (parquet[parquet.x3 > 0], frame[frame.x3 > 0])]
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with Client(n_workers=2, processes=True, **options):
        for source, rows in cases:
            expected = rows.reset_index(drop=True)[["y", "x0"]].dropna()
            streamed = stream_regression(source, parse_formula("y ~ x0"))
            for table in (streamed.table, load_table(source, ["y", "x0"])):
                assert table.rows.used + table.rows.dropped == len(rows)
                pd.testing.assert_frame_equal(table.frame, expected)
            matrix = np.column_stack([np.ones(len(expected)), expected.x0, expected.y])
            assert_allclose(streamed.factor.T @ streamed.factor, matrix.T @ matrix)


@pytest.mark.parametrize("wrap", [lambda frame: frame, lambda frame: dd.from_pandas(frame, 2)])
def test_a_source_that_yields_another_number_of_rows_is_refused(wrap):
    source = open_table(wrap(pd.DataFrame({"x": np.arange(10.0), "y": 1.0})))
    load_table(source, ["x"])
    source._frame = source._frame[source._frame.x < 7]
    with pytest.raises(InputError, match="has 10 rows, but 7 were read"):
        load_table(source, ["x"])
    with pytest.raises(InputError, match="has 10 rows, but 7 were read"):
        list(source.map(len, ["x"], 100))


def test_a_partitioned_folder_gives_its_keys_as_columns(tmp_path):
    frame = pd.DataFrame({"year": [2023, 2024, 2024], "site": ["a/b", "c", None], "y": [1, 2, 3]})
    frame.to_parquet(tmp_path, partition_cols=["year", "site"])
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "README").write_text("Sales")
    table = load_table(tmp_path, ["year", "site", "y"])
    assert sorted(table.frame.to_numpy().tolist()) == [[2023, "a/b", 1], [2024, "c", 2]]
    assert (table.rows.dropped, table.schema.columns["year"].kind) == (1, "number")
    assert load_table(tmp_path, ["year"]).rows.used == 3


def test_a_folder_must_hold_one_table(tmp_path):
    with pytest.raises(InputError, match="no Parquet files"):
        open_table(tmp_path)
    pd.DataFrame({"x": [1]}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"x": [2.5]}).to_parquet(tmp_path / "b.parquet")
    assert load_table(tmp_path, ["x"]).frame["x"].tolist() == [1, 2.5]
    pd.DataFrame({"x": [1], "z": [1]}).to_parquet(tmp_path / "c.parquet")
    with pytest.raises(InputError, match="only one has 'z'"):
        open_table(tmp_path)


def test_long_identifiers_stay_apart(tmp_path):
    ids = [*IDS, None]
    pq.write_table(pa.table({"id": ids}), tmp_path / "t.parquet")
    (tmp_path / "t.csv").write_text("id\n" + "\n".join(map(str, [*IDS, "NA"])))
    for source in (
        *tmp_path.iterdir(),
        pl.DataFrame({"id": ids}),
        {"id": ids},
        {"id": pd.Categorical(pd.array(ids))},
        [{"id": each} for each in ids],
        pd.DataFrame({"id": ids}, dtype=object),
    ):
        table = load_table(source, ["id"], TableOptions(categories=["id"]))
        assert (table.frame["id"].tolist(), table.rows.dropped) == ([*map(str, IDS)], 1)
    with pytest.raises(InputError, match="may have merged"):
        load_table(pd.DataFrame({"id": ids}), ["id"], TableOptions(categories=["id"]))
    with pytest.raises(InputError, match="list it under `categories`"):
        load_table(tmp_path / "t.csv", ["id"])


def test_odd_columns_that_no_model_reads_do_no_harm(tmp_path):
    odd = {"time": pa.array([1, 2], pa.time64("ns")), "list": [[1], []], "raw": [b"\xff", b""]}
    for part, mixed in enumerate((["a", "b"], [1, 2])):
        table = pa.table({"x": ["1.234", "2.345"], "mixed": mixed, **odd})
        pq.write_table(table, tmp_path / f"{part}.parquet")
    assert load_table(tmp_path, ["x"]).frame["x"].tolist() == [1.234, 2.345] * 2
    frame = pl.from_arrow(table).with_columns(long=pl.Series([1, 2], dtype=pl.Int128))
    assert load_table(frame, ["x", "long"]).frame.to_numpy().tolist() == [[1.234, 1], [2.345, 2]]


def test_an_ordered_categorical_is_listed_in_its_order(tmp_path):
    order = ["low", "unused", "mid", "high"]
    frame = pd.DataFrame({"dose": pd.Categorical(["mid", "high", "low"] * 2, order, ordered=True)})
    frame["y"] = range(6)
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=1)
    enum = pl.from_pandas(frame).cast({"dose": pl.Enum(order)})
    for source in (frame, tmp_path / "t.parquet", enum, dd.from_pandas(frame, 6)):
        streamed = stream_regression(source, parse_formula("y ~ dose")).table
        for table in (load_table(source, ["dose"]), streamed):
            assert table.schema.columns["dose"].levels == ("low", "mid", "high")
    table = load_table(frame, ["dose"], TableOptions(baseline={"dose": "mid"}))
    assert table.schema.columns["dose"].levels == ("mid", "low", "high")


@pytest.mark.parametrize(("name", "write"), [("t.dta", "write_dta"), ("t.sav", "write_sav")])
def test_value_labels(name, write, tmp_path):
    frame = pd.DataFrame({"arm": [3, 1, 2, 1], "view": [0, 4, 9, 10], "age": [31, 99, 45, 52]})
    labels = {
        "arm": {1: "placebo", 2: "low", 3: "high", 4: "unused"},
        "view": {0: "left", 10: "right"},
        "age": {99: "Refused"},
    }
    getattr(pyreadstat, write)(frame, tmp_path / name, variable_value_labels=labels)
    table = load_table(tmp_path / name, list(frame), TableOptions(missing=["Refused"]))
    assert table.schema.columns["arm"].levels == ("placebo", "low", "high")
    assert table.frame.to_numpy().tolist() == [["high", 0, 31], ["low", 9, 45], ["placebo", 10, 52]]
    with pytest.raises(InputError, match=r"'Refused' in row 2 .* `missing`"):
        load_table(tmp_path / name, ["age"])


def test_sas_labels_come_from_the_catalogue_beside_the_file(tmp_path, monkeypatch):
    frame = pd.DataFrame({"arm": [2.0, 1.0], "y": [2.0, 1.0]})
    pyreadstat.write_sas7bdat(frame, tmp_path / "t.sas7bdat", variable_format={"arm": "ARMS"})
    # No library writes a catalogue.
    (tmp_path / "formats.sas7bcat").touch()
    catalogue = pyreadstat.metadata_container(value_labels={"ARMS": {1.0: "placebo", 2.0: "drug"}})
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda path, encoding: (None, catalogue))
    rows = load_table(tmp_path / "t.sas7bdat", ["arm", "y"]).frame
    assert rows.to_numpy().tolist() == [["drug", 2], ["placebo", 1]]


def test_a_statistics_file_names_its_extra(tmp_path, monkeypatch):
    (tmp_path / "t.sav").write_text("x,y\n1,2\n")
    with pytest.raises(InputError, match="as a file of SPSS"):
        open_table(tmp_path / "t.sav")
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(InputError, match=r"bayescheck\[stats\]"):
        open_table(tmp_path / "t.sav")


def test_a_workbook_fills_merged_cells_and_misses_failed_formulas(tmp_path):
    book = openpyxl.Workbook()
    rows = [["site", "y"], ["north", 1], [None, 2], [None, 3], ["#REF!", 4], ["south", 5]]
    for row in [[], *([None, *row] for row in rows)]:
        book.active.append(row)
    book.active.merge_cells("B3:B5")
    book.save(tmp_path / "t.xlsx")
    table = load_table(tmp_path / "t.xlsx", ["site", "y"])
    assert table.frame["site"].tolist() == ["north", "north", "north", "south"]
    assert table.rows.by_column == {"site": {"#REF!": 1}}


def test_a_workbooks_numbers_do_not_follow_its_texts_decimal_comma(tmp_path):
    frame = pd.DataFrame({"typed": [1.234, "n/a", 2.345], "text": ["5335,41", "2,5", "7"]})
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    rows = load_table(tmp_path / "t.xlsx", list(frame)).frame
    assert rows.to_numpy().tolist() == [[1.234, 5335.41], [2.345, 7]]


def test_reading_stops_at_the_time_limit(tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"x\n1\n2\n"))
    for source in (tmp_path / "t.csv.gz", {"x": [1, 2]}):
        with clock.until(0), pytest.raises(Failed, match="time limit"):
            load_table(source, ["x"])
