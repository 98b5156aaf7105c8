"""Finding a crop whose tiles make a fair puzzle. No label is known here, so none can leak."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from visplan.common.errors import UserError
from visplan.common.seeds import Draws
from visplan.puzzles.jigsaw import similarity
from visplan.puzzles.jigsaw.drawing import BLANK, pixel_box
from visplan.puzzles.jigsaw.library import DRAWN, open_picture, pick_picture
from visplan.puzzles.jigsaw.puzzle import Crop
from visplan.puzzles.jigsaw.similarity import THUMBNAIL_PX, Tiles
from visplan.puzzles.settings import Split

_JUDGED_PX = 512  # the same at every resolution, so that resolution does not change the puzzles
_SMALLEST_CROP = 0.6  # of the largest that fits
_CROPS_A_PICTURE, _MOST_PICTURES = 8, 60


@dataclass(frozen=True)
class CropFinder:
    sources: tuple[str, ...]
    split: Split
    rows: int
    columns: int
    question: str
    variant: str

    def find(self, draws: Draws) -> tuple[Crop, int]:
        """A crop, and a place in it: that of the tile to leave out, to turn or to mirror."""
        source = draws.choice(self.sources)
        for _ in range(_MOST_PICTURES):
            kind, name = pick_picture(self.sources, source, self.split, draws)
            picture, passable = open_picture(self.sources, kind, name, _JUDGED_PX), None
            for _ in range(_CROPS_A_PICTURE):
                crop = _random_crop(kind, name, picture, self.rows, self.columns, draws)
                place = draws.below(self.rows * self.columns)
                if self._distinct(self._tiles(picture, crop, THUMBNAIL_PX), place):
                    side = _JUDGED_PX // max(self.rows, self.columns)
                    if self._decided(self._tiles(picture, crop, side), place):
                        return crop, place
                    passable = passable or (crop, place)
            # What a photograph shows can order its tiles where their edges do not.
            if passable and kind not in DRAWN and not self._asks_orientation:
                return passable
        raise UserError(
            f"No crop of {_MOST_PICTURES} {self.split} pictures from {source} gives {self.rows}×"
            f"{self.columns} tiles that decide the answer to `{self.question}`. Use pictures with "
            "more detail, or a smaller size."
        )

    def find_noise_tile(self, crop: Crop, draws: Draws) -> Crop:
        """A tile from another picture of the same split, which is like none of this crop's."""
        picture = open_picture(self.sources, crop.source, crop.picture, _JUDGED_PX)
        own = self._tiles(picture, crop, THUMBNAIL_PX)
        source = crop.source
        while True:
            kind, name = pick_picture(self.sources, source, self.split, draws)
            other = open_picture(self.sources, kind, name, _JUDGED_PX)
            found = _random_crop(kind, name, other, 1, 1, draws, 1 / max(self.rows, self.columns))
            tile = similarity.cut(other, pixel_box(found, other), 1, 1, THUMBNAIL_PX)
            if name != crop.picture and similarity.are_distinct(np.concatenate([own, tile])):
                return found
            # The split may hold no other picture.
            source = source if draws.below(10) else "geometric"

    @property
    def _asks_orientation(self) -> bool:
        return self.question in ("rotation", "mirror")

    def _tiles(self, picture: Image.Image, crop: Crop, side: int) -> Tiles:
        return similarity.cut(picture, pixel_box(crop, picture), self.rows, self.columns, side)

    def _other_orientations(self, tile: Tiles) -> Tiles:
        return tile[:, :, ::-1] if self.question == "mirror" else similarity.with_turns(tile, 4)[1:]

    def _distinct(self, tiles: Tiles, place: int) -> bool:
        if self._asks_orientation:
            tiles = np.concatenate([tiles[[place]], self._other_orientations(tiles[[place]])])
        elif self.variant == "blank":
            tiles = np.concatenate([tiles, np.full_like(tiles[:1], BLANK)])
        return similarity.are_distinct(
            similarity.with_turns(tiles, 4 if self.variant == "rotated" else 1)
        )

    def _decided(self, tiles: Tiles, place: int) -> bool:
        if self._asks_orientation:
            others = self._other_orientations(tiles[[place]])
            return similarity.seams_orient(tiles, self.rows, self.columns, place, others)
        absent = place if self.variant in ("blank", "noise") else None
        turns = 4 if self.variant == "rotated" else 1
        return similarity.seams_decide(tiles, self.rows, self.columns, absent, turns)


def _random_crop(
    kind: str,
    name: str,
    picture: Image.Image,
    rows: int,
    columns: int,
    draws: Draws,
    zoom: float = 1,
) -> Crop:
    largest = min(picture.width / columns, picture.height / rows)
    tile = zoom * largest * (_SMALLEST_CROP + (1 - _SMALLEST_CROP) * draws.uniform())
    width, height = columns * tile / picture.width, rows * tile / picture.height
    left, top = (1 - width) * draws.uniform(), (1 - height) * draws.uniform()
    box = round(left, 5), round(top, 5), round(left + width, 5), round(top + height, 5)
    return Crop(source=kind, picture=name, box=box)
