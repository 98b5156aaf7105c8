"""Text in pictures, in the font that ships with Pillow, so that no system font matters."""

from functools import lru_cache

from PIL import ImageDraw, ImageFont

Colour = tuple[int, int, int] | str


@lru_cache(maxsize=128)
def font(size: int) -> ImageFont.FreeTypeFont:
    loaded = ImageFont.load_default(size)
    assert isinstance(loaded, ImageFont.FreeTypeFont)
    return loaded


def write_centred(
    pen: ImageDraw.ImageDraw, box: tuple[float, ...], text: str, size: float, colour: Colour
) -> None:
    left, top, right, bottom = box
    centre = (left + right) / 2, (top + bottom) / 2
    # The stroke makes the one weight that this font has bolder.
    pen.text(centre, text, colour, font(round(size)), "mm", stroke_width=size / 50)
