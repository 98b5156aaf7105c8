"""The columns of a visplan dataset, and reading its rows in any order."""

import json
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from visplan.common.content import file_digest
from visplan.common.errors import UserError, check_format
from visplan.common.pictures import load_picture, png_bytes
from visplan.common.plugins import MISSING_PLUGIN
from visplan.data.sets import Entry, PuzzleSet
from visplan.puzzles.example import Example
from visplan.puzzles.registry import is_replaceable, task_named

FORMAT = 1
FORMAT_KEY = b"visplan_format"

COLUMNS = {
    "id": "string",
    "key": "string",
    "task": "string",
    "question": "string",
    "shape": "string",
    "size": "int32",
    "prompt": "string",
    "image": "image",
    "target_image": "image",
    "target_text": "string",
    "reasoning": "string",
    "puzzle": "string",
}
_PICTURES = [name for name, kind in COLUMNS.items() if kind == "image"]


def feature_descriptions() -> dict[str, dict[str, str]]:
    """The columns in the JSON form of `datasets.Features`, which is slow to import."""
    return {
        name: {"_type": "Image"} if kind == "image" else {"dtype": kind, "_type": "Value"}
        for name, kind in COLUMNS.items()
    }


def arrow_schema() -> pa.Schema:
    picture = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    fields = {
        name: picture if kind == "image" else pa.type_for_alias(kind)
        for name, kind in COLUMNS.items()
    }
    metadata = {
        b"huggingface": json.dumps({"info": {"features": feature_descriptions()}}),
        FORMAT_KEY: str(FORMAT),
    }
    return pa.schema(fields, metadata)


def to_row(example: Example) -> dict[str, Any]:
    row = {name: getattr(example, name) for name in COLUMNS}
    for name in _PICTURES:
        row[name] = row[name] and {"bytes": png_bytes(row[name]), "path": None}
    return row


def from_row(row: dict[str, Any]) -> Example:
    values = {name: row[name] for name in COLUMNS}
    for name in _PICTURES:
        values[name] = row[name] and load_picture(row[name]["bytes"], f"`{name}` of {row['id']}")
    return Example(**values)


class ParquetRows:
    """Holds no open file, so it can be handed to worker processes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as file:
            self.column_names: list[str] = file.schema_arrow.names
            self.metadata: dict[bytes, bytes] = file.schema_arrow.metadata or {}
            sizes = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
        self._firsts = [0, *accumulate(sizes)]
        self._group: tuple[int, pa.Table] | None = None

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(self.path) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            raise UserError(
                f"{self.path} is not a readable parquet file ({error}). Copy or generate it again."
            ) from error

    def require(self, *names: str) -> None:
        if missing := [name for name in names if name not in self.column_names]:
            raise UserError(
                f"{self.path} is not a whole visplan or AMAZE file: it lacks the columns "
                f"{', '.join(missing)}."
            )

    def columns(self, *names: str) -> list[list[Any]]:
        with self._opened() as file:
            table = file.read(list(names))
        return [table[name].to_pylist() for name in names]

    def __getitem__(self, index: int) -> dict[str, Any]:
        number = bisect_right(self._firsts, index) - 1
        group = self._group  # which another thread may replace
        if group is None or group[0] != number:
            with self._opened() as file:
                group = self._group = number, file.read_row_group(number, use_threads=False)
        row: dict[str, Any] = group[1].slice(index - self._firsts[number], 1).to_pylist()[0]
        return row


class StoredSet(PuzzleSet):
    """One file that `visplan generate` wrote, or a copy of it that `datasets` saved."""

    def __init__(self, rows: ParquetRows) -> None:
        rows.require(*COLUMNS)
        # `datasets` drops our mark when it rewrites a file. Each puzzle has a version too.
        check_format(int(rows.metadata.get(FORMAT_KEY, FORMAT)), FORMAT, str(rows.path))
        self._rows = rows
        self.name = str(rows.path)
        self.rendering = "as stored"
        self.entries = [Entry(*row) for row in zip(*rows.columns(*Entry._fields), strict=True)]
        kinds = {(entry.task, entry.question): index for index, entry in enumerate(self.entries)}
        for (task, question), index in kinds.items():
            if is_replaceable(task):
                self._check_built_in(self[index])
            elif question not in task_named(task).settings.questions:
                raise UserError(f"{rows.path} asks '{question}', which is no {task} question.")

    def _check_built_in(self, example: Example) -> None:
        """Refuses the rows of a missing plugin whose task has the name of a built-in one."""
        task = task_named(example.task)
        try:
            if example.question not in task.settings.questions:
                raise UserError(
                    f"It asks '{example.question}', which is no {example.task} question."
                )
            task.judge_text(example, "")  # which reads the puzzle
        except UserError as error:
            cause = str(error).removesuffix(MISSING_PLUGIN).strip()
            raise UserError(
                f"The built-in task '{example.task}' cannot read {self.name}. "
                f"{cause} {MISSING_PLUGIN}"
            ) from error

    def __getitem__(self, index: int) -> Example:
        return from_row(self._rows[index])

    def puzzle_keys(self) -> list[str]:
        return self._rows.columns("key")[0]

    def stamp(self) -> str:
        return file_digest(self._rows.path)
