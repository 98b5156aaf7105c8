"""The FrozenLake task: how a map is sampled, asked and judged."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby, islice
from typing import Annotated, Any, ClassVar, Literal

from PIL import Image
from pydantic import Field, PositiveInt

from visplan.common.answers import Answer
from visplan.common.errors import UserError
from visplan.common.seeds import Draws
from visplan.common.settings import Several
from visplan.puzzles import answer_forms
from visplan.puzzles.board import Fault, coordinates
from visplan.puzzles.example import ANSWER_ALONE, Example, Verdict, example_of
from visplan.puzzles.frame import Cell, Extent, Frame
from visplan.puzzles.frozenlake import diffthinker, reading, rules
from visplan.puzzles.frozenlake.drawing import draw_lake, with_line, with_path
from visplan.puzzles.frozenlake.published import is_published
from visplan.puzzles.frozenlake.puzzle import (
    MAX_SIZE,
    MIN_SIZE,
    Lake,
    Style,
    canonical_key,
    cells_along,
    moves_along,
)
from visplan.puzzles.frozenlake.sampling import best_guess_share, random_lakes, random_maps
from visplan.puzzles.replies.sequences import read_moves
from visplan.puzzles.settings import Combination, ItemDraws, PuzzleSettings, Split, split_by_hash
from visplan.puzzles.task import DrawnTask, Point

_MOST_MAPS = 2000  # that are tried for a split. Where maps are few, it may have none
_PEN_WIDTH = 0.12  # in cells. It is thinner than our own path, because a hand wavers

_NAMES: dict[Style, tuple[str, str, str]] = {
    "plain": ("the green disc", "the yellow square", "dark hole"),
    "diffthinker": ("the elf", "the present", "blue hole"),
}
_RULES = (
    "Find a shortest path across this frozen lake from {0} to {1}. "
    "Each move goes one cell up, down, left or right, and never into a {2}. "
)
_DRAW = "Draw the path as one red line through the middles of its cells. Change nothing else."
_WRITE = "Write its moves in order, separated by commas."


class FrozenLakeSettings(PuzzleSettings):
    questions: ClassVar = {"solve": "drawn", "path": "written"}
    side_limits = MIN_SIZE, MAX_SIZE
    min_cell_px = 8

    task: Literal["frozenlake"] = "frozenlake"
    question: Several[str] = ("solve",)
    style: Style = Field("plain", description="The look of the map.")
    holes: Several[Annotated[float, Field(ge=0, le=0.6)]] = Field(
        (0.2,), description="The probability that a cell is a hole. Each map draws one value."
    )
    min_moves: Several[PositiveInt] = Field(
        (1,), description="The fewest moves that a shortest path has. Each map draws one value."
    )

    def check(self, combination: Combination) -> None:
        super().check(combination)
        # A shortest path never runs beside itself, so a third of a large map is holes.
        most = 2 * combination.size * (combination.size + 1) // 3 - 2
        if max(self.min_moves) > most:
            raise ValueError(f"{combination}: no shortest path is that long. Lower min_moves.")

    def extent(self, combination: Combination) -> Extent:
        return Extent(combination.size, combination.size, whole_pixels=False)

    def sample(
        self, combination: Combination, split: Split, frame: Frame, draws: ItemDraws
    ) -> Lake:
        holes, min_moves = draws.choice(self.holes), draws.choice(self.min_moves)
        for tiles in islice(random_maps(combination.size, holes, min_moves, draws), _MOST_MAPS):
            key = canonical_key(tiles)
            if split_by_hash(key) == split and not is_published(key):
                return Lake(
                    rows=combination.size,
                    columns=combination.size,
                    question=combination.question,
                    frame=frame,
                    tiles=tiles,
                    style=self.style,
                    holes=holes,
                    min_moves=min_moves,
                )
        raise UserError(
            f"frozenlake {combination}: the {split} split has hardly any map with holes={holes} "
            f"and min_moves={min_moves}. Lower min_moves, raise the size, or try holes=0.3."
        )

    def render(self, puzzle_json: str) -> Example:
        lake = Lake.from_json(puzzle_json)
        image = draw_lake(lake)
        target = with_path(image, lake, lake.solution)
        return example_of(self.task, lake, image=image, target_image=target, **_wording(lake))


class FrozenLakeTask(DrawnTask):
    settings = FrozenLakeSettings
    description = "Find a shortest path from the start to the goal that enters no hole."
    verifier_version = 2
    metrics = (*rules.METRICS, "other_colour")
    blind_settings = ("holes", "min_moves")
    hand_tool = "pen"
    counterparts: ClassVar = {"solve": "path", "path": "solve"}

    def judge_drawing(self, example: Example, drawing: Image.Image) -> Verdict:
        return reading.judge_drawing(example, drawing)

    def judge_text(self, example: Example, reply: str) -> Verdict:
        lake = Lake.from_json(example.puzzle)
        moves = _read_moves(lake, reply)
        path = cells_along(lake.start, moves) if moves else []
        unreadable: Fault | None = None if moves else ("no_answer", "unreadable", None)
        metrics = {"diffthinker_solved": float(diffthinker.accepts_moves(lake, moves))}
        return rules.verdict(lake, rules.route_along(path), unreadable, metrics)

    def read(self, example: Example, reply: str) -> object:
        return _read_moves(Lake.from_json(example.puzzle), reply) or None

    def answer_pattern(self, example: Example) -> str:
        return answer_forms.MOVES

    def chance(self, example: Example) -> float:
        lake = Lake.from_json(example.puzzle)
        return best_guess_share(lake.size, lake.holes, lake.min_moves)

    def guess(self, example: Example, draws: Draws) -> str:
        lake = Lake.from_json(example.puzzle)
        other = next(random_lakes(lake.size, lake.holes, lake.min_moves, draws), None)
        return _written(other.solution) if other else ""

    def traits(self, example: Example) -> Mapping[str, str | int]:
        return {"path_length": len(Lake.from_json(example.puzzle).solution)}

    def partial_credit(self, example: Example, answer: Answer, verdict: Verdict) -> float:
        return rules.progress(Lake.from_json(example.puzzle), verdict.answer)

    def draw(self, example: Example, reply: str) -> Image.Image:
        lake = Lake.from_json(example.puzzle)
        return with_path(example.image, lake, cells_along(lake.start, _read_moves(lake, reply)))

    def reask(self, example: Example) -> Example:
        lake = Lake.from_json(example.puzzle)
        # VSP's maps come without a solved picture.
        target = example.target_image or with_path(example.image, lake, lake.solution)
        return replace(example, target_image=target, **_wording(lake))

    def hand_tool_options(self, example: Example) -> dict[str, Any]:
        lake = Lake.from_json(example.puzzle)
        instructions = _RULES.format(*_NAMES[lake.style]) + "Draw it in one stroke."
        return {"instructions": instructions, "pen": _pen_px(lake) / example.image.width}

    def draw_by_hand(self, example: Example, points: Sequence[Point]) -> Image.Image:
        # Pillow names a pixel by its corner, and a web page by its middle.
        stroke = [(x - 0.5, y - 0.5) for x, y in points]
        return with_line(example.image, stroke, _pen_px(Lake.from_json(example.puzzle)))


def _pen_px(lake: Lake) -> int:
    return max(2, round(_PEN_WIDTH * lake.frame.cell_px))


def _read_moves(lake: Lake, reply: str) -> list[str]:
    return read_moves(reply, prompt=_prompt(lake), start=lake.start) or []


def _wording(lake: Lake) -> dict[str, Any]:
    answer = _written(lake.solution)
    return {"prompt": _prompt(lake), "target_text": answer, "reasoning": _reasoning(lake)}


def _prompt(lake: Lake) -> str:
    form = _DRAW if lake.question == "solve" else _WRITE + ANSWER_ALONE
    return _RULES.format(*_NAMES[lake.style]) + form


def _written(path: Sequence[Cell]) -> str:
    return ", ".join(moves_along(path))


def _reasoning(lake: Lake) -> str:
    """Locates the ends, says whether the holes force a detour, and follows the path leg by leg."""
    start, goal = lake.start, lake.goal
    moves = moves_along(lake.solution)
    direct = abs(start[0] - goal[0]) + abs(start[1] - goal[1])
    lines = [
        f"As [row, column], the start is at {coordinates(start)} and the goal at "
        f"{coordinates(goal)}, so no path is shorter than {direct}."
    ]
    if len(moves) > direct:
        lines.append(
            f"Holes block every path of that length, and the detour makes it {len(moves)}."
        )
    made = 0
    for move, run in groupby(moves):
        count = len(list(run))
        made += count
        lines.append(f"Go {move} {count} to {coordinates(lake.solution[made])}.")
    return "\n".join(lines)
