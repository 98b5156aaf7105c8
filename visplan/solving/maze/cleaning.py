"""Cleaning a maze's picture to black on white, in the styles that the shipped editor reads best."""

import math

import cv2
import numpy as np
from PIL import Image
from skimage.morphology import skeletonize

from visplan.solving.maze import masks
from visplan.solving.maze.ends import End
from visplan.solving.maze.figures import Scale
from visplan.solving.maze.masks import Mask, Pixels, Point

# In pitches, as `visplan generate maze` draws them.
_WALL, _MARK_RADIUS, _CROSS_WIDTH = 0.125, 0.27, 0.11
_FRAME = 0.3
_RED = 255, 0, 0


def closed(corridors: Mask, ends: tuple[End, End], scale: Scale) -> Mask:
    """Returns the corridors without the ends' openings, in whose place the model sees marks."""
    for end in ends:
        if end.opening is not None:
            corridors = corridors & ~masks.grown(end.opening, scale.pitch - scale.corridor - 1)
    return corridors


def thin_walls(corridors: Mask, scale: Scale) -> Pixels:
    """Returns a grey picture of the walls as lines of one width."""
    middles = skeletonize(_hollowed(corridors, scale))
    lightness = masks.distance_to(middles) + 0.5 - _WALL * scale.pitch / 2
    return np.asarray(255 * lightness.clip(0, 1), np.uint8)


def framed(walls: Pixels, scale: Scale) -> Pixels:
    """Returns the walls with a thick outer one. The cutter finds shortcuts through a thin one."""
    labels, _ = masks.labelled(walls > 0, connectivity=4)
    outside = labels == labels[0, 0]
    frame = outside & masks.grown(~outside, _FRAME * scale.pitch)
    return np.where(frame, 0, walls).astype(np.uint8)


def thick_walls(corridors: Mask, scale: Scale) -> Pixels:
    """Returns a grey picture of the walls at their own width."""
    return np.where(_hollowed(corridors, scale), 0, 255).astype(np.uint8)


def _hollowed(corridors: Mask, scale: Scale) -> Mask:
    """Returns the walls, with only the outline of each solid area and of the outside."""
    width = max(2, round(_WALL * scale.pitch), round(scale.pitch - scale.corridor))
    # A square keeps the corners of a square maze square.
    shape = cv2.MORPH_RECT if masks.is_upright(corridors) else cv2.MORPH_ELLIPSE
    near = cv2.dilate(
        corridors.astype(np.uint8), cv2.getStructuringElement(shape, (2 * width + 1,) * 2)
    )
    hollow = masks.opened(np.asarray(near) == 0, 0.1 * scale.pitch)
    return ~corridors & ~hollow


def with_marks(walls: Pixels, dot: Point, cross: Point, pitch: float) -> Image.Image:
    """Returns the walls with a red dot at one end, and a red × at the other."""
    radius = _MARK_RADIUS * pitch
    reach = math.ceil(1.5 * radius)
    down, across = np.abs(np.mgrid[-reach : reach + 1, -reach : reach + 1])
    along_arm = np.minimum((across + down) / 2, 0.75 * radius)
    beyond_dot = np.hypot(across, down) - radius
    beyond_cross = np.hypot(across - along_arm, down - along_arm) - _CROSS_WIDTH * pitch / 2

    picture = Image.fromarray(walls).convert("RGB")
    for (x, y), beyond in (dot, beyond_dot), (cross, beyond_cross):
        coverage = Image.fromarray((255 * (0.5 - beyond).clip(0, 1)).astype(np.uint8))
        picture.paste(_RED, (x - reach, y - reach), coverage)
    return picture
