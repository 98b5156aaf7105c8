"""A user's pairs as the rows of a list or of a Hugging Face dataset."""

import json
from array import array
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from visplan.common.answers import Form
from visplan.common.errors import UserError
from visplan.common.lists import Columns, column_name, picture_path, read_rows
from visplan.data.pair_rows import (
    ANY_FORMAT,
    ColumnFormat,
    RowFormat,
    as_text,
    chat_format,
    editor_columns,
    lacking,
    spellings,
)
from visplan.data.pairs import MAX_PAIRS, Pair, PairSource, Picture
from visplan.data.splits import SPLIT_WORDS, MissingSplitError, choose_split
from visplan.puzzles.settings import Split


@dataclass(frozen=True)
class PairLayout:
    """What is wanted of a user's pairs, and what they call it."""

    form: Form
    columns: Mapping[str, str] = field(default_factory=dict)  # from our names to theirs
    prompt: str | None = None  # for pairs that have none

    @property
    def is_drawn(self) -> bool:
        return self.form == "drawn"

    @property
    def target(self) -> str:
        return "target_image" if self.is_drawn else "target_text"

    def row_format(self, present: Collection[str], source: str) -> RowFormat:
        """Returns the format that `columns` sets, or else the one that the present columns fit."""
        theirs = self.columns or editor_columns(present, source)
        image, prompt, target = (
            theirs.get(ours, ours) for ours in ("image", "prompt", self.target)
        )
        if image == target and not {"image", self.target} <= self.columns.keys():
            raise UserError(
                f"In {source}, `{image}` would be both the image and the target. "
                f"Set both `image` and `{self.target}` in `columns`."
            )
        by_column = ColumnFormat(
            image,
            prompt,
            target,
            is_drawn=self.is_drawn,
            needs_prompt=not self.prompt,
            is_numbered=not self.columns,
        )
        if self.is_drawn or self.columns or not lacking(by_column, present):
            return by_column
        return chat_format(present) or by_column

    def wording(self, row_format: RowFormat) -> str:
        *others, last = (f"`{name}`" for name in row_format.required)
        model = "draws" if self.is_drawn else "writes"
        return f"{', '.join(others)} and {last} (for a model that {model}), or as set in `columns`"


class ListedPairs(PairSource):
    """The pairs are JSON in one buffer, which takes a fraction of the memory of objects."""

    def __init__(self, rows: Iterable[list[str]], folder: Path, name: str, form: Form) -> None:
        self._folder, self._name, self._form = folder, name, form
        self._text, self._starts = bytearray(), array("Q", [0])
        for row in rows:
            self._text += json.dumps(row).encode()
            self._starts.append(len(self._text))
            check_count(len(self), name)

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, index: int) -> Pair:
        place, image, prompt, target = json.loads(
            self._text[self._starts[index] : self._starts[index + 1]]
        )
        target = self._path(target) if self._form == "drawn" else target
        return Pair(self._name + place, self._path(image), prompt, target)

    def _path(self, listed: str) -> Picture:
        return picture_path(listed, self._folder) if listed else None


def check_count(count: int, name: str) -> None:
    if count > MAX_PAIRS:
        raise UserError(f"{name} has more than {MAX_PAIRS:,} pairs. Use a part of it.")


def first_row(path: Path, columns: Columns = ANY_FORMAT) -> Mapping[str, object] | None:
    """Returns None unless the list has these columns, which by default are any pairs'."""
    try:
        return next(read_rows(path, columns), ("", {}))[1]
    except UserError:
        return None


def listed_pairs(path: Path, split: Split | None, layout: PairLayout) -> PairSource:
    """Returns a split's pairs from a CSV or JSON file, whose first row shows its format."""
    headings = {ours: column_name(theirs) for ours, theirs in layout.columns.items()}
    layout = replace(layout, columns=headings)
    row_format = layout.row_format((), str(path))
    if not layout.columns:
        any_format = ANY_FORMAT._replace(wording=layout.wording(row_format))
        first = next(read_rows(path, any_format), None)
        if first is None:
            raise UserError(f"{path} lists no pairs.")
        row_format = layout.row_format(first[1], str(path))
    columns = Columns(list(map(spellings, row_format.required)), layout.wording(row_format))

    def rows() -> Iterator[list[str]]:
        splits: set[Split | None] = set()
        for place, row in read_rows(path, columns):
            own = _split_of(row, place)
            splits.add(own)
            if own in (None, split):
                image, prompt, target = map(as_text, row_format.read(row, place))
                yield [place.removeprefix(str(path)), image, prompt or layout.prompt or "", target]
        if splits and not splits & {None, split}:
            raise MissingSplitError(f"{path} has no row whose `split` is {split}.")

    return ListedPairs(rows(), path.parent, str(path), layout.form)


def _split_of(row: Mapping[str, object], place: str) -> Split | None:
    if "split" not in row:
        return None
    word = as_text(row["split"]).lower()
    if word not in SPLIT_WORDS:
        raise UserError(f"{place} has the split '{word}'. Write train, validation or test.")
    return SPLIT_WORDS[word]


class DatasetPairs(PairSource):
    """Its rows stay on disk. A picture is an Image value, bytes, or a path from `root`."""

    def __init__(self, rows: Any, root: Path, name: str, layout: PairLayout) -> None:
        import datasets

        self._root, self._name, self._layout, self._count = root, name, layout, len(rows)
        self._format = layout.row_format(rows.column_names, name)
        if lacking(self._format, rows.column_names):
            raise UserError(
                f"{name} needs the columns {layout.wording(self._format)}. "
                f"It has {', '.join(rows.column_names)}."
            )
        check_count(len(rows), name)
        pictures, others = [], []
        for column in filter(self._format.field_of, rows.column_names):
            kind = rows.features[column]
            if isinstance(getattr(kind, "feature", kind), datasets.Image):  # or a list of them
                pictures.append(column)
            else:
                others.append(column)
        # Arrow's format gives the pictures as they are stored, where the default decodes them.
        self._pictures = rows.select_columns(pictures).with_format("arrow") if pictures else None
        self._others = rows.select_columns(others).with_format(None) if others else None
        self._labels = None
        if isinstance(self._format, ColumnFormat):
            kind = rows.features.get(self._format.target)
            self._labels = kind if isinstance(kind, datasets.ClassLabel) else None

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Pair:
        row, place = {}, f"{self._name}, row {index},"
        if self._pictures is not None:
            row.update(self._pictures[index].to_pylist()[0])
        if self._others is not None:
            row.update(self._others[index])
        image, prompt, target = self._format.read(row, place)
        if self._labels is not None:  # it stores a number for each name, and -1 for none
            number = as_text(target)
            target = self._labels.int2str(int(number)) if number.isdecimal() else None
        return Pair(
            place,
            self._picture(image),
            prompt or self._layout.prompt or "",
            self._picture(target) if self._layout.is_drawn else as_text(target),
        )

    def _picture(self, value: object) -> Picture:
        if value is None or isinstance(value, bytes):
            return value
        return picture_path(value, self._root) if isinstance(value, str) else repr(value).encode()


def dataset_pairs(
    root: Path,
    files: list[Path],
    config: str | None,
    split: Split | None,
    name: str,
    layout: PairLayout,
) -> PairSource:
    """Reads these parquet files or, without any, whatever `datasets` makes of the folder."""
    import datasets

    # Otherwise `datasets` reports each use of a builder over the network.
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    try:
        if files:
            rows = datasets.Dataset.from_parquet(list(map(str, files)))
        elif (root / "state.json").exists() or (root / "dataset_dict.json").exists():
            rows = datasets.load_from_disk(str(root))
        else:
            rows = datasets.load_dataset(str(root.absolute()), config)
    except Exception as error:
        raise UserError(
            f"Cannot read {name} as parallel folders or as a dataset ({error.__cause__ or error}). "
            "For a list of pairs, give the list's own path. For folders with names of your own, "
            "set `columns`."
        ) from error
    if isinstance(rows, Mapping):
        chosen = choose_split(list(map(Path, rows)), split, name)
        rows = datasets.concatenate_datasets([rows[str(part)] for part in chosen])
    return DatasetPairs(rows, root, name, layout)
