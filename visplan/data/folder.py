"""Writing a dataset folder: one subfolder of parquet files a split, and a card."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, count, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from visplan import __version__
from visplan.common.console import notice, progress_bar, warn
from visplan.common.errors import UserError, check_format
from visplan.common.files import claimed, read_json, write_json
from visplan.common.outputs import OutputFolder
from visplan.common.parallel import Mapper, batched, process_mapper
from visplan.common.seeds import digest
from visplan.common.settings import check_numbers, differences
from visplan.data import card
from visplan.data.generated import distinct_puzzles, shortfall
from visplan.data.parquet import FORMAT, arrow_schema, to_row
from visplan.puzzles.registry import puzzle_settings
from visplan.puzzles.settings import SPLITS, PuzzleSettings, Split, check_split

if TYPE_CHECKING:
    from datasets import Dataset

_ROWS_IN_A_GROUP = 32  # small, because a shuffled reader loads a whole group for each row
_GROUPS_IN_A_FILE = 256
DESCRIPTION = "split.json"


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
    """The rows that `visplan generate` writes. Without `out`, they are only kept in memory."""
    from datasets import Dataset

    check_split(split)
    check_numbers(count=count, workers=workers)
    if count is None or workers < 1:
        raise UserError(f"count and workers must be 1 or more, not {count} and {workers}.")
    given = {key: value for key, value in settings.items() if value is not None}
    parsed = puzzle_settings({"task": task, "count": count, **given})
    if out is not None:
        write_split(parsed, split, folder := Path(out).expanduser(), workers, overwrite)
        files = sorted(map(str, folder.glob(_parquet_pattern(split))))
        return Dataset.from_parquet(files, split=split)
    with process_mapper(workers) as mapper:
        rows = list(_rows(parsed, split, mapper, Counter()))
    fingerprint = digest(split, str(parsed.inputs()), *(row["id"] for row in rows))
    return Dataset(pa.Table.from_pylist(rows, arrow_schema()), split=split, fingerprint=fingerprint)


def write_split(
    settings: PuzzleSettings, split: Split, out: Path, workers: int = 1, overwrite: bool = False
) -> int:
    """Adds a split to the folder and returns its number of rows, which no `workers` changes."""
    check_numbers(workers=workers)
    wanted, outputs = settings.model_dump(mode="json"), OutputFolder(out)
    if inputs := settings.inputs():
        wanted["source_files"] = inputs
    with claimed(out):
        before = _take_folder(outputs)
        _check_same_files(out, before, wanted, split, overwrite)
        if split in before and not overwrite:
            stored = before[split]
            if changes := differences(_defaults(settings) | stored["settings"], wanted):
                raise UserError(
                    f"{out} already has a {split} split with other settings ({'; '.join(changes)})."
                    " Choose another --out, or replace the split with --overwrite."
                )
            notice(f"{out} already has this {split} split.")
            counts = stored["rows"]
        else:
            counts = Counter()
            outputs.check_free(f"{split}/{DESCRIPTION}", _parquet_pattern(split))
            with (
                outputs.replacing(split, last=DESCRIPTION) as folder,
                process_mapper(workers) as mapper,
            ):
                # `datasets` caches by file name, so other settings must give other names.
                stamp = digest(str(wanted), FORMAT)[:8]
                _write_files(_rows(settings, split, mapper, counts), folder, f"{split}-{stamp}")
                description = {"format": FORMAT, "visplan": __version__, "settings": wanted}
                write_json(folder / DESCRIPTION, {**description, "rows": counts})
        write_card(out, before)
    for path in set(out.glob(f"{split}/[!.]*.parquet")) - set(out.glob(_parquet_pattern(split))):
        warn(f"visplan did not write {path}, but reads it as a part of the {split} split.")
    return sum(counts.values())


def write_card(folder: Path, before: card.Splits | None = None) -> None:
    """`before` describes the splits as the card has them, if they have changed since."""
    now = _stored_splits(folder)
    card.update_card(folder / card.CARD, now if before is None else before, now)


def _parquet_pattern(split: str) -> str:
    return f"{split}/{split}-{'[0-9a-f]' * 8}-{'[0-9]' * 5}.parquet"


def dataset_files() -> list[str]:
    """The patterns of what `write_split` writes beside the card."""
    return [_parquet_pattern("*"), *(f"{split}/{DESCRIPTION}" for split in SPLITS)]


def _stored_splits(out: Path) -> card.Splits:
    """Each whole split's description, with its `files`."""
    found: dict[str, dict[str, Any]] = {}
    for split in SPLITS:
        with suppress(UserError):
            if {"visplan", "settings", "rows"} <= set(
                stored := read_json(out / split / DESCRIPTION)
            ):
                names = sorted(f"{split}/{path.name}" for path in out.glob(_parquet_pattern(split)))
                found[split] = stored | {"files": names}
    for name, stored in found.items():
        check_format(stored.get("format"), FORMAT, str(out / name))
    return found


def _take_folder(outputs: OutputFolder) -> card.Splits:
    out, stored = outputs.path, _stored_splits(outputs.path)
    # The user's own splits would be read together with ours.
    foreign = [
        out / split
        for split in SPLITS
        if split not in stored and not outputs.has_written(f"{split}/{DESCRIPTION}")
    ]
    if (readme := out / card.CARD).is_symlink() or not card.is_our_card(readme):
        foreign.append(readme)
    for path in filter(os.path.lexists, foreign):
        raise UserError(f"{path} was not written by visplan. Choose another --out.")
    for split in stored:
        if not outputs.has_written(f"{split}/{DESCRIPTION}"):  # an earlier release's
            outputs.adopt(f"{split}/{DESCRIPTION}", _parquet_pattern(split))
    return stored


def _check_same_files(
    out: Path, splits: card.Splits, wanted: dict[str, Any], split: Split, overwrite: bool
) -> None:
    """Adding or removing a picture can move others to another split."""
    for other in (name for name in splits if name != split):
        stored = splits[other]["settings"]
        same_source = stored.get("source") == wanted.get("source")
        if same_source and stored.get("source_files") != wanted.get("source_files"):
            problem = (
                f"The source's pictures have changed since the {other} split of {out} was made, "
                "so the two splits could share some. Make every split again, with --overwrite."
            )
            if not overwrite:
                raise UserError(problem)
            warn(problem)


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
            if (found := counts[name]) < settings.count:
                warn(shortfall(name, split, found, settings.count))
        bar.update(job, total=counts.total())


def _row(settings: PuzzleSettings, puzzle_json: str) -> dict[str, Any]:
    return to_row(settings.example(puzzle_json))


def _write_files(rows: Iterator[dict[str, Any]], folder: Path, stem: str) -> None:
    schema = arrow_schema()
    groups = batched(rows, _ROWS_IN_A_GROUP)
    for number, first in zip(count(), groups):
        path = folder / f"{stem}-{number:05}.parquet"
        with pq.ParquetWriter(path, schema, write_statistics=False) as writer:
            for group in chain([first], islice(groups, _GROUPS_IN_A_FILE - 1)):
                writer.write_table(pa.Table.from_pylist(group, schema))


def _defaults(settings: PuzzleSettings) -> dict[str, Any]:
    """A folder does not mention the settings that were added after it was written."""
    changed = set(settings.model_dump(exclude_defaults=True))
    return settings.model_dump(mode="json", exclude=changed)
