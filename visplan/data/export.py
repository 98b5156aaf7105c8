"""Puzzles or pairs, written in the layouts that other trainers read."""

import csv
import glob
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from visplan import __version__
from visplan.common.answers import Form
from visplan.common.console import progress_bar, warn
from visplan.common.content import picture_digest
from visplan.common.errors import UserError, suggestion
from visplan.common.files import read_json_lines, read_text, write_json
from visplan.common.outputs import OutputFolder, export_folder
from visplan.common.parallel import batched
from visplan.common.pictures import png_bytes
from visplan.data.pair_sources import PairLayout
from visplan.data.pairs import PUZZLE_KEYS, PairSet
from visplan.data.prompting import PromptFormat
from visplan.data.sets import PuzzleSet
from visplan.data.sources import open_source
from visplan.data.splits import MissingSplitError
from visplan.puzzles.example import Example
from visplan.puzzles.registry import NO_VERIFIER
from visplan.puzzles.settings import Split

MARKER = ".visplan-export"

_PLACEHOLDER = "<image>"
_ROWS_IN_A_GROUP = 64
_LONGEST_NAME = 120
_HASH = re.compile(r"-[0-9a-f]{12}")
_LLAMA_FACTORY = {
    "file_name": "data.json",
    "formatting": "sharegpt",
    "columns": {"messages": "messages", "images": "images"},
    "tags": {
        "role_tag": "role",
        "content_tag": "content",
        "user_tag": "user",
        "assistant_tag": "assistant",
    },
}
_REWARD_FILE = '''\
"""visplan's verifiers as verl's reward. Give this file as custom_reward_function.path."""

import json

from visplan.puzzles.rewards import partial_credit, readable, solved


def compute_score(data_source, solution_str, ground_truth, extra_info=None, **_):
    """verl trains on `score`, which is 1 for a right answer, and logs the rest."""
    truth = json.loads(ground_truth)
    columns = {name: [truth[name]] for name in ("task", "puzzle", "prompt")}
    scores = {
        reward.__name__: reward([solution_str], **columns)[0]
        for reward in (solved, partial_credit, readable)
    }
    return {"score": scores["solved"], **scores}
'''

Named = Iterator[tuple[str, Example]]  # with a name for its files


class _Place(NamedTuple):
    out: Path  # where the folder will be once it is whole
    split: str


def _save(folder: Path, name: str, content: bytes) -> str:
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(content)
    return name


def _save_pictures(folder: Path, name: str, example: Example) -> tuple[str, str]:
    assert example.target_image is not None
    control = _save(folder, f"control/{name}.png", png_bytes(example.image))
    return control, _save(folder, f"target/{name}.png", png_bytes(example.target_image))


def _write_diffsynth(examples: Named, folder: Path, _place: _Place) -> None:
    with (folder / "metadata.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)
        writer.writerow(["image", "edit_image", "prompt"])
        for name, example in examples:
            control, target = _save_pictures(folder, name, example)
            # A spreadsheet would run such a text as a formula. A model hardly notices the space.
            guard = " " if example.prompt.startswith(("=", "+", "-", "@")) else ""
            writer.writerow([target, control, guard + example.prompt])


def _write_folders(examples: Named, folder: Path, _place: _Place) -> None:
    for name, example in examples:
        _save_pictures(folder, name, example)
        _save(folder, f"target/{name}.txt", example.prompt.encode())


def _question(example: Example) -> dict[str, str]:
    if _PLACEHOLDER in example.prompt + (example.target_text or ""):
        raise UserError(f"{example.id} holds '{_PLACEHOLDER}', which would stand for a picture.")
    return {"role": "user", "content": _PLACEHOLDER + example.prompt}


def _write_messages(examples: Named, folder: Path, place: _Place) -> None:
    """LLaMA-Factory needs the picture's place marked in the text, and TRL needs it unmarked."""
    marked_folder = folder / "llamafactory"
    marked_folder.mkdir()
    with (
        (folder / f"{place.split}.jsonl").open("w", encoding="utf-8") as plain,
        (marked_folder / "data.json").open("w", encoding="utf-8") as marked,
    ):
        for number, (name, example) in enumerate(examples):
            # Trainers would look for a relative path from wherever they were started.
            images = [
                str(place.out / _save(folder, f"images/{name}.png", png_bytes(example.image)))
            ]
            reply = {"role": "assistant", "content": example.target_text}
            question = {"role": "user", "content": example.prompt}
            plain.write(json.dumps({"messages": [question, reply], "images": images}) + "\n")
            row = json.dumps({"messages": [_question(example), reply], "images": images})
            marked.write(f"{',' if number else '['}\n{row}")
        marked.write("\n]\n")
    write_json(marked_folder / "dataset_info.json", {"visplan": _LLAMA_FACTORY})


def _write_verl(examples: Named, folder: Path, place: _Place) -> None:
    text, split = pa.string(), place.split
    schema = pa.schema(
        {
            "data_source": text,
            "prompt": pa.list_(pa.struct({"role": text, "content": text})),
            "images": pa.list_(pa.struct({"bytes": pa.binary(), "path": text})),
            "ability": text,
            "reward_model": pa.struct({"style": text, "ground_truth": text}),
            "extra_info": pa.struct({"split": text, "index": pa.int64(), "id": text}),
        }
    )

    def row(index: int, example: Example) -> dict[str, Any]:
        truth = {name: getattr(example, name) for name in ("task", "puzzle", "prompt")}
        return {
            "data_source": f"visplan/{example.task}",
            "prompt": [_question(example)],
            "images": [{"bytes": png_bytes(example.image), "path": None}],
            "ability": example.question,
            "reward_model": {"style": "rule", "ground_truth": json.dumps(truth)},
            "extra_info": {"split": split, "index": index, "id": example.id},
        }

    rows = (row(index, example) for index, (_, example) in enumerate(examples))
    with pq.ParquetWriter(folder / f"{split}.parquet", schema, write_statistics=False) as writer:
        for group in batched(rows, _ROWS_IN_A_GROUP):
            writer.write_table(pa.Table.from_pylist(group, schema))
    (folder / "reward.py").write_text(_REWARD_FILE)


class _Format(NamedTuple):
    form: Form
    write: Callable[[Named, Path, _Place], None]


FORMATS = {
    "diffsynth": _Format("drawn", _write_diffsynth),
    "folders": _Format("drawn", _write_folders),
    "messages": _Format("written", _write_messages),
    "verl": _Format("written", _write_verl),
}


def export_data(
    source: str, format_name: str, out: Path, split: Split | None = None, overwrite: bool = False
) -> int:
    """Writes one split, by default the training one, and returns its number of examples."""
    if format_name not in FORMATS:
        raise UserError(f"There is no format '{format_name}'. {suggestion(format_name, FORMATS)}")
    with export_folder(out.expanduser().resolve()) as outputs:
        _take_folder(outputs, Path(source).expanduser().resolve(), overwrite)
        return _write_export(source, format_name, outputs, split)


def _write_export(source: str, format_name: str, outputs: OutputFolder, split: Split | None) -> int:
    form, write = FORMATS[format_name]
    out = outputs.path
    if format_name == "folders":
        # Trainers read all of target/, so an edited example of the last export would join this one.
        outputs.check_free(*map(glob.escape, outputs.listed("target")))
    examples = _open(source, split, PairLayout(form))
    if isinstance(examples, PairSet):
        if format_name == "verl":
            raise UserError(NO_VERIFIER)
    else:
        examples = PromptFormat(form).puzzles(examples)
    place = _Place(out, min(examples.splits, default=split or "train"))
    with progress_bar() as bar, outputs.replacing(last=MARKER) as folder:
        tracked = bar.track(examples, len(examples), description="Exporting")
        write(_named(_listing_keys(tracked, folder), form), folder, place)
        (folder / MARKER).write_text(f"visplan {__version__}: {format_name}, {place.split}\n")
    listed = {out / name for name in outputs.listed("*")}
    others = sorted({*out.glob("target/[!.]*")} - listed)
    if format_name == "folders" and others:
        warn(f"Trainers will also read {len(others)} files of your own, such as {others[0]}.")
    return len(examples)


def _take_folder(outputs: OutputFolder, source: Path, overwrite: bool) -> None:
    out = outputs.path
    marker = read_text(out / MARKER) if (out / MARKER).is_file() else ""
    earlier = re.fullmatch(r"visplan \S+: (\w+), (\w+)\n", marker)
    if not (earlier or outputs.has_written(MARKER)):
        if not outputs.is_empty():
            raise UserError(f"{out} holds other files. Choose another --out.")
        return
    if earlier and not overwrite:
        raise UserError(f"{out} holds an export. Replace it with --overwrite.")
    if earlier and not outputs.has_written(MARKER):
        names = _unlisted_export(out, earlier[1], earlier[2])
        outputs.adopt(MARKER, PUZZLE_KEYS, *map(glob.escape, names))
    if source.exists() and any((out / name).is_relative_to(source) for name in outputs.listed("*")):
        raise UserError(f"The export would replace its own source, {source}. Choose another --out.")


def _unlisted_export(out: Path, format_name: str, split: str) -> list[str]:
    """Returns the files of an earlier release's export, which has no list of them."""
    if format_name == "verl":
        return [f"{split}.parquet", "reward.py"]
    if format_name == "messages":
        lines = read_json_lines(out / f"{split}.jsonl")
        pictures = [f"images/{Path(path).name}" for row in lines for path in row.get("images", ())]
        return [
            f"{split}.jsonl",
            "llamafactory/data.json",
            "llamafactory/dataset_info.json",
            *pictures,
        ]
    if format_name == "diffsynth" and (out / "metadata.csv").is_file():
        listed = read_text(out / "metadata.csv")
        return ["metadata.csv", *re.findall(r'"((?:control|target)/[\w.-]+\.png)"', listed)]
    # This layout has no list, and invites pairs of the user's own. Ours are named after their ids.
    stems = [path.stem for path in out.glob("control/*.png") if _HASH.search(path.stem)]
    forms = ("control/{}.png", "target/{}.png", "target/{}.txt")
    return [form.format(stem) for stem in stems for form in forms]


def _open(source: str, split: Split | None, layout: PairLayout) -> PuzzleSet:
    """An export is for training on, so test puzzles are written only if they are asked for."""
    try:
        return open_source(source, split or "train", layout)
    except MissingSplitError as error:
        if split:
            raise
        raise UserError(f"{error} To export another split, name it with --split.") from error


def _listing_keys(examples: Iterable[Example], folder: Path) -> Iterator[Example]:
    """A run that trains on the export then knows its puzzles, even in another look or mirrored."""
    with (folder / PUZZLE_KEYS).open("wb") as file:
        for example in examples:
            key = int(example.key, 16) % 2**64
            file.write(bytes.fromhex(f"{picture_digest(example.image)}{key:016x}"))
            yield example


def _named(examples: Iterable[Example], form: Form) -> Named:
    for number, example in enumerate(examples):
        if (example.target_image if form == "drawn" else example.target_text) is None:
            raise UserError(f"{example.id} has no {form} answer, which this format needs.")
        # Ids in other people's files can hold anything.
        name = re.sub(r"[^\w-]", "_", example.id, flags=re.ASCII)[:_LONGEST_NAME]
        yield name if name == example.id else f"{name}.{number}", example
