"""Where a reply labels its answer: in tags, in a box, after "Answer:", or in a field of JSON."""

import json
import re
from typing import Any, NamedTuple

from visplan.puzzles.replies.cleaning import BOX, BOX_END, clean, pattern, without_thoughts, words


class Label(NamedTuple):
    content: str
    rest: str = ""  # what follows a closing tag or box
    is_open: bool = False  # after "Answer:", nothing marks the end, and remarks may follow


_ANSWER_KEYS = ("final answer", "answer", "verdict", "solution", "result")
_JSON_START = re.compile(r'(?:\[\s*)?\{\s*"')
_MOST_JSON_VALUES = 200  # that are tried, since each failure may scan the whole reply

_BOXED = pattern(rf"{BOX}([^{BOX}{BOX_END}]*+)(?:{BOX_END}|\Z)")
_BEFORE_HEADING = words(
    "so therefore thus hence and here here's is the my our final correct corrected revised short"
)
_HEADING = pattern(
    rf"(?:^|(?<=[.!?,:;] )|(?<=[{{{BOX}]))(?:[^\w\s] |\d+\. )?(?:{_BEFORE_HEADING},? ){{0,5}}"
    r"(?:answer|verdict|(?<=final )(?:solution|result))(?: \([^()\n]{1,40}\))?"
    r"(?:(?: is)? ?[:=]| [-→](?= )|(?<=final answer) is\b|$)"
)
_EXAMPLE = pattern(words(r"example for~instance e\.g such~as looks?~like") + r"[^.\n]{0,40}\Z")
_ALTERNATIVE = pattern(rf"(?:[\s,;/()]|{words('or and maybe perhaps possibly else')})*")


def plain_text(reply: str, names: str = "") -> str:
    """Returns a reply cleaned, with the answer's field of a JSON object in a box of its own.

    `names` is a pattern for further keys that hold this kind of answer, such as "path".
    """
    text = without_thoughts(reply)
    pieces, position = [], 0
    for _ in range(_MOST_JSON_VALUES):
        start = _JSON_START.search(text, position)
        if not start:
            break
        try:
            value, end = json.JSONDecoder().raw_decode(text, start.start())
        except (ValueError, RecursionError):
            value, end = None, start.end()
        field = _answer_field(value, names) if isinstance(value, dict) else None
        if field is None:
            pieces.append(text[position:end])
        else:
            pieces.append(f"{text[position : start.start()]}{BOX}{field}{BOX_END}")
        position = end
    return clean("".join(pieces) + text[position:])


def _answer_field(fields: dict[str, Any], names: str) -> str | None:
    by_key = {key.lower().replace("_", " "): value for key, value in fields.items()}
    if by_key.get("error"):
        return ""
    keys = [key for key in _ANSWER_KEYS if key in by_key]
    keys += [key for key in by_key if names and re.fullmatch(rf"(?:\w+ )?{names}", key)]
    if not keys:
        return None
    value = by_key[keys[0]]
    if isinstance(value, bool) and keys[0] not in _ANSWER_KEYS:  # as in {"is_valid": false}
        quality = keys[0].split()[-1]
        return quality if value else f"not {quality}"
    if isinstance(value, dict):
        inner = _answer_field(value, names)
        if inner is not None:
            return inner
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def count_labels(text: str) -> int:
    """Returns how many answers a cleaned text labels."""
    return text.count(BOX) + len(_HEADING.findall(text))


def last_label(text: str) -> Label | None:
    """Returns the last labelled answer. It is empty if it is only an example, or one of several."""
    boxes = [box for box in _BOXED.finditer(text) if box[1].strip()]
    headings = list(_HEADING.finditer(text))
    # A last label that is empty, or a tag that never closes, leaves an earlier box standing.
    if len(boxes) > 1 and not boxes[-1][0].endswith(BOX_END):
        headings = [heading for heading in headings if heading.end() + 9 < boxes[-1].start()]
        boxes.pop()
    if boxes and headings and not text[headings[-1].end() :].strip():
        headings.pop()
    if not boxes and not headings:
        return None
    last = max(boxes[-1:] + headings[-1:], key=lambda label: label.start())
    if _EXAMPLE.search(text, max(0, last.start() - 80), last.start()):
        return Label("")
    if last.re is _HEADING:
        content, _, rest = text[last.end() :].partition(BOX_END)
        return Label(content.strip(), rest, is_open=True)
    for earlier in boxes[-2:-1]:
        is_beside = _ALTERNATIVE.fullmatch(text, earlier.end(), last.start())
        if is_beside and earlier[1].lower().split() != last[1].lower().split():
            return Label("")
    return Label(last[1].strip(), text[last.end() :].replace(BOX_END, ""))
