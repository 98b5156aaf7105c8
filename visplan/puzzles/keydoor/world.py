"""The grid, and what happens when a plan is followed in it."""

from collections.abc import Sequence
from typing import NamedTuple

from visplan.common.seeds import Draws
from visplan.puzzles.board import transformed
from visplan.puzzles.frame import Cell

MOVES: dict[str, Cell] = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
THINGS = ("agent", "key", "door", "goal")

Plan = tuple[str, ...]

_NAMES = {offset: name for name, offset in MOVES.items()}


class Outcome(NamedTuple):
    fault: str | None  # into_wall, off_grid, door_locked or goal_not_reached
    trail: list[Cell]  # from the start to the last cell, or to the one that was illegal to enter

    @property
    def illegal_step(self) -> int | None:
        return None if self.fault in (None, "goal_not_reached") else len(self.trail) - 1


class World(NamedTuple):
    size: int
    walls: frozenset[Cell]
    agent: Cell
    key: Cell
    door: Cell
    goal: Cell

    def obstacle(self, cell: Cell, has_key: bool) -> str | None:
        if min(cell) < 0 or max(cell) >= self.size:
            return "off_grid"
        if cell in self.walls:
            return "into_wall"
        return "door_locked" if cell == self.door and not has_key else None

    def follow(self, plan: Sequence[str]) -> Outcome:
        trail, has_key = [self.agent], False
        for move in plan:
            cell = moved(trail[-1], move)
            trail.append(cell)
            fault = self.obstacle(cell, has_key)
            if fault:
                return Outcome(fault, trail)
            has_key = has_key or cell == self.key
        return Outcome(None if trail[-1] == self.goal else "goal_not_reached", trail)

    def shortest_plan(self, draws: Draws) -> Plan | None:
        """Ties are broken at random, so that no order of moves is typical."""
        plans: dict[tuple[Cell, bool], Plan] = {(self.agent, False): ()}
        queue, names = list(plans), list(MOVES)
        for state in queue:
            cell, has_key = state
            if cell == self.goal:
                return plans[state]
            first = draws.below(len(names))
            for move in names[first:] + names[:first]:
                beside = moved(cell, move)
                following = beside, has_key or beside == self.key
                if following not in plans and not self.obstacle(beside, has_key):
                    plans[following] = (*plans[state], move)
                    queue.append(following)
        return None

    def transformed(self, symmetry: int) -> "World":
        walls = frozenset(transformed(cell, symmetry, self.size) for cell in self.walls)
        return World(self.size, walls, *(transformed(c, symmetry, self.size) for c in self[2:]))


def moved(cell: Cell, move: str) -> Cell:
    return cell[0] + MOVES[move][0], cell[1] + MOVES[move][1]


def cells_along(start: Cell, plan: Plan) -> list[Cell]:
    """Where the plan would lead if nothing were in its way."""
    trail = [start]
    for move in plan:
        trail.append(moved(trail[-1], move))
    return trail


def transformed_plan(plan: Plan, symmetry: int) -> Plan:
    return tuple(_NAMES[transformed(MOVES[move], symmetry, 1)] for move in plan)
