"""Where compiled code goes when the home folder is read-only."""

import atexit
import os
import shutil
from pathlib import Path
from tempfile import TemporaryFile, mkdtemp


def ensure_writable_cache() -> None:
    """Fall back on a private folder for this process, since code in a shared one is not safe."""
    flags = os.environ.get("PYTENSOR_FLAGS", "")
    if "base_compiledir" in flags or os.name == "nt":
        return
    try:
        usual = Path.home() / ".pytensor" / "numba"
        usual.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=usual).close()
    except (OSError, RuntimeError):
        private = mkdtemp(prefix="bayescheck-")
        atexit.register(shutil.rmtree, private, ignore_errors=True)
        os.environ["PYTENSOR_FLAGS"] = ",".join(filter(None, (flags, f"base_compiledir={private}")))
