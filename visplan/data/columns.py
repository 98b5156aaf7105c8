"""The columns of a visplan dataset, and examples as rows of them."""

import json
from typing import Any

import pyarrow as pa

from visplan.common.pictures import load_picture, png_bytes
from visplan.puzzles.example import Example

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
