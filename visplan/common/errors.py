"""Mistakes that a user can fix."""

import difflib
import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# What each extra in pyproject.toml installs.
EXTRAS = {
    "gemini": "google-genai>=3.12",
    "grpo": "trl>=1.20",
    "inspect": "inspect-ai>=0.3.298",
    "openai": "openai>=3.76",
    "quantize": "bitsandbytes>=0.50",
    "seedream": "volcengine-ark-runtime>=5.0",
}


class UserError(Exception):
    """The message names the cause and the fix. Commands print it and exit with status 2."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to `word`, or else lists them all."""
    names = sorted(choices)
    nearest = difflib.get_close_matches(word.lower(), names, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."


def install_command(extra: str) -> str:
    """It names the library itself, because visplan is on no package index."""
    return f"pip install '{EXTRAS[extra]}'"


def check_format(found: object, newest: int, what: str) -> None:
    """Refuse a stored format that this release cannot read."""
    if not isinstance(found, int):
        raise UserError(f"{what} has no format version, so visplan did not write it.")
    if found > newest:
        raise UserError(
            f"{what} has format version {found}, and this visplan reads up to {newest}. "
            "Upgrade visplan."
        )


def is_out_of_memory(error: BaseException) -> bool:
    """By name, so that this module need not import torch."""
    kinds = {kind.__name__ for kind in type(error).__mro__}
    phrases = "out of memory", "can't allocate memory", "_STATUS_ALLOC_FAILED"
    said = any(words in str(error) for words in phrases)
    return bool(kinds & {"OutOfMemoryError", "MemoryError"}) or ("RuntimeError" in kinds and said)


@contextmanager
def explaining_memory(advice: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise UserError(f"Out of memory. {advice}") from error
        raise
