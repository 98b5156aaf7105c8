"""Parses the command line, and turns a user's mistake into one message and status 2."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from functools import partial

from cyclopts import App, CycloptsError, Parameter

from visplan import __version__
from visplan.cli import check, evaluate, export, generate, play, report, solve, sweep, train
from visplan.common.errors import UserError, explaining_full_disk
from visplan.common.stopping import StoppedError, stop_with_launcher

_new_app = partial(
    App,
    name="visplan",
    help="Teach models to solve visual puzzles, and measure whether they can.",
    help_format="plaintext",
    version=__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
app = _new_app()
app.command(generate.generate, sort_key=0)
app.command(train.train, sort_key=1)
app.command(check.check, sort_key=1.5)
app.command(evaluate.evaluate, name="eval", sort_key=2)
app.command(evaluate.score, sort_key=3)
app.command(evaluate.vote, sort_key=4)
app.command(evaluate.rescore, sort_key=5)
app.command(report.report, sort_key=6)
app.command(sweep.sweep, sort_key=7)
app.command(export.export, sort_key=8)
app.command(solve.solve, sort_key=9)
app.command(play.play, sort_key=10)


def app_for(arguments: Sequence[str]) -> App:
    """A task's own flags are looked up only once it is named, which keeps `--help` quick."""
    match arguments:
        case ["generate", task, *_] if not task.startswith("-"):
            with_task_flags = _new_app()
            with_task_flags.command(generate.command_for(task), name="generate")
            return with_task_flags
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    # torch's threads spin for long by default, which slows a run manyfold beside any other work.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # loader processes are forked
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    gc.set_threshold(50_000)  # the default of 700 spends seconds on the libraries' imports
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # for a terminal that knows only ASCII
    stop_with_launcher()
    if arguments is None:
        arguments = sys.argv[1:]
    try:
        with explaining_full_disk("a file"):
            app_for(arguments)(arguments, exit_on_error=False, print_error=False)
    except (UserError, CycloptsError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except StoppedError as stop:
        print(stop, file=sys.stderr)
        sys.exit(stop.status)
    except KeyboardInterrupt:
        sys.exit(130)
