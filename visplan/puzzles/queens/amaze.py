"""Recovering a board from an AMAZE row."""

from collections.abc import Mapping
from typing import Any

from visplan.puzzles.frame import Frame
from visplan.puzzles.queens.puzzle import Queens, renumbered


def amaze_queens(sample: Mapping[str, Any], picture_size: tuple[int, int]) -> Queens:
    """The board fills the picture. Refuses a row whose own queens break the rules."""
    size, (width, height) = int(sample["n"]), picture_size
    if width != height:
        raise ValueError("its picture is not square")
    values = {
        "rows": size,
        "columns": size,
        "source": "amaze",
        "question": "solve",
        "frame": Frame(width, height, width / size, 0, 0),
        "regions": renumbered([region for row in sample["regions"] for region in row]),
        "solution": [column for _, column in sorted(sample["queens"])],
    }
    return Queens.parse(values, "its `sample_json` is wrong")
