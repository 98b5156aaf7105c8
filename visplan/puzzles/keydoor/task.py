"""The key-door task: how a question is sampled, asked and judged."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import ClassVar, Literal, NamedTuple

from visplan.common.seeds import Draws
from visplan.common.settings import Several
from visplan.puzzles import answer_forms
from visplan.puzzles.board import SYMMETRIES, transformed
from visplan.puzzles.example import ANSWER_ALONE, Example, Failure, Verdict, example_of
from visplan.puzzles.frame import Cell, Extent, Frame
from visplan.puzzles.keydoor.building import Ending, PlanSample, random_world
from visplan.puzzles.keydoor.drawing import MARGIN, draw_world
from visplan.puzzles.keydoor.puzzle import KeyDoor
from visplan.puzzles.keydoor.world import THINGS, Plan, World, transformed_plan
from visplan.puzzles.replies.choices import read_claim, read_step, read_validity
from visplan.puzzles.replies.sequences import read_moves
from visplan.puzzles.settings import Combination, ItemDraws, PuzzleSettings, Sizes, Split
from visplan.puzzles.task import Task

_FAULTS = ("into_wall", "off_grid", "door_locked", "goal_not_reached")
# Any step can meet a wall, and few can meet the others, which are therefore favoured.
_DIAGNOSED_WEIGHTS = {"into_wall": 1, "off_grid": 4, "door_locked": 8}
_LABELS = {"verify": ("VALID", "INVALID"), "locate": ("YES", "NO")}
_SAMPLED_WORLDS, _TRIED_PLANS = 1500, 10
_GRID = (
    "The grid's rows are R1 to R{0} from the top, and its columns C1 to C{0} from the left. "
    "A is the agent, K the key, D a locked door and G the goal. Black cells are walls. "
)
_RULES = (
    "A step moves the agent one cell up, down, left or right. It takes the key by entering its "
    "cell. A step is illegal if it goes into a wall, off the grid, or into the door without the "
    "key. "
)
_QUESTIONS = {
    "verify": _RULES + "A plan is valid if every step is legal and it ends on the goal. "
    "The plan: {plan}. Is it VALID or INVALID?",
    "diagnose": _RULES + "The plan: {plan}. Its steps are numbered from 1. "
    "What is the number of its first illegal step?",
    "plan": _RULES + "Write a plan of legal steps that ends on the goal, with commas between them.",
    "locate": "Is the {thing} at {cell}? Say YES or NO.",
}
_ILLEGAL_STEPS = {
    "into_wall": "is a wall",
    "off_grid": "is off the grid",
    "door_locked": "is the door, and the agent has no key",
}


class _Item(NamedTuple):
    world: World
    plan: Plan = ()
    claim: tuple[str, Cell] | None = None
    fallible_steps: tuple[int, ...] = ()


def _with_fault(endings: list[Ending], fault: str | None) -> list[Ending]:
    return [ending for ending in endings if ending.fault == fault]


def _verify(size: int, split: Split, draws: ItemDraws) -> _Item:
    fault = draws.choice(_FAULTS) if draws.balanced(2) else None
    while True:
        sample = PlanSample(size, draws)
        world = sample.world_with(_with_fault(sample.endings, fault), split)
        if world:
            return _Item(world, sample.plan)
        # Another plan with the same fault would favour the plans that can have that fault.
        fault = fault and "into_wall"
        world = sample.world_with(_with_fault(sample.endings, fault), split)
        if world:
            return _Item(world, sample.plan)


def _diagnose(size: int, split: Split, draws: ItemDraws) -> _Item:
    while True:
        sample = PlanSample(size, draws)
        steps = sample.fallible_steps()
        step = draws.choice(steps)
        endings = [ending for ending in sample.endings if ending.step == step]
        faults = sorted({str(ending.fault) for ending in endings})
        fault = draws.choice([name for name in faults for _ in range(_DIAGNOSED_WEIGHTS[name])])
        for options in (_with_fault(endings, fault), endings):
            world = sample.world_with(options, split)
            if world:
                return _Item(world, sample.plan, fallible_steps=tuple(steps))


def _locate(size: int, split: Split, draws: ItemDraws) -> _Item:
    """The claim is true of some world, whichever world is then shown."""
    thing, (world, _) = draws.choice(THINGS), random_world(size, split, draws)
    claimed = getattr(world, thing)
    if draws.balanced(2):
        world = _world_without(thing, claimed, size, split, draws)
    return _Item(world, claim=(thing, claimed))


def _world_without(thing: str, cell: Cell, size: int, split: Split, draws: Draws) -> World:
    """Half of the false claims are near misses."""
    farthest = draws.choice((1, size))
    while True:
        world, _ = random_world(size, split, draws)
        row, column = getattr(world, thing)
        if 0 < max(abs(row - cell[0]), abs(column - cell[1])) <= farthest:
            return world


def _plan(size: int, split: Split, draws: ItemDraws) -> _Item:
    return _Item(*random_world(size, split, draws))


_SAMPLERS = {"verify": _verify, "locate": _locate, "diagnose": _diagnose, "plan": _plan}


class KeyDoorSettings(PuzzleSettings):
    questions: ClassVar = dict.fromkeys(_SAMPLERS, "written")
    side_limits = 5, 15
    min_cell_px = 12

    task: Literal["keydoor"] = "keydoor"
    size: Sizes = (7,)
    question: Several[str] = ("verify",)

    def extent(self, combination: Combination) -> Extent:
        return Extent(combination.size + 1, combination.size + 1, MARGIN)

    def sample(
        self, combination: Combination, split: Split, frame: Frame, draws: ItemDraws
    ) -> KeyDoor:
        size, symmetry = combination.size, draws.choice(SYMMETRIES)
        item = _SAMPLERS[combination.question](size, split, draws)
        world = item.world.transformed(symmetry)
        return KeyDoor(
            rows=size,
            columns=size,
            question=combination.question,
            frame=frame,
            walls=tuple(sorted(world.walls)),
            things={thing: getattr(world, thing) for thing in THINGS},
            plan=transformed_plan(item.plan, symmetry),
            claim=item.claim and (item.claim[0], transformed(item.claim[1], symmetry, size)),
            fallible_steps=item.fallible_steps,
        )

    def render(self, puzzle_json: str) -> Example:
        puzzle = KeyDoor.from_json(puzzle_json)
        return example_of(
            self.task,
            puzzle,
            prompt=prompt_for(puzzle),
            image=draw_world(puzzle),
            target_image=None,
            target_text=answer_for(puzzle),
            reasoning=reasoning_for(puzzle),
        )


class KeyDoorTask(Task):
    settings = KeyDoorSettings
    description = (
        "Check, diagnose or write a plan that takes an agent through a locked door to its goal."
    )
    hand_tool = None
    verifier_version = 3
    facets = ("plan_length",)
    averaged = ("verify", "locate", "diagnose")

    def judge_text(self, example: Example, reply: str) -> Verdict:
        puzzle, said = KeyDoor.from_json(example.puzzle), self.read(example, reply)
        if said is None:
            return Verdict("no_answer", "unreadable", {})
        if isinstance(said, list):
            return _judge_plan(puzzle, said)
        outcome = puzzle.world.follow(puzzle.plan)
        if puzzle.question == "diagnose":
            truth = outcome.illegal_step or 0
            reason = "step_too_early" if said < truth else "step_too_late"
        elif puzzle.question == "locate":
            truth = puzzle.claim_holds
            reason = "false_claim_accepted" if said else "true_claim_denied"
        else:
            truth, reason = not outcome.fault, f"missed_{outcome.fault}" if said else "valid_denied"
        return Verdict(None, None, {}) if said == truth else Verdict("rule_violation", reason, {})

    def read(self, example: Example, reply: str) -> list[str] | int | None:
        puzzle = KeyDoor.from_json(example.puzzle)
        prompt = prompt_for(puzzle)  # a reward's example may have none
        if puzzle.claim:
            return read_claim(reply, *puzzle.claim, prompt)
        if puzzle.question == "plan":
            return read_moves(reply, prompt=prompt, start=puzzle.things["agent"])
        return (read_validity if puzzle.question == "verify" else read_step)(reply, prompt)

    def answer_pattern(self, example: Example) -> str:
        if example.question in _LABELS:
            return "|".join(_LABELS[example.question])
        return answer_forms.MOVES if example.question == "plan" else r"\d+"

    def chance(self, example: Example) -> float:
        if example.question == "plan":
            return _best_blind_plan_share(example.size)
        return 1 / len(_LABELS.get(example.question) or _fallible_steps(example))

    def guess(self, example: Example, draws: Draws) -> str:
        if example.question == "plan":
            _, plan = random_world(example.size, None, draws)
            return ", ".join(transformed_plan(plan, draws.choice(SYMMETRIES)))
        if example.question in _LABELS:
            return draws.choice(_LABELS[example.question])
        return str(draws.choice(_fallible_steps(example)))

    def traits(self, example: Example) -> Mapping[str, str | int]:
        plan = KeyDoor.from_json(example.puzzle).plan
        return {"plan_length": len(plan)} if plan else {}


def _fallible_steps(example: Example) -> tuple[int, ...]:
    return KeyDoor.from_json(example.puzzle).fallible_steps


def _judge_plan(puzzle: KeyDoor, plan: list[str]) -> Verdict:
    outcome = puzzle.world.follow(plan)
    if outcome.fault is None:
        return Verdict(None, None, {})
    failure: Failure = "rule_violation" if outcome.illegal_step else "incomplete"
    row, column = outcome.trail[-2 if outcome.fault == "off_grid" else -1]
    return Verdict(failure, outcome.fault, {}, puzzle.where((row + 1, column + 1)))


@lru_cache(maxsize=16)
def _best_blind_plan_share(size: int) -> float:
    """Estimated: the commonest plans of some worlds, tried on others."""
    draws = Draws("chance")
    samples = [random_world(size, None, draws) for _ in range(2 * _SAMPLED_WORLDS)]
    common = Counter(plan for _, plan in samples[:_SAMPLED_WORLDS]).most_common(_TRIED_PLANS)
    # A plan can suit a world in two of its eight orientations: as it is, and upside down.
    best = max(
        sum(
            not world.follow(transformed_plan(plan, symmetry)).fault
            for world, _ in samples[_SAMPLED_WORLDS:]
            for symmetry in (0, 1)
        )
        for plan, _ in common
    )
    return best / (_SAMPLED_WORLDS * len(SYMMETRIES))


def _named(cell: Cell) -> str:
    return f"R{cell[0] + 1}C{cell[1] + 1}"


def prompt_for(puzzle: KeyDoor) -> str:
    thing, cell = puzzle.claim or ("", (0, 0))
    question = _QUESTIONS[puzzle.question].format(
        plan=", ".join(puzzle.plan), thing=thing, cell=_named(cell)
    )
    return _GRID.format(puzzle.size) + question + ANSWER_ALONE


def answer_for(puzzle: KeyDoor) -> str:
    if puzzle.question == "locate":
        return "YES" if puzzle.claim_holds else "NO"
    outcome = puzzle.world.follow(puzzle.plan)
    return {
        "verify": "INVALID" if outcome.fault else "VALID",
        "diagnose": str(outcome.illegal_step),
        "plan": ", ".join(puzzle.plan),
    }[puzzle.question]


def reasoning_for(puzzle: KeyDoor) -> str:
    if puzzle.claim:
        thing, cell = puzzle.claim
        found = puzzle.things[thing]
        comparisons = (
            f"{name} {own + 1} against {said + 1}: {'the same' if own == said else 'different'}."
            for name, own, said in zip(("Row", "Column"), found, cell, strict=True)
        )
        return "\n".join([f"The {thing} is {thing[0].upper()}, at {_named(found)}.", *comparisons])
    places = ", ".join(f"the {thing} at {_named(puzzle.things[thing])}" for thing in THINGS)
    outcome, lines = puzzle.world.follow(puzzle.plan), [f"The picture shows {places}."]
    for step, (move, cell) in enumerate(zip(puzzle.plan, outcome.trail[1:], strict=False), start=1):
        if step == outcome.illegal_step:
            why = _ILLEGAL_STEPS[str(outcome.fault)]
            subject = "That" if outcome.fault == "off_grid" else _named(cell)
            lines.append(f"Step {step}: {move}. {subject} {why}: illegal.")
        else:
            first_visit = cell not in outcome.trail[:step]
            events = {puzzle.world.key: ", taking the key", puzzle.world.door: ", opening the door"}
            event = events.get(cell, "") if first_visit else ""
            lines.append(f"Step {step}: {move} to {_named(cell)}{event}.")
    if not outcome.illegal_step:
        lines.append(
            f"Every step is legal, and the last ends {'off' if outcome.fault else 'on'} G."
        )
    return "\n".join(lines)
