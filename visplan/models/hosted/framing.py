"""Every provider takes and returns a square, so a puzzle is centred on one and cut back out."""

from PIL import Image

from visplan.common.pictures import resized

_SENT_PX = 1024


def framed(picture: Image.Image) -> Image.Image:
    side = max(picture.size)
    square = Image.new("RGB", (side, side), "white")
    square.paste(picture, ((side - picture.width) // 2, (side - picture.height) // 2))
    return resized(square, (_SENT_PX, _SENT_PX))


def unframed(drawing: Image.Image, size: tuple[int, int]) -> Image.Image:
    """Of a drawing that is not square after all, the square in the middle is taken."""
    side, (width, height) = max(size), size
    zoom = min(drawing.size) / side
    left = (drawing.width - min(drawing.size)) / 2 + (side - width) // 2 * zoom
    top = (drawing.height - min(drawing.size)) / 2 + (side - height) // 2 * zoom
    box = (
        left,
        top,
        min(drawing.width, left + width * zoom),
        min(drawing.height, top + height * zoom),
    )
    return drawing.resize(size, Image.Resampling.BICUBIC, box)
