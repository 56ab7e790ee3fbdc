import errno
import json
from dataclasses import fields, replace
from pathlib import Path

import arviz as az
import h5netcdf
import h5py
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayescheck as bc
from bayescheck.core.estimate import Estimate
from bayescheck.models.user import UserTarget
from bayescheck.workflow import storage

FORMAT_1 = Path(__file__).parent / "fixtures" / "format_1.nc"


def made_up(target):
    """A fit with every optional part, and no compiling."""
    rng = np.random.default_rng(0)
    estimate = Estimate(
        "chain",
        rng.uniform(0.2, 0.9, (2, 30, target.layout.size)),
        {"converged": True, "pareto_k": None},
        {"diverging": rng.uniform(size=(2, 30)) < 0.1, "energy": rng.normal(size=(2, 30))},
        elbo_path=np.arange(3.0),
        concerns=(bc.Verdict("caution", "A concern."),),
    )
    errors = {"mean": rng.normal(size=len(target.layout.labels))}
    verdict, diagnostics = bc.Verdict("caution", "One.", "Two."), {"rhat_max": np.float64(1.02)}
    fit = bc.Fit("nuts", target, estimate, verdict, 1.5, 7, 0.9, diagnostics, errors, ("Note.",))
    return replace(fit, setup_seconds=2.5)


def reloaded(fit, folder):
    fit.save(folder / "fit.nc")
    loaded = bc.load(folder / "fit.nc")
    assert loaded.to_json() == fit.to_json()
    for field in fields(Estimate):
        if field.name != "exact":
            np.testing.assert_equal(*(getattr(f.posterior, field.name) for f in (loaded, fit)))
    np.testing.assert_equal(loaded.errors, fit.errors)
    return loaded


@pytest.mark.parametrize(
    "model",
    [
        bc.Regression("y ~ bs(x, df=4) + scale(w) * rater + (1 + w | site)", nuts={"draws": 500}),
        bc.Regression("events ~ x", family="negative_binomial", offset="log(days)"),
        bc.Regression("hits ~ x + C(site)", family="binomial", trials="n"),
        bc.Regression("grade ~ x + rater", family="categorical", baseline={"rater": "r2"}),
        bc.Regression("y ~ x + w", priors={"coef": "Horseshoe()"}),
        bc.Lasso("passed ~ x + w", family="bernoulli", success="no"),
        bc.Coin(column="passed", by="site"),
    ],
    ids=repr,
)
def test_a_loaded_fit_predicts_the_same(model, study_table, tmp_path):
    fit = made_up(model.bind(study_table))
    loaded = reloaded(fit, tmp_path)
    assert loaded.target.model == model
    pd.testing.assert_frame_equal(loaded.predict(study_table[:5]), fit.predict(study_table[:5]))


@pytest.mark.parametrize("method", ["exact", "map"])
def test_a_real_fit_comes_back_whole(method, study_table, tmp_path):
    data = study_table.assign(day=pd.date_range("2024-01-01", periods=40).where(study_table.w < 1))
    fit = bc.fit(bc.Regression("y ~ x + day"), data, method, seed=1)
    pd.testing.assert_frame_equal(reloaded(fit, tmp_path).predict(), fit.predict(), rtol=1e-12)


def test_a_coin_with_stated_counts(tmp_path):
    assert reloaded(bc.fit(bc.Coin(7, 3), method="exact"), tmp_path).posterior.exact is not None


AWKWARD = ["km/h", "body mass", "sigma", "lambda", "Größe", "$x_1$", "<b>", "chain", "a\0b", "."]
NAMES = st.sampled_from(AWKWARD) | st.text(
    st.characters(categories=["L", "N", "P", "S"], exclude_characters="`"), min_size=1, max_size=6
)


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(
    names=st.lists(NAMES, min_size=2, max_size=2, unique=True),
    labels=st.lists(NAMES, min_size=3, max_size=3),
    numbers=st.lists(st.floats(-1e9, 1e9), min_size=6, max_size=6),
)
def test_any_names_labels_and_numbers_survive(names, labels, numbers, tmp_path_factory):
    levels = [f"{label}#{at}" for at, label in enumerate(labels)]
    data = pd.DataFrame({names[0]: numbers, names[1]: levels * 2, "the y": range(6)})
    priors = {"intercept": "Normal(0, 1)", "coef": "Normal(0, 1)"}
    model = bc.Regression(
        f"`the y` ~ `{names[0]}` + `{names[1]}`", priors=priors, categories=names[1:]
    )
    fit = made_up(model.bind(data))
    loaded = reloaded(fit, tmp_path_factory.mktemp("names"))
    pd.testing.assert_frame_equal(
        loaded.target.table.frame, fit.target.table.frame, check_column_type=False
    )
    pd.testing.assert_frame_equal(loaded.predict(data), fit.predict(data))


def test_arviz_opens_it_and_it_holds_only_the_columns_in_use(study_table, tmp_path):
    fit = made_up(bc.Regression("y ~ x").bind(study_table.assign(secret="hunter2")))
    fit.save(tmp_path / "fit.nc")
    with az.from_netcdf(tmp_path / "fit.nc") as tree:
        means = az.summary(tree, "~centred_intercept", kind="stats", round_to="none")["mean"]
        record = json.loads(tree.attrs["bayescheck"])
    assert means.to_dict() == pytest.approx(fit.summary()["mean"].to_dict())
    assert sorted(record["columns"]) == ["x", "y"]
    assert record["versions"]["pymc"] == pm.__version__
    assert b"secret" not in (tmp_path / "fit.nc").read_bytes()


def test_a_users_own_model_keeps_its_draws_and_verdict(tmp_path):
    coords = {"day": pd.date_range("2024-01-01", periods=2), "mixed": [1, "a/b"]}
    with pm.Model(coords=coords) as model:
        pm.Normal("effect", dims=("day", "mixed"))
        pm.HalfNormal("spread", shape=2)
    fit = made_up(UserTarget(model))
    loaded = reloaded(fit, tmp_path)
    assert loaded.target.description == fit.target.description
    assert reloaded(loaded, tmp_path).reasons == ("One.", "Two.")
    with pytest.raises(bc.InputError, match="declared model"):
        loaded.predict()


def test_format_1_still_loads():
    design, y = np.array([[1, 1, 0], [2, 1, 0], [0, 0, 1]]), np.array([2, 3, 1])
    weights = np.linalg.solve(np.eye(3) + design.T @ design, design.T @ y)
    found = bc.load(FORMAT_1).predict({"x": [3], "arm": ["b"]})
    assert found["mean"][0] == pytest.approx(weights @ [3, 0, 1], abs=1e-9)


@pytest.fixture
def saved(tmp_path):
    (tmp_path / "fit.nc").write_bytes(FORMAT_1.read_bytes())
    return tmp_path / "fit.nc"


def test_the_file_is_not_needed_after_loading(saved):
    fit = bc.load(saved)
    saved.write_bytes(b"")
    assert fit.idata["posterior"]["coef"].notnull().all()
    assert not h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file.attrs.modify("bayescheck_format", storage.FORMAT + 1), "Upgrade"),
        (lambda file: file.attrs.pop("bayescheck_format"), "not saved by bayescheck"),
        (lambda file: file.attrs.modify("bayescheck", "{}"), "damaged"),
        (lambda file: file.pop("table"), "damaged"),
    ],
)
def test_a_newer_foreign_or_edited_file_is_refused(change, message, saved):
    with h5py.File(saved, "r+") as file:
        change(file)
    with pytest.raises(bc.InputError, match=message):
        bc.load(saved)


def test_damage_is_never_read_as_a_result(saved):
    whole, draw = saved.read_bytes(), bc.load(saved).posterior.draws[5, 0].tobytes()
    for content in b"", b"x,y\n1,2\n", whole[: len(whole) // 2], whole.replace(draw, bytes(8)):
        saved.write_bytes(content)
        with pytest.raises(bc.InputError, match="damaged"):
            bc.load(saved)
    with pytest.raises(bc.InputError, match="No such file"):
        bc.load(saved.with_name("absent.nc"))


@pytest.mark.parametrize("is_coordinate", [False, True])
def test_a_small_file_cannot_unpack_into_gigabytes(is_coordinate, saved):
    with h5netcdf.File(saved, "r+") as file:
        file.dimensions["long"] = 10**12
        file.create_variable("long" if is_coordinate else "big", ("long",), float, chunks=(1024,))
    with pytest.raises(bc.InputError, match="would take 8,000,000 MB"):
        bc.load(saved)


def test_a_formula_in_a_file_is_checked_like_a_typed_one(saved):
    with h5py.File(saved, "r+") as file:
        record = file.attrs["bayescheck"].replace("0 + x", "0 + print(x)")
        file.attrs.update(bayescheck=record, checksum=storage._checksum(record))
    with pytest.raises(bc.InputError, match="print"):
        bc.load(saved)


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        (OSError(errno.ENOSPC, "No space left"), bc.InputError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_a_failed_save_leaves_the_earlier_file(fault, raised, saved, monkeypatch):
    fit, write = replace(bc.load(saved), seed=2), Path.write_bytes

    def write_part(path, content):
        write(path, content[:1000])
        raise fault

    monkeypatch.setattr(Path, "write_bytes", write_part)
    with pytest.raises(raised):
        fit.save(saved)
    assert list(saved.parent.iterdir()) == [saved]
    assert saved.read_bytes() == FORMAT_1.read_bytes()
