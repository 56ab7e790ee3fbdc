"""The outputs that a fit and a comparison share: text, JSON and the report."""

import json
import os
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from bayescheck.core.arrays import Json
from bayescheck.core.study import Study
from bayescheck.progress import progress
from bayescheck.report import terminal
from bayescheck.report.graph import Graph
from bayescheck.report.page import Block, Section
from bayescheck.report.provenance import python_for
from bayescheck.report.rendering import unique_stem
from bayescheck.report.summary import summary_json
from bayescheck.report.writing import Attachment, report_folder, write_page
from bayescheck.workflow import storage


class StudyOutputs(terminal.Printable):
    @abstractmethod
    def _study(self) -> Study: ...

    def report(
        self,
        folder: str | os.PathLike[str],
        title: str | None = None,
        *,
        intro: Block | Sequence[Block] = (),
        sections: Sequence[Section] = (),
        command: str | None = None,
        force: bool = False,
    ) -> Path:
        """Write the report in `folder`, and return the path of its HTML page.

        `intro` goes before the verdict and `sections` after it. `command` is the shell line that
        reproduces the report; by default the Python call is shown. Without `force`, it replaces
        only files that an earlier report in the folder wrote.
        """
        from bayescheck.report.study_page import study_page  # It imports matplotlib and ArviZ.

        study = self._study()
        summary = json.dumps(summary_json(study), indent=1) + "\n"
        files: dict[str, Attachment] = {"summary.json": summary.encode()}
        stems: set[str] = set()
        for label, result in study.results.items():
            if result.estimate is not None:
                files[f"{unique_stem(label, stems)}.nc"] = partial(storage.save, result)
        report_folder(folder, files, force=force)
        recipe = command or python_for(study, single=not isinstance(self, Study))
        with progress("Drawing the report"):
            page = study_page(study, title, intro, sections, recipe)
        return write_page(page, folder, files, force=force)

    def section(self, title: str, *blocks: Block | Sequence[Block]) -> Section:
        """The blocks, then the answer, verdict and posteriors in brief, for another report."""
        from bayescheck.report.study_page import study_section

        return study_section(self._study(), title, *blocks)

    def graph(self) -> Graph:
        """The model's graph, with `factorisation` and `plot()`."""
        return Graph(self._study().target.description.graph)

    def to_json(self) -> Json:
        return summary_json(self._study())

    def __rich__(self) -> Any:
        return terminal.render(self._study())
