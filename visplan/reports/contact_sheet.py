"""One picture of several puzzles, each above an answer, for a notebook."""

import math
from collections.abc import Sequence
from textwrap import fill

from PIL import Image, ImageDraw, ImageOps

from visplan.common.answers import Answer
from visplan.puzzles.example import Example

_MOST_ACROSS = 4
_PANEL_PX, _CAPTION_PX, _MARGIN_PX = 256, 40, 8
_SHOWN_CHARACTERS, _LINE_CHARACTERS = 400, 34


def contact_sheet(columns: Sequence[tuple[Example, Answer, str]]) -> Image.Image:
    """Each column is an example, an answer to it, and the answer's caption."""
    across = min(_MOST_ACROSS, len(columns))
    width, height = _PANEL_PX + 2 * _MARGIN_PX, _PANEL_PX + _CAPTION_PX
    rows = math.ceil(len(columns) / across)
    sheet = Image.new("RGB", (across * width, rows * 2 * height), "white")
    for number, (example, answer, caption) in enumerate(columns):
        row, column = divmod(number, across)
        left, top = column * width + _MARGIN_PX, row * 2 * height
        title = f"{example.task} ({example.question}), {example.shape} {example.size}"
        _draw_panel(sheet, left, top, title, example.image)
        _draw_panel(sheet, left, top + height, caption, answer)
    return sheet


def _draw_panel(sheet: Image.Image, left: int, top: int, caption: str, content: Answer) -> None:
    draw, corner = ImageDraw.Draw(sheet), (left, top + _CAPTION_PX)
    draw.text((left, top + _CAPTION_PX / 3), caption, "black", font_size=15)
    if isinstance(content, str):  # its end is shown, where the answer is
        ending = content[-_SHOWN_CHARACTERS:].encode(errors="replace").decode()
        draw.multiline_text(corner, fill(ending, _LINE_CHARACTERS), "black", font_size=13)
    else:
        sheet.paste(ImageOps.contain(content, (_PANEL_PX, _PANEL_PX)), corner)
