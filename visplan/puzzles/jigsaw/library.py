"""Where pictures come from, and which split each belongs to."""

import multiprocessing
import os
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from PIL import Image

from visplan.common.console import notice, warn
from visplan.common.errors import UserError
from visplan.common.pictures import load_picture
from visplan.common.seeds import Draws, digest
from visplan.puzzles.jigsaw.picture_files import check_count, index_pictures, list_pictures
from visplan.puzzles.jigsaw.puzzle import SourcePicture
from visplan.puzzles.jigsaw.synthetic import draw_document, draw_geometric
from visplan.puzzles.settings import SPLITS, Split, split_by_hash, split_by_rank

DRAWN: dict[str, Callable[[str], Image.Image]] = {
    "geometric": draw_geometric,
    "document": draw_document,
}

_MOST_NAMED = 50
_VAGUE_NAMES = ("images", "data", "folder", "dataset", "train", "val", "validation", "test")


class Collection:
    """A user's pictures. All their sources are one pool, so near-copies are found across them."""

    def __init__(self, sources: tuple[str, ...]) -> None:
        self._name = ", ".join(sources)
        listed, collections = [], []
        for source, name in _names_of(sources).items():
            own = list_pictures(source)
            listed += own
            collections += [name] * len(own)
        check_count(len(listed), self._name)
        found = index_pictures(listed)
        self._files = {name: listed[place] for name, place in found["pictures"].items()}
        self._collection_of = {name: collections[at] for name, at in found["pictures"].items()}
        self.fingerprint = digest(*self._files)
        self._group_of = found["groups"]
        groups = sorted(set(self._group_of.values()))
        splits = {group: split_by_hash(group) for group in groups}
        if set(splits.values()) != set(SPLITS):
            splits = {group: split_by_rank(rank) for rank, group in enumerate(groups)}
        self._by_split: dict[Split, list[str]] = defaultdict(list)
        for name, group in self._group_of.items():
            self._by_split[splits[group]].append(name)
        if multiprocessing.parent_process() is None:
            self._report(found["skipped"], len(listed), len(groups))

    def _report(self, skipped: list[str], listed: int, groups: int) -> None:
        if skipped:
            heading = f"Skipped {len(skipped)} of the {listed} pictures in {self._name}:"
            lines = [heading, *skipped[:_MOST_NAMED]]
            if len(skipped) > _MOST_NAMED:
                lines.append(f"… and {len(skipped) - _MOST_NAMED} more")
            warn("\n  ".join(lines))
        if not self._files:
            raise UserError(f"{self._name} holds no usable picture.")
        shares = ", ".join(f"{len(self._by_split[split])} {split}" for split in SPLITS)
        notice(f"{self._name}: {shares} pictures, in {groups} groups of near-copies.")

    def pick(self, split: Split, draws: Draws) -> tuple[str, str]:
        if not self._by_split[split]:
            raise UserError(
                f"No picture of {self._name} falls to the {split} split. Filling every split "
                "takes three pictures that are not near-copies. Add more."
            )
        name = draws.choice(self._by_split[split])
        return self._files[name].kind, name

    def picture(self, name: str, enough_px: int) -> Image.Image:
        file = self._files[name]
        return load_picture(file.open(), file.name, enough_px)

    def source_picture(self, name: str) -> SourcePicture:
        return SourcePicture(collection=self._collection_of[name], digest=self._group_of[name])


def _names_of(sources: tuple[str, ...]) -> dict[str, str]:
    """Returns each source's name in results: a Hub id, or the shortest end of a path that tells."""
    paths = {source: _absolute(source) for source in sources}
    names = {}
    for source, path in paths.items():
        names[source] = source
        if not path.exists():
            continue
        others = [other.parts for other in paths.values() if other != path]
        for length in range(1, len(path.parts) + 1):
            ending = path.parts[-length:]
            # A dataset holds this name and may be published, so it leaves out the user's own.
            shown = ("home" if part == Path.home().name else part for part in ending)
            names[source] = Path(*shown).as_posix()
            is_taken = any(parts[-length:] == ending for parts in others)
            if not is_taken and names[source].lower() not in (*DRAWN, *_VAGUE_NAMES):
                break
    return names


def _absolute(source: str) -> Path:
    """A link is not followed, so that it keeps the name that the user gave."""
    return Path(os.path.normpath(Path(source).expanduser().absolute()))


@lru_cache(maxsize=8)
def _collection(sources: tuple[str, ...]) -> Collection:
    return Collection(sources)


def collection_in(sources: tuple[str, ...]) -> Collection | None:
    own = tuple(source for source in sources if source not in DRAWN)
    return _collection(own) if own else None


def pick_picture(
    sources: tuple[str, ...], source: str, split: Split, draws: Draws
) -> tuple[str, str]:
    """The kind and the name of a picture in this split."""
    collection = None if source in DRAWN else collection_in(sources)
    if collection:
        return collection.pick(split, draws)
    while True:
        seed = digest(source, draws.below(2**53))
        if split_by_hash(seed) == split:
            return source, seed


def source_picture(sources: tuple[str, ...], kind: str, name: str) -> SourcePicture | None:
    """Returns where a user's picture is from. A drawn picture's kind and seed say all of that."""
    collection = None if kind in DRAWN else collection_in(sources)
    return collection.source_picture(name) if collection else None


def open_picture(sources: tuple[str, ...], kind: str, name: str, enough_px: int) -> Image.Image:
    """A large JPEG is decoded only as finely as `enough_px` on its shorter side needs."""
    collection = None if kind in DRAWN else collection_in(sources)
    if collection:
        return collection.picture(name, enough_px)
    return _drawn(kind, name)


@lru_cache(maxsize=4)
def _drawn(kind: str, seed: str) -> Image.Image:
    return DRAWN[kind](seed)
