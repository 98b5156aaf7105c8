"""Fonts for the letters that matplotlib's own font lacks, such as those of Chinese names."""

from contextlib import suppress
from functools import cache
from typing import NamedTuple

from anyascii import anyascii
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from visplan.common.console import warn


class _Font(NamedTuple):
    path: str
    family: str
    is_truetype: bool


def drawable(text: str) -> str:
    """Letters that no installed font has are spelt in Latin ones, where they would be boxes."""
    lacking = {letter for letter in _unusual(text) if not _font_with(letter)}
    if lacking:
        _warn_once()
        text = "".join(anyascii(letter) if letter in lacking else letter for letter in text)
    return text


def add_fallbacks(figure: Figure) -> bool:
    """Gives each text the fonts that it needs, and says whether all of them are TrueType."""
    used = []
    for text in figure.findobj(Text):
        fonts = list(dict.fromkeys(filter(None, map(_font_with, _unusual(text.get_text())))))
        families = [*text.get_fontfamily(), *(font.family for font in fonts)]
        text.set_fontfamily(list(dict.fromkeys(families)))
        used += fonts
    return all(font.is_truetype for font in used)


def _unusual(text: str) -> list[str]:
    usual = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    return [letter for letter in text if letter != "\n" and not usual.get_char_index(ord(letter))]


@cache
def _font_with(letter: str) -> _Font | None:
    found = (font for font in _installed() if _opened(font).get_char_index(ord(letter)))
    return next(found, None)


@cache
def _opened(font: _Font) -> FT2Font:
    return FT2Font(font.path)


@cache
def _installed() -> list[_Font]:
    """The best first. Matplotlib's own list lacks any that were installed after its first run."""
    known, ranked = {entry.fname for entry in font_manager.fontManager.ttflist}, []
    for path in font_manager.findSystemFonts():
        # It cannot use damaged fonts, or the bitmaps of emoji.
        with suppress(OSError, RuntimeError, ValueError):
            face = FT2Font(path)
            entry = font_manager.ttfFontProperty(face)
            if path not in known:
                font_manager.fontManager.addfont(path)
            # Only TrueType fonts say how many points their outlines have.
            is_truetype = bool(dict(face.get_sfnt_table("maxp") or {}).get("maxPoints"))
            is_plain = entry.style == "normal" and entry.weight == 400
            rank = not is_plain, not is_truetype, "Sans" not in entry.name, path
            if "lastresort" not in entry.name.lower().replace(" ", ""):  # a box for every letter
                ranked.append((rank, _Font(path, entry.name, is_truetype)))
    return [font for _, font in sorted(ranked)]


@cache
def _warn_once() -> None:
    warn(
        "No installed font has all the letters of these names, so figures spell those in Latin "
        "ones. Put a font that has them in ~/.fonts, and run this again. For Chinese, WenQuanYi "
        "Micro Hei will do (Debian's fonts-wqy-microhei)."
    )
