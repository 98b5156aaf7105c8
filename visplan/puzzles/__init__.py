"""Tasks: generate a puzzle, draw it, read an answer, verify. Nothing here knows a model."""

from visplan.puzzles.example import Example, Verdict
from visplan.puzzles.registry import verify

__all__ = ["Example", "Verdict", "verify"]
