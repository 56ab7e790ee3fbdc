"""What it takes to get a report's numbers again."""

import os
import platform
import shlex
from pathlib import Path

from bayescheck.core.model import Declared
from bayescheck.core.result import Result
from bayescheck.core.study import Study
from bayescheck.core.verdict import Tolerances
from bayescheck.methods import METHODS
from bayescheck.report.page import Code, Section
from bayescheck.report.summary import versions


def provenance(seed: int | None, command: str | Code | None) -> Section:
    """A report's last section. A `command` that is text is a line for a shell."""
    seeded = "" if seed is None else f"Seed {seed}. "
    used = ", ".join(f"{name} {number}" for name, number in versions().items())
    return Section(
        "Reproducing this",
        Code(with_relative_paths(command), "sh") if isinstance(command, str) else command,
        f"{seeded}Made with {used}, on {platform.system()} {platform.machine()}.",
    )


def with_relative_paths(command: str) -> str:
    """A report travels, and an absolute path would tell of this machine and fail on any other."""

    def relative(word: str) -> str:
        option, equals, value = word.partition("=") if word.startswith("--") else ("", "", word)
        path = Path(value)
        if not path.is_absolute():
            return word
        # A relative path that climbs to the root would still spell out the whole of it.
        is_near = path.parts[:2] == Path.cwd().parts[:2]
        return f"{option}{equals}{os.path.relpath(path) if is_near else path.name}"

    try:
        words = shlex.split(command)
    except ValueError:
        return command
    changed = [relative(word) for word in words]
    return command if changed == words else shlex.join(changed)


def python_for(study: Study, *, single: bool) -> Code:
    """The call that gives this study, or with `single` its one fit."""
    target, lines, arguments = study.target, ["import bayescheck as bc", ""], ["model"]
    if isinstance(target, Declared):
        keywords = {k: v for k, v in target.model.declaration().items() if k != "model"}
        stated = (f"    {key}={value!r}," for key, value in keywords.items() if value is not None)
        lines += [f"model = bc.{type(target.model).__name__}(", *stated, ")"]
        if not isinstance(keywords.get("heads"), int):
            arguments.append("data")
            lines.append("data = ...  # The table, or its path.")
    else:
        lines.append("model = ...  # The PyMC model.")
    calls = {label: _method_call(result) for label, result in study.results.items()}
    methods = ", ".join(filter(None, calls.values()))
    arguments.append(f"method={methods}" if single and methods else f"methods=[{methods}]")
    arguments.append(f"seed={study.seed}")
    if study.level != Result.level:
        arguments.append(f"level={study.level}")
    if study.tolerances != Tolerances():
        arguments.append(f"tolerances={study.tolerances.stated()}")
    if var_names := getattr(target, "var_names", None):
        arguments.append(f"var_names={list(var_names)}")
    if supplied := [label for label, call in calls.items() if call is None]:
        lines.append(f"# Draws from elsewhere were also given: {supplied}.")
    verb = "fit" if single and methods else "compare"
    lines += [f"result = bc.{verb}(", *(f"    {argument}," for argument in arguments), ")"]
    return Code("\n".join(lines), "python")


def _method_call(result: Result) -> str | None:
    """None for draws that the user supplied."""
    name = result.method.rstrip("0123456789").removesuffix("_")
    if name not in METHODS or "title" in result.options:
        return None
    options = ", ".join(f"{key}={value!r}" for key, value in result.options.items())
    return f"bc.{METHODS[name].__name__}({options})" if options else f'"{name}"'
