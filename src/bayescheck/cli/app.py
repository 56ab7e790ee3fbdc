"""The commands, and the exit status that each way of ending gets."""

import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from bayescheck.cli import calibrate, fitting, predicting, rank, suggesting
from bayescheck.cli.output import BAD_INPUT, INTERRUPTED, NOT_TRUSTED, tell
from bayescheck.clock import has_work_left_behind
from bayescheck.errors import Failed, InputError, Unavailable

COMMANDS = (
    fitting.compare,
    fitting.fit,
    predicting.predict,
    rank.rank,
    predicting.effects,
    calibrate.calibrate,
    suggesting.suggest,
)

# Plain help, because importing rich to draw boxes would double the time that it takes.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in COMMANDS:
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"bayescheck {version('bayescheck')}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Exact, NUTS and ADVI posteriors side by side, with a verdict on which to trust."""


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is not None:
        return _run(list(arguments))
    try:
        return _run(sys.argv[1:])
    except SystemExit as ending:
        if not has_work_left_behind():
            raise
        # An ordinary exit would wait for the LAPACK or LLVM call that was given up on.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(int(ending.code or 0))


def _run(words: list[str]) -> None:
    try:
        # A report states the command that made it, and finds the words in the context.
        app(words, prog_name="bayescheck", obj={"words": words})
    except (InputError, Unavailable, Failed) as error:
        tell(f"Error: {error}")
        sys.exit(NOT_TRUSTED if isinstance(error, Failed) else BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
