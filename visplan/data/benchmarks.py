"""Named test sets. Published numbers rest on them, so nothing here may change."""

from visplan.data.generated import GeneratedSet
from visplan.data.sets import JoinedSet, PuzzleSet
from visplan.puzzles.registry import puzzle_settings

_AMAZE = {"task": "maze", "size": "3-16", "count": 50, "cell_px": 32, "seed": 260422868}

BENCHMARKS: dict[str, list[dict[str, object]]] = {
    "amaze-maze": [
        {**_AMAZE, "shape": "square", "algorithm": "backtracking", "ends": "vertical"},
        {**_AMAZE, "shape": "hexagon", "algorithm": "prim", "ends": "farthest-rim"},
        {**_AMAZE, "shape": "triangle", "algorithm": "backtracking", "ends": "vertical"},
        {**_AMAZE, "shape": "circle", "algorithm": "backtracking", "ends": "vertical"},
    ],
    "amaze-queens": [{**_AMAZE, "task": "queens", "size": "4-10"}],
}


def open_benchmark(name: str) -> PuzzleSet:
    parts = [GeneratedSet(puzzle_settings(values), "test") for values in BENCHMARKS[name]]
    benchmark = JoinedSet(parts, name)
    benchmark.equal_cells = True
    return benchmark
