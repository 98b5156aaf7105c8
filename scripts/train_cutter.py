"""Adds a cutter to a trained maze editor, which then draws one shortest path in mazes with loops.

    python scripts/train_cutter.py runs/visplan-maze runs/visplan-maze-with-cutter

`visplan train` cannot do this, because it shows a model only pairs of pictures. Here the targets
are each patch's true distance from the two ends, and then the walls that close every detour. The
editor's own weights are not changed. It takes about 13 minutes on one core, and 4 GB of memory.
"""

import argparse
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from visplan.common.seeds import Draws
from visplan.models.editors.builtin.cutter import Cutter, Distances, Walls
from visplan.models.editors.builtin.gated import GatedEditorModel
from visplan.models.editors.builtin.lines import Lines, LineView, Pixels, find_lines
from visplan.models.editors.builtin.maze_editor import CUTTER_ZOOM
from visplan.models.editors.builtin.networks import Strip
from visplan.models.editors.builtin.windows import WINDOW, Neighbours, windows_of
from visplan.models.loading import ModelSource
from visplan.models.metadata import TrainingGroup, TrainingKeys
from visplan.puzzles.maze.carving import distances_from
from visplan.puzzles.maze.grid import Grid
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.maze.rendering import draw_pair
from visplan.puzzles.maze.settings import MazeSettings
from visplan.training.optim import MuonWithAdamW

Floats = NDArray[np.float64]

WIDTH = 96
BATCH_PATCHES = 2600
COMMON: dict[str, Any] = {
    "loops": [0.1, 0.1, 0.1, 0.2, 0.3],
    "algorithm": ["backtracking", "backtracking", "backtracking", "prim", "wilson"],
    "ends": ["opposite", "opposite", "random"],
    "cell_px": [16, 21, 28],
}
# Discs and filled cells are left out: the planes have no hue, so neither is known for the start.
BOOKS = {"style": "mixed", "ends": "opposite,vertical", "marks": "gaps,arrows,dot-cross"}
MIXTURE: list[tuple[float, dict[str, Any]]] = [
    (5, {"size": "7-14"}),
    (4, {"shape": "hexagon", "size": "5-10"}),
    (3, {"shape": "triangle", "size": "8-14"}),
    (1.5, {"shape": "circle", "size": "5-9"}),
    (0.6, {"shape": "circle", "size": "10-16", "cell_px": [16, 20]}),
    (1.5, {"shape": "square,hexagon,triangle,circle", "size": "6-8", "style": "varied"}),
    (0.8, {"size": "7-12", "style": "diffthinker"}),
    (1.5, {"size": "7-12", **BOOKS}),
]
CELLS_A_LOOP = {"square": 0.36, "hexagon": 0.26, "triangle": 0.45, "circle": 0.24}  # at the least
HALF_STEP = np.linspace(0, 0.5, 9)


@dataclass
class Item:
    """One view of a maze, with a row for each patch in every tensor but `seen`."""

    maze: Maze
    seen: Tensor  # the frozen encoder's output, as (rows, columns, channels)
    distances: Tensor  # from the start and from the end; NaN away from the corridors' middles
    walls: Tensor  # three planes: the walls to add, those that open a loop, and where they matter
    predicted: Tensor | None = None  # the trained network's own distances


def random_maze(index: int) -> Maze:
    """Ten in a row have one grid and scale, whose strokes are rasterised once."""
    choose = random.Random(index // 10)
    weights, mixture = zip(*MIXTURE, strict=True)
    values = COMMON | choose.choices(mixture, weights)[0]
    settings = MazeSettings(**values | {"cell_px": choose.choice(values["cell_px"])})
    maze = settings.puzzle(choose.choice(settings.combinations()), "train", index)
    assert isinstance(maze, Maze)
    return maze


@torch.no_grad()
def make_item(network: GatedEditorModel, index: int) -> Item:
    assert network.cutter is not None
    maze, config = random_maze(index), network.config
    lines = find_lines(draw_pair(maze)[0])
    pitch_px = config.pitch_px * CUTTER_ZOOM
    view = LineView.random(lines, pitch_px, config.patch, Draws("cutter", index)).upright()
    ink = view.patches(lines.planes)
    seen = network.cutter.encode(ink.flatten(0, 1), Neighbours.of(network.lay_out([ink])))

    from_ends = [distances_from(maze.grid, maze.passages, end) for end in (maze.start, maze.end)]
    cells = range(maze.grid.cell_count)
    steps = np.array([[found[cell] for found in from_ends] for cell in cells], float)
    walls = (255 * view.patches(wall_planes(maze, steps, lines))).round().byte()
    return Item(
        maze,
        seen.half().unflatten(0, ink.shape[:2]),
        patch_distances(maze, steps, lines, view, ink.shape),
        walls.flatten(0, 1).unflatten(1, (-1, 3)),
    )


@cache
def half_routes(grid: Grid) -> tuple[Floats, NDArray[np.intp]]:
    """Returns points from each cell's middle to each border, and the (neighbour, border) there."""
    most = max(map(len, grid.neighbours))
    points = np.full((grid.cell_count, most, len(HALF_STEP), 2), np.inf)
    exits = np.zeros((grid.cell_count, most, 2), np.intp)
    for cell, ways in enumerate(grid.neighbours):
        exits[cell, : len(ways)] = ways
        for way, (_, border) in enumerate(ways):
            line = grid.route_lines[border]
            line = line if grid.links[border][0] == cell else line[::-1]
            travelled = np.append(0, np.hypot(*np.diff(line, axis=0).T).cumsum())
            stops = np.linspace(0, travelled[-1], 65)
            x, y = (np.interp(stops, travelled, axis) for axis in line.T)
            stops = 2 * HALF_STEP * stops[grid.locate(x, y) == cell].max()
            points[cell, way] = np.stack([np.interp(stops, travelled, axis) for axis in line.T], 1)
    return points, exits


def patch_distances(
    maze: Maze, steps: Floats, lines: Lines, view: LineView, shape: Sequence[int]
) -> Tensor:
    """Returns the distances of the point on a corridor's middle that is nearest to each patch."""
    rows, columns = np.indices(shape[:2]).reshape(2, -1)
    in_view = (np.stack([columns, rows], 1) + 0.5) * view.patch - view.shift[::-1]
    in_picture = in_view * lines.span / view.size + lines.box[:2]
    middles = (in_picture - (maze.frame.left, maze.frame.top)) / maze.frame.cell_px
    cells = maze.grid.locate(*middles.T)

    points, exits = half_routes(maze.grid)
    gaps = np.linalg.norm(points[cells] - middles[:, None, None], axis=-1)
    gaps[maze.walls[exits[cells, :, 1]]] = np.inf
    way, stop = np.divmod(gaps.reshape(len(cells), -1).argmin(axis=1), len(HALF_STEP))
    along = HALF_STEP[stop, None]
    distances = np.minimum(steps[cells] + along, steps[exits[cells, way, 0]] + 1 - along)
    distances[(gaps.min(axis=(1, 2)) >= 0.3) | (cells < 0)] = np.nan
    return torch.tensor(distances, dtype=torch.float32)


def wall_planes(maze: Maze, steps: Floats, lines: Lines) -> Pixels:
    grid, passages = maze.grid, np.array(maze.passages)
    first, second = grid.border_cells[passages].T
    parents = np.full(grid.cell_count, grid.cell_count)  # with the solution's own tie-break
    for origin, goal in (first, second), (second, first):
        is_nearer = steps[origin, 0] < steps[goal, 0]
        np.minimum.at(parents, goal[is_nearer], origin[is_nearer])
    opens_loop = (parents[first] != second) & (parents[second] != first)
    # On a shortest path, each step leaves one end and nears the other.
    leads_on = (steps[first] - steps[second]).prod(axis=1) < 0
    is_aside = ~leads_on
    if maze.shape == "triangle":
        # The editor takes closed triangles for marks, so only level sides are closed.
        is_aside &= np.isclose(grid.centres[first, 0], grid.centres[second, 0], atol=1e-3)

    own_width = maze.look.wall_width if maze.look else 0.25 if maze.is_diffthinker else 0
    width = min(0.4, max(0.16, own_width))
    on_path = [grid.link_index[step] for step in pairwise(maze.solution)]
    planes = [
        draw_borders(maze, lines, passages[opens_loop | is_aside].tolist(), width),
        draw_borders(maze, lines, passages[opens_loop].tolist(), width),
        draw_borders(maze, lines, [*on_path, *passages[opens_loop & leads_on]], 0.35),
    ]
    return np.dstack(planes)


def draw_borders(maze: Maze, lines: Lines, borders: Sequence[int], width: float) -> Pixels:
    rows, columns = lines.planes.shape[:2]
    zoom = 2 * np.array([columns, rows]) / lines.span
    strokes = []
    for border in borders:
        points = (maze.frame.to_pixels(maze.grid.border_lines[border]) - lines.box[:2]) * zoom
        strokes.append((16 * (points - 0.5)).round().astype(np.int32))
    doubled = np.zeros((2 * rows, 2 * columns), np.uint8)
    thickness = max(1, round(width * maze.frame.cell_px * zoom[0]) - 1)
    cv2.polylines(doubled, strokes, False, (255,), thickness, shift=4)
    return np.asarray(cv2.resize(doubled, (columns, rows), interpolation=cv2.INTER_AREA))


def joined(items: Sequence[Item]) -> tuple[Tensor, Neighbours]:
    layout = Strip([item.seen for item in items], torch.device("cpu"))
    return layout.join([item.seen for item in items]).float(), Neighbours.of(layout)


def distance_loss(
    network: Distances, loops_from_to: tuple[int, int], items: Sequence[Item], progress: float
) -> Tensor:
    """Bands of patches are given their true distances, so a few loops reach all the others."""
    loops = round(np.interp(progress, (0, 1), loops_from_to))
    seen, links = joined(items)
    truth = torch.cat([item.distances for item in items])
    is_known = ~truth.isnan()
    bands = []
    for item in items:
        period = CELLS_A_LOOP[item.maze.shape] * loops
        bands.append((item.distances + period * torch.rand(2)) % period < 0.8)
    is_given = torch.cat(bands) & (truth > 1)

    features = network.read(seen, links)
    biases, floor = network.conditioning(features, links)
    low = floor.detach().clamp(max=-random.choice((60, 200, 400)))
    state = floor = torch.where(truth < 1, floor, low)
    for _ in range(loops):
        state = network.step(torch.where(is_given, -truth, state), biases, floor, links)
    errors = state[is_known] + truth[is_known]
    distance = torch.log1p(2 * (errors.square() + 0.01).sqrt()).mean()

    # The floor is high only at an end.
    logits = network.floor_out(features)
    beside_end = windows_of((truth < 1).float(), links).unflatten(1, (WINDOW, -1)).amax(1) > 0
    is_far = (truth > 1) | ~(is_known | beside_end)
    missed = functional.softplus(logits[truth < 0.45]).sum()
    imagined = functional.softplus(7 - logits[is_far]).sum()
    return distance + (12 * missed + 1.2 * imagined) / len(truth)


@torch.no_grad()
def with_predictions(network: Distances, items: Sequence[Item]) -> list[Item]:
    """Returns the items whose distances the network finds roughly. Others would teach nothing."""
    kept = []
    for item in items:
        seen, links = joined([item])
        item.predicted = network.settle(network.read(seen, links), links, 160)
        errors = (item.predicted + item.distances)[item.distances.amax(dim=1) < 60]
        if len(errors) > 9 and errors.std(dim=0).max() < 3:
            kept.append(item)
    return kept


def wall_loss(network: Walls, items: Sequence[Item], _progress: float) -> Tensor:
    seen, links = joined(items)
    predicted = torch.cat([item.predicted for item in items if item.predicted is not None])
    walls, loop_walls, matters = (torch.cat([item.walls for item in items]) / 255).unbind(-1)
    logits = network(seen, predicted, links)
    targets, weights = torch.cat([walls, loop_walls], 1), (1 + 5 * matters).repeat(1, 2)
    return 2 * functional.binary_cross_entropy_with_logits(logits, targets, weights)


def fit(
    network: nn.Module,
    loss_of: Callable[[Sequence[Item], float], Tensor],
    items: Sequence[Item],
    steps: int,
    lr: float,
) -> None:
    hidden: list[Tensor] = []
    others: list[Tensor] = []
    for name, parameter in network.named_parameters():
        is_hidden = parameter.ndim == 2 and min(parameter.shape) > 8 and "_out" not in name
        (hidden if is_hidden else others).append(parameter)
    groups = [
        {"params": hidden, "peak_lr": 2 * lr, "weight_decay": 0.01, "muon": True},
        {"params": others, "peak_lr": lr, "weight_decay": 0.0},
    ]
    optimizer = MuonWithAdamW(groups, betas=(0.9, 0.98))
    for step in range(steps):
        share = min(1, (step + 1) / 20, (steps - step) / (0.7 * steps))
        for group in optimizer.param_groups:
            group["lr"] = group["peak_lr"] * share
        batch: list[Item] = []
        while sum(len(item.distances) for item in batch) < BATCH_PATCHES:
            batch.append(random.choice(items))
        loss = loss_of(batch, step / steps)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 0.5)
        optimizer.step()
        if (step + 1) % 200 == 0:
            print(f"{type(network).__name__}, step {step + 1} of {steps}: {loss.item():.3f}")


@torch.no_grad()
def with_new_cutter(editor: GatedEditorModel) -> tuple[GatedEditorModel, Cutter]:
    network = GatedEditorModel.from_config(editor.config, cutter_width=WIDTH)
    weights = {name: value for name, value in editor.state_dict().items() if "cutter" not in name}
    network.load_state_dict(weights, strict=False)
    cutter = network.cutter
    cutter.near.load_state_dict(editor.stem.state_dict())
    cutter.near_to_far.load_state_dict(editor.bottleneck.state_dict())
    cutter.far.load_state_dict(editor.context.state_dict())
    cutter.distances.receive.weight.mul_(0.1)
    cutter.distances.edges_out.weight.mul_(0.1)
    cutter.distances.floor_out.bias.fill_(6)  # most patches are no end
    cutter.walls.walls_out.weight.zero_()
    cutter.walls.walls_out.bias.fill_(-2.5)  # and most pixels no wall
    return network, cutter


def save(network: GatedEditorModel, source: ModelSource, mazes: Sequence[Maze], out: Path) -> None:
    """Records the new mazes with the editor's own, so that a leak into a test set is noticed."""
    network.save_pretrained(out)
    kinds = sorted({(maze.shape, maze.size) for maze in mazes})
    groups = [
        TrainingGroup(task="maze", question="solve", shape=shape, size=size)
        for shape, size in kinds
    ]
    trained_on = tuple(dict.fromkeys([*source.metadata.trained_on, *groups]))
    source.metadata.model_copy(update={"trained_on": trained_on}).write(out)
    (TrainingKeys.of(maze.key for maze in mazes) | TrainingKeys.read(source.folder)).write(out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("editor", help="a run of editors/visplan-maze, or visplan-maze-v2")
    parser.add_argument("out", type=Path, help="a new folder for the model")
    parser.add_argument("--share", type=float, default=1, help="of the mazes and of the steps")
    arguments = parser.parse_args()
    if arguments.out.exists():
        parser.error(f"{arguments.out} exists. Name a new folder.")

    def scaled(count: int) -> int:
        return max(1, round(arguments.share * count))

    random.seed(0)
    torch.manual_seed(0)
    source = ModelSource(arguments.editor)
    network, cutter = with_new_cutter(GatedEditorModel.from_pretrained(source.folder))
    items = [make_item(network, index) for index in range(scaled(4200))]
    distances, walls = cutter.distances, cutter.walls
    fit(distances, partial(distance_loss, distances, (8, 10)), items, scaled(500), 0.01)
    fit(distances, partial(distance_loss, distances, (10, 22)), items, scaled(2200), 0.006)
    usable = with_predictions(distances, items) or items
    fit(walls, partial(wall_loss, walls), usable, scaled(1500), 0.01)
    fit(walls, partial(wall_loss, walls), usable, scaled(3000), 0.007)
    save(network, source, [item.maze for item in items], arguments.out)


if __name__ == "__main__":
    main()
