"""The response cache: a hosted model's replies on disk, and what its failed tries were billed."""

import hashlib
from collections.abc import Iterator
from itertools import count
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
    """The replies of one model with one sampler, saved on arrival so that none is paid twice."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._out = folder, OutputFolder(folder.parent)

    def _path(self, request: Request) -> Path:
        pixels = hashlib.sha256(request.image.tobytes()).hexdigest()
        return self._folder / f"{digest(pixels, request.prompt, request.seed)}.json"

    def has_replies(self) -> bool:
        return any(self._folder.glob(f"{_DIGEST}.json"))

    def usages(self) -> Iterator[Usage]:
        """Of the replies and of the failed tries."""
        for pattern in (f"{_DIGEST}.json", f"{_DIGEST}.failed-*.json"):
            yield from (files.read_json(path)["usage"] for path in self._folder.glob(pattern))

    def get(self, request: Request) -> Reply | None:
        if not (path := self._path(request)).exists():
            return None
        stored = files.read_json(path)
        check_format(stored.get("format"), FORMAT, str(path))
        answer = stored["text"]
        if answer is None:
            answer = load_picture(path.with_suffix(".png"), str(path.with_suffix(".png")))
        elif not (answer.strip() or stored["ending"] or stored.get(CHECKED)):
            return None
        return Reply(answer, stored["thought"], ending=stored["ending"], usage=stored["usage"])

    def put(self, request: Request, reply: Reply) -> None:
        path, text = self._path(request), reply.answer if isinstance(reply.answer, str) else None
        if path.exists():  # an empty reply of an earlier release, which was paid for too
            self.put_failed(request, files.read_json(path)["usage"])
            self._out.adopt(self._name(path))
        if not isinstance(reply.answer, str):
            self._out.write(self._name(path.with_suffix(".png")), png_bytes(reply.answer))
        rest = {"thought": reply.thought, "ending": reply.ending, "usage": reply.usage}
        self._write(path, {"text": text, **rest, CHECKED: True})

    def put_failed(self, request: Request, usage: Usage) -> None:
        first = self._path(request)
        paths = (first.with_suffix(f".failed-{number}.json") for number in count(1))
        self._write(next(path for path in paths if not path.exists()), {"usage": usage})

    def _write(self, path: Path, values: dict[str, Any]) -> None:
        self._out.write_json(self._name(path), {"format": FORMAT, **values})

    def _name(self, path: Path) -> str:
        return f"{self._folder.name}/{path.name}"
