"""Which files make up a folder that `visplan generate` wrote. No other file in it is data."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from visplan.common.errors import UserError, check_format
from visplan.common.files import read_json
from visplan.common.hub import card_configs, files_matching
from visplan.common.seeds import digest
from visplan.data.card import CARD, Splits, files_of, is_our_card
from visplan.data.parquet import FORMAT
from visplan.puzzles.settings import SPLITS

DESCRIPTION = "split.json"
ROWS_IN_A_FILE = 8192
LISTS = [CARD, DESCRIPTION, f"*/{CARD}", f"*/{DESCRIPTION}"]  # patterns of the files that list data

_OUR_NAME = re.compile(rf"({'|'.join(SPLITS)})-[0-9a-f]{{8}}-\d{{5}}\.parquet")


def file_name(split: str, settings: Mapping[str, Any], number: int) -> str:
    """`datasets` caches by file name, so other settings must give other names."""
    return f"{split}-{digest(str(settings), FORMAT)[:8]}-{number:05}.parquet"


def may_be_generated(names: Collection[str]) -> bool:
    """Returns whether a repository with these files is worth fetching its `LISTS` for."""
    return any(_OUR_NAME.fullmatch(Path(name).name) for name in names)


def stored_splits(folder: Path) -> Splits:
    """Returns the description of each whole split in a dataset's folder."""
    found = {split: _read_description(folder / split) for split in SPLITS}
    return {split: description for split, description in found.items() if description}


def _read_description(folder: Path) -> dict[str, Any] | None:
    """Returns a split's split.json with its `files`, or None if visplan wrote none there."""
    try:
        stored = read_json(folder / DESCRIPTION)
    except UserError:
        return None
    if not {"visplan", "settings", "rows"} <= stored.keys():
        return None
    check_format(stored.get("format"), FORMAT, str(folder))
    try:
        names = stored["files"] if "files" in stored else _implied_files(folder, stored)
        is_sound = all(Path(name).name == name and name.endswith(".parquet") for name in names)
    except (TypeError, AttributeError):
        is_sound = False
    if not is_sound:
        raise UserError(f"{folder / DESCRIPTION} is damaged. Copy or generate the split again.")
    return stored | {"files": names}


def _implied_files(folder: Path, stored: Mapping[str, Any]) -> list[str]:
    """An earlier release lists no files, but their names follow from its settings and rows."""
    settings = stored["settings"]
    found = (split for split in SPLITS if (folder / file_name(split, settings, 0)).exists())
    split = next(found, folder.resolve().name)
    count = math.ceil(sum(stored["rows"].values()) / ROWS_IN_A_FILE)
    names = [file_name(split, settings, number) for number in range(count)]
    if any((folder / name).exists() for name in names):
        return names

    # Once the settings have been edited, say to hide a path, only the card still has the names.
    paths = [Path(path) for listed, path in _entries_in_card(folder.parent) if listed == split]
    in_card = [path.name for path in paths if _OUR_NAME.fullmatch(path.name)]
    return in_card if len(in_card) == count else names


def without_strays(root: Path, names: Collection[str]) -> list[str]:
    """Returns the files below `root`, with each generated folder's own list in place of its files.

    A listed file that is missing is returned too. `root` needs to hold only the `LISTS`.
    """
    listed = _listed_files(root, set(names))
    if listed is not None:
        return listed
    kept = []
    by_subfolder = defaultdict(list)
    for name in names:
        subfolder, slash, rest = name.partition("/")
        if slash:
            by_subfolder[subfolder].append(rest)
        else:
            kept.append(name)
    for subfolder, inner in by_subfolder.items():
        kept += [f"{subfolder}/{name}" for name in without_strays(root / subfolder, inner)]
    return kept


def _listed_files(folder: Path, present: set[str]) -> list[str] | None:
    """Returns None unless visplan generated this dataset, or this one split of a dataset."""
    description = _read_description(folder)
    if description:
        return list(description["files"])
    by_split = _files_in_card(folder, present)
    for split, stored in stored_splits(folder).items():
        by_split[split] = files_of(split, stored)
    if not by_split:
        return None
    return [name for names in by_split.values() for name in names]


def _files_in_card(folder: Path, present: set[str]) -> dict[str, list[str]]:
    """The card stands in for a missing split.json, and lists any splits of the user's own."""
    by_split: dict[str, list[str]] = defaultdict(list)
    for split, pattern in _entries_in_card(folder):
        by_split[split] += files_matching(pattern, present)
    subfolders = {name.partition("/")[0] for name in present}
    # A split whose whole folder was deleted is gone, though the card still lists it.
    return {
        split: names
        for split, names in by_split.items()
        if split in subfolders or present.intersection(names)
    }


def _entries_in_card(folder: Path) -> list[tuple[str, str]]:
    """Returns each split's name with a pattern of its files, if our card's header can be read."""
    try:
        configs = card_configs(folder / CARD) if is_our_card(folder / CARD) else {}
    except UserError:
        return []
    return configs.get("default", [])
