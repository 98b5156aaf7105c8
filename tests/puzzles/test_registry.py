"""What holds for every task."""

import pytest

from tests.helpers import generated
from visplan.puzzles import verify
from visplan.puzzles.registry import TASKS


@pytest.mark.parametrize("task", TASKS)
def test_the_target_passes_the_puzzle_fails_and_every_metric_is_reported(task):
    for example in generated(task, size=5, count=3):
        verdict = verify(example, example.target_image)
        assert verdict.solved
        assert set(TASKS[task].metrics) <= set(verdict.metrics)
        assert not verify(example, example.image).solved
        assert TASKS[task].example(example.puzzle) == example
