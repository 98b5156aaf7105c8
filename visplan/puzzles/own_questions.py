"""Questions that a user brings, with their answers. They are only judged, never generated."""

import json

from visplan.common.answers import Form
from visplan.common.content import picture_digest
from visplan.common.seeds import Draws
from visplan.puzzles.example import Example, Verdict
from visplan.puzzles.replies.phrases import literal, plain, read_phrases
from visplan.puzzles.task import SOURCE_PICTURE, Task

__all__ = ["NAME", "OwnQuestions", "plain"]

NAME = "questions"


class OwnQuestions(Task):
    """The answer that a reply commits to must be one of those accepted."""

    hand_tool = None
    verifier_version = 3

    def form(self, question: str) -> Form:
        return "written"

    def judge_text(self, example: Example, reply: str) -> Verdict:
        accepted = {plain(answer) for answer in json.loads(example.puzzle)["answers"]}
        spellings = read_phrases(reply, example.prompt)
        # An accepted answer may itself be a refusal or a long sentence. It then matches as it is.
        if accepted & {*spellings, literal(reply)}:
            return Verdict(None, None, {})
        if not spellings:
            return Verdict("no_answer", "unreadable", {})
        return Verdict("rule_violation", "wrong_answer", {})

    def read(self, example: Example, reply: str) -> str | None:
        return next(iter(read_phrases(reply, example.prompt)), None)

    def answer_pattern(self, example: Example) -> str:
        """Any spelling will do, but an object that holds the answer is not the answer alone."""
        return r'(?s)(?!\{\s*").+'

    def chance(self, example: Example) -> float:
        return float(json.loads(example.puzzle)["chance"])

    def traits(self, example: Example) -> dict[str, str]:
        return {SOURCE_PICTURE: picture_digest(example.image)}

    def guess(self, example: Example, draws: Draws) -> str:
        return str(json.loads(example.puzzle)["commonest"])
