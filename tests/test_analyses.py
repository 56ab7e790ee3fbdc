import json
import re
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest

import bayescheck as bc

ROOT = Path(__file__).parents[1]
ANALYSES = ROOT / "analyses"


@pytest.fixture
def run_all(monkeypatch):
    monkeypatch.syspath_prepend(ANALYSES)
    return import_module("run_all")


@pytest.mark.parametrize("file", sorted(ROOT.glob("models/*.toml")), ids=lambda file: file.stem)
def test_every_model_file_reads_and_binds(file):
    target = bc.read_model(file).bind()
    assert target.layout.labels
    assert target.description.rows.used > 0


def test_every_analysis_imports_and_states_its_topic(run_all):
    topics = run_all.find_topics()
    assert {"coin", "regression", "ridge", "lasso", "likelihoods", "groups"} <= topics.keys()
    assert not {"paths", "run_all", "diabetes"} & topics.keys()
    for name, topic in topics.items():
        assert callable(import_module(name).main)
        assert topic.endswith("."), name


@pytest.mark.parametrize(
    "name",
    ["diabetes_components", "outliers", "schools", "signups", "relapses", "trials", "growth"],
)
def test_made_tables_are_what_their_script_makes(name, monkeypatch):
    monkeypatch.syspath_prepend(ANALYSES / "data")
    made = getattr(import_module("make_tables"), name)()
    shipped = pd.read_csv(ANALYSES / "data" / f"{name}.csv")
    pd.testing.assert_frame_equal(made, shipped, check_dtype=False, atol=1e-9)


def test_the_coin_is_reported_and_indexed(run_all, tmp_path):
    assert run_all.main(["coin", "--out", str(tmp_path)]) == 0

    summary = json.loads((tmp_path / "coin" / "summary.json").read_text())
    assert summary["methods"]["exact"]["parameters"]["theta"]["mean"] == pytest.approx(9 / 14)
    assert {"nuts", "advi"} <= summary["methods"].keys()

    page = (tmp_path / "coin" / "report.md").read_text(encoding="utf-8")
    assert "| 7 heads, 3 tails | 0.7 | 0.6667 | 0.6429 | 0.1237 |" in page
    assert "could not be made" not in page
    figures = re.findall(r"\((figures/.+?)\)", page)
    assert "figures/priors.png" in figures
    assert all((tmp_path / "coin" / figure).is_file() for figure in figures)

    index = (tmp_path / "README.md").read_text(encoding="utf-8")
    (row,) = [line for line in index.splitlines() if "report.md" in line]
    link, topic, answer = row.strip("| ").split(" | ")
    assert link == "[The chance of heads](coin/report.md)"
    assert topic == import_module("coin").__doc__
    assert answer == summary["answer"]


def test_one_failure_loses_no_other_report(run_all, tmp_path, monkeypatch, capsys):
    def fail(reports):
        raise RuntimeError("out of coins")

    def write(reports):
        bc.write_page(bc.Page("Ridge", "Trust exact."), reports / "ridge")

    monkeypatch.setattr("coin.main", fail)
    monkeypatch.setattr("ridge.main", write)
    assert run_all.main(["coin", "ridge", "--out", str(tmp_path)]) == 1
    assert "out of coins" in capsys.readouterr().err
    assert "[Ridge](ridge/report.md)" in (tmp_path / "README.md").read_text(encoding="utf-8")


def test_an_unknown_name_is_refused_before_any_work(run_all, tmp_path, capsys):
    with pytest.raises(SystemExit) as stopped:
        run_all.main(["coin", "rigde", "--out", str(tmp_path)])
    assert stopped.value.code == 2
    assert "'rigde'" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())
