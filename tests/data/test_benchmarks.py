import hashlib
from collections import Counter

import pytest

from visplan.data import open_data
from visplan.data.generated import BENCHMARKS
from visplan.puzzles import verify


def hashes(puzzles, every=50):
    pixels = hashlib.sha256()
    for example in (puzzles[index] for index in range(0, len(puzzles), every)):
        pixels.update(example.image.tobytes() + example.target_image.tobytes())
        pixels.update(f"{example.prompt}{example.key}".encode())
        assert verify(example, example.target_image).solved
    return puzzles.fingerprint(), pixels.hexdigest()[:16]


def test_the_first_mazes_of_amaze_maze_are_frozen(monkeypatch):
    """The next test has all of them."""
    fewer = [values | {"count": 2} for values in BENCHMARKS["amaze-maze"]]
    monkeypatch.setitem(BENCHMARKS, "amaze-maze", fewer)
    mazes = open_data("amaze-maze")
    assert (len(mazes), hashes(mazes, every=5)) == (112, ("bef585acd6b18eec", "1dd70e02d4cc5e0f"))


@pytest.mark.slow
def test_amaze_maze_follows_the_protocol_and_is_frozen():
    """Published numbers rest on these puzzles and pixels."""
    mazes = open_data("amaze-maze")
    counts = Counter((entry.shape, entry.size) for entry in mazes.entries)
    assert len(counts) == 4 * 14
    assert all(count == 50 for (_, size), count in counts.items() if size > 4)
    assert counts["triangle", 3] == 2
    assert len(set(mazes.puzzle_keys())) == len(mazes)
    assert mazes.equal_cells
    assert (len(mazes), hashes(mazes)) == (2665, ("847243d511d65f99", "640872ebcce847e3"))


def test_amaze_queens_follows_the_protocol_and_is_frozen():
    boards = open_data("amaze-queens")
    assert Counter(entry.size for entry in boards.entries) == dict.fromkeys(range(4, 11), 50)
    assert hashes(boards) == ("6b45e58ba94acf21", "d73fc64e255dd538")


def test_the_jigsaw_benchmark_is_frozen():
    jigsaws = open_data("jigsaw-bench")
    assert Counter(entry.size for entry in jigsaws.entries) == dict.fromkeys(range(2, 6), 50)
    assert jigsaws.equal_cells
    assert hashes(jigsaws) == ("fe64081589c07f9f", "a9d176120d4c5355")


def test_the_keydoor_benchmark_is_frozen():
    worlds = open_data("keydoor-bench")
    counts = Counter((entry.question, entry.size) for entry in worlds.entries)
    assert (len(counts), set(counts.values())) == (4 * 3, {50})
    # Their pictures hold letters, whose pixels depend on FreeType's version.
    assert worlds.fingerprint() == "9e4ace96f4ab3644"
    assert all(verify(worlds[i], worlds[i].target_text).solved for i in range(0, 600, 50))
