"""Mistakes that a user can fix."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """The message names the cause and the fix. Commands print it and exit with status 2."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to `word`, or else lists them all."""
    names = sorted(choices)
    nearest = difflib.get_close_matches(word.lower(), names, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."


def check_format(found: object, newest: int, what: str) -> None:
    """Refuse a stored format that this release cannot read."""
    if not isinstance(found, int):
        raise UserError(f"{what} has no format version, so visplan did not write it.")
    if found > newest:
        raise UserError(
            f"{what} has format version {found}, and this visplan reads up to {newest}. "
            "Upgrade visplan."
        )
