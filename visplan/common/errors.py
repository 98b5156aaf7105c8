"""Mistakes that a user can fix."""

import difflib
import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# torch and NumPy report a write that fell short in these words, without the system's reason.
_SHORT_WRITE = ("PytorchStreamWriter failed writing", "] . unexpected pos ", " requested and ")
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


class FullDiskError(UserError, OSError):
    """It is an OSError too, so that code which can do without a cache goes on without it."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Returns a sentence that offers the choice nearest to `word`, or else lists them all."""
    names = sorted(choices)
    nearest = difflib.get_close_matches(word.lower(), names, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."


def install_command(extra: str) -> str:
    """The command names the library itself, because visplan is on no package index."""
    return f"pip install '{EXTRAS[extra]}'"


def check_format(found: object, newest: int, what: str) -> None:
    """Refuses a stored format that this release cannot read."""
    if not isinstance(found, int):
        raise UserError(f"{what} has no format version, so visplan did not write it.")
    if found > newest:
        raise UserError(
            f"{what} has format version {found}, and this visplan reads up to {newest}. "
            "Upgrade visplan."
        )


def is_out_of_memory(error: BaseException) -> bool:
    """Goes by the error's name and words, so that this module need not import torch."""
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


def full_disk_reason(error: BaseException | None) -> str | None:
    """Returns how a disk or a quota was found full, if that is what caused this error.

    safetensors, tokenizers, pyarrow and Xet pass the system's error on only as words.
    """
    while error is not None:
        for number in NO_ROOM:
            if getattr(error, "errno", None) == number or os.strerror(number) in str(error):
                return os.strerror(number)
        is_plain = type(error) in (OSError, RuntimeError)
        if is_plain and any(words in str(error) for words in _SHORT_WRITE):
            return "a file was cut short"
        error = error.__cause__
    return None


@contextmanager
def explaining_full_disk(place: object) -> Iterator[None]:
    """Turns any library's error about a full disk into one UserError, which names the place."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        reason = full_disk_reason(error)
        if reason is None:
            raise
        explained = FullDiskError(
            f"Cannot write {place}: the disk or your quota is full ({reason}). What was saved "
            "before is whole. Free some disk space, and run the same command again."
        )
        explained.strerror = reason
        raise explained from error
