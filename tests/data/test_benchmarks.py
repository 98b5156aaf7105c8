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


def test_amaze_queens_follows_the_protocol():
    assert Counter(it.size for it in open_data("amaze-queens").entries) == dict.fromkeys(
        range(4, 11), 50
    )


def hashes(puzzles):
    pixels = hashlib.sha256()
    for example in (puzzles[index] for index in range(0, len(puzzles), 50)):
        pixels.update(example.image.tobytes() + example.target_image.tobytes())
        pixels.update(f"{example.prompt}{example.key}".encode())
        assert verify(example, example.target_image).solved
    return puzzles.fingerprint(), pixels.hexdigest()[:16]


def test_the_benchmarks_are_frozen(mazes):
    """Published numbers rest on these puzzles and pixels."""
    assert (len(mazes), hashes(mazes)) == (2665, ("847243d511d65f99", "640872ebcce847e3"))
    assert hashes(open_data("amaze-queens")) == ("6b45e58ba94acf21", "d73fc64e255dd538")
