"""A fit as one netCDF file: ArviZ's groups, the columns in use, and a record in JSON.

Nothing in the file can run code. The declaration is checked as a model file's would be.
"""

import json
import os
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array, Json
from bayescheck.core.estimate import Estimate
from bayescheck.core.layout import Layout, Variable
from bayescheck.core.model import Declared, Model
from bayescheck.core.result import Result
from bayescheck.core.target import Description, Node, Target
from bayescheck.core.verdict import Verdict
from bayescheck.data import RowCount, Schema, Table
from bayescheck.errors import InputError, Unavailable
from bayescheck.exact.tabulated import Tabulated
from bayescheck.files import replacing
from bayescheck.models import model_from
from bayescheck.report.summary import versions
from bayescheck.workflow.migration import migrated
from bayescheck.workflow.netcdf import read_tree

if TYPE_CHECKING:
    import xarray as xr

FORMAT = 3


class _OtherModel(InputError):
    """The file is sound, but the model that came with it is not its own."""


@dataclass(frozen=True, eq=False)
class StoredTarget(Target):
    """What a file keeps of a model with the user's own code in it: its names and description."""

    stored_layout: Layout
    stored_description: Description

    @property
    def layout(self) -> Layout:
        return self.stored_layout

    @property
    def description(self) -> Description:
        return self.stored_description

    def to_pymc(self) -> NoReturn:
        raise Unavailable("A saved fit holds no code, so build your PyMC model again for this.")

    def plain(self) -> NoReturn:
        self.to_pymc()

    def mode_problem(self) -> NoReturn:
        self.to_pymc()


def save(result: Result, path: str | os.PathLike[str]) -> None:
    """Write the file whole, or leave what was there."""
    import xarray as xr

    estimate, target = result.posterior, result.target
    groups = {name: _writable(node.to_dataset()) for name, node in result.idata.children.items()}
    if isinstance(target, Declared):
        groups["table"] = xr.Dataset(_table_variables(target.table.frame))
    checks = {f"error_{name}": ("parameter", error) for name, error in result.errors.items()}
    if estimate.elbo_path is not None:
        checks["elbo_path"] = ("step", estimate.elbo_path)
    if checks:
        groups["checks"] = xr.Dataset(checks)
    if isinstance(estimate.exact, Tabulated):
        tables = estimate.exact.arrays()
        groups["exact"] = xr.Dataset({name: (f"{name}_entry", at) for name, at in tables.items()})
    record = json.dumps(_record(result), default=_encodable)
    tree = xr.DataTree.from_dict(groups)
    tree.attrs = {"bayescheck_format": FORMAT, "bayescheck": record, "checksum": _checksum(record)}
    encoding = {
        f"/{group}": {name: {"fletcher32": True} for name, array in data.items() if array.ndim}
        for group, data in groups.items()
    }
    # HDF5 does not recover from a full disk, so it writes to memory and Python writes the file.
    content = tree.to_netcdf(engine="h5netcdf", encoding=encoding)
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def load[R: Result](path: str | os.PathLike[str], kind: type[R], model: Model | None = None) -> R:
    tree = read_tree(path)
    if "bayescheck_format" not in tree.attrs:
        raise InputError(
            f"{path} is netCDF, but was not saved by bayescheck. Open it with arviz.from_netcdf."
        )
    try:
        found = int(tree.attrs["bayescheck_format"])
        if found <= FORMAT:
            if _checksum(tree.attrs["bayescheck"]) != tree.attrs["checksum"]:
                raise ValueError("its record does not match its checksum")
            record = json.loads(tree.attrs["bayescheck"])
            return _restore(migrated(record, tree, found), tree, kind, model)
    except _OtherModel:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, Unavailable) as error:
        raise InputError(f"{path} is damaged ({error}). Fit the model again.") from error
    raise InputError(
        f"{path} has format {found}, and this bayescheck reads up to {FORMAT}. Upgrade it."
    )


def _checksum(record: str) -> str:
    """HDF5 checks the arrays, but not the text of an attribute."""
    return f"{zlib.crc32(record.encode()):08x}"


def _record(result: Result) -> Json:
    target, estimate = result.target, result.posterior
    record: Json = {
        "method": result.method,
        "options": result.options,
        "seed": result.seed,
        "level": result.level,
        "seconds": result.seconds,
        "setup_seconds": result.setup_seconds,
        "verdict": [result.verdict, *result.reasons],
        "diagnostics": result.diagnostics,
        "notes": result.notes,
        "estimate": {
            "kind": estimate.kind,
            "is_exact": estimate.exact is not None,
            "diagnostics": estimate.diagnostics,
            "concerns": [[concern, *concern.reasons] for concern in estimate.concerns],
            "notes": estimate.notes,
            "findings": estimate.findings,
            "remedy": estimate.remedy,
        },
        "description": vars(target.description),
        "versions": versions(),
    }
    if not isinstance(target, Declared) or target.model.has_own_code:
        record["layout"] = [vars(variable) for variable in target.layout.variables]
    if not isinstance(target, Declared):
        return record
    return record | {
        "declaration": target.model.declaration(),
        "state": target.state(),
        "schema": target.table.schema.to_json(),
        "columns": list(target.table.frame),
        "rows": target.table.rows,
    }


def _encodable(value: object) -> object:
    """For what `json` cannot write. Unlike a report's JSON, the record keeps NaN and infinity."""
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biuf":
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, frozenset):
        return sorted(value)
    return asdict(value) if isinstance(value, RowCount | Node) else str(value)


def _writable(data: "xr.Dataset") -> "xr.Dataset":
    """Labels that netCDF can hold. Loading takes the true ones from the record."""

    def text(label: object) -> str:
        return str(label).replace("\0", r"\0").encode(errors="backslashreplace").decode()

    wordy = [name for name, labels in data.coords.items() if labels.dtype.kind not in "biufMm"]
    return data.assign_coords({name: [text(at) for at in data[name].values] for name in wordy})


def _table_variables(frame: pd.DataFrame) -> dict[str, tuple[str, Array]]:
    """Columns go by number, since netCDF refuses some names; labels by their place as levels."""
    variables = {"position": ("row", frame.index.to_numpy(np.int64))}
    for place, (_, column) in enumerate(frame.items()):
        if isinstance(column.dtype, pd.CategoricalDtype):
            cells = column.cat.codes.to_numpy(np.int32)
        elif column.dtype.kind == "M":
            cells = column.to_numpy("datetime64[us]").view(np.int64)
        else:
            cells = column.to_numpy(float)
        variables[f"column_{place}"] = ("row", cells)
    return variables


def _table(record: Json, stored: Any) -> Table:
    schema, columns = Schema.from_json(record["schema"]), {}
    for place, name in enumerate(record["columns"]):
        cells, column = stored[f"column_{place}"].to_numpy(), schema.columns[name]
        if column.kind == "category":
            cells = pd.Categorical.from_codes(cells, pd.Index(column.levels, dtype="str"))
        columns[name] = cells.view("datetime64[us]") if column.kind == "date" else cells
    frame = pd.DataFrame(columns, index=stored["position"].to_numpy())
    return Table(frame, RowCount.from_json(record["rows"]), schema)


def _target(record: Json, tree: "xr.DataTree", model: Model | None) -> Target:
    if model is not None and json.loads(json.dumps(model.declaration())) != record.get(
        "declaration"
    ):
        raise _OtherModel(
            f"This fit was not made with {model}. Pass the model that it was made with."
        )
    if model is not None or "layout" not in record:
        model = model or model_from(record["declaration"])
        return model.restore(record["state"], _table(record, tree["table"]))
    variables = (
        Variable(
            v["name"],
            {d: tuple(map(_hashable, at)) for d, at in v["coords"].items()},
            v["reported"],
            discrete=v.get("discrete", False),
        )
        for v in record["layout"]
    )
    told = record["description"]
    description = replace(
        Description(**told),
        graph=tuple(Node(n["name"], tuple(n["parents"]), n["role"]) for n in told["graph"]),
        rows=told["rows"] and RowCount.from_json(told["rows"]),
        notes=tuple(told["notes"]),
        default_priors=frozenset(told["default_priors"]),
    )
    return StoredTarget(Layout(tuple(variables)), description)


def _hashable(label: object) -> object:
    return tuple(label) if isinstance(label, list) else label


def _values(layout: Layout, tree: "xr.DataTree") -> Array:
    columns = []
    for variable in layout.variables:
        draws = tree["posterior" if variable.reported else "working_posterior"][variable.name]
        if draws.shape[2:] != variable.shape:
            raise ValueError(f"its draws of {variable.name} do not fit its model")
        columns.append(np.asarray(draws, float).reshape(*draws.shape[:2], variable.size))
    return np.concatenate(columns, axis=2)


def _arrays(tree: "xr.DataTree", group: str) -> dict[str, Array]:
    variables = tree.children[group].data_vars if group in tree.children else {}
    return {str(name): array.to_numpy() for name, array in variables.items()}


def _restore[R: Result](record: Json, tree: "xr.DataTree", kind: type[R], model: Model | None) -> R:
    target, told, checks = _target(record, tree, model), record["estimate"], _arrays(tree, "checks")
    values, exact = _values(target.layout, tree), None
    tables = _arrays(tree, "exact")
    if told["is_exact"] and (tables or not isinstance(target, StoredTarget)):
        exact = Tabulated.restored(tables, values[0]) if tables else target.exact()
    estimate = Estimate(
        told["kind"],
        values,
        told["diagnostics"],
        _arrays(tree, "sample_stats"),
        checks.pop("elbo_path", None),
        exact,
        concerns=tuple(Verdict(*concern) for concern in told["concerns"]),
        notes=tuple(told["notes"]),
        findings=tuple(told.get("findings", ())),
        remedy=told["remedy"],
    )
    return kind(
        method=record["method"],
        target=target,
        estimate=estimate,
        verdict=Verdict(*record["verdict"]),
        seconds=record["seconds"],
        seed=record["seed"],
        level=record["level"],
        diagnostics=record["diagnostics"],
        errors={name.removeprefix("error_"): error for name, error in checks.items()},
        notes=tuple(record["notes"]),
        options=record["options"],
        setup_seconds=record.get("setup_seconds", 0.0),
    )
