"""Which of a dataset's files are wanted: those of one split, and perhaps of one config."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path, PurePath

from visplan.common.console import warn
from visplan.common.errors import UserError, suggestion
from visplan.common.hub import Configs, files_matching
from visplan.puzzles.settings import Split

SPLIT_WORDS: dict[str, Split] = {
    "train": "train",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "test": "test",
}


class MissingSplitError(UserError):
    """The data opens, but lacks the split that was asked for."""


def split_named_by(file: PurePath) -> Split | None:
    """The file's own name decides before its folders' names."""
    for part in reversed(file.parts):
        for word in reversed(re.findall(r"[a-z]+", part.lower())):
            if word in SPLIT_WORDS:
                return SPLIT_WORDS[word]
    return None


def choose_split(
    files: list[Path],
    split: Split | None,
    name: str,
    split_of: Callable[[Path], Split | None] = split_named_by,
) -> list[Path]:
    by_split = defaultdict(list)
    for file in files:
        by_split[split_of(file)].append(file)
    if list(by_split) == [None]:
        return files
    if split is None and len(by_split) == 1:
        if "train" in by_split:
            warn(f"{name} holds only training puzzles. Scores on them are not test results.")
        return files
    if (split or "test") not in by_split:
        present = " and ".join(sorted(filter(None, by_split)))
        raise MissingSplitError(
            f"{name} has no {split or 'test'} split, only {present}. "
            "Generate that split, or name the one to use with `split`."
        )
    if None in by_split:
        first, *others = by_split[None]
        more = f", and {len(others)} more" if others else ""
        warn(f"Only the {split or 'test'} split is read. No split is in the name of {first}{more}.")
    return by_split[split or "test"]


def files_of_config(
    files: Sequence[Path], config: str, listed: Configs, name: str
) -> dict[Path, Split | None]:
    """Returns a config's files with their splits. The card lists it, or it is a top folder."""
    if config in listed:
        names = {file.as_posix() for file in files}
        return {
            Path(match): split_named_by(Path(split)) or split_named_by(Path(match))
            for split, pattern in listed[config]
            for match in files_matching(pattern, names)
            if match in names
        }
    folders = {file.parts[0] for file in files if file.parts[1:]}
    if config not in folders:
        hint = suggestion(config, {*listed, *folders}) if listed or folders else "Leave it out."
        raise UserError(f"{name}: there is no config '{config}'. {hint}")
    return {file: split_named_by(file) for file in files if file.parts[0] == config}
