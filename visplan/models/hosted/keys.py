"""Which key a server gets, and how a key that it echoes is removed from what it says."""

import base64
import json
import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from urllib.parse import quote

from visplan.common.errors import UserError

_NO_KEY = "no-key-is-set"  # the SDKs insist on a key, although many servers need none
_REDACTED = "[key]"
_SHORTEST_PART = 12  # characters of a key's start or end, as in a reply that was cut off
_LONGEST_ERROR = 1000  # characters
_MASKED_KEY = r"[\w-]+\*{3,}[\w-]*"  # such as sk-ab****yz
_LABEL = r"(?P<label>(?i:bearer|api[-_ ]?key)\W{1,4})"


class Key(NamedTuple):
    variable: str | None  # None if no key is sent
    value: str


def read_key(variables: Sequence[str]) -> Key:
    """Returns the key from the first of these variables that is set. With none, there is no key."""
    if not variables:
        return Key(None, _NO_KEY)
    for variable in variables:
        value = os.environ.get(variable, "").strip()
        if not (value.isascii() and value.isprintable()):
            raise UserError(f"{variable} holds a line break or another character that no key has.")
        if value:
            return Key(variable, value)
    raise UserError(f"Set {variables[0]} to your key.")


class Redactor:
    """Replaces the keys in these environment variables wherever a server repeats them.

    A dummy key such as "1" or "EMPTY" can also be part of an answer. In a reply, it is replaced
    only after a label such as "Bearer".
    """

    def __init__(self, variables: Iterable[str]) -> None:
        self._secrets: list[str] = []
        self._dummies: list[str] = []
        for variable in variables:
            key = os.environ.get(variable, "").strip()
            if _is_distinctive(key):
                self._secrets += _spellings(key)
            elif key:
                self._dummies.append(rf"(?<!\w){re.escape(key)}(?!\w)")
        self._secrets.sort(key=len, reverse=True)

    def reply(self, text: str) -> str:
        """Returns a model's text without the keys, and otherwise unchanged."""
        for secret in self._secrets:
            text = text.replace(secret, _REDACTED)
        for dummy in self._dummies:
            text = re.sub(_LABEL + dummy, rf"\g<label>{_REDACTED}", text)
        return text

    def error(self, text: str) -> str:
        """Returns the start of an error message, without anything that may be part of a key."""
        text = self.reply(text)[:_LONGEST_ERROR]
        for pattern in (*self._dummies, _MASKED_KEY):
            text = re.sub(pattern, _REDACTED, text)
        return text


def _is_distinctive(key: str) -> bool:
    """Says whether a text can hardly hold this key by chance."""
    if key.isalpha() or key.isdigit():
        return len(key) >= 8
    return len(key) >= 6


def _spellings(key: str) -> list[str]:
    """Returns the key as it is, escaped, encoded, and with either end missing."""
    in_json = json.dumps(key)[1:-1]
    in_base64 = base64.b64encode(key.encode(errors="replace")).decode()
    in_url = quote(key, safe="", errors="replace")
    spellings = [key, in_json, in_json.replace("/", "\\/"), in_base64, in_url]
    for length in range(_SHORTEST_PART, len(key)):
        spellings += [key[:length], key[-length:]]
    return spellings
