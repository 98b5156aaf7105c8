"""The `visplan` command. Subcommands import what they need as they run, so `--help` is quick."""

from visplan.cli.app import main

__all__ = ["main"]
