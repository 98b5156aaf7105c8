"""Growing regions around a placement, and repairing them until it is the only solution."""

from bisect import bisect
from functools import lru_cache
from itertools import accumulate

from visplan.common.seeds import Draws, digest
from visplan.puzzles.board import SYMMETRIES, transformed
from visplan.puzzles.queens.shaping import BLOCK_COSTS, PLANS, outline_cost, shaped_regions
from visplan.puzzles.queens.solver import Solver, geometry, members
from visplan.puzzles.settings import Split, split_by_hash

_LEAST_SIZE_WITH_ONE_SINGLE = 6
_MOST_MOVES_A_CELL = 3
_SMOOTHING_ROUNDS = 5


def canonical_key(regions: tuple[int, ...], size: int) -> str:
    """A hash that is the same under rotation, mirroring and other colours. It is frozen."""
    images = []
    for order in _symmetries(size):
        names: dict[int, int] = {}
        images.append(bytes([names.setdefault(regions[cell], len(names)) for cell in order]))
    return digest("queens", min(images).hex())


@lru_cache(maxsize=32)
def _symmetries(size: int) -> list[list[int]]:
    cells = [divmod(cell, size) for cell in range(size * size)]
    return [
        [cells.index(transformed(cell, symmetry, size)) for cell in cells]
        for symmetry in SYMMETRIES
    ]


def unique_regions(
    placement: tuple[int, ...],
    split: Split,
    draws: Draws,
    kind: str = "compact",
    hardening: int = 0,
) -> tuple[int, ...]:
    """Each cell's region, numbered like its queen's row."""
    while True:
        board = _Board(placement, draws, kind)
        if board.repair():
            if kind in BLOCK_COSTS:
                board.smooth(BLOCK_COSTS[kind])
            if hardening:
                board.harden(hardening)
            if board.move_into_split(split):
                return tuple(board.regions)


class _Board:
    def __init__(self, placement: tuple[int, ...], draws: Draws, kind: str) -> None:
        self._size, self._draws = len(placement), draws
        self._beside = geometry(self._size).beside
        self._queens = [row * self._size + column for row, column in enumerate(placement)]
        self._solution = sum(1 << cell for cell in self._queens)
        has_one_single = self._size >= _LEAST_SIZE_WITH_ONE_SINGLE and kind != "tiny"
        self._most_singles = 1 if has_one_single else self._size
        self.regions = shaped_regions(kind, placement, draws) if kind in PLANS else self._grown()

    def _grown(self) -> list[int]:
        """Regions grow at different rates. Even ones would leave thousands of solutions."""
        draws, regions = self._draws, [-1] * self._size**2
        rates = [0.1 + draws.uniform() ** 2 for _ in self._queens]
        frontiers = [list(self._beside[cell]) for cell in self._queens]
        for region, cell in enumerate(self._queens):
            regions[cell] = region
        turns = draws.permutation(self._size)[self._most_singles :]
        while any(frontiers):
            if not turns:
                weights = [rate * bool(cells) for rate, cells in zip(rates, frontiers, strict=True)]
                bounds = list(accumulate(weights))
                turns.append(bisect(bounds, draws.uniform() * bounds[-1]))
            region = turns.pop()
            frontier = frontiers[region] = [c for c in frontiers[region] if regions[c] < 0]
            if frontier:
                cell = draws.choice(frontier)
                regions[cell] = region
                frontier += self._beside[cell]
        return regions

    def repair(self) -> bool:
        """A rival solution falls when one of its cells joins another region."""
        for _ in range(_MOST_MOVES_A_CELL * self._size**2):
            solutions = Solver(self.regions, self._size).solutions()
            rival = next((found for found in solutions if found != self._solution), None)
            if rival is None:
                return self._singles() <= self._most_singles
            cells = list(members(rival & ~self._solution))
            if not any(self._move(cells[i]) for i in self._draws.permutation(len(cells))):
                return False
        return False

    def smooth(self, block_cost: float) -> None:
        """Hands single cells to their neighbours, wherever that does not raise `outline_cost`."""
        for _ in range(_SMOOTHING_ROUNDS):
            for cell in self._draws.permutation(self._size**2):
                before = self.regions.copy()
                others = sorted({before[beside] for beside in self._beside[cell]} - {before[cell]})
                if not others or cell in self._queens:
                    continue
                new_region = self._draws.choice(others)
                now, then = (
                    outline_cost(before, cell, n, block_cost) for n in (before[cell], new_region)
                )
                if then <= now and not self._is_safe(self._move(cell, new_region)):
                    self.regions = before

    def harden(self, moves: int) -> None:
        """Tries moving single cells, and keeps each move that makes the search no shorter."""
        size, best = self._size, Solver(self.regions, self._size).dead_ends()
        for _ in range(moves):
            before = self.regions.copy()
            # Small regions are what gives a board away, so they are the likelier to grow.
            new_region = min((self._draws.below(size) for _ in range(3)), key=before.count)
            own = [cell for cell, region in enumerate(before) if region == new_region]
            beside = [other for cell in own for other in self._beside[cell]]
            cell = self._draws.choice([other for other in beside if before[other] != new_region])
            is_safe = cell not in self._queens and self._is_safe(self._move(cell, new_region))
            count = Solver(self.regions, size).dead_ends() if is_safe else -1
            if count >= best:
                best = count
            else:
                self.regions = before

    def _is_safe(self, moved: list[int]) -> bool:
        """Whether just one cell has moved, and has brought no second solution."""
        return len(moved) == 1 and not any(Solver(self.regions, self._size).solutions_with(*moved))

    def move_into_split(self, split: Split) -> bool:
        """Moving single cells until the hash suits is far cheaper than starting again."""
        for _ in range(_MOST_MOVES_A_CELL * self._size**2):
            if split_by_hash(canonical_key(tuple(self.regions), self._size)) == split:
                return True
            for cell in self._draws.permutation(self._size**2):
                before = self.regions.copy()
                if cell not in self._queens and self._is_safe(self._move(cell)):
                    break
                self.regions = before
        return False

    def _singles(self) -> int:
        return sum(self.regions.count(region) == 1 for region in range(self._size))

    def _move(self, cell: int, new_region: int | None = None) -> list[int]:
        """Gives the cell to a neighbouring region, with any that it cuts off. Returns them all."""
        regions, own = self.regions, self.regions[cell]
        others = [regions[beside] for beside in self._beside[cell] if regions[beside] != own]
        if not others:
            return []
        kept = [self._queens[own]]
        for member in kept:
            beside = self._beside[member]
            kept += [c for c in beside if regions[c] == own and c != cell and c not in kept]
        if len(kept) == 1 and self._singles() >= self._most_singles:
            return []
        moved = [c for c, region in enumerate(regions) if region == own and c not in kept]
        new_region = self._draws.choice(others) if new_region is None else new_region
        for member in moved:
            regions[member] = new_region
        return moved
