"""The grammars of answers that are one thing: yes or no, a verdict, a step, an angle or a tile."""

import re
from collections.abc import Iterator

from visplan.puzzles.frame import Cell
from visplan.puzzles.replies import spellings
from visplan.puzzles.replies.cleaning import pattern, words
from visplan.puzzles.replies.grammar import Grammar, Mention
from visplan.puzzles.replies.prose import CORRECTION
from visplan.puzzles.replies.reading import read_answer

_NOT = r"(?:\bnot|n't|\bcannot be|\bnever)(?: been| be)?(?: an?)? "
_AFTER_YES = words("because since is and n?or to rather")
_YES_OR_NO = pattern(rf"\b(?:(yes|yeah|yep|true)|no|nope|false)\b(?!-\w| (?!{_AFTER_YES})\w)")
# In "Wait, no" and "Yes, that's right", the word is about the reply and not about the question.
_INTERJECTION_BEFORE = pattern(r"\b(?:wait|oh|hmm|actually(?!,))[,. -]*\Z|\b(?:yes|no)\? \Z")
_INTERJECTION_AFTER = pattern(r"[,. -]*(?:wait|scratch|(?:it is|it's) (?:yes|no)\b)")
_CONFIRMATION = pattern(r", (?:that|this)(?:'s| is) (?:right|correct)")


def yes_and_no(text: str) -> Iterator[Mention[bool]]:
    for match in _YES_OR_NO.finditer(text):
        start, end = match.span()
        is_lower = not match[0].isupper()
        follows_a_cue = is_lower and _INTERJECTION_BEFORE.search(text, max(0, start - 20), start)
        confirms = start > 0 and _CONFIRMATION.match(text, end)
        if not (follows_a_cue or confirms or _INTERJECTION_AFTER.match(text, end)):
            yield Mention(bool(match[1]), start, end)


def _qualities(text: str, yes: str, no: str) -> Iterator[Mention[bool]]:
    """Yields the question's own words for yes and no, each of which "not" turns round."""
    for match in pattern(rf"({_NOT})?\b(?:({no})|{yes})\b(?: plan\b)?").finditer(text):
        yield Mention(bool(match[1]) == bool(match[2]), *match.span())


def read_mirrored(reply: str, tile: str, prompt: str = "") -> bool | None:
    """Reads whether the tile with this letter was mirrored."""

    def find(text: str) -> Iterator[Mention[bool]]:
        yield from yes_and_no(text)
        yield from _qualities(text, "(?:mirrored|flipped)(?: left.to.right)?", "unmirrored")

    names = words(f"(?<!other~)tile(?:~{tile})? (?-i:{tile}) mirrored")
    topic = words(r"tiles? mirror\w* flip\w* edges? reversed backwards")
    return read_answer(reply, Grammar(find, names, topic), prompt)


_OF_A_STEP = pattern(rf"(?:\b(?:step|move)s? \d|^\d+[.)] )(?:(?!{words('plan so goal G')}).)*\Z")
_WORLD = words("steps? moves? walls? door key goal agent grid legal illegal cell row column")


def _verdicts(text: str) -> Iterator[Mention[bool]]:
    for word in _qualities(text, "valid", "(?:in|non)-?valid"):
        line = text[max(0, word.start - 200) : word.start].rpartition("\n")[2]
        # A valid step says nothing of the plan. Capitals mark the word that the prompt asks for.
        is_verdict = text[word.start : word.end].isupper() and not line.endswith((": ", "- "))
        if not word.value or is_verdict or not _OF_A_STEP.search(line):
            yield word


def read_validity(reply: str, prompt: str = "") -> bool | None:
    """Reads whether a plan is valid."""
    return read_answer(reply, Grammar(_verdicts, words("plan valid validity"), _WORLD), prompt)


_CORRECT_ALONE = pattern(r"(?:that(?: is|'s) )?(in)?correct(?=[.!]?\Z)")


def read_claim(reply: str, thing: str, cell: Cell, prompt: str = "") -> bool | None:
    """Reads whether the thing is in the cell. To say where it is answers that too."""
    is_at = pattern(rf"\b(?:the )?{thing}(?: \(\w\))? is(n't| not)?(?: \w+)?? (?:at|in|on) \Z")
    is_there = pattern(rf"\b(?:{thing}|it) is(n't| not)? (?:there|(?:at|in) that cell)(?=[.,]|$)")

    def words_for_it(text: str) -> Iterator[Mention[bool]]:
        yield from yes_and_no(text)
        judged = _CORRECT_ALONE.match(text)
        if judged:
            yield Mention(not judged[1], *judged.span())

    def whereabouts(text: str) -> Iterator[Mention[bool]]:
        yield from (Mention(not match[1], *match.span()) for match in is_there.finditer(text))
        for named in spellings.cells(text):
            said = is_at.search(text, max(0, named.start - 40), named.start)
            if said and (named.value == cell or not said[1]):
                yield Mention(named.value == cell and not said[1], said.start(), named.end)

    topic = rf"{_WORLD}|\bR\d+C\d+"
    grammar = Grammar(words_for_it, words("claim statement"), topic, whereabouts)
    return read_answer(reply, grammar, prompt)


_STEP = pattern(
    rf"(?:\b(?:step|move)(?: number| no\.)? ?|(?<![\w.-]))#?(\d{{1,4}}|{spellings.CARDINAL})"
    r"(?!\w|\.\d|%)"
    rf"|(?:\bthe )?\b(\d{{1,4}}(?=st|nd|rd|th)|{spellings.ORDINAL})\w{{0,2}}(?: (?:step|move|one))?"
    r"(?<!first)\b(?! (?:illegal|into|that|which|to|where|thought|look)\b)"
)
_FAULT = (
    words(
        "illegal invalid wall black fails blocked off~the~(?:grid|board|edge) out~of~bounds wrong"
    )
    + "|"
    + words("without~(?:the~|a~)?key no~key leaves~the~grid not~(?:legal|allowed) legal:~no")
    + "|[❌✗]"
)
_FAULT_AFTER = pattern(
    rf"(?:(?!\b(?:step|move) \d|\bnot\b(?! legal)|n't|\bno\b(?! key)).)*?(?:{_FAULT})"
)
_FAULT_BEFORE = pattern(rf"(?:{_FAULT})[^.\n,;]{{0,30}}\b(?:at|on|in|until) \Z")
_IS_NUMBERED = pattern(r"(?<![^\n])\d+[.)] |#|the|.*(?:step|move)")


def _steps(text: str) -> Iterator[Mention[int]]:
    for match in _STEP.finditer(spellings.blanked(spellings.CELL, text)):
        is_entry = re.match(r"\. (?:up|down|left|right|move)\b", text[match.end() :][:9], re.I)
        # A trace that breaks off at its next step has not named that step.
        is_next = match.end() == len(text) and re.search(
            r"(?i)step \d+.*\.\s+\Z", text[-99 : match.start()]
        )
        if not (is_entry or (is_next and text.count(match[0]) == 1 and match[0][0].isalpha())):
            yield Mention(spellings.number(match[1] or match[2]), *match.span())


def _first_fault(text: str) -> Iterator[Mention[int]]:
    """Yields the first step that a trace finds fault with, since it last corrected itself."""
    start = max((cue.end() for cue in CORRECTION.finditer(text)), default=0)
    for match in _STEP.finditer(spellings.blanked(spellings.CELL, text), start):
        if not _IS_NUMBERED.match(text, match.start(), match.end() + 2):
            continue
        account = text[match.end() : match.end() + 160]
        if not account.startswith((":", ".")):
            account = account.partition(". ")[0]
        lead = text[max(0, match.start() - 60) : match.start()]
        if _FAULT_BEFORE.search(lead) or (_FAULT_AFTER.match(account) and "fter " not in lead[-5:]):
            yield Mention(spellings.number(match[1] or match[2]), *match.span())
            return


def read_step(reply: str, prompt: str = "") -> int | None:
    """Reads the first illegal step, which is named outright or found by a trace."""
    names = words(
        r"first(?:~(?:illegal|invalid|bad|wrong)(?:~step|~move|~one)?|~violation|~error)?"
        r" (?:illegal~)?step(?:~number)?(?!~\d) culprit"
    )
    return read_answer(reply, Grammar(_steps, names, words("illegal wall"), _first_fault), prompt)


_ANTICLOCKWISE = r"(?:counter|anti)[- ]?clockwise|ccw|to the left"
_TURNS = {"quarter": 90, "half": 180, "three": 270, "upside": 180, "ninety": 90}
_ANGLE = pattern(
    rf"(?:(?:(?P<before>{_ANTICLOCKWISE})|clockwise) (?:by |rotated )?)?"
    r"(?:(?<![\w.-])(?P<degrees>-?\d{1,6})(?:\.0+)?(?!\d|\.\d| ?%)"
    r"|\b(?P<turn>(?:three[- ]quarters?|quarter|half)(?: of)?(?: a)?[- ]turns?|upside.down|ninety)"
    rf"|{_NOT}(?:rotated|turned)(?! (?:by )?\d)(?: at all)?|\bno rotation|\bzero\b|\bupright\b)"
    r"(?:[ -]?(?:°|deg\w*))?(?: turn| rotation)?"
    rf"(?: \(?(?P<after>{_ANTICLOCKWISE})\)?| clockwise| cw| to the right)?"
)


def _angles(text: str) -> Iterator[Mention[int]]:
    for match in _ANGLE.finditer(text):
        turn = re.split("[- ]", (match["turn"] or "").lower())[0]
        degrees = int(match["degrees"] or _TURNS.get(turn, 0))
        if match["before"] or match["after"]:
            degrees = -degrees
        yield Mention(degrees % 360 if abs(degrees) <= 360 else degrees, *match.span())


def read_angle(reply: str, tile: str, prompt: str = "") -> int | None:
    """Reads by how many degrees clockwise the tile with this letter was turned."""
    names = words(f"(?<!other~)tile(?:~{tile})? (?-i:{tile}) angle rotation degrees")
    angle = read_answer(reply, Grammar(_angles, names, words("turned rotated edges?")), prompt)
    return angle if angle in (0, 90, 180, 270) else None


_SIDES = {
    "above": ("above|higher|(?:on )?top", "below|lower|beneath|under|bottom"),
    "left": ("left", "right"),
}


def read_earlier_tile(reply: str, pair: tuple[int, int], axis: str, prompt: str = "") -> int | None:
    """Reads which of two tiles is above, or to the left. "B is below A" names A."""
    earlier, later = _SIDES[axis]
    filling = words("in a the to further farther more one column row located positioned originally")
    comparison = pattern(
        rf"{spellings.LETTER} (?:is|lies|sits|was|belongs)( not)?(?: {filling})* "
        rf"(?:({earlier})|{later})\b(?: row| up| one| tile)?(?:(?: than| of)? {spellings.LETTER})?"
    )

    def tiles(text: str) -> Iterator[Mention[int]]:
        for match in comparison.finditer(text):
            named = [spellings.letter_number(letter) for letter in match.group(1, 4) if letter]
            is_earlier = bool(match[3]) != bool(match[2])
            is_approval = match[0].endswith("is right")
            if set(named) <= set(pair) and not is_approval:
                yield Mention(named[0] if is_earlier else sum(pair) - named[0], *match.span())
        yield from spellings.letters(text)

    names = rf"\b(?:{earlier}|upper|leftmost)(?: tile| one)?\b"
    topic = words("tiles? edges? rows? columns? original")
    tile = read_answer(reply, Grammar(tiles, names, topic), prompt)
    return tile if tile in pair else None
