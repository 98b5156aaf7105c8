"""Reading stored rows in any order, one row group in memory at a time."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from visplan.common.errors import UserError, check_format
from visplan.data.columns import COLUMNS, FORMAT, FORMAT_KEY, from_row
from visplan.data.sets import Entry, PuzzleSet
from visplan.puzzles.example import Example
from visplan.puzzles.registry import task_named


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
        if self._group is None or self._group[0] != number:
            with self._opened() as file:
                self._group = number, file.read_row_group(number, use_threads=False)
        row: dict[str, Any] = self._group[1].slice(index - self._firsts[number], 1).to_pylist()[0]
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
        for task, question in {(entry.task, entry.question) for entry in self.entries}:
            if question not in task_named(task).settings.questions:
                raise UserError(f"{rows.path} asks '{question}', which is no {task} question.")

    def __getitem__(self, index: int) -> Example:
        return from_row(self._rows[index])

    def puzzle_keys(self) -> list[str]:
        return self._rows.columns("key")[0]
