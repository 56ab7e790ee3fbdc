import io
import subprocess
import sys
import threading
from dataclasses import replace

import pandas as pd
import pytest

import bayescheck as bc
from bayescheck.predict import pieces


@pytest.fixture
def fit(folder):
    """Saved as fit.nc, with three new rows beside it, of which the second misses a value."""
    (folder / "new.csv").write_text("x,rater\n1,r0\n,r1\n9,r2\n")
    fitted = bc.fit(bc.read_model("line.toml"), method="exact", seed=1)
    fitted.save("fit.nc")
    return fitted


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(pieces, "CHUNK_ROWS", 2)


@pytest.mark.filterwarnings("ignore:1 of 3 rows")
def test_predict_writes_the_librarys_table_wherever_it_is_sent(run, fit, folder):
    words, expected = "predict fit.nc --data new.csv --level 0.5", fit.predict("new.csv", 0.5)
    ran = run(words)
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(ran.out)), expected)
    assert "1 of 3 rows miss an input" in ran.err
    assert run(words, "--out", "out.csv").out == ""
    assert (folder / "out.csv").read_text() == ran.out
    document = run(words, "--json").json
    pd.testing.assert_frame_equal(pd.DataFrame(document["predictions"]), expected)
    assert document["rows"] == {"predicted": 2, "blank": 1}


def test_a_late_error_leaves_no_partial_table(run, fit, folder):
    (folder / "new.csv").write_text("x,rater\n1,r0\n2,r1\n3,r1\n4,r9\n")
    run("predict fit.nc --out out.csv")
    earlier = (folder / "out.csv").read_text()
    for more in [], ["--out", "out.csv"]:
        ran = run("predict fit.nc --data new.csv", *more)
        assert (ran.status, ran.out) == (2, "")
        assert "'r9'" in ran.err
    assert (folder / "out.csv").read_text() == earlier


@pytest.mark.parametrize("words", ["predict fit.nc", "effects fit.nc --of x"])
def test_a_doubtful_fit_is_flagged_again(words, run, fit):
    replace(fit, verdict=bc.Verdict("untrusted", "Its chains are stuck.")).save("fit.nc")
    assert "untrusted. Its chains are stuck." in run(words).err
    assert (run(words).status, run(words, "--strict").status) == (0, 1)


def test_effects_writes_a_table_a_figure_and_json(run, fit, folder):
    ran = run(
        "effects fit.nc --of rater --baseline r2 --best lowest --out e.csv --plot e.svg --json"
    )
    expected = fit.effects("rater", baseline="r2", best="lowest")
    assert ran.json == expected.to_json()
    assert pd.read_csv("e.csv")["p_best"].tolist() == pytest.approx(
        expected.table()["p_best"].tolist()
    )
    assert "Difference from rater = r2" in (folder / "e.svg").read_text()
    assert "Against x = -1" in run("effects fit.nc --of x --at -1,4").out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("predict fit.nc --data new.csv --out new.csv", "overwrite an input"),
        ("predict fit.nc --out fit.nc", "overwrite an input"),
        ("predict fit.nc --out p.xlsx", "name it p.csv"),
        ("predict fit.nc --plot p.png", "needs --horizon"),
        ("predict line.toml", "not a saved fit"),
        ("effects fit.nc --of w", "Choose from 'x', 'rater'"),
        ("effects fit.nc --of x --at low", "'low'"),
        ("effects fit.nc --of x --out e.csv --plot e.doc", ".png"),
    ],
)
def test_bad_input(words, message, run, fit, folder):
    ran = run(words)
    assert (ran.status, ran.out) == (2, "")
    assert message in ran.err
    assert not (folder / "e.csv").exists()


def test_the_time_limit_stops_work_that_keeps_no_clock(run, fit, monkeypatch):
    def endless(*_):
        while True:
            threading.Event().wait(0.01)

    monkeypatch.setattr("bayescheck.api.load", endless)
    ran = run("predict fit.nc --time-limit 0.05")
    assert (ran.status, ran.out) == (2, "")
    assert "Raise --time-limit" in ran.err


def test_a_reader_that_leaves_early_is_no_error(fit):
    command = [sys.executable, "-m", "bayescheck", "predict", "fit.nc"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert b"Error" not in process.stderr.read()
    assert process.returncode == 0


def test_a_forecast_is_drawn_to_its_last_step(run, folder):
    series = {"year": range(2000, 2008), "y": [1, 3, 2, 5, 4, 7, 6, 9]}
    fitted = bc.fit(bc.Regression("y ~ year"), series, seed=1)
    last = fitted.forecast(3).iloc[-1]
    [line] = fitted.plot_forecast(3).axes[0].lines
    assert line.get_xydata()[-1] == pytest.approx([2010, last["mean"]])
    fitted.save("trend.nc")
    assert run("predict trend.nc --horizon 3 --plot ahead.png").status == 0
    assert (folder / "ahead.png").read_bytes().startswith(b"\x89PNG")
