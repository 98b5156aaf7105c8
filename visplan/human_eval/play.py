"""Participants' answers, kept as results like a model's."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from visplan.common import files
from visplan.common.answers import Answer, Form
from visplan.common.console import notice
from visplan.common.errors import UserError
from visplan.common.outputs import OutputFolder
from visplan.common.parallel import in_turns
from visplan.common.pictures import inlined
from visplan.common.seeds import Draws, digest
from visplan.data.prompting import PromptFormat
from visplan.data.sets import JoinedSet, PuzzleSet, Subset
from visplan.evaluation import results, writing
from visplan.evaluation.records import Record, judged, only, save_answer
from visplan.human_eval.participants import Participants
from visplan.human_eval.server import Person, Submission
from visplan.models.interface import Reply
from visplan.puzzles.example import Example
from visplan.puzzles.registry import all_tasks, task_named
from visplan.puzzles.task import DrawnTask
from visplan.reports.page import present

VIEWS = "views.jsonl"

_PICTURE_PX = 1400  # the longer side of what is sent to the page
_WORK = {"points", "text", "think_seconds", "draw_seconds"}
_NOT_SHOWN = "That answer was not saved, because that puzzle is not your next one."
_ANSWERED = (
    "That answer was not saved, because your code had already answered that puzzle, perhaps in "
    "another window. The first answer stands."
)


def playable(puzzles: PuzzleSet) -> PuzzleSet:
    """Those whose task has a tool for people, each asked in the form that its tool gives."""
    by_form: dict[Form, list[int]] = defaultdict(list)
    for index, entry in enumerate(puzzles.entries):
        tool = task_named(entry.task).hand_tool
        if tool:
            by_form["written" if tool == "text" else "drawn"].append(index)
    if not by_form:
        tasks = ", ".join(name for name, task in all_tasks().items() if task.hand_tool)
        raise UserError(f"{puzzles.name} has no puzzles of a task that can be played: {tasks}.")
    parts = [
        PromptFormat(form).puzzles(Subset(puzzles, some) if len(some) < len(puzzles) else puzzles)
        for form, some in by_form.items()
    ]
    return JoinedSet(parts, puzzles.name) if parts[1:] else parts[0]


class PlaySession:
    mode = "play"

    def __init__(self, puzzles: PuzzleSet, out: Path, count: int | None) -> None:
        self._puzzles, self.out, self._count = puzzles, out, count
        model = {"name": "people", "digest": "people", "people": True}
        manifest = {"model": model, **writing.describe_data(puzzles), "k": 1}
        try:
            self._records = writing.open_results(out, manifest, puzzles)
        except writing.OtherResultsError as error:
            # People's answers cannot be made again, so nothing offers to replace them.
            raise error.advising("Choose another --out.") from None
        writing.begin_writing(out, manifest, self._records)
        self.identity = digest(*(entry.id for entry in puzzles.entries))
        self._participants = Participants((r["participant"], r["group"]) for r in self._records)
        self._views: Counter[tuple[str, str]] = Counter()
        self._work: dict[tuple[str, str], dict[str, Any]] = {}
        self._log = OutputFolder(out).reserve(VIEWS)
        events = files.read_json_lines(self._log)
        files.write_json_lines(self._log, events)  # without a last line that a crash cut short
        for event in events:
            self._apply(event)

    def _apply(self, event: dict[str, Any]) -> None:
        """An event is a puzzle being shown, or the work that has been done on it so far."""
        place = self._participants.code_of(event["participant"]), event["id"]
        if "work" not in event:
            self._views[place] += 1
        elif _progress(event["work"]) >= _progress(self._work.get(place, event["work"])):
            self._work[place] = event["work"]

    def _note(self, code: str, index: int, **more: object) -> None:
        event = {"participant": code, "id": self._puzzles.entries[index].id, **more}
        files.append_json_lines(self._log, [event])
        self._apply(event)

    def _answers_of(self, code: str) -> dict[str, Record]:
        code_of = self._participants.code_of
        return {r["id"]: r for r in self._records if code_of(r["participant"]) == code}

    def _left_for(self, code: str) -> tuple[list[int], int]:
        """Returns the puzzles that a person has yet to answer, and how many they get in all.

        Shapes and sizes take turns, so that stopping early favours none.
        """
        kinds = defaultdict(list)
        for index in Draws("play", code).permutation(len(self._puzzles)):
            kinds[self._puzzles.entries[index][1:]].append(index)
        order, done = in_turns(kinds.values())[: self._count], self._answers_of(code)
        return [n for n in order if self._puzzles.entries[n].id not in done], len(order)

    def next_for(self, person: Person) -> dict[str, Any]:
        code = self._participants.code_of(person.participant)
        left, total = self._left_for(code)
        progress = {"done": total - len(left), "total": total} | self._participants.greeting(person)
        if not left:
            return progress
        example = self._puzzles[left[0]]
        picture = inlined(example.image, _PICTURE_PX, lossless=True)
        task = task_named(example.task)
        tool = {"tool": task.hand_tool, **task.hand_tool_options(example)}
        work = {"work": self._work[code, example.id]} if (code, example.id) in self._work else {}
        self._note(code, left[0])
        return progress | {"item": left[0], "picture": picture, **tool, **work}

    def keep(self, unfinished: Submission) -> None:
        code = self._participants.code_of(unfinished.participant)
        if [unfinished.item] == self._left_for(code)[0][:1]:
            self._note(code, unfinished.item, work=unfinished.model_dump(include=_WORK))

    def submit(self, submission: Submission) -> str | None:
        code = self._participants.code_of(submission.participant)
        if submission.item >= len(self._puzzles):
            return _NOT_SHOWN
        puzzle_id = self._puzzles.entries[submission.item].id
        think, draw = round(submission.think_seconds, 3), round(submission.draw_seconds, 3)
        times = {"think_seconds": think, "draw_seconds": draw}
        earlier = self._answers_of(code).get(puzzle_id)
        if earlier:
            # The page sends an answer again if it never heard that it had been saved.
            return None if only(earlier, *times) == times else _ANSWERED
        # An answer that waited for a restart still counts if --count has been lowered since.
        views = self._views[code, puzzle_id]
        if not views and [submission.item] != self._left_for(code)[0][:1]:
            return _NOT_SHOWN

        example = self._puzzles[submission.item]
        attempt = sum(record["id"] == example.id for record in self._records)
        reply = Reply(_answer_of(example, submission), usage={"seconds": round(think + draw, 3)})
        record = judged(example, attempt, reply) | save_answer(reply, example, attempt, self.out)
        record |= times | {"participant": code, "group": self._participants.enrol(submission)[1]}
        record |= {"views": max(1, views), "gave_up": submission.gave_up}
        # The page deletes its copy on hearing that it is saved, so it must outlast a power cut.
        if "file" in record:
            files.sync(self.out / record["file"])
        files.append_json_lines(self.out / results.RECORDS, [record])
        self._records.append(record)
        files.sync(self.out / results.RECORDS)
        return None

    def close(self) -> None:
        if not self._records:
            notice("No answer has been saved yet.")
            return
        writing.finish(self.out, self._puzzles, 1)
        present(self.out, self._puzzles)
        # Nobody can skip a puzzle, but a person who stops leaves the last one open.
        code_of = self._participants.code_of
        answered = {(code_of(record["participant"]), record["id"]) for record in self._records}
        still_open = sorted(code for code, _ in self._views.keys() - answered)
        if still_open:
            notice(
                f"Puzzles that were shown but not answered are not in the score: {len(still_open)}"
                f" ({', '.join(still_open)}). Run the same command again to go on, and to receive "
                "any answer that is waiting in a browser."
            )


def _progress(work: dict[str, Any]) -> tuple[int, float, float]:
    """Orders copies of work, so that neither a late request nor an idle window undoes any."""
    return len(work["points"]), work["draw_seconds"], work["think_seconds"]


def _answer_of(example: Example, submission: Submission) -> Answer:
    task, (width, height) = task_named(example.task), example.image.size
    if task.hand_tool == "text" or not isinstance(task, DrawnTask):
        return submission.text
    if not submission.points:
        return example.image
    return task.draw_by_hand(example, [(x * width, y * height) for x, y in submission.points])
