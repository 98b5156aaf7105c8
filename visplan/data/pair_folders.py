"""Pairs that are matched by their files' names, in parallel folders or in a single one."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

from visplan.common.console import notice
from visplan.common.errors import UserError
from visplan.common.files import read_text
from visplan.common.lists import column_name
from visplan.common.pictures import picture_endings
from visplan.data.pair_sources import ListedPairs, PairLayout, check_count, first_row, listed_pairs
from visplan.data.pairs import PairSource
from visplan.data.splits import SPLIT_WORDS, choose_split, split_named_by
from visplan.puzzles.settings import Split

# `images/` holds the inputs, except beside `control/`: other trainers call their targets that.
_IMAGES = r"images?|image_dir"
_CONTROL = r"(controls?|control_dir|control_images|reference_images)(_?\d+|_[a-z])?"
_FOLDER_PATTERNS = {
    "image": (_IMAGES, _CONTROL, "input", "source"),
    "prompt": ("prompt", "prompts", "captions"),
    "target_image": ("target_image", "target", "output", "targets", "edited_images"),
    "target_text": ("target_text", "answer", "answers"),
}
_TARGET_SUFFIXES = ("_solution", "_target", "_output", "_after")
_INPUT_SUFFIX = re.compile(r"(?P<name>.+)_(?:(?P<number>\d+)|control|input|source|before)")
_PICTURE_ENDINGS = picture_endings() | {".heic"}  # listed, so that it is reported
_SKIPPED_FOLDERS = ("__MACOSX", "_controls")  # ai-toolkit caches depth maps in the second
_LIST_ENDINGS = (".csv", ".json", ".jsonl")
_MOST_NAMED = 10

# From a file's path within its folder, without the ending, to its whole path. That is a string,
# because millions of Path objects would take gigabytes.
Files = dict[str, str]


def folder_of_pairs(root: Path, split: Split | None, columns: Mapping[str, str]) -> Path | None:
    """Returns the folder itself, or the split's within it, if that holds pairs."""

    def find(holds_pairs: Callable[[Path], bool]) -> Path | None:
        if holds_pairs(root):
            return root
        inner = [Path(word) for word in SPLIT_WORDS if holds_pairs(root / word)]
        return root / choose_split(inner, split, str(root))[0] if inner else None

    def implies_targets(folder: Path) -> bool:
        if columns:
            return bool(_targets_beside_controls(folder, columns))
        has_two_folders = len(_subfolders(folder, "image", columns)) > 1
        return has_two_folders or bool(_metadata_lists(folder) or _target_suffix(folder))

    # A dataset's pictures may lie in any way, and only its table says which belong together.
    named = find(lambda folder: _has_target_folder(folder, columns))
    return named or (None if _is_dataset(root) else find(implies_targets))


def folder_pairs(root: Path, split: Split | None, layout: PairLayout) -> PairSource:
    """Returns the pairs of a folder that `folder_of_pairs` found."""
    if layout.columns or _has_target_folder(root, {}):
        return _parallel_pairs(root, layout)
    lists = _metadata_lists(root)
    if len(lists) > 1:
        names = " and ".join(path.name for path in lists)
        raise UserError(f"{root} holds the lists {names}. Give the path of one as `source`.")
    if lists:
        return listed_pairs(lists[0], split, layout)
    if _target_suffix(root):
        return _single_folder_pairs(root, layout)
    return _parallel_pairs(root, layout)


def has_own_prompts(folder: Path) -> bool:
    """Tells a user's pairs from DiffThinker's puzzles, whose text files hold only numbers."""
    if _subfolders(folder, "prompt", {}):
        return True
    solution = min(folder.glob("*_solution.png"), default=None)
    if solution is None:
        return False
    beside = folder / solution.name.replace("_solution.png", ".txt")
    return beside.is_file() and _is_prose(read_text(beside))


def _has_target_folder(root: Path, columns: Mapping[str, str]) -> bool:
    has_targets = any(_subfolders(root, role, columns) for role in ("target_image", "target_text"))
    return has_targets and bool(_subfolders(root, "image", columns))


def _subfolders(root: Path, role: str, columns: Mapping[str, str]) -> list[Path]:
    """Returns the folders whose names fit one of our columns, the most usual name first."""
    if role in columns:
        return [root / columns[role]] if (root / columns[role]).is_dir() else []
    taken = {root / name for name in columns.values()}
    free = [folder for folder in sorted(root.glob("*/")) if folder not in taken]
    return [
        folder for pattern in _FOLDER_PATTERNS[role] for folder in free if _fits(pattern, folder)
    ]


def _fits(pattern: str, folder: Path) -> bool:
    return re.fullmatch(pattern, column_name(folder.name)) is not None


def _is_dataset(root: Path) -> bool:
    """Tells whether the folder has a table that `datasets` would read."""
    card = root / "README.md"
    if card.is_file() and b"data_files" in card.read_bytes():
        return True
    for file in root.rglob("*"):
        if file.suffix in (".parquet", ".arrow"):
            return True
        if file.name in ("metadata.csv", "metadata.jsonl"):
            if first_row(file) is None:
                return True
        elif file.suffix in _LIST_ENDINGS and split_named_by(Path(file.name)):
            return True
    return False


def _metadata_lists(folder: Path) -> list[Path]:
    """Returns the lists of pairs that lie in the folder under DiffSynth-Studio's usual name."""
    files = [file for file in sorted(folder.glob("metadata*")) if file.suffix in _LIST_ENDINGS]
    return [file for file in files if first_row(file) is not None]


def _targets_beside_controls(root: Path, columns: Mapping[str, str]) -> list[Path]:
    """Returns `images/`, if the inputs are in a folder of control pictures beside it."""
    if not any(_fits(_CONTROL, folder) for folder in _subfolders(root, "image", columns)):
        return []
    return [folder for folder in _subfolders(root, "image", {}) if _fits(_IMAGES, folder)]


def _parallel_pairs(root: Path, layout: PairLayout) -> PairSource:
    folders = {role: _subfolders(root, role, layout.columns) for role in _FOLDER_PATTERNS}
    for role in ("image", "target_image") if layout.is_drawn else ("image",):
        if role not in layout.columns:  # an `output/` of checkpoints is no folder of targets
            folders[role] = [folder for folder in folders[role] if any(_files(folder))]
    if layout.is_drawn and not folders["target_image"] and "target_image" not in layout.columns:
        folders["target_image"] = _targets_beside_controls(root, layout.columns)
        folders["image"] = [f for f in folders["image"] if f not in folders["target_image"]]

    fix = f"Name the folders with `columns: {{image: FOLDER, {layout.target}: FOLDER}}`."
    if len(folders["image"]) > 1:
        names = " and ".join(f"{folder.name}/" for folder in folders["image"])
        raise UserError(f"In {root}, {names} could each hold the input, but a pair has one. {fix}")
    if not folders["image"]:
        raise UserError(f"{root} has no folder with input pictures, such as control/. {fix}")
    if not folders[layout.target]:
        usual = "target/" if layout.is_drawn else "target_text/"
        raise UserError(f"{root} has no folder of {layout.form} answers, such as {usual}. {fix}")
    endings = _PICTURE_ENDINGS if layout.is_drawn else {".txt"}
    for role, kinds in ((layout.target, endings), ("prompt", {".txt"})):
        filled = [folder for folder in folders[role] if any(_files(folder, kinds))]
        if len(filled) > 1:
            names = " and ".join(f"{folder.name}/" for folder in filled)
            raise UserError(
                f"In {root}, {names} could each hold the {role}. "
                f"Name the one that does, with `columns: {{{role}: FOLDER}}`."
            )
        folders[role] = filled or folders[role]

    inputs = _files_by_name(folders["image"][0])
    targets = _files_by_name(folders[layout.target][0], endings)
    # Other trainers keep the caption beside the target picture.
    captioned = [*folders["prompt"][:1], *folders["target_image"][:1], *folders["image"]]
    return _matched(root, inputs, targets, captioned, layout)


def _target_suffix(folder: Path) -> str | None:
    """Returns what marks the targets in a folder that holds both pictures of each pair."""
    for suffix in _TARGET_SUFFIXES:
        if any(file.suffix.lower() in _PICTURE_ENDINGS for file in folder.glob(f"[!.]*{suffix}.*")):
            return suffix
    return None


def _single_folder_pairs(root: Path, layout: PairLayout) -> PairSource:
    suffix = _target_suffix(root)
    assert suffix is not None
    if not layout.is_drawn:
        raise UserError(
            f"The targets in {root} are pictures, but this model writes. "
            "Give it a list with `image`, `prompt` and `target_text`."
        )
    inputs, targets = {}, {}
    for name, file in _files_by_name(root).items():
        if name.endswith(suffix):
            targets[name.removesuffix(suffix)] = file
        else:
            inputs[name] = file
    captioned = _subfolders(root, "prompt", {})[:1]
    if not captioned and _texts_are_prompts(root, targets, layout):
        captioned = [root]
    return _matched(root, inputs, targets, captioned, layout)


def _texts_are_prompts(root: Path, names: Collection[str], layout: PairLayout) -> bool:
    """Decides on NAME.txt, and says so: beside a solution it often holds the puzzle's data."""
    files = list(filter(Path.is_file, (root / f"{name}.txt" for name in sorted(names))))
    if not files:
        if not layout.prompt:
            raise UserError(f"{root} has no prompts. Set `prompt`, or write each in NAME.txt.")
        return False
    if layout.prompt:
        notice(
            f"Every pair in {root} gets `prompt`, and files such as {files[0].name} are not read. "
            "If they are prompts, move them to prompt/."
        )
        return False
    for file in files:
        if not _is_prose(read_text(file)):
            raise UserError(
                f"{file} does not read as a prompt. Set `prompt` for all pairs, or, "
                "if the text files are prompts, move them to prompt/."
            )
    first = read_text(files[0]).strip()
    notice(f"The prompts in {root} are its text files, such as {files[0].name}: {first[:80]!r}")
    return True


def _is_prose(text: str) -> bool:
    """Tells words from numbers, JSON, grids of marks, and moves such as RRDD."""
    marks = "".join(text.split())
    letters_in_words = len("".join(re.findall(r"[^\W\d_]{2,}", text)))
    is_data = marks.startswith(("{", "[")) or (marks.isascii() and marks.isupper())
    return letters_in_words > len(marks) / 2 and not is_data


def _matched(
    root: Path, inputs: Files, targets: Files, captioned: Sequence[Path], layout: PairLayout
) -> PairSource:
    """Makes a row of every file, so that the check of all pairs names those without a partner."""
    images = _inputs_by_target(root, inputs, targets)

    def rows() -> Iterator[list[str]]:
        for name in sorted(images | targets):
            stems = [name, images.get(name, name)]
            captions = (folder / f"{stem}.txt" for folder in captioned for stem in stems)
            caption = next(filter(Path.is_file, captions), None)
            prompt = read_text(caption).strip() if caption else ""
            image = inputs[images[name]] if name in images else ""
            target = targets.get(name, "")
            if target and not layout.is_drawn:
                target = read_text(Path(target)).strip()
            yield [f", the pair '{name}',", image, prompt or layout.prompt or "", target]

    return ListedPairs(rows(), root, str(root), layout.form)


def _inputs_by_target(root: Path, inputs: Files, targets: Files) -> dict[str, str]:
    """Returns the name of each target's input: its own name, or that with a suffix such as _0."""
    groups = defaultdict(list)
    for name in sorted(inputs):
        suffixed = _INPUT_SUFFIX.fullmatch(name)
        if name not in targets and suffixed and suffixed["name"] in targets:
            groups[suffixed["name"]].append(name)
        else:
            groups[name].append(name)
    several = [
        f"'{target}' has {' and '.join(Path(inputs[name]).name for name in names)}"
        for target, names in groups.items()
        if len(names) > 1
    ]
    if several:
        raise UserError(
            f"In {root}, targets have several control pictures, but a model takes one: "
            f"{_first_few(several)}. Keep one for each, or join them into one picture."
        )
    for target, (name,) in groups.items():
        # A lone cat_3 may be another picture than cat, or the last of several controls.
        number = name.removeprefix(f"{target}_")
        if name != target and number.isdecimal() and int(number) != 0:
            raise UserError(
                f"{inputs[name]} may not belong to the target '{target}', whose control pictures "
                f"would be numbered from 0. If it does, name it '{target}' or '{target}_0'."
            )
    return {target: name for target, (name,) in groups.items()}


def _files(folder: Path, endings: Collection[str] = _PICTURE_ENDINGS) -> Iterator[Path]:
    for file in folder.rglob("*"):
        parts = file.relative_to(folder).parts
        is_hidden = any(part.startswith(".") or part in _SKIPPED_FOLDERS for part in parts)
        if file.suffix.lower() in endings and not is_hidden:
            yield file


def _files_by_name(folder: Path, endings: Collection[str] = _PICTURE_ENDINGS) -> Files:
    found: Files = {}
    clashes: dict[str, set[str]] = defaultdict(set)
    for file in _files(folder, endings):
        name = file.relative_to(folder).with_suffix("").as_posix()
        if name in found:
            clashes[name] |= {name + Path(found[name]).suffix, name + file.suffix}
        found[name] = str(file.absolute())
        check_count(len(found) // 2, str(folder))  # one folder may hold both pictures of a pair
    if clashes:
        listed = _first_few([" and ".join(sorted(names)) for names in clashes.values()])
        raise UserError(f"In {folder}, files share a name: {listed}. Keep one of each.")
    return found


def _first_few(items: Sequence[str]) -> str:
    listed = "; ".join(items[:_MOST_NAMED])
    return listed if len(items) <= _MOST_NAMED else f"{listed}; and {len(items) - _MOST_NAMED} more"
