"""A FrozenLake map as a small immutable value, and its shortest paths."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Literal, Self

from pydantic import model_validator

from visplan.common.seeds import digest
from visplan.puzzles.board import BoardPuzzle
from visplan.puzzles.frame import Cell

START, GOAL, HOLE, ICE = "SGHF"  # Gymnasium's letters
MOVES: dict[str, Cell] = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
MIN_SIZE, MAX_SIZE = 3, 64

Style = Literal["plain", "diffthinker"]

_MOVE_NAMES = {offset: name for name, offset in MOVES.items()}
_SWAP_ENDS = str.maketrans(START + GOAL, GOAL + START)


class Lake(BoardPuzzle):
    tiles: tuple[str, ...]  # a letter for each cell, row by row
    style: Style = "plain"
    # The settings that the map was drawn with. Chance and the baselines depend on them.
    holes: float = 0.2
    min_moves: int = 1

    @model_validator(mode="after")
    def _check_map(self) -> Self:
        sides = {self.rows, self.columns, len(self.tiles), *map(len, self.tiles)}
        if len(sides) > 1 or not MIN_SIZE <= self.size <= MAX_SIZE:
            raise ValueError(f"the map is not a square of {MIN_SIZE} to {MAX_SIZE} cells a side.")
        letters = "".join(self.tiles)
        if sorted(letters.replace(ICE, "").replace(HOLE, "")) != [GOAL, START]:
            raise ValueError("the map needs one start, one goal, and otherwise only ice and holes.")
        if self.start not in self.distances:
            raise ValueError("no path leads from the start to the goal.")
        return self

    @cached_property
    def key(self) -> str:
        return canonical_key(self.tiles)

    @cached_property
    def start(self) -> Cell:
        return divmod("".join(self.tiles).index(START), self.size)

    @cached_property
    def goal(self) -> Cell:
        return divmod("".join(self.tiles).index(GOAL), self.size)

    def tile(self, cell: Cell) -> str | None:
        """Returns a cell's letter, or None if it is off the map."""
        row, column = cell
        if 0 <= row < self.rows and 0 <= column < self.columns:
            return self.tiles[row][column]
        return None

    @cached_property
    def distances(self) -> dict[Cell, int]:
        """Returns the moves to the goal from each cell that is no farther off than the start."""
        distances = {self.goal: 0}
        queue = [self.goal]
        for cell in queue:
            if cell == self.start:
                break
            for other in neighbours(cell):
                if other not in distances and self.tile(other) not in (HOLE, None):
                    distances[other] = distances[cell] + 1
                    queue.append(other)
        return distances

    def steps_closer(self, cell: Cell) -> list[Cell]:
        """Returns the cells that can follow this one on a shortest path."""
        closer = self.distances[cell] - 1
        return [other for other in neighbours(cell) if self.distances.get(other) == closer]

    @cached_property
    def solution(self) -> list[Cell]:
        """Returns one shortest path. Ties go by the order of MOVES, which a model can learn."""
        path = [self.start]
        while path[-1] != self.goal:
            path.append(self.steps_closer(path[-1])[0])
        return path


def neighbours(cell: Cell) -> list[Cell]:
    row, column = cell
    return [(row + down, column + across) for down, across in MOVES.values()]


def cells_along(start: Cell, moves: Sequence[str]) -> list[Cell]:
    """Returns where the moves would lead if nothing were in their way."""
    path = [start]
    for move in moves:
        down, across = MOVES[move]
        path.append((path[-1][0] + down, path[-1][1] + across))
    return path


def moves_along(path: Sequence[Cell]) -> list[str]:
    return [_MOVE_NAMES[to[0] - at[0], to[1] - at[1]] for at, to in pairwise(path)]


def canonical_key(tiles: Sequence[str]) -> str:
    """Returns a hash that turning, mirroring and swapping the ends do not change. It is frozen."""
    return digest("frozenlake", min(_equivalent_maps(tiles)))


def _equivalent_maps(tiles: Sequence[str]) -> Iterator[str]:
    letters = "".join(tiles)
    transposed = [letters[column :: len(tiles)] for column in range(len(tiles))]
    for rows in (tiles, tiles[::-1], transposed, transposed[::-1]):
        for image in ("".join(rows), "".join(rows)[::-1]):
            yield image
            yield image.translate(_SWAP_ENDS)
