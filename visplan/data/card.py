"""The dataset card, whose header also tells `datasets.load_dataset` where each split is."""

from pathlib import Path

import yaml

from visplan.common.files import read_json, read_text, write_text
from visplan.puzzles.splits import SPLITS

DESCRIPTION = "split.json"

_SIGNATURE = "<!-- `visplan generate` rewrites this card whenever it adds a split. -->"
_BODY = """\
# Visual puzzles from visplan

Each row is a puzzle (`image`, `prompt`), its answer (`target_image`, `target_text`,
`reasoning`, each null where there is no such form) and what its verifier needs (`puzzle`).
Show a model `image` and `prompt` only. `key` is the same for a puzzle's rotations and mirror
images, and no key is in two splits, whatever the seeds.

Load it with `datasets.load_dataset`, or pass it as `--data` to `visplan eval` or `visplan score`.
"""


def is_our_card(path: Path) -> bool:
    return _SIGNATURE in read_text(path)


def write_card(folder: Path) -> None:
    splits = {s: read_json(folder / s / DESCRIPTION) for s in SPLITS if (folder / s).is_dir()}
    files = [
        {"split": s, "path": sorted(f"{s}/{file.name}" for file in (folder / s).glob("*.parquet"))}
        for s in splits
    ]
    tasks = sorted({description["settings"]["task"] for description in splits.values()})
    header = {
        "task_categories": ["image-to-image", "image-text-to-text"],
        "tags": ["visplan", "synthetic", *tasks],
        "configs": [{"config_name": "default", "data_files": files}],
    }
    parts = [f"---\n{yaml.safe_dump(header, sort_keys=False)}---\n{_SIGNATURE}\n", _BODY]
    for split, description in splits.items():
        settings = {k: v for k, v in description["settings"].items() if v is not None}
        listed = yaml.safe_dump(settings, sort_keys=False, default_flow_style=None)
        counts = "".join(f"| {name} | {rows} |\n" for name, rows in description["rows"].items())
        parts += [
            f"## {split}\n\n{sum(description['rows'].values())} rows, made by visplan "
            f"{description['visplan']} with these settings:\n\n```yaml\n{listed}```\n",
            f"| Puzzles | Rows |\n|---|---|\n{counts}",
        ]
    write_text(folder / "README.md", "\n".join(parts))
