"""A dataset's card, whose header also tells `datasets.load_dataset` where each split is."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from visplan.common import files
from visplan.common.console import warn
from visplan.common.errors import UserError
from visplan.common.publishing import is_private_path, without_paths
from visplan.common.yaml_text import CARD_HEADER, parse_yaml
from visplan.puzzles.registry import all_tasks

CARD = "README.md"

Splits = Mapping[str, Mapping[str, Any]]  # each split's description, with its `files`

_SIGNATURE = "<!-- `visplan generate` adds each split to this card, and keeps your own notes. -->"
_EARLIER_SIGNATURE = "<!-- `visplan generate` rewrites this card whenever it adds a split. -->"
_BODY = """\
# Visual puzzles from visplan

Each row is a puzzle (`image`, `prompt`), its answer (`target_image`, `target_text`,
`reasoning`, each null where there is no such form) and what its verifier needs (`puzzle`).
Show a model `image` and `prompt` only. `key` is the same for a puzzle's rotations and mirror
images, and no key is in two splits, whatever the seeds.

Load it with `datasets.load_dataset`, or pass it as `--data` to `visplan eval` or `visplan score`.
"""
_CONFIGS = re.compile(r"^configs:.*\n(?:[- ].*\n)*", re.MULTILINE)


def files_of(split: str, description: Mapping[str, Any]) -> list[str]:
    """Returns the paths of a split's parquet files within the dataset's folder."""
    return [f"{split}/{name}" for name in description["files"]]


def is_our_card(path: Path) -> bool:
    try:
        text = files.read_text(path)
    except UserError:
        return False
    return _SIGNATURE in text or _EARLIER_SIGNATURE in text


def update_card(path: Path, before: Splits, now: Splits) -> None:
    text = card_text(path, before, now)
    if not path.exists() or text != files.read_text(path):
        files.write_text(path, text)


def card_text(path: Path, before: Splits, now: Splits, own_splits: bool = True) -> str:
    """Returns the card for the splits `now`, given those that the stored card describes.

    In a card that the user has edited, only the files and the splits' sections change. Without
    `own_splits`, the header drops those that visplan did not write, as an upload lacks their files.
    """
    public_before, public_now = without_paths(dict(before)), without_paths(dict(now))
    if not path.exists():
        return _card(public_now)
    text = files.read_text(path).replace(_EARLIER_SIGNATURE, _SIGNATURE)
    for description in before.values():
        text = _without_paths(text, description["settings"])
    if text == _card(public_before):
        return _card(public_now)
    text = _with_files(text, now, path, own_splits)
    for split, description in public_now.items():
        new = _section(split, description)
        old = _section(split, public_before.get(split, description))
        if old in text:
            text = text.replace(old, new)
        elif new not in text and (old != new or f"\n## {split}\n" not in text):
            text += f"\n{new}"
    return text


def _without_paths(text: str, settings: Mapping[str, Any]) -> str:
    """An earlier release's card has the whole path of a folder of pictures."""
    text = text.replace(_as_yaml(settings), _as_yaml(without_paths(settings)))
    for value in settings.values():  # for settings that the user has edited since
        for each in value if isinstance(value, list) else [value]:
            if is_private_path(each):
                text = text.replace(each, without_paths(each))
    return text


def _as_yaml(settings: Mapping[str, Any]) -> str:
    given = {key: value for key, value in settings.items() if value is not None}
    return yaml.safe_dump(given, sort_keys=False, default_flow_style=None)


def _config(splits: Splits) -> dict[str, Any]:
    listed = [{"split": split, "path": files_of(split, splits[split])} for split in splits]
    return {"config_name": "default", "data_files": listed}


def _card(splits: Splits) -> str:
    from huggingface_hub import DatasetCardData

    known = all_tasks()
    tasks = sorted({description["settings"]["task"] for description in splits.values()})
    header = DatasetCardData(
        task_categories=["image-to-image", "image-text-to-text"],
        tags=["visplan", "synthetic", *tasks],
        configs=[_config(splits)],
    )
    parts = [f"---\n{header.to_yaml()}\n---\n{_SIGNATURE}\n", _BODY]
    parts += [f"`{name}`: {known[name].description}\n" for name in tasks if name in known]
    return "\n".join([*parts, *(_section(*each) for each in splits.items())])


def _section(split: str, description: Mapping[str, Any]) -> str:
    listed = _as_yaml(description["settings"])
    counts = "".join(f"| {name} | {rows} |\n" for name, rows in description["rows"].items())
    return (
        f"## {split}\n\n{sum(description['rows'].values())} rows, made by visplan "
        f"{description['visplan']} with these settings:\n\n```yaml\n{listed}```\n\n"
        f"| Puzzles | Rows |\n|---|---|\n{counts}"
    )


def _with_files(text: str, splits: Splits, path: Path, own_splits: bool) -> str:
    """The user's own keys and configs in the header stay."""
    header = CARD_HEADER.match(text)
    found = _CONFIGS.search(text, *header.span(1)) if header else None
    if found is None:
        return text  # `datasets` then finds the splits by their folders
    try:
        configs = parse_yaml(found[0], str(path))["configs"]
        default = next(each for each in configs if each["config_name"] == "default")
        own = [each for each in default["data_files"] if each["split"] not in splits]
    except (UserError, TypeError, KeyError, StopIteration):
        warn(f"The header of {path} has no default config to update. List the new files in it.")
        return text
    listed = _config(splits)["data_files"]
    if own_splits:
        listed += own
    if listed == default["data_files"]:
        return text
    default["data_files"] = listed
    comments = re.findall(r"(?:^| )(#.*\n)", found[0], re.MULTILINE)
    block = yaml.safe_dump({"configs": configs}, sort_keys=False, allow_unicode=True)
    return text[: found.start()] + "".join(comments) + block + text[found.end() :]
