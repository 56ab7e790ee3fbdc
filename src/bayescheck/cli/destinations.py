"""Where a command may write, which is settled before any work."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from bayescheck.cli.output import tell
from bayescheck.errors import InputError
from bayescheck.files import FIGURE, RESULT_TABLE, FileKind, destination, resolved

if TYPE_CHECKING:
    from bayescheck.core.target import Target

type Inputs = Iterable[Path | None]


def require_file(out: Path | None, kind: FileKind, inputs: Inputs, force: bool) -> None:
    if out is not None:
        _require_no_input(out, inputs)
        destination(out, kind, force=force)


def require_table_and_figure(
    table: Path | None, figure: Path | None, inputs: Inputs, force: bool
) -> None:
    require_file(table, RESULT_TABLE, inputs := tuple(inputs), force)
    if figure is not None:
        from bayescheck.report.prediction_plots import require_figure_path

        require_figure_path(figure)
        if table is not None and resolved(table) == resolved(figure):
            raise InputError(f"--out and --plot both name {figure}. Give each its own file.")
        require_file(figure, FIGURE, inputs, force)


def require_report(
    folder: Path | None, inputs: Inputs, force: bool, attachments: Iterable[str] = ()
) -> None:
    from bayescheck.report.writing import replaced_files, report_folder

    if folder is None:
        return
    names, inputs = ["summary.json", *attachments], tuple(inputs)
    for path in *(folder / name for name in names), *replaced_files(resolved(folder)):
        _require_no_input(path, inputs)
    report_folder(folder, names, force=force)


def announce(path: Path | None, rows_of: "Target | None" = None, holder: str = "It holds") -> None:
    """Say that a file is written, and whether it gives away the table behind `rows_of`."""
    from bayescheck.core.model import Declared

    if path is None:
        return
    rows = len(rows_of.table.frame) if isinstance(rows_of, Declared) else 0
    warning = f". {holder} {rows:,} training row{'s' * (rows > 1)}." if rows else ""
    tell(f"Wrote {path}{warning}")


def _require_no_input(out: Path, inputs: Inputs) -> None:
    target = resolved(out)
    for source in (resolved(path) for path in inputs if path is not None):
        try:
            is_same = target == source or target.samefile(source)
        except OSError:
            is_same = False
        if is_same:
            raise InputError(f"Writing {out} would overwrite an input. Give another name.")
        if source in target.parents and source.is_dir():
            raise InputError(
                f"{out} is inside {source}, which is read as one table. Give another name."
            )
