"""Judging an arrangement of the tiles, however it was given."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from statistics import fmean

from visplan.puzzles.board import Fault
from visplan.puzzles.example import Verdict
from visplan.puzzles.frame import Cell
from visplan.puzzles.jigsaw.puzzle import Jigsaw
from visplan.puzzles.jigsaw.similarity import seams

TILE_METRICS = ("tile_accuracy", "row_order_accuracy", "adjacency_accuracy")

Arrangement = Sequence[tuple[int, Cell]]  # tiles, and where each was put


def judge(puzzle: Jigsaw, arrangement: Arrangement, fault: Fault | None = None) -> Verdict:
    failure, reason, cell = fault or _first_fault(puzzle, arrangement) or (None, None, None)
    return Verdict(failure, reason, _metrics(puzzle, arrangement), cell and puzzle.where(cell))


def _first_fault(puzzle: Jigsaw, arrangement: Arrangement) -> Fault | None:
    tiles, cells = Counter(t for t, _ in arrangement), Counter(c for _, c in arrangement)
    for tile, cell in arrangement:
        if tile >= puzzle.count:
            return "rule_violation", "unknown_tile", None
        if tiles[tile] > 1:
            return "rule_violation", "tile_repeated", cell
        if not (0 <= cell[0] < puzzle.rows and 0 <= cell[1] < puzzle.columns):
            return "rule_violation", "off_grid", None
        if cells[cell] > 1:
            return "rule_violation", "place_repeated", cell
    if len(tiles) < puzzle.count:
        return "incomplete", "tiles_missing", None
    wrong = [cell for tile, cell in arrangement if cell != puzzle.home_cell(tile)]
    return ("rule_violation", "misplaced", wrong[0]) if wrong else None


def _metrics(puzzle: Jigsaw, arrangement: Arrangement) -> dict[str, float]:
    # A tile that was put in several places earns nothing, or hedging would pay.
    times = Counter(tile for tile, _ in arrangement)
    put = {puzzle.homes[t]: cell for t, cell in arrangement if times[t] == 1 and t < puzzle.count}

    def offset(first: int, second: int) -> Cell:
        if first not in put or second not in put:
            return -1, -1
        return put[second][0] - put[first][0], put[second][1] - put[first][1]

    places = range(puzzle.count)
    in_one_row = [
        offset(*pair)
        for pair in combinations(places, 2)
        if len({p // puzzle.columns for p in pair}) == 1
    ]
    scores = (
        [put.get(place) == puzzle.cell(place) for place in places],
        [down == 0 and across > 0 for down, across in in_one_row],
        [offset(a, b) == (1 - axis, axis) for axis, a, b in seams(puzzle.rows, puzzle.columns)],
    )
    return {
        name: round(fmean(hits), 6) for name, hits in zip(TILE_METRICS, scores, strict=True) if hits
    }
