"""Putting a report in its folder: whole or not at all, and touching no file of the user's."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from bayescheck.errors import InputError, listing
from bayescheck.files import expanded, inherit_access, require_writable_folder, resolved, staging
from bayescheck.progress import progress
from bayescheck.report.page import Page
from bayescheck.report.rendering import render

type Attachment = bytes | Callable[[Path], object]
"""A file's content, or a function that writes it to the path that it is given."""

MANIFEST = ".report-files"
PAGES = ("report.html", "report.md")
# A folder may have come from anyone, so on its manifest's word only names like ours are removed.
REMOVABLE = re.compile(r"figures/[\w-]+\.png|[\w-]+\.(nc|json|csv)")


def write_page(
    page: Page,
    folder: str | os.PathLike[str],
    attachments: Mapping[str, Attachment] | None = None,
    *,
    force: bool = False,
) -> Path:
    """Write report.html, report.md, figures/ and the attachments. Return the first one's path.

    Without `force`, it replaces only files that an earlier report in the folder wrote.
    """
    with progress("Writing the report"):
        files: dict[str, Attachment] = {**(attachments or {}), **render(page)}
        root = report_folder(folder, files, force=force)
        files[MANIFEST] = "".join(f"{name}\n" for name in sorted(files)).encode()
        with staging(root) as scratch:
            for name, content in files.items():
                path = _with_parent(scratch / "new" / name)
                content(path) if callable(content) else path.write_bytes(content)
                inherit_access(root / name, path)
            _swap(root, scratch, list(files))
    with suppress(OSError):
        (root / "figures").rmdir()  # Only if it is now empty.
    return expanded(folder) / PAGES[0]


def report_folder(
    folder: str | os.PathLike[str], names: Iterable[str] = (), *, force: bool = False
) -> Path:
    """Where to write the pages and `names`, unless that is impossible or would lose a file."""
    root = resolved(folder)
    require_writable_folder(root if root.is_dir() else root.parent, folder)
    if os.path.lexists(root) and not root.is_dir():
        raise InputError(f"{folder} is a file, not a folder, as a report is. Give another name.")
    wanted, own = list(dict.fromkeys((*PAGES, *names))), _listed(root)
    for name in *wanted, MANIFEST:
        if (root / name).is_dir():
            raise InputError(f"{Path(folder, name)} is a folder, and in the report's way. Move it.")
    foreign = [name for name in wanted if os.path.lexists(root / name) and name not in own]
    if foreign and not force:
        raise InputError(
            f"A report in {folder} would overwrite {listing(foreign)}, which no earlier report "
            "wrote. Give another folder, or use --force (force=True in Python)."
        )
    return root


def replaced_files(root: Path) -> list[Path]:
    """What any new report in this folder replaces or removes."""
    return [root / name for name in _listed(root) if name in PAGES or REMOVABLE.fullmatch(name)]


def _swap(root: Path, scratch: Path, names: list[str]) -> None:
    """Move the earlier report out and the new one in. Any failure moves everything back."""
    places = {*(root / name for name in names), *replaced_files(root)}
    earlier = [place for place in places if place.is_symlink() or place.is_file()]
    moves = [(place, scratch / "old" / place.relative_to(root)) for place in earlier]
    moves += [(scratch / "new" / name, root / name) for name in names]
    begun = []
    try:
        for source, destination in moves:
            begun.append((source, destination))
            source.replace(_with_parent(destination))
    except BaseException:
        for source, destination in reversed(begun):
            if not os.path.lexists(source):
                destination.replace(source)
        raise


def _listed(root: Path) -> set[str]:
    """The files that the earlier report wrote. It wrote no link, so a link is the user's."""
    if not (root / MANIFEST).is_file():
        return set()
    names = (root / MANIFEST).read_text(encoding="utf-8", errors="replace").splitlines()
    return {name for name in (*PAGES, *names) if not os.path.islink(root / name)}  # noqa: PTH114


def _with_parent(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
