import hashlib
from collections import Counter

import pytest

from visplan.data import open_data
from visplan.puzzles import verify


@pytest.fixture(scope="module")
def mazes():
    return open_data("amaze-maze")


def test_amaze_maze_follows_the_protocol(mazes):
    counts = Counter((entry.shape, entry.size) for entry in mazes.entries)
    assert len(counts) == 4 * 14
    assert all(count == 50 for (_, size), count in counts.items() if size > 4)
    assert counts["triangle", 3] == 2
    assert len(set(mazes.puzzle_keys())) == len(mazes)
    assert mazes.equal_cells


def test_amaze_maze_is_frozen(mazes):
    """Published numbers rest on these puzzles and pixels."""
    pixels = hashlib.sha256()
    for example in (mazes[index] for index in range(0, len(mazes), 50)):
        pixels.update(example.image.tobytes() + example.target_image.tobytes())
        pixels.update(f"{example.prompt}{example.key}".encode())
        assert verify(example, example.target_image).solved
    assert len(mazes) == 2665
    assert (mazes.fingerprint(), pixels.hexdigest()[:16]) == (
        "847243d511d65f99",
        "640872ebcce847e3",
    )
