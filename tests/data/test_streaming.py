import os

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from numpy.testing import assert_allclose
from scipy.linalg import solve_triangular
from statsmodels.datasets import longley

from bayescheck.data import (
    Design,
    load_table,
    open_table,
    parse_formula,
    stream_regression,
    streaming,
    triangular_factor,
)
from bayescheck.errors import InputError

# NIST's certified least-squares coefficients.
LONGLEY = [
    -3482258.63459582,
    15.0618722713733,
    -0.358191792925910e-01,
    -2.02022980381683,
    -1.03322686717359,
    -0.511041056535807e-01,
    1829.15146461355,
]


@pytest.mark.parametrize("copies", [1, 3000])
def test_longley_keeps_ten_digits(copies):
    data = longley.load_pandas()
    matrix = np.tile(np.column_stack([np.ones(16), data.exog, data.endog]), (copies, 1))
    factor = triangular_factor(matrix)
    assert_allclose(solve_triangular(factor[:-1, :-1], factor[:-1, -1]), LONGLEY, rtol=1e-10)


@pytest.mark.parametrize("gap", [1, 1e-4, 1e-8])
def test_the_factor_is_that_of_householder_qr_at_any_condition(gap):
    matrix = np.random.default_rng(0).normal(size=(60_000, 4))
    matrix[:, 3] = matrix[:, 2] + gap * matrix[:, 3]
    expected = np.abs(np.diag(np.linalg.qr(matrix, mode="r")))
    assert_allclose(np.diag(triangular_factor(matrix)), expected, rtol=1e-13 / gap)


@pytest.mark.parametrize("shape", [(0, 3), (1, 3), (4, 9), (60_000, 3)])
def test_the_factor_is_square_whatever_the_rank(shape):
    matrix = np.random.default_rng(0).normal(size=shape)
    matrix[:, :2] = 1
    factor = triangular_factor(matrix)
    assert (factor == np.triu(factor)).all()
    assert_allclose(factor.T @ factor, matrix.T @ matrix, atol=1e-8)


@pytest.fixture
def data(monkeypatch):
    """Sorted, so that the first chunks show little of what comes later."""
    monkeypatch.setattr(streaming, "CHUNK_CELLS", 1)
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"x": np.linspace(0, 9, 4500), "y": rng.normal(size=4500)})
    frame["region"] = np.repeat(["NA", "EU", "lost", "APAC"], [2000, 1000, 10, 1490])
    frame.loc[frame["region"] == "lost", "y"] = np.nan
    return frame


def assert_same_as_in_memory(source, frame, text):
    formula = parse_formula(text)
    streamed = stream_regression(source, formula, sample_rows=450)
    table = load_table(frame, formula.columns(list(frame)))
    design = Design.fit(formula, table)
    matrix = np.column_stack(
        [np.ones(table.rows.used), design.matrix(table.frame), design.outcome(table.frame)]
    )
    assert streamed.design.labels == design.labels
    assert (streamed.table.rows, streamed.table.schema) == (table.rows, table.schema)
    assert_allclose(streamed.factor.T @ streamed.factor, matrix.T @ matrix, atol=1e-7)
    sample = streamed.table.frame
    pd.testing.assert_frame_equal(sample, table.frame.loc[sample.index])
    assert len(sample) == 450
    assert np.diff(sample.index).max() < 50
    return sample.index.tolist()


@pytest.mark.parametrize("text", ["y ~ 1", "y ~ .", "exp(y) ~ 0 + region * scale(x) + bs(x, df=4)"])
def test_files_stream_to_the_same_factor(text, data, tmp_path):
    data.to_csv(tmp_path / "t.csv", index=False)
    data.to_parquet(tmp_path / "t.parquet")
    samples = [assert_same_as_in_memory(path, data, text) for path in tmp_path.iterdir()]
    assert samples[0] == samples[1]


def test_a_late_bad_cell_is_named_by_its_row(data):
    data.loc[4000, "x"] = np.inf
    for source in (data, dd.from_pandas(data, npartitions=3)):
        with pytest.raises(InputError, match="row 4001"):
            stream_regression(source, parse_formula("y ~ x"))


def test_dask_partitions_are_reduced_on_the_workers(data):
    frame = dd.from_pandas(data, npartitions=3)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with Client(n_workers=1, processes=True, **options) as client:
        assert_same_as_in_memory(frame, data, "y ~ region + center(x)")
        processes = open_table(frame).map(lambda _: os.getpid(), ["x"], 1000)
        assert set(processes) == set(client.run(os.getpid).values()) != {os.getpid()}
    assert load_table(frame, ["x"]).rows.used == len(data)
