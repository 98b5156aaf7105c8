"""Logging and progress bars. They go to standard error, which leaves standard output to results.

All messages go through the `visplan` logger, so this leaves only the warnings, and no bars:

    logging.getLogger("visplan").setLevel(logging.WARNING)
"""

import logging
import re
import sys
import warnings

from rich import progress
from rich.console import Console

_CPU_KERNEL = re.compile("gemm_4bit_forward|quantization-bitsandbytes")

logger = logging.getLogger("visplan")
logger.setLevel(logger.level or logging.INFO)

# A notebook is treated as a terminal, because rich's own bars for Jupyter need ipywidgets.
console = Console(
    stderr=True,
    force_jupyter=False,
    force_terminal="ipykernel" in sys.modules or None,
    markup=False,  # brackets in a user's path or a model's text stay as they are
    highlight=False,
    emoji=False,
)


class ConsoleHandler(logging.Handler):
    """Prints above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        # After `logging.basicConfig()`, the root logger prints the record itself.
        if any(getattr(other, "stream", None) is sys.stderr for other in logging.root.handlers):
            return
        if record.levelno >= logging.WARNING:
            console.print(f"Warning: {self.format(record)}", style="yellow", soft_wrap=True)
        else:
            console.print(self.format(record), soft_wrap=True)


def log_to_console() -> logging.Logger:
    """Installs our handler, unless the program has given the logger one of its own."""
    if not logger.handlers:
        logger.addHandler(ConsoleHandler())
    return logger


def hide_library_noise() -> None:
    """Drops warnings of other libraries, which concern nothing that a user has asked for."""
    # peft imports bitsandbytes wherever it is installed, and that looks for an optional CPU kernel.
    for name in "bitsandbytes.backends.cpu.ops", "kernels._internals.hf_hub":
        logging.getLogger(name).addFilter(lambda record: not _CPU_KERNEL.search(str(record.msg)))
    # Under mixed precision a norm's weights stay in fp32, and torch takes its unfused kernel.
    warnings.filterwarnings("ignore", "Mismatch dtype between input and weight", UserWarning)


def notice(message: str) -> None:
    log_to_console().info(message, stacklevel=2)


def warn(message: str) -> None:
    log_to_console().warning(message, stacklevel=2)


def duration(seconds: float) -> str:
    """Returns a rough length of time, such as "40 seconds", "12 minutes" or "3.5 hours"."""
    if seconds < 1.5:
        return "1 second"
    if seconds < 120:
        return f"{seconds:.0f} seconds"
    if seconds < 7200:
        return f"{seconds / 60:.0f} minutes"
    if seconds < 172_800:
        return f"{seconds / 3600:.1f} hours"
    return f"{seconds / 86_400:.1f} days"


def progress_bar(shown: bool = True) -> progress.Progress:
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        disable=not (shown and logger.isEnabledFor(logging.INFO)),
        refresh_per_second=2,
    )
