"""Every writer, from Python, against what the user already has."""

import os
import stat

import pytest
import xarray as xr
from matplotlib.figure import Figure

import bayescheck as bc

SERIES = {"year": range(2000, 2008), "y": [1, 3, 2, 5, 4, 7, 6, 9]}
WRITERS = {
    "fit.nc": lambda fit, path, **how: fit.save(path, **how),
    "effects.csv": lambda fit, path, **how: fit.effects("year").to_csv(path, **how),
    "effects.svg": lambda fit, path, **how: fit.effects("year").plot(path, **how),
    "band.pdf": lambda fit, path, **how: fit.plot_band("year", path, **how),
    "forecast.png": lambda fit, path, **how: fit.plot_forecast(2, path, **how),
    "graph.PNG": lambda fit, path, **how: fit.graph().plot(path, **how),
}
PAGE = bc.Page("Title")


@pytest.fixture(scope="module")
def fit():
    return bc.fit(bc.Regression("y ~ year"), SERIES, "exact", seed=1)


def write_users_own(path):
    """A sound file of the format that its ending names."""
    if path.suffix == ".nc":
        xr.Dataset({"rain": ("day", [1.0, 2.0])}).to_netcdf(path, engine="h5netcdf")
    elif path.suffix == ".csv":
        path.write_text("year,mean,sd\n2000,1,2\n")
    else:
        Figure().savefig(path)
    return path.read_bytes()


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("name", WRITERS)
def test_a_users_file_is_replaced_only_by_force_and_keeps_its_mode_and_link(name, fit, tmp_path):
    (tmp_path / "store").mkdir()
    link, target = tmp_path / name, tmp_path / "store" / "kept"
    own = write_users_own(link)
    link.rename(target).chmod(0o600)
    link.symlink_to(target)
    with pytest.raises(bc.InputError, match="force=True"):
        WRITERS[name](fit, link)
    assert target.read_bytes() == own
    WRITERS[name](fit, link, force=True)
    assert target.read_bytes() != own
    first = target.stat().st_ino
    WRITERS[name](fit, link)
    assert target.stat().st_ino != first
    assert (link.readlink(), mode(target)) == (target, 0o600)
    assert sorted(path.name for path in tmp_path.rglob("*")) == sorted([name, "kept", "store"])


def test_an_empty_file_and_a_link_to_nothing_are_filled(fit, tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "link").symlink_to("later.nc")
    for name in "empty", "link":
        fit.save(tmp_path / name)
    assert bc.load(tmp_path / "empty").seed == bc.load(tmp_path / "later.nc").seed == 1


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to(path)])
def test_what_is_no_file_is_never_replaced(make, fit, tmp_path):
    make(tmp_path / "fit.nc")
    with pytest.raises(bc.InputError, match="not a file"):
        fit.save(tmp_path / "fit.nc", force=True)


def test_a_fit_that_the_user_made_read_only_is_kept(fit, tmp_path, monkeypatch):
    fit.save(tmp_path / "fit.nc")
    # Root may write anything, so the answer that others get is put in.
    monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(bc.InputError, match="read-only"):
        fit.save(tmp_path / "fit.nc")


@pytest.mark.parametrize("name", ["report.md", "report.html", "nuts.nc"])
def test_a_report_overwrites_a_file_that_it_did_not_write_only_by_force(name, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(bc.InputError, match=f"would overwrite '{name}'"):
        bc.write_page(PAGE, tmp_path, {"nuts.nc": b"draws"})
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "mine"}
    bc.write_page(PAGE, tmp_path, {"nuts.nc": b"draws"}, force=True)
    assert (tmp_path / name).read_text() != "mine"


def test_a_later_report_spares_a_fit_saved_beside_the_earlier_one(fit, tmp_path):
    bc.write_page(PAGE, tmp_path)
    fit.save(tmp_path / "exact.nc")
    with pytest.raises(bc.InputError, match=r"exact\.nc"):
        fit.report(tmp_path)


def test_a_report_keeps_modes_and_writes_through_no_link_in_its_folder(tmp_path):
    folder, notes = tmp_path / "report", tmp_path / "notes.md"
    bc.write_page(PAGE, folder).chmod(0o640)
    assert mode(bc.write_page(PAGE, folder)) == 0o640
    notes.write_text("mine")
    (folder / "report.md").unlink()
    (folder / "report.md").symlink_to(notes)
    with pytest.raises(bc.InputError, match=r"report\.md"):
        bc.write_page(PAGE, folder)
    bc.write_page(PAGE, folder, force=True)
    assert notes.read_text() == "mine"
