import contextlib
import signal
import subprocess
import sys

import pytest

import bayescheck as bc


def test_fit_prints_saves_and_keeps_notes_off_standard_output(run, folder):
    with (folder / "data.csv").open("a") as file:
        file.write("1" + "," * 10 + "\n")
    ran = run("fit line.toml --out fits/line.nc --seed 3 --level 0.8 --strict")
    assert ran.status == 0
    assert "coef[rater=r1]" in ran.out
    assert "Dropped 1 of 41" in ran.err
    assert "Dropped" not in ran.out
    fit = bc.load("fits/line.nc")
    assert (fit.method, fit.seed, fit.level) == ("exact", 3, 0.8)


def test_a_formula_needs_no_model_file_or_takes_the_place_of_its_own(run):
    alone = run("fit --data data.csv --json --formula", "y ~ w").json
    overriding = run("fit line.toml --json --formula", "y ~ w").json
    parameters = alone["methods"]["exact"]["parameters"]
    assert list(parameters) == ["intercept", "coef[w]", "sigma"]
    assert parameters == overriding["methods"]["exact"]["parameters"]


def test_no_result_fails_only_if_one_was_required(run, folder):
    words = "fit line.toml --family student_t --method exact"
    assert run(words, "--json").json["methods"]["exact"]["verdict"] == "unavailable"
    assert [run(words, *more).status for more in ([], ["--strict"], ["--out", "f.nc"])] == [0, 1, 1]
    assert not (folder / "f.nc").exists()


def test_compare_writes_a_report_with_the_command_that_repeats_it(run, folder):
    ran = run("compare line.toml --methods exact --json")
    assert ran.status == 0
    command = f"bayescheck compare line.toml --methods exact --json --seed {ran.json['seed']}"
    assert command in (folder / "reports" / "line" / "report.md").read_text()


def test_saved_draws_serve_as_the_reference_or_are_graded(run, folder):
    run("fit line.toml --seed 1 --out good.nc")
    tree = bc.load("good.nc").idata.copy()
    tree["posterior"]["sigma"] = tree["posterior"]["sigma"] * 1.5
    tree.to_netcdf("wide.nc", engine="h5netcdf")
    words = "compare line.toml --methods exact --no-report --seed 2 --json --strict"
    ran = run(words, "--reference", "good.nc", "--grade", "wide.nc")
    assert ran.json["reference"] == {"method": "reference", "basis": "sampled"}
    assert (ran.json["methods"]["wide"]["verdict"], ran.status) == ("untrusted", 1)
    lax = "mean=9, sd=9, interval=9, untrusted_mean=9, untrusted_sd=9"
    assert (
        run(words, "--grade", "wide.nc", "--tolerances", lax).json["methods"]["wide"]["verdict"]
        != "untrusted"
    )
    assert not (folder / "reports").exists()


def test_python_named_on_the_command_line_is_run_and_cannot_spoil_the_json(
    run, folder, monkeypatch
):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (folder / "mine.py").write_text(
        "import pandas as pd, pymc as pm\n"
        "def build(path):\n"
        "    print('building')\n"
        "    with pm.Model() as model:\n"
        "        mu = pm.Normal('mu', 0, 10)\n"
        "        pm.Deterministic('twice', 2 * mu)\n"
        "        pm.Normal('y', mu, 1, observed=pd.read_csv(path).y)\n"
        "    return model\n"
    )
    ran = run("fit mine.py:build --data data.csv --method map --var-names twice --json")
    assert list(ran.json["methods"]["map"]["parameters"]) == ["twice"]
    assert "building" in ran.err
    assert "mine.py, line 7: FileNotFoundError" in run("fit mine.py:build --data absent.csv").err
    assert "Did you mean 'build'" in run("fit mine.py:biuld").err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fit", "Name a model file"),
        ("fit absent.toml", "absent.toml"),
        ("fit mine.py", "mine.py:build"),
        ("fit line.toml --data absent.csv", "absent.csv"),
        ("fit line.toml --method nutz", "Did you mean 'nuts'"),
        ("fit line.toml --level 95", "such as 0.95"),
        ("fit line.toml --seed -1", "--seed"),
        ("fit line.toml --time-limit 0", "positive"),
        ("fit line.toml --tolerances 0.1", "mean=0.05"),
        ("compare line.toml --reference data.csv", "not a saved fit"),
        ("compare line.toml --methods ,", "at least one"),
        ("compare line.toml --no-report --out here", "--no-report"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(words, message, run, folder):
    ran = run(words)
    assert (ran.status, ran.out) == (2, "")
    assert message in ran.err
    assert sorted(path.name for path in folder.iterdir()) == ["data.csv", "line.toml"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fit line.toml --out data.csv", "overwrite an input"),
        ("fit line.toml --out ./line.toml", "overwrite an input"),
        ("fit line.toml --out .", "not a file"),
        ("fit line.toml --out data.csv/fit.nc", "Cannot write"),
        ("compare line.toml --out data.csv", "not a folder"),
        ("compare line.toml --out . --reference nuts.nc", "could overwrite"),
    ],
)
def test_a_bad_destination_is_refused_before_the_work(words, message, run, monkeypatch):
    for verb in "fit", "compare":
        monkeypatch.setattr(f"bayescheck.api.{verb}", lambda *_, **__: pytest.fail("it ran"))
    ran = run(words)
    assert ran.status == 2
    assert message in ran.err


def test_an_interrupt_that_a_sampler_swallows_still_gives_no_result(run, folder, monkeypatch):
    real = bc.fit

    def swallowing(*arguments, **keywords):
        with contextlib.suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        return real(*arguments, **keywords)

    monkeypatch.setattr("bayescheck.api.fit", swallowing)
    ran = run("fit line.toml --out fit.nc")
    assert (ran.status, ran.out) == (130, "")
    assert not (folder / "fit.nc").exists()


@pytest.mark.parametrize(
    ("words", "unwanted"),
    [
        ("--help", {"numpy", "pandas", "scipy", "pydantic", "rich"}),
        ("compare --help", {"numpy", "pandas", "scipy", "rich"}),
        (
            "fit line.toml --method exact",
            {"pymc", "pytensor", "numba", "arviz", "matplotlib"},
        ),
    ],
)
def test_a_command_imports_only_what_it_needs(words, unwanted, folder):
    command = [sys.executable, "-X", "importtime", "-m", "bayescheck", *words.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert not imported & unwanted


@pytest.mark.parametrize(
    "line", ['family =\xa0"normal"', "coef[x] = 1", "family = “normal”", 'a = "']
)
def test_a_line_that_is_not_toml_is_quoted(line, run, folder):
    with (folder / "line.toml").open("a", encoding="utf-8") as file:
        file.write(line)
    assert f"The line {line!r} is not valid TOML" in run("fit line.toml").err
