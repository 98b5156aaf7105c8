"""Tasks: generate a puzzle, draw it, read an answer, verify. Nothing here knows a model."""

from visplan.puzzles.registry import verify
from visplan.puzzles.task import Example, Verdict

__all__ = ["Example", "Verdict", "verify"]
