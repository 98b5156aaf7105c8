"""From what a user calls their data to a set of examples."""

import glob
import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, TypeAlias

from visplan.common.errors import UserError, suggestion
from visplan.common.hub import card_configs, could_be_hub_id, download, is_hub_id
from visplan.common.seeds import digest
from visplan.data import (
    diffthinker,
    pair_folders,
    pair_sources,
    question_lists,
    split_files,
    suite,
    vispuzzle,
)
from visplan.data.amaze import AmazeMazes, AmazeQueens, AmazeSet
from visplan.data.generated import BENCHMARKS, open_benchmark
from visplan.data.pair_sources import PairLayout
from visplan.data.pairs import PairSet, PairSource
from visplan.data.parquet import COLUMNS, ParquetRows, StoredSet
from visplan.data.sets import Entry, JoinedSet, PuzzleSet
from visplan.data.splits import (
    SPLIT_WORDS,
    MissingSplitError,
    choose_split,
    files_of_config,
    split_named_by,
)
from visplan.puzzles.example import Example, to_picture
from visplan.puzzles.registry import NO_VERIFIER
from visplan.puzzles.settings import Split, check_split

if TYPE_CHECKING:
    import datasets

Row: TypeAlias = Example | Mapping[str, Any]
Data: TypeAlias = "str | os.PathLike[str] | datasets.Dataset | Sequence[Row] | Row | PuzzleSet"

__all__ = ["Data", "MissingSplitError", "Row", "RowSet", "as_example", "open_data", "open_source"]


_CARD = "README.md"
_PUZZLE_COLUMNS = {"puzzle", "m_original_img", AmazeQueens.facts_column}  # ours and AMAZE's


class RowSet(PuzzleSet):
    """A `datasets.Dataset` or a list of rows, whose pictures and prompts may have been edited."""

    def __init__(self, rows: Any) -> None:
        self._rows, self._keys, self.entries, contents = rows, [], [], []
        for example in map(as_example, rows):
            self.entries.append(Entry(*(getattr(example, field) for field in Entry._fields)))
            self._keys.append(example.key)
            pixels = hashlib.sha256(example.image.tobytes()).hexdigest()
            contents.append(digest(example.id, example.prompt, example.puzzle, pixels))
        if not self.entries:
            raise UserError("The data holds no puzzles.")
        for index, entry in enumerate(self.entries):
            if self.index_of[entry.id] != index:
                raise UserError(f"Two rows have the id '{entry.id}'. Give each row its own.")
        self._fingerprint = digest(*sorted(contents))
        self.name = f"{', '.join(sorted({entry.task for entry in self.entries}))} (in memory)"
        self.rendering = "as given"

    def __getitem__(self, index: int) -> Example:
        return as_example(self._rows[index])

    def puzzle_keys(self) -> list[str]:
        return self._keys

    def fingerprint(self) -> str:
        return self._fingerprint


def as_example(row: Row) -> Example:
    """Reads a dataset's row, whether or not `datasets` has decoded its pictures."""
    if isinstance(row, Example):
        return row
    if not isinstance(row, Mapping):
        raise UserError(f"Expected a dataset's row or an Example, not {type(row).__name__}.")
    missing = [name for name in COLUMNS if name not in row]
    if missing:
        raise UserError(
            f"The row lacks the columns {', '.join(missing)}. Keep all that `generate` gives; "
            "for AMAZE data or a list of questions, give its path."
        )
    values = {name: row[name] for name in COLUMNS}
    for name in ("image", "target_image"):
        if name == "image" or row[name] is not None:
            values[name] = to_picture(row[name], f"`{name}` of {row['id']}")
    return Example(**values)


def _open_rows(rows: Any, split: Split | None) -> PuzzleSet:
    known = getattr(rows, "split", None)
    if isinstance(rows, Mapping) and "id" not in rows and rows.keys() & SPLIT_WORDS:
        (known,) = choose_split([Path(name) for name in rows], split, "The DatasetDict")
        rows = rows[str(known)]
    if isinstance(rows, Mapping) and isinstance(rows.get("id"), list):  # as `dataset[:5]` gives
        rows = [dict(zip(rows, row, strict=True)) for row in zip(*rows.values(), strict=True)]
    elif isinstance(rows, Mapping | Example):
        rows = [rows]
    elif hasattr(rows, "with_format") and hasattr(rows, "__len__"):
        rows = rows.with_format(None)
    elif not isinstance(rows, Sequence):
        raise UserError(
            "The data should be a name, a path, a Dataset or a list of rows, "
            f"not {type(rows).__name__}."
        )
    own = split_named_by(Path(str(known)))
    if split and own and split != own:
        raise MissingSplitError(f"The data has no {split} split, only {own}.")
    puzzles = RowSet(rows)
    puzzles.splits = frozenset(filter(None, [own or split]))
    return puzzles


def open_data(source: Data, split: Split | None = None) -> PuzzleSet:
    """A generated folder, an AMAZE folder or file, a DiffThinker folder, a Hub id with any
    `:CONFIG`, a benchmark, a question list, a `datasets.Dataset` or a list of rows.

    Without `split`, this takes the test split, or the only one that there is.
    """
    if split is not None:
        check_split(split)
    if isinstance(source, PuzzleSet):
        return source
    if not isinstance(source, str | os.PathLike):
        return _open_rows(source, split)
    return open_source(os.fspath(source), split)


def open_source(name: str, split: Split | None, layout: PairLayout | None = None) -> PuzzleSet:
    """With a `layout`, the data may also be a user's own pairs."""
    path, columns = Path(name).expanduser(), layout.columns if layout else {}

    def pairs(read: Callable[[PairLayout], PairSource]) -> PuzzleSet:
        if layout is None:
            raise UserError(f"{name} holds training pairs. {NO_VERIFIER}")
        return PairSet(read(layout), name, layout.form)

    if name in BENCHMARKS:
        if split not in (None, "test"):
            raise MissingSplitError(f"{name} is a test set: it has no {split} split.")
        return open_benchmark(name)
    if path.is_file() and path.suffix.lower() in question_lists.SUFFIXES:
        asks = not columns and pair_sources.first_row(path, question_lists.COLUMNS) is not None
        if not asks and (layout or pair_sources.first_row(path) is not None):
            return pairs(partial(pair_sources.listed_pairs, path, split))
        questions = question_lists.QuestionList(path)
        if len(questions) == 0:
            raise UserError(f"{name} lists no questions.")
        return questions
    if path.is_dir():
        outside = _open_diffthinker(path, name, split, layout)
        if outside is not None:
            return outside
        folder = pair_folders.folder_of_pairs(path, split, columns)
        if folder is not None:
            return pairs(partial(pair_folders.folder_pairs, folder, split))

    root, config, files = _locate(name, split, parquet_only=layout is None)
    tables = [ParquetRows(root / file) for file in files]
    if layout and (columns or not any(_PUZZLE_COLUMNS & {*rows.column_names} for rows in tables)):
        paths = [rows.path for rows in tables]
        return pairs(partial(pair_sources.dataset_pairs, root, paths, config, split, name))
    puzzles = JoinedSet(_read(tables, root), name)
    if len(puzzles) == 0:
        raise UserError(f"{name} holds no puzzles.")
    puzzles.splits = frozenset(filter(None, files.values()))
    return puzzles


def _open_diffthinker(
    path: Path, name: str, split: Split | None, layout: PairLayout | None
) -> PuzzleSet | None:
    """Returns DiffThinker's puzzles, or None if the folder has none or is meant as pairs."""
    is_vispuzzle = vispuzzle.holds_puzzles(path)
    folders = [Path()] if is_vispuzzle else diffthinker.puzzle_folders(path)
    if not folders:
        if suite.suite_folders(path):
            raise UserError(
                f"{name} is DiffThinker's whole suite, whose tasks are scored apart. Run it with "
                "`visplan eval` or `visplan.evaluate_benchmarks`, or name one of its folders."
            )
        return None
    if layout and _is_meant_as_pairs(path, folders, layout):
        return None
    named = {folder: split_named_by(Path((path / folder).resolve().name)) for folder in folders}
    chosen = choose_split(folders, split, name, named.get)
    kind = vispuzzle.VisPuzzleSet if is_vispuzzle else diffthinker.DiffThinkerSet
    try:
        parts: list[PuzzleSet] = [kind(path / folder) for folder in chosen]
    except UserError as error:
        if layout and folders == [Path()]:
            raise UserError(f"{error} To train on its pictures as pairs, set `prompt`.") from error
        raise
    puzzles = JoinedSet(parts, name)
    puzzles.splits = frozenset(filter(None, map(named.get, chosen)))
    return puzzles


def _is_meant_as_pairs(path: Path, folders: list[Path], layout: PairLayout) -> bool:
    """Returns whether the user has given prompts or columns for a folder of such puzzles."""
    is_single = folders == [Path()]
    if is_single and (layout.prompt or layout.columns or pair_folders.has_own_prompts(path)):
        return True
    # The authors' gen_csv.py lists a folder's pairs. Stored runs have read that list for every
    # task but these two, and must find the same content again.
    if diffthinker.tasks_in(path / folders[0]) & {"maze", "jigsaw"}:
        return False
    lists = [file for file in path.glob("metadata*") if file.suffix in question_lists.SUFFIXES]
    return any(pair_sources.first_row(file) is not None for file in lists)


def _locate(
    name: str, split: Split | None, parquet_only: bool
) -> tuple[Path, str | None, dict[Path, Split | None]]:
    """Returns the dataset's local folder, its config, and the wanted parquet files' splits."""
    origin, config = _origin_and_config(name)
    root = Path(origin).expanduser()
    if root.is_file():
        file = Path(root.name)
        choose_split([file], split, name)
        return root.parent, None, {file: split_named_by(file)}
    if root.is_dir():
        found = (*root.rglob("*.parquet"), *root.rglob(split_files.DESCRIPTION))
        listed = [file.relative_to(root).as_posix() for file in found]
        chosen = _choose_files(root, listed, config, split, name)
    elif could_be_hub_id(origin):
        root, chosen = _download_split(origin, config, split, name, parquet_only)
    else:
        hint = suggestion(name, BENCHMARKS) if {"/", "."}.isdisjoint(name) else "Check the path."
        if Path(name).name == "DiffThinker":
            hint = f"Clone {suite.REPOSITORY}, and give the clone's path."
        raise UserError(f"There is no file, folder or benchmark '{name}'. {hint}")
    if parquet_only and not chosen:
        raise UserError(f"{name} holds no parquet files. Make a dataset with `visplan generate`.")
    for file in chosen:
        if not (root / file).is_file():
            raise UserError(f"{name} lacks its file {file}. Copy or generate the split again.")
    return root, config, chosen


def _origin_and_config(name: str) -> tuple[str, str | None]:
    """Splits `ORIGIN:CONFIG`, unless the colon is part of a path."""
    origin, _, config = name.rpartition(":")
    is_dataset = bool(origin) and (is_hub_id(origin) or Path(origin).expanduser().is_dir())
    if is_dataset and not Path(name).expanduser().exists():
        return origin, config or None
    return name, None


def _download_split(
    origin: str, config: str | None, split: Split | None, name: str, parquet_only: bool
) -> tuple[Path, dict[Path, Split | None]]:
    """Fetches only the wanted parquet files. A dataset of pairs without any is fetched whole."""
    chosen: dict[Path, Split | None] = {}

    def wanted(listed: Sequence[str]) -> list[str]:
        lists = None
        if split_files.may_be_generated(listed):
            lists = download(origin, "dataset", include=split_files.LISTS)
        elif config and _CARD in listed:
            lists = download(origin, "dataset", include=[_CARD])
        chosen.clear()
        chosen.update(_choose_files(lists, listed, config, split, name))
        if chosen:
            return [glob.escape(file.as_posix()) for file in chosen]
        return [_CARD] if parquet_only else ["*"]

    return download(origin, "dataset", include=wanted), chosen


def _choose_files(
    lists: Path | None, listed: Sequence[str], config: str | None, split: Split | None, name: str
) -> dict[Path, Split | None]:
    """`lists` is the folder with the dataset's card and its splits' descriptions, if it has any."""
    names = [file for file in listed if not _hidden(Path(file))]
    configs = card_configs(lists / _CARD) if lists and config else {}
    # A further config in the card is the user's own list of files.
    if lists and (config == "default" or config not in configs):
        names = split_files.without_strays(lists, names)
    files = sorted(Path(file) for file in names if file.endswith(".parquet"))
    if not files:
        return {}
    splits = {file: split_named_by(file) for file in files}
    if config:
        splits = files_of_config(files, config, configs, name)
    if not splits:
        raise UserError(f"{name} holds no parquet files in that config.")
    return {file: splits[file] for file in choose_split(sorted(splits), split, name, splits.get)}


def _hidden(file: PurePath) -> bool:
    return any(part.startswith(".") for part in file.parts)


def _read(tables: list[ParquetRows], root: Path) -> list[PuzzleSet]:
    parts: list[PuzzleSet] = []
    amaze: dict[type[AmazeSet], list[ParquetRows]] = defaultdict(list)
    for rows in tables:
        if AmazeQueens.facts_column in rows.column_names:
            amaze[AmazeQueens].append(rows)
        elif "m_original_img" in rows.column_names:
            amaze[AmazeMazes].append(rows)
        else:
            parts.append(StoredSet(rows))
    return [*parts, *(kind(of_kind, root) for kind, of_kind in amaze.items())]
