"""Run every analysis, or those named, and write the index of the reports."""

import argparse
import ast
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from paths import REPORTS

FOLDER = Path(__file__).parent
INDEX_HEAD = """\
# Reports

`uv run python analyses/run_all.py` writes these, each with a `report.html` beside its Markdown.
Add a folder's name, such as `coin`, to write one alone. The answer says which methods to trust on
the report's main model.

| Report | Topic | Answer |
|---|---|---|
"""


def find_topics() -> dict[str, str]:
    """The first line of the docstring of each analysis: a script here that defines `main`."""
    topics = {}
    for script in sorted(FOLDER.glob("*.py")):
        tree = ast.parse(script.read_text(encoding="utf-8"))
        functions = {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
        if "main" in functions and script.name != Path(__file__).name:
            topics[script.stem] = (ast.get_docstring(tree) or "").partition("\n")[0]
    return topics


def write_index(topics: dict[str, str], reports: Path) -> Path:
    """List every report in the folder, whichever run wrote it."""
    rows = []
    for name, topic in topics.items():
        if (page := reports / name / "report.md").is_file():
            heading, *lines = page.read_text(encoding="utf-8").splitlines()
            answer = next(line for line in lines if line.startswith("**"))[2:-2]
            link = f"[{heading.removeprefix('# ')}]({name}/report.md)"
            rows.append(f"| {link} | {topic.replace('|', r'\|')} | {answer} |\n")
    index = reports / "README.md"
    reports.mkdir(parents=True, exist_ok=True)
    index.write_text(INDEX_HEAD + "".join(rows), encoding="utf-8")
    return index


def main(arguments: Sequence[str] | None = None) -> int:
    topics = find_topics()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(topics)}")
    parser.add_argument("--out", type=Path, default=REPORTS, help="the folder (default: reports)")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.names if name not in topics]:
        parser.error(f"there is no analysis {unknown[0]!r}. Choose from {', '.join(topics)}.")
    if options.out.is_file():
        parser.error(f"{options.out} is a file, but --out takes a folder.")

    names, failed = options.names or list(topics), []
    for number, name in enumerate(names, 1):
        print(f"[{number}/{len(names)}] {name}", file=sys.stderr)
        try:
            import_module(name).main(options.out)
        except Exception:  # One failure must not lose the other reports.
            traceback.print_exc()
            failed.append(name)
    print(f"Wrote {write_index(topics, options.out)}")
    if failed:
        print(f"Failed, so any report of theirs is old: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
