"""The `visplan` command."""

from visplan.cli.app import main

__all__ = ["main"]
