"""No command loses a file, each reads other encodings, and each passes its notes on."""

import pandas as pd
import pytest

import bayescheck as bc

REPORTERS = [
    "compare line.toml --methods exact",
    "rank line.toml",
    "calibrate line.toml --method exact --replicates 20",
]


@pytest.fixture(autouse=True)
def home(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))
    bc.fit("line.toml", method="exact", seed=1).save("fit.nc")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "words",
    [
        "predict fit.nc --data=~/data.csv --out=~/data.csv",
        "predict fit.nc --data=data.csv --out=absent/../data.csv",
        "predict fit.nc --data=data.csv --out=soft.csv",
        "predict fit.nc --data=data.csv --out=hard.csv",
        "effects ~/fit.nc --of x --out=fit.nc",
        "suggest fit.nc --out=~/fit.nc",
        "fit ~/line.toml --out=line.toml",
        "fit line.toml --out=~/data.csv",
    ],
)
def test_an_input_is_never_replaced_under_any_name(words, run, folder):
    (folder / "soft.csv").symlink_to("data.csv")
    (folder / "hard.csv").hardlink_to("data.csv")
    before, ran = contents(folder), run(words, "--force")
    assert (ran.status, contents(folder)) == (2, before)
    assert "overwrite an input" in ran.err


def test_nothing_is_written_into_a_folder_that_is_read_as_a_table(run, folder):
    (folder / "parts").mkdir()
    assert "read as one table" in run("fit line.toml --data parts --out parts/fit.nc").err


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("fit line.toml --out", "other.csv"),
        ("predict fit.nc --out", "other.csv"),
        ("effects fit.nc --of rater --out", "other.csv"),
        ("effects fit.nc --of x --plot", "other.svg"),
        ("suggest fit.nc --out", "other.csv"),
        *((f"{words} --out", "mine/report.md") for words in REPORTERS),
    ],
)
def test_a_users_file_needs_force_and_our_own_does_not(words, name, run, folder, monkeypatch):
    (folder / "mine").mkdir()
    (folder / name).write_text("x,y\n1,2\n")
    before, out = contents(folder), "~/" + name.partition("/")[0]
    with monkeypatch.context() as patch:
        for verb in "fit", "compare", "rank", "calibrate", "load":
            patch.setattr(f"bayescheck.api.{verb}", lambda *_, **__: pytest.fail("it ran"))
        ran = run(words, out)
    assert (ran.status, contents(folder)) == (2, before)
    assert "--force" in ran.err
    assert run(words, out, "--force").status == 0
    assert contents(folder)[folder / name] != before[folder / name]
    assert run(words, out).status == 0


@pytest.mark.parametrize(
    ("formula", "family"),
    [("passed ~ x", "bernoulli"), ("grade ~ x", "categorical"), ("y ~ x", "normal")],
)
def test_the_table_of_any_family_replaces_an_earlier_one(formula, family, run):
    model = bc.Lasso(formula, family=family, penalty=1)
    bc.fit(model, "data.csv", "map").save("fit.nc")
    for words in "predict fit.nc", "effects fit.nc --of x", "predict fit.nc":
        assert run(words, "--out", "out.csv").status == 0


@pytest.mark.parametrize("words", ["suggest fit.nc", "predict fit.nc"])
def test_a_table_of_ours_that_the_user_has_added_to_is_theirs(words, run):
    run(words, "--out", "next.csv")
    pd.read_csv("next.csv").assign(measured=4.2).to_csv("next.csv", index=False)
    assert run(words, "--out", "next.csv").status == 2


def test_a_table_and_a_figure_cannot_share_a_file(run):
    assert "both name" in run("effects fit.nc --of x --out e.svg --plot ./e.svg").err


@pytest.mark.parametrize("words", ["fit line.toml --out new.nc", REPORTERS[0]])
def test_a_file_that_holds_the_training_rows_is_announced_as_one(words, run):
    [line] = [line for line in run(words).err.splitlines() if line.startswith("Wrote")]
    assert "40 training rows" in line


@pytest.mark.parametrize(
    "words",
    [
        "fit --data data.csv --formula 収量~x",
        "fit line.toml",
        "predict fit.nc --data data.csv",
        "rank line.toml --data data.csv --no-report",
        *(f"{words} --no-report" for words in REPORTERS),
    ],
)
def test_every_command_that_reads_a_table_takes_its_encoding(words, run, folder, study_table):
    table = study_table.rename(columns={"y": "収量", "w": "温度"})
    table.to_csv("data.csv", index=False, encoding="cp932")
    declared = 'model = "regression"\ndata = "data.csv"\nformula = "収量 ~ 温度"\n'
    (folder / "line.toml").write_text(declared, encoding="utf-8")
    bc.fit(bc.Regression("収量 ~ 温度"), table, "exact").save("fit.nc")
    assert run(words).status == 2
    assert run(words, "--encoding", "cp932").status == 0
    assert "cp9999" in run(words, "--encoding", "cp9999").err


@pytest.mark.parametrize(
    "words",
    [
        "fit line.toml",
        "predict doubtful.nc",
        "effects doubtful.nc --of x",
        "suggest doubtful.nc",
        *(f"{words} --no-report" for words in REPORTERS),
    ],
)
def test_notes_reach_both_the_terminal_and_the_json(words, run, study_table):
    study_table.assign(x=study_table.x.shift()).to_csv("data.csv", index=False)
    bc.fit(bc.Lasso("y ~ x", penalty=1), "data.csv", "map").save("doubtful.nc")
    notes, told = run(words, "--json", "--seed", "1").json["notes"], run(words, "--seed", "1").err
    assert notes
    assert all(f"Note: {note}" in told for note in notes)
