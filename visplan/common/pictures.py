"""Pictures in and out, as a viewer would show them."""

import base64
import io
import warnings
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from visplan.common.errors import UserError

MAX_PIXELS = 8192 * 8192

# Pillow recognises these, but it cannot decode them, or only by running another program.
_NOT_DECODED = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF")
_FIRST_FRAME_IS_WHOLE = ("MPO", "PSD")  # their other frames are previews or layers
_WHITES = (1, 255, 65535)  # the values that stand for white, in pictures of more than 8 bits
_DIMMEST, _OVERSHOOT = 1 / 8, 1 / 4  # as shares of white
_TIFF_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0


class PictureError(UserError):
    """A picture is missing, corrupt, too large, or could be read in several ways."""


@cache
def picture_endings() -> frozenset[str]:
    """Returns the lower-case file endings of all the formats that Pillow can read."""
    formats = Image.registered_extensions()
    readable = Image.OPEN.keys() - _NOT_DECODED
    return frozenset(
        ending for ending, name in formats.items() if name in readable or name == "MPO"
    )


def is_picture(name: str | Path) -> bool:
    """Returns whether a file's ending is that of a picture which `load_picture` can read."""
    return Path(name).suffix.lower() in picture_endings()


def load_picture(source: Path | bytes, name: str, enough_px: int | None = None) -> Image.Image:
    """Returns the picture in RGB, turned by its EXIF orientation, and on white if transparent.

    `enough_px` is for callers that only cut or measure a picture. A JPEG may then come smaller,
    though no side falls below that, and an animation gives its first frame.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            opened = Image.open(io.BytesIO(source) if isinstance(source, bytes) else source)
        with opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if enough_px:
                opened.draft(None, (enough_px, enough_px))
            elif _has_several_frames(opened):
                raise PictureError(f"{name} has several frames. Save the one that is meant alone.")
            has_16_bits = ";16" in str(opened.tile)  # the raw mode, such as RGB;16B
            opened.load()
            ImageOps.exif_transpose(opened, in_place=True)
            # Pillow keeps only the high byte of 16-bit colour, which loses 8-bit or 12-bit values.
            if has_16_bits and opened.mode.startswith("RGB") and _is_dark(opened):
                raise PictureError(f"{name} has 16-bit colours that read as black. Save 8 bits.")
            return as_rgb(opened, name)
    except Image.DecompressionBombError:
        raise PictureError(f"{name} has more than {MAX_PIXELS:,} pixels. Shrink it.") from None
    except FileNotFoundError:
        raise PictureError(f"{name} does not exist.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise PictureError(f"{name} is not a readable picture.") from error


def _is_dark(picture: Image.Image) -> bool:
    return bool(np.asarray(picture)[..., :3].max() < 255 * _DIMMEST)


def _has_several_frames(picture: Image.Image) -> bool:
    """A second frame of another size is a preview, as scanners and cameras add."""
    if picture.format in _FIRST_FRAME_IS_WHOLE or not getattr(picture, "is_animated", False):
        return False
    width, height = picture.size
    picture.seek(1)
    is_preview = picture.width < width and picture.height < height
    picture.seek(0)
    return not is_preview


def as_rgb(picture: Image.Image, name: str = "The picture") -> Image.Image:
    if picture.mode == "F" or picture.mode.startswith("I"):
        picture = _in_8_bits(picture, name)
    if picture.has_transparency_data:
        paper = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(paper, picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def _in_8_bits(picture: Image.Image, name: str) -> Image.Image:
    """Scales a grey picture of floats or of 16 or 32 bits, which Pillow would clip instead.

    Such a file does not say which value is white, so its brightest pixel has to show that.
    """
    values = np.asarray(picture)
    low, high = float(values.min()), float(values.max())
    whites = [white for white in _WHITES if _DIMMEST <= high / white <= 1 + _OVERSHOOT]
    white = whites[0] if whites else 1
    # Floats may overshoot a little, but a negative integer is an unsigned one that has wrapped.
    lowest = -_OVERSHOOT * white if picture.mode == "F" else 0
    is_black = low == high == 0
    if not is_black and not (whites and low >= lowest):
        raise PictureError(
            f"{name} has values from {low:g} to {high:g}, so it is unclear which is white. "
            "Save it with 8 bits a channel."
        )
    scaled = values // 256 if white == 65535 else np.round(values * (255 / white))
    levels = scaled.clip(0, 255).astype(np.uint8)
    if getattr(picture, "tag_v2", {}).get(_TIFF_PHOTOMETRIC) == _WHITE_IS_ZERO:
        levels = 255 - levels
    if "transparency" in picture.info:
        levels[values == picture.info["transparency"]] = 255
    return Image.fromarray(levels)


def resized(picture: Image.Image, size: tuple[int, int]) -> Image.Image:
    """Averages areas when shrinking a lot, so that thin lines keep their weight and sharpness."""
    if picture.size == size:
        return picture
    shrinks = picture.width >= 2 * size[0] and picture.height >= 2 * size[1]
    return picture.resize(size, Image.Resampling.HAMMING if shrinks else Image.Resampling.BICUBIC)


def data_uri(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def inlined(picture: Image.Image, longest_side: int, lossless: bool = False) -> str:
    small, buffer = picture.copy(), io.BytesIO()
    small.thumbnail((longest_side, longest_side))
    # The quickest lossy method takes half the time, and a gallery has hundreds of pictures.
    small.save(buffer, "WEBP", lossless=lossless, quality=78, method=2 if lossless else 0)
    return data_uri(buffer.getvalue(), "webp")


def png_bytes(picture: Image.Image) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, format="PNG", compress_level=3)
    return buffer.getvalue()
