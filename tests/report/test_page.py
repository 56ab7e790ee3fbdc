import html
from pathlib import Path

import matplotlib as mpl
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from PIL import Image

import bayescheck as bc
from bayescheck.report.provenance import with_relative_paths
from bayescheck.report.rendering import markdown_text

TEXTS = [
    "<b>bold</b> <script>x</script> <!-- note",
    "*a* **b** _c_ __d__ ~~e~~ `f` a * b a*b*c snake_case_",
    "[link](page.html) ![image](x.png) [a][b] <mailto:a>",
    "[a]: page.html",
    "a | b \\| c \\",
    "&amp; &#60; $x_1$ Größe km/h",
    *["# one #", "- two", "+ three", "> four", "1. five", "2) six", "---", "* * *", "~~~", "* a"],
]


def page_with(*names):
    figures = []
    for name in names:
        with bc.subplots(height=1, width=2) as (figure, axes):
            axes.plot([1, 2])
        figures.append(bc.Figure(figure, "A line.", name))
    return bc.Page(f"With {names}", "Lead.", [bc.Section("Lines", figures)])


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize(
    ("frame", "tag"), [("{}", "p"), ("- {}", "li"), ("## {}", "h2"), ("| {} |\n|---|", "th")]
)
def test_text_stays_text_for_a_markdown_parser(text, frame, tag):
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    rendered = parser.render(frame.format(markdown_text(text)))
    inner = rendered.partition(f"<{tag}>")[2].partition(f"</{tag}>")[0]
    assert "<" not in inner
    assert html.unescape(inner) == text


def test_ordinary_names_need_no_escapes():
    assert markdown_text("coef[mom_iq] in y ~ a * b") == "coef[mom_iq] in y ~ a * b"


def test_both_pages_hold_every_kind_of_block(tmp_path):
    table = pd.DataFrame(
        {"x": [1.23456, None], "ok": [True, False]}, pd.Index(["a", "b"], name="k")
    )
    section = bc.Section(
        "Outer",
        "A paragraph.",
        None,
        [bc.Bullets(["first"]), bc.Code("``` <i>"), bc.Link("Other", "other one/report.md")],
        bc.Section("Inner", bc.Table(table, "Its caption.")),
    )
    page = bc.write_page(bc.Page("Title", "The lead.", [section]), tmp_path).read_text()
    parsed = MarkdownIt("commonmark").enable("table").render((tmp_path / "report.md").read_text())
    for shown in page, parsed:
        for part in (
            ">Inner</h3>",
            "<p>A paragraph.</p>",
            "<li>first</li>",
            "<code>``` &lt;i&gt;",
            '<a href="other%20one/report.md">Other</a>',
            ">1.235</td>",
            ">–</td>",
            ">yes</td>",
            "Its caption.",
        ):
            assert part in shown


def test_a_bare_matplotlib_figure_is_refused_with_the_remedy():
    with bc.subplots() as (figure, _), pytest.raises(bc.InputError, match=r"bc\.Figure\(figure"):
        bc.Section("Title", figure)


def test_a_report_replaces_its_own_files_only(tmp_path):
    bc.write_page(page_with("old", "same"), tmp_path, {"advi.nc": b"old"})
    mine = {"notes.txt": b"a", "figures/mine.png": b"b", "mine.nc": b"c"}
    for name, content in mine.items():
        (tmp_path / name).write_bytes(content)
    bc.write_page(page_with("same", "same", "../New one"), tmp_path)
    found = contents(tmp_path)
    figures = {"figures/same.png", "figures/same-2.png", "figures/new-one.png"}
    assert found.keys() == {*mine, *figures, "report.html", "report.md", ".report-files"}
    assert mine.items() <= found.items()


def test_an_edited_list_of_files_removes_nothing_outside_the_folder(tmp_path):
    folder = tmp_path / "report"
    bc.write_page(page_with(), folder)
    (tmp_path / "kept.nc").write_bytes(b"kept")
    (folder / ".report-files").write_text(f"../kept.nc\n{tmp_path / 'kept.nc'}\n")
    bc.write_page(page_with(), folder)
    assert (tmp_path / "kept.nc").read_bytes() == b"kept"


def test_a_full_disk_leaves_the_earlier_report_whole(tmp_path):
    def full(path):
        raise OSError(28, "No space left on device")

    bc.write_page(page_with("old"), tmp_path)
    before = contents(tmp_path)
    with pytest.raises(bc.InputError, match="No space"):
        bc.write_page(page_with("new"), tmp_path, {"nuts.nc": full})
    assert contents(tmp_path) == before


@pytest.mark.parametrize("moves_done", range(1, 9))
def test_ctrl_c_after_any_move_leaves_the_earlier_report_whole(tmp_path, monkeypatch, moves_done):
    bc.write_page(page_with("old"), tmp_path)
    before, moves, replace = contents(tmp_path), [], Path.replace

    def interrupted(source, destination):
        moves.append(replace(source, destination))
        if len(moves) == moves_done:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        bc.write_page(page_with("new"), tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.filterwarnings("error")
def test_figures_ignore_and_keep_the_users_settings(tmp_path):
    with mpl.rc_context({"savefig.bbox": "tight", "axes.facecolor": "black", "text.usetex": True}):
        before = dict(mpl.rcParams.copy())
        with bc.subplots(height=2, width=3) as (figure, axes):
            axes.semilogy([1, 1000], label=r"$\notmath{$ 日本語")
            axes.legend()
        bc.write_page(bc.Page("Title", sections=[bc.Figure(figure, "Caption.")]), tmp_path)
        assert dict(mpl.rcParams.copy()) == before
    assert "100" in [label.get_text() for label in axes.get_yticklabels()]
    with Image.open(tmp_path / "figures" / "figure.png") as image:
        assert max(image.convert("RGB").getcolors())[1] == (255, 255, 255)


def test_a_command_loses_its_absolute_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = f"bayescheck compare {tmp_path}/m.toml --data={tmp_path}/d.csv --formula 'y ~ a/b'"
    assert (
        with_relative_paths(command) == "bayescheck compare m.toml --data=d.csv --formula 'y ~ a/b'"
    )
    assert with_relative_paths("python /elsewhere/someone/run.py") == "python run.py"
