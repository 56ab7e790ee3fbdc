import json

import pytest

from bayescheck.cli.app import main


@pytest.fixture
def rank(study_table, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    study_table.to_csv("table.csv", index=False)
    for name, formula in {"none": "y ~ 1", "both": "y ~ x + w", "logged": "log(y) ~ x"}.items():
        (tmp_path / f"{name}.toml").write_text(f'model = "regression"\nformula = "{formula}"\n')

    def run(*words):
        with pytest.raises(SystemExit) as ended:
            main(["rank", *words, "--data", "table.csv"])
        return ended.value.code, *capsys.readouterr()

    return run


def test_json_lists_the_files_stems_best_first(rank, tmp_path):
    status, out, _ = rank("none.toml", "both.toml", "--json", "--strict", "--seed", "1")
    models = json.loads(out)["models"]
    assert status == 0
    assert [model["name"] for model in models] == ["both", "none"]
    for key in "elpd_loo", "log_evidence", "aic", "bic", "dic":
        assert all(isinstance(model[key], float) for model in models)
    assert "bayescheck rank none.toml" in (tmp_path / "reports/ranking/report.md").read_text()


def test_different_outcomes_exit_with_two(rank, tmp_path):
    status, out, error = rank("none.toml", "logged.toml")
    assert (status, out) == (2, "")
    assert "cannot be compared" in error
    assert not (tmp_path / "reports").exists()


def test_strict_fails_when_time_runs_out(rank):
    status, out, _ = rank("none.toml", "both.toml", "--time-limit", "1e-9", "--strict")
    assert status == 1
    assert "No model could be scored" in out
