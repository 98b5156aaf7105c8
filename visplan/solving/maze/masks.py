"""Morphology on masks, whose cost does not grow with the radius."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Pixels = NDArray[np.uint8]
Point = tuple[int, int]  # x, y

_ROUND = 0.93  # the share of its enclosing circle that a round shape fills


def distance_to(mask: Mask) -> NDArray[np.float32]:
    """Returns each pixel's distance from the nearest one in the mask."""
    return np.asarray(cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 5), np.float32)


def grown(mask: Mask, radius: float) -> Mask:
    return distance_to(mask) <= radius


def opened(mask: Mask, radius: float) -> Mask:
    """Returns the parts of the mask in which a disc of this radius fits."""
    return mask & grown(~grown(~mask, radius), radius + 0.5)


def labelled(mask: Mask, connectivity: int = 8) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Returns the labels of the connected pieces, and each label's left, top, width, height, area.

    Label 0 is the background, and its row is zero.
    """
    _, labels, stats, _ = cv2.connectedComponentsWithStats(
        mask.astype(np.uint8), connectivity=connectivity
    )
    stats[0] = 0
    return np.asarray(labels, np.int32), np.asarray(stats, np.int32)


def extents(stats: NDArray[np.int32]) -> NDArray[np.int32]:
    """Returns the longer side of each labelled piece's bounding box."""
    return np.asarray(stats[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(axis=1), np.int32)


def shares_in(labels: NDArray[np.int32], mask: Mask) -> NDArray[np.float64]:
    """Returns the share of each labelled piece that lies in the mask."""
    areas = np.bincount(labels.ravel())
    return np.bincount(labels[mask], minlength=len(areas)) / np.maximum(areas, 1)


def pieces(mask: Mask, least_area: float = 1, most: int = 12) -> list[Mask]:
    """Returns the largest connected pieces, with the largest first."""
    labels, stats = labelled(mask)
    areas = stats[:, cv2.CC_STAT_AREA]
    return [labels == label for label in np.argsort(-areas)[:most] if areas[label] >= least_area]


def connected_to(mask: Mask, seeds: Mask) -> Mask:
    """Returns the pieces of the mask that hold a seed. Pixels that meet at a corner are apart."""
    labels, stats = labelled(mask, connectivity=4)
    is_kept = np.zeros(len(stats), bool)
    is_kept[labels[seeds & mask]] = True
    return is_kept[labels]


def joins(mask: Mask, first: Mask, second: Mask) -> bool:
    return bool((connected_to(mask, first) & second).any())


def rim(mask: Mask) -> Mask:
    """Returns the mask's pixels that have a neighbour outside it."""
    inner = cv2.erode(mask.astype(np.uint8), cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
    return np.asarray(mask & (inner == 0), bool)


def is_upright(mask: Mask) -> bool:
    """Returns whether nearly all of the mask's edge runs along the rows and the columns."""
    steps = mask[1:] != mask[:-1]
    corners = steps[:, 1:] != steps[:, :-1]
    return bool(np.count_nonzero(corners) < 0.3 * np.count_nonzero(steps))


def is_round(mask: Mask, least_share: float = _ROUND) -> bool:
    _, radius = cv2.minEnclosingCircle(hull_points(mask))
    return bool(np.count_nonzero(mask) > least_share * np.pi * radius**2)


def edge_length(mask: Mask) -> float:
    """Returns the length of the mask's edge, by Crofton's formula."""
    straight = np.count_nonzero(mask[1:] != mask[:-1])
    straight += np.count_nonzero(mask[:, 1:] != mask[:, :-1])
    slanted = np.count_nonzero(mask[1:, 1:] != mask[:-1, :-1])
    slanted += np.count_nonzero(mask[1:, :-1] != mask[:-1, 1:])
    return max(1.0, math.pi / 8 * float(straight + slanted / math.sqrt(2)))


def hull_points(mask: Mask) -> NDArray[np.int32]:
    outlines, _ = cv2.findContours(
        mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    return np.asarray(cv2.convexHull(np.concatenate(outlines)), np.int32)[:, 0]


def hull(mask: Mask) -> Mask:
    filled = cv2.fillConvexPoly(np.zeros(mask.shape, np.uint8), hull_points(mask), (1,))
    return np.asarray(filled) > 0


def sides(mask: Mask) -> tuple[int, int]:
    """Returns the shorter and the longer side of the mask's bounding box."""
    _, _, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return min(width, height), max(width, height)


def width_and_length(mask: Mask) -> tuple[float, float]:
    """Returns the sides of the smallest rectangle around the mask, which may lie at a slant."""
    _, sides, _ = cv2.minAreaRect(hull_points(mask))
    return min(sides) + 1, max(sides) + 1


def centre(mask: Mask) -> Point:
    rows, columns = np.nonzero(mask)
    return round(columns.mean()), round(rows.mean())


def nearest(mask: Mask, point: Point) -> Point:
    rows, columns = np.nonzero(mask)
    best = np.hypot(columns - point[0], rows - point[1]).argmin()
    return int(columns[best]), int(rows[best])


def stroke(shape: tuple[int, ...], start: Point, end: Point, width: float) -> Mask:
    """Returns a straight line with round ends, which is a disc if they are the same point."""
    drawn = cv2.line(np.zeros(shape[:2], np.uint8), start, end, (1,), max(1, round(width)))
    return np.asarray(drawn) > 0
