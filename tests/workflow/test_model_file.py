import pytest

import bayescheck as bc
from bayescheck.workflow.model_file import LARGEST_MODEL_FILE

COIN = 'model = "coin"\nheads = 7\ntails = 3\n'


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "model.toml").write_bytes(text.encode())
        return tmp_path / "model.toml"

    return write


def test_a_file_from_windows_in_the_home_folder(write, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write("\ufeff" + COIN.replace("\n", "\r\n"))
    assert bc.read_model("~/model.toml") == bc.Coin(7, 3)


def test_a_long_file_is_refused(write):
    with pytest.raises(bc.InputError, match="Is it the table"):
        bc.read_model(write(COIN + "#" * LARGEST_MODEL_FILE))


def test_a_file_cannot_ask_for_more_draws_than_memory_holds(write):
    fit = bc.fit(write(COIN + "[nuts]\ndraws = 1_000_000\nchains = 64\n"), method="nuts")
    assert fit.verdict == "unavailable"
    assert "64,000,000 draws" in fit.reasons[0]


def test_a_path_reads_a_model_file(write):
    with pytest.raises(bc.InputError, match="Did you mean 'penalty'"):
        bc.path(write('model = "ridge"\nformula = "y ~ x"\npenality = 1\n'))
