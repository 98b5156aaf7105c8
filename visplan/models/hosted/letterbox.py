"""Putting a puzzle on the square that a hosted editor takes, and cropping it out of the reply."""

from PIL import Image

from visplan.common.pictures import resized

_SENT_PX = 1024


def letterboxed(picture: Image.Image, resolution: int | None = None) -> Image.Image:
    """Centres a puzzle on a white square, because every provider takes and returns one."""
    side = max(picture.size)
    square = Image.new("RGB", (side, side), "white")
    square.paste(picture, ((side - picture.width) // 2, (side - picture.height) // 2))
    sent_px = resolution or _SENT_PX
    return resized(square, (sent_px, sent_px))


def unletterboxed(drawing: Image.Image, size: tuple[int, int]) -> Image.Image:
    """Crops the puzzle out of a drawing. If that is not square, its middle square is used."""
    width, height = size
    side = max(size)
    drawn_side = min(drawing.size)
    zoom = drawn_side / side
    left = (drawing.width - drawn_side) / 2 + (side - width) // 2 * zoom
    top = (drawing.height - drawn_side) / 2 + (side - height) // 2 * zoom
    right = min(drawing.width, left + width * zoom)
    bottom = min(drawing.height, top + height * zoom)
    return drawing.resize(size, Image.Resampling.BICUBIC, (left, top, right, bottom))
