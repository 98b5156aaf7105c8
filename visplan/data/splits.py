"""Which of a dataset's files are wanted: those of one split, and perhaps of one config."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from fnmatch import fnmatch
from pathlib import Path, PurePath
from typing import Any

from visplan.common.console import warn
from visplan.common.errors import UserError, suggestion
from visplan.common.yaml_text import card_header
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
        warn(f"Left out {by_split[None][0]}, whose name does not say which split it is.")
    return by_split[split or "test"]


def files_of_config(
    files: Sequence[Path], config: str, card: Path, name: str
) -> dict[Path, Split | None]:
    """Each with its split. A config is one that the dataset's card lists, or else a top folder."""
    listed = _configs_in(card)
    if config in listed:
        return {
            file: split_named_by(Path(split)) or split_named_by(file)
            for split, pattern in listed[config]
            for file in files
            if fnmatch(file.as_posix(), pattern)
            or fnmatch(file.as_posix(), pattern.replace("**/", ""))
        }
    folders = {file.parts[0] for file in files if file.parts[1:]}
    if config not in folders:
        hint = suggestion(config, {*listed, *folders}) if listed or folders else "Leave it out."
        raise UserError(f"{name}: there is no config '{config}'. {hint}")
    return {file: split_named_by(file) for file in files if file.parts[0] == config}


def _configs_in(card: Path) -> dict[str, list[tuple[str, str]]]:
    """For each config, its splits' names with their patterns of files."""

    def listed(value: Any) -> list[Any]:
        return value if isinstance(value, list) else [value]

    configs = defaultdict(list)
    try:
        for config in card_header(card).get("configs", ()):
            for entry in listed(config.get("data_files", "*")):
                split, paths = (
                    ("", entry) if isinstance(entry, str) else (entry["split"], entry["path"])
                )
                for path in listed(paths):
                    pattern = Path(config.get("data_dir", ""), path).as_posix()
                    configs[str(config["config_name"])].append((str(split), pattern))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"The `configs` in the header of {card} are damaged: {error}.") from error
    return configs
