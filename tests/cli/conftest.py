import json
from dataclasses import dataclass

import pytest

from bayescheck.cli import main


@dataclass(frozen=True)
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def folder(tmp_path, monkeypatch, study_table):
    """The working folder, with a table and a model file for it."""
    monkeypatch.chdir(tmp_path)
    study_table.to_csv("data.csv", index=False)
    (tmp_path / "line.toml").write_text(
        'model = "regression"\ndata = "data.csv"\nformula = "y ~ x + rater"\n'
    )
    return tmp_path


@pytest.fixture
def run(folder, capsys):
    def run_words(words, *more):
        with pytest.raises(SystemExit) as ending:
            main([*words.split(), *more])
        return Ran(ending.value.code, *capsys.readouterr())

    return run_words
