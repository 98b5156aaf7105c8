"""The queens task: how a board is sampled, asked and judged."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

from PIL import Image
from pydantic import Field

from visplan.common.answers import Answer
from visplan.common.seeds import Draws
from visplan.common.settings import Several
from visplan.puzzles import answer_forms
from visplan.puzzles.board import Fault, coordinates
from visplan.puzzles.cell_metrics import CELL_METRICS
from visplan.puzzles.example import ANSWER_ALONE, Example, Verdict, example_of
from visplan.puzzles.frame import Extent, Frame
from visplan.puzzles.pixel_error import PIXEL_METRICS
from visplan.puzzles.queens.drawing import COLOURS, MARGIN, draw_board, with_queens
from visplan.puzzles.queens.look import OPTIONS, Options, Palette, random_look
from visplan.puzzles.queens.puzzle import Queens, Style, renumbered
from visplan.puzzles.queens.reading import judge_drawing
from visplan.puzzles.queens.regions import unique_regions
from visplan.puzzles.queens.rules import verdict
from visplan.puzzles.queens.solver import Solver, members, placement_count, random_placement
from visplan.puzzles.replies.sequences import read_cells
from visplan.puzzles.settings import Combination, ItemDraws, Split
from visplan.puzzles.styles import StyledSettings, optional
from visplan.puzzles.task import DrawnTask, Point

_RULES = (
    "Place {0} queens on this {0}×{0} board: one in each row, each column and each colour region, "
    "with no two touching, not even diagonally. "
)
_DRAW = "Draw each queen as a solid black disc in the middle of its cell. Change nothing else."
_WRITE = (
    "Rows count from 1 at the top, and columns from 1 at the left. "
    "Write the queens as a JSON list of [row, column] pairs."
)


class QueensSettings(StyledSettings):
    questions: ClassVar = {"solve": "drawn", "coordinates": "written"}
    side_limits = 4, len(COLOURS)
    min_cell_px = 8

    task: Literal["queens"] = "queens"
    question: Several[str] = ("solve",)
    style: Literal["plain", "varied", "game", "tiles", "mixed"] = Field(
        "plain", description="The look of the board."
    )
    regions: Several[Literal["compact", "snaking", "straight", "tiny", "background"]] | None = (
        optional(
            "The regions' shapes: compact (the default), snaking, straight, tiny or background."
        )
    )
    hardening: Annotated[int, Field(ge=0, le=2000)] | None = optional(
        "How many changes of one cell's region to try, keeping those that make the board harder."
    )
    palette: Several[Palette] | None = optional("The regions' colours: bright, pastel or close.")

    def _options(self) -> Options | None:
        given = self._style_overrides(self.style, OPTIONS, "palette")
        return OPTIONS[self.style]._replace(**given) if self.style in OPTIONS else None

    def extent(self, combination: Combination) -> Extent:
        options = self._options()
        return Extent(
            combination.size, combination.size, options.widest_margin if options else MARGIN
        )

    def sample(
        self, combination: Combination, split: Split, frame: Frame, draws: ItemDraws
    ) -> Queens:
        kinds = self.regions or ("compact",)
        kind = draws.choice(kinds) if kinds[1:] else kinds[0]
        placement = random_placement(combination.size, draws)
        regions = renumbered(unique_regions(placement, split, draws, kind, self.hardening or 0))
        return self._board(combination, frame, draws, regions=regions, solution=placement)

    def designed(
        self, combination: Combination, regions: tuple[int, ...], solution: tuple[int, ...]
    ) -> Queens:
        """Somebody else's board, in a look that follows from its regions and the seed."""
        draws = Draws("designed", self.seed, *regions)
        frame = draws.choice(self._frames(combination))
        return self._board(
            combination, frame, draws, regions=regions, solution=solution, source="designed"
        )

    def _board(self, combination: Combination, frame: Frame, draws: Draws, **fields: Any) -> Queens:
        size, names = combination.size, list(COLOURS)
        options = self._options()
        if options:
            fields["look"], margin = random_look(options, size, draws)
            frame = self._frame_with(Extent(size, size, margin), frame)
        else:
            fields["colours"] = [names[index] for index in draws.permutation(len(names))[:size]]
            fields["style"] = Style() if self.style == "plain" else _random_style(draws)
        return Queens(rows=size, columns=size, question=combination.question, frame=frame, **fields)

    def render(self, puzzle_json: str) -> Example:
        board = Queens.from_json(puzzle_json)
        image = draw_board(board)
        target = with_queens(image, board, board.queens)
        return example_of(self.task, board, image=image, target_image=target, **_wording(board))


def _random_style(draws: Draws) -> Style:
    return Style(
        paleness=round(0.45 * draws.uniform(), 2),
        line_width=draws.choice((0.015, 0.03, 0.06)),
        line_grey=draws.below(100),
    )


class QueensTask(DrawnTask):
    settings = QueensSettings
    description = "Place one queen in each row, column and colour region, with no two touching."
    verifier_version = 4
    metrics = (*CELL_METRICS, *PIXEL_METRICS)
    hand_tool = "click"
    counterparts: ClassVar = {"solve": "coordinates", "coordinates": "solve"}

    def judge_drawing(self, example: Example, drawing: Image.Image) -> Verdict:
        return judge_drawing(example, drawing)

    def judge_text(self, example: Example, reply: str) -> Verdict:
        queens = list(dict.fromkeys(read_cells(reply) or []))
        unreadable: Fault | None = None if queens else ("no_answer", "unreadable", None)
        return verdict(Queens.from_json(example.puzzle), queens, unreadable, {})

    def read(self, example: Example, reply: str) -> object:
        return sorted({(row + 1, column + 1) for row, column in read_cells(reply) or []}) or None

    def answer_pattern(self, example: Example) -> str:
        return answer_forms.CELLS

    def chance(self, example: Example) -> float:
        return 1 / placement_count(example.size)

    def guess(self, example: Example, draws: Draws) -> str:
        return written_queens(random_placement(example.size, draws))

    def partial_credit(self, example: Example, answer: Answer, verdict: Verdict) -> float:
        """Right queens less wrong ones. More queens than the board takes are a hedge."""
        size, metrics = example.size, verdict.metrics
        right = round(metrics["coverage"] * size)
        wrong = round(metrics["violation_background"] * (size * size - size))
        return max(0, right - wrong) / size if right + wrong <= size else 0.0

    def hand_tool_options(self, example: Example) -> dict[str, Any]:
        size, frame = example.size, Queens.from_json(example.puzzle).frame
        return {
            "instructions": f"Place {size} queens: one in each row, column and colour. "
            "No two may touch, even at a corner.",
            **dict.fromkeys(("clicks", "rows", "columns"), size),
            "board": [*frame.to_shares(0, 0), *frame.to_shares(size, size)],
        }

    def draw_by_hand(self, example: Example, points: Sequence[Point]) -> Image.Image:
        board = Queens.from_json(example.puzzle)
        return with_queens(example.image, board, [board.frame.cell_at(x, y) for x, y in points])

    def draw(self, example: Example, reply: str) -> Image.Image:
        return with_queens(example.image, Queens.from_json(example.puzzle), read_cells(reply) or [])

    def reask(self, example: Example) -> Example:
        board = Queens.from_json(example.puzzle)
        return replace(example, **_wording(board))


def _wording(board: Queens) -> dict[str, Any]:
    answer = written_queens(board.solution)
    return {"prompt": prompt_for(board), "target_text": answer, "reasoning": reasoning_for(board)}


def prompt_for(board: Queens) -> str:
    if board.question == "solve":
        return drawing_prompt(board.size)
    return _RULES.format(board.size) + _WRITE + ANSWER_ALONE


def drawing_prompt(size: int) -> str:
    return _RULES.format(size) + _DRAW


def written_queens(columns: tuple[int, ...]) -> str:
    return f"[{', '.join(map(coordinates, enumerate(columns)))}]"


def reasoning_for(board: Queens) -> str:
    """Takes the unit with the fewest free cells, and rules out all but one of them."""
    solver, size = Solver(board.regions, board.size), board.size
    solution = sum(1 << row * size + column for row, column in board.queens)
    units, lines = dict(zip(_unit_names(board), solver.units, strict=True)), []
    while units:
        name = _tightest(units)
        (right,), wrong = members(units[name] & solution), list(members(units[name] & ~solution))
        listed = ", ".join(_named(cell, size) for cell in members(units[name]))
        if wrong:
            lines.append(f"In {name}, these cells are free: {listed}.")
            lines += [_refutation(solver, units, cell, size) for cell in wrong]
            lines.append(f"So a queen goes on {_named(right, size)}.")
        else:
            lines.append(f"In {name}, only {listed} is free, so a queen goes there.")
        units = _after(solver, units, right)
    return "\n".join(lines)


def _unit_names(board: Queens) -> list[str]:
    numbers = range(board.size)
    regions = [f"the {colour} region" for colour in board.colours] or [
        f"the region of {_named(board.regions.index(region), board.size)}" for region in numbers
    ]
    return [*regions, *(f"row {n + 1}" for n in numbers), *(f"column {n + 1}" for n in numbers)]


def _named(cell: int, size: int) -> str:
    return coordinates(divmod(cell, size))


def _tightest(units: dict[str, int]) -> str:
    return min(units, key=lambda name: units[name].bit_count())


def _after(solver: Solver, units: dict[str, int], queen: int) -> dict[str, int]:
    free = ~solver.attacks[queen]
    return {name: cells & free for name, cells in units.items() if not cells >> queen & 1}


def _refutation(solver: Solver, units: dict[str, int], cell: int, size: int) -> str:
    opening, forced = f"A queen on {_named(cell, size)}", []
    units = _after(solver, units, cell)
    while units:
        name = _tightest(units)
        if units[name].bit_count() != 1:
            break
        forced.append(units[name].bit_length() - 1)
        units = _after(solver, units, forced[-1])
    if units and not units[name]:
        through = f" force {', '.join(_named(at, size) for at in forced)} and" if forced else ""
        return f"{opening} would{through} leave {name} no cell."
    # Boards from elsewhere may have several solutions.
    if any(solver.solutions_with(cell)):
        return f"{opening} is part of another solution."
    return f"{opening} fails, however the rest are placed."
