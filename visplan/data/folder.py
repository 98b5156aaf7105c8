"""Writing a dataset folder: one subfolder of parquet files a split, and a card."""

import glob
import os
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from visplan import __version__
from visplan.common import hub
from visplan.common.console import notice, progress_bar, warn
from visplan.common.errors import UserError, explaining_full_disk
from visplan.common.files import claimed, json_text, write_json
from visplan.common.outputs import OutputFolder
from visplan.common.parallel import Mapper, batched, process_mapper
from visplan.common.publishing import file_inside, without_paths
from visplan.common.seeds import digest
from visplan.common.settings import check_numbers, differences
from visplan.data import card
from visplan.data.generated import distinct_puzzles, shortfall
from visplan.data.parquet import FORMAT, arrow_schema, to_row
from visplan.data.split_files import DESCRIPTION, ROWS_IN_A_FILE, file_name, stored_splits
from visplan.puzzles.registry import is_replaceable, puzzle_settings
from visplan.puzzles.settings import SPLITS, PuzzleSettings, Split, check_split

if TYPE_CHECKING:
    from datasets import Dataset

_ROWS_IN_A_GROUP = 32  # small, because a shuffled reader loads a whole group for each row
# The patterns of an earlier release's upload, which has no list of its files.
_UNLISTED_UPLOAD = [
    f"*/*-{'[0-9a-f]' * 8}-{'[0-9]' * 5}.parquet",
    *(f"{split}/{DESCRIPTION}" for split in SPLITS),
]


def generate_dataset(
    task: str,
    *,
    count: int,
    split: Split = "train",
    out: str | Path | None = None,
    workers: int = 1,
    overwrite: bool = False,
    **settings: object,
) -> "Dataset":
    """Returns the rows that `visplan generate` writes. Without `out`, they stay in memory."""
    from datasets import Dataset

    check_split(split)
    check_numbers(count=count, workers=workers)
    if count is None or workers < 1:
        raise UserError(f"count and workers must be 1 or more, not {count} and {workers}.")
    given = {key: value for key, value in settings.items() if value is not None}
    parsed = puzzle_settings({"task": task, "count": count, **given})
    if out is not None:
        folder = Path(out).expanduser()
        write_split(parsed, split, folder, workers, overwrite)
        names = card.files_of(split, stored_splits(folder)[split])
        with explaining_full_disk("in the cache of `datasets`"):
            return Dataset.from_parquet([str(folder / name) for name in names], split=split)
    with process_mapper(workers) as mapper:
        rows = list(_rows(parsed, split, mapper, Counter()))
    fingerprint = digest(split, str(parsed.inputs()), *(row["id"] for row in rows))
    return Dataset(pa.Table.from_pylist(rows, arrow_schema()), split=split, fingerprint=fingerprint)


def write_split(
    settings: PuzzleSettings, split: Split, out: Path, workers: int = 1, overwrite: bool = False
) -> int:
    """Adds a split to the folder and returns its number of rows, which no `workers` changes."""
    check_numbers(workers=workers)
    wanted = settings.model_dump(mode="json")
    source_files = settings.inputs()
    if source_files:
        wanted["source_files"] = source_files
    outputs = OutputFolder(out)
    with claimed(out):
        before = _take_folder(outputs)
        _check_same_pictures(out, before, wanted, split)
        _check_same_generator(out, before, settings.task, split)
        names = card.files_of(split, before[split]) if split in before else []
        if split in before and not overwrite:
            _check_same_settings(
                out, split, _defaults(settings) | before[split]["settings"], wanted
            )
        if names and not overwrite and all((out / name).is_file() for name in names):
            notice(f"{out} already has this {split} split.")
        else:
            outputs.check_free(f"{split}/{DESCRIPTION}", *map(glob.escape, names))
            with outputs.replacing(split, last=DESCRIPTION) as folder:
                _write_files(settings, wanted, split, workers, folder)
        now = stored_splits(out)
        card.update_card(out / card.CARD, before, now)
    return int(sum(now[split]["rows"].values()))


def publish_dataset(folder: Path, name: str, public: bool, overwrite: bool) -> str:
    """Uploads the card, and each split's own files and description. Returns the address."""
    splits = stored_splits(folder)
    if not splits:
        raise UserError(f"{folder} has no whole split with its {DESCRIPTION}. Generate one.")
    text = card.card_text(file_inside(folder, card.CARD), splits, splits, own_splits=False)
    contents: dict[str, Path | bytes] = {card.CARD: text.encode()}
    for split, description in splits.items():
        file_inside(folder, f"{split}/{DESCRIPTION}")
        contents[f"{split}/{DESCRIPTION}"] = json_text(without_paths(description)).encode()
        for file in card.files_of(split, description):
            if not (folder / file).is_file():
                raise UserError(f"{folder} lacks its file {file}. Generate the split again.")
            contents[file] = file_inside(folder, file)
    return hub.publish(contents, name, "dataset", public, overwrite, _UNLISTED_UPLOAD)


def _take_folder(outputs: OutputFolder) -> card.Splits:
    """Returns the folder's splits, and refuses one with a split or a card of the user's own."""
    out = outputs.path
    stored = stored_splits(out)
    foreign = [
        out / split
        for split in SPLITS
        if split not in stored and not outputs.has_written(f"{split}/{DESCRIPTION}")
    ]
    readme = out / card.CARD
    if readme.is_symlink() or not card.is_our_card(readme):
        foreign.append(readme)
    for path in foreign:
        if os.path.lexists(path):
            raise UserError(f"{path} was not written by visplan. Choose another --out.")
    for split, description in stored.items():
        if not outputs.has_written(f"{split}/{DESCRIPTION}"):  # an earlier release's
            names = card.files_of(split, description)
            outputs.adopt(f"{split}/{DESCRIPTION}", *map(glob.escape, names))
    return stored


def _check_same_settings(
    out: Path, split: Split, stored: dict[str, Any], wanted: dict[str, Any]
) -> None:
    changes = differences(stored, wanted)
    if changes:
        raise UserError(
            f"{out} already has a {split} split with other settings ({'; '.join(changes)}). "
            "Choose another --out, or replace the split with --overwrite."
        )


def _check_same_pictures(
    out: Path, splits: card.Splits, wanted: dict[str, Any], split: Split
) -> None:
    """Adding or removing a picture can move others to another split."""
    for other, description in splits.items():
        stored = description["settings"]
        is_same_source = stored.get("source") == wanted.get("source")
        has_changed = stored.get("source_files") != wanted.get("source_files")
        if other != split and is_same_source and has_changed:
            raise UserError(
                f"The source's pictures have changed since the {other} split of {out} was made, "
                "so the two splits could share some. Make every split again, in another --out."
            )


def _check_same_generator(out: Path, splits: card.Splits, task: str, split: Split) -> None:
    """A plugin and the built-in task that it replaces put puzzles in different splits."""
    for other, description in splits.items():
        was_built_in = description.get("built_in", False)
        is_same_task = description["settings"]["task"] == task
        if other != split and is_same_task and was_built_in != is_replaceable(task):
            maker = "the built-in task" if was_built_in else "a plugin named"
            raise UserError(
                f"The {other} split of {out} was made by {maker} '{task}', so a {split} split "
                "from another generator could share its puzzles. Use the same plugins as then, "
                "or choose another --out."
            )


def _rows(
    settings: PuzzleSettings, split: Split, mapper: Mapper, counts: Counter[str]
) -> Iterator[dict[str, Any]]:
    assert settings.count is not None
    combinations = settings.combinations()
    with progress_bar() as bar:
        job = bar.add_task(f"Generating {split}", total=settings.count * len(combinations))
        for combination in combinations:
            name = settings.name_of(combination)
            puzzles = (text for _, text in distinct_puzzles(settings, combination, split, mapper))
            for row in mapper(partial(_row, settings), puzzles):
                counts[name] += 1
                bar.advance(job)
                yield row
            if counts[name] < settings.count:
                warn(shortfall(name, split, counts[name], settings.count))
        bar.update(job, total=counts.total())


def _row(settings: PuzzleSettings, puzzle_json: str) -> dict[str, Any]:
    return to_row(settings.example(puzzle_json))


def _write_files(
    settings: PuzzleSettings, stored: dict[str, Any], split: Split, workers: int, folder: Path
) -> None:
    """Writes a split's rows, and its description with the settings as they are `stored`."""
    schema = arrow_schema()
    counts: Counter[str] = Counter()
    names: list[str] = []
    with process_mapper(workers) as mapper:
        groups = batched(_rows(settings, split, mapper, counts), _ROWS_IN_A_GROUP)
        for first in groups:  # each file takes its further groups from the same iterator
            names.append(file_name(split, stored, len(names)))
            with pq.ParquetWriter(folder / names[-1], schema, write_statistics=False) as writer:
                for group in chain([first], islice(groups, ROWS_IN_A_FILE // _ROWS_IN_A_GROUP - 1)):
                    writer.write_table(pa.Table.from_pylist(group, schema))
    description = {"format": FORMAT, "visplan": __version__, "settings": stored, "rows": counts}
    if is_replaceable(settings.task):
        description["built_in"] = True
    write_json(folder / DESCRIPTION, description | {"files": names})


def _defaults(settings: PuzzleSettings) -> dict[str, Any]:
    """A folder does not mention the settings that were added after it was written."""
    changed = set(settings.model_dump(exclude_defaults=True))
    return settings.model_dump(mode="json", exclude=changed)
