"""Who is answering, however they typed their code and their group this time."""

import unicodedata
from collections.abc import Iterable
from typing import Any

from visplan.human_eval.server import Person


def folded(name: str) -> str:
    """The same for names that differ only by letter case, spacing or full-width letters."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class Participants:
    """Codes and groups keep their first spelling, and people the group of their first answer."""

    def __init__(self, answered: Iterable[tuple[str, str]]) -> None:
        self._codes: dict[str, str] = {}
        self._groups: dict[str, str] = {}
        self._group_of: dict[str, str] = {}
        for code, group in answered:
            self.enrol(Person(participant=code, group=group))

    def code_of(self, typed: str) -> str:
        return self._codes.setdefault(folded(typed), typed)

    def enrol(self, person: Person) -> tuple[str, str]:
        """The code and the group to store with an answer."""
        code = self.code_of(person.participant)
        if code not in self._group_of:
            self._group_of[code] = self._groups.setdefault(folded(person.group), person.group)
        return code, self._group_of[code]

    def greeting(self, person: Person) -> dict[str, Any]:
        """Tells someone who has come back with another group that the first one stands."""
        group = self._group_of.get(self.code_of(person.participant), person.group)
        if folded(group) == folded(person.group):
            return {}
        began = f"in the group “{group}”" if group else "without a group"
        return {"group": group, "message": f"This code began {began}, and goes on so."}
