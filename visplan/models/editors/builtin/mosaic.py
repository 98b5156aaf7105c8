"""Pictures of different sizes as patches on one sheet, which wastes less than padding does."""

from collections.abc import Sequence

import numpy as np
import torch
from einops import rearrange
from PIL import Image
from torch import Tensor

_GUTTER = 1  # a 3×3 convolution reaches one patch


def to_patches(picture: Image.Image, patch: int) -> Tensor:
    """Ink, from 0 for white to 1, as (rows, columns, channels). The edge is padded with white."""
    padding = (0, -picture.height % patch), (0, -picture.width % patch), (0, 0)
    ink = np.pad(255 - np.asarray(picture), padding)
    return torch.from_numpy(rearrange(ink, "(h p) (w q) c -> h w (p q c)", p=patch, q=patch)) / 255


def from_patches(ink: Tensor, patch: int, size: tuple[int, int]) -> Image.Image:
    levels = (255 - 255 * ink.float().clamp(0, 1)).round().byte().cpu().numpy()
    pixels = rearrange(levels, "h w (p q c) -> (h p) (w q) c", p=patch, q=patch)
    return Image.fromarray(pixels[: size[1], : size[0]])


class Mosaic:
    def __init__(self, tiles: Sequence[Tensor], device: torch.device) -> None:
        shapes = [(tile.shape[0], tile.shape[1]) for tile in tiles]
        widest, total = max(w for _, w in shapes), sum(w + _GUTTER for _, w in shapes)
        # Wider sheets than this gain little, and would make the search quadratic.
        widths = range(widest, min(total, 8 * widest) + 1)
        layouts = (_shelves(shapes, width) for width in widths)
        self._places, self._rows, self._columns = min(layouts, key=lambda it: it[1] * it[2])
        self._device = device
        self.mask = self.join([torch.ones(*shape, 1) for shape in shapes])

    def join(self, tiles: Sequence[Tensor]) -> Tensor:
        """A batch of one, channels last in memory, with zeros between the tiles."""
        sheet = torch.zeros(1, self._rows, self._columns, tiles[0].shape[-1])
        for place, tile in zip(self._places, tiles, strict=True):
            sheet[0][place] = tile
        return sheet.to(self._device).permute(0, 3, 1, 2)

    def split(self, sheet: Tensor) -> list[Tensor]:
        return [sheet[0].permute(1, 2, 0)[place] for place in self._places]


def _shelves(
    shapes: list[tuple[int, int]], width: int
) -> tuple[list[tuple[slice, slice]], int, int]:
    """Tallest first, left to right. Returns each tile's place, and the sheet's rows and columns."""
    places = {}
    top = left = rows = columns = 0
    for index in sorted(range(len(shapes)), key=shapes.__getitem__, reverse=True):
        height, length = shapes[index]
        if left + length > width:
            top, left = rows + _GUTTER, 0
        places[index] = slice(top, top + height), slice(left, left + length)
        rows, columns = max(rows, top + height), max(columns, left + length)
        left += length + _GUTTER
    return [places[index] for index in range(len(shapes))], rows, columns
