"""What must not leave the machine with an export: paths on its disk, and files behind links."""

import os
import re
from pathlib import Path, PureWindowsPath
from typing import Any

from visplan.common.errors import UserError

# With its second slash, this tells a path from a token or a command such as "/no_think".
_OUTSIDE_PATH = re.compile(r"/+[\w.@-][^/\n]*/|~[\w.-]*/|(?:\./)*\.\./|[A-Za-z]:\\")
_TEXT_KEYS = ("prompt", "chat_template")


def is_private_path(value: object) -> bool:
    """Returns whether a value is a path that starts outside the working folder."""
    if not isinstance(value, str):
        return False
    is_top_folder = len(value) > 1 and value.startswith("/") and os.path.isdir(value)  # noqa: PTH112
    return is_top_folder or _OUTSIDE_PATH.match(value) is not None


def without_paths(value: Any) -> Any:
    """Returns a JSON value in which each private path is cut down to its last name."""
    if isinstance(value, dict):
        return {
            key: inner if key in _TEXT_KEYS else without_paths(inner)
            for key, inner in value.items()
        }
    if isinstance(value, list):
        return [without_paths(inner) for inner in value]
    if not is_private_path(value):
        return value
    name = PureWindowsPath(value.lstrip("/")).name  # it splits at both kinds of slash
    return "home" if name == Path.home().name or name.startswith("~") else name


def file_inside(folder: Path, name: str) -> Path:
    """Returns the path of a file to be exported, and refuses one that a link puts elsewhere."""
    path = folder / name
    if not (path.resolve().is_relative_to(folder.resolve()) or _is_link_of_hub_cache(path)):
        raise UserError(
            f"{path} lies behind a link that leads out of {folder}, and an export follows none. "
            "If the file is meant to be exported, put a copy in place of the link."
        )
    return path


def _is_link_of_hub_cache(path: Path) -> bool:
    """In that cache, every file under REPO/snapshots is a link into REPO/blobs."""
    if not path.is_symlink():
        return False
    folder = path.parent.resolve()
    target_folder = (folder / path.readlink()).parent.resolve()
    snapshots = target_folder.with_name("snapshots") if target_folder.name == "blobs" else None
    return snapshots is not None and folder.is_relative_to(snapshots)
