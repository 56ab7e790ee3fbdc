"""The command line. A command imports the library only once it runs, so `--help` is quick."""

from bayescheck.cli.app import main

__all__ = ["main"]
