"""Stata, SPSS and SAS files, with their value labels."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from bayescheck.data.labels import spell
from bayescheck.data.sources import FrameSource, Source, reading
from bayescheck.errors import InputError

# By ending: the program, and pyreadstat's function.
STATISTICAL = {
    ".dta": ("Stata", "read_dta"),
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
    ".por": ("SPSS", "read_por"),
    ".sas7bdat": ("SAS", "read_sas7bdat"),
    ".xpt": ("SAS", "read_xport"),
}


def open_statistical(path: Path, encoding: str | None) -> Source:
    program, function = STATISTICAL[path.suffix.lower()]
    try:
        import pyreadstat
    except ImportError:
        raise InputError(
            f"Reading {program} files needs an extra: pip install 'bayescheck[stats]'."
        ) from None
    options = {"encoding": encoding} if encoding and function != "read_por" else {}
    errors = pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, OverflowError
    with reading(path, f"a file of {program}", *errors):
        frame, about = getattr(pyreadstat, function)(path, **options)
        labels = about.variable_value_labels
        # SAS keeps its labels in a catalogue beside the data.
        beside = path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")
        if program == "SAS" and (catalogue := next(filter(Path.exists, beside), None)):
            formats = pyreadstat.read_sas7bcat(catalogue, encoding=encoding)[1].value_labels
            labels = {
                # A format is named with its width, as in ARMS8.
                name: formats.get(key.upper().rstrip("0123456789."), {})
                for name, key in about.variable_to_label.items()
            }
    for name, names in labels.items():
        frame[name] = _labelled(frame[name], names)
    return FrameSource(frame, path)


def _labelled(codes: pd.Series, names: Mapping[Any, str]) -> pd.Series:
    """Labels in the order of their codes, if every code has one. Otherwise it is a measurement."""
    present = sorted(code for code in codes.dropna().unique() if code != "")
    repeats = Counter(names[code] for code in present if code in names)
    labels = {
        code: names[code] if repeats[names[code]] == 1 else f"{names[code]} ({spell(code)})"
        for code in present
        if code in names
    }
    bare = [code for code in present if code not in labels]
    if not labels:
        return codes
    if not bare:
        return codes.map(labels).astype(pd.CategoricalDtype(list(labels.values()), ordered=True))
    if not isinstance(bare[0], str):
        # The named ends of a scale are numbers like the rest. A code such as 99 for "Refused"
        # shows as its label, which is no number, so that it is not fitted as one.
        on_scale = range(int(bare[0]) - 1, int(bare[-1]) + 2)
        labels = {
            code: label
            for code, label in labels.items()
            if code != 0 and not (code > 0 and on_scale.start <= code < on_scale.stop)
        }
    return codes.astype(object).map(lambda code: labels.get(code, code))
