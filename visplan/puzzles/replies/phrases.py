"""The grammars of answers to a user's own questions: an option, a number, yes or no, or a phrase.

The question alone decides which of these is looked for.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from visplan.puzzles.replies import spellings
from visplan.puzzles.replies.choices import yes_and_no
from visplan.puzzles.replies.cleaning import BOX, BOX_END, clean, pattern, words
from visplan.puzzles.replies.grammar import Grammar, Mention
from visplan.puzzles.replies.labels import last_label, plain_text
from visplan.puzzles.replies.prose import is_no_attempt
from visplan.puzzles.replies.reading import read_answer, reads_prose

_DECORATION = f" \n()[]{{}}:;,!{BOX}{BOX_END}"
_DIGITS = r"(?:\d{1,3}(?:,\d{3}){1,9}(?!\d)|\d++|(?=\.\d))(?:\.\d++)?"
_NUMBER = pattern(rf"(?<![\w.])[-+]?{_DIGITS}(?:/\d+| ?%)?(?!\w|\.\d)|{spellings.CARDINAL}")
_MINUS = pattern(rf"(?<!\d )\b(?:minus|negative) (?:({spellings.CARDINAL})|(?=\d))")


def plain(answer: str) -> str:
    """Returns an answer without case, markup, full stop or article, with numbers spelt one way."""
    text = clean(answer).replace("_", " ")
    text = _MINUS.sub(lambda sign: f"-{spellings.number(sign[1]) if sign[1] else ''}", text)
    text = text.casefold().strip(_DECORATION).rstrip(_DECORATION + ".")
    text = re.sub(r"\A(?:- )?(?:(?:a|an|the|option) (?=\S))?\(?", "", " ".join(text.split()))
    text = re.sub(r"\A([a-z])(?:\)|\.(?= ))", r"\1", re.sub(r"(?<=\w) ?- ?(?=\w)", "-", text))
    return _NUMBER.sub(_plain_number, text).replace(", ", ",")


def _plain_number(match: re.Match[str]) -> str:
    if match[0][0].isalpha():
        return str(spellings.number(match[0]))
    digits = re.sub(r"(?<!\d)\.", "0.", re.sub(r"[,+ ]", "", match[0]))
    return re.sub(r"\.(\d*[1-9])?0*(?!\d)", lambda part: f".{part[1]}" if part[1] else "", digits)


def literal(reply: str) -> str:
    """Returns all that a reply labels as its answer at its end, or else the whole reply."""
    text = plain_text(reply)
    label = last_label(text)
    return plain(label.content if label and not label.rest.strip(" .\n") else text)


_OPTION = re.compile(r"(?:(?<=\s)|^)\(?([A-Za-z])(?:\)|[.:](?= )) ?")


def _options(prompt: str) -> dict[str, str]:
    """Returns the texts of a question's options by their letters, where it lists A, B and so on."""
    text = clean(prompt)
    marks: list[re.Match[str]] = []
    for mark in _OPTION.finditer(text):
        if spellings.letter_number(mark[1]) == len(marks):
            marks.append(mark)
    if len(marks) < 2:
        return {}
    ends = [mark.start() for mark in marks[1:]] + [len(text)]
    last_words = r"\n|(?:,? or|[.?]? (?:Reply with|Think step by step).*|\?.*)? ?\Z"
    return {
        mark[1].lower(): plain(re.split(last_words, text[mark.end() : end])[0])
        for mark, end in zip(marks, ends, strict=True)
    }


def _chosen_options(offered: dict[str, str], text: str) -> Iterator[Mention[str]]:
    """Yields options by their letters, their texts, or both as in "(B) a dog"."""
    for name, wording in offered.items():
        spelt = r"\W{0,3}".join(map(re.escape, re.split(r"[ ,]", wording)))
        either = rf"(?:\(?\b{name}[).:]{{1,2}} )?(?:\ban? |\bthe )?(?<![\w.-]){spelt}(?!\w|[.,]\d)"
        if wording and wording not in offered:
            yield from (Mention(name, *match.span()) for match in pattern(either).finditer(text))
    by_wording = {wording: name for name, wording in offered.items()}
    for number in _NUMBER.finditer(text):
        if _plain_number(number) in by_wording:
            yield Mention(by_wording[_plain_number(number)], *number.span())
    for letter in spellings.letters(text):
        name = chr(ord("a") + letter.value)
        if name in offered:
            yield Mention(name, letter.start, letter.end)


@dataclass(frozen=True)
class _Spelt:
    answer: str
    longer: tuple[str, ...] = field(compare=False)  # with its unit, or with its setting


_UNITS = words(r"[ckm]?m [km]?g m?l years?(?:~old)? degrees percent dollars euros units of~them")
_SETTING = (
    r" (?:(?:\w+ing|\w+ed) )?(?:on|in|at|near|next to|by|with|under|beside) "
    r"(?:an?|the|this|its|his|her|their|\d+) [^.,;\n]*| in colou?r| visible"
)


def _numbers(asked: str, text: str) -> Iterator[Mention[_Spelt]]:
    """Yields each number, alone and with its unit. A sum is read as its result."""
    quantity = pattern(
        r"(?:(?<![\w.])\d[\d+×/(). -]{0,200}= ?)?(?<!\w-)"
        rf"((?:minus |negative )?(?:\d+(?:[:-]\d+)+|{_NUMBER.pattern}))"
        rf"(?: ?°| {_UNITS}| {asked}| (?!perhaps|plus|is|as|was)[a-z]+s\b){{0,3}}"
        rf"(?P<setting>(?:{_SETTING})?)"
    )
    for match in quantity.finditer(text):
        with_unit = text[match.start(1) : match.start("setting")]
        yield Mention(_Spelt(plain(match[1]), (plain(with_unit),)), *match.span())


_PHRASE_END = (
    r"(?=[ ✅✓]*(?:(?<!\bSt)(?<!\bMr)(?<!\bDr)(?<!\bMt)[.!?](?:\s|\Z)|[;\n]|\.\.\.|\Z| \((?!\w\))"
    r"| - (?!\d)|,? (?:(?<=, )(?:I (?:think|believe)|not|which|as|so|with|and)|because|since"
    r"|but|though|although|if|rather|instead|and (?:the|it)|is (?:correct|wrong|my|the))\b))"
)
_VERB = words(
    "is are was were be it's shows reads says appears painted say choose pick get meant? "
    "go~with make~that think"
)
_TALK = words(
    "I you me we my your it they this that there here please sorry sure okay ok thanks hello hi "
    "hope let well wait actually hmm oops correction not cannot unable unknown unclear unsure n/a "
    "maybe perhaps possibly might could would or either if question problem answer so therefore "
    "n?or neither nothing can't fact look example null undefined invalid error failed"
)
_PHRASE = pattern(
    rf"(?:^|(?<=[.!?:] )|{_VERB}:? |{words('so therefore but actually probably guess wait')},? )"
    rf"(?:(?:probably|clearly|definitely|most likely|likely) )?"
    rf"(?P<phrase>(?:(?!{_VERB}|{_TALK}|: )[^\n]){{1,120}}?){_PHRASE_END}"
)
_LONGEST_PHRASE = 8  # in words


def _phrases(asked: str, text: str) -> Iterator[Mention[_Spelt]]:
    """Yields each short phrase that is a sentence of its own, or that follows a verb like "is"."""
    lettered = re.match(r"\(?([A-H])(?:\)|\.(?= )|(?=, ))(?: (?!or\b)[^.\n]*)?", text)
    if lettered:  # the options may be in the picture
        yield Mention(_Spelt(lettered[1].lower(), (plain(lettered[0]),)), *lettered.span())
    for match in _PHRASE.finditer(text):
        phrase = plain(match["phrase"])
        if not re.search(r"\w", phrase) or phrase.count(" ") >= _LONGEST_PHRASE:
            continue
        spelt = _Spelt(phrase, ())
        if reads_prose.get():
            # "A red car on a road" also says "red car" and, where a car was asked about, "red".
            head = re.sub(_SETTING, "", phrase)
            spelt = _Spelt(re.sub(rf"(?i)(?<=\w) {asked}\Z", "", head), (head, phrase))
        yield Mention(spelt, *match.span("phrase"))


_ASKS_NUMBER = pattern(
    r"\bhow (?:many|much|old|tall|long|high|far)\b|多少|几"
    r"|\bwh(?:at|ich)\b[^.?]{0,20}\b(?:number|value|total|sum|count|percentage|temperature|year"
    r"|price|area)\b"
)
_ASKS_YES_OR_NO = pattern(
    r"\byes or no\b|\btrue\b.*\bfalse\b|(?:^|[.,] )(?:is|are|was|were|do|does|did|can|has|have) "
    rf"(?:(?!{words('or what which who where when how')})[^.?])*\?"
)
_NAMES = words("total sum (?:al)?together count number (?:picture|image)(?=~(?:shows|contains))")
_COMMON = set(
    "what which who where when how many much are was does the this that its and there shown image "
    "picture photo reply with answer alone think step then give last line after you not can yes "
    "for".split()
)


def read_phrases(reply: str, prompt: str) -> list[str]:
    """Returns the answer that a reply gives, and then any other spellings of that same answer."""
    stems = {
        word.removesuffix("s") for word in {*re.findall("[a-z]{3,}", prompt.lower())} - _COMMON
    }
    asked = words(" ".join(f"{stem}s?" for stem in sorted(stems)) or "(?!)")
    asked = asked.replace("colour", "color").replace("color", "colou?r")
    names = f"(?:{asked}|{_NAMES})"

    offered = _options(prompt)
    if offered:
        name = read_answer(reply, Grammar(partial(_chosen_options, offered), names, asked), prompt)
        return [name, offered[name], plain(f"{name}) {offered[name]}")] if name else []
    asks_number = _ASKS_NUMBER.search(prompt)
    if _ASKS_YES_OR_NO.search(prompt) and not asks_number:
        said = read_answer(reply, Grammar(yes_and_no, words("statement claim"), asked), prompt)
        return {True: ["yes", "true"], False: ["no", "false"], None: []}[said]
    if not asks_number and is_no_attempt(literal(reply), prompt):
        return []  # any words make a phrase, even an error's
    find = partial(_numbers if asks_number else _phrases, asked)
    spelt = read_answer(reply, Grammar(find, names, asked, is_open=not asks_number), prompt)
    return list(dict.fromkeys([spelt.answer, *spelt.longer])) if spelt else []
