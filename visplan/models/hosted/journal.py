"""Each reply is saved as it arrives, so that none is ever paid for twice."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from visplan.common import files
from visplan.common.errors import check_format
from visplan.common.pictures import load_picture, png_bytes
from visplan.common.seeds import digest
from visplan.models.interface import Reply, Request

FORMAT = 1


class Journal:
    """Its folder holds the replies of one model with one sampler."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _path(self, request: Request) -> Path:
        pixels = hashlib.sha256(request.image.tobytes()).hexdigest()
        return self._folder / f"{digest(pixels, request.prompt, request.seed)}.json"

    def usages(self) -> Iterator[Mapping[str, float | None]]:
        return (files.read_json(path)["usage"] for path in self._folder.glob("*.json"))

    def find(self, request: Request) -> Reply | None:
        if not (path := self._path(request)).exists():
            return None
        stored = files.read_json(path)
        check_format(stored.get("format"), FORMAT, str(path))
        answer = stored["text"]
        if answer is None:
            answer = load_picture(path.with_suffix(".png"), str(path.with_suffix(".png")))
        return Reply(answer, stored["thought"], ending=stored["ending"], usage=stored["usage"])

    def keep(self, request: Request, reply: Reply) -> None:
        path, text = self._path(request), reply.answer if isinstance(reply.answer, str) else None
        self._folder.mkdir(exist_ok=True)
        if not isinstance(reply.answer, str):
            path.with_suffix(".png").write_bytes(png_bytes(reply.answer))
        rest = {"thought": reply.thought, "ending": reply.ending, "usage": reply.usage}
        files.write_json(path, {"format": FORMAT, "text": text, **rest})
