"""Records without what only the gallery shows, so that a report over very many fits in memory."""

import json
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from visplan.common.errors import UserError
from visplan.common.seeds import digest
from visplan.evaluation.records import OUTCOME, USAGE, Record, only
from visplan.evaluation.results import RECORDS, Results

_OFFSET = "offset in file"
_LEFT_OUT = frozenset({"signs", "where", "steps", "thought"})
_ONLY_PRESENCE_COUNTS = frozenset({"file", "text", "correction"})
_ONLY_EQUALITY_COUNTS = frozenset({"answer", "answer_digest", "file_digest"})


def read_brief(path: Path) -> list[Record]:
    """All that scores need of each record. `in_full` gives the rest."""

    class Fields:
        """The dicts of one class's instances share their keys, and so take a third of the room."""

    records = []
    for offset, whole in _lines(path):
        record = vars(Fields())
        for name, value in whole.items():
            if name not in _LEFT_OUT:
                record[sys.intern(name)] = _brief(name, value)
        record[_OFFSET] = offset
        records.append(record)
    return records


def _lines(path: Path) -> Iterator[tuple[int, Record]]:
    if not path.exists():
        return
    with path.open("rb") as file:
        offset = 0
        for number, line in enumerate(file, start=1):
            if line.endswith(b"\n"):  # or else a crash cut it short
                try:
                    yield offset, json.loads(line)
                except ValueError as error:
                    raise UserError(
                        f"{path}, line {number}, is damaged. Delete that line."
                    ) from error
            offset += len(line)


def _brief(name: str, value: Any) -> Any:
    if name in _ONLY_PRESENCE_COUNTS:
        return bool(value)
    if name in _ONLY_EQUALITY_COUNTS:
        return value and int(digest(ascii(value)), 16) >> 4  # 60 bits take less room than 64
    if name == "votes":
        return list(map(_outcome, value))
    if name == "strategies":
        return {strategy: _outcome(each) for strategy, each in value.items()}
    return _shared(value) if isinstance(value, str | float) else value


@lru_cache(2**14)
def _shared(value: str | float) -> str | float:
    """One object for a value that recurs, as most words and metrics do."""
    return value


def _outcome(further: Record) -> Record:
    return {name: _brief(name, value) for name, value in only(further, *OUTCOME, *USAGE).items()}


def in_full(results: Results, records: Iterable[Record]) -> Iterator[Record]:
    """Some of the results' records as they are stored, whether they were read in brief or not."""
    for record in records:
        if _OFFSET not in record:
            yield record
            continue
        path = results.folder / RECORDS
        with path.open("rb") as file:
            file.seek(record[_OFFSET])
            line = file.readline()
        try:
            whole = json.loads(line)
        except ValueError:
            whole = {}
        if only(whole, "id", "attempt") != only(record, "id", "attempt"):
            raise UserError(f"{path} changed while it was being read. Run this again.")
        yield whole
