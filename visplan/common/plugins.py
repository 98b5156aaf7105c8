"""Loading the plugins that add tasks and model families.

Only installed entry points and the environment name code to load. No dataset or model file does.
"""

import os
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from inspect import isfunction
from pathlib import Path
from threading import RLock

from visplan.common.errors import UserError
from visplan.common.seeds import digest

ENTRY_POINT_GROUP = "visplan.plugins"
VARIABLE = "VISPLAN_PLUGINS"
MISSING_PLUGIN = f"If a plugin provides it, install that plugin or list its file in {VARIABLE}."

# Listed files become submodules of this one, so a spawned worker can unpickle their classes.
__path__: list[str] = []

_lock = RLock()
_is_loading = False


class _FileFinder:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        file = _listed_files().get(name) if name.startswith(f"{__name__}.") else None
        return spec_from_file_location(name, file) if file else None


sys.meta_path.append(_FileFinder())


def load_plugins() -> None:
    """Imports each plugin once, which registers what it brings. Later calls cost nothing."""
    global _is_loading
    with _lock:
        if _is_loading:  # a plugin may look a task up while it is being imported
            return
        _is_loading = True
        try:
            _load_installed()
            _load_files(os.environ.get(VARIABLE, ""))
        finally:
            _is_loading = False


@cache
def _load_installed() -> None:
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINT_GROUP):
        _load(f"'{entry.name}' ({entry.value})", entry.load, "uninstall it")


@cache
def _load_files(_variable: str) -> None:
    """Imports the listed files. The argument is the cache's key, so a new list is loaded too."""
    files = _listed_files()
    for name, file in files.items():
        if file.suffix != ".py" or not file.is_file():
            raise UserError(f"{VARIABLE} lists {file}, which is not a Python file.")
        _load(str(file), partial(import_module, name), f"take it out of {VARIABLE}")
    if files:
        # Child processes may start in another folder.
        os.environ[VARIABLE] = os.pathsep.join(map(str, files.values()))


def _listed_files() -> dict[str, Path]:
    names = filter(None, os.environ.get(VARIABLE, "").split(os.pathsep))
    files = (Path(name).expanduser().resolve() for name in names)
    return {f"{__name__}.file_{digest(str(file))}": file for file in files}


def _load(name: str, load: Callable[[], object], remedy: str) -> None:
    try:
        loaded = load()
        if isfunction(loaded):  # an entry point may name a function that does the registering
            loaded()
    except (Exception, SystemExit) as error:
        cause = error if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        raise UserError(
            f"The plugin {name} failed to load. {str(cause).rstrip('.')}. Fix it, or {remedy}."
        ) from error
