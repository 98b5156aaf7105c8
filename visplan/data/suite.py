"""Finding the test folders in a clone of DiffThinker's repository."""

import re
from pathlib import Path

from visplan.data import diffthinker, vispuzzle

REPOSITORY = "github.com/lcqysl/DiffThinker"

_FOLDERS = ("*/*_test/", "*/VSP/maps/level[0-9]*/")


def suite_folders(root: Path) -> dict[str, Path]:
    """Returns the test folders by the names that their results get, or nothing for other data.

    Beside the authors' folders, one that `visplan generate` wrote counts too.
    """
    found = [folder for pattern in _FOLDERS for folder in sorted(root.glob(pattern), key=_by_size)]
    theirs = [each for each in found if diffthinker.tasks_in(each) or vispuzzle.holds_puzzles(each)]
    if not theirs:
        return {}
    generated = set()
    for file in root.rglob("*.parquet"):
        holders = set(file.parents).intersection(found)
        if not holders:  # a dataset, which some of their folders were copied into
            return {}
        generated |= holders
    return {
        "-".join(folder.relative_to(root).parts): folder
        for folder in found
        if folder in theirs or folder in generated
    }


def _by_size(folder: Path) -> str:
    """Returns a key that sorts 8_test before 16_test."""
    return re.sub(r"\d+", lambda number: number[0].zfill(4), folder.as_posix())
