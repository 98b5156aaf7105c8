"""The versions of the software that made a run or a result."""

import json
import platform
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path

from visplan import __version__

_LIBRARIES = """torch torchvision triton accelerate diffusers transformers peft bitsandbytes
datasets huggingface-hub numpy scipy pillow opencv-python-headless openai google-genai""".split()


@cache
def software_versions() -> dict[str, str | None]:
    """Returns visplan's version and commit, Python's version, and those of installed libraries."""
    versions = {"visplan": __version__, "commit": _commit(), "python": platform.python_version()}
    for name in _LIBRARIES:
        if version := installed_version(name):
            versions[name] = version
    return versions


def installed_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _commit() -> str | None:
    """Returns the checkout's commit, or the one that pip installed from. A wheel has none."""
    checkout = Path(__file__).parents[2]
    try:
        if (checkout / ".git").exists():
            # With no tag to go by, this prints the commit, and `-dirty` if files were edited.
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            done = subprocess.run(command, cwd=checkout, capture_output=True, text=True)
            return done.stdout.strip() or None
        origin = json.loads(metadata.distribution("visplan").read_text("direct_url.json") or "{}")
    except (OSError, metadata.PackageNotFoundError):
        return None
    commit: str | None = origin.get("vcs_info", {}).get("commit_id")
    return commit
