"""DiffThinker's TSP files."""

from PIL import Image

from visplan.puzzles.frame import Cell, Frame
from visplan.puzzles.pixels import pixels_of
from visplan.puzzles.tsp.puzzle import MAX_CITIES, MIN_CITIES, Cities, are_collinear
from visplan.puzzles.tsp.solver import shortest_tour

_MIN_CELL_PX = 12


def read_puzzle(facts: str, picture: Image.Image) -> Cities:
    """Reads the grid's side, the number of cities, and each city's x and y. The first is yellow."""
    words = facts.split()
    if len(words) < 2 or not all(word.isdecimal() for word in words):
        raise ValueError("it should list the grid's size, the number of cities, and their x and y")
    side, count, *places = map(int, words)
    if not MIN_CITIES <= count <= MAX_CITIES:
        raise ValueError(f"it has {count} cities, and should have {MIN_CITIES} to {MAX_CITIES}")
    if len(places) != 2 * count or max(places) >= side:
        raise ValueError(f"it should give an x and a y below {side} for each of {count} cities")
    cities = list(zip(places[1::2], places[::2], strict=True))
    if len(set(cities)) < count or are_collinear(cities):
        raise ValueError("its cities should all differ, and not all lie on one line")
    if picture.width != picture.height or picture.width < side * _MIN_CELL_PX:
        raise ValueError(f"its picture should be a square with cells of {_MIN_CELL_PX} px or more")
    if _dots_in(picture, side) != ({cities[0]}, set(cities[1:])):
        raise ValueError("the cities in its picture are not those in its text")
    frame = Frame(*picture.size, picture.width / side, 0, 0)
    tour = shortest_tour(cities)
    return Cities(
        rows=side, columns=side, source="diffthinker", question="solve", frame=frame, tour=tour
    )


def _dots_in(picture: Image.Image, side: int) -> tuple[set[Cell], set[Cell]]:
    """Returns the cells whose middle is yellow, and those whose middle is blue."""
    middles = pixels_of(picture.resize((side, side), Image.Resampling.NEAREST)) > 127
    cells = [(row, column) for row in range(side) for column in range(side)]
    yellow = {cell for cell in cells if middles[cell].tolist() == [True, True, False]}
    blue = {cell for cell in cells if middles[cell].tolist() == [False, False, True]}
    return yellow, blue
