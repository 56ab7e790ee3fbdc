import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from bayescheck.data import load_table, parse_formula, stream_regression
from bayescheck.errors import InputError

rng = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "id": range(1, 31),
        "region": np.repeat(["north", "south", "west"], 10),
        "x": rng.uniform(1, 9, 30).round(2),
        "y": rng.normal(20, 5, 30).round(2),
    }
)


def summary(rows, how, **labels):
    return pd.DataFrame([rows[["x", "y"]].agg(how).round(1).to_dict() | labels])


def by_region(how, label, first=False):
    parts = [
        [rows, summary(rows, how, region=label.format(name))][:: -1 if first else 1]
        for name, rows in ROWS.groupby("region")
    ]
    return [part for pair in parts for part in pair]


SUMMED = {
    "in the first column": [ROWS, summary(ROWS, "sum", id="Total")],
    "in another column": [ROWS, summary(ROWS, "sum", region="TOTAL:")],
    "above a note": [ROWS, summary(ROWS, "sum", id="Total"), pd.DataFrame({"id": ["Source: us"]})],
    "of other rows": [ROWS, summary(ROWS[:9], "sum", region="Total")],
    "average": [ROWS, summary(ROWS, "mean", region="Average")],
    "median": [ROWS, summary(ROWS, "median", region="Median")],
    "two": [ROWS, summary(ROWS, "sum", id="Sum"), summary(ROWS, "mean", id="Mean")],
    "in German": [ROWS, summary(ROWS, "sum", region="Gesamt")],
    "in a phrase": [ROWS, summary(ROWS, "sum", region="Total (all regions)")],
    "on top": [summary(ROWS, "sum", region="All regions"), ROWS],
    "subtotals": by_region("sum", "Subtotal"),
    "totals of groups": by_region("sum", "Total"),
    "named for their groups": by_region("sum", "{} Total"),
    "above their groups": by_region("sum", "Total", first=True),
    "averages of groups": by_region("mean", "Average"),
    "unlabelled": [ROWS, pd.DataFrame([ROWS[["x", "y"]].sum()])],
}


@pytest.mark.parametrize("name", SUMMED)
def test_a_total_is_never_data(name, tmp_path):
    frame = pd.concat(SUMMED[name], ignore_index=True)[list(ROWS)]
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_csv(tmp_path / "de.csv", sep=";", decimal=",", encoding="utf-16")
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    frame.astype({"id": "str"}).to_parquet(tmp_path / "t.parquet")
    for source in (frame, *tmp_path.iterdir()):
        with pytest.raises(InputError, match="totals or averages"):
            load_table(source, ["x", "y"])


def test_a_total_in_a_row_index(tmp_path):
    frame = ROWS[["x", "y"]].copy()
    frame.loc["Average"] = frame.mean()
    frame.to_csv(tmp_path / "t.csv")
    for source in (frame, tmp_path / "t.csv"):
        with pytest.raises(InputError, match="'Average' in row 31"):
            load_table(source, ["x", "y"])


def test_a_long_file_that_ends_with_a_total_and_its_source(tmp_path):
    rows = ROWS.to_csv(index=False, header=False) * 6000
    (tmp_path / "t.csv").write_text(f"id,region,x,y\n{rows},Total,1,2\nSource: the census\n")
    with pytest.raises(InputError, match="'Total' in row 180001"):
        stream_regression(tmp_path / "t.csv", parse_formula("y ~ x"))


def test_subtotals_of_long_groups():
    long = pd.concat([ROWS[:10]] * 300)
    parts = [long, summary(long, "sum", region="north Total")]
    with pytest.raises(InputError, match="'north Total' in row 3001"):
        load_table(pd.concat(parts), ["x"])


@pytest.mark.parametrize(
    "labels",
    [
        ["Poor", "Average", "Good"],
        ["Total", "Partial"],
        ["Total hip", "Total knee", "Other"],
        ["All", "Some", "Few", "ALL", "Mean", "Sum"],
    ],
)
def test_the_same_words_may_be_labels(labels):
    for seed in range(30):
        rng = np.random.default_rng(seed)
        frame = ROWS.assign(kind=rng.permutation(np.resize(labels, 30)), n=rng.integers(0, 3, 30))
        for rows in (frame, frame.sort_values("kind"), frame[["kind", "n"]]):
            assert load_table(rows, ["n"]).rows.used == 30


def test_a_total_that_closes_a_dask_frame_is_refused(tmp_path):
    pd.concat([ROWS, summary(ROWS, "sum", region="Total")]).to_csv(
        tmp_path / "rows.csv", index=False
    )
    with pytest.raises(InputError, match=f"'Total' in row {len(ROWS) + 1}"):
        load_table(dd.read_csv(tmp_path / "rows.csv"), ["y"])
