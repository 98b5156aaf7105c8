"""Random maps, and how often a guess solves one."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from visplan.common.seeds import Draws
from visplan.puzzles.board import SYMMETRIES, transformed
from visplan.puzzles.frame import Cell, Frame
from visplan.puzzles.frozenlake.puzzle import GOAL, HOLE, ICE, START, Lake

_MOST_CELLS = 20_000_000  # that are drawn in search of one map, which takes a few seconds
_SAMPLED_CELLS = 30_000  # for an estimate of chance
_CANDIDATES = 8


def random_maps(size: int, holes: float, min_moves: int, draws: Draws) -> Iterator[tuple[str, ...]]:
    """Yields solvable maps with random ends, in which each other cell is a hole independently.

    It stops after a long search without one, because some settings leave none or hardly any.
    """
    # Cells are the bits of an integer. A spare column keeps a move from wrapping to the next row.
    width = size + 1
    places = [row * width + column for row in range(size) for column in range(size)]
    misses = 0
    while misses < _MOST_CELLS // (size * size + 200):  # small maps take longer for each cell
        misses += 1
        ice = sum(1 << place for place in places if draws.uniform() >= holes)
        start = draws.choice(places)
        goals = _far_cells(ice, start, width, min_moves)
        # Long paths are rare, so more goals are tried on each map for them.
        for _ in range(min_moves):
            goal = draws.choice(places)
            if goals >> goal & 1:
                letters = [ICE if ice >> place & 1 else HOLE for place in range(size * width)]
                letters[start], letters[goal] = START, GOAL
                yield tuple("".join(letters[first : first + size]) for first in places[::size])
                misses = 0
                break


def _far_cells(ice: int, start: int, width: int, min_moves: int) -> int:
    """Returns the ice that can be reached from the start, but not in fewer than `min_moves`."""
    frontier = 1 << start
    unseen = ice & ~frontier
    far = moves = 0
    while frontier:
        frontier = (frontier << 1 | frontier >> 1 | frontier << width | frontier >> width) & unseen
        unseen ^= frontier
        moves += 1
        if moves >= min_moves:
            far |= frontier
    return far


def random_lakes(size: int, holes: float, min_moves: int, draws: Draws) -> Iterator[Lake]:
    """Yields maps that are never drawn, for a guesser to learn from."""
    frame = Frame(size, size, 1, 0, 0)
    for tiles in random_maps(size, holes, min_moves, draws):
        yield Lake(rows=size, columns=size, question="path", frame=frame, tiles=tiles)


@lru_cache(maxsize=256)
def best_guess_share(size: int, holes: float, min_moves: int) -> float:
    """Estimates the share of maps that the best fixed list of moves solves.

    The commonest solutions of some maps are tried on others, in all eight orientations.
    """
    count = max(20, _SAMPLED_CELLS // size**2)
    lakes = list(islice(random_lakes(size, holes, min_moves, Draws("chance")), count))
    studied, tested = lakes[: count // 4], lakes[count // 4 :]
    solutions = Counter(min(_orientations(lake)) for lake in studied)
    best = 0
    for candidate, _ in solutions.most_common(_CANDIDATES):
        as_long = [lake for lake in tested if len(lake.solution) == len(candidate)]
        best = max(best, sum(_solved_orientations(lake, candidate) for lake in as_long))
    estimate = best / max(1, len(tested) * len(SYMMETRIES))
    # On large maps the sample is too small to see rare luck. A straight guess has at least this.
    ends_in_line = size * (size - min_moves) / (size**2 * (size**2 - 1))
    return max(estimate, ends_in_line * (1 - holes) ** (min_moves - 1))


def _orientations(lake: Lake) -> Iterator[tuple[Cell, ...]]:
    """Yields the solution's cells, counted from the start, under each turn and flip."""
    offsets = [(row - lake.start[0], column - lake.start[1]) for row, column in lake.solution]
    for symmetry in SYMMETRIES:
        yield tuple(transformed(offset, symmetry, 1) for offset in offsets)


def _solved_orientations(lake: Lake, offsets: tuple[Cell, ...]) -> int:
    solved = 0
    for symmetry in SYMMETRIES:
        turned = [transformed(offset, symmetry, 1) for offset in offsets]
        path = [(lake.start[0] + down, lake.start[1] + across) for down, across in turned]
        if path[-1] == lake.goal and all(lake.tile(cell) not in (HOLE, None) for cell in path):
            solved += 1
    return solved
