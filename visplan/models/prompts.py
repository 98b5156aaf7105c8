"""Turning a user's text into tokens, so that it stays text and none of it is lost."""

import re
import unicodedata
from collections.abc import Callable, Container
from functools import lru_cache
from typing import Annotated, Any

from pydantic import Field

from visplan.common.console import notice
from visplan.common.errors import UserError

# Whether a prompt that the model cannot read whole is refused. A stored run may have been trained
# on such prompts, and needs `false` to go on. `true` changes no result, so it is not recorded.
StrictPrompts = Annotated[bool, Field(exclude_if=bool)]
STRICT_PROMPTS_HINT = "For a model that was trained on such text, set sampler.strict_prompts=false."

# Adapters are trained on these, so an entry must never change.
_LOOK_ALIKES = dict(zip("×÷·−‐{}<~\\`‘’“”", "x/.--()(-/'''\"\"", strict=True)) | {  # noqa: RUF001
    "←": "left",
    "→": "right",
    "↑": "up",
    "↓": "down",
}
_PLACEHOLDER = "\ue000"  # from Unicode's private use area, so it is in no template
_MOST_SHOWN = 8
_INVISIBLE = ("Cc", "Cf")  # Unicode's categories for control and formatting characters


def quoted(text: str) -> str:
    """Returns enough of a text for a user to find it in their data."""
    return repr(text if len(text) <= 60 else f"{text[:60]}…")


@lru_cache(maxsize=4096)
def _can_spell(tokenizer: Any, text: str) -> bool:
    """A tokenizer without an unknown token drops what it cannot spell."""
    ids = tokenizer.encode(text, add_special_tokens=False)
    return text.isspace() or (bool(ids) and tokenizer.unk_token_id not in ids)


def _unknown_characters(tokenizer: Any, text: str) -> list[str]:
    return [character for character in sorted(set(text)) if not _can_spell(tokenizer, character)]


def check_spelling(tokenizer: Any, text: str, allowed: Container[str] = (), hint: str = "") -> None:
    """Refuses a text with visible characters that the model would never see."""
    lost = [
        character
        for character in _unknown_characters(tokenizer, text)
        if character not in allowed and unicodedata.category(character) not in _INVISIBLE
    ]
    if lost:
        listed = ", ".join(map(repr, lost[:_MOST_SHOWN]))
        message = f"The model's tokenizer cannot spell {listed} in {quoted(text)}. Reword it."
        raise UserError(f"{message} {hint}".rstrip())


def look_alikes(tokenizer: Any, text: str) -> dict[str, str]:
    """Returns stand-ins, such as x for ×, for the text's characters that the tokenizer lacks."""
    stand_ins = {}
    for character in _unknown_characters(tokenizer, text):
        parts = unicodedata.normalize("NFKD", character)
        unaccented = "".join(part for part in parts if not unicodedata.combining(part))
        stand_in = _LOOK_ALIKES.get(character, unaccented)
        if stand_in and _can_spell(tokenizer, stand_in):
            stand_ins[character] = stand_in
    return stand_ins


def respelled(tokenizer: Any, text: str) -> str:
    """Returns the text with its `look_alikes`, and tells the user of each one once."""
    stand_ins = look_alikes(tokenizer, text)
    for character, stand_in in stand_ins.items():
        _announce(tokenizer, character, stand_in)
    return text.translate(str.maketrans(stand_ins))


@lru_cache(maxsize=256)
def _announce(tokenizer: Any, character: str, stand_in: str) -> None:
    notice(f"The model's tokenizer has no {character!r}, so it gets {stand_in!r} in its place.")


@lru_cache(maxsize=16)
def _special_tokens(tokenizer: Any) -> re.Pattern[str]:
    added = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
    return re.compile("|".join(map(re.escape, sorted(added, key=len, reverse=True))) or "(?!)")


def _split_ids(tokenizer: Any, text: str) -> list[int]:
    return list(tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True))


def escaped(tokenizer: Any, text: str) -> str:
    """Returns the text with a space inside each special token that is also an ordinary piece.

    T5's vocabulary has such pieces, so `split_special_tokens=True` alone would not split them.
    """

    def escape(match: re.Match[str]) -> str:
        token = match[0]
        is_piece = tokenizer.convert_tokens_to_ids(token) in _split_ids(tokenizer, token)
        return f"{token[0]} {token[1:]}" if is_piece else token

    return _special_tokens(tokenizer).sub(escape, text)


def text_ids(tokenizer: Any, text: str) -> list[int]:
    """Returns the ids of the text alone. A special token that it spells out stays text."""
    check_spelling(tokenizer, text)
    return _split_ids(tokenizer, escaped(tokenizer, text))


def template_ids(tokenizer: Any, template: Callable[[str], str], text: str) -> list[int]:
    """Returns the ids of `template(text)`, in which only the template's tokens can be special."""

    def encode(part: str) -> list[int]:
        return list(tokenizer.encode(part, add_special_tokens=False))

    special = _special_tokens(tokenizer)
    if not special.search(text):
        check_spelling(tokenizer, text)
        return encode(template(text))
    before, after = template(_PLACEHOLDER).split(_PLACEHOLDER)
    # Tokens never cross a special one, so the template is cut at the nearest on each side.
    start = max((match.end() for match in special.finditer(before)), default=0)
    end = min((match.start() for match in special.finditer(after)), default=len(after))
    middle = text_ids(tokenizer, before[start:] + text + after[:end])
    return encode(before[:start]) + middle + encode(after[end:])
