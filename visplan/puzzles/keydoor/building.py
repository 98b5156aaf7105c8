"""Making worlds. Here the partition is upright and the agent is left of it.

A plan is drawn before its label, and the world is then built to give that label. So nothing in a
plan's text can say whether or where it fails.
"""

from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from visplan.common.seeds import Draws, digest
from visplan.puzzles.board import SYMMETRIES
from visplan.puzzles.frame import Cell
from visplan.puzzles.keydoor.world import Plan, World, cells_along
from visplan.puzzles.settings import Split, split_by_hash

_LOOSE_WALLS = 0.15  # of the cells outside the partition
_MOST_TRIES = 300


def split_of(world: World) -> Split:
    """By the walls alone, so a test world's walls are never trained on. It is frozen."""
    images = (sorted(world.transformed(symmetry).walls) for symmetry in SYMMETRIES)
    return split_by_hash(digest("keydoor", world.size, str(min(images))))


@lru_cache(maxsize=32)
def _areas(size: int) -> tuple[list[Cell], list[Cell], list[Cell]]:
    """The agent's side, the partition and the goal's side."""
    cells, middle = list(product(range(size), range(size))), size // 2
    return (
        [cell for cell in cells if cell[1] < middle],
        [cell for cell in cells if cell[1] == middle],
        [cell for cell in cells if cell[1] > middle],
    )


def _walls(
    size: int, door: Cell, given: Collection[Cell], clear: Collection[Cell], draws: Draws
) -> frozenset[Cell]:
    """Every world of a size has the same number of walls."""
    near, partition, far = _areas(size)
    loose = {cell for cell in given if cell not in partition}
    free = [cell for cell in near + far if cell not in clear and cell not in loose]
    while free and len(loose) < round(_LOOSE_WALLS * len(near + far)):
        loose.add(free.pop(draws.below(len(free))))
    return frozenset({*loose, *partition} - {door})


def _other(cells: list[Cell], taken: Collection[Cell], draws: Draws) -> Cell | None:
    free = [cell for cell in cells if cell not in taken]
    return draws.choice(free) if free else None


def random_world(size: int, split: Split | None, draws: Draws) -> tuple[World, Plan]:
    near, partition, far = _areas(size)
    while True:
        agent, key, door, goal = map(draws.choice, (near, near, partition, far))
        world = World(
            size, _walls(size, door, (), (agent, key, goal), draws), agent, key, door, goal
        )
        suits = agent != key and (split is None or split == split_of(world))
        plan = world.shortest_plan(draws) if suits else None
        if plan:
            return world, plan


class Ending(NamedTuple):
    """One way for a plan to end: where it starts, and its fault at which step, if any."""

    fault: str | None
    step: int | None
    start: Cell


class PlanSample:
    """A random plan that solves some world, and the worlds that can be built around it."""

    def __init__(self, size: int, draws: Draws) -> None:
        self._world, self.plan = random_world(size, None, draws)
        self._size, self._draws = size, draws
        self._key_step = cells_along(self._world.agent, self.plan).index(self._world.key)
        self.endings = [ending for start in _areas(size)[0] for ending in self._endings_from(start)]

    def fallible_steps(self) -> list[int]:
        """Each is the first illegal step equally often."""
        return sorted({ending.step for ending in self.endings if ending.step})

    def _endings_from(self, start: Cell) -> Iterator[Ending]:
        trail, middle = cells_along(start, self.plan), self._size // 2
        inside = [min(cell) >= 0 and max(cell) < self._size for cell in trail]
        fits = all(inside) and start[1] == self._world.agent[1]
        for step, cell in enumerate(trail[1:], start=1):
            if not inside[step]:
                yield Ending("off_grid", step, start)
                return
            if cell[1] == middle:
                yield Ending("door_locked", step, start)
            # A wall just behind the door would leave no solution, which the picture alone shows.
            if fits and cell not in trail[:step] and trail[step - 1][1] != middle:
                yield Ending("into_wall", step, start)
            if cell[1] == middle and start[1] != self._world.agent[1]:
                return
        if fits:
            yield from (Ending(None, None, start), Ending("goal_not_reached", None, start))

    def world_with(self, endings: list[Ending], split: Split) -> World | None:
        """A solvable world in which the plan has one of these endings."""
        for _ in range(_MOST_TRIES if endings else 0):
            ending = self._draws.choice(endings)
            world = self._build(ending)
            if world and split_of(world) == split and world.shortest_plan(self._draws):
                outcome = world.follow(self.plan)
                if (outcome.fault, outcome.illegal_step) == ending[:2]:
                    return world
        return None

    def _build(self, ending: Ending) -> World | None:
        """Things lie where the plan expects them wherever they can, so that it fails only once."""
        draws, (near, partition, far) = self._draws, _areas(self._size)
        trail = cells_along(ending.start, self.plan)
        walled = [trail[ending.step]] if ending.fault == "into_wall" and ending.step else []
        key: Cell | None = trail[self._key_step]
        if ending.fault == "door_locked":
            key = _other(near, trail[: ending.step], draws)
        elif key not in near or key in walled:
            key = _other(near, [ending.start, *walled], draws)
        door = next((cell for cell in trail if cell in partition), None)
        if door is None or {door, (door[0], door[1] - 1)} & set(walled):
            door = _other(partition, walled, draws)
        goal: Cell | None = trail[-1]
        if ending.fault == "goal_not_reached" or goal not in far or goal in walled:
            goal = _other(far, trail, draws)
        if not (key and door and goal):
            return None
        walls = _walls(self._size, door, walled, {*trail, key, goal}, draws)
        return World(self._size, walls, ending.start, key, door, goal)
