"""The maze task, put together."""

from PIL import Image

from visplan.puzzles.maze.drawing import draw_pair
from visplan.puzzles.maze.puzzle import Maze
from visplan.puzzles.maze.raster import cell_map
from visplan.puzzles.maze.reading import read_drawing
from visplan.puzzles.maze.rules import CELL_METRICS, cell_metrics, first_fault
from visplan.puzzles.maze.settings import MazeSettings
from visplan.puzzles.pixel_error import PIXEL_METRICS, pixel_errors
from visplan.puzzles.task import Example, Task, Verdict, example_id

PROMPT = (
    "Solve the maze. Draw one blue line from the red dot to the red ×, along the corridors and "
    "through no wall. Leave the walls and both marks as they are."
)


def _example(puzzle_json: str) -> Example:
    maze = Maze.from_json(puzzle_json)
    image, target = draw_pair(maze)
    return Example(
        id=example_id("maze", puzzle_json),
        key=maze.key,
        task="maze",
        question="solve",
        shape=maze.grid.shape,
        size=max(maze.grid.rows, maze.grid.columns),
        prompt=PROMPT,
        image=image,
        target_image=target,
        puzzle=puzzle_json,
    )


def _verify(example: Example, drawing: Image.Image) -> Verdict:
    maze = Maze.from_json(example.puzzle)
    route, damage = read_drawing(maze, example.image, drawing)
    mask = example.solution_mask or Image.fromarray(
        maze.on_solution[cell_map(maze.grid, maze.frame)]
    )
    assert example.target_image is not None
    metrics = {
        "path_length": len(maze.solution),
        **cell_metrics(maze, route),
        **pixel_errors(drawing, example.target_image, mask),
    }
    fault = damage or first_fault(maze, route)
    if fault is None:
        return Verdict(None, None, metrics)
    where = None
    if fault.cells:
        x, y = maze.frame.to_pixels(maze.grid.centres[list(fault.cells)].mean(axis=0)).tolist()
        where = round(x / maze.frame.width, 4), round(y / maze.frame.height, 4)
    return Verdict(fault.failure, fault.reason, metrics, where)


MAZE = Task(
    settings=MazeSettings,
    example=_example,
    verify=_verify,
    metrics=(*CELL_METRICS, *PIXEL_METRICS),
    verifier_version=1,
)
