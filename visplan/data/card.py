"""A dataset's card, whose header also tells `datasets.load_dataset` where each split is."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from visplan.common import files
from visplan.common.console import warn
from visplan.common.errors import UserError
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


def is_our_card(path: Path) -> bool:
    try:
        text = files.read_text(path)
    except UserError:
        return False
    return _SIGNATURE in text or _EARLIER_SIGNATURE in text


def update_card(path: Path, before: Splits, now: Splits) -> None:
    """In a card that the user has edited, only the files and the splits' sections change."""
    stored = files.read_text(path) if path.exists() else None
    text = stored and stored.replace(_EARLIER_SIGNATURE, _SIGNATURE)
    if text is None or text == _card(before):
        text = _card(now)
    else:
        text = _with_files(text, now, path)
        for split, description in now.items():
            new, old = _section(split, description), _section(split, before.get(split, description))
            if old in text:
                text = text.replace(old, new)
            elif new not in text and (old != new or f"\n## {split}\n" not in text):
                text += f"\n{new}"
    if text != stored:
        files.write_text(path, text)


def _config(splits: Splits) -> dict[str, Any]:
    listed = [{"split": split, "path": each["files"]} for split, each in splits.items()]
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
    settings = {key: value for key, value in description["settings"].items() if value is not None}
    listed = yaml.safe_dump(settings, sort_keys=False, default_flow_style=None)
    counts = "".join(f"| {name} | {rows} |\n" for name, rows in description["rows"].items())
    return (
        f"## {split}\n\n{sum(description['rows'].values())} rows, made by visplan "
        f"{description['visplan']} with these settings:\n\n```yaml\n{listed}```\n\n"
        f"| Puzzles | Rows |\n|---|---|\n{counts}"
    )


def _with_files(text: str, splits: Splits, path: Path) -> str:
    """The user's own keys, configs and splits in the header stay."""
    header = CARD_HEADER.match(text)
    if not (header and (found := _CONFIGS.search(text, *header.span(1)))):
        return text  # `datasets` then finds the splits by their folders
    try:
        configs = parse_yaml(found[0], str(path))["configs"]
        default = next(each for each in configs if each["config_name"] == "default")
        own = [each for each in default["data_files"] if each["split"] not in splits]
    except (UserError, TypeError, KeyError, StopIteration):
        warn(f"The header of {path} has no default config to update. List the new files in it.")
        return text
    if (listed := [*_config(splits)["data_files"], *own]) == default["data_files"]:
        return text
    default["data_files"] = listed
    comments = re.findall(r"(?:^| )(#.*\n)", found[0], re.MULTILINE)
    block = yaml.safe_dump({"configs": configs}, sort_keys=False, allow_unicode=True)
    return text[: found.start()] + "".join(comments) + block + text[found.end() :]
