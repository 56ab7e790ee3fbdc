"""Timing a command as a process of its own, and writing tables into the docs."""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from importlib.metadata import distributions, version
from pathlib import Path
from tempfile import TemporaryFile

ROOT = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Finished:
    seconds: float
    megabytes: float
    output: str

    def json(self) -> dict:
        return json.loads(self.output.splitlines()[-1])


def study_parser(description: str | None) -> argparse.ArgumentParser:
    """The options of every benchmark that runs on the published studies."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--studies",
        type=Path,
        default=ROOT.parent / "shared" / "references" / "studies",
        help="a folder with one for each study, holding data.csv.gz and model.toml",
    )
    parser.add_argument("--docs", type=Path, help="a page whose marked section takes the table")
    return parser


def run(*arguments: object, limit: float = 900, **environment: str) -> Finished | None:
    """Run Python with these arguments. None if it was stopped at the limit."""
    with TemporaryFile("w+") as output, TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            stdout=output,
            stderr=errors,
            cwd=ROOT,
            env=os.environ | environment,
        )
        (timer := threading.Timer(limit, process.kill)).start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        timer.cancel()
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode and seconds >= limit:
            return None
        if process.returncode:
            raise RuntimeError(f"{arguments} failed:\n{errors.read()[-2000:]}")
        unit = 1e6 if sys.platform == "darwin" else 1e3
        return Finished(seconds, usage.ru_maxrss / unit, output.read())


def call(function, *arguments: object, limit: float = 900, **environment: str) -> Finished | None:
    """Call a module's function in a new process, which prints what it returns as JSON."""
    module = sys.modules[function.__module__].__spec__.name
    result = f"{module}.{function.__name__}(*{arguments!r})"
    code = f"import json, {module}; print(); print(json.dumps({result}))"
    return run("-c", code, limit=limit, **environment)


def markdown(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def machine() -> str:
    about = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", about.read_text()) if about.exists() else None
    libraries = ("pymc", "nutpie", "bambi", "numpyro", "scikit-learn")
    installed = {package.name for package in distributions()}
    processor = named[1] if named else platform.machine()
    versions = ", ".join(f"{name} {version(name)}" for name in libraries if name in installed)
    system = f"{platform.system()}, Python {platform.python_version()}"
    return f"{os.cpu_count()} cores of {processor}, {system}; {versions}.\n"


def publish(page: Path, name: str, text: str) -> None:
    """Put the text between the page's `<!-- name -->` and the next `<!-- end -->`."""
    marked = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    page.write_text(marked.sub(lambda _: text, page.read_text(), count=1))
