"""Pictures of overlapping shapes, which need no download."""

import colorsys
import math

from PIL import Image, ImageDraw

from visplan.common.seeds import Draws

SIDE = 1024


def draw_geometric(seed: str) -> Image.Image:
    draws = Draws("geometric", seed)

    def colour(palest: float = 0.9) -> tuple[int, ...]:
        shade = draws.uniform(), 0.1 + palest * draws.uniform(), 1 - 0.5 * palest * draws.uniform()
        return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(*shade))

    picture = Image.new("RGB", (SIDE, SIDE), colour(palest=0.1))
    pen = ImageDraw.Draw(picture)
    count = 26 + draws.below(12)
    for number in range(count):
        # Large shapes come first, so that they hide none of the small ones.
        radius = SIDE * (0.3 - 0.25 * number / count) * (0.7 + 0.3 * draws.uniform())
        x, y, angle = SIDE * draws.uniform(), SIDE * draws.uniform(), math.tau * draws.uniform()
        width, kind = (
            4 + draws.below(12),
            draws.choice(("disc", "ring", "line", "polygon", "polygon")),
        )
        if kind == "disc":
            pen.circle((x, y), radius, colour(), "black", 4)
        elif kind == "ring":
            pen.circle((x, y), 1.5 * radius, None, colour(), width)
        elif kind == "line":
            across, down = SIDE * math.cos(angle), SIDE * math.sin(angle)
            pen.line([(x - across, y - down), (x + across, y + down)], colour(), width)
        else:
            corners = 3 + draws.below(4)
            turns = [angle + math.tau * corner / corners for corner in range(corners)]
            points = [(x + radius * math.cos(it), y + radius * math.sin(it)) for it in turns]
            pen.polygon(points, colour())
            pen.line([*points, *points[:2]], "black", 4, joint="curve")
    return picture
