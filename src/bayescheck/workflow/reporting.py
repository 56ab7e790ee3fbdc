"""Writing the report of a comparison or a fit."""

import json
import os
from functools import partial
from pathlib import Path

from bayescheck.core.study import Study
from bayescheck.report.page import Section
from bayescheck.report.provenance import python_for
from bayescheck.report.rendering import unique_stem
from bayescheck.report.summary import summary_json
from bayescheck.report.writing import Attachment, write_page
from bayescheck.workflow import storage


def write_report(
    study: Study,
    folder: str | os.PathLike[str],
    title: str | None,
    intro: object,
    sections: object,
    command: str | None,
    *,
    single: bool = False,
) -> Path:
    from bayescheck.report.study_page import study_page  # It imports matplotlib and ArviZ.

    page = study_page(study, title, intro, sections, command or python_for(study, single=single))
    summary = json.dumps(summary_json(study), indent=1) + "\n"
    files: dict[str, Attachment] = {"summary.json": summary.encode()}
    stems: set[str] = set()
    for label, result in study.results.items():
        if result.estimate is not None:
            files[f"{unique_stem(label, stems)}.nc"] = partial(storage.save, result)
    return write_page(page, folder, files)


def brief_section(study: Study, title: str, *blocks: object) -> Section:
    from bayescheck.report.study_page import study_section

    return study_section(study, title, *blocks)
