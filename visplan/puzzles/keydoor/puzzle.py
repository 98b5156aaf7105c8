"""A key-door question as a small immutable value."""

from functools import cached_property

from visplan.common.seeds import digest
from visplan.puzzles.board import SYMMETRIES, BoardPuzzle, transformed
from visplan.puzzles.frame import Cell
from visplan.puzzles.keydoor.world import Plan, World, transformed_plan


class KeyDoor(BoardPuzzle):
    walls: tuple[Cell, ...]
    things: dict[str, Cell]
    plan: Plan = ()  # the one to check, or for `plan` a shortest solution
    claim: tuple[str, Cell] | None = None  # for `locate`: a thing, and where it is said to be
    fallible_steps: tuple[int, ...] = ()  # for `diagnose`: those that could have been the answer

    @cached_property
    def world(self) -> World:
        return World(self.size, frozenset(self.walls), **self.things)

    @cached_property
    def key(self) -> str:
        return digest("keydoor", self.question, min(map(self._described, SYMMETRIES)))

    def _described(self, symmetry: int) -> str:
        world = self.world.transformed(symmetry)
        plan = transformed_plan(self.plan, symmetry) if self.question != "plan" else ()
        claim = self.claim and (self.claim[0], transformed(self.claim[1], symmetry, self.size))
        return str((sorted(world.walls), world[2:], plan, claim))

    @property
    def claim_holds(self) -> bool:
        assert self.claim is not None
        return self.things[self.claim[0]] == self.claim[1]
