"""The fallback: prose, which is followed clause by clause as it gives and withdraws answers."""

import re
from typing import Generic, TypeVar

from visplan.puzzles.replies import frames
from visplan.puzzles.replies.cleaning import BOX, BOX_END, pattern, without_echoes, words
from visplan.puzzles.replies.frames import CONCLUDING, Firmness
from visplan.puzzles.replies.grammar import Grammar, Mention, longest

T = TypeVar("T")

_REWRITES = [
    (pattern(source), replacement)
    for source, replacement in [
        (rf"[{BOX}{BOX_END}]", ""),
        (r"\b(?:can'?t|can not|won't)\b", "cannot"),
        (r"n't\b", " not"),
        (r"\b(it|that|there|here|s?he)'s\b", r"\1 is"),
        (r"'m\b", " am"),
        (r"\band so on\b", "etc"),
        (r"\be\.g\.|\bsuch as\b", "example"),
        (r"'d\b|'ll\b", " will"),
        # These look like conditions, and are none.
        (r"\bif (?:I (?:had|have) to \w+|I must \w+|forced|pressed|I am not mistaken)", "so"),
        (r"\b(?:if|assuming) I(?: am|'ve| have)? (?:trac|follow|read|count)[^,.§]*,", "so"),
        (r",? if (?:that|this|it) helps|(?<=only )possible |(?<=\bone )possible ", ""),
        # Brackets belong to a list, and what a colon introduces belongs to its sentence.
        (r"[\[({][\[({\s]{0,9}§(?:,?\s{0,9}[\])}]){1,3}", "§"),
        (r":\s++(?:- )?(?=§)", ": "),
    ]
]
_CONJUNCTION = words("but however because since although though while")
_CLAUSE_END = pattern(
    rf"(?<=[.!?])(?<!\.\.)\s++|\n++|; | - |\band (?=(?:the|my|it)\b)|(?={_CONJUNCTION})"
    rf"|(?<!is )(?<!think )(?<!do )(?={CONCLUDING}(?! far))"
)

# What a reply can do to the answer that it gave.
CORRECTION = pattern(
    words(
        "wait actually correction oops sorry hmm+ misread miscounted mistake I~meant? hold~on redo "
        r"second~(?:thought|look) closer re-?check\w* reconsider\w* scratch on~reflection changing "
        "corrected revised"
    )
)
_THAT = rf"(?<!if )\b(?:that|this|which|it)(?: {frames.ANSWER}| path| route| one)?"
_RETRACTION = pattern(
    rf"{_THAT} (?:is|was) (?:wrong|incorrect|a mistake|not (?:right|correct|it))"
    r"|\b(?:scratch|ignore|disregard|forget) (?:that|this)|\bI was wrong|\bI take (?:that|it) back"
    r"|\bnever mind|\bwait[,. ]+no\b(?! \w)|\bno[,. ]+wait"
)
_FAILURE = pattern(
    rf"(?:{_THAT}|\Abut(?: \w+){{1,4}}?)(?: \w+ly| also| still)? "
    + words(
        r"fails (?:hits|crosses|into|through)~(?:a|the)~wall runs~into violates breaks touch "
        "is~(?:blocked|illegal|invalid) does~not~(?:work|reach|fit) (?:is|leads~to|ends~in)~a~dead"
    )
)
_SURRENDER = pattern(
    words("cannot could~not unable~to not~able~to impossible~to will~not rather~not decline~to")
    + r"(?: \w+ly| be)? (?:tell|say(?! more)|determined?|decide|answer|solve|help|assist|judge|do"
    r"|(?:give|provide|find) (?:an?|the) (?:valid |definit\w+ )?(?:answer|solution|path|route"
    r"|placement))\b|\bI (?:do not know(?! why)|give up|have no idea|refuse|decline)"
    r"|\bno (?:valid )?(?:path|route|solution) exists"
    r"|\bthere is no (?:valid )?(?:path|route|solution)(?=[.,]|\Z)"
)
_ALTERNATIVE = pattern(
    rf"(?:(?<!§ ){words('or maybe perhaps possibly alternatively otherwise')},?"
    rf"|{words('could might may')}(?: also| equally| just as well)? be)(?: it is)?{frames.FILLING}"
)
_SETTLES = pattern(rf"{CONCLUDING}|\Abut\b")
_DOUBT = pattern(words("not~sure unsure not~certain should~be"))

# A reply that lacks the picture, or that a server wrote, has no answer, whatever words it uses.
_PICTURE = words("images? pictures? photos? screenshots? attachments? files?")
_NOT_AN_ATTEMPT = pattern(
    rf"(?:n't|not|unable to|ability to)(?: \w+ly| able to| seem to)? "
    rf"(?:see|view|open|access|load|read|process|receive|find|analy[sz]e|interpret|get|have)\w* "
    rf"(?:\w+ ){{0,3}}{_PICTURE}(?! (?:very )?(?:clearly|well))|\bno {_PICTURE}"
    rf"|{_PICTURE}(?: \w+){{0,4}}(?:n't| not| failed to)(?: been| be)? "
    r"(?:load|attach|upload|come|arriv|provid|receiv|includ|display|open|visible|availab)"
    rf"|{_PICTURE}(?: \w+){{0,3}} {words('missing blank corrupt(?:ed)? unreadable broken')}"
    r"|(?:^|[.!] )(?:please|just|go ahead and|(?:could|can) you(?: please)?) "
    r"(?:re-?)?(?:upload|attach|send|share|provide|describe|clarify|try|rephrase|specify)"
    r"|(?<!first )\berror(?::| \d| code| occurred| while)|\A\W*error\b|\bhow (?:can|may) I help|"
    + words(
        "API HTTP URL server quota rate~limit timed~out timeout unauthori[sz]ed forbidden "
        "(?:your|the|this|bad|invalid|many)~requests? exception traceback policy guidelines "
        "unavailable credits try~again went~wrong not~found happy~to~look link "
        "you~(?:haven't|have~not|forgot) not~visible~to"
    )
)
_BREAKS_OFF = pattern(rf"(?:{words('the an? and then to of with from at but or is')}|[:,(→])\Z")
_RESTATES = pattern(r"[ ,:()]*+(?:(?:or|i\.e\.,?|which is) )?")
_LONGEST_CLAUSE = 400
_MOST_MENTIONS = 2000  # more would be slow to weigh, and come from a model that loops
_MARGIN = 6  # clauses. A statement further from both ends of a reply is a part of its working


def is_no_attempt(text: str, prompt: str) -> bool:
    """Returns whether a text is an error or a request for the picture. The prompt's words pass."""
    return any(sign[0].lower() not in prompt.lower() for sign in _NOT_AN_ATTEMPT.finditer(text))


def committed(text: str, grammar: Grammar[T], prompt: str, labelled: T | None = None) -> T | None:
    """Returns the answer that prose ends up committed to. `labelled` is one that came before it."""
    text = without_echoes(text, prompt).replace("§", " ")
    if labelled is None and is_no_attempt(text, prompt):
        return None
    implied = list(grammar.find_implied(text))
    mentions = _without_repeats(text, longest([*implied, *grammar.find(text)]))
    if len(mentions) > _MOST_MENTIONS:
        return labelled
    implied_starts = {mention.start for mention in implied}
    masked = _masked(text, mentions)
    clauses = [clause for clause in _CLAUSE_END.split(masked) if clause.strip(" ,")]

    position, remaining = _Position(labelled), iter(mentions)
    for number, clause in enumerate(clauses, start=1):
        position.note(clause.partition("§")[0][:_LONGEST_CLAUSE], clause)
        for mark in re.finditer("§", clause):
            mention = next(remaining)
            before = clause[max(0, mark.start() - _LONGEST_CLAUSE) : mark.start()]
            after = clause[mark.end() : mark.end() + _LONGEST_CLAUSE].rstrip(" ,")
            firmness = frames.firmness_of(grammar, mention.value, before, after)
            if mention.start in implied_starts and frames.is_asserted(before, after):
                firmness = max(firmness, Firmness.IMPLIED)
            if firmness:
                position.offer(mention.value, firmness, before, is_last=number == len(clauses))
            else:
                position.pass_over(mention.value, before, after)
        position.distance += 1

    # One item among other sentences is a part of a list, or a word such as "Right."
    is_fragment = isinstance(position.answer, list) and len(position.answer) == 1 and clauses[1:]
    if position.firmness == Firmness.NAMED or (position.was_alone and not is_fragment):
        return position.answer
    is_midway = _MARGIN < position.distance < len(clauses) - _MARGIN
    return None if is_fragment or is_midway or _BREAKS_OFF.search(masked[-20:]) else position.answer


def _without_repeats(text: str, mentions: list[Mention[T]]) -> list[Mention[T]]:
    """Joins two spellings of one answer that stand side by side, as in "INVALID, not VALID"."""
    kept: list[Mention[T]] = []
    for mention in mentions:
        is_same = kept and kept[-1].value == mention.value
        if is_same and _RESTATES.fullmatch(text, kept[-1].end, mention.start):
            kept[-1] = kept[-1]._replace(end=mention.end)
        else:
            kept.append(mention)
    return kept


def _masked(text: str, mentions: list[Mention[T]]) -> str:
    starts = [0, *(mention.end for mention in mentions)]
    ends = [*(mention.start for mention in mentions), len(text)]
    masked = "§".join(text[start:end] for start, end in zip(starts, ends, strict=True))
    for spelling, replacement in _REWRITES:
        masked = spelling.sub(replacement, masked)
    return masked


class _Position(Generic[T]):
    """Where a reply stands, so far."""

    def __init__(self, labelled: T | None) -> None:
        self.answer = labelled
        self.firmness = Firmness.NONE if labelled is None else Firmness.NAMED
        self.is_reopened = False  # whether the reply has begun to correct itself
        self.distance = 1  # in clauses, since the answer was given
        self.is_latest = True  # whether "that" would mean the answer
        self.was_alone = False  # whether the answer opened its clause

    def withdraw(self) -> None:
        self.answer, self.firmness = None, Firmness.NONE

    def note(self, lead: str, clause: str) -> None:
        """Notes what a clause says of the answer, and what `lead` says before any new mention."""
        if CORRECTION.search(lead):
            self.is_reopened = True
        is_meant = self.is_latest and (self.distance == 1 or self.is_reopened)
        has_failed = isinstance(self.answer, list) and self.distance == 1 and _FAILURE.match(clause)
        is_open = self.is_reopened or self.firmness < Firmness.NAMED
        if (
            (is_meant and (has_failed or _RETRACTION.search(lead)))
            or (is_open and _SURRENDER.search(lead))
            or (self.is_reopened and _DOUBT.search(clause) and "how to" not in clause)
        ):
            self.withdraw()

    def pass_over(self, value: T, before: str, after: str) -> None:
        """Notes a mention that commits to nothing, but may still unsettle the answer."""
        self.is_latest = value == self.answer
        if self.is_latest:
            unsettles = bool(re.match(r" (?:is|was) (?:wrong|incorrect)", after))
        else:
            # A word that was only stated may be a step of the working, which has now gone on.
            is_working = self.firmness == Firmness.STATED and not self.was_alone
            goes_on = CORRECTION.search(before) or (is_working and not isinstance(value, list))
            is_rival = goes_on and frames.is_asserted(before, after)
            unsettles = bool(
                (is_rival or _ALTERNATIVE.search(before)) and frames.CLOSED.match(after)
            )
        if unsettles:
            self.withdraw()

    def offer(self, value: T, firmness: Firmness, before: str, is_last: bool) -> None:
        """Takes a commitment. Two that disagree cancel, unless the second settles the matter."""
        is_alone = not before.strip(" -,")
        # Two words in lines of their own are options. A list or a phrase may explain a label.
        can_cancel = self.firmness == Firmness.STATED or isinstance(value, int | str)
        is_beside = is_alone and self.distance <= 1 and self.firmness >= Firmness.STATED
        is_beside = is_beside and can_cancel and firmness == Firmness.STATED
        closes = is_last and (is_alone or (":" in before and isinstance(value, list)))
        settles = closes or firmness == Firmness.NAMED or _SETTLES.search(before)
        if value == self.answer:
            self.firmness = max(firmness, self.firmness)
            is_alone = is_alone or self.was_alone
        elif self.is_reopened and (firmness > Firmness.IMPLIED or self.distance <= 3):
            self.answer, self.firmness = value, firmness
        elif self._retells(value) or (firmness < self.firmness and not is_beside):
            self.is_latest = False
            return
        elif (firmness > self.firmness or settles) and not is_beside:
            self.answer, self.firmness = value, firmness
        else:
            self.answer, self.firmness = None, firmness
        self.is_reopened, self.distance, self.is_latest, self.was_alone = False, 0, True, is_alone

    def _retells(self, value: T) -> bool:
        """Returns whether a list only goes over a part of one that was given on its own."""
        if not (self.was_alone and isinstance(value, list) and isinstance(self.answer, list)):
            return False
        return len(value) < len(self.answer) and all(item in self.answer for item in value)
