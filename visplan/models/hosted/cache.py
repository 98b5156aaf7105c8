"""The response cache: a hosted model's replies on disk, and what its failed tries were billed."""

import hashlib
import json
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from visplan.common import files
from visplan.common.errors import check_format
from visplan.common.outputs import OutputFolder
from visplan.common.pictures import load_picture, png_bytes
from visplan.common.seeds import digest
from visplan.models.hosted.errors import Usage
from visplan.models.interface import Reply, Request

FORMAT = 1
CHECKED = "finish_reason_checked"  # earlier releases stored a provider's fault as a reply

_DIGEST = "[0-9a-f]" * 16


class ResponseCache:
    """Saves each reply as it arrives, so that none is paid for twice.

    `model` holds the model's name, its endpoint and the sampler that is sent. An entry counts only
    for the same `model`. Entries from earlier releases do not say theirs, and count for any.
    """

    def __init__(self, folder: Path, model: Mapping[str, Any]) -> None:
        self._folder = folder
        self._out = OutputFolder(folder.parent)
        self._model = dict(model)
        self._numbering = threading.Lock()

    def get(self, request: Request) -> Reply | None:
        """Returns the stored reply to this request, if there is one."""
        path = self._path(request)
        # Entries that do not say their model were all decoded as their server chose.
        if not path.exists() and "server" not in self._model:
            path = self._path_of_earlier_releases(request)
        if not path.exists():
            return None
        stored = files.read_json(path)
        check_format(stored.get("format"), FORMAT, str(path))
        answer = stored["text"]
        if answer is None:
            picture = path.with_suffix(".png")
            answer = load_picture(picture, str(picture))
        elif not (answer.strip() or stored["ending"] or stored.get(CHECKED)):
            return None
        return Reply(answer, stored["thought"], ending=stored["ending"], usage=stored["usage"])

    def put(self, request: Request, reply: Reply, parts: Sequence[Usage]) -> None:
        """Stores a reply, with the usage of each request that brought a part of it."""
        path = self._path(request)
        text = None
        if isinstance(reply.answer, str):
            text = reply.answer
        else:
            self._out.write(self._name(path.with_suffix(".png")), png_bytes(reply.answer))
        entry = {"text": text, "thought": reply.thought, "ending": reply.ending}
        self._write(path, {**entry, "usage": reply.usage, "parts": list(parts), CHECKED: True})

    def begin_try(self, request: Request) -> Path:
        """Stores a try as failed, at an unknown cost, which is what it is if we are killed."""
        path = self._path(request)
        with self._numbering:
            number = 1
            while path.with_suffix(f".failed-{number}.json").exists():
                number += 1
            entry = path.with_suffix(f".failed-{number}.json")
            self._write(entry, {"usage": {}})
        return entry

    def end_try(self, entry: Path, usage: Usage | None) -> None:
        """Stores what a try was billed. With None, its entry is removed."""
        if usage is None:
            entry.unlink()
        else:
            self._write(entry, {"usage": usage})

    def reply_usages(self) -> list[Usage]:
        """Returns the usage of each request that led to one of this model's replies."""
        return self._usages(f"{_DIGEST}.json")

    def failed_usages(self) -> list[Usage]:
        """Returns the usage of each of this model's failed tries."""
        return self._usages(f"{_DIGEST}.failed-*.json")

    def _usages(self, pattern: str) -> list[Usage]:
        usages: list[Usage] = []
        for path in self._folder.glob(pattern):
            entry = files.read_json(path)
            if entry.get("model", self._model) == self._model:
                usages += entry.get("parts", [entry["usage"]])
        return usages

    def _path(self, request: Request) -> Path:
        model = json.dumps(self._model, sort_keys=True)
        name = digest(model, *request.image.size, _pixels(request), request.prompt, request.seed)
        return self._folder / f"{name}.json"

    def _path_of_earlier_releases(self, request: Request) -> Path:
        return self._folder / f"{digest(_pixels(request), request.prompt, request.seed)}.json"

    def _write(self, path: Path, values: dict[str, Any]) -> None:
        self._out.write_json(self._name(path), {"format": FORMAT, "model": self._model, **values})

    def _name(self, path: Path) -> str:
        return f"{self._folder.name}/{path.name}"


def stored_model(folder: Path, name: str, endpoint: str) -> dict[str, Any] | None:
    """Returns how the cache's entries for this model were asked, or None if it has none."""
    for path in sorted(folder.glob(f"{_DIGEST}*.json")):
        entry = files.read_json(path)
        model = entry.get("model", {"name": name, "endpoint": endpoint})
        if (model.get("name"), model.get("endpoint")) == (name, endpoint):
            return dict(model)
    return None


def _pixels(request: Request) -> str:
    return hashlib.sha256(request.image.tobytes()).hexdigest()
