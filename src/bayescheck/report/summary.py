"""The JSON of a study."""

import platform
from collections.abc import Mapping
from importlib.metadata import version
from math import isfinite
from typing import Any

import numpy as np

from bayescheck.core.arrays import Json
from bayescheck.core.result import Result
from bayescheck.core.study import Study

FORMAT = 1
LIBRARIES = ("bayescheck", "pymc", "pytensor", "nutpie", "arviz", "numpy", "scipy", "pandas")


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}


def summary_json(study: Study) -> Json:
    description = study.target.description
    reference = study.reference and {"method": study.reference, "basis": study.basis}
    return plain_data(
        {
            "format": FORMAT,
            "model": description.title,
            "rows": description.rows and description.rows.to_json(),
            "priors": description.priors,
            "baselines": description.baselines,
            **description.facts,
            "seed": study.seed,
            "level": study.level,
            "setup_seconds": study.setup_seconds,
            "reference": reference,
            "answer": study.answer,
            "notes": study.notes,
            "methods": {label: _entry(result) for label, result in study.results.items()},
        }
    )


def _entry(result: Result) -> Json:
    return {
        "verdict": str(result.verdict),
        "reasons": result.reasons,
        "seconds": result.seconds,
        "diagnostics": result.diagnostics,
        "parameters": {} if result.estimate is None else result.summary().to_dict("index"),
    }


def plain_data(value: Any) -> Any:
    """What `json.dumps` takes, with None for a number that does not exist."""
    if isinstance(value, Mapping):
        return {str(key): plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [plain_data(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not isfinite(value) else value
