"""The shape of a sudoku's grid, and a search for its completions."""

from collections.abc import Sequence
from functools import cache

from visplan.common.seeds import Draws

Digits = Sequence[int]  # row by row, with 0 for an empty cell
UNREADABLE = -1  # in place of a digit, for a drawn mark that is none

BOX_SIDES = {4: (2, 2), 6: (2, 3), 9: (3, 3)}  # the rows and columns of a box, for each size


@cache
def units_of(size: int) -> list[tuple[int, int, int]]:
    """Returns each cell's row, column and box. These units are numbered on from one another."""
    high, wide = BOX_SIDES[size]
    units = []
    for cell in range(size * size):
        row, column = divmod(cell, size)
        box = row // high * high + column // wide
        units.append((row, size + column, 2 * size + box))
    return units


@cache
def peers_of(size: int) -> list[list[int]]:
    """Returns, for each cell, the others in its row, column and box."""
    units = [set(own) for own in units_of(size)]
    return [
        [peer for peer, other in enumerate(units) if own != other and own & other] for own in units
    ]


def repeats(digits: Digits, size: int) -> list[int]:
    """Returns the cells whose digit occurs again in their row, column or box."""
    return [
        cell
        for cell, peers in enumerate(peers_of(size))
        if digits[cell] > 0 and digits[cell] in [digits[peer] for peer in peers]
    ]


class Grid:
    """A partly filled grid without repeats, which knows the digits that each unit holds."""

    def __init__(self, digits: Digits, size: int) -> None:
        self.size = size
        self.digits = [0] * size**2
        self._units = units_of(size)
        self._held = [0] * (3 * size)  # for each unit, with bit d set if it holds the digit d
        for cell, digit in enumerate(digits):
            self.put(cell, digit)

    def put(self, cell: int, digit: int) -> None:
        """Replaces what a cell holds. A digit of 0 empties it."""
        changed_bits = (1 << self.digits[cell] ^ 1 << digit) & ~1
        for unit in self._units[cell]:
            self._held[unit] ^= changed_bits
        self.digits[cell] = digit

    def options(self, cell: int) -> list[int]:
        """Returns the digits that an empty cell's row, column and box all lack."""
        row, column, box = self._units[cell]
        held = self._held[row] | self._held[column] | self._held[box]
        return [digit for digit in range(1, self.size + 1) if not held >> digit & 1]

    def empty_cells(self) -> list[int]:
        return [cell for cell, digit in enumerate(self.digits) if not digit]

    def tightest(self, cells: Sequence[int]) -> int:
        """Returns the first of these empty cells with at most one option, or else the fewest."""
        held, units = self._held, self._units
        best, most_excluded = cells[0], -1
        for cell in cells:
            row, column, box = units[cell]
            excluded = (held[row] | held[column] | held[box]).bit_count()
            if excluded >= self.size - 1:
                return cell
            if excluded > most_excluded:
                best, most_excluded = cell, excluded
        return best

    def completion(self, draws: Draws | None = None) -> tuple[int, ...] | None:
        """Returns a full grid with these digits, if any exists. With `draws` it is a random one."""
        return self._search(self.empty_cells(), draws)

    def _search(self, empty: list[int], draws: Draws | None) -> tuple[int, ...] | None:
        if not empty:
            return tuple(self.digits)
        cell = self.tightest(empty)
        options = self.options(cell)
        if draws and len(options) > 1:
            options = [options[index] for index in draws.permutation(len(options))]
        others = empty.copy()
        others.remove(cell)
        for digit in options:
            self.put(cell, digit)
            found = self._search(others, draws)
            self.put(cell, 0)
            if found:
                return found
        return None

    def can_differ(self, cell: int, digit: int) -> bool:
        """Returns whether some completion has another digit than this one in an empty cell."""
        for other in self.options(cell):
            if other != digit:
                self.put(cell, other)
                found = self.completion()
                self.put(cell, 0)
                if found:
                    return True
        return False
