"""The files that make up an exported model, and the removal of local paths from them."""

import json
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from visplan.common import files
from visplan.common.errors import UserError
from visplan.common.outputs import EXPORT_LIST, FILE_LIST, OutputFolder
from visplan.common.publishing import file_inside, is_private_path, without_paths
from visplan.models.loading import component_folders
from visplan.models.model_files import MODEL_FILES, PIPELINE_INDEX

_LICENCES = "LICENSE LICENSE.md LICENSE.txt NOTICE NOTICE.md NOTICE.txt".split()
_FILES_WITH_SETTINGS = ("*config.json", "visplan*.json", PIPELINE_INDEX)
_LENGTH_BYTES, _PIECE_BYTES = 8, 2**24  # a safetensors file starts with its header's length


def known_files(folder: Path) -> list[str]:
    """Returns the names of the model's own files in a folder, without any bundled base."""
    found: set[Path] = set()
    for part in (folder, *component_folders(folder)):
        for pattern in (*MODEL_FILES, *_LICENCES):
            found.update(path for path in part.glob(pattern) if path.is_file())
        for index in part.glob("*.safetensors.index.json"):
            if index in found:
                shards = set(files.read_json(index).get("weight_map", {}).values())
                found.update(part / name for name in shards if (part / name).is_file())
    return sorted(path.relative_to(folder).as_posix() for path in found)


def saved_files(folder: Path) -> list[str]:
    """Returns what visplan recorded when it saved a model here, as a part of a run or an export.

    Only this shows which files belong to a plugin's family, which may give them any names.
    """
    in_run = OutputFolder(folder.parent, FILE_LIST).listed(folder.name)
    in_export = OutputFolder(folder.parent, EXPORT_LIST).listed(folder.name)
    names = [name.partition("/")[2] for name in in_run or in_export]
    names = names or OutputFolder(folder, EXPORT_LIST).listed("*")
    return [name for name in names if name != "README.md" and not name.startswith("base/")]


def copy_files(source: Path, names: list[str], folder: Path) -> None:
    paths = {name: file_inside(source, name) for name in names}
    for name, path in paths.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / name)


def remove_unknown_components(folder: Path) -> None:
    """Saving a pipeline copies its frozen components' folders with all that is in them."""
    known = {folder / name for name in known_files(folder)}
    for component in component_folders(folder):
        for path in sorted(component.rglob("*"), reverse=True):
            if path.is_file() and path not in known:
                path.unlink()
            elif path.is_dir() and not any(path.iterdir()):
                path.rmdir()


def remove_paths(folder: Path) -> None:
    """Libraries and trainers note local paths in configs and in the headers of weights."""
    for pattern in _FILES_WITH_SETTINGS:
        for path in folder.rglob(pattern):
            with suppress(ValueError):  # Bagel's published config.json is no valid JSON
                stored = json.loads(path.read_bytes())
                public = _public(stored)
                if json.dumps(public) != json.dumps(stored):
                    files.write_text(path, json.dumps(public, indent=2) + "\n")
    for path in list(folder.rglob("*.safetensors")):
        _remove_paths_from_header(path)


def _public(value: Any) -> Any:
    """Drops the notes of where files were, because a library would look for them there again."""
    if not isinstance(value, dict):
        return without_paths(value)
    kept = {
        key: _public(inner) if isinstance(inner, dict) else inner
        for key, inner in value.items()
        if not (key.endswith(("name_or_path", "_file")) and is_private_path(inner))
    }
    return without_paths(kept)


def _remove_paths_from_header(path: Path) -> None:
    """Rewrites only the header, since loading the tensors could take more memory than there is."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        try:
            header = json.loads(file.read(min(length, path.stat().st_size)))
            stored = dict(header.get("__metadata__") or {})
        except (ValueError, TypeError, AttributeError) as error:
            raise UserError(f"The model's {path.name} is damaged: {error}") from error
        public = {key: _public_text(text) for key, text in stored.items()}
        if public == stored:
            return
        encoded = json.dumps(header | {"__metadata__": public}).encode()
        encoded += b" " * (-len(encoded) % _LENGTH_BYTES)  # which keeps the tensors aligned
        start = [len(encoded).to_bytes(_LENGTH_BYTES, "little"), encoded]
        tensors: Iterator[bytes] = iter(partial(file.read, _PIECE_BYTES), b"")
        files.write_pieces(path, chain(start, tensors))


def _public_text(text: str) -> str:
    """A header holds only text, so diffusers keeps an adapter's config there as JSON."""
    try:
        stored = json.loads(text)
    except ValueError:
        return str(without_paths(text))
    public = _public(stored)
    return text if public == stored else json.dumps(public)
