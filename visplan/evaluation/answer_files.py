"""A folder of drawings or replies: which puzzle each file answers, going by its name."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from visplan.common.errors import UserError
from visplan.common.pictures import is_picture
from visplan.data.sets import Entry
from visplan.evaluation.answer_lists import Answer
from visplan.evaluation.results import MANIFEST, RECORDS, REWRITTEN
from visplan.puzzles.registry import task_named

MAX_FILES = 1_000_000

_REPLY_ENDINGS = (".txt", ".md")
_WORD = re.compile(r"[^\W_]+")
_ATTEMPT = re.compile(r"(?<![a-z])attempt[ _-]?(\d+)|\.(\d+)$", re.IGNORECASE)
_SIZE_PREFIX = re.compile(r"(?:layers_(\d+)|(\d+)(?:[x×](\d+))?)_(.+)")  # as AMAZE's scripts write
_DENOISING_STEP = re.compile(r"\.step-\d+$")
# AMAZE's scripts save NAME_input and NAME_gt beside the attempts.
_NOT_ANSWERS = {"input", "inputs", "gt", "original", "target", "targets", "mask", "prompt"}

# What tells one model's attempts apart: a counter such as seed3 anywhere in a path, and a bare
# number or letter at the end of a file's name.
_COUNTER = re.compile(r"(?<![a-z])(attempt|sample|seed|try|trial)[ _=-]?\d+")
_BARE_COUNTER = re.compile(r"\d+|[a-z]\d*|copy")

Words = tuple[str, ...]


class Matches(NamedTuple):
    answers: list[Answer]  # each puzzle's in the order of its attempts
    unused: dict[str, list[str]]  # the names of all other files, by cause


def _words(name: str) -> Words:
    return tuple(_WORD.findall(name.lower()))


class _Ids:
    """Finds ids as whole words of a name, at a cost that does not grow with their number."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries: dict[Words, list[Entry]] = defaultdict(list)
        # An id that the data repeats was made unique as FILE:ID#ROW. Alone, it could be either.
        plain = [entry.id.rpartition(":")[2].partition("#")[0] for entry in entries]
        counts = Counter(plain)
        for entry, name in zip(entries, plain, strict=True):
            for words in {_words(entry.id), _words(name if counts[name] > 1 else entry.id)}:
                self._entries[words].append(entry)
        self._lengths = sorted({len(words) for words in self._entries} - {0})

    def exactly(self, name: str) -> list[Entry]:
        """Returns the puzzles whose id is the whole name. The same spelling breaks a tie."""
        found = self._entries.get(_words(name), [])
        if any("#" in entry.id for entry in found):
            return found
        return [entry for entry in found if entry.id == name] or found

    def within(self, name: str) -> list[Entry]:
        """Returns the puzzles whose id is a part of the name."""
        name = name.strip(" _-.")
        found = self.exactly(name)
        prefixed = _SIZE_PREFIX.fullmatch(name)
        if prefixed and not found:
            size = max(int(side or 0) for side in prefixed.groups()[:3])
            found = [entry for entry in self.exactly(prefixed[4]) if entry.size == size]
        if found:
            return found

        words = _words(name)
        spans = [
            (start, start + length)
            for length in self._lengths
            for start in range(len(words) - length + 1)
            if words[start : start + length] in self._entries
        ]
        numbers = sum(map(str.isdecimal, words))
        for start, end in spans:
            is_inside = any(a <= start and end <= b and b - a > end - start for a, b in spans)
            # Beside other numbers, a bare number may as well be a size, a seed or a step.
            is_unsure = end - start == 1 and words[start].isdecimal() and numbers > 1
            if not (is_inside or is_unsure):
                found += self._entries[words[start:end]]
        return list(dict.fromkeys(found))


def match_files(folder: Path, entries: Sequence[Entry], out: Path) -> Matches:
    """Returns the answers in a folder and its subfolders, and names every file that is none."""
    ids, unused = _Ids(entries), defaultdict(list)
    candidates: dict[Entry, list[Answer]] = defaultdict(list)
    for name, cause in _listed(folder, out.resolve()):
        if cause:
            unused[cause].append(name)
            continue
        path = PurePosixPath(name)
        found, number = _puzzles_named(path, ids)
        if len(found) != 1:
            unused["fit several puzzles" if found else "hold no id of the data"].append(name)
        elif _is_no_answer(path, found[0]):
            unused["are named as inputs, ground truth or denoising steps"].append(name)
        else:
            answer = Answer(found[0].id, "file" if is_picture(name) else "text file", name, number)
            candidates[found[0]].append(answer)

    answers = []
    for entry, own in candidates.items():
        attempts = _attempts_among(own, entry, folder)
        answers += attempts
        for answer in own:
            if answer not in attempts:
                unused["stand beside a puzzle's attempts"].append(answer.value)
    return Matches(answers, dict(unused))


def _puzzles_named(path: PurePosixPath, ids: _Ids) -> tuple[list[Entry], int | None]:
    """Returns the puzzles that a path may answer, and the attempt's number if it has one.

    The file's own name decides before its folders' names.
    """
    names = [_DENOISING_STEP.sub("", path.stem), *reversed(path.parent.parts)]
    found: list[Entry] = []
    number = None
    for name in names:
        if not found and ids.exactly(name):
            found = ids.exactly(name)
            continue
        numbered = _ATTEMPT.search(name)
        if numbered and number is None:
            number = int(numbered[1] or numbered[2])
        found = found or ids.within(_ATTEMPT.sub("", name))
    # In 12/1.png, either number could be the id.
    if names[0].isdecimal() and found:
        in_folders = [entry for name in names[1:] for entry in ids.exactly(name)]
        found = list(dict.fromkeys(found + in_folders))
    return found, number


def _is_no_answer(path: PurePosixPath, entry: Entry) -> bool:
    roles = {*_words(path.stem)[-1:], *(part.lower() for part in path.parent.parts)}
    roles -= set(_words(entry.id))
    return bool(roles & _NOT_ANSWERS or _DENOISING_STEP.search(path.stem))


def _attempts_among(answers: Sequence[Answer], entry: Entry, folder: Path) -> list[Answer]:
    """Returns those of one puzzle's files that are its attempts, in their order."""
    # A model that thinks before it draws leaves a text beside each drawing. But a text that stands
    # in place of a drawing, such as a refusal, is that attempt's answer.
    kind = "file" if task_named(entry.task).form(entry.question) == "drawn" else "text file"
    in_form = [answer for answer in answers if answer.kind == kind]
    candidates = in_form or list(answers)
    numbers = {answer.number for answer in in_form} - {None}
    if numbers:
        candidates = in_form + [each for each in answers if each.number not in {None, *numbers}]

    numbered = [answer for answer in candidates if answer.number is not None]
    numbered.sort(key=lambda answer: answer.number or 0)
    _refuse_repeats(numbered, folder)
    attempts = numbered or candidates
    _refuse_several_folders(in_form or attempts, folder)
    _refuse_several_names([each for each in attempts if each.kind == kind] or attempts, folder)
    return attempts


def _refuse_repeats(numbered: Sequence[Answer], folder: Path) -> None:
    first_names: dict[int | None, str] = {}
    for answer in numbered:
        first = first_names.setdefault(answer.number, answer.value)
        if first != answer.value:
            raise UserError(
                f"In {folder}, both {first} and {answer.value} are attempt {answer.number} at "
                f"'{answer.id}'. Give a folder with the answers of one model."
            )


def _refuse_several_folders(answers: Sequence[Answer], folder: Path) -> None:
    by_folder = {}
    for answer in answers:
        parent = str(PurePosixPath(answer.value).parent)
        by_folder[_words(_COUNTER.sub("", parent.lower()))] = answer.value
    if len(by_folder) > 1:
        first, second, *_ = by_folder.values()
        raise UserError(
            f"In {folder}, both {first} and {second} answer '{answers[0].id}', so these folders "
            "may hold several models' answers. Score each model's folder by itself. If they are "
            "one model's attempts, name the folders attempt1, attempt2 and so on."
        )


def _refuse_several_names(attempts: Sequence[Answer], folder: Path) -> None:
    """Names that differ by more than a counter are two models', or an answer and its solution."""
    by_label = {_label_of(answer): answer.value for answer in attempts}
    if len(by_label) > 1:
        first, second, *_ = by_label.values()
        raise UserError(
            f"In {folder}, either {first} or {second} could be the model's answer. Keep each "
            "model's answers alone in a folder. If both are one model's attempts, give them one "
            "name that ends in _attempt001, _attempt002 and so on."
        )


def _label_of(answer: Answer) -> Words:
    """Returns the words of a file's name, without the puzzle's id and what counts the attempts."""
    stem = PurePosixPath(answer.value).stem.lower()
    uncounted = _COUNTER.sub("", _ATTEMPT.sub("", stem))
    words = list(_words(uncounted))
    if uncounted == stem and words and _BARE_COUNTER.fullmatch(words[-1]):
        words.pop()
    id_words = _words(answer.id)
    label = tuple(word for word in words if word not in id_words)
    # A number elsewhere counts attempts only if it is no part of a name, as it is in gpt-5.
    return () if all(map(str.isdecimal, label)) else label


def _listed(folder: Path, out: Path) -> Iterator[tuple[str, str | None]]:
    """Yields every name below the folder, with the cause if it cannot be an answer.

    Only hidden files, and the scores in `out`, are passed over in silence.
    """
    count = 0
    for parent, folders, names in os.walk(folder):
        here = Path(parent)
        prefix = "" if here == folder else f"{here.relative_to(folder).as_posix()}/"
        subfolders = [here / name for name in sorted(folders) if not _is_hidden(name)]
        folders.clear()
        for subfolder in subfolders:
            if subfolder.resolve() == out:
                continue
            if subfolder.is_symlink():
                yield f"{prefix}{subfolder.name}/", "are behind a link to a folder"
            elif (subfolder / RECORDS).exists() and (subfolder / MANIFEST).exists():
                yield f"{prefix}{subfolder.name}/", "belong to other results"
            else:
                folders.append(subfolder.name)

        count += len(names)
        if count > MAX_FILES:
            raise UserError(f"{folder} holds over {MAX_FILES:,} files. Give the answers' folder.")
        own_files = (MANIFEST, *REWRITTEN) if here.resolve() == out else ()
        for name in sorted(names):
            if _is_hidden(name) or name in own_files:
                continue
            is_readable = is_picture(name) or name.lower().endswith(_REPLY_ENDINGS)
            yield prefix + name, None if is_readable else "are not readable pictures, .txt or .md"


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX"))
