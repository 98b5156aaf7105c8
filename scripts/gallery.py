"""Writes docs/gallery.md and its pictures: examples of the questions and the styles.

python scripts/gallery.py [FOLDER]
"""

import sys
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

from visplan.common.files import write_text
from visplan.data.generated import GeneratedSet
from visplan.puzzles import Example
from visplan.puzzles.registry import TASKS, puzzle_settings

SIDE = 256
# What to show of a question. Any other gets one puzzle of size 5.
SHOWN: dict[tuple[str, str], list[dict[str, Any]]] = {
    ("maze", "solve"): [{"shape": "square,hexagon,triangle,circle"}],
    ("maze", "path"): [{"shape": "hexagon,circle", "size": 4}],
    ("queens", "solve"): [{"size": "6,12"}],
    ("tsp", "solve"): [{"size": "12,15,18"}],
    ("tsp", "tour"): [{"size": 8, "grid": 10}],
    ("frozenlake", "solve"): [
        {"size": 8, "min_moves": 9},
        {"size": "6,16", "min_moves": 9, "style": "diffthinker"},
    ],
    ("frozenlake", "path"): [{"size": 6, "min_moves": 6}],
    ("jigsaw", "position"): [
        {"size": 2, "source": "geometric"},
        *({"size": 3, "variant": variant} for variant in ("rotated", "blank", "noise")),
    ],
    ("jigsaw", "order"): [{"size": "2x3", "source": "document"}],
    ("jigsaw", "relation"): [{"size": 2, "seed": 1}],
    ("jigsaw", "rotation"): [{"size": 3, "source": "geometric"}],
    ("jigsaw", "mirror"): [{"size": 2, "source": "document", "seed": 2}],
    ("jigsaw", "restore"): [{"size": 3, "source": "geometric", "seed": 3}],
    ("sudoku", "solve"): [{"size": "4,6,9"}, {"size": 9, "givens": 30, "style": "diffthinker"}],
    ("sudoku", "grid"): [{"size": 4}],
    **{
        ("keydoor", question): [{"size": 7}]
        for question in ("verify", "locate", "diagnose", "plan")
    },
}
WITH_REASONING = {
    ("frozenlake", "path"),
    ("maze", "path"),
    ("queens", "solve"),
    ("jigsaw", "position"),
    ("keydoor", "verify"),
    ("tsp", "tour"),
    ("sudoku", "grid"),
}
_SHAPED = ("snaking", "straight", "tiny", "background")
STYLES: dict[tuple[str, str], list[dict[str, Any]]] = {
    ("maze", "printed"): [
        {"size": 8},
        {"size": "6x10", "marks": "arrows"},
        {"size": 6, "shape": "hexagon,circle"},
    ],
    ("maze", "blocks"): [
        {"size": 7, "marks": marks, "seed": seed}
        for seed, marks in enumerate(["cells", "gaps", "discs", "arrows"])
    ],
    ("maze", "mixed"): [{"size": 6, "shape": "square,hexagon,triangle,circle", "seed": 1}],
    **{
        ("queens", style): [{"size": 8, "regions": kind, "seed": seed} for kind in _SHAPED]
        for seed, style in enumerate(["game", "tiles", "mixed"])
    },
}


def examples_of(parts: list[dict[str, Any]], **shared: str) -> list[Example]:
    common: dict[str, Any] = {"size": 5, "count": 1, **shared}
    return [
        example
        for part in parts
        for example in GeneratedSet(puzzle_settings(common | part), "train")
    ]


def sheet_of(rows: list[list[Image.Image | None]]) -> Image.Image:
    pitch = SIDE + 12
    sheet = Image.new("RGB", (len(rows[0]) * pitch, len(rows) * pitch), "white")
    for row, pictures in enumerate(rows):
        for column, picture in enumerate(pictures):
            assert picture is not None
            small = ImageOps.pad(picture, (SIDE, SIDE), Image.Resampling.LANCZOS, "white")
            sheet.paste(small, (column * pitch, row * pitch))
    return sheet


def section(task: str, question: str, folder: Path) -> str:
    examples = examples_of(SHOWN.get((task, question), [{}]), task=task, question=question)
    first = examples[0]
    file = f"pictures/{task}-{question}.webp"
    paragraphs = [f"## {task}: `{question}`", f"![{task}, {question}]({file})", f"> {first.prompt}"]
    rows: list[list[Image.Image | None]] = [[example.image for example in examples]]
    if TASKS[task].form(question) == "drawn":
        rows.append([example.target_image for example in examples])
    else:
        paragraphs.append(f"Answer: `{first.target_text}`")
    if (task, question) in WITH_REASONING:
        paragraphs.append(f"Its reasoning:\n\n```text\n{first.reasoning}\n```")
    sheet_of(rows).save(folder / file, quality=80)
    return "\n\n".join(paragraphs) + "\n"


def style_section(task: str, style: str, folder: Path) -> str:
    examples = examples_of(STYLES[task, style], task=task, style=style)
    file = f"pictures/{task}-{style}.webp"
    rows: list[list[Image.Image | None]] = [[example.image for example in examples]]
    if task == "maze":
        rows.append([example.target_image for example in examples])
    sheet_of(rows).save(folder / file, quality=80)
    return f"### {task} with `--style {style}`\n\n![{task}, {style}]({file})\n"


def main(folder: Path) -> None:
    (folder / "pictures").mkdir(parents=True, exist_ok=True)
    opening = (
        "# Gallery\n\n`python scripts/gallery.py` writes this page. The text is that of each "
        "row's first picture, and drawn answers stand under their puzzles. "
        "Every question has a reasoning trace, and one is shown for each task.\n"
    )
    sections = [
        section(name, question, folder)
        for name, task in TASKS.items()
        for question in task.settings.questions
    ]
    regions = ", ".join(f"`{kind}`" for kind in _SHAPED)
    sections.append(
        "## Styles\n\nA maze's prompt names its ends as they are drawn. "
        f"From left to right, the boards' `--regions` are {regions}.\n"
    )
    sections += [style_section(task, style, folder) for task, style in STYLES]
    write_text(folder / "gallery.md", "\n".join([opening, *sections]))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "docs")
