"""Recovering a maze from an AMAZE row, whose walls are stored only as pixels."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from visplan.puzzles.frame import Frame
from visplan.puzzles.maze.carving import is_tree
from visplan.puzzles.maze.grid import Grid
from visplan.puzzles.maze.probes import ON_BORDER, border_probes
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.maze.shapes import build_grid, ring_sizes

# AMAZE's `cell_size` is a cell's edge; ours is the width of a corridor.
_CORRIDOR_PER_EDGE = {
    "square": 1.0,
    "hexagon": math.sqrt(3),
    "triangle": math.sqrt(3) / 2,
    "circle": 1.0,
}


def amaze_grid(metadata: Mapping[str, Any]) -> Grid:
    config = metadata["maze_config"]
    if config["shape"] == "circle":
        return build_grid("circle", int(config["layers"]), int(config["layers"]))
    return build_grid(config["shape"], int(config["height"]), int(config["width"]))


def amaze_maze(metadata: Mapping[str, Any], unmarked: Image.Image) -> Maze:
    """Raises ValueError unless the walls that were read agree with the row's own solution."""
    grid, sizes = amaze_grid(metadata), metadata["image_size"]
    zoom = unmarked.width / sizes["width"]
    margin = round(zoom * sizes["wall_width"] / 2, 3)
    cell_px = round(zoom * sizes["cell_size"] * _CORRIDOR_PER_EDGE[grid.shape], 4)
    frame = Frame(unmarked.width, unmarked.height, cell_px, margin, margin)

    probes = border_probes(grid, frame)[: len(grid.links), :, ON_BORDER]
    lightness = np.asarray(unmarked.getchannel("G")).ravel()[probes]
    passages = tuple(np.flatnonzero(np.median(lightness, axis=1) > 170).tolist())
    if not is_tree(grid, passages):
        raise ValueError("the walls in its picture do not form a maze with exactly one solution")
    path = tuple(_cell_number(grid, cell_id) for cell_id in metadata["path_cell_ids"])
    by_prim = "prim" in str(metadata["maze_config"].get("algorithm")).lower()
    algorithm = "prim" if by_prim else "backtracking"
    ends = "farthest-rim" if grid.shape == "hexagon" else "vertical"  # as the benchmark places them
    maze = Maze(grid, passages, path[0], path[-1], frame, algorithm, ends, source="amaze")
    if maze.solution != path:
        raise ValueError("its `path_cell_ids` do not follow the corridors in its picture")
    return maze


def _cell_number(grid: Grid, cell_id: int) -> int:
    if grid.shape != "circle":
        return cell_id - 1
    ring, index = divmod(cell_id - 1, 10_000)
    return sum(ring_sizes(grid.rows)[:ring]) + index
