"""Digits drawn as the strokes of a pen, in shapes that the font of Pillow lacks."""

import math
from collections.abc import Sequence

from PIL import Image, ImageDraw

Stroke = Sequence[tuple[float, float]]  # x is 0 in the digit's middle, and y runs down to 100

_CANVAS_PX = 256


def _arc(x: float, y: float, across: float, down: float, start: int = 0, end: int = 360) -> Stroke:
    """Returns a part of an ellipse, clockwise between two angles in degrees."""
    angles = [math.radians(degrees) for degrees in range(start, end + 1, 15)]
    return [(x + across * math.cos(angle), y + down * math.sin(angle)) for angle in angles]


# Like the digits of DiffThinker's pictures: a 1 with a foot, and a 6 and a 9 with straight tails.
PRINTED: dict[int, list[Stroke]] = {
    1: [[(-22, 22), (4, 0), (4, 100)], [(-21, 100), (26, 100)]],
    2: [[*_arc(0, 26, 27, 26, 195, 390), (-28, 100), (29, 100)]],
    3: [_arc(2, 24, 25, 24, 195, 450), _arc(1, 74, 28, 26, 270, 525)],
    4: [[(17, 100), (17, 0), (-34, 69), (34, 69)]],
    5: [[(24, 0), (-15, 0), *_arc(-3, 69, 30, 31, 225, 495)]],
    6: [_arc(0, 70, 29, 30), [(13, 0), (-24, 53)]],
    7: [[(-29, 0), (30, 0), (-15, 100)]],
    8: [_arc(0, 23, 24, 23), _arc(0, 73, 29, 27)],
    9: [_arc(0, 29, 28, 29), [(23, 46), (-13, 100)]],
}

OTHER_FORMS: list[tuple[int, list[Stroke]]] = [
    (1, [[(0, 0), (0, 100)]]),
    (1, [[(-12, 0), (10, 0), (10, 100)]]),
    (1, [[(-22, 32), (14, 0), (14, 100)]]),
    (3, [[(-26, 0), (26, 0), *_arc(0, 70, 30, 30, 255, 510)]]),
    (4, [[(-24, 0), (-30, 62), (34, 62)], [(18, 0), (18, 100)]]),
    (4, [[(0, 0), (-34, 72), (34, 72)], [(16, 40), (16, 100)]]),
    (6, [_arc(0, 70, 29, 30), _arc(20, 70, 49, 70, 180, 270)]),
    (7, [[(-29, 0), (30, 0), (-12, 100)], [(-16, 52), (32, 52)]]),
    (9, [_arc(0, 27, 28, 27), [(28, 10), (28, 100)]]),
    (9, [_arc(0, 30, 29, 30), _arc(-20, 30, 49, 70, 0, 90)]),
]


def stroked(strokes: Sequence[Stroke], pen_width: float, middle: float = 0.5) -> Image.Image:
    """Returns a square mask with a digit that is half as high, centred at this share of it.

    `pen_width` is in hundredths of the digit's height.
    """
    mask = Image.new("L", (_CANVAS_PX, _CANVAS_PX))
    pen = ImageDraw.Draw(mask)
    scale = _CANVAS_PX / 2 / (100 + pen_width)
    for stroke in strokes:
        points = [
            (_CANVAS_PX / 2 + scale * x, _CANVAS_PX * middle + scale * (y - 50)) for x, y in stroke
        ]
        pen.line(points, 255, round(scale * pen_width))
        for point in points:
            pen.circle(point, scale * pen_width / 2 - 0.5, 255)
    return mask
