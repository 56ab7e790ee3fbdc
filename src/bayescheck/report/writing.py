"""Putting a report in its folder: whole or not at all, and touching no file of the user's."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from bayescheck.errors import InputError
from bayescheck.files import staging
from bayescheck.report.page import Page
from bayescheck.report.rendering import render

type Attachment = bytes | Callable[[Path], object]
"""A file's content, or a function that writes it to the path that it is given."""

MANIFEST = ".report-files"
# A folder may have come from anyone, so its manifest is believed only about names like ours.
REMOVABLE = re.compile(r"figures/[\w-]+\.png|[\w-]+\.(nc|json|csv)")


def write_page(
    page: Page, folder: str | os.PathLike[str], attachments: Mapping[str, Attachment] | None = None
) -> Path:
    """Write report.html, report.md, figures/ and the attachments. Return the first one's path."""
    root = Path(folder).expanduser()
    if root.exists() and not root.is_dir():
        raise InputError(f"{root} is a file, but a report is a folder. Give another name.")
    files: dict[str, Attachment] = {**(attachments or {}), **render(page)}
    files[MANIFEST] = "".join(f"{name}\n" for name in sorted(files)).encode()
    for name in files:
        if (root / name).is_dir():
            raise InputError(f"{root / name} is a folder, and in the report's way. Move it.")
    with staging(root) as scratch:
        for name, content in files.items():
            path = _with_parent(scratch / "new" / name)
            content(path) if callable(content) else path.write_bytes(content)
        _swap(root, scratch, list(files))
    with suppress(OSError):
        (root / "figures").rmdir()  # Only if it is now empty.
    return root / "report.html"


def _swap(root: Path, scratch: Path, names: list[str]) -> None:
    """Move the earlier report out and the new one in. Any failure moves everything back."""
    earlier = [name for name in {*names, *_listed(root)} if (root / name).is_file()]
    moves = [(root / name, scratch / "old" / name) for name in earlier]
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


def _listed(root: Path) -> list[str]:
    if not (root / MANIFEST).is_file():
        return []
    names = (root / MANIFEST).read_text(encoding="utf-8", errors="replace").splitlines()
    return [name for name in names if REMOVABLE.fullmatch(name)]


def _with_parent(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
