"""Reading a netCDF file that may have come from anyone."""

import os
from typing import TYPE_CHECKING

from bayescheck.errors import InputError
from bayescheck.files import resolved
from bayescheck.progress import progress

if TYPE_CHECKING:
    import xarray as xr

# HDF5 stores nothing for cells that were never written, so a tiny file can declare terabytes.
MOST_EXPANSION = 100
BYTES_ALWAYS_ALLOWED = 250_000_000


def read_tree(path: str | os.PathLike[str]) -> "xr.DataTree":
    """Any netCDF file's groups, in memory, with the file closed again."""
    import xarray as xr

    try:
        with resolved(path).open("rb") as file, progress("Reading the saved draws"):
            # Decoding and indexing read values, so sizes are taken without either.
            with xr.open_datatree(
                file,
                engine="h5netcdf",
                phony_dims="sort",
                decode_cf=False,
                create_default_indexes=False,
            ) as unread:
                _require_plausible_size(path, unread.nbytes, os.fstat(file.fileno()).st_size)
            with xr.open_datatree(file, engine="h5netcdf", phony_dims="sort") as tree:
                return tree.load()
    except InputError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (OSError, LookupError, TypeError, ValueError, RuntimeError, AttributeError) as error:
        raise InputError(
            f"{path} is damaged, or is not a saved fit. Make one with fit.save or "
            "`bayescheck fit --out FIT.nc`."
        ) from error


def _require_plausible_size(path: object, in_memory: int, on_disk: int) -> None:
    if in_memory > max(BYTES_ALWAYS_ALLOWED, MOST_EXPANSION * on_disk):
        raise InputError(
            f"{path} would take {in_memory / 1e6:,.0f} MB of memory, over {MOST_EXPANSION} times "
            "its size on disk. If you trust it, save it again without compression."
        )
