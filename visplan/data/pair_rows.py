"""How a row of a list or a dataset holds a pair, in visplan's format and in other trainers'."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from visplan.common.errors import UserError
from visplan.common.lists import Columns, as_list

# Other trainers' names for our columns. To all of them, the plain "image" is the target.
_EDITOR_FORMATS = [
    # DiffSynth-Studio, which names the control picture after the model
    {"image": "edit_image", "target_image": "image"},
    {"image": "kontext_images", "target_image": "image"},
    {"image": "step1x_reference_image", "target_image": "image"},
    {"image": "nexus_gen_reference_image", "target_image": "image"},
    # musubi-tuner
    {"image": "control_path", "target_image": "image_path", "prompt": "caption"},
]
_NUMBERED_COLUMN = re.compile(r"(control_path|image_path)_\d+")

# LLaMA-Factory's and ms-swift's formats, each by the column that holds the reply.
_REPLY_COLUMNS = ("messages", "conversations", "conversation", "output", "response")
_OTHER_CHAT_COLUMNS = ("system", "history", "instruction", "input", "query", "label", "kto_tag")
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}


def spellings(column: str) -> list[str]:
    """Returns the headings that may stand for a column, since musubi-tuner numbers its own."""
    if _NUMBERED_COLUMN.fullmatch(f"{column}_0"):
        return [column, f"{column}_0", f"{column}_0000"]
    return [column]


# A header of pairs has one name from each of these, whatever its format.
ANY_FORMAT = Columns(
    [
        ["image", "images", *spellings("image_path")],
        [
            "target_image",
            "target_text",
            *(heading for names in _EDITOR_FORMATS for heading in spellings(names["image"])),
            *_REPLY_COLUMNS,
        ],
    ],
    "",
)


class RowValues(NamedTuple):
    image: object
    prompt: str
    target: object


@dataclass(frozen=True)
class ColumnFormat:
    """The picture, the prompt and the target each have a column."""

    image: str
    prompt: str
    target: str
    is_drawn: bool
    needs_prompt: bool
    is_numbered: bool = False  # whether `control_path_0` counts as `control_path`

    @property
    def required(self) -> list[str]:
        if self.needs_prompt:
            return [self.image, self.prompt, self.target]
        return [self.image, self.target]

    def field_of(self, column: str) -> str | None:
        """Returns the name that a column counts as, or None if it is not read."""
        name = _without_number(column) if self.is_numbered else column
        return name if name in (self.image, self.prompt, self.target) else None

    def read(self, row: Mapping[str, Any], place: str) -> RowValues:
        def picture(name: str) -> object:
            values = [value for column, value in row.items() if self.field_of(column) == name]
            return _only_picture(values, name, place)

        target = picture(self.target) if self.is_drawn else as_text(row.get(self.target))
        return RowValues(picture(self.image), as_text(row.get(self.prompt)), target)


@dataclass(frozen=True)
class ChatFormat:
    """The row is a conversation about a picture. A system prompt is put before the question."""

    image: str
    reply: str

    @property
    def required(self) -> list[str]:
        return [self.reply, self.image]

    def field_of(self, column: str) -> str | None:
        """Returns the name that a column counts as, or None if it is not read."""
        return column if column in (*self.required, *_OTHER_CHAT_COLUMNS) else None

    def read(self, row: Mapping[str, Any], place: str) -> RowValues:
        if row.get("label") is False or row.get("kto_tag") is False:
            raise UserError(f"{place} is marked as a bad reply, as for KTO. Remove such rows.")
        try:
            turns = self._turns(row)
        except (TypeError, KeyError, AttributeError):
            turns = []
        roles = [role for role, _ in turns]
        if roles not in (["user", "assistant"], ["system", "user", "assistant"]):
            raise UserError(
                f"{place} should have one message from the user and then one from the assistant. "
                "Give each question a row of its own."
            )
        *asked, reply = (text for _, text in turns)
        prompt = "\n\n".join(text.replace("<image>", "").strip() for text in asked)
        image = _only_picture([row.get(self.image)], self.image, place)
        return RowValues(image, as_text(prompt), as_text(reply))

    def _turns(self, row: Mapping[str, Any]) -> list[tuple[str, str]]:
        """Returns the role and the text of each message."""
        if self.reply == "messages":
            return list(map(_turn, as_list(row["messages"])))
        turns = [("system", as_text(row["system"]))] if row.get("system") else []
        if self.reply in ("conversations", "conversation"):
            for entry in as_list(row[self.reply]):
                if "human" in entry:  # ms-swift's ShareGPT has a whole exchange in each entry
                    turns.append(("user", as_text(entry["human"])))
                    turns.append(("assistant", as_text(entry["assistant"])))
                else:
                    turns.append(_turn(entry))
            return turns
        turns += [("history", "") for _ in as_list(row.get("history"))]
        parts = [as_text(row.get(name)) for name in ("instruction", "input", "query")]
        question = "\n".join(filter(None, parts))
        return [*turns, ("user", question), ("assistant", as_text(row[self.reply]))]


RowFormat = ColumnFormat | ChatFormat


def editor_columns(present: Collection[str], source: str) -> Mapping[str, str]:
    """Returns another trainer's names for our columns, or nothing if the names are ours."""
    if "target_image" in present:
        return {}
    known = {_without_number(column) for column in present}
    fitting = [names for names in _EDITOR_FORMATS if names["image"] in known]
    if len(fitting) > 1:
        listed = " and ".join(f"`{names['image']}`" for names in fitting)
        raise UserError(
            f"{source} has control pictures in {listed}, but a model takes one. "
            "Choose with `columns: {image: COLUMN, target_image: COLUMN}`."
        )
    return fitting[0] if fitting else {}


def chat_format(present: Collection[str]) -> ChatFormat | None:
    """Returns the format of conversations that these columns belong to, if there is one."""
    images = [column for column in ("images", "image") if column in present]
    has_question = "instruction" in present or "query" in present
    for reply in _REPLY_COLUMNS:
        if images and reply in present and (has_question or reply not in ("output", "response")):
            return ChatFormat(images[0], reply)
    return None


def lacking(row_format: RowFormat, present: Collection[str]) -> list[str]:
    """Returns the columns that a format needs, and that are not among those present."""
    found = set(map(row_format.field_of, present))
    return [name for name in row_format.required if name not in found]


def as_text(value: object) -> str:
    """Half of a surrogate pair, which JSON can hold, becomes a question mark."""
    if isinstance(value, dict | list | bool):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value).strip().encode(errors="replace").decode()


def _without_number(column: str) -> str:
    numbered = _NUMBERED_COLUMN.fullmatch(column)
    return numbered[1] if numbered else column


def _turn(message: Mapping[str, Any]) -> tuple[str, str]:
    role = message["role"] if "role" in message else message["from"]
    content = message["content"] if "content" in message else message["value"]
    if not isinstance(content, str):
        content = "".join(part.get("text") or "" for part in content)
    return _SHAREGPT_ROLES.get(role, role), content


def _only_picture(values: list[object], column: str, place: str) -> object:
    """Returns the path or the bytes of the one picture in these values, or None for no picture."""
    pictures = [picture for value in values for picture in as_list(value)]
    if len(pictures) > 1:
        raise UserError(
            f"{place} has {len(pictures)} pictures in `{column}`, but a pair has one. "
            "Keep one, or join them into one picture."
        )
    picture = pictures[0] if pictures else None
    if isinstance(picture, Mapping):  # as `datasets` stores an Image
        return picture.get("bytes") or picture.get("path")
    return picture
