"""Whether a long run will work on this machine, part by part, as text for a bug report.

torch is imported only inside the parts, so that a broken installation is reported like any failure.
"""

import logging
import os
import platform
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from visplan.common.console import logger
from visplan.common.errors import UserError, explaining_memory
from visplan.common.stopping import StoppedError
from visplan.common.versions import installed_version, software_versions
from visplan.training.config import RunConfig, load_config
from visplan.training.preflight.start_up import start_up_seconds

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)(_|$)")
_SECRET_TEXT = re.compile(r"\bhf_[A-Za-z0-9]{20,}|(?<=://)[^/\s]+(?=@)")
_SHORTEST_SECRET = 6
_LESS_MEMORY = "See docs/speed.md for what saves memory, and `visplan train --dry-run`."


class _Report(logging.Handler):
    """Prints each part's outcome at once, and any warning in its place among them."""

    def __init__(self) -> None:
        super().__init__()
        self.passed: list[str] = []
        self.failed: list[str] = []

    def part(self, name: str, run: Callable[[], str], *needs: str) -> None:
        missing = [need for need in needs if need not in self.passed]
        if missing:
            self.line("skipped", name, f"It needs the part '{missing[0]}'.")
            return
        print(f"Checking: {name}", file=sys.stderr, flush=True)  # which names a part that hangs
        try:
            with explaining_memory(_LESS_MEMORY):
                found = run()
        except StoppedError as stop:
            raise StoppedError("The check was stopped.", stop.status) from None
        except Exception as error:
            self.failed.append(name)
            self.line("FAILED", name, _explained(error))
        else:
            self.passed.append(name)
            self.line("ok", name, found)

    def emit(self, record: logging.LogRecord) -> None:
        self.line("warning", "", record.getMessage())

    def line(self, outcome: str, name: str, text: str) -> None:
        lines = _without_secrets(text).replace("\n", "\n" + " " * 20)
        print(f"{outcome:<8}{name:<12}{lines}", flush=True)


def check(name: str, overrides: Sequence[str] = (), algorithm: str | None = None) -> None:
    """Prints the report. If any part failed, it then raises UserError."""
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise UserError("`visplan check` runs as one process. Start it without a launcher.")
    configs: list[RunConfig] = []

    def read_config() -> str:
        configs.append(load_config(name, overrides, algorithm))
        return " ".join([name, *overrides])

    with _reporting() as report, ExitStack() as cleanup:
        report.part("versions", _versions)
        report.part("imports", _imports)
        report.part("config", read_config)
        report.part("device", _device, "imports")
        if configs and "imports" in report.passed:
            from visplan.training.preflight.short_run import ShortRun

            run = ShortRun(configs[0], cleanup)
            report.part("checkpoint", run.access)
            report.part("estimate", run.estimate, "checkpoint")
            report.part("disk", run.disk)
            report.part("data", run.open_data, "checkpoint")
            report.part("load", run.load, "device", "data")
            report.part("steps", run.steps, "load")
            report.part("sample", run.sample, "load", "estimate")
            report.part("save", run.save, "load")
            report.part("reload", run.reload, "save")
            report.part("time", run.expected_time, "steps", "estimate")
        else:
            report.line("skipped", "the rest", "It needs the parts 'imports' and 'config'.")
    if report.failed:
        raise UserError(f"These parts of the check failed: {', '.join(report.failed)}.")
    print("Every part passed.")


@contextmanager
def _reporting() -> Iterator[_Report]:
    report, earlier = _Report(), (logger.handlers, logger.level)
    logger.handlers = [report]
    logger.setLevel(logging.WARNING)
    try:
        yield report
    finally:
        logger.handlers = earlier[0]
        logger.setLevel(earlier[1])


def _versions() -> str:
    versions = ", ".join(f"{name} {each}" for name, each in software_versions().items() if each)
    text = f"{platform.platform()}\n{versions}"
    declared = metadata.requires("visplan") if installed_version("visplan") else None
    unmet = []
    for need in map(Requirement, declared or ()):
        found = installed_version(need.name)
        is_met = found is not None and need.specifier.contains(found, prereleases=True)
        if not (is_met or need.marker):
            unmet.append(f"'{need}'")
    if unmet:
        raise UserError(f"{text}\nSome are missing or too old: pip install {' '.join(unmet)}")
    return text


def _imports() -> str:
    start_up_seconds()
    import visplan.training.preflight.short_run  # noqa: F401

    return "torch and the training libraries load."


def _device() -> str:
    import psutil
    import torch

    from visplan.models import devices

    device, ram = devices.best_device(), psutil.virtual_memory().total
    host = f"{torch.get_num_threads()} CPU threads, {ram / 1e9:.0f} GB of RAM"
    if (free := devices.free_gpu_memory(device)) is None:
        return f"{device.type}, with no CUDA GPU in use. {host}"
    return (
        f"{devices.installed_gpus() or devices.device_name(device)}, CUDA {torch.version.cuda}, "
        f"{torch.cuda.device_count()} visible, {free / 1e9:.1f} GB free on the first. {host}"
    )


def _explained(error: Exception) -> str:
    if isinstance(error, UserError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)[-5:]
    places = [f"  at {'/'.join(Path(each.filename).parts[-3:])}:{each.lineno}" for each in frames]
    return "\n".join([f"{type(error).__name__}: {str(error).strip()}", *places])


def _without_secrets(text: str) -> str:
    """A library's error may quote a key, a token, or an address with a password in it."""
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name.upper()) and len(value.strip()) >= _SHORTEST_SECRET:
            text = text.replace(value.strip(), f"<{name}>")
    return _SECRET_TEXT.sub("<secret>", text)
