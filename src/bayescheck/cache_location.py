"""Where compiled code goes when PyTensor's folder is read-only."""

import atexit
import os
import platform
import re
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryFile, mkdtemp

_STATED_FOLDER = re.compile(r"(?:^|,)\s*base_compiledir\s*=([^,]*)")


def ensure_writable_cache() -> None:
    """Fall back on a private folder for this process, since code in a shared one is not safe.

    PyTensor fixes the place when it is first imported, and refuses one that it cannot write.
    """
    if "pytensor" in sys.modules or os.name == "nt":
        return
    flags = os.environ.get("PYTENSOR_FLAGS", "")
    stated = _STATED_FOLDER.findall(flags)
    try:
        base = Path(stated[-1].strip(" '\"") if stated else "~/.pytensor").expanduser().absolute()
        for folder in base, base / "numba", *base.glob(f"compiledir_*{platform.python_version()}*"):
            TemporaryFile(dir=next(p for p in (folder, *folder.parents) if p.exists())).close()
    except (OSError, RuntimeError):
        private = mkdtemp(prefix="bayescheck-")
        atexit.register(shutil.rmtree, private, ignore_errors=True)
        others = _STATED_FOLDER.sub("", flags).strip(",")
        os.environ["PYTENSOR_FLAGS"] = f"{others},base_compiledir={private}".lstrip(",")
